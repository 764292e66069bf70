"""Reading a fit, or a trace that the user sampled."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from fpa_bayes.data.checked import has_checks
from fpa_bayes.data.keys import Key
from fpa_bayes.data.questions import ByQuestion
from fpa_bayes.data.schema import FORMAT_VERSION, completed, validate
from fpa_bayes.errors import FpaError, require_fraction
from fpa_bayes.inference.assembling import assemble, curve_in
from fpa_bayes.inference.choosing import DEFAULT_MODEL, correcting
from fpa_bayes.models.base import prepared
from fpa_bayes.models.sampling import Sampling
from fpa_bayes.models.trace_data import carried


def as_fit(
    trace: xr.DataTree, data: xr.Dataset | None = None, *, level: float = 0.9
) -> xr.DataTree:
    """Make a fit of a trace that you sampled yourself, with its checks.

    Every function that reads a fit does this by itself where the model came from `.build` or called
    `observe`. Call it where neither holds, or to save the trace with `save_fit`.

    Parameters
    ----------
    trace : DataTree
        From `pm.sample`, with `outcome_prob` or, for numbers, `outcome_mean`.
    data : Dataset, optional
        The rollouts that the model describes.
    level : float
        The level of every interval later read from this fit.

    Returns
    -------
    DataTree
        A fit, with all of the trace's draws.

    Examples
    --------
    >>> import pymc as pm
    >>> data = fpa.simulate(positions=20)[0]
    >>> trace = pm.sample(model=fpa.Raw().build(data))  # doctest: +SKIP
    >>> fit = fpa.as_fit(trace, data)  # doctest: +SKIP
    """
    require_fit(trace)
    require_fraction("level", level)
    if (data := carried(trace) if data is None else data) is None:
        raise FpaError("this trace does not hold its rollouts; use fpa.as_fit(trace, data)")
    groups = {name: group.to_dataset() for name, group in trace.children.items()}
    posterior = groups["posterior"]
    data = as_described(validate(data), posterior.coords.get("outcome", ()))
    sampling, model = Sampling(posterior.sizes["chain"], posterior.sizes["draw"], 0), None
    if has_checks(data):
        if "error_level" not in posterior:
            raise FpaError("these rollouts were checked, so sample the model from fpa.to_pymc")
        model = correcting(DEFAULT_MODEL, data)
        groups["as_read"] = model.uncorrected(data, sampling)
    return assemble(data, groups, model, sampling, model="custom", sampler="nuts", level=level)


def as_described(data: xr.Dataset, outcomes: Any) -> xr.Dataset:
    """The data of a model that is already written, which may have kept the outcomes ungrouped."""
    return data if np.array_equal(outcomes, data["outcome"]) else prepared(data)


def require_fit(fit: xr.DataTree) -> None:
    if not isinstance(fit, xr.DataTree) or "posterior" not in fit.children:
        raise FpaError("expected one question's result from fpa.fit")


def one_fit(fit: xr.DataTree) -> xr.DataTree:
    """`fit` itself, or the fit that a trace makes."""
    require_fit(fit)
    if "diagnostics" in fit.children:
        return fit
    if names := _fitted_questions(fit):
        raise FpaError(f"expected one question's fit, but got a tree of {', '.join(names[:5])}")
    return as_fit(fit)


def fits_of(tree: xr.DataTree) -> ByQuestion[xr.DataTree]:
    """The fits in a tree, or a lone fit."""
    names = _fitted_questions(tree) if isinstance(tree, xr.DataTree) else []
    return ByQuestion({name: tree.children[name] for name in names} or {"": tree}).map(one_fit)


def keys_of(fits: Mapping[str, xr.DataTree]) -> dict[str, Key]:
    return {name: Key.of(fit["constant_data"].attrs, name) for name, fit in fits.items()}


def _fitted_questions(tree: xr.DataTree) -> list[str]:
    return [name for name, child in tree.children.items() if "posterior" in child.children]


def data_of(fit: xr.DataTree) -> xr.Dataset:
    """The data that were fitted, without the table of single rollouts."""
    fit = one_fit(fit)
    data = fit["constant_data"].to_dataset().assign(counts=fit["observed_data"]["branch_counts"])
    return data if data.attrs.get("format_version") == FORMAT_VERSION else completed(data)


def is_corrected(fit: xr.DataTree) -> bool:
    """Whether the curve is of the true outcome, and not of what a scorer read."""
    return "as_read" in one_fit(fit).children


def curve_draws(fit: xr.DataTree) -> np.ndarray:
    """Draws of the curve from all chains: (draw, position, outcome). A number is one outcome."""
    draws = curve_in(one_fit(fit)["posterior"].to_dataset())
    return draws.reshape(-1, *draws.shape[2:])


def level_of(fit: xr.DataTree, level: float | None) -> float:
    """The interval level asked for, or else the fit's own."""
    level = float(one_fit(fit).attrs["level"] if level is None else level)
    require_fraction("level", level)
    return level


def interval(draws: np.ndarray, level: float) -> np.ndarray:
    """The equal-tailed interval along the first axis, as (2, ...)."""
    # NumPy's selection is twice as quick on rows that are contiguous and in order.
    ordered = np.array(np.moveaxis(draws, 0, -1), order="C")
    ordered.sort()
    return np.quantile(ordered, [(1 - level) / 2, (1 + level) / 2], axis=-1, overwrite_input=True)
