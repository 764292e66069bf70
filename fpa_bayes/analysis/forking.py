"""Where the curve jumps."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr

from fpa_bayes.analysis.branches import alternative_table
from fpa_bayes.analysis.curve import MIN_PROBABILITY, Curve
from fpa_bayes.data.response import text_between
from fpa_bayes.data.schema import base_slots, has_branch_probs
from fpa_bayes.data.weights import tvd
from fpa_bayes.inference.result import interval

COLUMNS = {
    "position": int,
    "token": object,
    "span_start": int,
    "span_end": int,
    "text": object,
    "probability": float,
    "size": float,
    "size_low": float,
    "size_high": float,
    "from_outcome": object,
    "to_outcome": object,
    "alternative": object,
    "alternative_position": "Int64",
    "alternative_prob": float,
    "alternative_outcome": object,
}
# A jump whose place is in doubt may be spread over this many steps, or gaps between samples.
_WIDEST_SPAN, _WIDEST_IN_GAPS = 16, 3


def forks(
    fit: xr.DataTree,
    min_size: float | None = None,
    min_probability: float = MIN_PROBABILITY,
    *,
    level: float | None = None,
) -> pd.DataFrame:
    """Find the places where the curve jumps.

    Parameters
    ----------
    fit : DataTree
    min_size : float, optional
        The least jump that counts, by default a total variation distance of 0.1.
    min_probability : float
        How sure the fit must be that the jump is so large.
    level : float, optional
        The level of the intervals, by default the fit's own.

    Returns
    -------
    DataFrame
        A row for each fork, largest first. `position` is its likeliest place, and `probability`
        is that it lies from `span_start` to `span_end`.

    Examples
    --------
    >>> fpa.forks(fpa.fit(fpa.simulate(positions=20)[0]))
    """
    curve = Curve.of(fit, level, min_size, min_probability)
    return fork_table(curve, alternative_table(curve))


def fork_table(curve: Curve, others: pd.DataFrame) -> pd.DataFrame:
    rows, positions, outcomes = [], curve.positions, curve.outcomes
    for peak, start, end in _Search(curve).spans():
        size, change = curve.steps[:, start:end].max(1), curve.mean[end] - curve.mean[start]
        first, last = int(positions[start]), int(positions[end]) - 1
        rows.append(
            (
                positions[peak],
                text_between(curve.data, positions[peak], positions[peak] + 1),
                first,
                last,
                text_between(curve.data, first, last + 1),
                (size > curve.min_size).mean(),
                size.mean(),
                *interval(size, curve.level),
                outcomes[change.argmin()],
                outcomes[change.argmax()],
                *_best_alternative(others, first, last, outcomes[change.argmax()], curve.min_size),
            )
        )
    table = pd.DataFrame(rows, columns=list(COLUMNS)).astype(COLUMNS)
    return table.sort_values("size", ascending=False, kind="stable", ignore_index=True)


def _best_alternative(
    others: pd.DataFrame, first: int, last: int, gainer: str, min_size: float
) -> tuple[object, ...]:
    # An alternative explains a jump only if it leads away from the outcome that gains by it.
    fits = others["position"].between(first, last) & ~others["is_forced"]
    fits &= (others["effect"] > min_size) & (others["to_outcome"] != gainer)
    if not fits.any():
        return None, None, np.nan, None
    best = others.loc[(others["effect"] * others["token_prob"].fillna(1))[fits].idxmax()]
    return best["token"], best["position"], best["token_prob"], best["to_outcome"]


class _Search:
    """Finds the shortest runs of steps that probably hold a jump. Step i leaves row i."""

    def __init__(self, curve: Curve) -> None:
        data, self.curve, self.mean = curve.data, curve.draws, curve.mean
        self.min_size, self.min_probability = curve.min_size, curve.min_probability
        self.jumps = curve.steps > curve.min_size
        self.chance = self.jumps.mean(0)
        self.taken = np.zeros(len(self.chance), bool)
        self.sampled = curve.sampled
        gap = np.median(np.diff(self.sampled)) if len(self.sampled) > 1 else 1
        self.widest = max(_WIDEST_SPAN, int(_WIDEST_IN_GAPS * gap))
        # A single token can move the curve no further than its alternatives have probability.
        base_prob = data["branch_prob"].to_numpy()[np.arange(len(self.mean)), base_slots(data)]
        single = (np.diff(data["position"].to_numpy()) == 1) & has_branch_probs(data)
        self.room = np.where(single, 1 - base_prob[:-1], 1)

    def spans(self) -> Iterator[tuple[int, int, int]]:
        """Each fork's most likely step, and its range of steps."""
        found = []
        for peak in np.argsort(-self.chance, kind="stable"):
            if self.chance[peak] < self.min_probability / _WIDEST_SPAN:
                break
            if not self.taken[peak] and (span := self._shortest(int(peak))):
                self.taken[slice(*span)] = True
                found.append(span)
        for span in found:
            start, end = self._as_sampled(*span)
            likely = (self.chance + 1e-6 * self.room)[start:end] * self._possible(start, end)
            yield start + int(likely.argmax()), start, end

    def _shortest(self, peak: int) -> tuple[int, int] | None:
        if self.chance[peak] >= self.min_probability:
            return peak, peak + 1
        first, last = self._free(peak, peak + 1, peak + 1 - self.widest, peak + self.widest)
        moved = tvd(self.mean[first : peak + 1, None], self.mean[peak + 1 : last + 1])
        if moved.max() <= self.min_size:
            return None
        running = np.pad(self.jumps[:, first:last].cumsum(1, dtype=np.int32), [(0, 0), (1, 0)])
        if running[:, -1].astype(bool).mean() < self.min_probability:
            return None
        for width in range(2, min(self.widest, last - first) + 1):
            starts = np.arange(max(first, peak + 1 - width), min(peak, last - width) + 1)
            chance = (running[:, starts - first + width] > running[:, starts - first]).mean(0)
            start = int(starts[chance.argmax()])
            if chance.max() >= self.min_probability and self._lasts(start, start + width):
                return start, start + width
        return None

    def _lasts(self, start: int, end: int) -> bool:
        """Whether the curve is really elsewhere after the span, and not just noisy inside it."""
        gainers = self.mean[end] > self.mean[start]
        gained = (self.curve[:, end, gainers] - self.curve[:, start, gainers]).sum(1)
        return bool((gained > self.min_size).mean() >= self.min_probability)

    def _as_sampled(self, start: int, end: int) -> tuple[int, int]:
        """Widen to the sampled positions around, less the tokens at the ends that cannot matter."""
        before, after = self.sampled[self.sampled <= start], self.sampled[self.sampled >= end]
        wider = (before[-1] if len(before) else start, after[0] if len(after) else end)
        first, last = self._free(start, end, *wider)
        self.taken[first:last] = True
        possible = first + np.flatnonzero(self._possible(first, last))
        low, high = int(possible[0]), int(possible[-1]) + 1
        if self.jumps[:, low:high].any(1).mean() >= self.min_probability:
            return low, high
        return min(low, start), max(high, end)

    def _possible(self, start: int, end: int) -> np.ndarray:
        possible = self.room[start:end] > self.min_size
        return possible if possible.any() else ~possible

    def _free(self, start: int, end: int, first: int, last: int) -> tuple[int, int]:
        """Grow a range towards `first` and `last`, up to the steps of other forks."""
        while start > max(first, 0) and not self.taken[start - 1]:
            start -= 1
        while end < min(last, len(self.taken)) and not self.taken[end]:
            end += 1
        return start, end
