"""Where the curve jumps: among which steps each jump lies, and the table of them."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr

from fpa_bayes.analysis.curve import REACH, Curve
from fpa_bayes.analysis.forks.attribution import is_early, room_to_move
from fpa_bayes.analysis.forks.branches import REST_NAME, alternative_table
from fpa_bayes.analysis.forks.distance import gain_in
from fpa_bayes.data.coverage import missing_mass
from fpa_bayes.data.response import text_between
from fpa_bayes.inference.result import interval
from fpa_bayes.inference.trees import for_each_question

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
    "change": float,
    "kind": object,
    "sentence": int,
    "sentence_text": object,
}
# A jump whose place is in doubt may be spread over this many steps, or gaps between samples.
WIDEST_SPAN, _WIDEST_IN_GAPS = 16, 3


@for_each_question
def forks(
    fit: xr.DataTree,
    min_size: float | None = None,
    min_probability: float | None = None,
    *,
    level: float | None = None,
    by: str | None = None,
) -> pd.DataFrame:
    """Find the places where the curve jumps.

    Parameters
    ----------
    fit : DataTree
        One fit, or a tree of them.
    min_size : float, optional
        The least jump that counts. For labels it is a total variation distance, by default 0.1.
        For a number it is in that number's unit, by default a tenth of its range or, if it has
        none, a fifth of the rollouts' standard deviation.
    min_probability : float, optional
        How sure the fit must be that the jump is so large, by default 0.9. A fit from a folder of
        results has, as its defaults, the two values with which that folder was written.
    level : float, optional
        The level of the intervals, by default the fit's own.
    by : {"sentence"}, optional
        Take whole sentences as the steps, in a fit on tokens.

    Returns
    -------
    DataFrame
        A row for each fork, largest first. `position` is its likeliest place, and `probability`
        is that it lies from `span_start` to `span_end`. `kind` says whether the answer changed, or
        only how often there was none. `attrs["measured"]` has the stretches that were searched.
        If some outcomes are unknown, `worst_size_low` and `worst_size_high` allow for them.

    Examples
    --------
    >>> fpa.forks(fpa.fit(fpa.simulate(positions=20)[0]))
    """
    curve = Curve.of(fit, level, min_size, min_probability)
    return fork_table(curve.by(by), alternative_table(curve))


def fork_table(curve: Curve, others: pd.DataFrame) -> pd.DataFrame:
    spans = list(SpanSearch(curve).spans())
    rows = [_fork(curve, others, *span) for span in spans]
    table = pd.DataFrame(rows, columns=list(COLUMNS)).astype(COLUMNS)
    if worst := curve.worst:
        ends = [worst.largest_step(start, end).limits(curve.level) for _, start, end in spans]
        table["worst_size_low"], table["worst_size_high"] = np.reshape(ends, (-1, 2)).T
    table.attrs["measured"] = curve.coverage.spans
    return table.sort_values("size", ascending=False, kind="stable", ignore_index=True)


def _fork(curve: Curve, others: pd.DataFrame, peak: int, start: int, end: int) -> tuple:
    data, positions = curve.data, curve.positions
    size, change = curve.steps[:, start:end].max(1), curve.change(start, end).mean(0)
    first, last = int(positions[start]), int(positions[end]) - 1
    loser, gainer = curve.kind.directions[[change.argmin(), change.argmax()]]
    sentence = int(np.searchsorted(curve.sentences, peak, side="right"))
    edges = np.append(positions[curve.sentences], curve.ends[-1])
    return (
        positions[peak],
        curve.base_texts[peak] or text_between(data, positions[peak], positions[peak] + 1),
        first,
        last,
        text_between(data, first, last + 1),
        curve.jumps[:, start:end].any(1).mean(),
        size.mean(),
        *interval(size, curve.level),
        loser,
        gainer,
        *(
            _best_alternative(others, first, last, gainer, curve.min_size)
            or _unrecorded_tokens(curve, peak, loser)
        ),
        curve.kind.net(change),
        *curve.kinds(np.array([start]), np.array([end])),
        curve.numbered(int(positions[peak])) if curve.unit.is_numbered else sentence,
        text_between(data, edges[sentence - 1], edges[sentence]),
    )


def _best_alternative(
    others: pd.DataFrame, first: int, last: int, gainer: str, min_size: float
) -> tuple | None:
    # An alternative explains a jump only if it leads away from the outcome that gains by it.
    fits = others["position"].between(first, last) & ~others["is_forced"]
    fits &= (others["effect"] > min_size) & (others["to_outcome"] != gainer)
    if not fits.any():
        return None
    best = others.loc[(others["effect"] * others["token_prob"].fillna(1))[fits].idxmax()]
    return best["token"], best["position"], best["token_prob"], best["to_outcome"]


def _unrecorded_tokens(curve: Curve, row: int, loser: str) -> tuple:
    """What is left to explain a single token's jump, if they have the probability for it."""
    mass, position = missing_mass(curve.data)[row], curve.positions[row]
    if curve.ends[row] == position + 1 and mass > curve.kind.mass_to_explain(curve.mean_steps[row]):
        return REST_NAME, position, mass, loser
    return None, None, np.nan, None


class SpanSearch:
    """Finds the shortest runs of steps that probably hold a jump. Step i leaves row i."""

    def __init__(self, curve: Curve) -> None:
        self.curve, self.jumps, self.sampled = curve, curve.jumps, curve.sampled
        self.min_size, self.min_probability = curve.min_size, curve.min_probability
        self.mean, self.chance = curve.mean, self.jumps.mean(0)
        self.taken = np.zeros(len(self.chance), bool)
        gap = np.median(np.diff(self.sampled)) if len(self.sampled) > 1 else 1
        self.widest = max(WIDEST_SPAN, int(_WIDEST_IN_GAPS * gap))

    def spans(self) -> Iterator[tuple[int, int, int]]:
        """Each fork's most likely step, and its range of steps."""
        found = []
        for peak in np.argsort(-self.chance, kind="stable"):
            if self.chance[peak] < self.min_probability / WIDEST_SPAN:
                break
            if not self.taken[peak] and (span := self._shortest(int(peak))):
                self.taken[slice(*span)] = True
                found.append(span)
        if not found:
            return
        causes = self._causes()
        likely = np.bincount(causes, self.chance, len(causes)) + 1e-6 * room_to_move(
            self.curve.data
        )
        for start, end in found:
            start, end = self._as_sampled(*self._free(start, end, start, causes[end - 1] + 1))
            yield start + int((likely + self.curve.can_jump * 2)[start:end].argmax()), start, end

    def _causes(self) -> np.ndarray:
        """For each step, the step whose token it is owed to."""
        branches, base_mean = self.curve.branches, self.mean.copy()
        if (np.diff(self.curve.positions) == 1).any():
            bases = np.unique(branches.base)
            base_mean[branches.row[bases]] = branches.draws.mean(0)[bases]
        steps = np.arange(len(self.chance))
        return np.minimum(steps + is_early(self.curve.data, self.mean, base_mean), steps[-1])

    def _shortest(self, peak: int) -> tuple[int, int] | None:
        if self.chance[peak] >= self.min_probability:
            return peak, peak + 1
        first, last = self._free(peak, peak + 1, peak + 1 - self.widest, peak + self.widest)
        before, after = self.mean[first : peak + 1, None], self.mean[peak + 1 : last + 1]
        if self.curve.kind.distance(before, after).max() <= self.min_size:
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
        gained = gain_in(self.curve.change(start, end))
        return bool((gained > self.min_size).mean() >= self.min_probability)

    def _as_sampled(self, start: int, end: int) -> tuple[int, int]:
        """Widen to the sampled positions around, less the tokens at the ends that cannot matter.

        If none of its tokens can, widen to the nearest that can.
        """
        before, after = self.sampled[self.sampled <= start], self.sampled[self.sampled >= end]
        wider = (before[-1] if len(before) else start, after[0] if len(after) else end)
        for reach in range(REACH + 1):
            first, last = self._free(start, end, wider[0] - reach, wider[1] + reach)
            if len(possible := first + np.flatnonzero(self.curve.can_jump[first:last])):
                break
        else:
            return start, end
        self.taken[first:last] = True
        low, high = int(possible[0]), int(possible[-1]) + 1
        if self.jumps[:, low:high].any(1).mean() >= self.min_probability:
            return low, high
        return min(low, start), max(high, end)

    def _free(self, start: int, end: int, first: int, last: int) -> tuple[int, int]:
        """Grow a range towards `first` and `last`, up to the steps of other forks."""
        while start > max(first, 0) and not self.taken[start - 1]:
            start -= 1
        while end < min(last, len(self.taken)) and not self.taken[end]:
            end += 1
        return start, end
