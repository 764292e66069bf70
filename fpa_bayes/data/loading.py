"""`load`: choose the reader for a path."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

import numpy as np
import xarray as xr

from fpa_bayes.data.building import build_tree, storable
from fpa_bayes.data.limits import LIMITS
from fpa_bayes.data.netcdf import read_netcdf
from fpa_bayes.data.schema import NO_ID, questions
from fpa_bayes.data.stores import read_store
from fpa_bayes.errors import FpaError
from fpa_bayes.progress import track

_FORMATS = (".nc", ".json")
RUN_MARKER = "run.json"


class Tokenizer(Protocol):
    def decode(self, token_ids: list[int], /) -> str: ...


def load(source: str | Path, *, tokenizer: Tokenizer | None = None) -> xr.Dataset | xr.DataTree:
    """Read rollouts: one question as a Dataset, or many as a DataTree.

    `source` is a file written by `save`, a Forking Fast store (`.json` or `.json.gz`), a folder
    written by `collect`, or a folder of such files. A `tokenizer` supplies the text of branches
    that are known only by id.
    """
    path = Path(source).expanduser()
    if path.is_dir() and not is_run(path):
        files = question_files(path)
        loaded = {name: load(file) for name, file in track(files.items(), "Loading", len(files))}
        data: xr.Dataset | xr.DataTree = build_tree(
            {
                f"{name}_{inner}" if inner else name: question
                for name, each in loaded.items()
                for inner, question in questions(each).items()
            }
        )
    else:
        with naming(path):
            data = _read(path)
    if tokenizer is None:
        return data
    named = {name: _with_text(question, tokenizer) for name, question in questions(data).items()}
    return named[""] if "" in named else build_tree(named)


def is_run(path: Path) -> bool:
    return (path / RUN_MARKER).is_file()


def question_files(folder: Path) -> dict[str, Path]:
    """The inputs in a folder, by the name of their question."""
    paths = [
        path
        for path in sorted(folder.iterdir())
        if not path.name.startswith(".") and (is_run(path) or _format(path) in _FORMATS)
    ]
    if not paths:
        raise FpaError(f"{folder}: the folder has no rollouts ({', '.join(_FORMATS)} files)")
    names = [path.name if path.is_dir() else _unzipped(path).stem for path in paths]
    if len(set(names)) < len(names):
        names = [path.name for path in paths]
    return dict(zip(names, paths, strict=True))


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Put the file's name before any complaint about it."""
    try:
        yield
    except FpaError as error:
        raise FpaError(f"{path}: {error}") from None
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise FpaError(f"{path}: the gzip file is cut off or damaged ({error})") from None


def _unzipped(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() == ".gz" else path


def _format(path: Path) -> str:
    return _unzipped(path).suffix.lower()


def _read(path: Path) -> xr.Dataset | xr.DataTree:
    if not path.exists():
        raise FpaError("no such file or folder")
    if path.is_dir():
        from fpa_bayes.data.runs import read_run

        return read_run(path)
    if not path.stat().st_size:
        raise FpaError("the file is empty")
    if _format(path) == ".nc":
        return read_netcdf(path)
    if _format(path) == ".json":
        return read_store(_content(path))
    raise FpaError(f"unknown kind of file; the name must end in {', '.join(_FORMATS)}")


def _content(path: Path) -> bytes:
    with (open if path == _unzipped(path) else gzip.open)(path, "rb") as file:
        content = file.read(LIMITS["bytes"] + 1)
    if len(content) > LIMITS["bytes"]:
        raise FpaError(f"it unpacks to more than the limit of {LIMITS['bytes']:,} bytes")
    return content


def _with_text(data: xr.Dataset, tokenizer: Tokenizer) -> xr.Dataset:
    ids, text = data["branch_token_id"].to_numpy(), data["branch_token"].to_numpy().astype(object)
    unnamed = (ids != NO_ID) & (text == np.char.add("#", ids.astype(str)))
    text[unnamed] = [storable(tokenizer.decode([int(token)])) for token in ids[unnamed]]
    return data.assign(branch_token=data["branch_token"].copy(data=text))
