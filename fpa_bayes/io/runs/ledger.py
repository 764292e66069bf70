"""What a run has ordered and what it has got, kept up to date as its journal is read or written."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from fpa_bayes.io.runs.journal import Entry, Key, Lot, Order, Rollout

type Cell = tuple[str, int, int]


class Ledger:
    """`waiting` rollouts were begun. Unless it `keeps` them, a finished one takes one bit."""

    def __init__(self, keeps: bool = True) -> None:
        self.lots: list[Lot] = []
        self.plans: list[dict[str, Any]] = []
        self.ordered: Counter[Cell] = Counter()
        self.waiting: dict[Key, Rollout] = {}
        self.rollouts: dict[Key, Rollout] = {}
        self._keeps = keeps
        self._finished: defaultdict[Cell, int] = defaultdict(int)

    def enter(self, entry: Entry) -> bool:
        """Whether the entry finishes a rollout."""
        if isinstance(entry, Order):
            self.plans.append(entry.plan)
            self.lots += entry.lots
            for question, position, branches in entry.lots:
                self.ordered.update((question, position, branch) for branch in branches)
            return False
        key = entry.key
        if self.is_finished(key):
            return False
        if entry.outcome is None:
            self.waiting[key] = entry
            return False
        self.waiting.pop(key, None)
        self._finished[key[:3]] |= 1 << key.index_in_branch
        if self._keeps:
            self.rollouts[key] = entry
        return True

    def is_finished(self, key: Key) -> bool:
        return bool(self._finished[key[:3]] >> key.index_in_branch & 1)

    @property
    def tokens(self) -> int:
        return sum(rollout.length for rollout in self._bought())

    @property
    def prompt_tokens(self) -> int:
        return sum(rollout.prompt_length or 0 for rollout in self._bought())

    def _bought(self) -> Iterator[Rollout]:
        return (each for key, each in self.rollouts.items() if key[3] < self.ordered[key[:3]])

    def missing(self, counts: Counter[Cell]) -> dict[Cell, int]:
        """How many of each cell's first `counts` rollouts are unfinished, where any are."""
        owed = {c: (~self._finished[c] & (1 << n) - 1).bit_count() for c, n in counts.items()}
        return {cell: count for cell, count in owed.items() if count}

    def unfinished(self, cell: Cell, count: int) -> Iterator[Key]:
        keys = (Key(*cell, index) for index in range(count))
        return (key for key in keys if not self.is_finished(key))

    def usable(self, lacks: Callable[[Rollout], bool]) -> defaultdict[str, list[Rollout]]:
        """Each question's rollouts as they were ordered, up to the first lot that lacks one.

        Which rollouts have finished depends on their length, and length predicts the outcome.
        Where the sequence is cut depends only on rollouts up to the cut, so no later short one
        gets in.
        """
        usable = defaultdict(list)
        for keys in keys_by_lot(self.lots, Counter()):
            found = [self.rollouts[key] for key in keys if key in self.rollouts]
            if len(found) < len(keys) or any(map(lacks, found)):
                break
            usable[keys[0].question] += found
        return usable


def keys_by_lot(lots: Iterable[Lot], ordered: Counter[Cell]) -> Iterator[list[Key]]:
    """Each lot's keys. `ordered` counts each branch's earlier rollouts, and is kept up to date."""
    for question, position, branches in lots:
        keys = []
        for branch in branches:
            keys.append(Key(question, position, branch, ordered[question, position, branch]))
            ordered[question, position, branch] += 1
        yield keys
