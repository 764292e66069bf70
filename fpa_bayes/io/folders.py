"""Which of a folder's contents are questions."""

import os
from collections.abc import Iterator
from pathlib import Path

import xarray as xr

from fpa_bayes.data.building import storable
from fpa_bayes.data.keys import Key, keyed
from fpa_bayes.data.questions import Datasets
from fpa_bayes.errors import FpaError
from fpa_bayes.io.anchors.packed import is_packed
from fpa_bayes.io.anchors.problem import forced_twin, is_problem
from fpa_bayes.io.tables.streams import without_gz

FORMATS = (".nc", ".json", ".csv", ".tsv", ".jsonl", ".ndjson", ".parquet", ".npy")
# What people keep beside their data, and nobody would expect to be read.
_NOTES = (".md", ".rst", ".txt", ".html", ".pdf", ".png", ".log", ".py", ".ipynb", ".sh", ".yaml")
# Thought Anchors keeps a question in MODEL/SAMPLING/KIND/problem_N, the deepest of the layouts.
_DEEPEST = 4
# Where a run keeps its rollouts until its first order.
TRIALS_FOLDER = ".trials"


def format_of(path: Path) -> str:
    return without_gz(path).suffix.lower()


def is_run(path: Path) -> bool:
    return (path / "run.json").is_file()


def table_of_2024(folder: Path) -> Path | None:
    """A question's rollouts in the 2024 release, where summaries and pickles lie beside them."""
    return next(filter(Path.is_file, (folder / "ans_df.csv", folder / "ans_df.csv.gz")), None)


def is_folder_of_files(path: Path) -> bool:
    """Whether this is a folder of questions, and not one run or question."""
    return path.is_dir() and not (is_run(path) or table_of_2024(path) or is_problem(path))


def question_files(folder: Path, depth: int = _DEEPEST) -> dict[str, Path]:
    """The files and runs in a folder, and other tools' questions below it, by name."""
    paths = [path for path in _visible(folder) if is_run(path) or _is_input(path)]
    # Hugging Face keeps a data set's files under data/.
    paths += [*filter(is_packed, _visible(folder / "data")), *_other_tools(folder, depth)]
    if not paths and any(any(folder.glob(f"{up}{TRIALS_FOLDER}/*")) for up in ("", "shard-*/")):
        raise FpaError(
            f"{folder}: the run got no further than its preflight. Run the same collect command "
            "again, which uses any rollouts that were bought"
        )
    if not paths:
        raise FpaError(f"{folder}: the folder has no rollouts ({', '.join(FORMATS)} files)")
    whole = [storable("_".join(path.relative_to(folder).parts)) for path in paths]
    short = [
        name if path.is_dir() else without_gz(Path(name)).stem
        for name, path in zip(whole, paths, strict=True)
    ]
    numbered = [f"{name}_{number}" for number, name in enumerate(whole, start=1)]
    names = next(names for names in (short, whole, numbered) if len(set(names)) == len(names))
    return dict(zip(names, paths, strict=True))


def unread_files(folder: Path) -> list[Path]:
    """Those that may hold rollouts, but whose names don't say in which format."""
    files = (path for path in _visible(folder) if path.is_file() and not _is_input(path))
    return [path for path in files if format_of(path) not in _NOTES and not path.name.isupper()]


def without_folder(message: str, folder: Path | None) -> str:
    """For a page, which may be passed on, and should not say where its maker keeps files."""
    return message.replace(f"{folder}{os.sep}", "") if folder and folder.name else message


def named_after_file(stem: str, named: Datasets) -> Iterator[tuple[str, xr.Dataset]]:
    """One file's questions, with names and keys that tell them from those of other files."""
    for name, data in named.items():
        key = Key.of(data.attrs)
        if name and key.name:
            question = f"{stem}_{key.question}" if key.question else stem
            yield f"{stem}_{name}", key._replace(question=question).put_on(data)
        else:
            yield stem, keyed(data, stem)


def _is_input(path: Path) -> bool:
    return format_of(path) in FORMATS and not path.is_dir()


def _visible(folder: Path) -> list[Path]:
    # Excel keeps a lock file, ~$NAME, beside a table that is open.
    return [path for path in sorted(folder.glob("*")) if not path.name.startswith((".", "~$"))]


def _other_tools(folder: Path, depth: int) -> list[Path]:
    found = []
    for path in filter(Path.is_dir, _visible(folder)) if depth else ():
        if table_of_2024(path) or is_problem(path):
            found.append(path)
        elif not is_run(path):
            found += _other_tools(path, depth - 1)
    twins = set(map(forced_twin, found))
    return [path for path in found if path not in twins]
