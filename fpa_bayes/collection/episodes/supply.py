"""The budget policy, run on an agent. It plans in tokens, so every cost is scaled to look so."""

import sys
import warnings
from dataclasses import replace
from functools import cached_property

import numpy as np
import xarray as xr

from fpa_bayes.collection.budget.goal import Goal, Stop
from fpa_bayes.collection.budget.lengths import Lengths
from fpa_bayes.collection.budget.live import LiveSupply
from fpa_bayes.collection.budget.policy import spend
from fpa_bayes.collection.budget.tally import Tally, tally_of
from fpa_bayes.collection.episodes.spending import Spending
from fpa_bayes.collection.episodes.tries import redraws, varying
from fpa_bayes.collection.paths.base_paths import some
from fpa_bayes.collection.rollouts.collector import Collector
from fpa_bayes.collection.rollouts.designs import DEFAULT_SAMPLES
from fpa_bayes.collection.rollouts.holdings import lots_of
from fpa_bayes.collection.rollouts.preflight import Estimate
from fpa_bayes.collection.setup import Setup
from fpa_bayes.data.prices import amount_of
from fpa_bayes.data.schema import BRANCH_DIMS, DIVERGED
from fpa_bayes.errors import FpaError, FpaWarning
from fpa_bayes.io.runs.datasets import datasets
from fpa_bayes.io.runs.journal import Lot, Rollout
from fpa_bayes.io.runs.scores import Value
from fpa_bayes.models.averages import decayed_sums

# What the policy is told that an average rollout costs.
_USUAL = 200
# Even a rollout without tokens takes the time to restore its environment.
_LEAST = 20
_PILOT, _MOST_SAMPLES = 8, 1000
# The share of a budget that may go on telling choice from luck.
_FOR_LUCK = 0.15


class _Costs(Lengths):
    """What rollouts from nearby turns cost. A late one reads more, and has less left to do."""

    def update(self, row: np.ndarray, age: np.ndarray) -> None:
        sums = np.column_stack([self._tokens, self._finished])
        near = np.add(*decayed_sums(np.arange(len(sums), dtype=float), sums, 1.0))
        around = (near[:, 0] + 0.1 * _USUAL) / (near[:, 1] + 0.1)
        self.expected = np.maximum((self._tokens + around) / (self._finished + 1), _LEAST)

    def to_reserve(self, longest_seen: float) -> float:
        """None, since `Spending` sets aside what each turn of each episode may cost."""
        return 0

    def given_age(self, row: np.ndarray, age: np.ndarray) -> np.ndarray:
        return self.expected[row]


class EpisodeSupply(LiveSupply):
    def __init__(self, collector: Collector, goal: Goal, setup: Setup, spending: Spending) -> None:
        super().__init__(collector, goal, setup)
        self._spending = spending
        spending.limit = None if spending.is_money else goal.budget

    def preflight(self) -> Estimate:
        if self._goal.budget == 0:
            raise FpaError("a budget of 0 buys no rollout")
        print("This estimate is for a pilot, which shows what a rollout costs.", file=sys.stderr)
        return self._collector.preflight(self._trial, check=self._check)

    def used(self) -> tuple[int, int]:
        return 0, round(self._scale * self._spending.spent)

    def billed(self) -> None:
        """`used` has it all."""

    def tallies(self) -> list[Tally]:
        shard, tallies = self._collector.shard, []
        spent, lost = ({q.name: np.zeros(len(q.grid)) for q in self._questions} for _ in range(2))
        for each in shard.ledger.bought():
            name, position, slot, _ = each.key
            if each.finish_reason == DIVERGED:
                lost[name][position] += not slot
            elif not slot:
                spent[name][position] += self._cost(each)
        for name, data in datasets(shard).items():
            tallies.append(tally := _tally(data, spent[name]))
            tally.room[(lost[name] > 0) & (tally.finished[:, 0] == 0)] = 0
            for row in (row for own, row in self._till.passed_over if own == name):
                _close(tally, row)
        return tallies

    def more(self, free_slots: int) -> list[Lot]:
        for key in [key for key in self._sent if key[:2] in self._till.passed_over]:
            purchase = self._sent.pop(key)
            tally = self._policy.planners[purchase.question].tally
            _close(tally, purchase.row)
            self._policy.arrived(purchase, None, 0)
        return super().more(free_slots)

    def arrived(self, rollout: Rollout, outcome: Value) -> None:
        if purchase := self._sent.pop(rollout.key, None):
            if rollout.finish_reason == DIVERGED:
                outcome = None
                self._policy.planners[purchase.question].tally.room[purchase.row] = 0
            self._policy.arrived(purchase, outcome, self._cost(rollout))

    def _spend(self) -> Stop:
        collector, spending, budget = self._collector, self._spending, self._goal.budget
        self._check_unit()
        self._plan["budget_unit"] = (
            "rollouts" if spending.is_rollouts else "tokens read and written"
        )

        def up_to(share: float) -> Stop:
            limit = None if budget is None else int(share * budget * self._scale)
            return spend(self, replace(self._goal, budget=limit, price=None), self._seed)

        if self._setup.agent and self._setup.agent.can_redraw:
            up_to(1 - _FOR_LUCK)
            turns, samples = len(varying(collector.shard, self._setup)), DEFAULT_SAMPLES
            if budget is not None and turns:
                samples = min(samples, int(_FOR_LUCK * budget * self._scale / _USUAL / turns))
            collector.order(redraws(collector.shard, self._setup, samples))
        stop = replace(up_to(1), cost=self._till.spent or None)
        if self._till.passed_over and stop.reason == "rollouts":
            stop = replace(stop, reason="budget")
        if dear := {name for name, _ in self._till.passed_over if not spending.has_shown(name)}:
            note = f"the budget had no room for a rollout of {some(sorted(dear))}"
            warnings.warn(f"{note}. Run this again with a higher one", FpaWarning, stacklevel=2)
        if spending.is_rollouts:
            return replace(stop, tokens=spending.rollouts, unit="rollouts")
        return replace(stop, tokens=spending.tokens)

    def _check_unit(self) -> None:
        """To take a budget of tokens for one of rollouts would cost a thousand times too much."""
        budget, given = self._spending.limit, self._setup.settings.budget
        if budget is None or self._spending.by_rollouts:
            return
        most = _MOST_SAMPLES * sum(len(each.grid) for each in self._questions)
        unit = amount_of(given)[1]
        if self._spending.counts_tokens:
            if (
                not unit
                and budget <= most
                and budget < _PILOT * self._spending.tokens / self._spending.rollouts
            ):
                warnings.warn(
                    f"the agent counts its tokens, so the budget of {given} was taken for tokens. "
                    f"For rollouts, write it as '{given} rollouts'",
                    FpaWarning,
                    stacklevel=2,
                )
        elif budget > most or unit == "tokens":
            raise FpaError(
                f"the agent gives no counts of tokens, so a budget counts rollouts, up to {most:,} "
                f"here, and {given!r} looks like tokens. Give a number of rollouts, or have the "
                "agent return fpa.Episode(outcome, input_tokens=…, output_tokens=…)"
            )

    def _most(self) -> Estimate:
        times = sum(self._goal.cap_samples(len(q.grid)) * len(q.grid) for q in self._questions)
        read, written = (times * n // self._spending.rollouts for n in super().used())
        cached = times * sum(each.cached or 0 for each in self._collector.ledger.bought())
        cached //= self._spending.rollouts
        return Estimate(times, written, prompt_tokens=read, cached_tokens=cached)

    def _progress(self) -> tuple[float | None, str]:
        return None, "rollouts"

    def _add_judging(self, tallies: list[Tally]) -> None:
        """`_cost` has it."""

    def _cost(self, rollout: Rollout) -> int:
        judging = self._collector.judging() * self._spending.is_money
        return round(self._scale * (self._spending.cost(rollout) + judging))

    @cached_property
    def _scale(self) -> float:
        spending = self._spending
        return _USUAL * spending.rollouts / spending.spent if spending.spent else 1.0

    @cached_property
    def _trial(self) -> list[Lot]:
        """From the start of the episodes, where rollouts are dearest, to their last turns."""
        if not self._collector.ledger.plans and (lots := self._left_over()):
            return lots
        cells = [(q.name, at.position, 0) for q in self._questions for at in q.grid[:-1]]
        return lots_of(cells[:: -(-len(cells) // _PILOT)])


def _close(tally: Tally, row: int) -> None:
    """The episode's end goes with it, since rollouts that cost nothing would never end a run."""
    tally.room[[row, -1]] = 0


def _tally(data: xr.Dataset, spent: np.ndarray) -> Tally:
    costs = np.zeros(data["generated_tokens"].shape, np.int64)
    costs[:, 0] = spent
    tally = tally_of(data, before=np.zeros(len(spent)))
    tally.tokens[:] = costs
    tally.lengths = _Costs(data.assign(generated_tokens=(BRANCH_DIMS, costs)), 4 * _USUAL)
    return tally
