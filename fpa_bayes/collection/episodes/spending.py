"""What an agent's rollouts cost: money, tokens read and written, or else one each."""

import threading

from fpa_bayes.data.schema import DIVERGED, ERROR
from fpa_bayes.engines.till import Till
from fpa_bayes.errors import FpaError
from fpa_bayes.io.runs.bill import MODEL
from fpa_bayes.io.runs.journal import Rollout
from fpa_bayes.io.runs.writing import ShardWriter

# Under a cap in money, this multiple of the dearest rollout so far is set aside for each new one.
_MARGIN = 2


class Spending:
    """Nothing can stop an agent part way, so a rollout begins only if a dear one would still fit.

    A `limit` is in tokens or rollouts. One in money is the bill's.
    """

    def __init__(self, shard: ShardWriter, till: Till) -> None:
        self._shard, self._till, self._lock = shard, till, threading.Lock()
        self.limit: float | None = None
        self.rollouts = self.tokens = self._most_tokens = 0
        self._most_money, self._has_finished, self.counts_tokens = 0.0, False, False

    @property
    def is_money(self) -> bool:
        return self._till.bill.terms.budget is not None

    @property
    def spent(self) -> float:
        if self.is_money:
            return self._till.spent
        return self.tokens if self.counts_tokens else self.rollouts

    def cost(self, rollout: Rollout) -> float:
        if self.is_money:
            return self._till.bill.price(MODEL).cost(rollout.prompt_length or 0, rollout.length)
        return _tokens(rollout) if self.counts_tokens else 1

    def add(self, rollout: Rollout, instead: Rollout | None = None) -> None:
        with self._lock:
            self.rollouts += instead is None
            self.tokens += _tokens(rollout) - (_tokens(instead) if instead else 0)
            self.counts_tokens |= rollout.prompt_length is not None
            self._most_tokens = max(self._most_tokens, _tokens(rollout))
            self._most_money = max(self._most_money, self.cost(rollout) * self.is_money)
            # At the end of an episode nothing is left to do, which says nothing of the cost.
            last = self._shard.questions[rollout.key.question].grid[-1].position
            is_whole = rollout.finish_reason not in (DIVERGED, ERROR)
            self._has_finished |= is_whole and rollout.key.position < last

    def has_room(self, under_way: int) -> bool:
        """If there is none, and nothing is under way, the till is empty."""
        if self.limit is None and not self.is_money:
            return True
        left = self._till.left if self.is_money else (self.limit or 0) - self.spent
        if not self._has_finished:
            # Until one has shown what a rollout costs, they go one at a time.
            fits = left > 0 and not under_way
        elif self.is_money and not self.counts_tokens:
            raise FpaError(
                "a budget in money needs to know each rollout's tokens; have the agent return "
                "fpa.Episode(outcome, input_tokens=…, output_tokens=…)"
            )
        else:
            most = _MARGIN * self._most_money if self.is_money else self._most_tokens or 1
            fits = left >= most * (under_way + 1)
        self._till.is_empty |= not (fits or under_way)
        return fits


def _tokens(rollout: Rollout) -> int:
    return rollout.length + (rollout.prompt_length or 0)
