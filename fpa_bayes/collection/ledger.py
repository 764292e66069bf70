"""What a run has ordered and what it has got, in about a bit for each rollout."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from fpa_bayes.io.runs.journal import Entry, Key, Order, Rollout

type Cell = tuple[str, int, int]


class Ledger:
    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self.ordered: Counter[Cell] = Counter()
        self.plans: list[dict[str, Any]] = []
        self.unread: dict[Key, Rollout] = {}
        self.tokens = 0
        self._finished: defaultdict[Cell, int] = defaultdict(int)
        for entry in entries:
            self.enter(entry)

    def enter(self, entry: Entry) -> None:
        if isinstance(entry, Order):
            self.plans.append(entry.plan)
            for question, position, branches in entry.lots:
                self.ordered.update((question, position, branch) for branch in branches)
        elif self.is_finished(entry.key):
            return
        elif entry.outcome is None:
            self.unread[entry.key] = entry
        else:
            self.unread.pop(entry.key, None)
            self._finished[entry.key[:3]] |= 1 << entry.key.index_in_branch
            self.tokens += entry.length

    def is_finished(self, key: Key) -> bool:
        return bool(self._finished[key[:3]] >> key.index_in_branch & 1)

    def owed(self) -> int:
        return sum(
            (~self._finished[cell] & (1 << count) - 1).bit_count()
            for cell, count in self.ordered.items()
        )

    def outstanding(self) -> Iterator[Key]:
        """Ordered but unfinished, by question and position so that prefixes stay cached."""
        rank = {name: i for i, name in enumerate(dict.fromkeys(cell[0] for cell in self.ordered))}
        for cell in sorted(self.ordered, key=lambda cell: (rank[cell[0]], *cell[1:])):
            keys = (Key(*cell, index) for index in range(self.ordered[cell]))
            yield from (key for key in keys if not self.is_finished(key))
