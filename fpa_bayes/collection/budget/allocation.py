"""How many more rollouts each branch of a question should get.

Both solvers work on fractions of rollouts. They shift them to the branches that cut the most error
for their price, until no shift helps. A round takes time in proportion to the path's length.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

_ROUNDS_FOR_PRECISION = 60
# Recorded rollouts may not reach a target; then it is this near to the best that they can do.
_NEAR_BEST = 1.1
_TINY = 1e-12


class Outlook(Protocol):
    """A posterior, cut down to what planning needs. Its targets are positions, or effects."""

    @property
    def row(self) -> np.ndarray: ...

    @property
    def slot(self) -> np.ndarray: ...

    @property
    def is_base(self) -> np.ndarray: ...

    @property
    def variance(self) -> np.ndarray: ...

    def after(self, extra: np.ndarray, importance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """With `extra` rollouts of each branch: the targets' variance, and each branch's gain."""


@dataclass(frozen=True)
class Market:
    """A question's branches: what each costs, can still give, and has on its way.

    For each target of the `outlook`, `doubt` turns its variance into squared error.
    """

    outlook: Outlook
    doubt: np.ndarray
    price: np.ndarray
    room: np.ndarray
    coming: np.ndarray

    def after(self, extra: np.ndarray, importance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.outlook.after(self.coming + extra, importance)


def for_amount(market: Market, amount: float, rounds: int) -> tuple[np.ndarray, float]:
    """Rollouts that cost `amount` and leave the least mean squared error, and its fall per cost."""
    price, room, doubt = market.price, market.room, market.doubt
    extra = costing(np.ones(len(room)), price, room, amount)
    for _ in range(rounds):
        gain = market.after(extra, doubt / len(doubt))[1]
        extra = costing(extra * gain / price, price, room, amount)
    return extra, float(extra @ gain / max(extra @ price, _TINY))


def for_precision(market: Market, half_width: np.ndarray, precision: float) -> np.ndarray:
    """The cheapest rollouts that should bring every position's `half_width` down to `precision`."""
    price, room = market.price, market.room
    wanted = market.outlook.variance * (precision / np.maximum(half_width, _TINY)) ** 2
    importance = 1 / wanted
    target = np.maximum(wanted, _NEAR_BEST * market.after(room.astype(float), importance)[0])
    if (market.after(0.0 * room, importance)[0] <= target).all():
        return np.zeros(len(room))
    extra = costing(np.ones(len(room)), price, room, 100 * price.mean())
    for _ in range(_ROUNDS_FOR_PRECISION):
        variance, gain = market.after(extra, importance)
        excess = variance / target
        # The positions furthest over their target come to count the most.
        importance = importance * np.sqrt(excess)
        importance = np.maximum(importance / importance.max(), 1e-6)
        amount = extra @ price * np.clip(excess.max(), 0.5, 2)
        extra = costing(extra * np.sqrt(gain / price), price, room, amount)
    return extra


def costing(shape: np.ndarray, price: np.ndarray, room: np.ndarray, amount: float) -> np.ndarray:
    """A multiple of `shape` that costs `amount`, with no branch past its `room`."""
    shape = np.maximum(shape / max(shape.max(), 1e-300), _TINY)
    extra, full = room.astype(float), room <= 0
    while not full.all():
        scale = (amount - price[full] @ room[full]) / (price[~full] @ shape[~full])
        over = ~full & (scale * shape > room)
        if not over.any():
            return np.where(full, extra, scale * shape)
        full |= over
    return extra


def whole(extra: np.ndarray, room: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Round along the path, carrying each remainder on to the neighbouring branch."""
    running = np.floor(np.concatenate([[0], extra.cumsum()]) + rng.random())
    return np.minimum(np.diff(running).astype(np.int64), room)
