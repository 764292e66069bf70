"""How long a question's rollouts will be."""

import numpy as np
import xarray as xr
from scipy.special import gammaincc

from fpa_bayes.data.response import CHARACTERS_IN_A_TOKEN, response_length, token_positions, unit_of
from fpa_bayes.data.schema import branch_weights, settings
from fpa_bayes.models.kernels.averages import decayed_sums, mean_gap

# Added to a length, so that ratios between very short ones stay moderate.
OFFSET = 10.0
_REACH_IN_GAPS = 5
# What each guess counts for against the lengths seen, in rollouts.
_POSITION_PRIOR, _BRANCH_PRIOR, _QUESTION_PRIOR, _SPREAD_PRIOR = 1, 2, 2, 6
_USUAL_SPREAD = 0.4


class Lengths:
    """At first the rest of the base path, and then what nearby rollouts took.

    Short rollouts finish first, so those in flight count too, with the length that their age
    suggests. A length is taken to be Gamma-distributed, with a variance of `dispersion` × its mean.
    """

    def __init__(self, data: xr.Dataset, limit: int | None = None) -> None:
        self._positions = token_positions(data).astype(float)
        last = response_length(data) - int(data["position"].values[-1]) - 1
        last /= 1 if unit_of(data) == "token" else CHARACTERS_IN_A_TOKEN
        self._left = self._positions[-1] + last - self._positions + OFFSET
        in_curve = branch_weights(data) > 0
        self._finished = (data["counts"].to_numpy().sum(-1) * in_curve).astype(float)
        self._tokens = (data["generated_tokens"].to_numpy() * in_curve).astype(float)
        self.limit = float(limit or settings(data).get("max_tokens") or np.inf)
        self.expected = np.zeros(in_curve.shape)  # (position, branch)
        self.update(np.empty((3, 0), int))
        mean = self.expected.mean() + OFFSET
        self._squared, self._scale = _SPREAD_PRIOR * np.array([(_USUAL_SPREAD * mean) ** 2, mean])

    @property
    def dispersion(self) -> float:
        return float(self._squared / self._scale)

    def add(self, row: int, slot: int, length: int) -> None:
        expected = self.expected[row, slot]
        self._squared += (length - expected) ** 2
        self._scale += expected + OFFSET
        self._finished[row, slot] += 1
        self._tokens[row, slot] += length

    def update(self, flying: np.ndarray) -> None:
        """`flying` has the rows, slots and ages of the rollouts in flight."""
        row, slot, age = flying
        rollouts = self._finished.copy()
        np.add.at(rollouts, (row, slot), 1)
        by_row = rollouts.sum(1)
        reach = _REACH_IN_GAPS * mean_gap(self._positions[by_row > 0])
        for _ in range(3 if len(age) else 1):
            tokens = self._tokens.copy()
            if len(age):
                np.add.at(tokens, (row, slot), self.given_age(row, slot, age))
            sums = np.column_stack([tokens.sum(1) + OFFSET * by_row, by_row * self._left])
            taken, guessed = sums.sum(0) + _QUESTION_PRIOR * self._left[0]
            near_taken, near_guessed = sum(decayed_sums(self._positions, sums, reach)).T  # type: ignore[union-attr]
            prior = _POSITION_PRIOR * self._left
            ratio = (near_taken + prior * taken / guessed) / (near_guessed + prior)
            at_row = np.clip(ratio * self._left - OFFSET, 0.5, self.limit)[:, None]
            self.expected = (tokens + _BRANCH_PRIOR * at_row) / (rollouts + _BRANCH_PRIOR)

    def given_age(self, row: np.ndarray, slot: np.ndarray, age: np.ndarray) -> np.ndarray:
        """The expected length of rollouts that have lasted `age` steps."""
        mean, scale = self.expected[row, slot], self.dispersion
        lasting = gammaincc(mean / scale, age / scale)
        beyond = mean * gammaincc(mean / scale + 1, age / scale) / np.maximum(lasting, 1e-9)
        return np.minimum(np.where(lasting > 1e-9, beyond, age + scale), self.limit)

    def long(self) -> np.ndarray:
        """(position, branch): a length that few rollouts pass."""
        return np.minimum(self.expected + 2 * np.sqrt(self.dispersion * self.expected), self.limit)
