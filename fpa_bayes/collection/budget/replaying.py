"""The policy, run on recorded rollouts and a simulated clock."""

import heapq
import json
from collections.abc import Mapping
from itertools import count
from typing import Any, cast

import numpy as np
import xarray as xr

from fpa_bayes.collection.budget.commitments import Purchase
from fpa_bayes.collection.budget.goal import Goal
from fpa_bayes.collection.budget.policy import Policy, spend
from fpa_bayes.collection.budget.tally import Tally, link, require_lengths, tally_of, tokens_before
from fpa_bayes.data.checked import checked_among, without_checked
from fpa_bayes.data.questions import ByQuestion, Datasets, questions
from fpa_bayes.data.rollouts import Queues, rollouts_of, with_rollouts
from fpa_bayes.data.schema import base_slots, has_branch_probs, settings
from fpa_bayes.data.sharing import with_shared_rollouts
from fpa_bayes.errors import require_whole
from fpa_bayes.io.runs.scores import Value
from fpa_bayes.progress import Meter

SLOTS = 256


def replay[T: (xr.Dataset, xr.DataTree)](
    data: T,
    budget: float | None = None,
    *,
    precision: float | None = None,
    top: int | None = None,
    min_size: float | None = None,
    prior: Any = None,
    price: tuple[float, float] | None = None,
    slots: int = SLOTS,
    seed: int = 0,
) -> T:
    """Keep the rollouts that an adaptive run would have bought from recorded ones.

    Parameters
    ----------
    data : Dataset or DataTree
        Recorded rollouts, with their lengths. The questions of a tree share one budget.
    budget : float, optional
        The generated tokens to spend, or the money if there is a `price`.
        With a `precision`, it is the cap.
    precision : float, optional
        Stop once no 90% interval has a larger half-width.
    top : int, optional
        Spend on naming and sizing this many sentences, those that `importance` ranks first.
        A `precision` is then that of their effects.
    min_size : float, optional
        With `top` and a `precision`, smaller effects are not pursued. By default as in `forks`.
    price : (float, float), optional
        What a million input tokens and a million generated ones cost.
    prior : Branching or path, optional
        A learned prior, by which to plan. Fit the rollouts under the same one.
    slots : int
        How many rollouts the simulated engine generates at once, all at the same speed.
    seed : int
        The same seed buys the same rollouts.

    Returns
    -------
    Dataset or DataTree
        The rollouts bought. `attrs["stopped_by"]` is "budget", "precision", "cap" or "rollouts",
        and with `top` also "min_size" or "outcomes".
        `attrs["steps"]` is how long the engine took, in units of the time that one token takes.
        `attrs["cost"]` is the money spent.

    Examples
    --------
    >>> bought = fpa.replay(fpa.datasets.example(), budget=3000)
    """
    require_whole("slots", slots)
    goal = Goal.of(budget, precision, price, top, min_size, prior)
    bought = replayed(questions(data), goal, seed, slots)
    result, first = bought.gathered(), bought.first.attrs
    result.attrs |= {name: first[name] for name in ("stopped_by", "steps", "cost") if name in first}
    return cast(T, result)


def replayed(
    named: Mapping[str, xr.Dataset], goal: Goal, seed: int, slots: int = SLOTS
) -> Datasets:
    named = with_shared_rollouts(ByQuestion(named))
    recordings = ByQuestion({name: Recording(data, name) for name, data in named.items()})
    engine = SimulatedEngine(list(recordings.values()), slots)
    stop = spend(engine, goal, seed)
    attrs = {"stopped_by": stop.reason, "steps": engine.ticks}
    return recordings.map(
        lambda each: each.result().assign_attrs(
            attrs if stop.cost is None else attrs | {"cost": stop.cost},
            settings=json.dumps(settings(each.data) | {"replayed": goal.record()}),
        )
    )


class Recording:
    """One question's rollouts, each branch's handed out in their recorded order."""

    def __init__(self, data: xr.Dataset, name: str = "") -> None:
        self.data, self.name, self._rollouts = data, name, rollouts_of(data)
        require_lengths(data, name, "replay")
        row, slot, shape = self._rollouts.row, self._rollouts.slot, data["is_forced"].shape
        if not has_branch_probs(data):
            # Without probabilities there is no choice of branch: a position has one queue.
            slot = np.where(data["is_forced"].values[row, slot], slot, base_slots(data)[row])
        self._queues = Queues(row * shape[1] + slot, shape[0] * shape[1])
        self._room = self._queues.sizes.reshape(shape).copy()
        labels = data["outcome"].to_numpy().astype(object)[self._rollouts.outcome]
        self._outcomes = self._rollouts.extras.get("value", labels)
        self._before = tokens_before(data)
        self._taken: list[int] = []
        self._paid: list[int] = []

    def take(self, row: int, slot: int, is_paid: bool = True) -> tuple[Value, int]:
        cell = np.array(row * self._room.shape[1] + slot)
        index = int(self._queues.index(cell, self._queues.sizes[cell] - self._room[row, slot]))
        self._room[row, slot] -= 1
        self._taken.append(index)
        self._paid += [index] * is_paid
        return self._outcomes[index], int(self._rollouts.length[index])

    def used(self) -> tuple[int, int]:
        rollouts, taken = self._rollouts, np.array(self._paid, np.int64)
        return self._before[rollouts.row[taken]].sum(), rollouts.length[taken].sum()

    def tally(self) -> Tally:
        return tally_of(
            self.result(without_checked(self.data)), room=self._room, before=self._before
        )

    def result(self, data: xr.Dataset | None = None) -> xr.Dataset:
        """By default with the checks of the rollouts that were taken, which steer nothing."""
        design = "adaptive" if has_branch_probs(self.data) else "mixture"
        taken = np.array(self._taken, np.int64)
        data = checked_among(self.data, self._rollouts, taken) if data is None else data
        data = data.drop_vars("planned", errors="ignore")
        return with_rollouts(data, self._rollouts.take(taken), design)


class SimulatedEngine:
    """At each tick of its clock, every rollout in a slot gains one token."""

    def __init__(self, recordings: list[Recording], slots: int = SLOTS) -> None:
        self.recordings, self.slots, self.ticks = recordings, slots, 0

    def tallies(self) -> list[Tally]:
        tallies = [each.tally() for each in self.recordings]
        if len(named := {each.name: each.data for each in self.recordings}) == len(tallies):
            link(tallies, named)
        return tallies

    def used(self) -> tuple[int, int]:
        read, generated = np.sum([each.used() for each in self.recordings], axis=0)
        return int(read), int(generated)

    def billed(self) -> None:
        return None

    def serve(self, policy: Policy) -> None:
        running: list[tuple[int, int, Purchase, Value, int]] = []
        order = count()
        with Meter("Replaying", policy.tokens_to_buy, "tokens") as meter:
            while True:
                for purchase in policy.more(self.slots - len(running)):
                    recording = self.recordings[purchase.question]
                    outcome, length = recording.take(purchase.row, purchase.slot)
                    twins = policy.planners[purchase.question].tally.twins
                    for other, *cell in twins.get((purchase.row, purchase.slot), ()):
                        # Each path has a shared branch's rollouts in the same order.
                        self.recordings[other].take(cell[0], cell[1], is_paid=False)
                    end = self.ticks + length
                    heapq.heappush(running, (end, next(order), purchase, outcome, length))
                if not running:
                    return
                self.ticks = running[0][0]
                while running and running[0][0] == self.ticks:
                    *_, purchase, outcome, length = heapq.heappop(running)
                    policy.arrived(purchase, outcome, length)
                    meter.advance(length)
