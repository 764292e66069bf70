"""How far more rollouts would narrow the effects of sentences, judged from a posterior's draws.

The curve is taken for a normal Markov chain with the draws' own variance at each position, and
their covariance between neighbours. That is the exact covariance of a jump whose place is unsure,
and unlike the draws' whole covariance it has no chance correlations between far positions.
A branch is a regression on the curve at its position and the next.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import solveh_banded

# Of the largest variance, given to every position as its own, since many do not move at all.
_JITTER = 1e-6


@dataclass(frozen=True)
class Branches:
    """Those that can be bought. `noise` is the variance of one rollout."""

    row: np.ndarray
    slot: np.ndarray
    is_base: np.ndarray
    draws: np.ndarray  # (draw, branch)
    noise: np.ndarray


@dataclass(frozen=True)
class Chain:
    """An `Outlook` on some differences along the curve. One more position stands after its last."""

    row: np.ndarray  # (branch)
    slot: np.ndarray
    is_base: np.ndarray
    variance: np.ndarray  # (effect)
    _noise: np.ndarray  # (branch)
    _slopes: np.ndarray  # (2, branch): on its position, and on the next
    _residual: np.ndarray  # (branch)
    _precision: np.ndarray  # (2, position + 1): the diagonal, and the one below it
    _contrasts: np.ndarray  # (position + 1, effect)

    @classmethod
    def of(cls, curve: np.ndarray, branches: Branches, start: np.ndarray, end: np.ndarray) -> Self:
        """Of draws (draw, position). An effect goes from a row in `start` to one in `end`.

        The row after the last is a value that is certain.
        """
        x = np.pad(curve - curve.mean(0, dtype=float), [(0, 0), (0, 1)])
        own, shared = (x**2).mean(0), (x[:, :-1] * x[:, 1:]).mean(0)
        own += _JITTER * (own.max() or 1)
        slope = shared / own[:-1]
        fresh = np.append(own[0], own[1:] - slope * shared)
        diagonal = 1 / fresh + np.append(slope**2 / fresh[1:], 0)
        precision = np.array([diagonal, np.append(-slope / fresh[1:], 0)])

        row, theta = branches.row, branches.draws - branches.draws.mean(0, dtype=float)
        here, there = (theta * x[:, row]).mean(0), (theta * x[:, row + 1]).mean(0)
        on_next = (there - slope[row] * here) / fresh[row + 1]
        slopes = np.array([here / own[row] - slope[row] * on_next, on_next])
        residual = np.maximum((theta**2).mean(0) - slopes[0] * here - on_next * there, 0)

        contrasts, each = np.zeros((len(own), len(start))), np.arange(len(start))
        contrasts[start, each], contrasts[end, each] = -1, 1
        variance = (solveh_banded(precision, contrasts, lower=True) * contrasts).sum(0)
        cells = row, branches.slot, branches.is_base
        return cls(*cells, variance, branches.noise, slopes, residual, precision, contrasts)

    def after(self, extra: np.ndarray, importance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """With `extra` rollouts of each branch: the effects' variance, and each branch's gain."""
        (here, there), row, size = self._slopes, self.row, len(self._contrasts)
        blur = self._noise + extra * self._residual
        weight, precision = extra / blur, self._precision.copy()
        precision[0] += np.bincount(row, weight * here**2, size)
        precision[0] += np.bincount(row + 1, weight * there**2, size)
        precision[1] += np.bincount(row, weight * here * there, size)
        with_curve = solveh_banded(precision, self._contrasts, lower=True, check_finite=False)
        with_branch = here[:, None] * with_curve[row] + there[:, None] * with_curve[row + 1]
        gain = with_branch**2 @ importance * self._noise / blur**2
        return (with_curve * self._contrasts).sum(0), gain
