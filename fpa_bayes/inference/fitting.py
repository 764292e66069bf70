"""`fit` and `to_pymc`: from rollouts and a model to a result."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import xarray as xr

from fpa_bayes.data.building import build_tree
from fpa_bayes.data.named_outcomes import select_outcome
from fpa_bayes.data.schema import Data, questions, validate
from fpa_bayes.errors import FpaError, printable, require_choice, require_fraction
from fpa_bayes.inference.checks.table import run_checks
from fpa_bayes.inference.choosing import (
    DEFAULT_MODEL,
    ModelChoice,
    UsersModel,
    chosen_model,
    model_name,
)
from fpa_bayes.inference.parallel import map_questions
from fpa_bayes.inference.result import assemble
from fpa_bayes.models.base import prepared
from fpa_bayes.models.sampling import DEFAULT_CHAINS, Sampling

if TYPE_CHECKING:
    import pymc as pm

SAMPLERS = ("auto", "nuts")
# Starting a process takes as long as fitting about this many questions.
_WORTH_PROCESSES = 24


@dataclass(frozen=True)
class Request:
    """The arguments of `fit` that are the same for every question."""

    seed: int = 0
    level: float = 0.9
    sampler: str = "auto"
    chains: int = DEFAULT_CHAINS
    draws: int | None = None
    log_likelihood: bool = False
    prior: bool = False
    posterior_predictive: bool = False

    def __post_init__(self) -> None:
        require_choice("sampler", self.sampler, SAMPLERS)
        require_fraction("level", self.level)


def fit(
    data: Data,
    model: ModelChoice = DEFAULT_MODEL,
    *,
    outcome: str | None = None,
    seed: int = 0,
    level: float = 0.9,
    sampler: str = "auto",
    chains: int = DEFAULT_CHAINS,
    draws: int | None = None,
    jobs: int | None = None,
    log_likelihood: bool = False,
    prior: bool = False,
    posterior_predictive: bool = False,
    **options: Any,
) -> xr.DataTree:
    """Estimate the outcome curve, with its uncertainty.

    Parameters
    ----------
    data : Dataset or DataTree
        The rollouts of one question, or a tree of questions.
    model : str, model or callable
        "branching", "segments", "pooled" or "raw"; a model such as `Pooled(cost="l2")`; or your
        own `build(data) -> pm.Model`, which is handed a tree whole.
    outcome : str, optional
        Which of the rollouts' named outcomes to fit.
    seed : int
        The same seed gives the same draws, whatever `jobs` is.
    level : float
        The level of every interval later read from this fit.
    sampler : {"auto", "nuts"}
        The model's own quick sampler, or PyMC's.
    chains, draws : int
        `draws` is for each chain. By default there are 1,000 in all, and fewer past 256 MB.
    jobs : int, optional
        How many questions to fit at once. By default a large tree uses every core, up to 8.
    log_likelihood, prior, posterior_predictive : bool
        Add these ArviZ groups. `prior` adds the prior predictive too.
    **options
        The model's settings, or further arguments of your function.

    Returns
    -------
    DataTree
        A plain ArviZ result. A tree of questions gives a tree with a fit for each.

    Examples
    --------
    >>> fpa.forks(fpa.fit(fpa.simulate(positions=20)[0]))
    """
    flags = (log_likelihood, prior, posterior_predictive)
    request = Request(seed, level, sampler, chains, draws, *flags)
    chosen, named = chosen_model(model, **options), questions(data)

    def ready(question: xr.Dataset) -> xr.Dataset:
        return prepared(select_outcome(question, outcome))

    if None in named:
        return fit_prepared(ready(named[None]), chosen, request)
    many = {str(name): each for name, each in named.items()}
    if isinstance(chosen, UsersModel):
        many = {name: ready(each) for name, each in many.items()}
        graph = chosen.write(build_tree(many))
        return fit_prepared(
            next(iter(many.values())), replace(chosen, write=lambda _: graph), request
        )
    if jobs is None and len(many) < _WORTH_PROCESSES:
        jobs = 1
    fits, failures = map_questions(lambda _, q: fit_prepared(ready(q), chosen, request), many, jobs)
    for name, error in failures.items():
        raise FpaError(printable(f"{name}: {error}")) from error
    return build_tree({}).assign(fits)


def fit_prepared(data: xr.Dataset, model: ModelChoice, request: Request) -> xr.DataTree:
    model = chosen_model(model)
    sampler = "nuts" if isinstance(model, UsersModel) else request.sampler
    sampling = Sampling.plan(data, request.chains, request.draws, request.seed)
    groups = (model.sample_with_pymc if sampler == "nuts" else model.sample)(data, sampling)
    wanted = (request.log_likelihood, request.posterior_predictive, request.prior)
    if any(wanted):
        groups |= model.predictive(data, groups, sampling, *wanted)
    groups["diagnostics"] = run_checks(data, groups, sampling.rng(3))
    record = {"sampler": sampler, "seed": request.seed, "level": request.level}
    return assemble(data, groups, {"model": model_name(model), **record})


def to_pymc(
    data: xr.Dataset, model: ModelChoice = DEFAULT_MODEL, *, seed: int = 0, **options: Any
) -> "pm.Model":
    """Write a model in PyMC, to inspect, extend or sample.

    Parameters
    ----------
    data, model, seed, **options
        As for `fit`, with one question.

    Returns
    -------
    pymc.Model
        The same as `model.build(data)` gives.

    Examples
    --------
    >>> model = fpa.to_pymc(fpa.simulate(positions=20)[0], "pooled")
    """
    return chosen_model(model, **options).graph(prepared(validate(data)), seed)
