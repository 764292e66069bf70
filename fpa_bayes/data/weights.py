"""From counts by branch, (position, branch, outcome), to one estimate for each position."""

import numpy as np


def normalise(values: np.ndarray) -> np.ndarray:
    """Scale the last axis to sum to 1. A row of zeros stays zero."""
    total = values.sum(-1, keepdims=True)
    return values / np.where(total > 0, total, 1)


def sampled_weights(rollouts: np.ndarray, weight: np.ndarray, mixture: bool) -> np.ndarray:
    """Each branch's share of its position's estimate, given its number of `rollouts`.

    `weight` is p̃, and 0 for a branch outside the curve. In a mixture the branches were already
    drawn by p̃, so each rollout counts once.
    """
    return normalise(rollouts * (weight > 0) if mixture else weight * (rollouts > 0))


def rollout_weights(rollouts: np.ndarray, weight: np.ndarray, mixture: bool) -> np.ndarray:
    """What one rollout of each branch counts for, if a position's are worth n_eff = 1 / Σ p̃²/n."""
    if mixture:
        return (weight > 0).astype(float)
    share = sampled_weights(rollouts, weight, mixture)
    per_rollout = share / np.maximum(rollouts, 1)
    inverse_size = (share * per_rollout).sum(-1, keepdims=True)
    return per_rollout / np.where(inverse_size > 0, inverse_size, 1)


def effective_counts(counts: np.ndarray, weight: np.ndarray, mixture: bool) -> np.ndarray:
    """One count vector for each position: the weighted estimate times n_eff."""
    return np.einsum("pbk,pb->pk", counts, rollout_weights(counts.sum(-1), weight, mixture))


def tvd(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Total variation distance along the last axis."""
    return 0.5 * np.abs(first - second).sum(-1)
