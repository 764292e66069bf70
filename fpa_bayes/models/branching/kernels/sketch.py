"""A rough draw of the whole path from the messages of `sweep.py`, for `lineages.py` to correct."""

import numpy as np

from fpa_bayes.models.branching.kernels.likelihoods import inner, quick
from fpa_bayes.models.branching.kernels.lineages import (
    PathDraw,
    dirichlet,
    draw_end,
    novelty,
    pi_of,
    total_of,
)
from fpa_bayes.models.branching.kernels.sweep import as_thinning
from fpa_bayes.models.branching.kernels.symbols import Concentration, Path
from fpa_bayes.models.sampling import LEAST_PROBABILITY

# A linear update could take a share below 0, so it stops at this part of the share.
_LEAST_PART = 0.03
# Moves that add less variance than this to the path stay at their means.
_LEAST_VARIANCE = 3e-5


@quick
def sketch(
    path: Path,
    d: np.ndarray,
    alpha: Concentration,
    earlier: np.ndarray,
    values: PathDraw,
    rng: np.random.Generator,
) -> None:
    """From the end back, each θ is a Dirichlet with the Kalman smoother's mean and precision."""
    theta, after, x, _ = values
    nodes, outcomes = after.shape
    draw_end(alpha, earlier[-1], values, rng)
    for j in range(nodes - 1, -1, -1):
        first, last = path.first_move[j], path.first_move[j + 1]
        total, noise = 0.0, 0.0
        for k in range(outcomes):
            after[j, k] = max(x[k], LEAST_PROBABILITY)
            total += earlier[j, k]
        # From here, x has each move that is still to be drawn at its mean.
        for s in range(first, last):
            p, n = path.prob[s], path.rollouts[s]
            new = novelty(p, d[s], total_of(alpha, s))
            weight = 1 / d[s] - 1 + new
            noise += _open_variance(p, weight, n)
            for k in range(outcomes):
                mean = after[j, k] + new / weight * (pi_of(alpha, s, k) - after[j, k])
                theta[s, k] = mean + n / (weight + n) * (path.share[s, k] - mean)
                x[k] += p * (theta[s, k] - after[j, k])
        for s in range(first, last):
            p, n = path.prob[s], path.rollouts[s]
            weight = 1 / d[s] - 1 + novelty(p, d[s], total_of(alpha, s))
            with_move, noise = as_thinning(noise), max(noise - _open_variance(p, weight, n), 0.0)
            without, whole = as_thinning(noise), 0.0
            gain = (with_move - without) / (p * (1 + total * with_move))
            for k in range(outcomes):
                mean = theta[s, k]
                theta[s, k] = max(mean + gain * (earlier[j, k] - total * x[k]), _LEAST_PART * mean)
                x[k] -= p * mean
                whole += theta[s, k]
            is_drawn = p * p * d[s] > _LEAST_VARIANCE
            precision = weight + n + p * p * total / (1 + total * without)
            for k in range(outcomes):
                theta[s, k] *= (precision if is_drawn else 1) / whole
            if is_drawn:
                dirichlet(theta[s], rng)
            for k in range(outcomes):
                x[k] += p * theta[s, k]


@inner
def _open_variance(p: float, weight: float, rollouts: float) -> float:
    """What a move adds to the variance of x, once its own rollouts are known."""
    return p * p * weight / ((weight + 1) * (weight + rollouts))
