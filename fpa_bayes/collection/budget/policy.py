"""Which rollouts to send whenever the engine has a free slot.

The policy sees only rollouts that have arrived, and every one that it sends is used. That leaves
the posterior valid without waiting for a round to end. It plans one batch of one question at a
time, and counts the rollouts in flight as observations to come.
"""

from collections import deque
from collections.abc import Sequence

import numpy as np

from fpa_bayes.collection.budget.goal import Goal
from fpa_bayes.collection.budget.planners import Planner, ToBudget, ToPrecision
from fpa_bayes.collection.budget.purse import Purchase, Purse
from fpa_bayes.collection.budget.tally import Outcome, Tally
from fpa_bayes.errors import FpaError

# Without a budget, the cap is the cost of this many rollouts at every position.
CAP_SAMPLES = 200
# A budget is spent at this share of it; at the second, once more would make the run last longer.
_SPENT, _SPENT_WHEN_LATE = 0.985, 0.965
# A run may take this many times as long as an even one that costs the same.
_SLOWDOWN = 1.0
# The share of a budget that may be promised at once, and when the rest may: see `_schedule`.
_AT_ONCE, _RELEASE = 0.4, 1.0
_POWER = 3
_LOOKS = 30


class Policy:
    """Call `more` for rollouts to send, and `arrived` with each, until neither has anything left."""

    def __init__(
        self, tallies: Sequence[Tally], goal: Goal, seed: int, slots: int, spent: float
    ) -> None:
        kind = ToBudget if goal.precision is None else ToPrecision
        self.planners: list[Planner] = [
            kind(tally, goal, seed, np.random.default_rng([seed, 4, number, len(tally)]))
            for number, tally in enumerate(tallies)
        ]
        self._goal, self._tallies, self._spent_before = goal, tallies, spent
        self.purse = Purse(tallies, self._limit(), spent, goal.input_share)
        self._schedule(slots)
        self.sent = 0
        self._queue: deque[Purchase] = deque()
        self._look_at = 0.0
        self._values = np.full(len(tallies), np.inf)
        self._changed = {q for q, tally in enumerate(tallies) if len(tally)}

    def more(self, free_slots: int) -> list[Purchase]:
        """At most `free_slots` rollouts. None means: ask again after the next arrival."""
        purse = self.purse
        while len(self._queue) < free_slots and (purse.now >= self._look_at or not purse.open):
            if not self._plan():
                self._look_at = purse.now + self._longest / _LOOKS
                break
        purchases = [self._queue.popleft() for _ in range(min(free_slots, len(self._queue)))]
        for purchase in purchases:
            purse.send(purchase)
        self.sent += len(purchases)
        return purchases

    def arrived(
        self, purchase: Purchase, outcome: Outcome, length: int, prompt_length: int | None = None
    ) -> None:
        tally = self._tallies[purchase.question]
        tally.add(purchase.row, purchase.slot, outcome, length)
        self.purse.settle(purchase, length, prompt_length or tally.before[purchase.row])
        self._changed.add(purchase.question)

    @property
    def is_spent(self) -> bool:
        """Whether money, and not a lack of anything worth buying, ended the run."""
        return self.purse.spent >= _SPENT_WHEN_LATE * self.purse.limit or self._values.max() > 0

    def _plan(self) -> bool:
        """Queue the next batch of the question where it is worth most, if the budget allows one."""
        purse = self.purse
        purse.review()
        is_late = purse.now > self._deadline - self._longest / 2 or not purse.open
        if purse.committed >= (_SPENT_WHEN_LATE if is_late else _SPENT) * purse.limit:
            return False
        released = self._released() if purse.open else purse.limit
        if released < purse.limit and released - purse.committed < 0.03 * self._share:
            return False
        # A lone question has no rival, and toward a budget it always wants more.
        has_choice = len(self.planners) > 1 or self._goal.precision is not None
        for question in self._changed if has_choice else ():
            self._values[question] = self.planners[question].value(self._share)
        self._changed.clear()
        question = int(self._values.argmax())
        if self._values[question] <= 0:
            return False
        planner = self.planners[question]
        row, slot = planner.batch(
            self._share, purse.limit - purse.committed, self._deadline - purse.now
        )
        if not len(row):
            self._values[question] = 0
            return self._plan()
        count = purse.affordable(question, row, released)
        # In the order of the path, each prefix extends one that the engine has just cached.
        for each in np.lexsort((slot[:count], row[:count])):
            self._queue.append(Purchase(question, int(row[each]), int(slot[each])))
            purse.promise(self._queue[-1])
        planner.bought(row[:count], slot[:count])
        self._changed.add(question)
        return count > 0

    def _limit(self) -> float:
        goal, limit = self._goal, self._goal.limit
        if limit is None:
            return self._spent_before + CAP_SAMPLES * sum(p.even_cost() for p in self.planners)
        least = sum(planner.first_cost() for planner in self.planners)
        if limit < np.ceil(least) and not any(map(len, self._tallies)):
            raise FpaError(
                f"a budget of {goal.shown(limit)} is too small for a first pass; "
                f"the least that would do is {goal.shown(least)}"
            )
        return limit

    def _schedule(self, slots: int) -> None:
        left = max(self.purse.limit - self._spent_before, 0)
        self._share = self.purse.limit / len(self._tallies)
        generated = sum(tally.lengths.expected.sum() for tally in self._tallies)
        self._work = left * generated / sum(p.even_cost() for p in self.planners) / slots
        self._longest = max(float(tally.lengths.long().max()) for tally in self._tallies)
        self._typical = np.mean([t.lengths.early() for t in self._tallies])

    @property
    def _deadline(self) -> float:
        """In steps. An even run lasts as long as its work, or as its longest rollout."""
        if self._goal.precision is not None:
            return np.inf
        if len(self._tallies) == 1:
            self._longest = float(self._tallies[0].lengths.long().max())
            self._typical = self._tallies[0].lengths.early()
        return max(self._work, _RELEASE * self._typical) + _SLOWDOWN * self._longest

    def _released(self) -> float:
        share = (self.purse.now / (_RELEASE * self._typical)) ** _POWER
        if self._goal.precision is not None:
            share = 1
        left = self.purse.limit - self._spent_before
        return self._spent_before + left * min(_AT_ONCE + (1 - _AT_ONCE) * share, 1)
