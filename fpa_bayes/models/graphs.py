"""Pieces of PyMC models, for the built-in ones and for users' own."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr

from fpa_bayes.data.curve import counts_of
from fpa_bayes.data.schema import is_mixture
from fpa_bayes.models.sampling import LEAST_PROBABILITY


def coords(data: xr.Dataset) -> dict[str, list[Any]]:
    """Give the coordinates for a PyMC model of your own.

    Parameters
    ----------
    data : xarray.Dataset
        One question's rollouts.

    Returns
    -------
    dict
        The labels of `position` and `outcome`, for `pm.Model(coords=…)`.

    Examples
    --------
    >>> fpa.coords(fpa.simulate(positions=20)[0])
    """
    return {dim: data[dim].values.tolist() for dim in ("position", "outcome")}


def observe(data: xr.Dataset, outcome_prob: Any, name: str = "counts") -> None:
    """Add the likelihood of the rollouts to the enclosing PyMC model, rightly for every design.

    Parameters
    ----------
    data : xarray.Dataset
        One question's rollouts.
    outcome_prob : tensor
        The curve, of shape (position, outcome).
    name : str
        The likelihood's name in the model.

    Examples
    --------
    >>> import pymc as pm
    >>> data = fpa.simulate(positions=20)[0]
    >>> with pm.Model(coords=fpa.coords(data)):
    ...     fpa.observe(data, pm.Dirichlet("outcome_prob", [1, 1, 1], dims=("position", "outcome")))
    """
    counts = counts_of(data).to_numpy()
    if is_mixture(data):
        whole = counts.astype(np.int64)
        known = pm.modelcontext(None).coords.get("position") == tuple(data["position"].values)
        dims = ("position", "outcome") if known else None
        pm.Multinomial(name, n=whole.sum(1), p=outcome_prob, observed=whole, dims=dims)
    else:
        # These counts are fractional, and pm.Multinomial would truncate them.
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
