"""The mean over questions of an unbiased estimate from each, and its interval.

The estimates' spread holds both how questions differ and the noise of their rollouts, so neither
is added again. A share has Wilson's interval, with that spread and Student's t. The difference of
two has Newcombe's, which joins their intervals by their correlation.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import ndtri, stdtrit

from fpa_bayes.inference.result import interval

# A few questions can agree by luck, so half a question with the rollouts' noise is added to them.
_EXTRA = 0.5
_TINY = 1e-12


@dataclass(frozen=True)
class Estimate:
    values: np.ndarray  # (question, column)
    sizes: np.ndarray  # (question, column): how many rollouts each is worth
    doubt: np.ndarray  # (draw, column): draws of the error that the spread does not show
    limits: np.ndarray  # the least and most that a value can be
    evenness: float = 1.0  # of the questions' weights: Kish's effective number, as a share

    @classmethod
    def stacked(cls, parts: Sequence[Self]) -> Self:
        """Their questions together. Draws are averaged in line, so that a shared error stays."""
        values, sizes = (np.vstack([vars(each)[k] for each in parts]) for k in ("values", "sizes"))
        draws = max(len(each.doubt) for each in parts)
        doubt = sum(_repeated(each.doubt, draws) for each in parts) / len(parts)
        return cls(values, sizes, np.asarray(doubt), np.mean([each.limits for each in parts], 0))

    @property
    def as_one(self) -> Self:
        """The paths of one question, as that question."""
        return replace(self, values=self.mean[None], sizes=self.sizes.mean(0, keepdims=True))

    @property
    def mean(self) -> np.ndarray:
        return self.values.mean(0)

    def columns(self, which: Any) -> Self:
        values, sizes, doubt = (each[:, which] for each in (self.values, self.sizes, self.doubt))
        return replace(self, values=values, sizes=sizes, doubt=doubt)

    def figures(self, level: float) -> np.ndarray:
        """(3, column): the mean, low and high."""
        return _figures(self.mean, self._reach(level), self.doubt, level)

    def less(self, other: Self, paired: bool, level: float) -> np.ndarray:
        """The `figures` of a difference. If it is `paired`, both have the same questions."""
        ours, theirs = self._reach(level), other._reach(level)[::-1]
        together, least = np.zeros((2, len(self.mean)))
        if paired and (questions := len(self.values)) > 1:
            together = self._correlation(other)
            # Two lopsided intervals can cancel on one side, far more than the differences do.
            spread = (self.values - other.values).std(0, ddof=1)
            least = ndtri((1 + level) / 2) * spread / np.sqrt(questions)
        reach = np.sqrt(np.maximum(ours**2 + theirs**2 - 2 * together * ours * theirs, least**2))
        draws = max(len(self.doubt), len(other.doubt))
        doubt = _repeated(self.doubt, draws) - _repeated(other.doubt, draws)
        return _figures(self.mean - other.mean, reach, doubt, level)

    @property
    def _room(self) -> np.ndarray:
        """The most variance that values with this mean can have."""
        return np.maximum((self.mean - self.limits[0]) * (self.limits[1] - self.mean), _TINY)

    @property
    def _variance(self) -> np.ndarray:
        own, freedom = self.values.var(0, ddof=1), len(self.values) - 1
        if np.isinf(self.limits).any():
            return own
        noise = self._room * (1 / self.sizes).mean(0)
        return (freedom * np.where(own > _TINY, own, noise) + _EXTRA * noise) / (freedom + _EXTRA)

    def _correlation(self, other: Self) -> np.ndarray:
        products = ((self.values - self.mean) * (other.values - other.mean)).sum(0)
        freedom = len(self.values) - 1 + _EXTRA * np.isfinite(self.limits).all()
        spreads = np.sqrt(self._variance * other._variance)
        return np.clip(products / freedom / np.maximum(spreads, _TINY**2), -1, 1)

    def _reach(self, level: float) -> np.ndarray:
        """(2, column): how far below and above the mean the population's own may lie."""
        if (questions := len(self.values)) == 1:
            return np.zeros((2, len(self.mean)))
        is_share = np.isfinite(self.limits).all()
        t = stdtrit(max(self.evenness * questions - 1, 1) + _EXTRA * is_share, (1 + level) / 2)
        square = t**2 * self._variance / questions
        if not is_share:
            return np.sqrt([square, square])
        pull, half_range = square / self._room, np.ptp(self.limits) / 2
        shift = pull * (self.limits.mean() - self.mean) / (1 + pull)
        half = np.sqrt(square + (pull * half_range) ** 2) / (1 + pull)
        return np.array([half - shift, half + shift])


def _figures(mean: np.ndarray, reach: np.ndarray, doubt: np.ndarray, level: float) -> np.ndarray:
    below, above = np.hypot(reach, (interval(doubt, level) * [[-1], [1]]).clip(0))
    return np.array([mean, mean - below, mean + above])


def _repeated(draws: np.ndarray, number: int) -> np.ndarray:
    return draws[np.arange(number) % len(draws)]
