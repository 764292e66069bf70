"""A numeric outcome by branch, and how much single rollouts scatter along the path."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from scipy.ndimage import gaussian_filter1d, median_filter

from fpa_bayes.data.named_outcomes import outcome_info
from fpa_bayes.data.response import unit_of
from fpa_bayes.data.rollouts import rollouts_of
from fpa_bayes.data.schema import base_slots, branch_weights, has_branch_probs
from fpa_bayes.errors import FpaError

# Degrees of freedom on each side of a local variance, for Gaussian values; more for heavy tails.
_REACH = 20.0
# How many rollouts the local variance counts for, beside those of an alternative itself.
_TRUST = 5.0
# No stretch is taken to be free of noise: its variance is at least this share of the whole.
_LEAST_VARIANCE = 1e-4
_OUTLIER = 3.0  # standard deviations
# So many rollouts are added on the side of the rare values, as Jeffreys' prior adds to a share.
_UNSEEN = 0.5
# With this many values, no mean lies beyond the least or the greatest of them.
_ENOUGH_FOR_BOUNDS = 50


@dataclass(frozen=True)
class Values:
    """Means and variances are of (value − `centre`) / `spread`."""

    centre: float
    spread: float
    bounds: tuple[float, float]  # of the mean, in the outcome's own unit
    base_slot: np.ndarray  # (position)
    rollouts: np.ndarray  # (position, branch): those that have a number
    mean: np.ndarray  # (position, branch)
    squares: np.ndarray  # (position, branch): summed squared distances from `mean`
    local_variance: np.ndarray  # (position): of one rollout

    @classmethod
    def of(cls, data: xr.Dataset) -> "Values":
        """Without branch probabilities, a position's branches in the curve count as its base."""
        table, in_curve = rollouts_of(data), branch_weights(data) > 0
        table = table.take(~np.isnan(table.extras["value"]))
        table = table.take(np.lexsort((table.slot, table.row)))
        row, slot, value = table.row, table.slot, table.extras["value"]
        counted = in_curve[row, slot]
        if counted.sum() < 2:
            raise FpaError("fewer than two rollouts have a number, so there is nothing to fit")
        base_slot = base_slots(data)
        if not has_branch_probs(data):
            slot = np.where(counted, base_slot[row], slot)
        low, high = outcome_info(data).bounds
        if np.isin(value, (0, 1)).all():
            low, high = 0 if low is None else low, 1 if high is None else high
        scale = np.array([] if low is None or high is None else [low, high], float)
        centre, spread = value[counted].mean(), value[counted].std()
        if not np.ptp(value[counted]):
            far = np.abs(scale - centre).max(initial=0)
            spread = far / np.sqrt(counted.sum()) if far else 1e-6 * (abs(centre) or 1)
        elif len(value) >= _ENOUGH_FOR_BOUNDS:
            low, high = value.min() if low is None else low, value.max() if high is None else high
        bounds = (-np.inf if low is None else low, np.inf if high is None else high)
        value = (value - centre) / spread
        local, reach = _local_variance(row[counted], slot[counted], value[counted], len(in_curve))
        if unit_of(data).is_episode:
            local = np.maximum(local, _own_variance(row[counted], value[counted], len(local)))
        is_base = slot == base_slot[row]
        if is_base.any():
            base, at, share = value[is_base], row[is_base], 1 / counted.sum()
            value[is_base] = _with_outliers_spread(base, local[at], reach)
            unseen, least = _unseen(base, (scale - centre) / spread, reach, share)
            unseen, least = (_by_row(at, each, len(local)) for each in (unseen, least))
            value += _UNSEEN * share * unseen[row]
            local = np.maximum(local + _UNSEEN * share * unseen**2, least)

        def summed(each: np.ndarray | None) -> np.ndarray:
            cells = row * in_curve.shape[1] + slot
            return np.bincount(cells, each, in_curve.size).reshape(in_curve.shape)

        rollouts = summed(None)
        mean = summed(value) / np.maximum(rollouts, 1)
        squares = summed((value - mean[row, slot]) ** 2)
        return cls(float(centre), float(spread), bounds, base_slot, rollouts, mean, squares, local)

    def in_unit(self, standardised: Any) -> Any:
        """For arrays or tensors."""
        return (self.centre + self.spread * standardised).clip(*self.bounds)

    @property
    def variance(self) -> np.ndarray:
        """(position, branch): of one rollout. An alternative's leans towards its own scatter."""
        freedom = np.maximum(self.rollouts - 1, 0)
        variance = (_TRUST * self.local_variance[:, None] + self.squares) / (_TRUST + freedom)
        # Weighting the base branches by their own scatter would pull a skewed mean to its mode.
        variance[np.arange(len(variance)), self.base_slot] = self.local_variance
        return variance


def _local_variance(
    row: np.ndarray, slot: np.ndarray, value: np.ndarray, rows: int
) -> tuple[np.ndarray, float]:
    """A moving average of squared residuals. A lone rollout is compared with the one before it."""
    _, cell, size = np.unique(
        row * (slot.max() + 1) + slot, return_inverse=True, return_counts=True
    )
    residual = value - (np.bincount(cell, value) / size)[cell]
    squares = residual**2 * (size / np.maximum(size - 1, 1))[cell]
    used = size[cell] > 1
    lone = ~np.isin(row, row[used]) & (np.arange(len(row)) > 0)
    squares[lone], used = np.diff(value, prepend=0)[lone] ** 2 / 2, used | lone
    if not squares[used].any():
        return np.ones(rows), _REACH
    row, squares = row[used], squares[used]
    rough = gaussian_filter1d(squares, 5 * _REACH) + _LEAST_VARIANCE
    kurtosis = np.mean((squares / rough) ** 2)
    reach = _REACH * float(np.clip((kurtosis - 1) / 2, 1, 50))
    smooth = gaussian_filter1d(squares, reach)
    local = _by_row(row, smooth, rows)
    # Few residuals can all be small by chance, so a share of the whole variance is added.
    return local + max(1 / len(squares) ** 1.5, _LEAST_VARIANCE), reach


def _by_row(row: np.ndarray, values: np.ndarray, rows: int) -> np.ndarray:
    sampled, place, number = np.unique(row, return_inverse=True, return_counts=True)
    return np.interp(np.arange(rows), sampled, np.bincount(place, values) / number)


def _unseen(
    value: np.ndarray, scale: np.ndarray, reach: float, share: float
) -> tuple[np.ndarray, np.ndarray]:
    """Beside values in path order: where a further one would lie, and the least variance there.

    A sample that happens to lack the rare values of one side has both a mean and a variance that
    are too small, so the truth lies on that side far more often than on the other. The further
    value lies E r³ / E r² away, for the residuals r nearby: nowhere for symmetric values, and at 1
    for a rare 1 among 0s. On a known `scale`, this `share` of the values may lie at its far end.
    """
    usual = median_filter(value, 7, mode="mirror")
    second, third = (gaussian_filter1d((value - usual) ** power, reach) for power in (2, 3))
    far = np.zeros(len(value))
    if len(scale):
        far = np.where(usual < scale.mean(), scale[1], scale[0]) - usual
    return (third + share * far**3) / (second + share * far**2 + 1e-12), share * far**2


def _own_variance(row: np.ndarray, value: np.ndarray, rows: int) -> np.ndarray:
    """One turn can end all doubt, so the turns after it say little of the scatter before it."""
    count = np.bincount(row, minlength=rows)
    mean = np.bincount(row, value, rows) / np.maximum(count, 1)
    return (np.bincount(row, (value - mean[row]) ** 2, rows) + _TRUST) / (count - 1 + _TRUST)


def _with_outliers_spread(value: np.ndarray, variance: np.ndarray, reach: float) -> np.ndarray:
    """Values in path order, with what each has past a limit shared among its neighbours.

    A rare, huge value belongs in the mean, but left in its place it would look like a fork.
    """
    if not len(value):
        return value
    residual = value - median_filter(value, 7, mode="mirror")
    limit = _OUTLIER * np.sqrt(variance)
    excess = residual - np.clip(residual, -limit, limit)
    return value - excess + gaussian_filter1d(excess, reach)
