"""Log-likelihood and predictive counts from draws of the curve."""

import numpy as np
from scipy.special import gammaln, xlogy

from fpa_bayes.data.weights import normalise
from fpa_bayes.models.observations import Observations


def log_probability(counts: np.ndarray, prob: np.ndarray) -> np.ndarray:
    """The multinomial's, along the last axis; counts may be fractional."""
    constant = gammaln(counts.sum(-1) + 1) - gammaln(counts + 1).sum(-1)
    return constant + xlogy(counts, prob).sum(-1)


def replicate(seen: Observations, curve: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Counts like the observed ones, (..., position, outcome), had `curve` been the truth.

    Whole counts are drawn for each branch, and then weighted as the observed ones are.
    """
    curve = normalise(curve.astype(float))
    if seen.mixture:
        return rng.multinomial(seen.counts.sum(1).astype(np.int64), curve)
    counts = np.zeros(curve.shape)
    for rollouts, worth in zip(seen.branch_counts.sum(-1).T, seen.worth.T, strict=True):
        rows = np.flatnonzero(rollouts * worth)
        drawn = rng.multinomial(rollouts[rows], curve[..., rows, :])
        counts[..., rows, :] += worth[rows, None] * drawn
    return counts
