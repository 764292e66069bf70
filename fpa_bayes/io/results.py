"""Writing a folder of results without losing anything that is in it.

A hidden record in the folder has the hash of each file that a command wrote, and what the file is
about. A later run replaces or removes a file only if it is unchanged, and about questions that the
run covers. Any other result that is in the way moves to a folder named `earlier-N`, with a
copy of the pages that it links to.
"""

import hashlib
import itertools
import os
import re
import shutil
import tempfile
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Literal
from urllib.parse import unquote

import joblib
import xarray as xr
from pydantic import BaseModel, ValidationError

from fpa_bayes.data.named_outcomes import outcome_name
from fpa_bayes.data.response import pieces
from fpa_bayes.errors import FpaError, FpaWarning
from fpa_bayes.io.files import atomic_path
from fpa_bayes.io.fits import load_fit
from fpa_bayes.io.netcdf import read_tree

RECORD = ".fpa-results.json"
# What lies near the start of a result that no record lists, such as one of the first release.
_MARKS = (
    b'<meta name="generator" content="fpa-bayes">',
    b"Software\0fpa-bayes",
    b"position,token,outcome,mean,low,high,",
    b"position,token,span_start,span_end,",
    b"position,branch,base_token,token,",
    b"question,token_index,token_id,token,in_fork,",
    b"group,question,seed,",
    b"group,estimator,",
)


class _File(BaseModel):
    sha256: str
    command: str
    about: list[str]


class _Inventory(BaseModel):
    format_version: Literal[2, 3] = 3
    files: dict[str, _File] = {}


@dataclass(frozen=True)
class ResultsDraft:
    """Results being written under `root`. `about` gives the questions of a file or folder in it."""

    root: Path
    about: dict[str, list[str]] = field(default_factory=dict)

    def questions_of(self, name: str) -> list[str]:
        places = map(str, (name, *PurePosixPath(name).parents))
        return next((self.about[place] for place in places if place in self.about), [])


@contextmanager
def writing_results(
    folder: Path, command: str, needed: Iterable[str] = ()
) -> Iterator[ResultsDraft]:
    """Yield a draft, whose files move into `folder` if the block succeeds.

    It refuses at once if a file of the user's has one of the `needed` names.
    """
    recorded = _recorded(folder)
    for name in (RECORD, *needed):
        _require_free(folder / name, recorded.get(name))
    made = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(prefix=".unfinished-", dir=folder) as scratch:
            draft = ResultsDraft(Path(scratch).absolute())
            yield draft
            _put_in_place(draft, folder, command)
    finally:
        _remove_if_empty(made)


def identity(name: str, data: xr.Dataset, source: object = None) -> str:
    """The same for a question whenever it is fitted, so that only its own results are replaced."""
    if isinstance(source, str | os.PathLike):
        origin: object = os.fsencode(Path(source).expanduser().resolve())
    else:
        origin = data["counts"].to_numpy().astype(int).tobytes()
    facts = [str(data.attrs.get(key)) for key in ("question", "model", "condition")]
    # Folders of results hold these hashes, so what goes into one can never change.
    return joblib.hash([origin, name or None, outcome_name(data), facts, "".join(pieces(data))])


def is_result(folder: Path, path: Path) -> bool:
    """Whether `path` is a file that a command wrote into `folder`."""
    path, folder = path.resolve(), folder.resolve()
    return path.is_relative_to(folder) and (
        path.relative_to(folder).as_posix() in _recorded(folder) or looks_like_a_result(path)
    )


def fit_files(folder: Path) -> list[Path]:
    """The fits that were last written into a folder, in their order. Earlier ones may remain."""
    recorded = {name: file for name, file in _recorded(folder).items() if file.command == "fit"}
    newest = next((name for name in reversed(recorded) if name in ("index.html", "fit.nc")), None)
    if newest is None:
        # A copy may lack the hidden record, and its index then tells which they are.
        listed = _linked_pages(folder, ["index.html"] * (folder / "index.html").is_file())
        files = [(folder / page).with_name("fit.nc") for page in sorted(listed)]
        files = files or sorted(folder.glob("questions/*/fit.nc")) or [folder / "fit.nc"]
    else:
        fits = {q: name for name, f in recorded.items() if name.endswith("fit.nc") for q in f.about}
        files = [folder / fits[each] for each in recorded[newest].about if each in fits]
    if not (files := list(filter(Path.is_file, files))):
        raise FpaError(f"{folder} has no fits; give a folder that fpa fit wrote with --out")
    return files


def result_fit(file: Path) -> xr.DataTree:
    """A fit of format 2 lacks what counted as a fork, but the report beside it lists that."""
    fit, report = load_fit(file), file.with_name("report.html")
    if "min_size" not in fit.attrs and report.is_file():
        page = report.read_text("utf-8", "replace")
        listed = re.findall(r"<dt>(min_size|min_probability)</dt><dd>(\d[\d.e+-]*)</dd>", page)
        fit.attrs |= {name: float(value) for name, value in listed}
    return fit


def _put_in_place(draft: ResultsDraft, folder: Path, command: str) -> None:
    new = {
        name: _File(sha256=_hash(path), command=command, about=draft.questions_of(name))
        for path in sorted(draft.root.rglob("*"))
        if path.is_file() and (name := path.relative_to(draft.root).as_posix())
    }
    covered = {question for file in new.values() for question in file.about}
    recorded = {name: file for name, file in _recorded(folder).items() if (folder / name).is_file()}
    ours = {
        name: file.about
        for name, file in recorded.items()
        if file.command == command and file.sha256 == _hash(folder / name)
    }
    outdated = {name for name, about in ours.items() if covered.issuperset(about)}
    in_the_way = {name for name in new.keys() - outdated if _has_content(folder / name)}
    # Files about the same questions stay together.
    moving = {tuple(ours[name]) for name in in_the_way & ours.keys()}
    in_the_way |= {name for name, about in ours.items() if tuple(about) in moving}
    if in_the_way:
        numbered = (folder / f"earlier-{number}" for number in itertools.count(1))
        earlier = next(path for path in numbered if not path.exists())
        for name in _linked_pages(folder, in_the_way) - in_the_way:
            (earlier / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(folder / name, earlier / name)
        for name in in_the_way:
            _move(folder / name, earlier / name)
        note = f"{folder} held results that this run may not replace; they are now in {earlier}"
        warnings.warn(note, FpaWarning, stacklevel=4)
    for name in new:
        _move(draft.root / name, folder / name)
    for name in outdated - new.keys():
        (folder / name).unlink()
        _remove_if_empty(folder / parent for parent in PurePosixPath(name).parents)
    # The newest come last.
    kept = {
        name: f for name, f in recorded.items() if name not in new and (folder / name).is_file()
    }
    with atomic_path(folder / RECORD) as scratch:
        scratch.write_text(_Inventory(files=kept | new).model_dump_json(), encoding="utf-8")


def _linked_pages(folder: Path, names: Iterable[str]) -> set[str]:
    """The pages in `folder` to which these files link, and without which an index is useless."""
    root, pages = folder.resolve(), (folder / name for name in names if name.endswith(".html"))
    targets = (
        (page.parent / unquote(link)).resolve()
        for page in pages
        for link in re.findall(r'<a href="([^"]+\.html)"', page.read_text("utf-8", "replace"))
    )
    found = (path for path in targets if root in path.parents and path.is_file())
    return {path.relative_to(root).as_posix() for path in found}


def _recorded(folder: Path) -> dict[str, _File]:
    """Without a record that can be read, no file counts as unchanged, and so none is lost."""
    with suppress(OSError, ValidationError):
        files = _Inventory.model_validate_json((folder / RECORD).read_bytes()).files
        root = folder.resolve()
        return {
            name: file for name, file in files.items() if root in (root / name).resolve().parents
        }
    return {}


def _require_free(path: Path, recorded: _File | None) -> None:
    for parent in path.parents:
        if parent.exists() and not parent.is_dir():
            raise FpaError(f"{parent} is a file, and the results need a folder there")
    if path.name == RECORD or not _has_content(path):
        return
    remedy = "move or rename it, or choose another folder"
    if path.is_dir() or not (recorded or looks_like_a_result(path)):
        raise FpaError(f"{path} exists and is not an earlier result; {remedy}")
    if recorded and recorded.sha256 != _hash(path):
        raise FpaError(f"{path} has been changed since it was written, so it is kept; {remedy}")


def looks_like_a_result(path: Path) -> bool:
    if not path.is_file():
        return False
    if path.suffix == ".nc":
        with suppress(FpaError):
            tree = read_tree(path)
            return "posterior" in tree.children or "study" in tree.attrs
    with path.open("rb") as file:
        start = file.read(512)
    return any(mark in start for mark in _MARKS)


def _has_content(path: Path) -> bool:
    return path.is_dir() or (path.exists() and path.stat().st_size > 0)


def _hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    source.replace(target)


def _remove_if_empty(folders: Iterable[Path]) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()
