"""One question's next batch of rollouts, toward a budget or toward a precision."""

from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from fpa_bayes.collection.budget.allocation import (
    Market,
    Outlook,
    costing,
    for_amount,
    for_precision,
    whole,
)
from fpa_bayes.collection.budget.goal import LEVEL, Goal
from fpa_bayes.collection.budget.tally import Tally
from fpa_bayes.errors import FpaError
from fpa_bayes.inference.planning import approximate

# A rollout is charged this on top of its length, since even an empty one is a request.
_OVERHEAD = 3
FIRST_PASS = 4
ROUNDS, _ROUNDS_TO_COMPARE = 20, 6
# The posterior is sampled again once the rollouts have grown by this share.
_STALE, _STALE_TO_COMPARE = 0.1, 0.3
# A branch that ends the response costs no tokens, but this many rollouts tell `fit` enough.
_EMPTY_ROLLOUTS = 100
# Fewer rollouts than a pilot's can look precise only because they missed a branch.
_PILOT_ROLLOUTS, _LEAST_GROWTH = 64, 0.12
# This far above the precision, the normal approximation is enough to plan by.
_FAR = 2.0

type Batch = tuple[np.ndarray, np.ndarray]


class Planner(ABC):
    """`share` is the budget divided by the number of questions. Amounts are generated tokens."""

    def __init__(self, tally: Tally, goal: Goal, seed: int, rng: np.random.Generator) -> None:
        self.tally, self.goal, self._seed, self._rng = tally, goal, seed, rng
        self._outlook: Outlook | None = None
        # The rollouts that had finished when the outlook was made.
        self._seen = tally.finished.copy()

    @abstractmethod
    def value(self, share: float) -> float:
        """What its next batch is worth beside other questions'; 0 if it wants none now."""

    @abstractmethod
    def _wanted(self, share: float, left: float) -> tuple[Market, np.ndarray]: ...

    def batch(self, share: float, left: float) -> Batch:
        """Rows and slots in random order, so that any first part is a fair sample of the plan."""
        market, extra = self._wanted(share, left)
        first = self._first_pass(market) if self._is_new else np.empty(0, np.int64)
        room = market.room - np.bincount(first, minlength=len(extra))
        chosen = np.repeat(np.arange(len(extra)), whole(extra, room, self._rng))
        if not len(chosen) and not len(first) and room.any():
            chosen = np.argmax((extra + 1e-12) * (room > 0), keepdims=True)
        chosen = np.concatenate([first, self._rng.permutation(chosen)])
        return market.outlook.row[chosen], market.outlook.slot[chosen]

    def bought(self, row: np.ndarray, slot: np.ndarray) -> None:
        np.add.at(self.tally.pending, (row, slot), 1)
        np.add.at(self.tally.room, (row, slot), -1)

    def drawn_slot(self, row: int) -> int:
        return int(self._rng.multinomial(1, self.tally.weights[row]).argmax())

    def prices(self) -> np.ndarray:
        """(position)"""
        tally = self.tally
        return tally.lengths.expected + self.goal.input_share * tally.before + tally.surcharge

    def even_cost(self) -> float:
        """Of one rollout at every position."""
        return float((self.prices() + _OVERHEAD).sum())

    def first_cost(self) -> float:
        return float(self.prices()[_middles(np.arange(self.tally.shape[0]))].sum())

    def market(self, stale: float = 0.0) -> Market:
        tally = self.tally
        if self._outlook is None or len(tally) > (1 + stale) * int(self._seen.sum()):
            self._outlook, self._doubt = self._look()
            self._seen = tally.finished.copy()
        cells = self._outlook.row, self._outlook.slot
        price = self.prices()[self._outlook.row] + _OVERHEAD
        coming = (tally.finished + tally.pending - self._seen)[cells]
        return Market(self._outlook, self._doubt, price, tally.room[cells], coming)

    def _look(self) -> tuple[Outlook, np.ndarray]:
        """Sample the posterior again, for a market's outlook and doubt."""
        outlook = approximate(self.tally.labelled(), self._rng, self.goal.prior)
        doubt, self._spread = self.tally.doubt_and_spread(outlook.mean)
        # An error at a shared position is one of every path that has it.
        return outlook, doubt * self.tally.holders.max(1)

    @property
    def _is_new(self) -> bool:
        return not len(self.tally) and not self.tally.pending.any()

    def _cost_of(self, rollouts: np.ndarray) -> float:
        return float((rollouts / self.tally.holders).sum(1) @ (self.prices() + _OVERHEAD))

    def _first_pass(self, market: Market) -> np.ndarray:
        """One rollout in each quarter of the path, of the base branch if it has any."""
        wanted = market.outlook.is_base & (market.room > 0)
        return _middles(np.flatnonzero(wanted if wanted.any() else market.room))[::-1]


class ToBudget(Planner):
    """Cuts the curve's mean squared error as far as the money goes."""

    # A batch costs this share of what its question has had, and at least this of an equal share.
    growth, least_share = 0.25, 0.1

    def value(self, share: float) -> float:
        market = self.market(_STALE_TO_COMPARE if self.tally.pending.any() else _STALE)
        return for_amount(market, self._size(share), _ROUNDS_TO_COMPARE)[1]

    def _wanted(self, share: float, left: float) -> tuple[Market, np.ndarray]:
        market, amount = self.market(_STALE), min(self._size(share), left)
        tally, cells = self.tally, (market.outlook.row, market.outlook.slot)
        is_empty = ((tally.finished > 0) & (tally.tokens == 0))[cells]
        enough = np.maximum(_EMPTY_ROLLOUTS - (tally.finished + tally.pending)[cells], 0)
        market = replace(market, room=np.where(is_empty, enough.clip(max=market.room), market.room))
        extra = for_amount(market, amount, ROUNDS)[0]
        return market, costing(extra, market.price - _OVERHEAD, market.room, amount)

    def _size(self, share: float) -> float:
        had = self._cost_of(self.tally.finished + self.tally.pending)
        return max(self.growth * had, self.least_share * share, 1)


class ToPrecision(Planner):
    """Narrows the widest intervals, with no more in flight than has arrived."""

    def __init__(self, tally: Tally, goal: Goal, seed: int, rng: np.random.Generator) -> None:
        super().__init__(tally, goal, seed, rng)
        self.precision = float(goal.precision or 0)
        if self.precision >= tally.widest_precision:
            raise FpaError(
                f"precision is {goal.precision!r}; it is a half-width, between 0 and 0.5"
            )
        self.half_width = np.array([np.inf])
        self._extra: np.ndarray | None = None
        self._planned_at, self._worth = -1, 0.0

    def value(self, share: float) -> float:
        if self._pilot_lacks > 0:
            return np.inf
        tally = self.tally
        arrived, coming = self._cost_of(tally.finished), self._cost_of(tally.pending)
        is_due = not coming or (len(tally) > 1.25 * self._planned_at and coming < arrived / 2)
        if is_due and len(tally) > max(self._planned_at, _PILOT_ROLLOUTS / 2):
            self._planned_at = len(tally)
            self._extra, self._worth = self._next(arrived)
        return 0.0 if self._extra is None else self._worth

    def verdict(self) -> tuple[str | None, float | None]:
        """Why the rollouts that have arrived are enough, if they are, and the widest half-width."""
        widest = float(self.half_width.max())
        if len(self.tally) != self._planned_at or widest > self.precision:
            widest = (
                float(self.tally.half_widths(self._seed, self.goal).max())
                if len(self.tally)
                else np.inf
            )
        return "precision" if widest <= self.precision else None, widest

    def _next(self, arrived: float) -> tuple[np.ndarray | None, float]:
        """The batch to follow rollouts that cost `arrived`, if one is needed, and its worth."""
        market = self.market()
        self.half_width = ndtri((1 + LEVEL) / 2) * np.sqrt(market.outlook.variance * self._spread)
        if np.median(self.half_width) <= _FAR * self.precision:
            self.half_width = self.tally.half_widths(self._seed, self.goal)
        extra = for_precision(market, self.half_width, self.precision)
        if not (cost := extra @ market.price):
            return None, 0.0
        # Overshooting a little saves many small batches; growing slowly, wrong guesses.
        amount = np.clip(cost, min(_LEAST_GROWTH * arrived, 3 * cost), arrived)
        amount = max(amount, 2 * cost / extra.sum())
        return costing(extra, market.price, market.room, amount), float(self.half_width.max())

    @property
    def _pilot_lacks(self) -> int:
        return _PILOT_ROLLOUTS - len(self.tally) - int(self.tally.pending.sum())

    def _wanted(self, share: float, left: float) -> tuple[Market, np.ndarray]:
        market = self.market(np.inf)
        if self._extra is None:
            return market, for_amount(market, self._pilot_lacks * market.price.mean(), ROUNDS)[0]
        return market, self._extra

    def bought(self, row: np.ndarray, slot: np.ndarray) -> None:
        super().bought(row, slot)
        if len(row):
            self._extra = None


def _middles(choices: np.ndarray) -> np.ndarray:
    middles = (np.arange(FIRST_PASS) + 0.5) / FIRST_PASS
    return np.unique(choices[(middles * len(choices)).astype(int)]) if len(choices) else choices
