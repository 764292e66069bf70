"""The policy, run on recorded rollouts."""

import json
from dataclasses import replace
from typing import cast

import numpy as np
import xarray as xr

from fpa_bayes.collection.budget.goal import Goal
from fpa_bayes.collection.budget.spending import spend
from fpa_bayes.data.building import gathered
from fpa_bayes.data.rollouts import Queues, Rollouts, rank_within, rollouts_of, with_rollouts
from fpa_bayes.data.schema import Named, base_slots, has_branch_probs, questions, settings
from fpa_bayes.errors import FpaError


def replay[T: (xr.Dataset, xr.DataTree)](
    data: T,
    budget: float | None = None,
    *,
    precision: float | None = None,
    seed: int = 0,
) -> T:
    """Keep the rollouts that an adaptive run would have bought from recorded ones.

    Parameters
    ----------
    data : Dataset or DataTree
        Recorded rollouts, with their lengths. The questions of a tree share one budget.
    budget : float, optional
        The generated tokens to spend. With a `precision`, it is the cap.
    precision : float, optional
        Stop once no 90% interval has a larger half-width.
    seed : int
        The same seed buys the same rollouts.

    Returns
    -------
    Dataset or DataTree
        The rollouts bought. `attrs["stopped_by"]` is "budget", "precision", "cap" or "rollouts".

    Examples
    --------
    >>> bought = fpa.replay(fpa.datasets.example(), budget=3000)
    """
    bought = replayed(questions(data), Goal.of(budget, precision), seed)
    result = gathered(bought)
    result.attrs["stopped_by"] = next(iter(bought.values())).attrs["stopped_by"]
    return cast(T, result)


def replayed(named: Named, goal: Goal, seed: int) -> Named:
    recordings = {name: Recording(data) for name, data in named.items()}
    stop = spend(Recordings(list(recordings.values())), goal, seed)
    return {
        name: each.result().assign_attrs(
            stopped_by=stop.reason,
            settings=json.dumps(settings(each.data) | {"replayed": goal.record()}),
        )
        for name, each in recordings.items()
    }


class Recording:
    """One question's rollouts, handed out in their recorded order."""

    def __init__(self, data: xr.Dataset) -> None:
        self.data, self.rollouts = data, rollouts_of(data)
        if not len(self.rollouts):
            raise FpaError("there are no rollouts at all")
        if not self.rollouts.length.any():
            raise FpaError("replay counts tokens, and these rollouts have no lengths")
        self.shape = data["branch_prob"].shape
        slot = self.rollouts.slot
        if not has_branch_probs(data):
            # Without probabilities there is no choice of branch: a position has one queue.
            slot = np.where(
                data["is_forced"].values[self.rollouts.row, slot],
                slot,
                base_slots(data)[self.rollouts.row],
            )
        self.queues = Queues(
            self.rollouts.row * self.shape[1] + slot, self.shape[0] * self.shape[1]
        )
        self.room = self.queues.sizes.copy()
        self.taken, self.tokens = np.empty(0, np.int64), 0
        self.longest = int(settings(data).get("max_tokens") or self.rollouts.length.max())

    def buy(self, row: np.ndarray, slot: np.ndarray) -> None:
        cells = row * self.shape[1] + slot
        new = self.queues.index(cells, (self.queues.sizes - self.room)[cells] + rank_within(cells))
        np.subtract.at(self.room, cells, 1)
        self.taken = np.concatenate([self.taken, new])
        self.tokens += int(self.rollouts.length[new].sum())
        self.longest = int(self.rollouts.length[new].max(initial=self.longest))

    def result(self, rollouts: Rollouts | None = None) -> xr.Dataset:
        design = "adaptive" if has_branch_probs(self.data) else "mixture"
        return with_rollouts(self.data, (rollouts or self.rollouts).take(self.taken), design)


class Recordings:
    """Recorded questions as the policy's source of rollouts."""

    def __init__(self, recordings: list[Recording]) -> None:
        self.recordings = recordings

    @property
    def tokens(self) -> int:
        return sum(each.tokens for each in self.recordings)

    def bought(self) -> list[xr.Dataset]:
        return [each.result(replace(each.rollouts, extras={})) for each in self.recordings]

    def room(self) -> list[np.ndarray]:
        return [each.room.reshape(each.shape) for each in self.recordings]

    def longest(self) -> list[int]:
        return [each.longest for each in self.recordings]

    def buy(self, purchases: np.ndarray, round_number: int) -> None:
        for question in np.unique(purchases[:, 0]):
            self.recordings[question].buy(*purchases[purchases[:, 0] == question, 1:].T)
