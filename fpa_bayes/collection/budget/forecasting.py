"""What a precision will cost, judged from a pilot run."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import xarray as xr

from fpa_bayes.collection.budget.allocation import for_precision
from fpa_bayes.collection.budget.goal import Goal
from fpa_bayes.collection.budget.planners import ToPrecision
from fpa_bayes.collection.budget.tally import link, require_lengths, tally_of
from fpa_bayes.data.prices import money
from fpa_bayes.data.questions import questions
from fpa_bayes.data.response import has_base_path, unit_of
from fpa_bayes.data.schema import settings, top_of
from fpa_bayes.data.sharing import with_shared_rollouts
from fpa_bayes.models.base import prepared
from fpa_bayes.progress import track

# Replays of the "Forking Fast" release cost about what a pilot's plan does, and most lie between
# these multiples of it. `benchmarks/precision.py` checks that.
_MULTIPLES = (1, 0.2, 2.5)
_NOT_FOR_TOP = (
    " This is for the whole curve, without top. What top will cost can't be forecast, since it "
    "depends on effects that are not yet found: give that run a budget as its cap."
)


@dataclass(frozen=True)
class Forecast:
    """Generated tokens in all, the pilot's `spent` included; likely between `low` and `high`.

    As in its budget, an agent's tokens are those read too.
    """

    precision: float
    half_width: float  # the pilot's widest
    spent: int
    tokens: int
    low: int
    high: int
    cost: float | None = None
    cost_low: float | None = None
    cost_high: float | None = None
    top: int = field(default=0, kw_only=True)  # what the pilot was aimed at

    def __str__(self) -> str:
        return self._of_the_curve() + _NOT_FOR_TOP * bool(self.top)

    def _of_the_curve(self) -> str:
        now = f"After {self.spent:,} tokens the widest 90% interval is ±{self.half_width:.3g}."
        if self.half_width <= self.precision:
            return f"{now} That is within ±{self.precision:g}."
        text = (
            f"{now} ±{self.precision:g} should take about {self.tokens:,} in all "
            f"(likely {self.low:,} to {self.high:,})."
        )
        if self.cost is None:
            return text
        cost, low, high = (money(each or 0) for each in (self.cost, self.cost_low, self.cost_high))
        return f"{text} With the prefixes, that is about {cost} (likely {low} to {high})."


def forecast(
    pilot: xr.Dataset | xr.DataTree,
    precision: float = 0.05,
    *,
    price: tuple[float, float] | None = None,
    prior: Any = None,
    seed: int = 0,
) -> Forecast:
    """Say what `collect(..., precision=precision)` will cost if it goes on from a pilot run.

    That is for the whole curve. The cost of a run with `top` can't be forecast.

    Parameters
    ----------
    pilot : Dataset or DataTree
        A few rollouts of each question, with their lengths.
    precision : float
        The half-width that no 90% interval should exceed.
    price : (float, float), optional
        What a million input tokens and a million generated ones cost. By default, the pilot's.
    prior : Branching or path, optional
        A learned prior, if the run will plan by one.
    seed : int
        For the fit of the pilot.

    Returns
    -------
    Forecast
        `tokens` in all, the pilot's included, and their likely range from `low` to `high`.
        With a price, `cost`, `cost_low` and `cost_high` say the same in money.

    Examples
    --------
    >>> print(fpa.forecast(fpa.simulate(positions=20, samples=5)[0], precision=0.1))
    """
    named = with_shared_rollouts(questions(pilot))
    goal = Goal.of(None, precision, price or settings(named.first).get("price"), prior=prior)
    # Tokens read, and tokens generated.
    spent, more, widest = np.zeros(2), np.zeros(2), 0.0
    for name, data in named.items():
        require_lengths(data, name, "a forecast")
    named = named.map(prepared)
    link(tallies := list(map(tally_of, named.values())), named)
    for tally, data in track(zip(tallies, named.values(), strict=True), "Forecasting", len(named)):
        own = tally.finished / tally.holders
        spent += own.sum(1) @ tally.before, (tally.tokens / tally.holders).sum()
        if not has_base_path(data):
            continue
        market = ToPrecision(tally, goal, seed, np.random.default_rng([seed, 5])).market()
        half_width, row = tally.half_widths(seed, goal), market.outlook.row
        each = np.array([tally.before[row], tally.lengths.expected[row]])
        extra = for_precision(market, half_width, precision)
        more += each @ (extra / tally.holders[row, market.outlook.slot])
        widest = max(widest, float(half_width.max()))
    totals = [spent + multiple * more for multiple in _MULTIPLES]
    counted = unit_of(named.first).is_episode, 1
    tokens, low, high = (round(float(total @ counted)) for total in totals)
    costs = [float(goal.price.cost(*total)) for total in totals] if goal.price else []
    so_far, top = round(float(spent @ counted)), top_of(named.first)
    return Forecast(precision, widest, so_far, tokens, low, high, *costs, top=top)
