"""`analyse`: from rollouts to a folder of results."""

import os
import shutil
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import xarray as xr

from fpa_bayes.analysis.comparison import Analysis
from fpa_bayes.analysis.groups.behaviour import Behaviour, Labelling
from fpa_bayes.analysis.groups.grouping import grouped
from fpa_bayes.data.named_outcomes import select_outcome
from fpa_bayes.data.questions import Datasets, questions
from fpa_bayes.data.schema import Data
from fpa_bayes.data.sharing import with_shared_rollouts
from fpa_bayes.errors import FpaError, FpaWarning
from fpa_bayes.inference.parallel import map_questions
from fpa_bayes.io.checks.matching import with_checks
from fpa_bayes.io.checks.sheets import Checked
from fpa_bayes.io.fits import load_fit
from fpa_bayes.io.folders import is_folder_of_files, without_folder
from fpa_bayes.io.loading import load_each
from fpa_bayes.io.results import identity, is_result, writing_results
from fpa_bayes.pipeline.claiming import leading_rates
from fpa_bayes.pipeline.fitting import analysis_of, fit_paths, seen_by, usable, with_population
from fpa_bayes.pipeline.plan import Plan
from fpa_bayes.pipeline.reports import index_of
from fpa_bayes.reporting.claim import Claim
from fpa_bayes.reporting.folder import QUESTION_FILES, question_folders, write_question
from fpa_bayes.reporting.index import INDEX_FILES, Index, QuestionRow, write_index

type Recorded = str | os.PathLike[str] | Data

POPULATION_FILES = ["population.nc", "population.json"]


@dataclass(frozen=True)
class Results:
    """`page` is the one to open. One question has an `analysis`, and many have an `index`."""

    page: Path
    files: list[str]
    analysis: Analysis | None = field(default=None, repr=False)
    index: Index | None = field(default=None, repr=False)
    failures: dict[str, str] = field(default_factory=dict)
    claim: Claim | None = field(default=None, repr=False)


def analyse(
    source: Recorded,
    out: str | Path = "results",
    *,
    checked: Checked | None = None,
    reference: Recorded | None = None,
    columns: Mapping[str, str | None] | None = None,
    design: str | None = None,
    numeric: bool = False,
    tokenizer: Any = None,
    **options: Any,
) -> Results:
    """Fit rollouts and write a report, a plot, tables and the fit, as `fpa fit` does.

    Parameters
    ----------
    source : path, Dataset or DataTree
        The rollouts of one question or many: anything that `load` reads, or has read.
    out : str or Path
        The folder for the results. Only unchanged results of the same questions are replaced.
    checked : path, DataFrame or list, optional
        Rollouts whose true outcome is known, as for `fit`.
    reference : path, Dataset or DataTree, optional
        Other rollouts to score against. Many questions are matched by name.
    columns, design, numeric, tokenizer : optional
        How to read the rollouts, as in `load`.
    **options
        The other options of `fpa fit`, such as `model`, `samples`, `min_size` and `jobs`.

    Returns
    -------
    Results
        `page` is the report or index to open, and `failures` says why any question was left out.
        A judged or conditioned run has a `claim`.

    Examples
    --------
    >>> fpa.analyse(fpa.simulate(positions=20)[0], "results", samples=10).page
    """
    plan, out = Plan(**options), Path(out).expanduser()
    reading: dict[str, Any] = {"columns": columns, "numeric": numeric, "outcome": plan.outcome}
    named = _read(source, out, design=design, tokenizer=tokenizer, **reading)
    named = with_checks(named, checked) if named else named
    if plan.claim is not None and named:
        Behaviour.named(plan.claim, list(map(Labelling.before_fitting, named.values())))
    references = {} if reference is None else _matched(_read(reference, out, **reading), named)
    folder = _folder_of_files(source)
    # A folder gets an index however few files it has, since it may have more another day.
    is_one = len(named) == 1 and not (folder or named.left_out or plan.population)
    if not (named.is_lone or is_one):
        return _analyse_many(named, references, plan, source, out)
    (name,) = named
    with writing_results(out, "fit", QUESTION_FILES) as draft:
        analysis = analysis_of(named.first, seen_by(plan, named).first, references.get(name), plan)
        write_question(analysis, draft.root, name or None)
        draft.about["."] = [identity(name, named.first, source)]
        files = _names_in(draft.root)
    rates = leading_rates(grouped(analysis.main.fit, None), None, plan.level)
    return Results(out / "report.html", files, analysis, claim=Claim(rates) if rates else None)


def _folder_of_files(source: Recorded) -> Path | None:
    path = Path(source).expanduser() if isinstance(source, str | os.PathLike) else None
    return path if path and is_folder_of_files(path) else None


def _read(source: Recorded, out: Path, outcome: str | None, **options: Any) -> Datasets:
    """The questions, with `outcome` chosen."""
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        if is_folder_of_files(path) and out.exists() and path.samefile(out):
            raise FpaError(
                f"{out} is the folder of rollouts, where results would pass for rollouts next "
                f"time; write them elsewhere, such as to {out / 'results'}"
            )
        if is_result(out, path):
            raise FpaError(f"{path} is a result in {out}, not a file of rollouts")
    if isinstance(source, xr.Dataset | xr.DataTree):
        loaded = questions(source)
    else:
        loaded = load_each(source, **options)
    return loaded.attempt(lambda _, data: select_outcome(data, outcome), "Choosing the outcome")


def _matched(references: Datasets, named: Datasets) -> Datasets:
    """Each question's reference, by name unless there is one of each."""
    if len(named) == len(references) == 1:
        return named.map(lambda _: references.first)
    if not references.keys() & named.keys():
        raise FpaError("the reference has none of the input's questions")
    if lacking := [name for name in named if name not in references]:
        note = f"the reference lacks {len(lacking)} of the questions, such as {lacking[0]!r}"
        warnings.warn(note, FpaWarning, stacklevel=3)
    return references


def _analyse_many(
    named: Datasets, references: Mapping[str, xr.Dataset], plan: Plan, source: Recorded, out: Path
) -> Results:
    named = with_shared_rollouts(named).attempt(lambda _, data: usable(data, plan), "Checking")
    folders = question_folders(named)
    needed = [f"{folder}/{name}" for folder in folders.values() for name in QUESTION_FILES]
    needed += POPULATION_FILES if plan.population else []
    with writing_results(out, "fit", [*INDEX_FILES, *needed]) as draft:
        seen = seen_by(plan, named)
        plan, coefficients = with_population(plan, seen, draft.root)
        stored = {name: draft.root / folder / "fit.nc" for name, folder in folders.items()}
        fit_paths(seen, plan, stored)

        def fit_of(name: str) -> xr.DataTree:
            return load_fit(stored[name])

        def work(name: str, rollouts: tuple[Any, Any, Any]) -> QuestionRow:
            analysis = analysis_of(*rollouts, plan, fit_of(name) if stored[name].exists() else None)
            write_question(analysis, draft.root / folders[name], name, folders[name])
            return QuestionRow(name, folders[name], analysis)

        todo = {name: (named[name], seen[name], references.get(name)) for name in seen}
        entries = map_questions(work, todo, plan.jobs)
        for name in entries.left_out:
            shutil.rmtree(draft.root / folders[name], ignore_errors=True)
        failures = {
            name: str(error) if isinstance(error, FpaError) else repr(error)
            for name, error in (named.left_out | seen.left_out | entries.left_out).items()
        }
        if not entries:
            raise FpaError(f"no question could be fitted:{listed(failures)}")
        for name in entries:
            draft.about[folders[name]] = [identity(name, named[name], source)]
        folder = _folder_of_files(source)
        shown = {name: without_folder(why, folder) for name, why in failures.items()}
        index = index_of(entries, shown, fit_of, draft, coefficients)
        write_index(index, draft.root)
        # A later run may read these as its prior, so only another formula's fit replaces them.
        draft.about.update({name: [*draft.about["."], "formula"] for name in POPULATION_FILES})
        files = _names_in(draft.root)
    return Results(out / "index.html", files, None, index, failures, index.claim)


def _names_in(folder: Path) -> list[str]:
    return sorted(path.name + "/" * path.is_dir() for path in folder.iterdir())


def listed(failures: Mapping[str, str]) -> str:
    lines = (why if f"{name}:" in why else f"{name}: {why}" for name, why in failures.items())
    return "".join(f"\n  {line}" for line in lines)
