"""The budget, kept call by call, for an agent that can ask before each call to a model."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from fpa_bayes.agents.agent import Unpaid
from fpa_bayes.collection.episodes.spending import Spending
from fpa_bayes.engines.till import Till


class CallBudget:
    """It has a tab for each rollout under way, since the bill learns of one only at its end."""

    def __init__(self, spending: Spending, till: Till) -> None:
        self.spending, self.till, self.lock = spending, till, threading.RLock()
        self.tabs: set[RolloutTab] = set()

    @contextmanager
    def tab(self) -> Iterator["RolloutTab"]:
        """The rollout must be on the bill before the block ends."""
        with self.lock:
            self.tabs.add(tab := RolloutTab(self))
        try:
            yield tab
        finally:
            with self.lock:
                self.tabs.remove(tab)

    @property
    def paid(self) -> float:
        with self.lock:
            return sum(each.paid for each in self.tabs)

    def worth(self, read: int, written: int, cached: int = 0) -> float:
        return 0 if self._counts_rollouts else self.spending.worth(read, written, cached)

    def left(self) -> float:
        is_bound = self.spending.has_budget and not self._counts_rollouts
        return self.spending.left if is_bound else math.inf

    @property
    def _counts_rollouts(self) -> bool:
        """Such a budget sets no limit on a rollout's calls."""
        return self.spending.by_rollouts and not self.spending.is_money


@dataclass(eq=False)
class RolloutTab:
    """What a rollout has `paid`, and what is `held` for its calls under way."""

    budget: CallBudget
    paid: float = 0.0
    held: tuple[float, ...] = ()

    def hold(self, read: int, written: int) -> bool:
        budget, most = self.budget, self.budget.worth(read, written)
        with budget.lock:
            left = budget.left() - budget.paid
            if most > left:
                budget.till.is_empty = True
                raise Unpaid("the budget has no room for the next call")
            if fits := most <= left - sum(sum(each.held) for each in budget.tabs):
                self.held += (most,)
            return fits

    def settle(self, held: tuple[int, int], used: tuple[int, int, int]) -> None:
        with self.budget.lock:
            at = self.held.index(self.budget.worth(*held))
            self.held = self.held[:at] + self.held[at + 1 :]
            self.paid += self.budget.worth(*used)
