"""`fit` and `to_pymc`: from rollouts and a model to a result."""

import json
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from fpa_bayes.data.building import build_tree
from fpa_bayes.data.curve import kind_of
from fpa_bayes.data.named_outcomes import select_outcome
from fpa_bayes.data.questions import ByQuestion, Datasets, questions
from fpa_bayes.data.schema import Data, validate
from fpa_bayes.data.sharing import counted_once
from fpa_bayes.errors import FpaError, FpaWarning, require_choice, require_fraction, require_whole
from fpa_bayes.inference.assembling import assemble, data_groups, root_of
from fpa_bayes.inference.checked import with_shared_errors, without_shared_errors
from fpa_bayes.inference.choosing import (
    DEFAULT_MODEL,
    ModelChoice,
    chosen_model,
    model_name,
    suited,
)
from fpa_bayes.inference.own_model import (
    UsersModel,
    curves_by_question,
    predictive_of,
)
from fpa_bayes.inference.parallel import map_questions
from fpa_bayes.inference.paths import joined, ready_together
from fpa_bayes.inference.population import learn
from fpa_bayes.inference.result import as_described
from fpa_bayes.io.checks.matching import with_checks
from fpa_bayes.io.checks.sheets import Checked
from fpa_bayes.models.base import prepared
from fpa_bayes.models.nuts import run_pymc
from fpa_bayes.models.population.model import Population
from fpa_bayes.models.priors import WithPriors
from fpa_bayes.models.sampling import DEFAULT_CHAINS, Sampling

if TYPE_CHECKING:
    import pymc as pm

SAMPLERS = ("auto", "nuts")
_GROUPS = {"posterior", "sample_stats", "observed_data", "constant_data", "diagnostics", "examples"}
_GROUPS |= {"log_likelihood", "posterior_predictive", "prior", "prior_predictive"}
# Starting a process takes as long as fitting about this many questions.
_WORTH_PROCESSES = 24
_FLAGS = ("log_likelihood", "posterior_predictive", "prior")


@dataclass(frozen=True)
class FitRequest:
    """The arguments of `fit` that are the same for every question."""

    seed: int = 0
    level: float = 0.9
    sampler: str = "auto"
    chains: int = DEFAULT_CHAINS
    draws: int | None = None
    tune: int | None = None
    target_accept: float | None = None
    log_likelihood: bool = False
    prior: bool = False
    posterior_predictive: bool = False

    def __post_init__(self) -> None:
        require_choice("sampler", self.sampler, SAMPLERS)
        require_fraction("level", self.level)
        if self.tune is not None:
            require_whole("tune", self.tune, least=0)
        if self.target_accept is not None:
            require_fraction("target_accept", self.target_accept)
        for name, flag in zip(_FLAGS, self.wanted, strict=True):
            if not isinstance(flag, bool | np.bool_):
                models = "fpa.Branching(priors={…}) or fpa.Population.learned(file)"
                hint = f"; to change a prior, fit {models}" * (name == "prior")
                raise FpaError(f"{name} must be True or False, not a {type(flag).__name__}{hint}")

    @property
    def wanted(self) -> tuple[bool, bool, bool]:
        return self.log_likelihood, self.posterior_predictive, self.prior

    def sampling(self, data: xr.Dataset) -> Sampling:
        plan = Sampling.plan(data, self.chains, self.draws, self.seed)
        return replace(plan, tune=self.tune, target_accept=self.target_accept)


def fit(
    data: Data,
    model: ModelChoice = DEFAULT_MODEL,
    *,
    outcome: str | None = None,
    checked: Checked | None = None,
    seed: int = 0,
    level: float = 0.9,
    sampler: str = "auto",
    chains: int = DEFAULT_CHAINS,
    draws: int | None = None,
    tune: int | None = None,
    target_accept: float | None = None,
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
    model : str, path, model or callable
        "branching", "segments", "pooled" or "raw"; a model such as `Pooled(cost="l2")`, or a
        `Population` for a tree; or your own `pm.Model` or `build(data) -> pm.Model`.
        A path is a prior's .json file, or a .py file that has `build`.
        For numbers, the default fits their mean.
    outcome : str, optional
        Which of the rollouts' named outcomes to fit.
    checked : DataFrame, path or list, optional
        Rollouts whose true outcome you know: labelled sheets from `check`, or a table with each
        one's `position`, its `outcome` as read and its `truth`. The curve is then of the true
        outcome. Only the default models can do this.
    seed : int
        The same seed gives the same draws, whatever `jobs` is.
    level : float
        The level of every interval later read from this fit.
    sampler : {"auto", "nuts"}
        The model's own quick sampler, or PyMC's. For the default model, "nuts" runs that same
        quick chain inside PyMC, so it is no independent check.
    chains, draws : int
        `draws` is for each chain. By default there are 1,000 in all, and fewer past 256 MB.
    tune, target_accept : optional
        The warm-up draws of each chain, and the acceptance rate that NUTS aims for.
    jobs : int, optional
        How many questions to fit at once. By default a large tree uses every core, up to 8.
    log_likelihood, prior, posterior_predictive : bool
        Add these ArviZ groups. `prior` adds the prior predictive too.
    **options
        The model's settings, or further arguments of your function.

    Returns
    -------
    DataTree
        A plain ArviZ result. A tree of questions gives a tree with a fit for each. A question
        that can't be fitted is left out, with a warning. The paths of one question have the same
        draws at the positions that they share.

    Examples
    --------
    >>> fpa.forks(fpa.fit(fpa.simulate(positions=20)[0]))
    """
    flags = (log_likelihood, prior, posterior_predictive)
    request = FitRequest(seed, level, sampler, chains, draws, tune, target_accept, *flags)
    named = questions(data)
    is_population = isinstance(model, Population) and not named.is_lone and not options
    chosen = chosen_model(DEFAULT_MODEL if is_population else model, **options)

    def ready(question: xr.Dataset) -> xr.Dataset:
        if isinstance(chosen, UsersModel) and chosen.written is not None:
            return as_described(question, chosen.written.coords.get("outcome", ()))
        return prepared(question)

    select = partial(select_outcome, name=outcome)
    if named.is_lone:
        return fit_prepared(ready(with_checks(named.map(select), checked).first), chosen, request)
    if not named:
        raise FpaError("this tree has no questions")
    named = with_checks(_for_each(select, named, 1, "Reading"), checked)
    if not (isinstance(chosen, UsersModel) and chosen.written is not None):
        named = ready_together(named)
    many, tree = _for_each(ready, named, 1, "Preparing"), build_tree({})
    many = with_shared_errors(many, model if is_population else chosen, request)
    graph = chosen.of_tree(counted_once(many), seed) if isinstance(chosen, UsersModel) else None
    if isinstance(chosen, UsersModel) and graph is not None:
        return _fit_together(many, graph, chosen.name, request)
    jobs = 1 if jobs is None and len(many) < _WORTH_PROCESSES else jobs
    if isinstance(model, Population):
        sampling = request.sampling(many.first)
        tree, chosen = learn(many, model, sampling, level, jobs)
    work = partial(fit_prepared, model=chosen, request=request)
    return tree.assign(joined(_for_each(work, many, jobs, "Fitting")))


def _for_each[R](
    work: Callable[[xr.Dataset], R], named: Datasets, jobs: int | None, description: str
) -> ByQuestion[R]:
    results = map_questions(lambda _, data: work(data), named, jobs, description)
    for name, error in results.left_out.items():
        if not isinstance(error, FpaError):
            raise error
        if not results:
            raise FpaError(f"{name}: {error}") from error
        warnings.warn(f"{name} is left out: {error}", FpaWarning, stacklevel=3)
    return results


def fit_prepared(data: xr.Dataset, model: ModelChoice, request: FitRequest) -> xr.DataTree:
    model, sampling = suited(chosen_model(model), data), request.sampling(data)
    is_own = isinstance(model, UsersModel)
    sampler = "nuts" if is_own else request.sampler
    groups = (model.sample_with_pymc if sampler == "nuts" else model.sample)(data, sampling)
    if any(request.wanted):
        groups |= model.predictive(data, groups, sampling, *request.wanted)
    record = {"model": model_name(model), "sampler": sampler, "level": request.level}
    if isinstance(model, WithPriors) and model.replaced:
        record["replaced_priors"] = json.dumps(model.replaced)
    return assemble(without_shared_errors(data), groups, model, sampling, **record)


def _fit_together(
    named: Datasets, graph: "pm.Model", model: str, request: FitRequest
) -> xr.DataTree:
    """The model's own groups, with a child for each question: its fit, or else its data."""
    first, sampling = named.first, request.sampling(named.first)
    record = {"model": model, "sampler": "nuts", "level": request.level}
    if taken := sorted(named.keys() & _GROUPS):
        raise FpaError(f"a question is named {taken[0]!r}, like a group of the result; rename it")
    groups = run_pymc(graph, sampling)
    groups |= predictive_of(graph, groups, sampling, *request.wanted)
    curve, dims, *_ = kind_of(first)
    if graph.named_vars_to_dims.get(curve) == dims:
        joint = assemble(first, groups, None, sampling, **record)
    else:
        joint = xr.DataTree.from_dict({"/": root_of(sampling, **record), **groups})
    curves = curves_by_question(graph, groups["posterior"], named)
    # A table of only some of the questions would pass for one of all.
    if len(curves) < len(named):
        return joint.assign(
            {q: xr.DataTree.from_dict(data_groups(data)) for q, data in named.items()}
        )
    own = {q: {"posterior": curves[q], "sample_stats": groups["sample_stats"]} for q in named}
    return joint.assign({q: assemble(named[q], own[q], None, sampling, **record) for q in named})


def to_pymc(
    data: xr.Dataset,
    model: ModelChoice = DEFAULT_MODEL,
    *,
    checked: Checked | None = None,
    seed: int = 0,
    **options: Any,
) -> "pm.Model":
    """Write a model in PyMC, to inspect, extend or sample.

    Parameters
    ----------
    data, model, checked, seed, **options
        As for `fit`, with one question.

    Returns
    -------
    pymc.Model
        The same as `model.build(data)` gives.

    Examples
    --------
    >>> model = fpa.to_pymc(fpa.simulate(positions=20)[0], "pooled")
    """
    named = ByQuestion({"": validate(data)})
    data = prepared(with_checks(named, checked).first)
    return suited(chosen_model(model, **options), data).graph(data, seed)
