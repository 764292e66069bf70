"""Run the policy's rounds against a source of rollouts, live or recorded."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from typing import Protocol

import numpy as np
import xarray as xr

from fpa_bayes.collection.budget.goal import OVERRUN, Goal, Reason, Stop
from fpa_bayes.collection.budget.policy import MILESTONES, as_modelled, plan_round
from fpa_bayes.collection.budget.precision import half_widths
from fpa_bayes.data.rollouts import rank_within
from fpa_bayes.errors import require_whole
from fpa_bayes.progress import track


class Source(Protocol):
    """Where rollouts come from. Questions go by their place in these lists."""

    @property
    def tokens(self) -> int:
        """Generated so far."""

    def bought(self) -> list[xr.Dataset]: ...

    def room(self) -> list[np.ndarray]:
        """(position, branch): how many more rollouts each branch can give."""

    def longest(self) -> list[int]:
        """The most tokens that one rollout can take."""

    def buy(self, purchases: np.ndarray, round_number: int) -> None:
        """Get all of these rollouts, each a row (question, position's row, slot)."""


@dataclass(frozen=True)
class Interrupted:
    """A round that may be unfinished: its number, and the rollouts as they were at its start."""

    number: int
    before: list[xr.Dataset]


def spend(source: Source, goal: Goal, seed: int, interrupted: Interrupted | None = None) -> Stop:
    require_whole("seed", seed, least=0)
    numbers = count(interrupted.number if interrupted else 0)
    reason: Reason | None = None
    for number in track(numbers, "Rounds", None if goal.precision else len(MILESTONES)):
        now = source.bought()
        before = interrupted.before if interrupted and number == interrupted.number else now
        planned = plan_round(before, source.room(), source.longest(), goal, number, seed)
        purchases = _still_to_buy(planned.purchases, before, now)
        reason = planned.stop
        if not _buy_within(source, purchases, planned.limit, number):
            reason = "budget" if goal.precision is None else "cap"
        if reason:
            break
    assert reason
    if goal.precision is None:
        return Stop(reason, source.tokens)
    widest = max(float(half_widths(as_modelled(data), seed).max()) for data in source.bought())
    return Stop("precision" if widest <= goal.precision else reason, source.tokens, widest)


def _buy_within(source: Source, purchases: np.ndarray, limit: int, number: int) -> bool:
    """Buy in waves, each as large as could run to the token limit and still stay within bounds.

    No rollout is ever stopped or dropped. False if some of the purchases no longer fit.
    """
    while len(purchases):
        worst = np.asarray(source.longest())[purchases[:, 0]].cumsum()
        fitting = int(np.searchsorted(worst, (1 + OVERRUN) * limit - source.tokens, side="right"))
        if not fitting or source.tokens >= limit:
            return False
        source.buy(purchases[:fitting], number)
        purchases = purchases[fitting:]
    return True


def _still_to_buy(
    purchases: np.ndarray, before: Sequence[xr.Dataset], now: Sequence[xr.Dataset]
) -> np.ndarray:
    if before is now:
        return purchases
    owed = np.ones(len(purchases), bool)
    for question, (earlier, later) in enumerate(zip(before, now, strict=True)):
        since = (later["counts"].sum("outcome") - earlier["counts"].sum("outcome")).to_numpy()
        own = purchases[:, 0] == question
        _, row, slot = purchases[own].T
        owed[own] = rank_within(row * since.shape[1] + slot) >= since[row, slot]
    return purchases[owed]
