"""What a run has spent and promised, and how much more it can safely promise.

No rollout is stopped for being long, since length predicts the outcome. So the budget is kept by
holding back a reserve for the rollouts in flight. Amounts are in generated tokens.
"""

import heapq
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from fpa_bayes.collection.budget.lengths import OFFSET, USUAL_SPREAD
from fpa_bayes.collection.budget.tally import Tally

# Spending aims at the limit, should stay under the first multiple of it, and must under the second.
_LIKELY, _AT_WORST = 1.04, 1.12
_STANDARD_DEVIATIONS = 2.0
# How wrong the expected lengths may all be, before much has been spent.
_SHARED_ERROR = 0.3
# A rollout is overdue at this multiple of its expected length. It may then be running away, to the
# longest length seen, or a multiple of its own, or a long reply's until many have ended on time.
_OVERDUE, _RUNAWAY, _LONG_REPLY, _WELL_TESTED = 3, 3, 1024, 100
_FEW = 10
_DELAY_DECAY = 0.995


@dataclass(eq=False, slots=True)
class Purchase:
    """One rollout, with the time at which it was `sent` and the length `usual` for it then."""

    question: int
    row: int
    slot: int
    sent: float = np.inf
    usual: float = np.inf

    @property
    def due(self) -> float:
        return self.sent + _OVERDUE * self.usual


class Commitments:
    """`now` counts ticks: a rollout of 30 tokens that was sent at 100 arrives at 130."""

    def __init__(self, tallies: Sequence[Tally], limit: float, spent: float, input_share: float):
        self._tallies, self._input_share = tallies, input_share
        self.limit, self.spent, self.now = limit, spent, 0.0
        self.open: defaultdict[int, dict[Purchase, None]] = defaultdict(dict)
        # How late rollouts have been arriving, through queues, slow servers or a judge.
        self._delay = 0.0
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
        purchase.sent, purchase.usual = self.now, expected + OFFSET
        heapq.heappush(self._dues, purchase.due)

    def settle(self, purchase: Purchase, length: int, prompt_length: float) -> None:
        del self.open[purchase.question][purchase]
        if not self.open[purchase.question]:
            del self.open[purchase.question]
            self._settled.add(purchase.question)
        self.spent += length + self._input_share * prompt_length
        self.spent += self._tallies[purchase.question].surcharge
        self._delay = max(self.now - purchase.sent - length, _DELAY_DECAY * self._delay)
        self.now = max(self.now, purchase.sent + length)
        self._longest, self._has_lengths = max(self._longest, length), True

    def review(self) -> None:
        """Learn from the ages of the rollouts in flight, and price them anew."""
        now = self.now - self._delay
        while self._dues and (self._dues[0] <= now or not self.open):
            heapq.heappop(self._dues)
            self._tested += 1
        for question in self._settled - self.open.keys():
            self._tallies[question].lengths.update(np.empty(0, np.int64), np.empty(0))
        self._settled.clear()
        ages = [now - p.sent for each in self.open.values() for p in each if p.due <= now]
        self._overdue = len(ages)
        # Lengths are of two kinds, and none of the long kind has ended yet to show what it costs.
        is_blind = max(ages, default=0) > 2 * self._longest
        # A cautious chance that a rollout runs away, in the manner of the rule of three.
        most = self._overdue + 3 * np.sqrt(self._overdue) + 3
        self._risk = 1.0 if self._is_small or is_blind else min(most / (self._tested + 1), 1)
        self._sums = np.zeros(5)
        for question, purchases in self.open.items():
            row, sent, usual = np.array([(p.row, p.sent, p.usual) for p in purchases]).T
            row, age = row.astype(np.int64), np.maximum(now - sent, 0)
            self._tallies[question].lengths.update(row[age > 0], age[age > 0])
            # The longer a rollout has outlasted its like, the likelier it is running away.
            lasting = ndtr(np.log(usual / (age + OFFSET)) / USUAL_SPREAD)
            risk = self._risk / (self._risk + (1 - self._risk) * lasting)
            self._sums += self._terms(question, row, age, risk).sum(1)

    @property
    def committed(self) -> float:
        """What will have been spent once all that is promised has arrived, as last reviewed."""
        return float(self.spent + self._sums[0])

    def affordable(self, question: int, row: np.ndarray, up_to: float) -> int:
        """How many of these rollouts, from the first on, fit with their reserve."""
        terms = self._terms(question, row, 0 * row, self._risk)
        cost, to_come, variance, excess, excess_variance = self._sums[:, None] + terms.cumsum(1)
        total = self.spent + cost
        shared = _SHARED_ERROR * to_come * np.sqrt(cost / total)
        likely = total + _STANDARD_DEVIATIONS * np.sqrt(variance + shared**2)
        longest = self._tallies[question].lengths.to_reserve(self._longest)
        one_long = np.maximum(longest - terms[1], 0)
        worst = total + np.maximum(excess + 2.5 * np.sqrt(excess_variance), one_long)
        if not self.open:
            # A small budget has no room for a reserve, and goes one rollout at a time.
            likely[0], worst[0] = total[0], total[0] + one_long[0]
        fits = (likely <= _LIKELY * self.limit) & (worst <= _AT_WORST * self.limit)
        return int(np.argmin(np.append(fits & (total - terms[0] / 2 <= up_to), False)))

    def _terms(
        self, question: int, row: np.ndarray, age: np.ndarray, risk: np.ndarray | float
    ) -> np.ndarray:
        """For each: its cost, and the mean and variance of what is to come and of an excess."""
        tally = self._tallies[question]
        lengths = tally.lengths
        length = lengths.given_age(row, age)
        to_come = np.maximum(length - age, 0)
        if not self._has_lengths and np.isfinite(lengths.limit):
            least = lengths.limit
        elif self._tested < _WELL_TESTED or self._is_small or self._overdue:
            least = max(self._longest, _LONG_REPLY)
        else:
            least = self._longest
        excess = np.minimum(np.maximum(_RUNAWAY * length, least), lengths.limit) - length
        cost = length + self._input_share * tally.before[row] + tally.surcharge
        variance = np.expm1(lengths.spread**2) * length * to_come
        return np.array([cost, to_come, variance, risk * excess, risk * (1 - risk) * excess**2])
