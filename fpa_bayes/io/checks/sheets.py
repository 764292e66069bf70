"""Files of checked rollouts: the sheets that are labelled, and plain tables of the same."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from fpa_bayes.data.keys import KEY_NAMES
from fpa_bayes.errors import FpaError, encodable, printable
from fpa_bayes.io.files import write_csv
from fpa_bayes.io.folders import format_of
from fpa_bayes.io.loading import naming
from fpa_bayes.io.tables import typed
from fpa_bayes.io.tables.cells import Cells, as_text, trimmed
from fpa_bayes.io.tables.columns import COUNT_NAME, ColumnFinder, key
from fpa_bayes.io.tables.delimited import read_delimited

type Source = str | os.PathLike[str] | pd.DataFrame
type Checked = Source | Sequence[Source]

_OF_A_SHEET, _OF_A_TABLE = ("id", "truth"), ("position", "outcome", "truth")
_OPTIONAL = ("asked", "labelled_by", "copied", "branch", "question", *KEY_NAMES)
_AS_EXPORTED = {"basepathid": "pathid", "branchslot": "branch"}
_WRITTEN = re.compile(r"id|truth|labelled_by|copied|(asked|allowed|prompt|reasoning|response).*")
# A cell of Excel holds 32,767 units of UTF-16, and a character may take two.
_LONGEST_CELL = 16_000
# The start of a text that a spreadsheet would show otherwise, as it shows 3/4 as a date.
_CONVERTED = re.compile(r"^(?=[\d\s.,/:%$()eE+-]{1,30}\Z)(?=.*\d)")


class Sheet(NamedTuple):
    """`rows` has those of our columns that are there, as text, and each row's `row` and `line`."""

    path: Path
    rows: pd.DataFrame
    decimal_comma: bool

    @property
    def has_ids(self) -> bool:
        return "id" in self.rows


class _Columns(ColumnFinder):
    def missing(self, header: list[Any]) -> list[str]:
        keys = set(map(key, header))
        return min(
            ([n for n in own if n not in keys] for own in (_OF_A_TABLE, _OF_A_SHEET)), key=len
        )

    def find(self, header: list[Any]) -> dict[str, int]:
        if missing := self.missing(header):
            raise FpaError(
                f"there is no column {' or '.join(map(repr, missing))}. A sheet from fpa check "
                "needs id and truth, and any other table needs position, outcome and truth"
            )
        keys = [_AS_EXPORTED.get(key(each), key(each)) for each in header]
        is_table = set(_OF_A_TABLE) <= set(keys)
        names = [*((*_OF_A_TABLE, "count") if is_table else _OF_A_SHEET), *_OPTIONAL]
        for twice in (name for name in names if keys.count(key(name)) > 1):
            raise FpaError(f"several columns are named {twice!r}; keep one")
        return {name: keys.index(key(name)) for name in names if key(name) in keys}


def read_sheets(checked: Checked) -> list[Sheet]:
    sources = checked if isinstance(checked, list | tuple) else [checked]
    return list(map(_read, sources))


def _read(source: Source) -> Sheet:
    if not isinstance(source, str | os.PathLike | pd.DataFrame):
        raise FpaError(f"expected a file or a DataFrame of checks, not {type(source).__name__}")
    is_frame = isinstance(source, pd.DataFrame)
    with naming(path := Path("the checked table" if is_frame else source).expanduser()):
        cells = typed.read_frame(source) if isinstance(source, pd.DataFrame) else _cells(path)
        frame, places = cells.frame, _Columns().find(list(cells.frame.columns))
    rows = {
        name: [trimmed(as_text(cell)) for cell in frame.iloc[:, place]]
        for name, place in places.items()
    }
    lines = frame.index if cells.lines is None else cells.lines
    table = pd.DataFrame(rows, dtype=object).assign(row=list(frame.index), line=list(lines))
    if "id" not in table and "count" not in table:
        with naming(path):
            _require_single(table, frame)
    return Sheet(path, table, cells.decimal_comma)


def _require_single(table: pd.DataFrame, frame: pd.DataFrame) -> None:
    """Rows that never repeat may be a tally, whose counts have another name."""
    is_given = (table["truth"] != "").to_numpy()
    if table[is_given].drop(columns=["row", "line"]).duplicated().any():
        return
    for name, column in frame[is_given].items():
        if COUNT_NAME.fullmatch(key(name)) and (pd.to_numeric(column, "coerce") > 1).any():
            raise FpaError(
                f"the column {name!r} may say how many rollouts each row stands for. If it does, "
                "name it 'count'; if each row is one rollout, remove it"
            )


def _cells(path: Path) -> Cells:
    if not path.is_file():
        raise FpaError("no such file")
    match format_of(path):
        case ".csv" | ".tsv" | ".txt":
            return read_delimited(path, _Columns())
        case ".parquet":
            return typed.read_parquet(path, _Columns())
        case ".jsonl" | ".ndjson":
            return typed.read_json_lines(path)
    raise FpaError('it is not CSV, JSON Lines or Parquet; in Excel, save it as "CSV UTF-8"')


def require_unlabelled(
    path: Path, own: Mapping[str, str] | None = None, by: str | None = None
) -> None:
    """Refuse to replace a file, unless it is a sheet that has no truths but these `own` ones.

    They are by each row's first id. Without them, any will do that were labelled `by` this judge.
    """
    if format_of(path) != ".csv" or path.suffix == ".gz":
        raise FpaError(f"a sheet is a CSV file, so the name {path.name!r} must end in .csv")
    if not path.exists():
        return
    try:
        rows, header = _read(path).rows, _cells(path).frame.columns
    except FpaError:
        rows = pd.DataFrame()
    if "id" not in rows:
        raise FpaError(f"{path} exists, and can't be read as a sheet; choose another name")
    rows = rows[rows["truth"] != ""].reindex(columns=["id", "truth", "labelled_by"], fill_value="")
    is_free = all(
        labeller == by and (own is None or own.get(ids.partition(" ")[0]) == truth)
        for ids, truth, labeller in rows.to_numpy()
    )
    if not (is_free and all(map(_WRITTEN.fullmatch, header))):
        raise FpaError(
            f"{path} has been labelled or added to, so it is kept. For a further sheet, choose "
            "another name and give this one as --after (after= in Python)"
        )


def write_sheet(table: pd.DataFrame, path: Path) -> None:
    """A text that is too long for a cell goes on in the next."""
    columns = {}
    for name, column in table.items():
        texts = column.map(lambda text: printable(encodable(text).replace("\r\n", "\n")))
        for part, start in enumerate(range(0, max(texts.str.len().max(), 1), _LONGEST_CELL), 1):
            title = f"{name}, part {part}" if start else name
            cells = texts.str[start : start + _LONGEST_CELL]
            columns[title] = (
                cells if name == "truth" else cells.str.replace(_CONVERTED, "'", regex=True)
            )
    write_csv(pd.DataFrame(columns), path)
