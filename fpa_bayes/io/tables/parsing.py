"""What a table's cells mean: texts, numbers and flags under our column names."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fpa_bayes.data.building import storable
from fpa_bayes.data.limits import LIMITS, check_limit
from fpa_bayes.data.schema import BRANCH_FLAGS
from fpa_bayes.errors import FpaError
from fpa_bayes.io.tables.cells import GROUPED, NUMBER, Cells, as_text, first_fault, shown, trimmed
from fpa_bayes.io.tables.columns import ColumnFinder
from fpa_bayes.io.tables.counts import count_column

_NESTED = (list, tuple, dict, set, np.ndarray)
_FLAGS = dict.fromkeys(("true", "t", "yes", "y", "1", "1.0", "1,0"), 1.0)
_FLAGS |= dict.fromkeys(("false", "f", "no", "n", "0", "0.0", "0,0"), 0.0)
_NO_NUMBER = dict.fromkeys(("", "nan", "na", "n/a", "#n/a", "null", "none"), np.nan)
_WHOLE = {
    "position": ("positions", LIMITS["tokens before a position"]),
    "count": ("counts", LIMITS["rollouts"]),
    "length": ("lengths", 2**31),
    "token_id": ("token ids", 2**53),
    "base_path_id": ("base paths' numbers", LIMITS["questions"]),
    "base_path_length": ("lengths", LIMITS["tokens before a position"]),
    "base_path_is_rollout": ("marks", 1),
    "branch_slot": ("slots", LIMITS["branches at one position"]),
}
_NUMBERS = (*_WHOLE, *BRANCH_FLAGS, "token_prob", "logprob")


@dataclass(frozen=True)
class ParsedTable:
    """`rows` has our columns, and `row` and `line` to point at a fault. `others` has the rest.

    Numbers and flags are floats, NaN where the cell was empty. Texts are categoricals in sorted
    order, "" where it was empty. `declared` are the categories of an ordered `outcome` column.
    """

    rows: pd.DataFrame
    others: pd.DataFrame
    declared: list[str]
    decimal_comma: bool


def parse(cells: Cells, columns: ColumnFinder, numeric: bool) -> ParsedTable:
    frame = cells.frame
    if not len(frame):
        raise FpaError("the table has no rows, so there are no rollouts at all")
    places = columns.find(list(frame.columns))
    lines = frame.index if cells.lines is None else cells.lines
    rows = pd.DataFrame({"row": np.asarray(frame.index), "line": np.asarray(lines)})
    for name, place in places.items():
        column = frame.iloc[:, place]
        first_fault(rows, _nested(column), f"{name} holds several values; give each its own row")
        is_number = name in _NUMBERS or (numeric and name == "outcome")
        rows[name] = _numbers(name, column, rows) if is_number else _texts(column, name)
    rows = rows.assign(**{k: pd.Categorical([v] * len(rows)) for k, v in columns.stated.items()})
    check_limit("rollouts", int(rows["count"].sum()) if "count" in rows else len(rows))
    others = {
        storable(str(frame.columns[place])).strip(): _inferred(column, cells.decimal_comma)
        for place in columns.others(list(frame.columns))
        if not _nested(column := frame.iloc[:, place]).any()
    }
    unread = pd.DataFrame(others, rows.index)
    is_open = "count" not in rows and columns.leaves_open("count")
    if is_open and (counts := count_column(rows, unread)):
        columns.rename("count", counts)
        return parse(cells, columns, numeric)
    outcome = frame.iloc[:, places["outcome"]]
    order = outcome.cat.categories if getattr(outcome.dtype, "ordered", False) else ()
    declared = [storable(as_text(label)) for label in order]
    return ParsedTable(rows, unread, declared, cells.decimal_comma)


def _nested(column: pd.Series) -> np.ndarray:
    return np.array([isinstance(c, _NESTED) for c in (column if column.dtype == object else ())])


def _texts(column: pd.Series, limited_as: str | None = None) -> pd.Categorical:
    # As objects, True and 1 would be one value.
    codes, distinct = pd.factorize(
        np.array([storable(as_text(cell)) for cell in column], object)
        if column.dtype == object
        else column,
        use_na_sentinel=False,
    )
    try:
        if limited_as not in (None, "text"):
            check_limit("distinct values in a column", len(distinct))
        # Through NumPy a float32 keeps its short spelling; pandas would widen it to 0.10000000149.
        values = np.asarray(distinct) if column.dtype.kind == "f" else distinct
        texts = [storable(as_text(cell)) for cell in values]
        if limited_as not in (None, "text"):
            check_limit("characters in a column's distinct values", sum(map(len, texts)))
    except FpaError as error:
        raise FpaError(f"{limited_as}s: {error}") from None
    labels = pd.Index(sorted({"", *texts}), object)
    return pd.Categorical.from_codes(labels.get_indexer(texts)[codes], labels)


def _floats(
    column: pd.Series, words: dict[str, float]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each cell's number, whether it has none, and whether a separator in it is ambiguous."""
    if column.dtype.kind in "iu" or column.dtype == np.float64:
        no = np.zeros(len(column), bool)
        return column.to_numpy(float, na_value=np.nan), no, no
    texts = _texts(column)
    cells = [text.strip().lower() for text in texts.categories]
    values = [float(c.replace(",", ".")) if NUMBER.fullmatch(c) else words.get(c) for c in cells]
    wrong, grouped = [v is None for v in values], [bool(GROUPED.fullmatch(c)) for c in cells]
    return np.array(values, float)[texts.codes], *np.array([wrong, grouped])[:, texts.codes]


def _numbers(name: str, column: pd.Series, rows: pd.DataFrame) -> np.ndarray:
    words = _FLAGS if name in BRANCH_FLAGS else _NO_NUMBER if name == "outcome" else {}
    if name == "logprob":
        words = {"nan": np.nan, "-inf": -np.inf, "-infinity": -np.inf}
    values, wrong, grouped = _floats(column, words | {"": np.nan})
    faults = {"it must be a plain number, such as 1200 or 0.25": wrong}
    if name in BRANCH_FLAGS:
        faults = {"it must be true or false": wrong | ~(np.isin(values, (0, 1)) | np.isnan(values))}
    elif name == "token_prob":
        # Engines round, so a certain token may be reported as 1.00001.
        faults["a probability must lie between 0 and 1"] = (values < 0) | (values > 1 + 1e-4)
    elif name == "outcome" and grouped.any():
        # The column's other numbers show which mark is the decimal one.
        comma = np.asarray(_texts(column).map(lambda text: "," in text), bool)
        unclear = grouped & (comma != (comma & ~grouped).any())
        faults["that may be a thousands separator; write numbers without one"] = unclear
    elif name in _WHOLE:
        noun, most = _WHOLE[name]
        faults |= {
            f"{noun} can't be negative": values < 0,
            f"the limit is {most:,}": values > most,
            f"{noun} must be whole numbers, with no decimals or thousands separator": grouped,
            f"{noun} must be whole numbers": np.floor(values) < values,
        }
    if (faulty := np.any(list(faults.values()), axis=0)).any():
        first = np.argmax(faulty)
        problem = next(problem for problem, cells in faults.items() if cells[first])
        first_fault(
            rows, faulty, f"{name} is {shown(as_text(column.iloc[first]).strip())}; {problem}"
        )
    return values


def _inferred(column: pd.Series, decimal_comma: bool) -> np.ndarray | pd.Categorical:
    """Numbers if every cell is one or is empty, and else texts; missing where a cell is empty."""
    values, wrong, grouped = _floats(column, _NO_NUMBER)
    is_unclear = grouped.any() and not decimal_comma and "," in "".join(_texts(column).categories)
    if wrong.any() or is_unclear or getattr(column.dtype, "ordered", False):
        return pd.Categorical(_texts(column).map(lambda text: trimmed(text) or None))
    return values
