"""The paper's raw outcome curve and its sampling variance."""

import numpy as np
import xarray as xr

from fpa_bayes.data.rollouts import rollouts_of
from fpa_bayes.data.schema import branch_weights, is_mixture, validate
from fpa_bayes.data.weights import effective_counts, normalise, sampled_weights
from fpa_bayes.errors import FpaError


def outcome_curve(data: xr.Dataset, *, weight_by_logprob: bool = False) -> xr.DataArray:
    """The share of each outcome at each position, NaN where there are no rollouts.

    Mixture counts are summed; otherwise the sampled branches are weighted by their renormalised
    probabilities. Sampled rollouts already follow the model's probabilities, so each counts once.
    `weight_by_logprob` weights a branch's rollouts by probability again, as the 2024 paper does.
    """
    data = validate(data)
    counts = data["counts"].to_numpy()
    share = normalise(_probability_mass(data) if weight_by_logprob else counts)
    weight = sampled_weights(counts.sum(-1), branch_weights(data), is_mixture(data))
    return _labelled(
        data, np.einsum("pb,pbk->pk", weight, share), weight.sum(1) > 0, "outcome_prob"
    )


def outcome_variance(data: xr.Dataset, *, ddof: int = 0) -> xr.DataArray:
    """The sampling variance of `outcome_curve`: Σ p̃² o(1 − o)/n, or o(1 − o)/n for a mixture.

    That is the paper's formula; `ddof=1` divides by n − 1 instead, which makes it unbiased.
    """
    data = validate(data)
    if is_mixture(data):
        counts, weight = position_counts(data).to_numpy()[:, None], np.ones((1, 1))
    else:
        counts, weight = data["counts"].to_numpy(), branch_weights(data)
    rollouts, share = counts.sum(-1), normalise(counts)
    weight = sampled_weights(rollouts, weight, mixture=False)
    scale = weight**2 / np.maximum(rollouts - ddof, 1)
    variance = np.einsum("pb,pbk->pk", scale, share * (1 - share))
    return _labelled(data, variance, weight.sum(1) > 0, "variance")


def position_counts(data: xr.Dataset) -> xr.DataArray:
    """One count vector for each position, (position, outcome); zeros where nothing was sampled.

    For a mixture these are the summed counts. For the other designs they are the weighted estimate
    times its effective number of rollouts, and so fractional.
    """
    data = validate(data)
    counts = effective_counts(data["counts"].to_numpy(), branch_weights(data), is_mixture(data))
    return _labelled(data, counts, np.ones(len(counts), bool), "position_counts")


def _probability_mass(data: xr.Dataset) -> np.ndarray:
    rollouts = rollouts_of(data)
    logprob = rollouts.extras.get("logprob")
    if logprob is None or not np.isfinite(logprob).all():
        raise FpaError("weight_by_logprob needs every rollout's log-probability, and some lack it")
    peak = np.full(data["branch_prob"].shape, -np.inf)
    branch = (rollouts.row, rollouts.slot)
    np.maximum.at(peak, branch, logprob)
    mass = np.zeros(data["counts"].shape)
    np.add.at(mass, (*branch, rollouts.outcome), np.exp(logprob - peak[branch]))
    return mass


def _labelled(data: xr.Dataset, values: np.ndarray, known: np.ndarray, name: str) -> xr.DataArray:
    coords = {dim: data[dim] for dim in ("position", "outcome")}
    return xr.DataArray(np.where(known[:, None], values, np.nan), coords, tuple(coords), name=name)
