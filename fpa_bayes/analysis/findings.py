"""The numbers that are shown of one fit, each worked out once."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr

from fpa_bayes.analysis.branches import alternatives
from fpa_bayes.analysis.forking import forks, step_sizes
from fpa_bayes.analysis.summaries import curve_summary, curve_table
from fpa_bayes.data.schema import base_slots
from fpa_bayes.inference.checks.table import diagnostics
from fpa_bayes.inference.result import curve_draws, data_of, level_of

MIN_SIZE = 0.1
MIN_PROBABILITY = 0.9


@dataclass(frozen=True)
class Findings:
    fit: xr.DataTree
    level: float
    min_size: float
    min_probability: float

    @classmethod
    def of(
        cls,
        fit: xr.DataTree,
        level: float | None = None,
        min_size: float = MIN_SIZE,
        min_probability: float = MIN_PROBABILITY,
    ) -> "Findings":
        return cls(fit, level_of(fit, level), min_size, min_probability)

    @property
    def model(self) -> str:
        return str(self.fit.attrs["model"])

    @property
    def model_title(self) -> str:
        return "pooled (the paper’s)" if self.model == "pooled" else self.model

    @cached_property
    def data(self) -> xr.Dataset:
        return data_of(self.fit)

    @cached_property
    def positions(self) -> np.ndarray:
        return self.data["position"].to_numpy().astype(np.int64)

    @cached_property
    def outcomes(self) -> list[str]:
        return self.data["outcome"].values.tolist()

    @cached_property
    def curve(self) -> xr.Dataset:
        return curve_summary(self.fit, level=self.level, min_size=self.min_size)

    @cached_property
    def curve_table(self) -> pd.DataFrame:
        return curve_table(self.fit, level=self.level, min_size=self.min_size)

    @cached_property
    def forks(self) -> pd.DataFrame:
        return forks(self.fit, self.min_size, self.min_probability, level=self.level)

    @cached_property
    def alternatives(self) -> pd.DataFrame:
        return alternatives(self.fit, min_size=self.min_size, level=self.level)

    @cached_property
    def decisive_alternatives(self) -> pd.DataFrame:
        """Those that probably change the answer, whether or not they move the curve."""
        return self.alternatives[self.alternatives["probability"] >= self.min_probability]

    @cached_property
    def checks(self) -> pd.DataFrame:
        return diagnostics(self.fit)

    @cached_property
    def largest_jump_bound(self) -> float:
        """With probability `level`, no step of the curve is larger than this."""
        largest = step_sizes(curve_draws(self.fit)).max(1, initial=0)
        return float(np.quantile(largest, self.level))

    @cached_property
    def cuts(self) -> np.ndarray:
        """The first position of each of PELT's segments but the first."""
        if "tuning" not in self.fit.children:
            return self.positions[:0]
        return self.positions[1:][np.diff(self.fit["tuning"]["segment"]) > 0]

    @cached_property
    def ends(self) -> np.ndarray:
        """For each position, the token after the last one that it stands for."""
        last = max(self.data.sizes.get("token", 0), self.positions[-1] + 1)
        return np.append(self.positions[1:], last)

    @cached_property
    def pieces(self) -> list[str]:
        """The response's text from each position to the next, as far as it is known."""
        if "base_token" in self.data:
            tokens = self.data["base_token"].values.tolist()
            return ["".join(tokens[a:b]) for a, b in zip(self.positions, self.ends, strict=True)]
        known = self.data["branch_token"].values[np.arange(len(self.ends)), base_slots(self.data)]
        skips = self.ends - self.positions > 1
        return [
            f"{text} … " if text and skip else str(text)
            for text, skip in zip(known, skips, strict=True)
        ]

    @cached_property
    def focus(self) -> int:
        """The row to show first: the largest fork, or else the alternative with most effect."""
        tables = (table for table in (self.forks, self.alternatives) if len(table))
        return self.row(next((table["position"].iloc[0] for table in tables), self.positions[0]))

    def row(self, position: int) -> int:
        """The row of the position that stands for this token."""
        return int(np.searchsorted(self.positions, position, side="right")) - 1
