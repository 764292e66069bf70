"""A fitted curve, read once."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import xarray as xr

from fpa_bayes.analysis.branch_draws import BranchDraws
from fpa_bayes.data.curve import counts_of
from fpa_bayes.data.response import response_length
from fpa_bayes.data.weights import tvd
from fpa_bayes.errors import FpaError, require_fraction
from fpa_bayes.inference.result import curve_draws, data_of, interval, level_of, one_fit

MIN_SIZE = 0.1
MIN_PROBABILITY = 0.9


@dataclass(frozen=True)
class Curve:
    """One fit's arrays, with the settings by which it is read."""

    fit: xr.DataTree
    data: xr.Dataset
    draws: np.ndarray  # (draw, position, outcome)
    level: float
    min_size: float
    min_probability: float

    @classmethod
    def of(
        cls,
        fit: xr.DataTree,
        level: float | None = None,
        min_size: float | None = None,
        min_probability: float = MIN_PROBABILITY,
    ) -> Self:
        fit, min_size = one_fit(fit), MIN_SIZE if min_size is None else min_size
        require_fraction("min_size", min_size)
        if not 0 <= min_probability <= 1:
            raise FpaError(f"min_probability is {min_probability!r}; it must lie between 0 and 1")
        level = level_of(fit, level)
        return cls(fit, data_of(fit), curve_draws(fit), level, min_size, min_probability)

    @cached_property
    def positions(self) -> np.ndarray:
        return self.data["position"].to_numpy().astype(np.int64)

    @cached_property
    def ends(self) -> np.ndarray:
        """For each position, where the text that it stands for stops."""
        return np.append(self.positions[1:], response_length(self.data))

    @cached_property
    def outcomes(self) -> list[str]:
        return self.data["outcome"].values.tolist()

    @cached_property
    def sampled(self) -> np.ndarray:
        """The rows that have rollouts."""
        return np.flatnonzero(counts_of(self.data).any("outcome"))

    @cached_property
    def mean(self) -> np.ndarray:
        return self.draws.mean(0, dtype=float)

    @cached_property
    def bounds(self) -> np.ndarray:
        """The ends of the interval: (2, position, outcome)."""
        return interval(self.draws, self.level)

    @cached_property
    def steps(self) -> np.ndarray:
        """The size of the step from each position to the next: (draw, position − 1)."""
        return np.array([tvd(draw[1:], draw[:-1]) for draw in self.draws])

    @cached_property
    def branches(self) -> BranchDraws:
        return BranchDraws.of(self.fit, self.data, self.draws)

    def row(self, position: int) -> int:
        """The row of the last position at or before this one."""
        return int(np.searchsorted(self.positions, position, side="right")) - 1
