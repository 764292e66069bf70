"""How many more rollouts each branch should get.

Both solvers work on fractional numbers, and move them towards the branches that remove the most
variance for a token, until all that get any remove the same. A step takes linear time.
"""

from collections.abc import Sequence

import numpy as np

from fpa_bayes.collection.budget.outlook import Outlook

_STEPS_FOR_TOKENS, _STEPS_FOR_PRECISION = 20, 60
# Recorded rollouts may not reach a target; then it is this near to the best that they can do.
_NEAR_BEST = 1.1
_TINY = 1e-12


def for_tokens(outlooks: Sequence[Outlook], tokens: float) -> list[np.ndarray]:
    """Spend `tokens` so that the questions' mean squared errors have the least sum."""
    price = np.concatenate([each.price for each in outlooks])
    room = np.concatenate([each.room for each in outlooks])
    ends = np.cumsum([len(each.room) for each in outlooks])[:-1]
    importance = [each.doubt / len(each.doubt) for each in outlooks]
    extra = costing(np.ones(len(room)), price, room, tokens)
    for _ in range(_STEPS_FOR_TOKENS):
        parts = zip(outlooks, np.split(extra, ends), importance, strict=True)
        gain = np.concatenate([each.after(part, weight)[1] for each, part, weight in parts])
        extra = costing(extra * gain / price, price, room, tokens)
    lengths = np.concatenate([each.tokens for each in outlooks])
    return np.split(costing(extra, np.maximum(lengths, 0.5), room, tokens), ends)


def for_precision(outlook: Outlook, half_width: np.ndarray, precision: float) -> np.ndarray:
    """The cheapest rollouts that should bring every position's `half_width` down to `precision`."""
    price, room = outlook.price, outlook.room
    wanted = outlook.variance * (precision / np.maximum(half_width, _TINY)) ** 2
    importance = 1 / wanted
    target = np.maximum(wanted, _NEAR_BEST * outlook.after(room.astype(float), importance)[0])
    if (outlook.variance <= target).all():
        return np.zeros(len(room))
    extra = costing(np.ones(len(room)), price, room, 100 * price.mean())
    for _ in range(_STEPS_FOR_PRECISION):
        variance, gain = outlook.after(extra, importance)
        excess = variance / target
        # The positions furthest over their target come to count the most.
        importance = importance * np.sqrt(excess)
        importance = np.maximum(importance / importance.max(), 1e-6)
        tokens = extra @ price * np.clip(excess.max(), 0.5, 2)
        extra = costing(extra * np.sqrt(gain / price), price, room, tokens)
    return extra


def costing(shape: np.ndarray, price: np.ndarray, room: np.ndarray, tokens: float) -> np.ndarray:
    """A multiple of `shape` that costs `tokens`, with no branch past its `room`."""
    shape = np.maximum(shape / max(shape.max(), 1e-300), _TINY)
    extra, full = room.astype(float), room <= 0
    while not full.all():
        scale = (tokens - price[full] @ room[full]) / (price[~full] @ shape[~full])
        over = ~full & (scale * shape > room)
        if not over.any():
            return np.where(full, extra, scale * shape)
        full |= over
    return extra


def whole(extra: np.ndarray, room: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Round along the path, carrying each remainder on to the neighbouring branch."""
    running = np.floor(np.concatenate([[0], extra.cumsum()]) + rng.random())
    return np.minimum(np.diff(running).astype(np.int64), room)
