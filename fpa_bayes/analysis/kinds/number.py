"""An outcome that is a number. Its curve is the mean, held as a single outcome."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.ndimage import gaussian_filter1d

from fpa_bayes.analysis.kinds.extremes import Extremes
from fpa_bayes.analysis.kinds.labels import MIN_SIZE, complete_curve
from fpa_bayes.data.curve import counts_of, mean_of
from fpa_bayes.data.named_outcomes import VALUE, is_numeric, outcome_info, outcome_name
from fpa_bayes.data.rollouts import rollouts_of
from fpa_bayes.data.schema import branch_weights, is_mixture
from fpa_bayes.data.weights import sampled_weights
from fpa_bayes.errors import FpaError
from fpa_bayes.inference.result import interval

# The share without a number at nearby positions counts for this many rollouts of a position's own.
_NEARBY_ROLLOUTS = 10


@dataclass(frozen=True)
class Number:
    """The number of one question's `data`. `Labels` says what each method is for."""

    data: xr.Dataset

    name = "numbers"
    error_name = "error"
    limits = (-np.inf, np.inf)
    directions = np.array(["lower", "higher"], object)

    @staticmethod
    def distance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.abs(first - second)[..., 0]

    @property
    def outcomes(self) -> list[str]:
        return [self.success]

    @property
    def raw(self) -> np.ndarray:
        return mean_of(self.data).to_numpy()[:, None]

    @property
    def _sd(self) -> float:
        """Of all the numbers that the curve rests on."""
        return float(self.data.attrs["value_sd"])

    @property
    def is_bounded(self) -> bool:
        """Whether there is a limit to how far the unknown outcomes can move the curve."""
        return None not in outcome_info(self.data).bounds

    def _range(self, otherwise: float) -> float:
        low, high = outcome_info(self.data).bounds
        return otherwise if low is None or high is None else high - low

    @staticmethod
    def change(before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """What one direction gains the other loses, so that a size is the absolute difference."""
        return (after - before) * np.array([-1, 1], before.dtype)

    def net(self, change: np.ndarray) -> np.ndarray:
        """The signed difference."""
        return change[..., 1]

    def least_size(self, asked: float | None) -> float:
        """A tenth of its range, or else what 0.1 is to a fair coin: a fifth of its sd."""
        if asked is None:
            return float(f"{MIN_SIZE * (self._range(2 * self._sd) or 1):.2g}")
        if not asked > 0:
            raise FpaError(f"min_size is {asked!r}; it must be above 0")
        return asked

    def digits(self, min_size: float) -> int:
        return max(0, 1 - math.floor(math.log10(min_size)))

    def reach(self, branch_means: np.ndarray) -> float:
        """As far as its bounds go, or else its branches."""
        return self._range(float(np.nanmax(branch_means) - np.nanmin(branch_means)))

    def mass_to_explain(self, step: float) -> float:
        return 0.1

    def jump_kinds(self, change: np.ndarray, start: Any, end: Any, min_size: float) -> list[str]:
        return ["value"] * len(change)

    def final_answer(self, last: np.ndarray, true: np.ndarray | None) -> None:
        return None

    @property
    def success(self) -> str:
        """More of it is better."""
        return outcome_name(self.data)

    def default_outcome(self, final_answer: str | None, chances: np.ndarray) -> str:
        return self.success

    def means(self, tallies: np.ndarray) -> np.ndarray:
        return tallies[:, 1:2] / np.maximum(tallies[:, :1], 1)

    def summarised(self, final_answer: str | None) -> dict[str, str | None]:
        return {self.success: self.success}

    def settling(self, rows: np.ndarray, progress: np.ndarray) -> dict[str, np.ndarray]:
        return {}

    def quantity(self, outcome: str) -> str:
        return f"the mean {outcome}"

    def values(self, rollouts: pd.DataFrame, outcome: str) -> pd.Series:
        return rollouts["value"].astype(float)

    def groups(self, rollouts: pd.DataFrame) -> pd.DataFrame:
        """Those above their mean, and the others."""
        read = rollouts[rollouts["value"].notna()]
        middle = float(f"{read['value'].astype(float).mean():.3g}")
        names = np.where(read["value"] > middle, f"over {middle:g}", f"up to {middle:g}")
        return read.assign(outcome=names)

    def group_sizes(self, counts: np.ndarray, read: pd.Series) -> pd.Series:
        """Only a rollout that was read has a known group."""
        return read

    @property
    def tallies(self) -> np.ndarray:
        """The count, the sum, the sum of squares, and the count of rollouts without a number."""
        data, count = self.data, self.data["counts"].sel(outcome=VALUE)
        unknown = data["counts"].sum("outcome") - count
        return np.stack([count, data["value_sum"], data["value_square_sum"], unknown], axis=-1)

    def sums(self, outcomes: list[str]) -> tuple[np.ndarray, np.ndarray]:
        return self.tallies[..., 0], self.tallies[..., 1]

    def tallies_of(self, rollouts: pd.DataFrame, sentences: int) -> np.ndarray:
        terms = [rollouts["worth"] * rollouts["value"] ** power for power in range(3)]
        sums = [np.bincount(rollouts["sentence"], each, sentences) for each in terms]
        return np.column_stack([*sums, np.zeros(sentences)])

    def rollouts(self, tallies: np.ndarray) -> np.ndarray:
        return tallies[:, 0].astype(int)

    def shrunk(self, centre: np.ndarray, seen: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.shrunk_mean(centre, seen[:, :1], seen[:, 1:2], rng)

    def shrunk_mean(
        self, centre: np.ndarray, count: np.ndarray, total: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """The centre counts as one more rollout."""
        noise = self._sd * np.sqrt(count + 1) * rng.normal(size=centre.shape)
        return (total + centre + noise) / (count + 1)

    def own_draws(
        self, seen: np.ndarray, index: int, draws: int, rng: np.random.Generator
    ) -> np.ndarray:
        """The mean, as Student's t."""
        n = np.maximum(seen[:, 0], 1)
        mean = seen[:, 1] / n
        # One more rollout of the question's own spread, as a few equal scores prove no certainty.
        variance = (np.maximum(seen[:, 2] - n * mean**2, 0) + self._sd**2) / n
        means = mean + np.sqrt(variance / n) * rng.standard_t(n, (draws, len(seen)))
        return np.clip(means, *outcome_info(self.data).bounds)

    def own_interval(
        self, draws: np.ndarray, seen: np.ndarray, index: int, level: float
    ) -> np.ndarray:
        return interval(draws, level)

    def unknown_draws(
        self, draws: np.ndarray, labels: list[str], rng: np.random.Generator, cells: Any = None
    ) -> np.ndarray:
        """The model has no such chance, so it is drawn from the counts there and nearby."""
        is_unknown = np.isin(self.data["outcome"], labels)
        sides = np.column_stack([is_unknown, ~is_unknown]).astype(float)
        own = counts_of(self.data).to_numpy() @ sides
        reach = max(2 * _NEARBY_ROLLOUTS / own.sum(1).mean(), 1)
        nearby = gaussian_filter1d(own, reach, axis=0) + own.mean(0) / 100 + 1e-9
        prior = _NEARBY_ROLLOUTS * nearby / nearby.sum(1, keepdims=True)
        if cells is not None:
            # An alternative may lead anywhere, so its own rollouts soon decide.
            own, prior = self.data["counts"].to_numpy()[cells] @ sides, prior[cells[0]] / 5
        unknown, known = (own + prior).T
        return rng.beta(unknown, known, draws.shape[:2])[..., None]

    def extremes(self, values: np.ndarray, unknown: np.ndarray, outcome: str) -> Extremes:
        low, high = np.array(outcome_info(self.data).bounds, float)
        return Extremes(values + unknown * (low - values), values + unknown * (high - values))

    def size_extremes(
        self, sizes: np.ndarray, draws: np.ndarray, unknown: np.ndarray, *pairs: np.ndarray
    ) -> Extremes:
        ends = self.extremes(draws[..., 0], unknown[..., 0], self.success)
        change = ends[:, pairs[1]] - ends[:, pairs[0]]
        least = np.maximum(change.least, -change.most).clip(0)
        return Extremes(least, np.maximum(change.most, -change.least))

    def filled(self, seen: np.ndarray, index: int) -> list[np.ndarray]:
        bounds = np.array(outcome_info(self.data).bounds, float)
        return [seen + seen[:, 3:] * np.array([1, end, end**2, -1]) for end in bounds]

    def predictive_shares(self, draws: np.ndarray, sampled: np.ndarray, seed: int) -> None:
        return None

    def known_curve(self, known: xr.DataArray) -> xr.DataArray:
        if known.dims != ("position",):
            raise FpaError("a number's reference curve must have the one dim position")
        return known.expand_dims(outcome=self.outcomes, axis=1)

    def sampled_curve(self, reference: xr.Dataset) -> tuple[xr.DataArray, xr.DataArray]:
        if not is_numeric(reference):
            raise FpaError("this fit's outcome is a number, and the reference has labels")
        rollouts, count = rollouts_of(reference), reference["counts"].sel(outcome=VALUE).to_numpy()
        squares, n = np.zeros(count.shape), np.maximum(count, 1)
        values = np.nan_to_num(rollouts.extras["value"])
        np.add.at(squares, (rollouts.row, rollouts.slot), values**2)
        spread = (squares - reference["value_sum"].to_numpy() ** 2 / n) / np.maximum(n - 1, 1)
        weight = sampled_weights(count, branch_weights(reference), is_mixture(reference))
        is_complete = complete_curve(reference).notnull().all("outcome")
        mean = self.known_curve(mean_of(reference).where(is_complete))
        return mean, mean.copy(data=(weight**2 * spread / n).sum(1, keepdims=True))

    @staticmethod
    def covered(
        draws: np.ndarray,
        truth: np.ndarray,
        noise: np.ndarray,
        level: float,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray]:
        """At every position."""
        below, above = interval(draws + rng.normal(0, np.sqrt(noise.clip(0)), draws.shape), level)
        return ((below <= truth) & (truth <= above))[:, 0], np.ptp(interval(draws, level), 0)[:, 0]
