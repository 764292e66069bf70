"""A folder of results: what goes where, and replacing an earlier run's files and no others."""

import re
import tempfile
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import h5py

from fpa_bayes.errors import FpaError

QUESTIONS = "questions"
# Each file's name, and what lies near its start if this library wrote it.
_PAGE = b'<meta name="generator" content="fpa-bayes">'
_MARKS = {
    "curve.csv": b"position,token,outcome,mean,low,high,",
    "forks.csv": b"position,token,span_start,span_end,",
    "alternatives.csv": b"position,branch,base_token,token,",
    "curve.png": b"Software\0fpa-bayes",
    "report.html": _PAGE,
    "index.html": _PAGE,
    "tokens.csv": b"question,token_index,token_id,token,in_fork,",
}
QUESTION_FILES = (
    "report.html",
    "curve.png",
    "curve.csv",
    "forks.csv",
    "alternatives.csv",
    "fit.nc",
)
INDEX_FILES = ("index.html", "tokens.csv")

_HEAD_BYTES = 512
_LONGEST_NAME = 60
_RESERVED_ON_WINDOWS = re.compile(r"con|prn|aux|nul|com\d|lpt\d", re.IGNORECASE)


def question_folders(names: Iterable[str]) -> dict[str, Path]:
    """A relative folder for each question, safe in a link and distinct on any file system."""
    folders, taken = {}, set()
    for name in names:
        plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
        stem = re.sub(r"[^\w-]+", "_", plain)[:_LONGEST_NAME].strip("_-") or "question"
        stem += "_" * bool(_RESERVED_ON_WINDOWS.fullmatch(stem))
        folder, number = stem, 1
        while folder.lower() in taken:
            number += 1
            folder = f"{stem}-{number}"
        taken.add(folder.lower())
        folders[name] = Path(QUESTIONS, folder)
    return folders


def is_result(path: Path) -> bool:
    if not path.is_file():
        return False
    if path.name in _MARKS:
        with path.open("rb") as file:
            return _MARKS[path.name] in file.read(_HEAD_BYTES)
    with suppress(OSError), h5py.File(path) as stored:
        return "posterior/outcome_prob" in stored
    return False


def require_replaceable(targets: Iterable[Path]) -> None:
    """Refuse unless each file is new, empty or an earlier result."""
    for target in targets:
        for parent in target.parents:
            if parent.exists() and not parent.is_dir():
                raise FpaError(f"{parent} is a file, and the results need a folder there")
        if target.is_dir() or (target.exists() and target.stat().st_size and not is_result(target)):
            raise FpaError(
                f"{target} exists and is not an earlier result; move it, or choose another folder"
            )


def earlier_results(folder: Path) -> list[Path]:
    paths = [folder / name for name in (*QUESTION_FILES, *INDEX_FILES)]
    paths += [path for name in QUESTION_FILES for path in folder.glob(f"{QUESTIONS}/*/{name}")]
    return [path for path in paths if is_result(path)]


@contextmanager
def replacing_results(folder: Path) -> Iterator[Path]:
    """Yield a scratch folder. If the block succeeds, its files replace all results in `folder`."""
    maybe_empty = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(prefix=".unfinished-", dir=folder) as name:
            scratch = Path(name).absolute()
            yield scratch
            new = {folder / p.relative_to(scratch): p for p in scratch.rglob("*") if p.is_file()}
            require_replaceable(new)
            for path in earlier_results(folder):
                path.unlink()
                if path.parent != folder:
                    maybe_empty += [path.parent, folder / QUESTIONS]
            for target, path in new.items():
                target.parent.mkdir(parents=True, exist_ok=True)
                path.replace(target)
    finally:
        for path in maybe_empty:
            # Only an empty folder can be removed this way.
            with suppress(OSError):
                path.rmdir()
