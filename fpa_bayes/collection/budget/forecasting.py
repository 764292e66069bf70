"""What a precision will cost, judged from a pilot run."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from fpa_bayes.collection.budget.allocation import for_precision
from fpa_bayes.collection.budget.goal import UNLIMITED, Goal
from fpa_bayes.collection.budget.outlook import Outlook
from fpa_bayes.collection.budget.precision import half_widths
from fpa_bayes.data.schema import questions
from fpa_bayes.errors import FpaError
from fpa_bayes.models.base import prepared

# Replays of the "Forking Fast" release cost about what a pilot's plan does, and most lie between
# these multiples of it. `benchmarks/precision.py` checks that.
_LOW, _HIGH = 0.2, 2.5


@dataclass(frozen=True)
class Forecast:
    """Generated tokens in all, the pilot's `spent` included; likely between `low` and `high`."""

    precision: float
    half_width: float  # the pilot's widest
    spent: int
    tokens: int
    low: int
    high: int

    def __str__(self) -> str:
        now = f"After {self.spent:,} tokens the widest 90% interval is ±{self.half_width:.3f}."
        if self.half_width <= self.precision:
            return f"{now} That is within ±{self.precision:g}."
        return (
            f"{now} ±{self.precision:g} should take about {self.tokens:,} in all "
            f"(likely {self.low:,} to {self.high:,})."
        )


def forecast(
    pilot: xr.Dataset | xr.DataTree, precision: float = 0.05, *, seed: int = 0
) -> Forecast:
    """Say what `collect(..., precision=precision)` will cost if it goes on from a pilot run.

    Parameters
    ----------
    pilot : Dataset or DataTree
        A few rollouts of each question, with their lengths.
    precision : float
        The half-width that no 90% interval should exceed.
    seed : int
        For the fit of the pilot.

    Returns
    -------
    Forecast
        `tokens` in all, the pilot's included, and their likely range from `low` to `high`.

    Examples
    --------
    >>> print(fpa.forecast(fpa.simulate(positions=20, samples=5)[0], precision=0.1))
    """
    Goal.of(None, precision)
    spent, more, widest = 0, 0.0, 0.0
    for data in map(prepared, questions(pilot).values()):
        if not data["generated_tokens"].any():
            raise FpaError("a forecast counts tokens, and these rollouts have no lengths")
        room = np.full(data["branch_prob"].shape, UNLIMITED)
        outlook = Outlook.of(data, room, np.random.default_rng([seed, 5]))
        half_width = half_widths(data, seed)
        more += for_precision(outlook, half_width, precision) @ outlook.tokens
        spent += int(data["generated_tokens"].sum())
        widest = max(widest, float(half_width.max()))
    tokens, low, high = (round(spent + factor * more) for factor in (1, _LOW, _HIGH))
    return Forecast(precision, widest, spent, tokens, low, high)
