"""What an agent's rollouts cost: money, tokens read and written, or else one each."""

import threading
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from fpa_bayes.data.schema import DIVERGED, ERROR, OUT_OF_BUDGET
from fpa_bayes.engines.till import Till
from fpa_bayes.errors import FpaError
from fpa_bayes.io.runs.bill import MODEL
from fpa_bayes.io.runs.journal import Rollout, RolloutId
from fpa_bayes.io.runs.writing import ShardWriter

# Under a cap in money, at least this multiple of a dear rollout's cost is set aside.
_MARGIN = 2
# Beside other calls, so many dear rollouts more are, divided by those that the episode has shown.
_DOUBT = 16
# Until an episode has shown so many, it may be as dear for its size as any other that is
# at most so many times smaller.
_FEW, _ALIKE = 4, 4


@dataclass
class _Shown:
    """An episode's whole rollouts, its dearest try, and the largest size that they were of."""

    count: int = 0
    dearest: float = 0.0
    size: float = 0.0


class Spending:
    """Nothing can stop an agent part way, so a rollout begins only if a dear one would still fit.

    A `limit` is in tokens, unless there are none or it is `by_rollouts`. Money is the bill's.
    """

    def __init__(self, shard: ShardWriter, till: Till, by_rollouts: bool) -> None:
        self._shard, self._till, self._lock = shard, till, threading.Lock()
        self.limit: float | None = None
        self.rollouts = self.tokens = 0
        self.counts_tokens = self._has_finished = False
        self.by_rollouts = by_rollouts
        self._shown: defaultdict[str, _Shown] = defaultdict(_Shown)

    @property
    def is_money(self) -> bool:
        return self._till.bill.terms.budget is not None

    @property
    def has_budget(self) -> bool:
        return self.is_money or self.limit is not None

    @property
    def is_rollouts(self) -> bool:
        return not self.is_money and (self.by_rollouts or not self.counts_tokens)

    @property
    def is_blind(self) -> bool:
        """There is a budget, and no rollout has shown what one costs."""
        return self.has_budget and not self._has_finished

    @property
    def spent(self) -> float:
        if self.is_money:
            return self._till.spent
        return self.rollouts if self.is_rollouts else self.tokens

    def cost(self, rollout: Rollout) -> float:
        if self.is_rollouts:
            return 1
        return self.worth(rollout.prompt_length or 0, rollout.length, rollout.cached or 0)

    def size(self, name: str, position: int) -> float:
        """What the recording's own rest would cost. At its end that is nothing."""
        episode = self._shard.questions[name]
        return self.worth(episode.tokens_before(position), episode.tokens_after(position))

    def add(self, rollout: Rollout, instead: Rollout | None = None) -> None:
        name, size = rollout.key.question, self.size(*rollout.key[:2])
        # The cache may miss, so the margin must cover the full price.
        uncached = self.worth(rollout.prompt_length or 0, rollout.length)
        with self._lock:
            self.rollouts += instead is None
            self.tokens += _tokens(rollout) - (_tokens(instead) if instead else 0)
            self.counts_tokens |= rollout.prompt_length is not None
            shown = self._shown[name]
            shown.dearest = max(shown.dearest, self.cost(rollout), uncached / _MARGIN)
            if size and rollout.finish_reason not in (DIVERGED, ERROR, OUT_OF_BUDGET):
                shown.count, shown.size = shown.count + 1, max(shown.size, size)
                self._has_finished = True

    def has_shown(self, name: str) -> bool:
        return self._shown[name].count > 0

    def has_room(self, key: RolloutId, under_way: Collection[RolloutId], paid: float = 0) -> bool:
        """Those `under_way` are known to have `paid` so much, and may be far from their end."""
        if not self.has_budget:
            return True
        if self.is_blind:
            return self.left > 0 and not under_way
        if self.is_money and not self.counts_tokens:
            raise FpaError(
                "a budget in money needs to know each rollout's tokens; have the agent return "
                "fpa.Episode(outcome, input_tokens=…, output_tokens=…)"
            )
        doubt = _DOUBT if under_way else 1
        return sum(self._aside(*each[:2], doubt) for each in (key, *under_way)) + paid <= self.left

    def pass_over(self, key: RolloutId) -> None:
        """It has no room even alone. The till is empty once no turn of any episode has."""
        (passed := self._till.passed_over).add(key[:2])
        places = ((n, at.position) for n, q in self._shard.questions.items() for at in q.grid[:-1])
        fits = (self._aside(*each, 1) <= self.left for each in places if each not in passed)
        self._till.is_empty |= self.is_blind or not any(fits)

    @property
    def left(self) -> float:
        return self._till.left if self.is_money else (self.limit or 0) - self.spent

    def _aside(self, name: str, position: int, doubt: float) -> float:
        if self.is_rollouts:
            return 1
        size = self.size(name, position)
        with self._lock:
            shown = self._shown[name]
            like = [shown] if shown.count >= _FEW else list(self._shown.values())
            # What no transcript shows, such as the tools' definitions, inflates small ones' ratios.
            least = min(size, max(each.size for each in like)) / _ALIKE
            ratio = max(each.dearest / each.size for each in like if each.size > least)
        margin = max(1 + doubt / (shown.count + 1), _MARGIN * self.is_money)
        return margin * max(shown.dearest, ratio * size)

    def worth(self, read: int, written: int, cached: int = 0) -> float:
        if self.is_money:
            return self._till.bill.price(MODEL).cost(read, written, cached)
        return read + written


def _tokens(rollout: Rollout) -> int:
    return rollout.length + (rollout.prompt_length or 0)
