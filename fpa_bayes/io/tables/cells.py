"""Raw cells, and what one cell means."""

import math
import re
import unicodedata
from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fpa_bayes.data.limits import LIMITS
from fpa_bayes.errors import FpaError

BATCH_ROWS = 50_000
BATCH_CHARACTERS = 2**22

_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)(e[+-]?\d+)?", re.ASCII | re.IGNORECASE)
# 1,200 and 1.200 are a thousand times larger in one country than in the next.
GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_TRUE = ("true", "t", "yes", "y", "1", "1.0", "1,0")
_FALSE = ("false", "f", "no", "n", "0", "0.0", "0,0")


@dataclass(frozen=True)
class Batch:
    """Some rows of a table under our column names.

    `rows` are their numbers as the user sees them. In a CSV file, where a cell may hold line
    breaks, `lines` are the lines on which they start. `decimal_comma` says that it may have them.
    """

    cells: Mapping[str, list[Any] | pd.Series]
    rows: Sequence[int] | np.ndarray
    lines: Sequence[int] | None = None
    decimal_comma: bool = False


type Batches = Generator[Batch]


class RowError(FpaError):
    """A complaint that starts with the row it is about."""


def row_error(row: int, line: int, problem: str) -> RowError:
    return RowError(f"row {row}{f' (line {line})' if line != row else ''}: {problem}")


def shown(text: str) -> str:
    """A cell for a message: a number bare, and anything else in quotes."""
    short = text if len(text) <= 40 else text[:40] + "…"
    return short if _NUMBER.fullmatch(short) else repr(short)


def as_text(cell: object) -> str:
    """Any cell as a CSV file would hold it, so that all sources are read by the same rules."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, float | np.floating):
        return "" if math.isnan(cell) else str(cell).removesuffix(".0")
    if cell is None or cell is pd.NA or cell is pd.NaT:
        return ""
    if isinstance(cell, bytes):
        return cell.decode("utf-8", "backslashreplace")
    return str(cell)


def trimmed(text: str) -> str:
    return unicodedata.normalize("NFC", text).replace("\xa0", " ").replace("\u202f", " ").strip()


def number(text: str) -> float:
    if not _NUMBER.fullmatch(text):
        raise ValueError("it must be a plain number, such as 1200 or 0.25")
    return float(text.replace(",", "."))


def whole(text: str, noun: str, most: int) -> float:
    value = number(text)
    if value < 0:
        raise ValueError(f"{noun} can't be negative")
    if value > most:
        raise ValueError(f"the limit is {most:,}")
    if GROUPED.fullmatch(text):
        raise ValueError(f"{noun} must be whole numbers, with no decimals or thousands separator")
    if not value.is_integer():
        raise ValueError(f"{noun} must be whole numbers")
    return value


def probability(text: str) -> float:
    value = number(text)
    # Engines round, so a certain token may be reported as 1.00001.
    if not 0 <= value <= 1 + 1e-4:
        raise ValueError("a probability must lie between 0 and 1")
    return value


def log_probability(text: str) -> float:
    return float(text) if text.lower() in ("nan", "-inf", "-infinity") else number(text)


def flag(text: str) -> float:
    if text.lower() not in _TRUE + _FALSE:
        raise ValueError("it must be true or false")
    return float(text.lower() in _TRUE)


PARSERS = {
    "position": lambda text: whole(text, "positions", LIMITS["tokens before a position"]),
    "count": lambda text: whole(text, "counts", LIMITS["rollouts"]),
    "length": lambda text: whole(text, "lengths", 2**31),
    "token_id": lambda text: whole(text, "token ids", 2**53),
    "branch_slot": lambda text: whole(text, "slots", LIMITS["branches at one position"]),
    "token_prob": probability,
    "logprob": log_probability,
    "is_base": flag,
    "is_forced": flag,
}
