"""Between outcomes as read and true ones, by the errors that a fit learned from its checks.

Draw i of each result goes with draw i of the curve. For a fit without checks, the two are the same.
"""

import numpy as np
import xarray as xr

from fpa_bayes.data.weights import normalise
from fpa_bayes.inference.result import curve_draws, data_of
from fpa_bayes.models.misreading.checks import ending_of
from fpa_bayes.models.misreading.labels import as_read
from fpa_bayes.models.sampling import dirichlet

_ITERATIONS = 20


def read_draws(fit: xr.DataTree) -> np.ndarray:
    """(draw, position, outcome): what the fit expects the scorer to read."""
    posterior = fit["posterior"].to_dataset()
    if "error_rate" in posterior:
        read = as_read(posterior["outcome_prob"].to_numpy(), data_of(fit), posterior)
        return read.reshape(-1, *read.shape[2:])
    return _draws(fit, "read_mean")[..., None] if "read_mean" in posterior else curve_draws(fit)


def base_draws(fit: xr.DataTree) -> np.ndarray | None:
    """(draw, outcome): the base path's true outcome, as ones and zeros or as a number."""
    name = next((k for k in ("base_outcome_prob", "base_value") if k in fit["posterior"]), None)
    return None if name is None else np.column_stack([_draws(fit, name)])


def true_counts(
    fit: xr.DataTree, rows: np.ndarray, counts: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """(draw, group, outcome), for groups of rollouts from these `rows` with `counts` as read.

    Each group has a distribution of its own, whose prior is worth two rollouts: one from the
    curve, and one from even shares.
    """
    curve = curve_draws(fit)[:, rows].astype(float)
    if "error_rate" not in fit["posterior"]:
        return np.broadcast_to(counts, curve.shape)
    rates, misread_as = _draws(fit, "error_rate")[:, rows], _draws(fit, "misread_as")
    # Gibbs steps creep where many are misread, so they start at shares that would be read so.
    whole, shares = np.ceil(counts).astype(np.int64), curve
    seen = dirichlet(curve + counts, rng)
    for _ in range(_ITERATIONS):
        misread = shares * rates
        shares = normalise(np.maximum(seen + misread - misread @ misread_as, 1e-6))
    for _ in range(_ITERATIONS):
        true = np.zeros(curve.shape)
        for read in np.flatnonzero(whole.any(0)):
            groups = np.flatnonzero(whole[:, read])
            chance = rates[:, groups] * misread_as[:, None, :, read]
            chance[..., read] = 1 - rates[:, groups, read]
            drawn = rng.multinomial(whole[groups, read], normalise(chance * shares[:, groups]))
            true[:, groups] += drawn * (counts[groups, read] / whole[groups, read])[:, None]
        shares = dirichlet(curve + 1 / curve.shape[2] + true, rng).astype(float)
    # Where all rollouts share one misread text, their labels say nothing.
    is_mute = np.outer(_draws(fit, "end_misread"), rows >= ending_of(data_of(fit)).row)
    return np.where(is_mute[..., None], curve * counts.sum(1, keepdims=True), true)


def true_means(fit: xr.DataTree, rows: np.ndarray, means: np.ndarray) -> np.ndarray:
    """(draw, group), for groups of rollouts from these `rows` whose numbers have these `means`."""
    if "score_slope" not in fit["posterior"]:
        return means
    return _draws(fit, "score_offset")[:, rows] + _draws(fit, "score_slope")[:, None] * means


def _draws(fit: xr.DataTree, name: str) -> np.ndarray:
    values = fit["posterior"][name].to_numpy()
    return values.reshape(-1, *values.shape[2:])
