"""Which rollouts to send whenever the engine has a free slot.

The policy sees only rollouts that have arrived, and every one that it sends is used. That leaves
the posterior valid without waiting for a round to end. It plans one batch of one question at a
time, and counts the rollouts in flight as observations to come.
"""

from collections import deque
from typing import Protocol

import numpy as np

from fpa_bayes.collection.budget.commitments import Commitments, Purchase
from fpa_bayes.collection.budget.goal import Goal, Stop
from fpa_bayes.collection.budget.planners import FIRST_PASS, Planner, ToBudget, ToPrecision
from fpa_bayes.collection.budget.tally import Tally
from fpa_bayes.collection.budget.top import TopOnBudget, TopToPrecision
from fpa_bayes.errors import FpaError, require_whole
from fpa_bayes.io.runs.scores import Value

# A budget is spent at this share of it; at the second, once more would make the run last longer.
_SPENT, _SPENT_WHEN_LATE = 0.995, 0.965
# If a whole run fits in the slots, sending it all at once would learn nothing on the way. So one
# share goes at once. The rest follows, slowly at first, over about an early rollout's time.
_AT_ONCE, _RELEASE, _POWER = 0.35, 0.9, 3
# The deadline allows this multiple of a long rollout after the last share is released.
_TAIL = 0.8
# While nothing can be bought, the policy looks again this often in the time of a long rollout.
_LOOKS = 30
# The last of a capped budget can be spent only a few rollouts at a time, so this share is not.
_UNDER_A_CAP, _UNDER_WAY = 0.04, 0.5
_LEAST_BATCH, _TRIAL_SHARE = 0.03, 0.15


class Supply(Protocol):
    """Where rollouts come from, live or recorded."""

    def tallies(self) -> list[Tally]:
        """Each question as it stands."""

    def used(self) -> tuple[int, int]:
        """The tokens read and generated so far."""

    def billed(self) -> float | None:
        """All the money that has gone so far, where a bill caps it."""

    def serve(self, policy: "Policy") -> None:
        """Get the rollouts that the policy asks for, until it asks for no more."""


class Policy:
    """Call `more` for rollouts to send, and `arrived` with each, until neither has any left."""

    def __init__(self, supply: Supply, goal: Goal, seed: int) -> None:
        require_whole("seed", seed, least=0)
        read, generated = supply.used()
        tallies, spent = supply.tallies(), generated + goal.input_share * read
        self._supply, self._goal = supply, goal
        spent, self._is_capped = self._billed(spent), supply.billed() is not None
        kinds = (TopOnBudget, TopToPrecision) if goal.top else (ToBudget, ToPrecision)
        kind = kinds[0] if goal.precision is None else kinds[1]
        self.planners: list[Planner] = [
            kind(tally, goal, seed, np.random.default_rng([seed, 4, number, len(tally)]))
            for number, tally in enumerate(tallies)
        ]
        self._tallies, self._spent_before = tallies, spent
        self.commitments = Commitments(tallies, self._limit(), spent, goal.input_share)
        self._share = self.commitments.limit / len(tallies)
        self.sent = 0
        self._queue: deque[Purchase] = deque()
        self._slots, self._look_at = 1, 0.0
        # For each question: its next batch's worth, an early rollout's length, and a long one's.
        self._values = np.full(len(tallies), np.inf)
        self._early, self._long = np.array([_scales(tally) for tally in tallies]).T
        self._changed = {question for question, tally in enumerate(tallies) if len(tally)}
        generated = sum(tally.lengths.expected.sum() for tally in tallies)
        self._generated_share = generated / sum(planner.even_cost() for planner in self.planners)

    def more(self, free_slots: int) -> list[Purchase]:
        """At most `free_slots` rollouts. An empty list means: ask again after the next arrival."""
        commitments, self._slots = self.commitments, max(self._slots, free_slots)
        is_time = self._is_capped or commitments.now >= self._look_at
        while len(self._queue) < free_slots and (is_time or not commitments.open):
            if not self._plan():
                self._look_at = commitments.now + self._long.mean() / _LOOKS
                break
        purchases = [self._queue.popleft() for _ in range(min(free_slots, len(self._queue)))]
        for purchase in purchases:
            commitments.send(purchase)
        self.sent += len(purchases)
        return purchases

    def arrived(
        self, purchase: Purchase, outcome: Value, length: int, prompt_length: int | None = None
    ) -> None:
        tally = self._tallies[purchase.question]
        own = purchase.question, purchase.row, purchase.slot
        for question, row, slot in [own, *tally.twins.get(own[1:], ())]:
            self._tallies[question].add(row, slot, outcome, length)
            self._changed.add(question)
        self.commitments.settle(purchase, length, prompt_length or tally.before[purchase.row])

    def wants_more(self) -> bool:
        """Whether a run with nothing in flight has both money and a use for it."""
        return not self._has_promised_all() and self._best() is not None

    @property
    def is_spent(self) -> bool:
        """Whether it was money that ended the run, and not a lack of anything worth buying."""
        spent, limit = self.commitments.spent, self.commitments.limit
        return spent >= _SPENT_WHEN_LATE * limit or self._values.max() > 0

    @property
    def tokens_to_buy(self) -> float | None:
        """How many it will generate in all, where that is known beforehand."""
        is_known = self._goal.precision is None and self._goal.price is None
        return self.commitments.limit - self._spent_before if is_known else None

    def trial(self, most: int) -> list[Purchase]:
        """A few rollouts spread evenly over the questions' paths, to try before anything else."""
        places = [(q, row) for q, each in enumerate(self._tallies) for row in range(each.shape[0])]
        price = np.concatenate([planner.prices() for planner in self.planners]).mean()
        longest = max(tally.lengths.limit for tally in self._tallies)
        if self._is_capped:
            # So that all of them can be sent at once.
            longest += self._goal.input_share * max(each.before.max() for each in self._tallies)
        left = self.commitments.limit - self._spent_before
        fitting = left * min(_TRIAL_SHARE / price, 1 / longest)
        count = int(np.clip(fitting, FIRST_PASS, most))
        chosen = (places[int((i + 0.5) * len(places) / count)] for i in range(count))
        return [Purchase(q, row, self.planners[q].drawn_slot(row)) for q, row in chosen]

    def _has_promised_all(self) -> bool:
        commitments = self.commitments
        is_late = not commitments.open or self._ticks_left() < self._long.mean() / 2
        share = _SPENT_WHEN_LATE if is_late else _SPENT
        return commitments.committed >= share * commitments.limit

    def _plan(self) -> bool:
        """Queue the next batch of the question where it is worth most, if the budget allows one."""
        commitments = self.commitments
        commitments.spent = self._billed(commitments.spent)
        commitments.review()
        for each in self._changed:
            self._early[each], self._long[each] = _scales(self._tallies[each])
        released = self._released()
        needed = min(commitments.limit, commitments.committed + _LEAST_BATCH * self._share)
        if released < needed or self._has_promised_all():
            return False
        while (question := self._best()) is not None:
            planner = self.planners[question]
            row, slot = planner.batch(self._share, commitments.limit - commitments.committed)
            if not len(row):
                self._values[question] = 0
                continue
            count = commitments.affordable(question, row, released)
            # In the order of the path, each prefix extends one that the engine has just cached.
            for each in np.lexsort((slot[:count], row[:count])):
                self._queue.append(Purchase(question, int(row[each]), int(slot[each])))
                commitments.promise(self._queue[-1])
            planner.bought(row[:count], slot[:count])
            self._changed.add(question)
            for cell in zip(row[:count], slot[:count], strict=True):
                for other, *twin in planner.tally.twins.get(cell, ()):
                    self.planners[other].bought(*np.array(twin)[:, None])
                    self._changed.add(other)
            return count > 0
        return False

    def _best(self) -> int | None:
        # Toward a budget, a lone question has no rival to be compared with.
        if len(self.planners) > 1 or self._goal.precision is not None:
            for question in self._changed:
                self._values[question] = self.planners[question].value(self._share)
        self._changed.clear()
        return int(self._values.argmax()) if self._values.max() > 0 else None

    def _ticks_left(self) -> float:
        """Until the run should end, so as to take little longer than an even one."""
        if self._goal.precision is not None:
            return np.inf
        work = (self.commitments.limit - self._spent_before) * self._generated_share / self._slots
        deadline = max(work, _RELEASE * self._early.mean()) + _TAIL * self._long.mean()
        return float(deadline - self.commitments.now)

    def _released(self) -> float:
        """How much of the budget may be promised by now."""
        commitments = self.commitments
        elapsed = commitments.now / (_RELEASE * self._early.mean())
        share = _AT_ONCE + (1 - _AT_ONCE) * elapsed**_POWER
        if share >= 1 or not commitments.open or self._goal.precision is not None:
            return commitments.limit
        by_now = self._spent_before + share * (commitments.limit - self._spent_before)
        # Under a cap only a part of what is left can be under way, so that part never waits.
        spent, part = commitments.spent, _UNDER_WAY * self._is_capped
        return float(max(by_now, spent + part * (commitments.limit - spent)))

    def _billed(self, otherwise: float) -> float:
        billed, price = self._supply.billed(), self._goal.price
        return otherwise if billed is None or price is None else billed / price.cost(0, 1)

    def _limit(self) -> float:
        goal, limit = self._goal, self._goal.limit
        if limit is None:
            caps = (goal.cap_samples(p.tally.shape[0]) * p.even_cost() for p in self.planners)
            return self._spent_before + sum(caps)
        least = self._spent_before + sum(planner.first_cost() for planner in self.planners)
        if limit < least and not any(map(len, self._tallies)):
            raise FpaError(
                f"a budget of {goal.shown(limit)} is too small for a first pass; "
                f"the least that would do is {goal.shown(least)}"
            )
        return (1 - _UNDER_A_CAP * self._is_capped) * limit


def _scales(tally: Tally) -> tuple[float, float]:
    return tally.lengths.early(), float(tally.lengths.long().max())


def spend(supply: Supply, goal: Goal, seed: int) -> Stop:
    supply.serve(policy := Policy(supply, goal, seed))
    reason = "budget" if policy.is_spent else "rollouts"
    widest = None
    if goal.precision is not None:
        # The running tally may order or pool labels unlike `fit`, so a fresh one has the last word.
        while policy.sent and not policy.is_spent:
            supply.serve(policy := Policy(supply, goal, seed))
        verdicts = [p.verdict() for p in policy.planners if isinstance(p, ToPrecision)]
        reasons = {each for each, _ in verdicts}
        widest = max((each for _, each in verdicts if each is not None), default=None)
        if None in reasons:
            reason = "cap" if policy.is_spent else "rollouts"
        else:
            reason = next(each for each in ("precision", "min_size", "outcomes") if each in reasons)
    read, generated = supply.used()
    cost = supply.billed() or (goal.price.cost(read, generated) if goal.price else None)
    return Stop(reason, generated, widest, cost, top=goal.top)
