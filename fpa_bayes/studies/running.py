"""`study`: run the trials in parallel, keep each as it ends, and write the results."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

import joblib
import pandas as pd
import xarray as xr

from fpa_bayes.data.rollouts import rollouts_of
from fpa_bayes.data.schema import FORMAT_VERSION, validate
from fpa_bayes.errors import FpaError, require_whole
from fpa_bayes.io.files import atomic_path, write_csv
from fpa_bayes.io.loading import load
from fpa_bayes.io.netcdf import read_tree
from fpa_bayes.progress import track
from fpa_bayes.studies.aggregating import aggregate, figure_table
from fpa_bayes.studies.conditions import Sweep
from fpa_bayes.studies.inputs import Question, Stores, read_questions
from fpa_bayes.studies.page import write_page
from fpa_bayes.studies.showcase import showcase as first_figure
from fpa_bayes.studies.trials import NOISE, Row, run_trials

_RESULTS = "study.nc"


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
    """Run the paper's experiments and ours on recorded rollouts, and write the results to `out`.

    `stores` are files or folders, each folder a group of questions; or rollouts already loaded; or
    a mapping of group names to those. `showcase` is the question of the first figure, by default
    the one with the most rollouts. Work goes through joblib with `jobs` workers, and what is
    finished stays in `out`, so that the same call resumes.
    """
    sweep = Sweep(*(tuple(sorted(set(values))) for values in (samples, strides, budgets)))
    seeds, out = list(dict.fromkeys(seeds)), Path(out).expanduser()
    require_whole("the number of seeds", len(seeds))
    for seed in seeds:
        require_whole("a seed", seed, least=0)
    if not jobs:
        raise FpaError("jobs is 0; give the number of workers, or -1 for one on each core")
    _refuse_to_replace_others(out)
    shown = None if showcase is None else _showcase_question(showcase)

    parts: dict[tuple[str, str, int], Path] = {}
    todo: dict[Path, tuple[Question, int]] = {}
    sizes: list[tuple[int, Question]] = []
    for question, data in track(read_questions(stores), "Reading", None):
        sizes.append((int(data["counts"].sum()), question))
        for seed in seeds:
            part = out / "parts" / f"{_fingerprint(data, sweep, seed)}.json"
            parts[question.group, question.name, seed] = part
            if not part.exists():
                todo[part] = question, seed
    if not parts:
        raise FpaError("there are no questions to study")
    for part, found in track(_in_parallel(todo, sweep, jobs), "Studying", len(todo)):
        with atomic_path(part) as scratch:
            scratch.write_text(json.dumps(found), encoding="utf-8")

    rows = pd.DataFrame(
        {"group": group, "question": name, "seed": seed, **row}
        for (group, name, seed), part in parts.items()
        for row in json.loads(part.read_bytes())
    )
    if (
        rows.empty
        or (rows["estimator"] == NOISE).all()
        or not (rows["estimator"] == "pooled").any()
    ):
        raise FpaError(
            f"too few rollouts: {min(sweep.samples)} samples need twice as many of each branch, "
            "since half are kept to score against"
        )
    shown = shown or max(sizes, key=lambda each: each[0])[1]
    figure = first_figure(shown.load(), shown.name, seeds[0])
    results = aggregate(rows, seeds[0]).merge(figure, combine_attrs="no_conflicts")
    results.attrs |= {
        "format_version": FORMAT_VERSION,
        "study": json.dumps(asdict(sweep) | {"seeds": seeds}, default=int),
        "version": version("fpa-bayes"),
    }
    with atomic_path(out / _RESULTS) as scratch:
        results.to_netcdf(scratch, engine="h5netcdf")
    write_csv(figure_table(results), out / "study.csv")
    write_csv(rows, out / "by_question.csv")
    write_page(results, out)
    return results


def _in_parallel(
    todo: dict[Path, tuple[Question, int]], sweep: Sweep, jobs: int
) -> Iterator[tuple[Path, list[Row]]]:
    """Workers get the rollouts and return numbers, so they need no shared disk."""
    tasks = (
        joblib.delayed(_trials)(part, question.name, question.load(), sweep, seed)
        for part, (question, seed) in todo.items()
    )
    return joblib.Parallel(jobs, return_as="generator_unordered", batch_size=1, max_nbytes=None)(
        tasks
    )


def _trials(
    part: Path, name: str, data: xr.Dataset, sweep: Sweep, seed: int
) -> tuple[Path, list[Row]]:
    try:
        return part, run_trials(data, sweep, seed)
    except FpaError as error:
        raise FpaError(f"{name}: {error}") from None


def _fingerprint(data: xr.Dataset, sweep: Sweep, seed: int) -> str:
    """Changes with anything that the trials depend on, so that a stale part is never used."""
    rollouts = rollouts_of(data)
    arrays = [rollouts.row, rollouts.slot, rollouts.outcome, rollouts.length]
    names = ("position", "outcome", "branch_prob", "branch_token", "is_base", "is_forced")
    labels = [data[name].values.tolist() for name in names]
    rest = [labels, data.attrs, asdict(sweep), seed, version("fpa-bayes")]
    return joblib.hash((arrays, json.dumps(rest, default=str)))


def _showcase_question(showcase: str | Path | xr.Dataset) -> Question:
    if isinstance(showcase, xr.Dataset):
        return Question("", "the chosen question", validate(showcase))
    return Question("", Path(showcase).name, validate(load(showcase)))


def _refuse_to_replace_others(out: Path) -> None:
    if out.exists() and not out.is_dir():
        raise FpaError(f"{out} is a file; a study needs a folder")
    if (out / _RESULTS).exists():
        if "study" in read_tree(out / _RESULTS).attrs:
            return
    elif not any((out / name).exists() for name in ("study.csv", "by_question.csv")):
        return
    raise FpaError(f"{out} has files that a study would replace but did not write; choose another")
