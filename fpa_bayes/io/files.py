"""Writing files safely."""

import os
import re
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pandas as pd

from fpa_bayes.errors import FpaError

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_PLAIN_NUMBER = re.compile(r"-\d+(\.\d+)?")


@contextmanager
def atomic_path(path: str | Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` only if the block succeeds."""
    target = Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = target.with_name(f".{uuid.uuid4().hex}{target.suffix}")
    try:
        yield scratch
        with scratch.open("r+b") as file:
            os.fsync(file.fileno())
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


def require_replaceable(path: Path, may_replace: Callable[[Path], object], problem: str) -> None:
    """Refuse to write over a file that has content, unless `may_replace` reads it and agrees."""
    if path.exists() and path.stat().st_size:
        with suppress(FpaError):
            if may_replace(path):
                return
        raise FpaError(f"{path} {problem}")


def _inert(cell: object) -> object:
    if isinstance(cell, str) and _FORMULA.match(cell) and not _PLAIN_NUMBER.fullmatch(cell):
        return "'" + cell
    return cell


def csv_text(table: pd.DataFrame) -> str:
    """A table as CSV, with an apostrophe before any text that a spreadsheet would evaluate."""
    text = table.select_dtypes(exclude=["number", "bool"]).astype(object).map(_inert)
    safe = table.assign(**{str(name): text[name] for name in text}).rename(columns=_inert)
    for name, column in table.select_dtypes("float64").items():
        # Six digits would lose the changes of a number that lies far from 0.
        if 0 < 100 * (column.max() - column.min()) < column.abs().max() > 1:
            safe[_inert(name)] = column.map("{:.12g}".format, na_action="ignore")
    return safe.to_csv(index=False, float_format="%.6g", lineterminator="\r\n")


def write_csv(table: pd.DataFrame, path: str | Path) -> None:
    with atomic_path(path) as scratch:
        # The byte-order mark is what makes Excel read tokens as UTF-8.
        scratch.write_text(csv_text(table), encoding="utf-8-sig", newline="")
