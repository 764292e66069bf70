"""Reading what `fpa fit` was given."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import xarray as xr

from fpa_bayes.cli.fitting.question import Question
from fpa_bayes.data.schema import DESIGNS, questions
from fpa_bayes.errors import FpaError, FpaWarning, require_choice
from fpa_bayes.io.loading import is_run, load, question_files
from fpa_bayes.progress import track
from fpa_bayes.reporting.folder import earlier_results


@dataclass(frozen=True)
class Sources:
    rollouts: Path
    reference: Path | None = None
    columns: Mapping[str, str] | None = None
    design: str | None = None

    def __post_init__(self) -> None:
        if self.design is not None:
            require_choice("design", self.design, DESIGNS)
        for path in self._paths:
            if not path.exists():
                raise FpaError(f"{path}: no such file or folder")

    @property
    def _paths(self) -> list[Path]:
        return [path for path in (self.rollouts, self.reference) if path is not None]

    def require_apart_from(self, out: Path) -> None:
        for path in self._paths:
            if _is_folder_of_files(path) and out.exists() and path.samefile(out):
                raise FpaError(
                    f"--out {out} is the folder of rollouts, where results would pass for "
                    f"rollouts next time; choose another, such as {out / 'results'}"
                )
            if any(map(path.samefile, earlier_results(out))):
                raise FpaError(f"{path} is a result in --out, not a file of rollouts")

    def read(self) -> tuple[dict[str, Question], dict[str, str]]:
        """The questions by name, "" if there is just one, and why any file could not be read."""
        named, failures = self._read_rollouts()
        references: dict[str, xr.Dataset] = {}
        if self.reference is not None:
            references = self._load(self.reference, None)
            if len(named) == len(references) == 1:
                references = dict(zip(named, references.values(), strict=True))
            if not references.keys() & named.keys():
                raise FpaError(f"--reference {self.reference} has none of the input's questions")
            if lacking := named.keys() - references.keys():
                note = (
                    f"--reference lacks {len(lacking)} of the questions, such as {min(lacking)!r}"
                )
                warnings.warn(note, FpaWarning, stacklevel=2)
        return {k: Question(data, references.get(k)) for k, data in named.items()}, failures

    def _read_rollouts(self) -> tuple[dict[str, xr.Dataset], dict[str, str]]:
        if not _is_folder_of_files(self.rollouts):
            return self._load(self.rollouts, self.design), {}
        files = question_files(self.rollouts)
        named: dict[str, xr.Dataset] = {}
        failures = {}
        for stem, path in track(files.items(), "Loading", len(files)):
            try:
                inner = self._load(path, self.design)
                found = {f"{stem}_{name}" if name else stem: data for name, data in inner.items()}
                if twice := found.keys() & named.keys():
                    raise FpaError(f"{path}: another question is named {min(twice)!r}; rename one")
                named |= found
            except (FpaError, OSError) as error:
                failures[path.name] = str(error)
        return named, failures

    def _load(self, path: Path, design: str | None) -> dict[str, xr.Dataset]:
        return questions(load(path, columns=self.columns, design=design))


def _is_folder_of_files(path: Path) -> bool:
    return path.is_dir() and not is_run(path)
