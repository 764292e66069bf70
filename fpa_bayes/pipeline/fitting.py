"""From the recorded rollouts to what is fitted, and to what it is scored against."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from fpa_bayes.analysis.comparison import Analysis
from fpa_bayes.analysis.findings import Findings
from fpa_bayes.analysis.sentences.counterfactual import counterfactual_importance
from fpa_bayes.collection.budget.replaying import replayed
from fpa_bayes.collection.budget.tally import require_lengths
from fpa_bayes.data.checked import has_checks
from fpa_bayes.data.modelled import MOST_OUTCOMES
from fpa_bayes.data.named_outcomes import is_numeric
from fpa_bayes.data.questions import ByQuestion, Datasets
from fpa_bayes.data.thinning import thinned, thinned_alike
from fpa_bayes.errors import FpaWarning
from fpa_bayes.inference.checked import with_shared_errors
from fpa_bayes.inference.choosing import DEFAULT_MODEL, chosen_model
from fpa_bayes.inference.fitting import FitRequest, fit_prepared
from fpa_bayes.inference.parallel import map_questions
from fpa_bayes.inference.paths import families, joined, ready_together
from fpa_bayes.inference.population import coefficients, learn
from fpa_bayes.io.fits import save_fit
from fpa_bayes.models.base import prepared
from fpa_bayes.pipeline.plan import Plan

# Positions × outcomes. Past this, tuning the paper's model takes longer than all the rest.
_MOST_CELLS_UNASKED = 20_000


def usable(data: xr.Dataset, plan: Plan) -> xr.Dataset:
    """`data`, unless it would stop a budget that the question shares with others."""
    if plan.goal or not data["counts"].any():
        require_lengths(data, "", "a budget")
    return data


def seen_by(plan: Plan, named: Datasets) -> Datasets:
    """What is fitted: all, or what a cheaper run would have seen. All share one budget."""
    if plan.goal and named:
        named = replayed(named, plan.goal, plan.seed)
    if samples := plan.samples:
        named = named.attempt(lambda _, d: thinned(d, samples, plan.stride, plan.seed), "Thinning")
        named = thinned_alike(named)
    return with_errors(plan, named)


def with_errors(plan: Plan, named: Datasets) -> Datasets:
    """Each question with what all the checks say of the scorer, ready for `fitted`."""
    if not any(map(has_checks, named.values())):
        return named
    ready = ready_together(named).attempt(lambda _, data: prepared(data), "Preparing")
    ready.left_out |= named.left_out
    return with_shared_errors(ready, plan.population or plan.chosen_model(), plan.request())


def with_population(plan: Plan, seen: Datasets, folder: Path) -> tuple[Plan, pd.DataFrame | None]:
    """Fit the plan's formula, if it has one. The new plan has what was learned as its model."""
    if not (population := plan.population):
        return plan, None
    # A question that fails here fails again in its own fit, which reports it.
    with warnings.catch_warnings(action="ignore", category=FpaWarning):
        ready = seen.attempt(lambda _, data: prepared(data), "Preparing")
    if not ready:
        return replace(plan, model=DEFAULT_MODEL), None
    sampling = plan.request().sampling(ready.first)
    fit, learned = learn(ready, population, sampling, plan.level, plan.jobs)
    save_fit(fit, folder / "population.nc")
    learned.save(folder / "population.json")
    return replace(plan, model=learned), coefficients(fit)


def fit_paths(seen: Datasets, plan: Plan, files: Mapping[str, Path]) -> None:
    """Fit each question's paths together, and save the fits in their `files`."""

    def work(_: str, family: Datasets) -> None:
        # A path that fails here fails again when it is fitted alone, which reports it.
        fits = map_questions(lambda _, data: fitted(data, plan), ready_together(family), 1)
        for name, fit in joined(fits).items():
            save_fit(fit, files[name])

    todo = {
        f"fitting {names[0]} to {names[-1]}": ByQuestion({name: seen[name] for name in names})
        for names in families(seen)
        if len(names) > 1
    }
    for error in map_questions(work, todo, plan.jobs, "Fitting paths").left_out.values():
        raise error


def fitted(data: xr.Dataset, plan: Plan) -> xr.DataTree:
    return fit_prepared(prepared(data), plan.chosen_model(), plan.request())


def analysis_of(
    recorded: xr.Dataset,
    seen: xr.Dataset,
    reference: xr.Dataset | None,
    plan: Plan,
    fit: xr.DataTree | None = None,
) -> Analysis:
    """A path comes with its `fit`, which it got together with the others."""
    fit = fitted(seen, plan) if fit is None else fit
    fit.attrs |= {} if plan.claim is None else {"claim": str(plan.claim)}
    found = Findings.of(fit, plan.level, plan.min_size, plan.min_probability)
    counterfactual = None
    if plan.counterfactual:
        counterfactual = counterfactual_importance(fit, seen, min_size=plan.min_size)
    analysis = Analysis(found, counterfactual=counterfactual)
    return with_other_model(analysis.scored_on(recorded, seen, reference), **plan.tuning)


def with_other_model(analysis: Analysis, **tuning: Any) -> Analysis:
    """Fit the paper's model too, with this `tuning`; or ours, if the main fit is that.

    No other model allows for a scorer's errors, so a corrected curve gets its own as read.
    """
    main = analysis.main
    if main.as_read:
        return replace(analysis, beside=main.as_read)
    if is_numeric(main.data):
        return analysis
    model, options = (DEFAULT_MODEL, {}) if main.model == "pooled" else ("pooled", tuning)
    too_long = main.curve["mean"].size > _MOST_CELLS_UNASKED and not options
    if too_long or len(main.outcomes) > MOST_OUTCOMES:
        return analysis.noting(
            f"With {len(main.positions):,} positions and {len(main.outcomes)} outcomes, the "
            f"{model} model was not fitted for comparison. Choose it as the model to see it."
        )
    # Its checks of the data would repeat those of the main fit.
    request = FitRequest(seed=int(main.fit.attrs["seed"]))
    with warnings.catch_warnings(action="ignore", category=FpaWarning):
        other = fit_prepared(main.data, chosen_model(model, **options), request)
    return analysis.with_fit_beside(other)
