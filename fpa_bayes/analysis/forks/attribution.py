"""Which token a step of the curve is owed to, and whether the rollouts show a step at all."""

import numpy as np
import xarray as xr
from scipy.special import betaln, expit, logsumexp

from fpa_bayes.data.coverage import missing_mass
from fpa_bayes.data.schema import base_slots, has_branch_probs
from fpa_bayes.data.weights import normalise

# A token whose alternatives have less probability than this has none to speak of.
CERTAIN = 0.02


def room_to_move(data: xr.Dataset) -> np.ndarray:
    """For each step, the probability that the model writes something else there."""
    rows = np.arange(data.sizes["position"] - 1)
    base_prob = data["branch_prob"].to_numpy()[rows, base_slots(data)[:-1]]
    is_one_token = (np.diff(data["position"].to_numpy()) == 1) & has_branch_probs(data)
    return np.where(is_one_token, 1 - base_prob, 1)


def is_early(data: xr.Dataset, mean: np.ndarray, base_mean: np.ndarray) -> np.ndarray:
    """Whether each step is owed to the token after its own.

    A curve that leaves out the tokens without a branch moves a token before those do.
    `base_mean` is where each position's base branch leads.
    """
    own = np.abs(base_mean - mean)[:-1].sum(1)
    next_tokens = np.abs(mean[1:] - base_mean[:-1]).sum(1)
    has_missing = (np.diff(data["position"].to_numpy()) == 1) & (missing_mass(data)[1:] > 0.1)
    return has_missing & (next_tokens >= own)


def chance_to_differ(first: np.ndarray, second: np.ndarray, odds: float) -> np.ndarray:
    """That two samples' counts (…, outcome) come from different distributions, given prior `odds`.

    The Bayes factor is that of one outcome having a new share, with uniform priors, averaged over
    the outcomes by how common they are.
    """

    def evidence(counts: np.ndarray) -> np.ndarray:
        return betaln(counts + 1, counts.sum(-1, keepdims=True) - counts + 1)

    factors = evidence(first) + evidence(second) - evidence(first + second)
    return expit(logsumexp(factors, axis=-1, b=normalise(first + second)) + np.log(odds))
