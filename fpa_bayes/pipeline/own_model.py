"""A user's model, from a Python file."""

import runpy
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fpa_bayes.errors import FpaError
from fpa_bayes.inference.choosing import Builder


def load_builder(path: Path) -> Builder:
    """The file's `build(data)`. What goes wrong in it is reported with its line."""
    if not path.is_file():
        raise FpaError(f"the model {path}: no such file")
    with _blaming(path):
        build = runpy.run_path(str(path), run_name="fpa_own_model").get("build")
    if not callable(build):
        raise FpaError(f"the model {path}: the file must define build(data), returning a pm.Model")

    def guarded(data: Any) -> Any:
        with _blaming(path):
            return build(data)

    # `fit` names the model after its function.
    guarded.__name__ = path.name
    return guarded


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(path)]
        where = f"{path}, line {lines[-1]}" if lines else path
        raise FpaError(f"the model {where}: {type(error).__name__}: {error}") from None
