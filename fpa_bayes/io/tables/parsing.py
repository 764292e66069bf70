"""Batches of raw cells as one typed table."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fpa_bayes.data.building import storable
from fpa_bayes.data.limits import check_limit
from fpa_bayes.errors import FpaError
from fpa_bayes.io.tables.cells import PARSERS, Batch, RowError, as_text, row_error, shown


@dataclass(frozen=True)
class Table:
    """`rows` has our columns, and `row` and `line` to point at a fault.

    Numbers and flags are floats, NaN where the cell was empty. Texts are categoricals in sorted
    order, "" where it was empty. `declared` are the categories of an ordered `outcome` column.
    """

    rows: pd.DataFrame
    declared: list[str]
    decimal_comma: bool


def first_fault(
    rows: pd.DataFrame, faulty: pd.Series | np.ndarray, problem: str | Callable[[Any], str]
) -> None:
    """Raise `problem` for the first row that is `faulty`, if there is one."""
    if faulty.any():
        row = rows.iloc[np.argmax(faulty)]
        text = problem if isinstance(problem, str) else problem(row)
        raise row_error(int(row["row"]), int(row["line"]), text)


def parse(batches: Iterable[Batch]) -> Table:
    parts: list[pd.DataFrame] = []
    texts: dict[str, _Texts] = {}
    declared: dict[str, None] = {}
    rollouts = 0
    for batch in batches:
        part = {"row": np.asarray(batch.rows), "line": np.asarray(batch.lines or batch.rows)}
        for name, cells in batch.cells.items():
            codes, distinct = _factorize(name, cells, batch)
            if name in PARSERS:
                part[name] = _numbers(name, codes, distinct, batch)
            else:
                part[name] = texts.setdefault(name, _Texts(name)).encode(codes, distinct)
        outcome = batch.cells["outcome"]
        if isinstance(outcome, pd.Series) and getattr(outcome.dtype, "ordered", False):
            declared |= dict.fromkeys(storable(as_text(name)) for name in outcome.cat.categories)
        rollouts += int(np.nansum(part["count"])) if "count" in part else len(batch.rows)
        check_limit("rollouts", rollouts)
        parts.append(pd.DataFrame(part))
    if not parts:
        raise FpaError("the table has no rows, so there are no rollouts at all")
    rows = pd.concat(parts, ignore_index=True)
    for name, column in texts.items():
        rows[name] = column.decode(rows[name].fillna(0).to_numpy(np.int32))
    return Table(rows, list(declared), batch.decimal_comma)


class _Texts:
    """A column's distinct texts, each kept once."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._codes = {"": 0}
        self._characters = 0

    def encode(self, codes: np.ndarray, distinct: list[str]) -> np.ndarray:
        known = self._codes
        distinct = [storable(text) for text in distinct]
        self._characters += sum(len(text) for text in distinct if text not in known)
        recoded = np.array([known.setdefault(text, len(known)) for text in distinct], np.int32)
        try:
            if self._name == "text":
                check_limit("bytes", self._characters)
            else:
                check_limit("distinct values in a column", len(known) - 1)
                check_limit("characters in a column's distinct values", self._characters)
        except FpaError as error:
            raise FpaError(f"{self._name}s: {error}") from None
        return recoded[codes]

    def decode(self, codes: np.ndarray) -> pd.Categorical:
        column = pd.Categorical.from_codes(codes, pd.Index(list(self._codes), object))
        return column.reorder_categories(pd.Index(sorted(self._codes), object))


def _factorize(name: str, cells: Any, batch: Batch) -> tuple[np.ndarray, list[str]]:
    """The column's distinct cells as text, in order of appearance, and each row's index in them."""
    if isinstance(cells, pd.Series) and cells.dtype != object:
        codes, values = pd.factorize(cells, use_na_sentinel=False)
        # Through NumPy a float32 keeps its short spelling; pandas would widen it to 0.10000000149.
        values = values.to_numpy() if cells.dtype.kind == "f" else values
        return codes, [as_text(value) for value in values]
    kinds = set(map(type, cells))
    if nested := kinds & {list, tuple, dict, set, np.ndarray}:
        place = next(place for place, cell in enumerate(cells) if type(cell) in nested)
        raise _error(batch, place, f"{name} holds several values; give each a row of its own")
    known: dict[str, int] = {}
    texts = cells if kinds == {str} else map(as_text, cells)
    return np.array([known.setdefault(text, len(known)) for text in texts]), list(known)


def _numbers(name: str, codes: np.ndarray, distinct: list[str], batch: Batch) -> np.ndarray:
    values = np.full(len(distinct), np.nan)
    for code, cell in enumerate(distinct):
        try:
            if text := cell.strip():
                values[code] = PARSERS[name](text)
        except ValueError as error:
            place = int(np.argmax(codes == code))
            raise _error(batch, place, f"{name} is {shown(text)}; {error}") from None
    return values[codes]


def _error(batch: Batch, place: int, problem: str) -> RowError:
    return row_error(batch.rows[place], (batch.lines or batch.rows)[place], problem)
