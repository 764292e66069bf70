"""A user's own PyMC model, of one question or of a tree."""

import runpy
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xarray as xr

from fpa_bayes.data.building import build_tree
from fpa_bayes.data.curve import SHARES, kind_of
from fpa_bayes.errors import FpaError
from fpa_bayes.inference.assembling import require_curve
from fpa_bayes.models.base import Model
from fpa_bayes.models.nuts import PyMCModel, sample_posterior
from fpa_bayes.models.sampling import DRAW_DIMS, Groups, Sampling
from fpa_bayes.models.trace_data import observed_curves


@dataclass(frozen=True)
class UsersModel(Model):
    name: str
    write: Callable[[Any], PyMCModel]
    written: PyMCModel | None = None  # where the user gave a model, and not a function

    def graph(self, data: Any, seed: int) -> PyMCModel:
        import pymc as pm

        if not isinstance(graph := self.write(data), pm.Model):
            raise FpaError(f"the model function must return a pm.Model, not {type(graph).__name__}")
        return graph

    def require_suited(self, data: xr.Dataset) -> None:
        """It may be of labels or of numbers."""

    def sample(self, data: xr.Dataset, sampling: Sampling) -> Groups:
        graph, kind = self.graph(data, sampling.seed), kind_of(data)
        require_curve(data, graph.named_vars_to_dims.get(kind.variable, ()), graph.coords)
        return sample_posterior(graph, kind, sampling)

    sample_with_pymc = sample

    def predictive(
        self, data: xr.Dataset, groups: Groups, sampling: Sampling, *wanted: bool
    ) -> Groups:
        graph = self.graph(data, sampling.seed)
        # Shares say how rollouts are distributed, even where PyMC has no likelihood to draw from.
        if SHARES.variable in groups["posterior"] and not (graph.observed_RVs and graph.free_RVs):
            return super().predictive(data, groups, sampling, *wanted)
        return predictive_of(graph, groups, sampling, *wanted)

    def of_tree(self, named: dict[str, xr.Dataset], seed: int) -> PyMCModel | None:
        """Its model of all these questions together, or None if it takes one at a time."""
        try:
            return self.graph(build_tree(named), seed)
        except Exception:
            # Nothing but trying tells the two apart. A function that takes neither raises here.
            self.graph(next(iter(named.values())), seed)
            return None


def predictive_of(graph: PyMCModel, groups: Groups, sampling: Sampling, *wanted: bool) -> Groups:
    """ArviZ's further groups, of the model's own observed variables."""
    import pymc as pm

    log_likelihood, posterior, prior = wanted
    trace, seed = xr.DataTree.from_dict({"posterior": groups["posterior"]}), sampling.seed
    quietly: dict[str, Any] = {"model": graph, "progressbar": False, "extend_inferencedata": True}
    if log_likelihood:
        pm.compute_log_likelihood(trace, **quietly)
    if posterior:
        pm.sample_posterior_predictive(trace, random_seed=seed, **quietly)
    if prior:
        draws = sampling.chains * sampling.draws
        trace.update(pm.sample_prior_predictive(draws, graph, random_seed=seed).children)
    added = trace.children.keys() - {"posterior", "constant_data"}
    return {name: trace[name].to_dataset() for name in sorted(added)}


def curves_by_question(
    graph: PyMCModel, posterior: xr.Dataset, named: dict[str, xr.Dataset]
) -> dict[str, xr.Dataset]:
    """Draws of each curve that the model gave to `observe`, or named `QUESTION::outcome_prob`."""
    import pytensor.tensor as pt
    from pytensor.graph import vectorize_graph

    given = {rv: pt.constant(posterior[rv.name].values.astype(rv.dtype)) for rv in graph.free_RVs}
    observed, curves = list(observed_curves(graph)), {}
    for question, data in named.items():
        name, dims, dtype, _ = kind_of(data)
        own = [k for k, (seen, _) in enumerate(observed) if seen["counts"].equals(data["counts"])]
        curve = observed.pop(own[0])[1] if own else graph.named_vars.get(f"{question}::{name}")
        if curve is not None:
            draws = vectorize_graph(curve, given).eval()
            curves[question] = xr.Dataset({name: ((*DRAW_DIMS, *dims), draws.astype(dtype))})
    return curves


def load_builder(path: Path) -> Callable[..., PyMCModel]:
    """A user's model: the file's `build(data)`. What goes wrong in it is reported with its line."""
    if not path.is_file():
        raise FpaError(f"the model {path}: no such file")
    with _blaming(path):
        build = runpy.run_path(str(path), run_name="fpa_own_model").get("build")
    if not callable(build):
        raise FpaError(f"the model {path}: the file must define build(data), returning a pm.Model")

    def guarded(data: Any, **options: Any) -> Any:
        with _blaming(path):
            return build(data, **options)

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
