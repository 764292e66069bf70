"""The probability of the base branches' rollouts, which tells where a curve keeps returning.

A filter runs from the end of the path to its start. It holds what later rollouts say of the value
as counts, like `sweep.py`, and what they say of π as the tables of `lineages.py` that they should
have opened. With A = K·α, and v_c the variance of the moves since the last rollouts if the last of
those moves has the class c:

    kept_c = counts / (1 + (|counts| + A)·τ(v_c))       L = Σ_c P(c)·DM(n_j·r_j | kept_c + A·π)

The classes' posteriors are then merged into one Dirichlet with their mean. So it is approximate,
and it also leaves out the regimes and the alternatives' rollouts.
"""

import numpy as np
from numba import njit

from fpa_bayes.models.branching.kernels.likelihoods import log_rising
from fpa_bayes.models.branching.kernels.sweep import as_thinning
from fpa_bayes.models.branching.kernels.symbols import Path, Prior


@njit(cache=True, fastmath=True, error_model="numpy")
def log_evidence(
    path: Path, prior: Prior, factors: np.ndarray, total: float, end: int
) -> np.ndarray:
    """(end + 1): of the nodes from each one up to `end`, given A and `factors` (kind, class)."""
    size, result = factors.shape[1], np.zeros(end + 1)
    counts, tables = np.zeros(len(prior.answers)), prior.evenness * prior.answers
    chance, variance, lanes = np.full(size, 1 / size), np.zeros(size), np.empty((2, size))
    kept, score = lanes[0], lanes[1]
    for j in range(end - 1, -1, -1):
        result[j] = result[j + 1]
        n, share, had = path.base_rollouts[j], path.base_share[j], counts.sum()
        if n > 0:
            scale = total / tables.sum()
            for c in range(size):
                kept[c] = 1 / (1 + (had + total) * as_thinning(variance[c]))
                score[c] = -log_rising(kept[c] * had + total, n)
            for k in range(len(counts)):
                for c in range(size if share[k] else 0):
                    score[c] += log_rising(kept[c] * counts[k] + scale * tables[k], n * share[k])
            peak, weight, on_all, on_old = score.max(), 0.0, 0.0, 0.0
            for c in range(size):
                posterior = chance[c] * np.exp(score[c] - peak)
                weight, part = weight + posterior, posterior / (kept[c] * had + total + n)
                on_all, on_old, variance[c] = on_all + part, on_old + part * kept[c], 0.0
            result[j] += peak + np.log(weight)
            for k in range(len(counts)):
                counts[k] *= on_old / on_all
                afresh, seen = scale * tables[k], n * share[k]
                shape = counts[k] + afresh
                # The first rollout's chance of a new table, and about the sum of the others'.
                tables[k] += afresh * (
                    min(seen, 1) / shape + np.log1p(max(seen - 1, 0) / (shape + 0.5))
                )
                counts[k] += seen
        for s in range(path.first_move[j], path.first_move[j + 1]):
            so_far, weight = 0.0, 0.0
            for c in range(size):
                so_far += chance[c] * variance[c]
                chance[c] = prior.odds[s, c] * factors[prior.kind[s], c]
                weight += chance[c]
            for c in range(size):
                chance[c] /= weight
                variance[c] = so_far + (1 - so_far) * path.prob[s] ** 2 * prior.variances[c]
    return result
