"""The questions of a study, in groups."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import xarray as xr

from fpa_bayes.data.schema import questions, validate
from fpa_bayes.errors import FpaError
from fpa_bayes.io.loading import is_run, load, question_files

type Rollouts = xr.Dataset | xr.DataTree
type Stores = str | Path | Sequence[str | Path] | Rollouts | Mapping[str, Rollouts]


@dataclass(frozen=True)
class Question:
    """One in a file is read when it is needed, so that a study holds few at a time."""

    group: str
    name: str
    source: Path | xr.Dataset

    def load(self) -> xr.Dataset:
        return validate(load(self.source)) if isinstance(self.source, Path) else self.source


def read_questions(stores: Stores) -> Iterator[tuple[Question, xr.Dataset]]:
    """Each question once. Files are grouped by their folder; a mapping's keys name its groups."""
    if isinstance(stores, Mapping):
        groups = {"questions": stores} if isinstance(stores, xr.Dataset | xr.DataTree) else stores
        for group, rollouts in groups.items():
            for name, data in questions(rollouts).items():
                yield Question(str(group), name or "question", data), data
        return
    paths = [stores] if isinstance(stores, str | Path) else stores
    files = {file: None for path in paths for file in _files(Path(path).expanduser().absolute())}
    folders = {file.parent for file in files}
    short = len({folder.name for folder in folders}) == len(folders)
    for file in files:
        group = file.parent.name if short else str(file.parent)
        for inner, data in questions(load(file)).items():
            yield Question(group, f"{file.name} {inner}".strip(), data if inner else file), data


def _files(path: Path) -> list[Path]:
    """A folder without rollouts of its own stands for its folders."""
    if not path.is_dir() or is_run(path):
        return [path]
    try:
        return list(question_files(path).values())
    except FpaError:
        folders = sorted(each for each in path.glob("[!.]*") if each.is_dir())
        if not folders:
            raise
    return [file for folder in folders for file in _files(folder)]
