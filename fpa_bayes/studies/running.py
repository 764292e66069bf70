"""`study`: run the trials in parallel, keep each as it ends, and write the results."""

import json
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any, cast

import joblib
import pandas as pd
import xarray as xr

from fpa_bayes.data.building import storable
from fpa_bayes.data.named_outcomes import is_numeric
from fpa_bayes.data.questions import ByQuestion, questions
from fpa_bayes.data.rollouts import rollouts_of
from fpa_bayes.data.schema import BRANCH_FLAGS, FORMAT_VERSION, Data, validate
from fpa_bayes.errors import FpaError, FpaWarning, require_whole
from fpa_bayes.io.files import atomic_path, write_csv
from fpa_bayes.io.folders import is_folder_of_files, question_files, unread_files, without_folder
from fpa_bayes.io.loading import load, load_each
from fpa_bayes.io.results import writing_results
from fpa_bayes.progress import Meter
from fpa_bayes.studies.aggregating import aggregate, figure_table
from fpa_bayes.studies.page import write_page
from fpa_bayes.studies.showcase import showcase as first_figure
from fpa_bayes.studies.sweep import Sweep
from fpa_bayes.studies.trials import Trial, run_trials

type Stores = str | Path | Sequence[str | Path] | Data | Mapping[str, Data]

_RESULTS = ("study.nc", "study.csv", "by_question.csv", "study.html")


def study(
    stores: Stores,
    out: str | Path,
    *,
    samples: Sequence[int] = Sweep.samples,
    strides: Sequence[int] = Sweep.strides,
    budgets: Sequence[int] = Sweep.budgets,
    seeds: Sequence[int] = (0,),
    showcase: str | Path | xr.Dataset | None = None,
    jobs: int = -1,
) -> xr.Dataset:
    """Measure each method's error against the tokens it spends, on recorded rollouts.

    Parameters
    ----------
    stores : path, list of paths, Dataset, DataTree or dict
        The rollouts. Each folder, or each key of a dict, is a group of questions.
    out : path
        The folder for the page and tables. Finished work stays there, so the same call resumes.
    samples, strides : list of int
        The even designs to try: this many rollouts at every stride-th position.
    budgets : list of int
        The adaptive runs to try. A budget of 5 costs what 5 rollouts at every position do.
    seeds : list of int
        The figures are means over these.
    showcase : path or Dataset, optional
        The question whose curves are drawn. By default, the one with the most rollouts.
    jobs : int
        The number of joblib workers; -1 is one on each core.

    Returns
    -------
    Dataset
        The figures by group, estimator, samples and stride, with intervals over questions.

    Examples
    --------
    >>> data, _ = fpa.simulate(positions=20, samples=20)
    >>> results = fpa.study(data, "study", samples=[5], strides=[1], budgets=[], jobs=1)
    """
    sweep = Sweep(*(tuple(sorted(set(values))) for values in (samples, strides, budgets)))
    seeds, out = list(dict.fromkeys(seeds)), Path(out).expanduser()
    require_whole("the number of seeds", len(seeds))
    for seed in seeds:
        require_whole("a seed", seed, least=0)
    if not jobs:
        raise FpaError("jobs is 0; give the number of workers, or -1 for one on each core")
    work, chosen = _Work(out / "parts", sweep, seeds), None
    if isinstance(showcase, str | Path):
        chosen = Path(showcase).name, validate(load(showcase))
    elif showcase is not None:
        chosen = "the chosen question", validate(showcase)

    with writing_results(out, "study", _RESULTS) as draft:
        rows = work.run(_grouped(stores), jobs)
        figure = first_figure(*(chosen or work.largest[1:]), seeds[0])
        results = aggregate(rows, seeds[0]).merge(figure, combine_attrs="no_conflicts")
        results.attrs |= {
            "format_version": FORMAT_VERSION,
            "study": json.dumps(asdict(sweep) | {"seeds": seeds}, default=int),
            "left_out": json.dumps(sorted(work.left_out)),
            "version": version("fpa-bayes"),
        }
        results.to_netcdf(draft.root / "study.nc", engine="h5netcdf")
        write_csv(figure_table(results), draft.root / "study.csv")
        write_csv(rows, draft.root / "by_question.csv")
        write_page(results, draft.root)
        draft.about["."] = sorted(set(rows["group"] + "/" + rows["question"]))
    return results


def _grouped(stores: Stores) -> list[tuple[str, Path | Data]]:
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
    if is_unique:
        return [(file.parent.name, file) for file in files]
    above = Path(os.path.commonpath([folder.parent for folder in folders]))
    return [(file.parent.relative_to(above).as_posix(), file) for file in files]


def _files(path: Path) -> list[Path]:
    """A folder without rollouts of its own stands for its folders."""
    if not path.exists():
        raise FpaError(f"{path}: no such file or folder")
    if not is_folder_of_files(path):
        return [path]
    try:
        return [*question_files(path).values(), *unread_files(path)]
    except FpaError:
        if not (folders := sorted(each for each in path.glob("[!.]*") if each.is_dir())):
            raise
    return [file for folder in folders for file in _files(folder)]


@dataclass
class _Work:
    """Reads each question only when a worker is ready for it, so that few are held at a time."""

    folder: Path
    sweep: Sweep
    seeds: list[int]
    largest: tuple[int, str, xr.Dataset] = field(default_factory=lambda: (-1, "", xr.Dataset()))
    parts: dict[tuple[str, str, int], Path] = field(default_factory=dict)
    left_out: set[str] = field(default_factory=set)

    def run(self, sources: list[tuple[str, Path | Data]], jobs: int) -> pd.DataFrame:
        """A row for each group, question, seed and setting."""
        pool = joblib.Parallel(jobs, return_as="generator_unordered", batch_size=1, max_nbytes=None)
        with Meter("Studying", len(sources) * len(self.seeds)) as meter:
            for part, name, found in pool(self._tasks(sources, meter)):
                meter.advance()
                if isinstance(found, str):
                    self.left_out.add(f"{name}: {found}")
                    continue
                with atomic_path(part) as scratch:
                    scratch.write_text(json.dumps(found), encoding="utf-8")
        rows = pd.DataFrame(
            {"group": group, "question": name, "seed": seed, **row}
            for (group, name, seed), part in self.parts.items()
            if part.exists()
            for row in json.loads(part.read_bytes())
        )
        if rows.empty:
            raise FpaError(min(self.left_out, default="there are no questions to study"))
        for why in sorted(self.left_out):
            warnings.warn(f"left out of the study: {why}", FpaWarning, stacklevel=3)
        return rows

    def _tasks(self, sources: list[tuple[str, Path | Data]], meter: Meter) -> Iterator[Any]:
        for group, source in sources:
            file = source.name if isinstance(source, Path) else None
            try:
                named = load_each(source) if isinstance(source, Path) else questions(source)
                hashes = [_fingerprint(data, self.sweep) for data in named.values()]
            except (FpaError, OSError) as error:
                folder = source.parent.parent if isinstance(source, Path) else None
                self.left_out.add(storable(without_folder(str(error), folder)))
                named, hashes = ByQuestion(), []
            meter.total = (meter.total or 0) + (len(named) - 1) * len(self.seeds)
            for (inner, data), fingerprint in zip(named.items(), hashes, strict=True):
                name = storable(" ".join(filter(None, (file, inner))) or "question")
                if (size := int(data["counts"].sum())) > self.largest[0] and not is_numeric(data):
                    self.largest = size, name, data
                for seed in self.seeds:
                    part = self.folder / f"{fingerprint}-{seed}.json"
                    self.parts[storable(group), name, seed] = part
                    if part.exists():
                        meter.total -= 1
                    else:
                        yield joblib.delayed(_trials)(part, name, data, self.sweep, seed)


def _trials(
    part: Path, name: str, data: xr.Dataset, sweep: Sweep, seed: int
) -> tuple[Path, str, list[Trial] | str]:
    """Workers get the rollouts and return numbers, or why there are none. They need no disk."""
    try:
        return part, name, run_trials(data, sweep, seed)
    except FpaError as error:
        return part, name, str(error)


def _fingerprint(data: xr.Dataset, sweep: Sweep) -> str:
    """It changes with anything that the trials depend on, so that a stale part is never used."""
    rollouts = rollouts_of(data)
    arrays = [rollouts.row, rollouts.slot, rollouts.outcome, rollouts.length]
    names = ("position", "outcome", "branch_prob", "branch_token", *BRANCH_FLAGS)
    labels = [data[name].values.tolist() for name in names]
    given = [labels, data.attrs, asdict(sweep), version("fpa-bayes")]
    return joblib.hash((arrays, json.dumps(given, default=str, sort_keys=True)))
