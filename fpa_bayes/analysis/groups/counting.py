"""One base path's part in a claim: a behaviour's chance along it, counted from its rollouts.

A fit leans towards its prior and towards neighbouring positions. That helps one curve, but every
question leans the same way, so the mean of fifty fits is wrong by more than its interval. A count
is noisier and has no such bias. A question that stands alone is read from its fit.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from zlib import crc32

import numpy as np
import xarray as xr

from fpa_bayes.analysis.curve import Curve
from fpa_bayes.analysis.groups.behaviour import Behaviour, Labelling
from fpa_bayes.analysis.groups.correcting import Correction
from fpa_bayes.analysis.groups.digests import PROGRESS, is_whole, rows_along
from fpa_bayes.analysis.groups.pairing import Origin
from fpa_bayes.analysis.groups.pooling import Estimate
from fpa_bayes.data.coverage import missing_mass
from fpa_bayes.data.non_answers import UNKNOWN
from fpa_bayes.data.response import has_base_path
from fpa_bayes.data.schema import base_slots, branch_weights, has_branch_probs, is_mixture
from fpa_bayes.data.weights import normalise

# An estimate's columns: the chance at each PROGRESS, and its mean from the start to there.
ALONG, SO_FAR = slice(len(PROGRESS)), slice(len(PROGRESS), None)
# A fit's curve is moved to agree with the counts within this share of the response, either side.
_WINDOW = 0.025
# Later rollouts stand for an earlier branch until about this much probability has gone unsampled.
_UNSAMPLED = 0.02

# As it is, and where the unknown outcomes make it least and most.
type Sides = tuple[Estimate, Estimate, Estimate]


@dataclass(frozen=True)
class Counted:
    sides: Sides
    fitted_so_far: np.ndarray  # (progress)
    residual: np.ndarray  # (progress): the estimate less the fit, or 0 at the start
    begins: float | None  # the share of the response before its first rollouts, unless a gap
    has_path: bool
    is_whole: bool
    has_worst_case: bool
    from_fit: float  # the weight, in its rate, of branches that have no rollouts to count
    origin: Origin


@dataclass(frozen=True)
class Followed:
    """A behaviour along one base path. The fit is not kept, since thousands may be read."""

    behaviour: Behaviour
    labelling: Labelling
    load: Callable[[], xr.DataTree]

    @property
    def shows(self) -> bool:
        """Whether the base path itself ends in the behaviour."""
        return self.behaviour.includes(self.labelling.ending, self.labelling)

    @cached_property
    def counted(self) -> Counted:
        curve = Curve.of(self.load())
        labels, data = self._labels(curve), _without_searched(curve.data)
        corrected, plain = Correction.of(curve, labels), replace(curve, data=data)
        value, size, guessed = unbiased(data, *plain.kind.sums(labels), corrected.expected)
        value, mean = corrected(value, corrected.checked), corrected.fitted
        pairs = [(value, mean)] * 3
        if curve.worst:
            counts = data["counts"].to_numpy()
            unknown = counts @ np.isin(data["outcome"], list(UNKNOWN))
            fitted = curve.worst.share.mean(0)
            share = unbiased(data, counts.sum(-1), unknown, fitted)[0]
            ends = [self._extremes(curve, *each) for each in ((value, share), (mean, fitted))]
            pairs[1:] = zip(*ends, strict=True)
        first, doubt = np.argmax(size > 0), _columns(curve, corrected.doubt).astype(np.float32)
        limits = np.array(curve.kind.limits)
        if np.isfinite(limits).all():
            limits = np.array([corrected(each, each)[first] for each in limits])
        held = plain.counts.sum(1)
        own, least, most = (
            Estimate(*_smoothed(curve, *pair, size, held, corrected.worth, limits), doubt, limits)
            for pair in pairs
        )
        rows = rows_along(curve.positions / curve.coverage.length)
        begins = curve.positions[first] / curve.coverage.length
        is_open = any(start == 0 for start, _ in curve.coverage.gaps)
        return Counted(
            (own, least, most),
            _so_far(curve, mean),
            (own.values[0, ALONG] - mean[rows]) * (rows > first),
            None if is_open else float(begins),
            has_base_path(data),
            is_whole(curve),
            bool(curve.worst),
            float(guessed[first]),
            Origin.of(data),
        )

    @cached_property
    def fitted(self) -> Sides:
        curve = Curve.of(self.load())
        draws = curve.draws @ np.isin(curve.outcomes, labels := self._labels(curve)).astype(float)
        if not labels:
            # Jeffreys' posterior, since a fit has no chance for a label that it never met.
            seen = curve.counts.sum(1)[curve.sampled[0]]
            draws += curve.rng().beta(0.5, seen + 0.5, (len(draws), 1))
        ends = self._extremes(curve, draws, curve.worst.share) if curve.worst else (draws, draws)
        # Fits with one seed have correlated draws, which would cancel in a difference. Paths that
        # share their start have the same draws there, and so stay in line, as corrected fits must.
        order = np.random.default_rng(crc32(draws[:, 0].tobytes())).permutation(len(draws))
        order = np.sort(order) if self.labelling.is_checked else order
        own, least, most = (_of_draws(curve, each[order]) for each in (draws, *ends))
        return own, least, most

    def _labels(self, curve: Curve) -> list[str]:
        return [each for each in curve.outcomes if self.behaviour.includes(each, self.labelling)]

    def _extremes(self, curve: Curve, values: np.ndarray, unknown: np.ndarray) -> list[np.ndarray]:
        ends = curve.kind.extremes(values, unknown, self.behaviour.name)
        return [ends.least, ends.most]


def pooled(questions: Collection[Sequence[Followed]], side: int = 0) -> Estimate:
    """Each question counts once, as the mean of its paths."""
    is_alone = len(questions) == 1
    sides = [[p.fitted if is_alone else p.counted.sides for p in own] for own in questions]
    return Estimate.stacked([Estimate.stacked([p[side] for p in own]).as_one for own in sides])


def noise_along(questions: Collection[Sequence[Followed]]) -> np.ndarray:
    """(progress): the part of the mean curve's distance from the fits that is taken for noise.

    It is all of it, unless the questions differ from their fits alike (James and Stein's rule).
    """
    if len(questions) == 1:
        return np.zeros(len(PROGRESS))
    each = np.array([np.mean([p.counted.residual for p in own], 0) for own in questions])
    mean, noise = each.mean(0), each.var(0, ddof=1).sum() / len(each)
    return mean * min(noise / max(mean @ mean, 1e-12), 1)


def _without_searched(data: xr.Dataset) -> xr.Dataset:
    """A search stops when it finds its outcome, so its later samples overstate that one's share."""
    sums = [name for name in ("counts", "value_sum") if f"searched_{name}" in data]
    return data.assign({name: data[name] - data[f"searched_{name}"] for name in sums})


def unbiased(
    data: xr.Dataset, rollouts: np.ndarray, total: np.ndarray, otherwise: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """At each position: the mean of its rollouts, how many that is worth, and the share guessed.

    `rollouts` and their `total` are by branch. Where the base token leads straight to the next
    position, that position's rollouts are the base branch's too. No weight depends on an outcome.
    A branch or position without any takes the guess `otherwise`.
    """
    weight, rows, base = branch_weights(data), np.arange(len(rollouts)), base_slots(data)
    rollouts, total = (np.where(weight > 0, each, 0.0) for each in (rollouts, total))
    share, planned = weight, rollouts
    if is_mixture(data):
        # A branch's number of rollouts is luck, and that luck goes with the outcome.
        share = np.where(rollouts.any(1, keepdims=True), normalise(rollouts), weight)
        planned = weight * rollouts.sum(1, keepdims=True)
    means = np.where(rollouts > 0, total / np.maximum(rollouts, 1), otherwise[:, None])
    noise = weight**2 / np.where(planned > 0, planned, 1)
    is_other = np.arange(weight.shape[1]) != base[:, None]
    others, others_noise = (share * means * is_other).sum(1), (noise * is_other).sum(1)
    is_next = (np.diff(data["position"]) == 1) & has_branch_probs(data)
    passed = np.append(is_next * np.exp(-missing_mass(data)[1:] / _UNSAMPLED), 0)

    value, size = np.append(otherwise, 0.0), np.zeros(len(rows) + 1)
    guessed, others_guessed = np.ones(len(rows) + 1), (share * (rollouts == 0) * is_other).sum(1)
    for row, slot in zip(rows[::-1], base[::-1], strict=True):
        later = passed[row] * size[row + 1]
        if not (later or rollouts[row].any()):
            continue
        known, worth = rollouts[row, slot] + later, planned[row, slot] + later
        own = (total[row, slot] + later * value[row + 1]) / known if known else otherwise[row]
        value[row] = others[row] + share[row, slot] * own
        size[row] = 1 / (others_noise[row] + weight[row, slot] ** 2 / (worth or 1))
        own_guessed = later * guessed[row + 1] / known if known else 1
        guessed[row] = others_guessed[row] + share[row, slot] * own_guessed
    return value[:-1], size[:-1], guessed[:-1]


def _smoothed(
    curve: Curve,
    value: np.ndarray,
    fitted: np.ndarray,
    size: np.ndarray,
    held: np.ndarray,
    worth: np.ndarray,
    limits: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """An estimate's values and sizes. At the start the window is shut, and the count stands.

    Of the rollouts `held` at each position, the sizes take in only those that the values rest on.
    """
    progress, first = curve.positions / curve.coverage.length, np.argmax(size > 0)
    rows = np.maximum(rows_along(progress), first)
    is_near = np.abs(progress - progress[rows, None]) <= np.minimum(PROGRESS, _WINDOW)[:, None]
    weight = is_near * size * worth
    along = np.clip(fitted[rows] + normalise(weight) @ (value - fitted), *limits)
    so_far = np.append(along[0], _so_far(curve, value)[1:])
    sizes = np.maximum(np.maximum(weight.max(1), is_near @ (worth * held) * (PROGRESS > 0)), 1)
    return np.append(along, so_far)[None], np.append(sizes, sizes)[None]


def _so_far(curve: Curve, values: np.ndarray) -> np.ndarray:
    """(…, progress): the mean up to there of `values` (…, position), each held until the next."""
    edges = np.append(0, curve.positions[1:] / curve.coverage.length)
    rows = rows_along(edges)
    areas = np.cumsum(values[..., :-1] * np.diff(edges), axis=-1)
    before = np.concatenate([0 * values[..., :1], areas], axis=-1)[..., rows]
    area = before + values[..., rows] * (PROGRESS - edges[rows])
    return np.concatenate([values[..., :1], area[..., 1:] / PROGRESS[1:]], axis=-1)


def _columns(curve: Curve, draws: np.ndarray) -> np.ndarray:
    rows = rows_along(curve.positions / curve.coverage.length)
    return np.hstack([draws[:, rows], _so_far(curve, draws)])


def _of_draws(curve: Curve, draws: np.ndarray) -> Estimate:
    columns = _columns(curve, draws)
    mean = columns.mean(0, keepdims=True)
    return Estimate(mean, np.ones_like(mean), columns - mean, np.array(curve.kind.limits))
