"""The generative part of `segments`: its priors, and its quick sampler."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fpa_bayes.models.kernels.cuts import redraw_concentration, redraw_cuts

LOG_SD = 1.5
_WARMUP = 200
_SWEEPS_A_DRAW = 2


@dataclass(frozen=True)
class Partition:
    counts: np.ndarray  # (sample, outcome)
    first_ends: np.ndarray  # the segmentation that chains start from

    @cached_property
    def running(self) -> np.ndarray:
        return np.pad(self.counts.cumsum(0, dtype=float), [(1, 0), (0, 0)])

    @property
    def borders(self) -> int:
        return len(self.counts) - 1

    @property
    def log_median(self) -> float:
        return float(np.log(2 / self.counts.shape[1]))

    @property
    def rate_prior(self) -> tuple[float, float]:
        """About two cuts, however long the path, with a long tail."""
        return 1.0, max(self.borders / 2, 1.0)

    @property
    def first_cuts(self) -> np.ndarray:
        return np.isin(np.arange(1, len(self.counts) + 1), self.first_ends)

    def sample(self, draws: int, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        """One chain's cuts (draw, border), concentrations (draw, outcome) and rates (draw)."""
        cuts, kept = self.first_cuts, []
        alpha = rng.lognormal(self.log_median, LOG_SD, self.counts.shape[1])
        for_cuts, against = self.rate_prior
        for sweep in range(-_WARMUP, draws * _SWEEPS_A_DRAW):
            number = cuts.sum() - 1
            rate = rng.beta(for_cuts + number, against + self.borders - number)
            alpha = redraw_concentration(self.running, cuts, alpha, self.log_median, LOG_SD, rng)
            redraw_cuts(self.running, cuts, alpha, rate, rng)
            if sweep >= 0 and sweep % _SWEEPS_A_DRAW == 0:
                kept.append((cuts[:-1].copy(), alpha, rate))
        return tuple(map(np.array, zip(*kept, strict=True)))
