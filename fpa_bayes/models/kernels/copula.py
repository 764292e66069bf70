"""From correlated normals to Dirichlet draws, so that a whole path is drawn on the simplex.

A Dirichlet is a set of Gammas, normalised. Each Gamma is taken at the quantile of its normal: every
position then has a Dirichlet margin, and neighbours stay as close as their normals are.
"""

import numpy as np
from numba import njit
from scipy.special import gammaincinv, ndtr

from fpa_bayes.models.kernels.messages import Path, Targets, draw_targets

# From this shape on, the cube root of a Gamma is close to normal (Wilson and Hilferty, 1931).
_NEARLY_NORMAL = 6.0
_GRID = 64
_Z_RANGE = 4.5
# Spread over the outcomes, so that one which was never seen is unlikely, not impossible.
_PRIOR_ROLLOUTS = 0.5


def quantile_table() -> np.ndarray:
    """Cube roots of Gamma quantiles, on an even grid of √shape and of the normal."""
    shape = np.linspace(1e-4, np.sqrt(_NEARLY_NORMAL), _GRID + 1) ** 2
    return np.cbrt(gammaincinv(shape[:, None], ndtr(np.linspace(-_Z_RANGE, _Z_RANGE, _GRID + 1))))


@njit(cache=True, inline="always", error_model="numpy")
def gamma_quantile(shape: float, z: float, table: np.ndarray) -> float:
    if shape >= _NEARLY_NORMAL:
        sd = 1 / (3 * np.sqrt(shape))
        return shape * max(1 - sd * sd + z * sd, 0.0) ** 3
    row = np.sqrt(shape / _NEARLY_NORMAL) * _GRID
    column = min(max((z + _Z_RANGE) / (2 * _Z_RANGE), 0.0), 1.0) * _GRID
    i, j = min(int(row), _GRID - 1), min(int(column), _GRID - 1)
    below = table[i, j] + (column - j) * (table[i, j + 1] - table[i, j])
    above = table[i + 1, j] + (column - j) * (table[i + 1, j + 1] - table[i + 1, j])
    return (below + (row - i) * (above - below)) ** 3


@njit(cache=True, fastmath=True, error_model="numpy")
def draw_paths(
    path: Path,
    variances: np.ndarray,
    table: np.ndarray,
    rng: np.random.Generator,
    targets: Targets,
    classes: np.ndarray,
) -> np.ndarray:
    """Draws (draw, target, outcome), one for each row of the steps' `classes`.

    A target with Gaussian mean m and variance V becomes Dirichlet(m/V + prior).
    """
    outcomes = path.base_share.shape[1]
    draws = np.empty((len(classes), len(targets.node), outcomes), np.float32)
    gammas = np.empty(outcomes)
    for draw in range(len(classes)):
        d = variances[classes[draw]]
        mean, variance, z = draw_targets(path, d, targets, rng)
        for t in range(len(mean)):
            clipped = 0.0
            for k in range(outcomes):
                clipped += max(mean[t, k], 0.0)
            precision, first = 1 / variance[t], path.first_step[targets.node[t]]
            for s in range(first, path.first_step[targets.node[t] + 1]):
                # A step's rollouts count n/(1 − d) on its node's scale, but n on the step's own.
                if targets.weight[t, s - first] == 1:
                    precision -= path.rollouts[s] * d[s] / (1 - d[s])
            rollouts, total = precision / clipped, 0.0
            for k in range(outcomes):
                shape = max(mean[t, k], 0.0) * rollouts + _PRIOR_ROLLOUTS / outcomes
                gammas[k] = max(gamma_quantile(shape, z[t, k], table), 1e-20)
                total += gammas[k]
            for k in range(outcomes):
                draws[draw, t, k] = gammas[k] / total
    return draws
