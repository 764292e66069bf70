"""`load`: choose the reader for a source."""

import gzip
import os
import re
import warnings
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from fpa_bayes.data.building import gathered, storable
from fpa_bayes.data.schema import DESIGNS, NO_ID, Named, checked_questions
from fpa_bayes.errors import FpaError, FpaWarning, require_choice
from fpa_bayes.io.netcdf import read_netcdf
from fpa_bayes.io.stores import decode_json, read_store
from fpa_bayes.io.tables.arrays import counts_table, open_npy
from fpa_bayes.io.tables.assembly import assemble
from fpa_bayes.io.tables.cells import Batches, RowError, as_text
from fpa_bayes.io.tables.columns import Columns
from fpa_bayes.io.tables.delimited import read_delimited
from fpa_bayes.io.tables.frames import read_frame, read_parquet
from fpa_bayes.io.tables.parsing import parse
from fpa_bayes.io.tables.records import read_json_lines, read_records
from fpa_bayes.io.tables.streams import json_bytes, without_gz
from fpa_bayes.progress import track

_TABLE_READERS = {
    ".csv": read_delimited,
    ".tsv": read_delimited,
    ".jsonl": read_json_lines,
    ".ndjson": read_json_lines,
    ".parquet": read_parquet,
}
_FORMATS = (".nc", ".json", *_TABLE_READERS, ".npy")
_JSON_LIST = re.compile(rb"(\xef\xbb\xbf)?\s*\[")
RUN_MARKER = "run.json"

type Loaded = xr.Dataset | xr.DataTree


class Tokenizer(Protocol):
    def decode(self, token_ids: list[int], /) -> str: ...


@dataclass(frozen=True)
class _Options:
    columns: Mapping[str, Any] | None
    design: str | None
    outcomes: list[str]


def load(
    source: str | os.PathLike[str] | pd.DataFrame | ArrayLike,
    *,
    columns: Mapping[str, Any] | None = None,
    design: str | None = None,
    outcomes: Sequence[str] | None = None,
    tokenizer: Tokenizer | None = None,
) -> xr.Dataset | xr.DataTree:
    """Read rollouts: one question as a Dataset, or many as a DataTree.

    `source` is a tidy table (CSV, TSV, JSON Lines, Parquet or a DataFrame), an array of counts
    (position, outcome), a file written by `save`, a Forking Fast store, a folder written by
    `collect`, or a folder of such files. Text files may be gzipped.

    For a table, `columns` maps our column names to its own, as in `{"position": "step"}`, and
    `design` says how it was sampled. `outcomes` come first in the dataset, seen or not; for an
    array they label the columns. A `tokenizer` supplies the text of branches known only by id.
    """
    return gathered(
        load_each(
            source,
            columns=columns,
            design=design,
            outcomes=outcomes,
            tokenizer=tokenizer,
            strict=True,
        )[0]
    )


def load_each(
    source: Any,
    *,
    columns: Mapping[str, Any] | None = None,
    design: str | None = None,
    outcomes: Sequence[str] | None = None,
    numeric: bool = False,
    tokenizer: Tokenizer | None = None,
    strict: bool = False,
) -> tuple[Named, dict[str, str]]:
    """What `load` reads, by question, and why any file of a folder could not be read."""
    if design is not None:
        require_choice("design", design, DESIGNS)
    if isinstance(outcomes, str):
        raise FpaError(f"outcomes is {outcomes!r}; it must be a list of labels")
    labels = [] if outcomes is None else [storable(as_text(label)) for label in outcomes]
    failures: dict[str, str] = {}
    named = _read_all(source, _Options(columns, design, labels), None if strict else failures)
    if tokenizer:
        named = {name: _with_text(question, tokenizer) for name, question in named.items()}
    return named, failures


def is_folder_of_files(path: Path) -> bool:
    return path.is_dir() and not is_run(path)


def is_run(path: Path) -> bool:
    return (path / RUN_MARKER).is_file()


def question_files(folder: Path) -> dict[str, Path]:
    """The inputs in a folder, by the name of their question."""
    paths = [
        path
        for path in sorted(folder.iterdir())
        # Excel keeps a lock file, ~$NAME, beside a table that is open.
        if not path.name.startswith((".", "~$"))
        and (is_run(path) if path.is_dir() else _format(path) in _FORMATS)
    ]
    if not paths:
        raise FpaError(f"{folder}: the folder has no rollouts ({', '.join(_FORMATS)} files)")
    names = [path.name if path.is_dir() else without_gz(path).stem for path in paths]
    if len(set(names)) < len(names):
        names = [path.name for path in paths]
    return dict(zip(names, paths, strict=True))


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Put the file's name before any complaint about it."""
    try:
        yield
    except FpaError as error:
        raise FpaError(f"{path}{',' if isinstance(error, RowError) else ':'} {error}") from None
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise FpaError(f"{path}: the gzip file is cut off or damaged ({error})") from None


def _format(path: Path) -> str:
    return without_gz(path).suffix.lower()


def _read_all(source: Any, options: _Options, failures: dict[str, str] | None) -> Named:
    if isinstance(source, pd.DataFrame):
        found = Columns(options.columns)
        return checked_questions(_from_table(read_frame(source, found), found, options))
    if not isinstance(source, str | os.PathLike):
        return checked_questions(_from_counts(source, options))
    path = Path(source).expanduser()
    if not is_folder_of_files(path):
        with naming(path):
            return checked_questions(_read(path, options))
    files = question_files(path)
    named: Named = {}
    for stem, file in track(files.items(), "Loading", len(files)):
        try:
            inner = _read_all(file, options, None)
            more = {f"{stem}_{name}" if name else stem: data for name, data in inner.items()}
            if twice := more.keys() & named.keys():
                raise FpaError(
                    f"{file}: another file's question is named {min(twice)!r} too; rename one"
                )
            named |= more
        except (FpaError, OSError) as error:
            if failures is None:
                raise
            failures[storable(file.name)] = str(error)
    return named


def _read(path: Path, options: _Options) -> Loaded:
    if not path.exists():
        raise FpaError("no such file or folder")
    if path.is_dir():
        from fpa_bayes.io.runs.reading import read_run

        return _as_recorded(read_run(path), options, path)
    kind, found = _format(path), Columns(options.columns)
    if kind not in _FORMATS:
        raise FpaError(f"unknown kind of file; the name must end in {', '.join(_FORMATS)}")
    if not path.stat().st_size:
        raise FpaError("the file is empty")
    if kind == ".nc":
        return _as_recorded(read_netcdf(path), options, path)
    if kind == ".npy":
        return _from_counts(open_npy(path), options)
    if kind != ".json":
        return _from_table(_TABLE_READERS[kind](path, found), found, options, path)
    content = json_bytes(path)
    if _JSON_LIST.match(content):
        return _from_table(read_records(decode_json(content), found), found, options, path)
    return _as_recorded(read_store(content), options, path)


def _from_table(
    batches: Batches, found: Columns, options: _Options, path: Path | None = None
) -> Loaded:
    with closing(batches):
        table = parse(batches)
    notes = list(found.notes)
    data = assemble(table, options.design, options.outcomes, notes)
    for note in dict.fromkeys(notes):
        _warn(f"{path}: {note}" if path else note)
    return data


def _from_counts(counts: Any, options: _Options) -> Loaded:
    found = Columns()
    return _from_table(read_frame(counts_table(counts, options.outcomes), found), found, options)


def _as_recorded(data: Loaded, options: _Options, path: Path) -> Loaded:
    """Files other than tables say for themselves what the options would."""
    if options.design:
        for question in checked_questions(data).values():
            if (recorded := question.attrs["design"]) != options.design:
                raise FpaError(f"its design is recorded as {recorded!r}, not {options.design!r}")
    if options.columns or options.outcomes:
        _warn(f"{path}: this is not a table, so columns and outcomes were not used")
    return data


def _warn(note: str) -> None:
    warnings.warn(note, FpaWarning, skip_file_prefixes=(str(Path(__file__).parent),))


def _with_text(data: xr.Dataset, tokenizer: Tokenizer) -> xr.Dataset:
    ids, text = data["branch_token_id"].to_numpy(), data["branch_token"].to_numpy().astype(object)
    unnamed = (ids != NO_ID) & (text == np.char.add("#", ids.astype(str)))
    text[unnamed] = [storable(tokenizer.decode([int(token)])) for token in ids[unnamed]]
    return data.assign(branch_token=data["branch_token"].copy(data=text))
