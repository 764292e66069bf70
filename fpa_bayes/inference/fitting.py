"""`fit` and `to_pymc`: from rollouts and a model to a result."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import xarray as xr

from fpa_bayes.data.building import build_tree
from fpa_bayes.data.curve import position_counts
from fpa_bayes.data.rare import pool_rare_outcomes
from fpa_bayes.data.schema import questions, validate
from fpa_bayes.errors import FpaError, require_choice, require_fraction
from fpa_bayes.inference.checks.table import run_checks
from fpa_bayes.inference.result import assemble
from fpa_bayes.models import predictive
from fpa_bayes.models.base import Model
from fpa_bayes.models.branching import Branching
from fpa_bayes.models.observations import Observations
from fpa_bayes.models.pooled import Pooled
from fpa_bayes.models.raw import Raw
from fpa_bayes.models.sampling import CURVE_DIMS, DEFAULT_CHAINS, Groups, Sampling
from fpa_bayes.models.segments import Segments
from fpa_bayes.progress import track

if TYPE_CHECKING:
    import pymc as pm

type Builder = Callable[..., "pm.Model"]


MODELS: dict[str, Any] = {
    "branching": Branching,
    "segments": Segments,
    "pooled": Pooled,
    "raw": Raw,
}
DEFAULT_MODEL = "branching"
SAMPLERS = ("auto", "nuts")


def fit(
    data: xr.Dataset | xr.DataTree,
    model: str | Builder = DEFAULT_MODEL,
    *,
    seed: int = 0,
    level: float = 0.9,
    sampler: str = "auto",
    chains: int = DEFAULT_CHAINS,
    draws: int | None = None,
    log_likelihood: bool = False,
    prior: bool = False,
    posterior_predictive: bool = False,
    **options: Any,
) -> xr.DataTree:
    """Estimate the outcome curve, as a plain ArviZ result.

    `model` is "branching", "segments", "pooled", "raw", or your own `build(data) -> pm.Model`.
    `options` go to the model: `pooled` and `segments` take `cost`, `penalty` and `bandwidth`.
    `sampler="auto"` is the model's own quick sampler, and "nuts" has PyMC sample `to_pymc`'s model.
    `draws` is for each chain; by default there are 1,000 in all, and fewer past 256 MB. `level` is
    that of every interval later read from this fit. The three flags add ArviZ's groups.

    A tree of questions gives a tree of fits, except that your own model is handed the whole tree,
    and its `outcome_prob` is the curve of the first question.
    """
    require_choice("sampler", sampler, SAMPLERS)
    require_fraction("level", level)
    if isinstance(data, xr.DataTree) and not callable(model):
        arguments = dict(
            seed=seed,
            level=level,
            sampler=sampler,
            chains=chains,
            draws=draws,
            log_likelihood=log_likelihood,
            prior=prior,
            posterior_predictive=posterior_predictive,
            **options,
        )
        fits = build_tree({})
        for name, each in track(questions(data).items(), "Fitting", len(data.children)):
            fits[name] = fit(each, model, **arguments)
        return fits

    named = {name: prepared(each) for name, each in questions(data).items()}
    subject = next(iter(named.values()))
    sampling = Sampling.plan(subject, chains, draws, seed)
    if callable(model):
        chosen: Model = _UsersModel(model(subject if "" in named else build_tree(named), **options))
        sampler = "nuts"
    else:
        chosen = _built_in(model, options)
    groups = (chosen.sample_with_pymc if sampler == "nuts" else chosen.sample)(subject, sampling)
    if prior:
        from fpa_bayes.models.nuts import sample_prior

        groups["prior"] = sample_prior(chosen.build(subject, seed)[0], sampling)
    groups |= _predictive_groups(subject, groups, sampling, log_likelihood, posterior_predictive)
    groups["diagnostics"] = run_checks(subject, groups, sampling.rng(3))
    return assemble(
        subject, groups, model=model_name(model), sampler=sampler, seed=seed, level=level
    )


def model_name(model: str | Builder) -> str:
    """A user's function goes by its name or, if that is just `build`, by its module's."""
    if isinstance(model, str):
        return model
    name = getattr(model, "__name__", "custom")
    return model.__module__.rpartition(".")[2].strip("_") if name == "build" else name


def to_pymc(
    data: xr.Dataset, model: str | Builder = DEFAULT_MODEL, *, seed: int = 0, **options: Any
) -> "pm.Model":
    """The model as a `pm.Model` to inspect, extend or sample, tuned as `fit` would tune it."""
    if callable(model):
        return model(prepared(data), **options)
    return _built_in(model, options).build(prepared(data), seed)[0]


def prepared(data: xr.Dataset) -> xr.Dataset:
    """`data` as models get it: checked, and with rare outcomes pooled."""
    data = validate(data)
    if not position_counts(data).any():
        raise FpaError("there are no rollouts at all, so there is nothing to fit")
    return pool_rare_outcomes(data)


@dataclasses.dataclass(frozen=True)
class _UsersModel(Model):
    graph: "pm.Model"

    def sample(self, data: xr.Dataset, sampling: Sampling) -> Groups:
        return self.sample_with_pymc(data, sampling)

    def build(self, data: xr.Dataset, seed: int) -> tuple["pm.Model", Groups]:
        return self.graph, {}


def _built_in(name: Any, options: dict[str, Any]) -> Model:
    require_choice("model", name, MODELS)
    known = [field.name for field in dataclasses.fields(MODELS[name])]
    if unknown := sorted(options.keys() - known):
        takes = f"it takes {', '.join(known)}" if known else "it takes none"
        raise FpaError(f"the model {name!r} has no option {unknown[0]!r}; {takes}")
    return MODELS[name](**options)


def _predictive_groups(
    data: xr.Dataset, groups: Groups, sampling: Sampling, likelihood: bool, posterior: bool
) -> Groups:
    seen, added = Observations.of(data), {}
    if likelihood:
        values = predictive.log_likelihood(seen, groups["posterior"]["outcome_prob"].to_numpy())
        added["log_likelihood"] = xr.Dataset({"counts": (CURVE_DIMS[:3], values)})
    for source, wanted in (("prior", "prior" in groups), ("posterior", posterior)):
        if wanted:
            curve = groups[source]["outcome_prob"].to_numpy()
            counts = predictive.replicate(seen, curve, sampling.rng(1))
            added[f"{source}_predictive"] = xr.Dataset({"counts": (CURVE_DIMS, counts)})
    return added
