"""CSV and TSV files."""

import csv
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from operator import itemgetter
from pathlib import Path

from fpa_bayes.data.limits import LIMITS
from fpa_bayes.errors import FpaError
from fpa_bayes.io.tables.cells import BATCH_CHARACTERS, BATCH_ROWS, Batch, Batches, row_error
from fpa_bayes.io.tables.columns import Columns
from fpa_bayes.io.tables.streams import text_lines

_SEPARATORS = ",;\t|"
_MOST_TITLE_LINES = 100
_LONGEST_HEADER = 100_000
_FIX = 'a cell that holds " must be in quotes, with that one doubled'


@dataclass(frozen=True)
class _Header:
    line: int
    separator: str
    names: list[str]


def read_delimited(path: Path, columns: Columns) -> Batches:
    with text_lines(path) as lines, _long_cells():
        head = _head(lines)
        header = _find_header(head, columns)
        places = columns.find(header.names)
        body: Iterable[str] = chain(head[header.line :], lines)
        if _is_padded(head[header.line - 1 :], header.separator):
            body = _unpadded(body, header.separator)
        pick = itemgetter(*places.values())
        picked, size = [], 0
        for row, line, cells, characters in _rows(body, header, max(places.values()) + 1):
            picked.append((row, line, *pick(cells)))
            size += characters
            if len(picked) == BATCH_ROWS or size > BATCH_CHARACTERS:
                yield _batch(picked, places, header)
                picked, size = [], 0
        if picked:
            yield _batch(picked, places, header)


def _batch(picked: list[tuple], names: Iterable[str], header: _Header) -> Batch:
    rows, lines, *cells = map(list, zip(*picked, strict=True))
    named = dict(zip(names, cells, strict=True))
    for token in dict.fromkeys(named.get("token", ())):
        # Two tokens that are a bare " read as one quoted cell, which holds the rows between them.
        swallowed = "\n" in token and token.count(header.separator) >= len(header.names) - 1
        if swallowed and any(map(str.isdigit, token)):
            place = named["token"].index(token)
            raise row_error(rows[place], lines[place], f"the token runs into the next row; {_FIX}")
    return Batch(named, rows, lines, header.separator != ",")


@contextmanager
def _long_cells() -> Iterator[None]:
    """The text of a long rollout passes the csv module's own limit of 128 KiB a cell."""
    before = csv.field_size_limit(LIMITS["bytes in one line"])
    try:
        yield
    finally:
        csv.field_size_limit(before)


def _head(lines: Iterator[str]) -> list[str]:
    head = []
    for line in lines:
        head.append(line)
        if len(head) > _MOST_TITLE_LINES or len(line) > _LONGEST_HEADER:
            break
    return head


def _find_header(head: list[str], columns: Columns) -> _Header:
    """The first line that names the columns we need, or else the one that comes nearest."""
    candidates = []
    for number, line in enumerate(head, start=1):
        for separator in _SEPARATORS if line.strip() else "":
            cells = csv.reader([line[:_LONGEST_HEADER]], delimiter=separator, skipinitialspace=True)
            header = _Header(number, separator, next(cells))
            missing = len(columns.missing(header.names))
            if not missing:
                return header
            candidates.append(((missing, sum(map(bool, header.names)) < 2), header))
    if not candidates:
        raise FpaError("the file is empty")
    return min(candidates, key=itemgetter(0))[1]


def _is_padded(lines: list[str], separator: str) -> bool:
    """Whether the header and the first row have a space after every separator.

    Such a space is no part of the token that follows it.
    """
    filled = [line for line in lines if line.replace(separator, "").strip()]
    unquoted = ['"'.join(line.split('"')[::2]).rstrip(separator + " \r\n") for line in filled[:2]]
    return all(text.count(separator) == text.count(separator + " ") for text in unquoted)


def _unpadded(lines: Iterable[str], separator: str) -> Iterator[str]:
    quotes = 0
    for line in lines:
        parts = line.split('"')
        outside = slice(quotes % 2, None, 2)
        parts[outside] = [part.replace(separator + " ", separator) for part in parts[outside]]
        quotes += len(parts) - 1
        yield '"'.join(parts)


def _rows(
    body: Iterable[str], header: _Header, needed: int
) -> Iterator[tuple[int, int, list[str], int]]:
    """Each row that is not blank: its number, its first line, its cells and their size."""
    width = max(place for place, name in enumerate(header.names, start=1) if name.strip())
    reader = csv.reader(body, delimiter=header.separator, strict=True)
    row = line = header.line + 1
    try:
        for cells in reader:
            if characters := len("".join(cells).strip()):
                if len(cells) < needed or (len(cells) > width and "".join(cells[width:]).strip()):
                    raise row_error(row, line, _wrong_width(len(cells), width, header.separator))
                yield row, line, cells, characters
            row, line = row + 1, header.line + reader.line_num + 1
    except csv.Error as error:
        problem = f"a quote is not closed where its cell ends ({error}); {_FIX}"
        raise row_error(row, line, problem) from None


def _wrong_width(cells: int, width: int, separator: str) -> str:
    problem = f"the header has {width} cells and this row has {cells}"
    if cells < width:
        return f"{problem}; complete the row, or remove it if it is not a rollout"
    return f"{problem}; put quotes around a cell that holds {separator!r}"
