"""Which sentences can be named for an effect, alone or only together with their neighbours."""

from collections.abc import Iterator

import numpy as np

from fpa_bayes.analysis.curve import Curve
from fpa_bayes.analysis.forks.table import WIDEST_SPAN, SpanSearch


class StretchSearch:
    """Finds the shortest runs of sentences whose joint effect is probably over `min_size`.

    `values` is (draw, sentence + 1), as `along_sentences` gives them. A run is made of *pieces*:
    single sentences, or all those that one fork or one unmeasured gap lies in.
    """

    def __init__(self, curve: Curve, values: np.ndarray) -> None:
        self.curve, self.effects = curve, np.diff(values.mean(0, dtype=float))
        steps = np.array(list(SpanSearch(curve).spans()), int).reshape(-1, 3) - [0, 0, 1]
        self.peaks, firsts, lasts = curve.sentences.searchsorted(steps.T, side="right") - 1
        is_edge = ~np.isnan(values[0])
        for first, last in zip(firsts, lasts, strict=True):
            is_edge[first + 1 : last + 1] = False
        self.edges = np.flatnonzero(is_edge)
        self.values = values[:, self.edges]
        self.mean = self.values.mean(0, dtype=float)
        self.taken = np.zeros(max(len(self.edges) - 1, 0), bool)

    def stretches(self) -> Iterator[tuple[int, int, int]]:
        """Each one's likeliest sentence, and its range of sentences."""
        for width in range(1, min(WIDEST_SPAN, len(self.taken)) + 1):
            # All of one width are taken before any grows, so that none swallows a sure neighbour.
            for pieces in list(self._sure(width)):
                start, stop = self.edges[list(self._grown(*pieces))].tolist()
                yield self._likeliest(start, stop), start, stop

    def _sure(self, width: int) -> Iterator[tuple[int, int]]:
        starts = np.flatnonzero(abs(self.mean[width:] - self.mean[:-width]) > self.curve.min_size)
        chance = self._chance(starts, starts + width)
        for k in np.argsort(-chance, kind="stable"):
            run = slice(starts[k], starts[k] + width)
            if chance[k] >= self.curve.min_probability and not self.taken[run].any():
                self.taken[run] = True
                yield run.start, run.stop

    def _chance(self, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
        """That each run's effect is over `min_size` in its direction."""
        curve, sign = self.curve, np.sign(self.mean[stop] - self.mean[start])
        chance = (sign * (self.values[:, stop] - self.values[:, start]) > curve.min_size).mean(0)
        rows = np.append(curve.sentences, len(curve.positions) - 1)[self.edges]
        is_real = curve.chance_to_differ(rows[start], rows[stop], odds=1 / len(curve.positions))
        # What follows the last position is the response's own outcome, and no estimate.
        return chance * np.where(rows[start] == rows[stop], 1, is_real)

    def _grown(self, start: int, stop: int) -> tuple[int, int]:
        """With each neighbour that the rollouts cannot tell from it."""
        for piece, wider in ((start - 1, (start - 1, stop)), (stop, (start, stop + 1))):
            is_free = 0 <= piece < len(self.taken) and not self.taken[piece]
            if is_free and self._may_share(piece, (start, stop), wider):
                self.taken[piece] = True
                return self._grown(*wider)
        return start, stop

    def _may_share(self, piece: int, run: tuple[int, int], wider: tuple[int, int]) -> bool:
        """Whether a large part of the effect may be its, and the sum is better known with it."""
        own, alone, joint = (
            self.values[:, stop] - self.values[:, start]
            for start, stop in ((piece, piece + 1), run, wider)
        )
        is_large = np.sign(alone.mean()) * own > self.curve.min_size
        return bool(
            is_large.mean() > (1 - self.curve.min_probability) / 2
            and joint.var() < alone.var()
            and self._chance(*np.array(wider)[:, None])[0] >= self.curve.min_probability
        )

    def _likeliest(self, start: int, stop: int) -> int:
        """The one with most of the effect. Where there are forks, it is a fork's own."""
        inside = self.peaks[(start <= self.peaks) & (self.peaks < stop)]
        inside = inside if len(inside) else np.arange(start, stop)
        before, after = self.mean[self.edges.searchsorted([start, stop])]
        shares = np.sign(after - before) * self.effects[inside]
        return int(inside[np.nan_to_num(shares, nan=-np.inf).argmax()])
