"""`load`: choose the reader for a source."""

import gzip
import os
import sys
import tempfile
import warnings
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd
from numpy.typing import ArrayLike

from fpa_bayes.data.building import storable
from fpa_bayes.data.named_outcomes import is_numeric
from fpa_bayes.data.questions import ByQuestion, Datasets, checked_questions
from fpa_bayes.data.schema import DESIGNS, Data
from fpa_bayes.errors import FpaError, FpaWarning, printable, require_choice
from fpa_bayes.io import folders
from fpa_bayes.io.anchors.packed import incomplete, is_packed, unpack
from fpa_bayes.io.anchors.problem import is_problem, read_problem
from fpa_bayes.io.netcdf import read_netcdf
from fpa_bayes.io.questions_of_2024 import question_beside
from fpa_bayes.io.stores import read_store
from fpa_bayes.io.tables import typed
from fpa_bayes.io.tables.assembly import assemble
from fpa_bayes.io.tables.cells import Cells, RowError, as_text
from fpa_bayes.io.tables.columns import ColumnFinder
from fpa_bayes.io.tables.copies import unfolded
from fpa_bayes.io.tables.delimited import read_delimited
from fpa_bayes.io.tables.export import with_unsampled
from fpa_bayes.io.tables.parsing import parse
from fpa_bayes.io.tables.streams import read_json
from fpa_bayes.io.token_names import TokenizerChoice, with_token_names
from fpa_bayes.progress import track

_ENDINGS = f"the name must end in {', '.join(folders.FORMATS)}, with or without .gz after it"


def load(
    source: str | os.PathLike[str] | pd.DataFrame | ArrayLike,
    *,
    columns: Mapping[str, Any] | None = None,
    design: str | None = None,
    outcomes: Sequence[str] | None = None,
    numeric: bool = False,
    tokenizer: TokenizerChoice = None,
) -> Data:
    """Read rollouts from a file, a folder, a table or an array.

    Parameters
    ----------
    source : path, DataFrame or array
        A tidy table (CSV, TSV, JSON Lines, Parquet), counts (position, outcome), a file from
        `save`, a run from `collect`, a question of either Forking Paths paper or of Thought
        Anchors, or a folder of these. Text files may be gzipped.
    columns : dict
        A table's names for our columns, as in ``{"position": "offset"}``.
    design : str
        How a table was sampled: "mixture", "per-branch" or "adaptive".
    outcomes : list of str
        Labels that come first, seen or not. For an array, they label the columns.
    numeric : bool
        Read a table's outcomes as numbers, such as rewards, and not as labels.
    tokenizer : str or object
        Names the tokens that are known only by id: a model's name or folder, or any object with
        ``decode(ids)``.

    Returns
    -------
    Dataset or DataTree
        One question, or a tree with a child for each.

    Examples
    --------
    >>> data = fpa.load([[18, 2], [17, 3], [1, 19]], outcomes=["yes", "no"])
    """
    named = _Loader(columns, design, outcomes, numeric).read(source)
    return with_token_names(named, tokenizer).gathered()


def load_each(source: Any, *, tokenizer: TokenizerChoice = None, **options: Any) -> Datasets:
    """What `load` reads, by question. A folder's file that can't be read is left out."""
    return with_token_names(_Loader(**options, skips_faults=True).read(source), tokenizer)


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Put the file's name before any complaint about it."""
    try:
        yield
    except FpaError as error:
        raise FpaError(f"{path}{',' if isinstance(error, RowError) else ':'} {error}") from None
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise FpaError(f"{path}: the gzip file is cut off or damaged ({error})") from None


@dataclass(frozen=True)
class _Loader:
    columns: Mapping[str, Any] | None = None
    design: str | None = None
    outcomes: Sequence[str] | None = None
    numeric: bool = False
    skips_faults: bool = False

    def __post_init__(self) -> None:
        if self.design is not None:
            require_choice("design", self.design, DESIGNS)
        if isinstance(self.outcomes, str):
            raise FpaError(f"outcomes is {self.outcomes!r}; it must be a list of labels")

    @property
    def labels(self) -> list[str]:
        return [] if self.outcomes is None else [storable(as_text(each)) for each in self.outcomes]

    def read(self, source: Any) -> Datasets:
        if isinstance(source, pd.DataFrame):
            return checked_questions(self._table(typed.read_frame(source)))
        if not isinstance(source, str | os.PathLike):
            return checked_questions(self._counts(source))
        if folders.is_folder_of_files(path := Path(source).expanduser()):
            files = folders.question_files(path)
            if unread := [printable(each.name) for each in folders.unread_files(path)]:
                more = f" and {len(unread) - 3:,} more" * (len(unread) > 3)
                _warn(f"{path}: skipped {', '.join(unread[:3])}{more}; {_ENDINGS}")
            return self._files(path, files)
        if is_packed(path):
            return self._packed([path])
        with naming(path):
            return checked_questions(self._one(folders.table_of_2024(path) or path))

    def _packed(self, shards: Sequence[Path]) -> Datasets:
        """All at once, since a problem's files may lie in several."""
        source = shards[0] if len(shards) == 1 else shards[0].parent
        with tempfile.TemporaryDirectory(prefix="fpa-") as scratch:
            (root := Path(scratch, source.stem or "data")).mkdir()
            for shard in track(shards, "Unpacking", len(shards)):
                with naming(shard):
                    unpack(shard, root)

            def at_source(error: Exception) -> FpaError:
                return FpaError(str(error).replace(str(root), str(source)))

            advice = "load a folder that has the neighbouring Parquet files too"
            if not any(root.rglob("base_solution.json")):
                raise FpaError(f"{source}: none of its rows is a base_solution.json; {advice}")
            if lacking := incomplete(root):
                left_out = f"{len(lacking):,} without a base_solution.json, such as {lacking[0]}"
                _warn(f"{source}: of its problems, left out {left_out}; {advice}")
            try:
                named = self._files(
                    root,
                    {root.name: root}
                    if is_problem(root)
                    else folders.question_files(root, depth=sys.maxsize),
                )
            except FpaError as error:
                raise at_source(error) from None
        return ByQuestion(named, {name: at_source(why) for name, why in named.left_out.items()})

    def _files(self, folder: Path, files: dict[str, Path]) -> Datasets:
        shards = [files.pop(stem) for stem, path in list(files.items()) if is_packed(path)]
        named: Datasets = self._packed(shards) if shards else ByQuestion()
        for stem, path in track(files.items(), "Loading", len(files)):
            try:
                more = dict(folders.named_after_file(stem, self.read(path)))
                for twice in more.keys() & named.keys():
                    raise FpaError(
                        f"{path}: another file's question is named {twice!r} too; rename one"
                    )
                named.update(more)
            except Exception as error:
                if not self.skips_faults:
                    raise
                why = str(error) if isinstance(error, FpaError | OSError) else f"{path}: {error!r}"
                named.left_out[printable(path.relative_to(folder))] = FpaError(why)
        return named

    def _one(self, path: Path) -> Data:
        if not path.exists():
            raise FpaError("no such file or folder")
        if folders.is_run(path):
            from fpa_bayes.io.runs.datasets import read_run

            return self._as_recorded(read_run(path), path)
        if is_problem(path):
            columns = dict(self.columns or {})
            data = read_problem(path, columns.pop("outcome", None))
            return replace(self, columns=columns)._as_recorded(data, path)
        if (kind := folders.format_of(path)) not in folders.FORMATS:
            raise FpaError(f"unknown kind of file; {_ENDINGS}")
        if not path.stat().st_size:
            raise FpaError("the file is empty")
        match kind:
            case ".nc":
                return self._as_recorded(read_netcdf(path), path)
            case ".npy":
                return self._counts(typed.open_npy(path))
            case ".csv" | ".tsv":
                return self._table(read_delimited(path, ColumnFinder(self.columns)), path)
            case ".parquet":
                return self._table(typed.read_parquet(path, ColumnFinder(self.columns)), path)
            case ".jsonl" | ".ndjson":
                return self._table(typed.read_json_lines(path), path)
        if isinstance(content := read_json(path), list):
            return self._table(typed.read_records(dict(enumerate(content, start=1))), path)
        return self._as_recorded(read_store(content), path)

    def _table(self, cells: Cells, path: Path | None = None) -> Data:
        columns = ColumnFinder(self.columns)
        table = parse(unfolded(with_unsampled(cells)), columns, self.numeric)
        data = assemble(table, self.design, self.labels, columns.notes)
        for note in dict.fromkeys(columns.notes):
            _warn(f"{path}: {note}" if path else note)
        if path and path == folders.table_of_2024(path.parent):
            try:
                data.attrs = question_beside(path) | data.attrs
            except FpaError as error:
                _warn(f"{path}: the question in args.json beside it was not read: {error}")
        return data

    def _counts(self, counts: Any) -> Data:
        table = parse(typed.read_counts(counts, self.labels), ColumnFinder(), self.numeric)
        return assemble(table, self.design, [] if self.numeric else self.labels, [])

    def _as_recorded(self, data: Data, path: Path) -> Data:
        """Files other than tables say for themselves what the options would."""
        for question in checked_questions(data).values():
            if self.design not in (None, recorded := question.attrs["design"]):
                raise FpaError(f"its design is recorded as {recorded!r}, not {self.design!r}")
            if self.numeric and not is_numeric(question):
                raise FpaError("its outcomes are recorded as labels, and numeric is for tables")
        if self.columns or self.labels:
            _warn(f"{path}: this is not a table, so columns and outcomes were not used")
        return data


def _warn(note: str) -> None:
    warnings.warn(note, FpaWarning, skip_file_prefixes=(str(Path(__file__).parent),))
