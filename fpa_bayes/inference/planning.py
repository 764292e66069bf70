"""Quick fits of the default model, by which an adaptive run plans."""

import numpy as np
import xarray as xr

from fpa_bayes.data.named_outcomes import is_numeric
from fpa_bayes.inference.assembling import curve_in, data_groups, root_of
from fpa_bayes.inference.choosing import suited
from fpa_bayes.inference.result import interval
from fpa_bayes.models.branching.approximation import Approximation, approximate
from fpa_bayes.models.branching.model import Branching
from fpa_bayes.models.branching.prior import MovePrior
from fpa_bayes.models.sampling import DEFAULT_CHAINS, Sampling
from fpa_bayes.progress import silenced

__all__ = ["Approximation", "approximate", "half_widths", "plain_fit"]


def plain_fit(
    data: xr.Dataset, seed: int | Sampling, prior: MovePrior | None = None
) -> xr.DataTree:
    """A fit without its checks. For a whole number, it has the draws of `fit(data, seed=seed)`."""
    sampling = (
        seed if isinstance(seed, Sampling) else Sampling.plan(data, DEFAULT_CHAINS, None, seed)
    )
    groups = {"/": root_of(sampling), "diagnostics": xr.Dataset(), **data_groups(data)}
    return xr.DataTree.from_dict(groups | {"posterior": _posterior(data, sampling, prior)})


def half_widths(data: xr.Dataset, level: float, seed: int, prior: MovePrior | None) -> np.ndarray:
    """(position): the widest outcome's, exactly as `fit(data, seed=seed)` has it."""
    curve = curve_in(_posterior(data, Sampling.plan(data, DEFAULT_CHAINS, None, seed), prior))
    return np.ptp(interval(curve.reshape(-1, *curve.shape[2:]), level), axis=0).max(1) / 2


def _posterior(data: xr.Dataset, sampling: Sampling, prior: MovePrior | None) -> xr.Dataset:
    model = Branching(steps=None if is_numeric(data) else prior)
    with silenced():
        return suited(model, data).sample(data, sampling)["posterior"]
