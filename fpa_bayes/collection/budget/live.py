"""The budget policy, run live on the collector's engine."""

import sys
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np

from fpa_bayes.collection.budget.commitments import Purchase
from fpa_bayes.collection.budget.goal import Goal, Stop
from fpa_bayes.collection.budget.policy import Policy, spend
from fpa_bayes.collection.budget.tally import Tally, link, tally_of
from fpa_bayes.collection.rollouts.collector import Collector
from fpa_bayes.collection.rollouts.designs import unplanned_lots
from fpa_bayes.collection.rollouts.holdings import lots_of, owners
from fpa_bayes.collection.rollouts.preflight import PREFLIGHT_ROLLOUTS, Estimate
from fpa_bayes.collection.setup import Setup
from fpa_bayes.data.keys import Key
from fpa_bayes.engines.till import UnsentError
from fpa_bayes.io.runs.datasets import datasets
from fpa_bayes.io.runs.journal import Cell, Lot, Rollout, RolloutId
from fpa_bayes.io.runs.scores import Value


class LiveSupply:
    """The policy's supply of rollouts, and the collector's buyer."""

    def __init__(self, collector: Collector, goal: Goal, setup: Setup) -> None:
        self._collector, self._goal, self._setup, self._till = collector, goal, setup, setup.till
        self._seed, self._check = setup.settings.seed, setup.settings.check
        self._studied = {n: q for n, q in collector.shard.studied().items() if q.has_base_path}
        self._questions = list(self._studied.values())
        self._owners: dict[Cell, Cell] = {}
        self._plan = {"design": "adaptive", **goal.record()}
        self._sent: dict[RolloutId, Purchase] = {}
        self._is_capped = self._till.bill.terms.budget is not None

    def collect(self) -> Stop:
        collector, goal = self._collector, self._goal
        # The policy starts from finished rollouts, so what an interrupted run ordered comes first.
        with suppress(UnsentError):
            collector.order([])
        if not self._questions:
            collector.order(self._unplanned(), self._plan)
            return Stop("rollouts", self.used()[1])
        if not collector.ledger.plans:
            self.preflight()
            collector.order(self._trial, self._plan)
        if (lots := self._left_over()) or collector.shard.has_news:
            collector.order(lots, self._plan)
        if goal.budget is None and self._till.is_paid:
            collector.approve(self._most(), "up to {:,} rollouts")
        if (lots := self._unplanned()) and not self._till.is_empty:
            collector.order(lots)
        print(stop := self._spend(), file=sys.stderr)
        return stop

    def _unplanned(self) -> list[Lot]:
        judging = self._collector.judging() if self._goal.price and self._setup.judges else 0
        return unplanned_lots(self._collector.shard, self._setup, self._goal, judging)

    def _spend(self) -> Stop:
        return replace(spend(self, self._goal, self._seed), base_tokens=self._base_tokens())

    def _base_tokens(self) -> int:
        """Of the paths that were generated and are no rollouts. The first condition wrote each."""
        shard, written = self._collector.shard, dict[Key, int]()
        for each in self._questions:
            is_free = each.base_finish_reason == "supplied" or shard.is_among_samples(each)
            written.setdefault(each.key.base_path, 0 if is_free else each.tokens_after(0))
        return sum(written.values())

    def preflight(self) -> Estimate:
        lots, budget = self._trial if self._questions else [], self._goal.budget
        if budget is None:
            rest = "a budget can cap" if self._goal.top else "fpa forecast prices"
            print(f"This estimate is for a pilot; {rest} the rest.", file=sys.stderr)
        return self._collector.preflight(lots, check=self._check, budget=budget)

    def used(self) -> tuple[int, int]:
        return self._collector.ledger.used()

    def billed(self) -> float | None:
        """Without the rollouts that the policy still waits for, which it counts itself."""
        if not (self._is_capped and (price := self._goal.price)):
            return None
        ledger = self._collector.ledger
        come = (ledger.waiting.get(key) or ledger.rollouts.get(key) for key in self._sent)
        early = sum(price.cost(each.prompt_length or 0, each.length) for each in come if each)
        return self._till.spent - early

    def tallies(self) -> list[Tally]:
        shard = self._collector.shard
        everything = datasets(shard)
        named = {name: everything[name] for name in self._studied}
        tallies = [
            tally_of(
                data,
                before=np.array([question.tokens_before(at.position) for at in question.grid]),
                limit=question.max_tokens,
            )
            for data, question in zip(named.values(), self._questions, strict=True)
        ]
        self._owners = owners(self._studied, named)
        link(tallies, named)
        # A text engine's prefixes are estimated from their characters, until it has counted some.
        keys = (each.key for each in shard.ledger.bought())
        guessed = sum(shard.questions[name].tokens_before(at) for name, at, _, _ in keys)
        if guessed and (read := self.used()[0]):
            for tally in tallies:
                tally.before = tally.before * read / guessed
        self._add_judging(tallies)
        return tallies

    def _add_judging(self, tallies: list[Tally]) -> None:
        if (price := self._goal.price) and self._setup.judges:
            surcharge = self._collector.judging() / price.cost(0, 1)
            for tally in tallies:
                tally.surcharge = surcharge

    def _most(self) -> Estimate:
        """What a run toward a precision may buy before it gives up."""
        tallies = self.tallies()
        if not Policy(self, self._goal, self._seed).wants_more():
            return Estimate()
        even = np.array([(t.shape[0], t.lengths.expected.sum(), t.before.sum()) for t in tallies])
        samples = np.array([self._goal.cap_samples(tally.shape[0]) for tally in tallies])
        rollouts, generated, read = map(round, samples @ even)
        return Estimate(rollouts, generated, prompt_tokens=read)

    def serve(self, policy: Policy) -> None:
        self._policy, self._ordered = policy, self._collector.ledger.ordered.copy()
        # A run that has nothing to buy does not start its engine.
        if policy.wants_more() and not self._till.is_empty:
            self._till.is_open_ended = self._goal.precision is None
            with suppress(UnsentError):
                self._collector.stream(self, self._plan, *self._progress())
            self._sent.clear()

    def _progress(self) -> tuple[float | None, str]:
        return self._policy.tokens_to_buy, "tokens"

    def more(self, free_slots: int) -> list[Lot]:
        self._add_judging([planner.tally for planner in self._policy.planners])
        purchases = self._policy.more(free_slots)
        for purchase in purchases:
            cell = self._cell(purchase)
            self._sent[RolloutId(*cell, self._ordered[cell])] = purchase
            self._ordered[cell] += 1
        return lots_of(map(self._cell, purchases))

    def arrived(self, rollout: Rollout, outcome: Value) -> None:
        if purchase := self._sent.pop(rollout.key, None):
            self._policy.arrived(purchase, outcome, rollout.length, rollout.prompt_length)

    @cached_property
    def _trial(self) -> list[Lot]:
        if not self._collector.ledger.plans and (lots := self._left_over()):
            return lots
        trial = Policy(self, self._goal, self._seed).trial(PREFLIGHT_ROLLOUTS)
        return lots_of(map(self._cell, trial))

    def _left_over(self) -> list[Lot]:
        """What earlier preflights tried for other plans. It is paid for, and any rollout helps."""
        return lots_of(sorted(self._collector.shard.left_over().elements()))

    def _cell(self, purchase: Purchase) -> Cell:
        question = self._questions[purchase.question]
        cell = question.name, question.grid[purchase.row].position, purchase.slot
        return self._owners.get(cell, cell)
