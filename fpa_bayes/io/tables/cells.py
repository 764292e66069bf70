"""A table as it was read, before its cells are given a meaning."""

import math
import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fpa_bayes.errors import FpaError

NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)(e[+-]?\d+)?", re.ASCII | re.IGNORECASE)
# 1,200 and 1.200 are a thousand times larger in one country than in the next.
GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")


@dataclass(frozen=True)
class Cells:
    """The index of `frame` has each row's number as the user sees it.

    In a CSV file, where a cell may hold line breaks, `lines` are those on which the rows start.
    """

    frame: pd.DataFrame
    lines: np.ndarray | None = None
    decimal_comma: bool = False


class RowError(FpaError):
    """A complaint that starts with the row it is about."""


def row_error(row: int, line: int, problem: str) -> RowError:
    return RowError(f"row {row}{f' (line {line})' if line != row else ''}: {problem}")


def first_fault(rows: pd.DataFrame, faulty: Any, problem: str | Callable[[Any], str]) -> None:
    """Raise `problem` for the first row that is `faulty`, if there is one."""
    if faulty.any():
        row = rows.iloc[np.argmax(faulty)]
        text = problem if isinstance(problem, str) else problem(row)
        raise row_error(int(row["row"]), int(row["line"]), text)


def shown(text: str) -> str:
    """A cell for a message: a number bare, and anything else in quotes."""
    short = text if len(text) <= 40 else text[:40] + "…"
    return short if NUMBER.fullmatch(short) else repr(short)


def as_text(cell: object) -> str:
    """Any cell as a CSV file would hold it."""
    if isinstance(cell, float | np.floating):
        return "" if math.isnan(cell) else str(cell).removesuffix(".0")
    if cell is None or cell is pd.NA or cell is pd.NaT:
        return ""
    return cell.decode("utf-8", "backslashreplace") if isinstance(cell, bytes) else str(cell)


def trimmed(text: str) -> str:
    return unicodedata.normalize("NFC", text).replace("\xa0", " ").replace("\u202f", " ").strip()
