"""Fitting a `Population`, and reading its coefficients."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from fpa_bayes.data.questions import ByQuestion
from fpa_bayes.data.sharing import counted_once
from fpa_bayes.errors import FpaError, FpaWarning, require_fraction
from fpa_bayes.inference.assembling import root_of
from fpa_bayes.inference.parallel import map_questions
from fpa_bayes.inference.result import interval
from fpa_bayes.models.branching.learning import fitted_prior
from fpa_bayes.models.branching.prior import DEFAULT_PRIOR
from fpa_bayes.models.nuts import run_pymc
from fpa_bayes.models.population.coefficients import EFFECTS, Coefficients
from fpa_bayes.models.population.design import Design
from fpa_bayes.models.population.evidence import Evidence, QuestionMoves
from fpa_bayes.models.population.graph import graph, mode_finder, model_data
from fpa_bayes.models.population.model import Learned, Population
from fpa_bayes.models.sampling import Groups, Sampling

_WARM_UP = 400
_ROUNDS = 6
# Neighbouring moves explain the same change, so a whole update could overshoot.
_PART_OF_AN_UPDATE = 0.8


def learn(
    named: dict[str, xr.Dataset],
    model: Population,
    sampling: Sampling,
    level: float,
    jobs: int | None,
) -> tuple[xr.DataTree, Learned]:
    """The coefficients' posterior, and the model of one question with the prior fitted to all."""
    import pymc as pm

    if taken := named.keys() & {"posterior", "sample_stats"}:
        raise FpaError(f"a question is named {min(taken)!r}, like a group of the result; rename it")
    design = Design.of(model.formula, named.values())
    sampling = replace(sampling, tune=sampling.warmup(_WARM_UP))
    once = counted_once(ByQuestion(named)).items()
    moves = {name: QuestionMoves.of(data, design) for name, data in once if data["counts"].any()}

    def weigh(values: np.ndarray, number: int) -> dict[str, Evidence]:
        so_far, seed = Coefficients.of(design, values), [sampling.seed, 5, number]
        description = f"Weighing the moves, round {number} of {_ROUNDS}"
        evidence = map_questions(lambda _, q: q.evidence(so_far, seed), moves, jobs, description)
        for error in evidence.left_out.values():
            raise error
        return evidence

    values = np.zeros((len(EFFECTS), len(design.names)))
    built = graph(design, weigh(values, 1))
    find_mode = mode_finder(built)
    for number in range(2, _ROUNDS + 1):
        values += _PART_OF_AN_UPDATE * (find_mode() - values)
        pm.set_data(model_data(weigh(values, number), values), built)
    groups = run_pymc(built, sampling)
    _check(groups)

    means = groups["posterior"][list(EFFECTS)].mean(("chain", "draw")).to_dataarray().to_numpy()
    # The weights that are fitted next stand for the intercepts.
    means[:, 0] = 0
    first = DEFAULT_PRIOR.changed(facts=Coefficients.of(design, means))
    learned = fitted_prior(first, named.values(), sampling.seed)
    record = {"model": Learned.name, "level": level, "population": learned.model_dump_json()}
    tree = xr.DataTree.from_dict({"/": root_of(sampling, **record), **groups})
    return tree, Learned(steps=learned)


def _check(groups: Groups) -> None:
    from arviz_stats.base import array_stats

    draws = _rows(groups["posterior"]).transpose("row", "chain", "draw").to_numpy()
    worst_ess = array_stats.ess(draws).min()
    worst_rhat = array_stats.rhat(draws).max() if draws.shape[1] > 1 else np.nan
    groups["posterior"].attrs |= {"worst_rhat": worst_rhat, "worst_ess": worst_ess}
    if worst_rhat > 1.05 or worst_ess < 100:
        warnings.warn(
            f"the coefficients have R-hat up to {worst_rhat:.2f} and an effective sample size down "
            f"to {worst_ess:.0f}; fit with more draws",
            FpaWarning,
            stacklevel=4,
        )


def _rows(posterior: xr.Dataset) -> xr.DataArray:
    return posterior[list(EFFECTS)].to_dataarray("effect").stack(row=("effect", "term"))


def coefficients(fits: xr.DataTree, *, level: float | None = None) -> pd.DataFrame:
    """List what a `Population` learned about each fact.

    Parameters
    ----------
    fits : DataTree
        The result of fitting a `Population`.
    level : float, optional
        Of the intervals; by default the fit's own.

    Returns
    -------
    DataFrame
        `effect`, `term`, `mean`, `low` and `high`. The effect "chance" is on the log-odds that a
        position has a real move, and "size" is on how large a real move is. A level of a category
        is compared with the average of its levels.

    Examples
    --------
    >>> fpa.coefficients(fpa.fit(tree, fpa.Population("~ tag")))  # doctest: +SKIP
    """
    if "population" not in getattr(fits, "attrs", ()):
        raise FpaError("expected the result of fpa.fit(tree, fpa.Population(…))")
    require_fraction("level", level := fits.attrs["level"] if level is None else level)
    table = _rows(fits["posterior"].to_dataset())
    values = table.to_numpy().reshape(-1, table.sizes["row"])
    low, high = interval(values, level)
    columns = {"mean": values.mean(0), "low": low, "high": high}
    return pd.DataFrame(columns, table.get_index("row")).reset_index()
