"""The questions of a study, in groups."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import cast

import xarray as xr

from fpa_bayes.data.schema import Data
from fpa_bayes.errors import FpaError
from fpa_bayes.io.folders import is_folder_of_files, question_files

type Stores = str | Path | Sequence[str | Path] | Data | Mapping[str, Data]


def grouped(stores: Stores) -> list[tuple[str, Path | Data]]:
    """Each source with its group's name: a file's folder, or a mapping's key."""
    if isinstance(stores, (xr.Dataset, xr.DataTree)):
        return [("questions", stores)]
    if isinstance(stores, Mapping):
        # A tree is a mapping too, so mypy can't tell that this is not one.
        return [(str(group), cast(Data, data)) for group, data in stores.items()]
    paths = [stores] if isinstance(stores, str | Path) else stores
    files = {file: None for path in paths for file in _files(Path(path).expanduser().absolute())}
    folders = {file.parent for file in files}
    is_unique = len({folder.name for folder in folders}) == len(folders)
    return [(file.parent.name if is_unique else str(file.parent), file) for file in files]


def _files(path: Path) -> list[Path]:
    """A folder without rollouts of its own stands for its folders."""
    if not path.exists():
        raise FpaError(f"{path}: no such file or folder")
    if not is_folder_of_files(path):
        return [path]
    try:
        return list(question_files(path).values())
    except FpaError:
        if not (folders := sorted(each for each in path.glob("[!.]*") if each.is_dir())):
            raise
    return [file for folder in folders for file in _files(folder)]
