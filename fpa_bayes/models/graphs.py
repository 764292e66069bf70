"""Pieces of PyMC models, for the built-in ones and for users' own."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr

from fpa_bayes.data.curve import position_counts
from fpa_bayes.data.schema import is_mixture
from fpa_bayes.models.sampling import LEAST_PROBABILITY


def coords(data: xr.Dataset) -> dict[str, list[Any]]:
    """The `position` and `outcome` coordinates for a `pm.Model`."""
    return {dim: data[dim].values.tolist() for dim in ("position", "outcome")}


def observe(data: xr.Dataset, outcome_prob: Any, name: str = "counts") -> None:
    """Add the likelihood of `data` under the curve `outcome_prob` to the enclosing `pm.Model`.

    A mixture's counts are multinomial. Other designs have fractional counts, which
    `pm.Multinomial` would truncate, so they enter as a `pm.Potential`.
    """
    counts = position_counts(data).to_numpy()
    if is_mixture(data):
        whole = counts.astype(np.int64)
        known = pm.modelcontext(None).coords.get("position") == tuple(data["position"].values)
        dims = ("position", "outcome") if known else None
        pm.Multinomial(name, n=whole.sum(1), p=outcome_prob, observed=whole, dims=dims)
    else:
        pm.Potential(name, pt.sum(counts * pt.log(pt.maximum(outcome_prob, LEAST_PROBABILITY))))


def simplex(name: str, concentration: Any, dims: tuple[str, ...]) -> Any:
    """A Dirichlet along the last of `dims`, which may have one entry only."""
    lengths = [len(pm.modelcontext(None).coords[dim]) for dim in dims]
    if lengths[-1] == 1:
        return pm.Deterministic(name, pt.ones(lengths), dims=dims)
    return pm.Dirichlet(name, concentration, dims=dims)


def dirichlet_multinomial(data: xr.Dataset, prior: np.ndarray) -> pm.Model:
    """A Dirichlet with the given `prior` at each position, which its own counts update."""
    with pm.Model(coords=coords(data)) as model:
        observe(data, simplex("outcome_prob", prior, ("position", "outcome")))
    return model
