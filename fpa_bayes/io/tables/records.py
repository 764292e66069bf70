"""JSON Lines, and JSON files that hold a list of rows."""

import json
from collections.abc import Iterable, Iterator
from itertools import batched, chain
from pathlib import Path
from typing import Any

from fpa_bayes.io.tables.cells import BATCH_CHARACTERS, BATCH_ROWS, Batch, Batches, row_error
from fpa_bayes.io.tables.columns import Columns
from fpa_bayes.io.tables.streams import text_lines

type _Numbered = Iterable[tuple[int, Any]]


def read_json_lines(path: Path, columns: Columns) -> Batches:
    with text_lines(path) as lines:
        yield from _batches(_decoded(lines), columns)


def read_records(records: list[Any], columns: Columns) -> Batches:
    return _batches(batched(enumerate(records, start=1), BATCH_ROWS), columns)


def _decoded(lines: Iterable[str]) -> Iterator[_Numbered]:
    group, size = [], 0
    for row, line in enumerate(lines, start=1):
        if line.isspace():
            continue
        try:
            group.append((row, json.loads(line)))
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", error)
            problem = f"each line must be one whole JSON object, and this one is not ({cause})"
            if line.lstrip().startswith("["):
                problem += "; name a file that is one JSON list .json"
            raise row_error(row, row, problem) from None
        size += len(line)
        if size > BATCH_CHARACTERS:
            yield group
            group, size = [], 0
    if group:
        yield group


def _batches(groups: Iterable[_Numbered], columns: Columns) -> Batches:
    header: list[str] = []
    for group in groups:
        for row, record in group:
            if not isinstance(record, dict):
                problem = 'a row must be a JSON object, such as {"position": 0, "outcome": "A"}'
                raise row_error(row, row, problem)
        rows, records = zip(*group, strict=True)
        # Some writers leave out a key whose value is null, so any row may bring a new one.
        header = list(dict.fromkeys(chain(header, *records)))
        cells = {
            ours: [record.get(header[place]) for record in records]
            for ours, place in columns.find(header).items()
        }
        yield Batch(cells, rows)
