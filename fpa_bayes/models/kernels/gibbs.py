"""Collapsed Gibbs sampling of the steps' variances, for the path of `messages.py`.

Each d takes one of a few values, its class. With the path itself integrated out, a step's class is
drawn from the messages on both sides of its node. Sweeps alternate in direction, so each one uses
the messages that the last one left, and leaves those that the next one needs.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from fpa_bayes.models.kernels.messages import DIFFUSE, Path, step_precision

# A message without information has this precision, which keeps its variance finite.
_NO_INFORMATION = 1e-6
# Outcomes expected fewer times than this add hardly any degree of freedom to a residual.
_LEAST_EXPECTED_COUNT = 0.3


# These allocate nothing, and counting references to their arrays would take a third of the time.
_inner = njit(cache=True, forceinline=True, fastmath=True, error_model="numpy", _nrt=False)


class _Work(NamedTuple):
    later_mean: np.ndarray  # from node j and later ones: x_j ~ N(mean, var)
    later_var: np.ndarray
    earlier_sum: np.ndarray  # from earlier nodes: a likelihood of x_j, with mean sum / precision
    earlier_precision: np.ndarray
    shift: np.ndarray  # of the node in hand
    weighted: np.ndarray  # its shares, each times its precision
    odds: np.ndarray  # of the step in hand's classes


@njit(cache=True, fastmath=True, error_model="numpy")
def sample_classes(
    path: Path,
    variances: np.ndarray,
    prior: np.ndarray,
    firmness: float,
    warmup: int,
    draws: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Classes (draw, step), one draw after each sweep there and back.

    `prior` (step, class) is multiplied by a factor for each class, which is learned from the path
    under a Gamma(firmness, firmness) prior.
    """
    nodes, outcomes = path.base_share.shape
    steps, size = prior.shape
    kept = np.empty((draws, steps), np.int8)
    classes = np.array([_choose(prior[s], rng.random()) for s in range(steps)], np.int8)
    factor = np.ones(size)
    work = _Work(
        np.full((nodes + 1, outcomes), 1 / outcomes),
        np.full(nodes + 1, DIFFUSE),
        np.zeros((nodes + 1, outcomes)),
        np.zeros(nodes + 1),
        np.empty(outcomes),
        np.empty(outcomes),
        np.empty(size),
    )
    _sweep(path, variances, prior, factor, classes, work, True, np.empty(0))
    for draw in range(-warmup, draws):
        for backward in (False, True):
            _sweep(path, variances, prior, factor, classes, work, backward, rng.random(steps))
        _draw_factors(factor, classes, prior, firmness, rng)
        if draw >= 0:
            kept[draw] = classes
    return kept


@_inner
def _sweep(
    path: Path,
    variances: np.ndarray,
    prior: np.ndarray,
    factor: np.ndarray,
    classes: np.ndarray,
    work: _Work,
    backward: bool,
    uniforms: np.ndarray,
) -> None:
    """Redraw each class and pass the messages on. Without `uniforms`, only pass the messages."""
    later_mean, later_var, earlier_sum, earlier_precision, shift, weighted, odds = work
    nodes, outcomes = path.base_share.shape
    for index in range(nodes):
        j = nodes - 1 - index if backward else index
        node = (1.0, 0.0, path.base_rollouts[j])
        for k in range(outcomes):
            shift[k], weighted[k] = 0.0, path.base_rollouts[j] * path.base_share[j, k]
        first, last = path.first_step[j], path.first_step[j + 1]
        for s in range(first, last):
            node = _absorb(path, s, variances[classes[s]], 1.0, node, shift, weighted)
        for s in range(first, min(last, len(uniforms))):
            node = _absorb(path, s, variances[classes[s]], -1.0, node, shift, weighted)
            _likelihoods(path, j, s, node, work, variances)
            for c in range(len(odds)):
                odds[c] *= prior[s, c] * factor[c]
            classes[s] = _choose(odds, uniforms[s])
            node = _absorb(path, s, variances[classes[s]], 1.0, node, shift, weighted)

        slope, noise, precision = node
        if backward:
            var_y = 1 / (1 / later_var[j + 1] + precision)
            later_var[j] = slope * slope * var_y + noise
            for k in range(outcomes):
                mean_y = var_y * (later_mean[j + 1, k] / later_var[j + 1] + weighted[k])
                later_mean[j, k] = slope * mean_y + shift[k]
        else:
            passed = slope / (1 + earlier_precision[j] * noise)
            earlier_precision[j + 1] = slope * passed * earlier_precision[j] + precision
            for k in range(outcomes):
                centred = earlier_sum[j, k] - earlier_precision[j] * shift[k]
                earlier_sum[j + 1, k] = passed * centred + weighted[k]


@_inner
def _absorb(
    path: Path,
    s: int,
    d: float,
    sign: float,
    node: tuple[float, float, float],
    shift: np.ndarray,
    weighted: np.ndarray,
) -> tuple[float, float, float]:
    """Add a step to its node's (slope, noise, precision) and sums, or take it out again."""
    own = step_precision(path.rollouts[s], d)
    p, g = path.prob[s], own * d
    if own > 0:
        for k in range(len(shift)):
            shift[k] += sign * p * g * path.share[s, k]
            weighted[k] += sign * own * path.share[s, k]
    slope, noise, precision = node
    return (
        slope - sign * p * g,
        max(noise + sign * p * p * d * (1 - g), 0.0),
        precision + sign * own,
    )


@_inner
def _likelihoods(
    path: Path,
    j: int,
    s: int,
    node: tuple[float, float, float],
    work: _Work,
    variances: np.ndarray,
) -> None:
    """Fill `work.odds` with each class's likelihood, from two residuals against what is known of y.

    One is that of the step's own rollouts, and one that of all earlier rollouts. They are whitened
    by the local mean, as in a chi-square statistic.
    """
    later_mean, later_var, earlier_sum, earlier_precision, shift, weighted, odds = work
    slope, noise, precision = node
    p, rollouts = path.prob[s], path.rollouts[s]
    var_y = 1 / (1 / later_var[j + 1] + precision)
    var_earlier = 1 / (earlier_precision[j] + _NO_INFORMATION)
    var_own = 1 / (rollouts + _NO_INFORMATION)
    floor = _LEAST_EXPECTED_COUNT / (1 / (var_y + var_earlier + noise) + 1 / (var_y + var_own))
    # Weights by the root of precision, so that neither side alone sets the scale of a jump.
    w_y, w_earlier, w_own = 1 / np.sqrt(var_y), 1 / np.sqrt(var_earlier + noise), np.sqrt(rollouts)
    total = 1 / (w_y + w_earlier + w_own)

    own_own = own_earlier = earlier_earlier = freedom = 0.0
    for k in range(len(shift)):
        y = var_y * (later_mean[j + 1, k] / later_var[j + 1] + weighted[k])
        x = earlier_sum[j, k] * var_earlier
        own = path.share[s, k] - y if rollouts > 0 else 0.0
        earlier = x - slope * y - shift[k] if earlier_precision[j] > 0 else 0.0
        local = min(max((w_y * y + w_earlier * x + w_own * path.share[s, k]) * total, 0.0), 1.0)
        whiten = 1 / (local + floor)
        own_own += own * own * whiten
        own_earlier += own * earlier * whiten
        earlier_earlier += earlier * earlier * whiten
        freedom += local * (1 - local) * whiten

    peak = -1e300
    for c in range(len(odds)):
        d = variances[c]
        s11 = var_y + var_own + (d * (1 - var_own) if rollouts > 0 else 0.0)
        s12 = slope * var_y + p * d
        s22 = slope * slope * var_y + noise + var_earlier + p * p * d
        determinant = s11 * s22 - s12 * s12
        distance = (s22 * own_own - 2 * s12 * own_earlier + s11 * earlier_earlier) / determinant
        odds[c] = -0.5 * (freedom * np.log(determinant) + distance)
        peak = max(peak, odds[c])
    for c in range(len(odds)):
        odds[c] = np.exp(odds[c] - peak)


@_inner
def _choose(odds: np.ndarray, uniform: float) -> int:
    left, chosen = 0.0, 0
    for c in range(len(odds)):
        left += uniform * odds[c]
    while chosen < len(odds) - 1 and left > odds[chosen]:
        left -= odds[chosen]
        chosen += 1
    return chosen


@njit(cache=True, fastmath=True, error_model="numpy")
def _draw_factors(
    factor: np.ndarray,
    classes: np.ndarray,
    prior: np.ndarray,
    firmness: float,
    rng: np.random.Generator,
) -> None:
    """An exponential for each step takes the place of its normaliser, which leaves Gammas."""
    shape, rate = np.full(len(factor), firmness), np.full(len(factor), firmness)
    for s in range(len(classes)):
        normaliser = 0.0
        for c in range(len(factor)):
            normaliser += factor[c] * prior[s, c]
        wait = rng.standard_exponential() / normaliser
        shape[classes[s]] += 1
        for c in range(len(factor)):
            rate[c] += wait * prior[s, c]
    for c in range(len(factor)):
        factor[c] = rng.standard_gamma(shape[c]) / rate[c]
