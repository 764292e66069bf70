"""Where the responses that end in a behaviour commit to it.

On them its chance rises from its start to 1. The commitment is the mean place of that rise, each
step weighted by its size. That is the area above the curve, divided by the whole rise.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from fpa_bayes.analysis.groups.counting import ALONG, SO_FAR, Followed, pooled
from fpa_bayes.analysis.groups.pairing import by_question
from fpa_bayes.analysis.groups.pooling import Estimate
from fpa_bayes.data.keys import Key

# A behaviour that is this likely before the response begins has no rise left to place.
LIKELY = 0.9
# A curve that first falls by this much has its rise counted from the level before that rise.
_FALL = 0.1


@dataclass(frozen=True)
class Commitment:
    """Of the paths that end in the behaviour. The arrays are by question, as means so far."""

    so_far: Sequence[Estimate]  # as it is, and at the least and the most
    fitted: np.ndarray  # (question, progress)
    weight: np.ndarray  # (question): the share of its paths that these are
    paths: int
    curve: np.ndarray  # (progress): their mean curve

    @classmethod
    def of(cls, paths: Mapping[Key, Followed]) -> Self:
        """Some must end in the behaviour."""
        questions = [own for own in by_question(paths).values() if any(p.shows for p in own)]
        showing = [[each for each in own if each.shows] for own in questions]
        sides = [pooled(showing, side) for side in range(3)]
        weight = np.array([np.mean([each.shows for each in own]) for own in questions])
        return cls(
            [each.columns(SO_FAR) for each in sides],
            np.array([np.mean([p.counted.fitted_so_far for p in own], 0) for own in showing]),
            weight,
            sum(map(len, showing)),
            np.average(sides[0].values[:, ALONG], 0, weight),
        )

    @property
    def is_from_the_start(self) -> bool:
        return bool(np.average(self.so_far[0].values[:, self._low], 0, self.weight) >= LIKELY)

    @property
    def _low(self) -> int:
        """The column from whose level the rise is counted. Fits decide it, being less noisy."""
        mean = np.average(self.fitted, 0, self.weight)
        return int(mean.argmin()) if mean[0] - mean.min() > _FALL else 0

    def place(self, side: int = 0) -> Estimate:
        """The ratio, with each question's influence on it as that question's value."""
        whole = self.so_far[side].columns([-1])
        start = self.so_far[-side % 3].columns([self._low])
        weight = self.weight[:, None] / self.weight.mean()
        area, rise = weight * (1 - whole.values), weight * (1 - start.values)
        mean_rise = max(rise.mean(), 1 - LIKELY)
        ratio = area.mean() / mean_rise
        # The jackknife, in which a question with much of the rise counts for more.
        others = np.maximum((rise.sum() - rise) / max(len(rise) - 1, 1), 1 - LIKELY)
        influence = (area - ratio * rise) / others
        values = ratio + influence - influence.mean()
        drawn = (area.mean() - whole.doubt) / np.maximum(mean_rise - start.doubt, 1e-3)
        evenness = min(mean_rise**2 / max((rise**2).mean(), 1e-12), 1)
        return Estimate(values, whole.sizes, drawn - ratio, np.array([-np.inf, np.inf]), evenness)

    def figures(self, level: float, side: int = 0) -> np.ndarray:
        if self.is_from_the_start:
            least = self.so_far[side].columns([self._low]).figures(level)[1, 0]
            return np.array([0.0, 0.0, float(least < LIKELY)])
        return self.place(side).figures(level)[:, 0].clip(0, 1)

    def less(self, other: Self, paired: bool, level: float, side: int = 0) -> np.ndarray:
        return self.place(side).less(other.place(-side % 3), paired, level)[:, 0].clip(-1, 1)
