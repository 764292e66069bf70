"""The budget policy, run live: the collector as its source of rollouts."""

import sys
import warnings
from collections import defaultdict
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from fpa_bayes.collection.asking import ANSWER_TOKENS
from fpa_bayes.collection.budget.goal import UNLIMITED, Goal, Stop
from fpa_bayes.collection.budget.policy import plan_round
from fpa_bayes.collection.budget.spending import spend
from fpa_bayes.collection.collector import Collector
from fpa_bayes.collection.preflight import Estimate
from fpa_bayes.collection.run import Run
from fpa_bayes.data.schema import branch_weights
from fpa_bayes.errors import FpaWarning
from fpa_bayes.io.runs.journal import Lot
from fpa_bayes.progress import silenced


class LiveSource:
    """Each wave of a round is one order in the journal, marked with its goal and round."""

    def __init__(self, collector: Collector, run: Run, goal: Goal, check: bool) -> None:
        if goal.budget is not None:
            goal = replace(goal, budget=int(goal.budget * run.share))
        self._collector, self._run, self._goal, self._check = collector, run, goal, check
        self._round: int | None = None

    def collect(self) -> Stop:
        # What was ordered before an interruption comes first, so that the policy sees whole waves.
        self._collector.order([])
        if any(
            (data["is_forced"] & ~data["counts"].any("outcome")).any() for data in self.bought()
        ):
            note = "forced branches get no rollouts from a budget; add some with --samples"
            warnings.warn(note, FpaWarning, stacklevel=3)
        with silenced():
            stop = spend(self, self._goal, self._run.settings.seed)
        print(stop, file=sys.stderr)
        return stop

    def dry_run(self) -> Estimate:
        seed = self._run.settings.seed
        first = plan_round(self.bought(), self._room, self.longest(), self._goal, 0, seed)
        return self._preflight(self._lots(first.purchases))

    @property
    def tokens(self) -> int:
        return self._collector.ledger.tokens

    def bought(self) -> list[xr.Dataset]:
        return list(self._collector.datasets().values())

    def room(self) -> list[np.ndarray]:
        return self._room

    @cached_property
    def _room(self) -> list[np.ndarray]:
        return [UNLIMITED * (branch_weights(data) > 0) for data in self.bought()]

    def longest(self) -> list[int]:
        asking = ANSWER_TOKENS if self._run.settings.ask_model else 0
        return [question.max_tokens + asking for question in self._collector.questions]

    def buy(self, purchases: np.ndarray, round_number: int) -> None:
        lots = self._lots(purchases)
        if not self._collector.ledger.plans:
            self._preflight(lots)
        if round_number != self._round:
            self._round = round_number
            print(f"Round {round_number + 1}, after {self.tokens:,} tokens", file=sys.stderr)
        self._collector.order(lots, self._plan(round_number))

    def _preflight(self, lots: list[Lot]) -> Estimate:
        if self._goal.budget is None:
            print(
                "The estimate is for the first round; fpa forecast prices the rest.",
                file=sys.stderr,
            )
        return self._collector.preflight(lots, check=self._check, budget=self._goal.budget)

    def _plan(self, round_number: int) -> dict[str, Any]:
        return {"design": "adaptive", **asdict(self._goal), "round": round_number}

    def _lots(self, purchases: np.ndarray) -> list[Lot]:
        slots = defaultdict(list)
        for question, row, slot in sorted(purchases.tolist()):
            slots[question, row].append(slot)
        questions = self._collector.questions
        return [
            Lot(questions[question].name, questions[question].grid[row].position, tuple(branches))
            for (question, row), branches in slots.items()
        ]
