"""What a run has ordered and what it has got, kept up to date as its journal is read or written."""

import random
import warnings
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from fpa_bayes.errors import FpaError, FpaWarning
from fpa_bayes.io.runs.journal import Cell, Entry, Lot, Order, Rollout, RolloutId, read_journal
from fpa_bayes.io.runs.records import PreparedQuestion, PreparedStart

_SHORTEST_LINE = 120


class Ledger:
    """`waiting` rollouts were begun. Unless it `keeps` them, a finished one takes one bit.

    A finished rollout waits again if it `goes_on`, as one cut off under a lower limit does. It
    `is_paused` while the last entry is an order that pauses. Orders have asked for at most so many
    `paths` of a question.
    """

    def __init__(
        self, keeps: bool = True, goes_on: Callable[[Rollout], bool] = lambda _: False
    ) -> None:
        self.lots: list[Lot] = []
        self.plans: list[dict[str, Any]] = []
        self.ordered: Counter[Cell] = Counter()
        self.waiting: dict[RolloutId, Rollout] = {}
        self.rollouts: dict[RolloutId, Rollout] = {}
        self.next_order, self.is_paused, self.paths = 0, False, 1
        self.mending: Order | None = None
        self._keeps, self._goes_on = keeps, goes_on
        self._finished: defaultdict[Cell, int] = defaultdict(int)
        self._most_lost = 0

    def read(self, journal: Path, questions: Collection[PreparedQuestion]) -> Iterator[Rollout]:
        """Enter a journal, and yield its finished rollouts. A damaged line loses only itself."""
        slots = {(q.name, at.position): len(at.branches) for q in questions for at in q.grid}
        for start in (each for each in questions if isinstance(each, PreparedStart)):
            self.include(start)
        damaged: dict[int, int] = {}
        strangers = line = 0
        for line, entry in read_journal(journal):
            if isinstance(entry, bytes):
                damaged[line] = 1 + len(entry) // _SHORTEST_LINE
            elif not all(0 <= b < slots.get((q, at), 0) for q, at, b in _cells(entry)):
                damaged[line], strangers = 1, strangers + 1
            elif isinstance(entry, Rollout):
                if self.enter(entry):
                    yield entry
            else:
                if entry.mends:
                    damaged.clear()
                elif entry.number != self.next_order and not damaged:
                    damaged[line] = 0
                self.enter(entry)
        if strangers > max(2, line // 10):
            raise FpaError(f"{journal.name} belongs to another run: its branches differ")
        if damaged:
            self._most_lost = sum(damaged.values())
            self.mending = Order(self.next_order, self._unordered(), mends=True)
            self.enter(self.mending)
            lines = ", ".join(map(str, list(damaged)[:5])) + ", …" * (len(damaged) > 5)
            warnings.warn(
                f"{journal}: line {lines} is damaged, and was passed over. Run the "
                "same collect command again to buy what it held",
                FpaWarning,
                stacklevel=2,
            )

    def include(self, start: PreparedStart) -> None:
        """Count the samples of a search as ordered."""
        if (more := start.samples - self.ordered[start.cell]) > 0:
            self.lots.append(Lot(start.name, 0, (start.SEARCH,) * more))
            self.ordered[start.cell] += more

    def _unordered(self) -> tuple[Lot, ...]:
        """Lots for rollouts whose order was lost. Shuffled, they are a mixture's draws again."""
        branches: defaultdict[tuple[str, int], list[int]] = defaultdict(list)
        for cell, bits in sorted(self._finished.items()):
            branches[cell[:2]] += [cell[2]] * (bits.bit_length() - self.ordered[cell])
        shuffle = random.Random(0).sample
        return tuple(Lot(*at, tuple(shuffle(b, len(b)))) for at, b in branches.items() if b)

    def enter(self, entry: Entry) -> bool:
        """Whether the entry finishes a rollout."""
        self.is_paused = isinstance(entry, Order) and entry.pauses
        if isinstance(entry, Order):
            self.next_order = entry.number + 1
            self.plans += [] if entry.pauses else [entry.plan]
            self.paths = max(self.paths, entry.plan.get("paths", 1))
            self.lots += entry.lots
            self.ordered.update(_cells(entry))
            return False
        key = entry.key
        if self.is_finished(key) and not entry.replaces:
            return False
        if entry.is_partial or self._goes_on(entry):
            self.reopen(entry)
        else:
            self.waiting.pop(key, None)
            self._finished[key[:3]] |= 1 << key.index_in_branch
        if self._keeps and not entry.is_partial:
            self.rollouts[key] = replace(entry, token_ids=None) if entry.token_ids else entry
        return key not in self.waiting

    def reopen(self, rollout: Rollout) -> None:
        """Let a rollout wait for more, which will then count in its place."""
        key, ids = rollout.key, None if rollout.token_ids is None else array("I", rollout.token_ids)
        replaces = rollout.replaces or not rollout.is_partial
        self.waiting[key] = replace(rollout, token_ids=ids, replaces=replaces)
        self._finished[key[:3]] &= ~(1 << key.index_in_branch)

    def is_finished(self, key: RolloutId) -> bool:
        return bool(self._finished[key[:3]] >> key.index_in_branch & 1)

    def bought(self) -> list[Rollout]:
        """Without those that were tried, and never ordered."""
        return [each for key, each in self.rollouts.items() if key[3] < self.ordered[key[:3]]]

    def used(self) -> tuple[int, int]:
        """The tokens that the ordered rollouts have read and generated."""
        bought = self.bought()
        return sum(each.prompt_length or 0 for each in bought), sum(each.length for each in bought)

    def missing(self, counts: Counter[Cell]) -> dict[Cell, int]:
        """How many of each cell's first `counts` rollouts are unfinished, where any are."""
        owed = {c: (~self._finished[c] & (1 << n) - 1).bit_count() for c, n in counts.items()}
        return {cell: count for cell, count in owed.items() if count}

    def unfinished(self, cell: Cell, count: int) -> Iterator[RolloutId]:
        """As they stand now, so that one reopened meanwhile is not got twice."""
        finished = self._finished[cell]
        return (RolloutId(*cell, index) for index in range(count) if not finished >> index & 1)

    @property
    def plan(self) -> dict[str, Any]:
        """Each setting as it last was. The aim is the last adaptive stage's; 0 is the curve."""
        whole = {name: value for plan in self.plans for name, value in plan.items()}
        if adaptive := [plan for plan in self.plans if plan.get("design") == "adaptive"]:
            for name in {"top", "min_size"} - adaptive[-1].keys():
                whole.pop(name, None)
            if earlier := {plan.get("top", 0) for plan in adaptive} - {whole.get("top", 0)}:
                whole["earlier_top"] = sorted(earlier)
        return whole

    @property
    def has_ended(self) -> bool:
        """Whether what is missing is only what an adaptive run's budget did not reach."""
        return self.is_paused and self.plans[-1].get("design") == "adaptive"

    def usable(
        self, rollouts: Mapping[RolloutId, Rollout], lacks: Callable[[Rollout], bool]
    ) -> defaultdict[str, list[Rollout]]:
        """Each question's `rollouts` as they were ordered, up to the first lot that lacks one.

        Which rollouts have finished depends on their length, and length predicts the outcome.
        Where the sequence is cut depends only on rollouts up to the cut, so no later short one
        gets in. As many gaps as damaged lines can account for are passed over, and in a pause all
        are, since a rollout that was never begun has no length to be picked by.
        """
        usable: defaultdict[str, list[Rollout]] = defaultdict(list)
        cut, lost = set(), 0
        for lot, keys in zip(self.lots, keys_by_lot(self.lots, Counter()), strict=True):
            if lot.question in cut:
                continue
            found = [rollouts[key] for key in keys if key in rollouts]
            gaps = 0 if self.is_paused else len(keys) - len(found)
            if lost + gaps > self._most_lost or any(map(lacks, found)):
                cut.add(lot.question)
            else:
                usable[lot.question] += found
                lost += gaps
        return usable


def cells_of(lots: Iterable[Lot]) -> Iterator[Cell]:
    """A cell for each rollout."""
    return ((name, position, branch) for name, position, branches in lots for branch in branches)


def _cells(entry: Entry) -> Iterable[Cell]:
    return cells_of(entry.lots) if isinstance(entry, Order) else [entry.key[:3]]


def keys_by_lot(lots: Iterable[Lot], ordered: Counter[Cell]) -> Iterator[list[RolloutId]]:
    """Each lot's keys. `ordered` counts each branch's earlier rollouts, and is kept up to date."""
    for question, position, branches in lots:
        keys = []
        for branch in branches:
            keys.append(RolloutId(question, position, branch, ordered[question, position, branch]))
            ordered[question, position, branch] += 1
        yield keys
