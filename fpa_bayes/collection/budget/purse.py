"""What a run has spent and promised, and how much more it can safely promise.

No rollout is stopped for being long, since length predicts the outcome. So the budget is kept by
holding back a reserve for the rollouts in flight. Amounts are in generated tokens.
"""

import heapq
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fpa_bayes.collection.budget.lengths import OFFSET
from fpa_bayes.collection.budget.tally import Tally

# Spending aims at the limit, should stay under the first multiple of it, and must under the second.
_LIKELY, _AT_WORST = 1.04, 1.2
_STANDARD_DEVIATIONS = 1.7
# How wrong the expected lengths may all be, before much has been spent.
_SHARED_ERROR = 0.3
# A rollout is overdue at this multiple of its expected length. It may then be running away, to the
# longest length seen, or a multiple of its own, or, until many have been tested, a long reply's.
_OVERDUE, _RUNAWAY, _LONG_REPLY, _WELL_TESTED = 3, 3, 1024, 100
_FEW = 10


@dataclass(eq=False, slots=True)
class Purchase:
    """One rollout. `sent` and `due` are times on the purse's clock."""

    question: int
    row: int
    slot: int
    sent: float = np.inf
    due: float = np.inf


class Purse:
    """`now` counts decoding steps: a rollout of 30 tokens that was sent at 100 arrives at 130."""

    def __init__(self, tallies: Sequence[Tally], limit: float, spent: float, input_share: float):
        self._tallies, self._input_share = tallies, input_share
        self.limit, self.spent, self.now = limit, spent, 0.0
        self.open: defaultdict[int, dict[Purchase, None]] = defaultdict(dict)
        self._dues: list[float] = []
        self._settled: set[int] = set()
        # Of the rollouts that have had the time to become overdue.
        self._tested = sum(map(len, tallies))
        self._longest = max(float((t.tokens / np.maximum(t.finished, 1)).max()) for t in tallies)
        self._has_lengths = self._tested > 0
        # With room for only a few runaways, chance does not average out.
        self._is_small = limit < _FEW * min(max(t.lengths.limit for t in tallies), _LONG_REPLY)
        self.review()

    def promise(self, purchase: Purchase) -> None:
        self.open[purchase.question][purchase] = None

    def send(self, purchase: Purchase) -> None:
        expected = self._tallies[purchase.question].lengths.expected[purchase.row]
        purchase.sent, purchase.due = self.now, self.now + _OVERDUE * (expected + OFFSET)
        heapq.heappush(self._dues, purchase.due)

    def settle(self, purchase: Purchase, length: int, prompt_length: float) -> None:
        del self.open[purchase.question][purchase]
        if not self.open[purchase.question]:
            del self.open[purchase.question]
            self._settled.add(purchase.question)
        self.spent += length + self._input_share * prompt_length
        self.now = max(self.now, purchase.sent + length)
        self._longest, self._has_lengths = max(self._longest, length), True

    def review(self) -> None:
        """Learn from the ages of the rollouts in flight, and price them anew."""
        while self._dues and (self._dues[0] <= self.now or not self.open):
            heapq.heappop(self._dues)
            self._tested += 1
        for question in self._settled - self.open.keys():
            self._tallies[question].lengths.update(np.empty(0, np.int64), np.empty(0))
        self._settled.clear()
        self._sums, self._running_away, overdue = np.zeros(4), 0.0, 0
        for question, purchases in self.open.items():
            row, sent, due = np.array([(p.row, p.sent, p.due) for p in purchases]).T
            row, age = row.astype(np.int64), np.maximum(self.now - sent, 0)
            self._tallies[question].lengths.update(row[age > 0], age[age > 0])
            terms = self._terms(question, row, age)
            self._sums += terms.sum(1)
            self._running_away += terms[3, due <= self.now].sum()
            overdue += int((due <= self.now).sum())
        # A cautious chance that a rollout runs away, in the manner of the rule of three.
        self._risk = min((overdue + 3) / (self._tested + 1), 1)
        if self._is_small:
            self._risk = 1

    @property
    def committed(self) -> float:
        """What will have been spent once all that is promised has arrived, as last reviewed."""
        return float(self.spent + self._sums[0])

    def affordable(self, question: int, row: np.ndarray, up_to: float) -> int:
        """How many of these rollouts, from the first on, fit with their reserve."""
        terms = self._terms(question, row, 0 * row)
        cost, to_come, variance, excess = self._sums[:, None] + terms.cumsum(1)
        shared = _SHARED_ERROR * to_come * np.sqrt(cost / (cost + self.spent))
        likely = cost + _STANDARD_DEVIATIONS * np.sqrt(variance + shared**2)
        one_more = min(self._longest, self._tallies[question].lengths.limit)
        in_flight = sum(map(len, self.open.values())) + 1 + np.arange(len(row))
        share = np.minimum(self._risk + 2 * np.sqrt(self._risk / in_flight), 1)
        runaways = self._running_away + share * (excess - self._running_away)
        worst = cost + np.maximum(runaways, one_more - terms[1])
        fits = (
            (self.spent + cost - terms[0] / 2 <= up_to)
            & (self.spent + likely <= _LIKELY * self.limit)
            & (self.spent + worst <= _AT_WORST * self.limit)
        )
        if not self.open and len(fits):
            # A small budget has no room for a reserve, and goes one rollout at a time.
            at_worst = self.spent + cost[0] - terms[1, 0] + max(one_more, terms[1, 0])
            fits[0] = self.spent + cost[0] <= _LIKELY * self.limit
            fits[0] &= at_worst <= _AT_WORST * self.limit
        return int(np.argmin(np.append(fits, False)))

    def _terms(self, question: int, row: np.ndarray, age: np.ndarray) -> np.ndarray:
        """Each rollout's cost, tokens to come, their variance, and excess if it runs away."""
        tally = self._tallies[question]
        lengths = tally.lengths
        length = lengths.given_age(row, age)
        to_come = np.maximum(length - age, 0)
        runaway = np.maximum(_RUNAWAY * length, self._longest)
        if self._tested < _WELL_TESTED:
            runaway = np.maximum(runaway, _LONG_REPLY)
        if self._has_lengths or np.isinf(lengths.limit):
            runaway = np.minimum(runaway, lengths.limit)
        else:
            runaway = np.full(len(length), lengths.limit)
        cost = length + self._input_share * tally.before[row]
        return np.array(
            [cost, to_come, np.expm1(lengths.spread**2) * length * to_come, runaway - length]
        )
