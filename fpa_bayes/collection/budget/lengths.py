"""How long a question's rollouts will be."""

import math

import numpy as np
import xarray as xr
from scipy.special import log_ndtr

from fpa_bayes.data.response import response_length, token_positions, unit_of
from fpa_bayes.data.schema import branch_weights, settings
from fpa_bayes.models.averages import decayed_sums, mean_gap

# Added to a length, so that ratios between very short ones stay moderate.
OFFSET = 10.0
_REACH_IN_GAPS = 5
# What each guess counts for against the lengths seen, in rollouts.
_POSITION_PRIOR, _QUESTION_PRIOR, _SPREAD_PRIOR = 1, 1, 8
USUAL_SPREAD = 0.45


class Lengths:
    """At first the rest of the base path, and then what nearby rollouts took.

    Short rollouts finish first, so those in flight count too, with the length that their age
    suggests. Lengths are taken to be log-normal, and no longer than `limit`.
    """

    def __init__(self, data: xr.Dataset, limit: int | None = None) -> None:
        self._positions = token_positions(data).astype(float)
        last: float = response_length(data) - int(data["position"].values[-1]) - 1
        last *= unit_of(data).tokens
        self._left = self._positions[-1] + last - self._positions + OFFSET
        in_curve = branch_weights(data) > 0
        self._finished = (data["counts"].to_numpy().sum(-1) * in_curve).sum(1).astype(float)
        self._tokens = (data["generated_tokens"].to_numpy() * in_curve).sum(1).astype(float)
        self.limit = float(limit or settings(data).get("max_tokens") or np.inf)
        self.expected = self._left  # (position)
        self.spread = USUAL_SPREAD  # the standard deviation of a length's logarithm
        # At each position, the sums of the powers 0, 1 and 2 of the new lengths' logarithms.
        self._log_sums = np.zeros((len(self._left), 3))
        self.update(np.empty(0, np.int64), np.empty(0))

    def add(self, row: int, length: int) -> None:
        log = math.log(length + OFFSET)
        self._log_sums[row] += 1, log, log**2
        self._finished[row] += 1
        self._tokens[row] += length

    def update(self, row: np.ndarray, age: np.ndarray) -> None:
        """Estimate anew, given the rows and ages of the rollouts in flight."""
        rollouts = self._finished + np.bincount(row, minlength=len(self._left))
        reach = _REACH_IN_GAPS * mean_gap(self._positions[rollouts > 0])
        prior = _POSITION_PRIOR * self._left
        for _ in range(3 if len(row) else 1):
            tokens = self._tokens + OFFSET * rollouts
            if len(row):
                tokens += np.bincount(row, self.given_age(row, age), len(tokens))
            sums = np.column_stack([tokens, rollouts * self._left])
            taken, guessed = sums.sum(0) + _QUESTION_PRIOR * self._left[0]
            near = np.add(*decayed_sums(self._positions, sums, reach))
            ratio = (near[:, 0] + prior * taken / guessed) / (near[:, 1] + prior)
            self.expected = np.clip(ratio * self._left - OFFSET, 0.5, self.limit)
        # Long rollouts cost the most, and so count the most.
        weight, (count, total, squares) = self.expected + OFFSET, self._log_sums.T
        squares = squares - 2 * total * np.log(weight) + count * np.log(weight) ** 2
        usual = _SPREAD_PRIOR * (self.early() + OFFSET)
        self.spread = math.sqrt(
            (weight @ squares + usual * USUAL_SPREAD**2) / (weight @ count + usual)
        )

    def to_reserve(self, longest_seen: float) -> float:
        """The length for which a budget must keep room, in case one rollout runs that long."""
        return longest_seen

    def given_age(self, row: np.ndarray, age: np.ndarray) -> np.ndarray:
        """The expected length of rollouts that have lasted `age` ticks."""
        mean, spread = self.expected[row] + OFFSET, self.spread
        z = np.log(mean / (age + OFFSET)) / spread - spread / 2
        longer = np.exp(log_ndtr(z + spread) - log_ndtr(z)) ** (age > 0)
        return np.minimum(mean * longer - OFFSET, self.limit)

    def long(self) -> np.ndarray:
        """(position): a length that few rollouts pass."""
        return np.minimum(self.expected * np.exp(1.5 * self.spread), self.limit)

    def early(self) -> float:
        """The length of a rollout from the first quarter of the path."""
        return float(self.expected[: 1 + len(self.expected) // 4].mean())
