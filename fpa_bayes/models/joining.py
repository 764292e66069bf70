"""One posterior for the value that several paths share, and each path's curve given that value.

Every path's own fit has all the shared rollouts, and adds what its later ones say. Those additions
are not independent. The paths leave one prefix, so their first steps are large or small together,
and paths that were picked for their outcome all lean the same way. So the fits are averaged, and
not multiplied: each quantile of the shared value is the mean of theirs.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from fpa_bayes.data.weights import normalise
from fpa_bayes.models.sampling import LEAST_PROBABILITY

# Matching takes cubic time, so it is done among this many draws at once.
_MATCHED_AT_ONCE = 250


@dataclass(frozen=True)
class Draws:
    """A curve's `values` (chain, draw, position, outcome), where a number is a single outcome."""

    values: np.ndarray
    positions: np.ndarray
    are_shares: bool
    keeps_order: bool

    def at(self, positions: Sequence[int]) -> Self:
        rows = np.searchsorted(self.positions, positions)
        return replace(self, values=self.values[:, :, rows], positions=self.positions[rows])

    def through(self, fixed: Mapping[int, np.ndarray]) -> tuple[Self, np.ndarray]:
        """The curve given these draws at some positions, and which of its own each draw was.

        Each gets the curve that was nearest to it at the last of them, so that a curve goes on as
        it would from there: flat or with a jump, as the rollouts have it.
        """
        order = np.indices(self.values.shape[:2])[1]
        if not fixed:
            return self, order
        if not self.keeps_order:
            order = _matched(fixed[max(fixed)], self.at([max(fixed)]).values[:, :, 0])
        values = self.values[np.arange(len(order))[:, None], order]
        return replace(self, values=values).moved(fixed), order

    def moved(self, fixed: Mapping[int, np.ndarray]) -> Self:
        """With these draws at some positions. The others follow as far as they vary with those."""
        rows, old = np.searchsorted(self.positions, sorted(fixed)), self.values
        new, stops = old.copy(), [-1, *rows, len(self.positions)]
        new[:, :, rows] = np.stack([fixed[position] for position in sorted(fixed)], 2)
        for before, after in pairwise(stops):
            if after - before < 2:
                continue
            between = old[:, :, before + 1 : after]
            change, total = np.zeros_like(between), np.zeros((between.shape[2], 1), old.dtype)
            for row, outward in ((before, 1), (after, -1)):
                if row in rows:
                    gain = gains(between, old[:, :, [row]])
                    gain = np.minimum.accumulate(gain[::outward])[::outward, None]
                    change += gain * (new[:, :, [row]] - old[:, :, [row]])
                    total += gain
            change /= np.maximum(total, 1)
            new[:, :, before + 1 : after] = self.bounded(between + change, new)
        return replace(self, values=new)

    def bounded(self, values: np.ndarray, like: np.ndarray) -> np.ndarray:
        """Shares that sum to 1, or numbers in the range of those that they are `like`."""
        if self.are_shares:
            return normalise(np.maximum(values, LEAST_PROBABILITY))
        return np.clip(values, like.min(), like.max())


def agreed(paths: Sequence[Draws]) -> Draws:
    """One curve over the positions of which these are each path's own draws.

    The paths take turns to give a draw, which keeps its number and, at the last position, its rank.
    """
    last = [path.values[:, :, -1].reshape(-1, path.values.shape[3]) for path in paths]
    quantiles = sum(np.sort(each, axis=0) for each in last) / len(paths)
    first = paths[0]
    values, turn = (
        np.empty_like(first.values),
        np.indices(first.values.shape[:2]).sum(0) % len(paths),
    )
    for index, (path, own) in enumerate(zip(paths, last, strict=True)):
        mapped = np.take_along_axis(quantiles, own.argsort(0).argsort(0), 0)
        mapped = path.bounded(mapped, mapped).reshape(values[:, :, -1].shape)
        values[turn == index] = path.moved({path.positions[-1]: mapped}).values[turn == index]
    return replace(first, values=values)


def gains(values: np.ndarray, given: np.ndarray) -> np.ndarray:
    """(position): the slope of `values` on those `given`, over draws and outcomes, from 0 to 1."""
    given = given - given.mean((0, 1), dtype=float)
    given = np.broadcast_to(given, values.shape)
    together, alone = (np.einsum("cdpk,cdpk->p", each, given) for each in (values, given))
    return np.clip(together / np.where(alone > 0, alone, 1), 0, 1).astype(values.dtype)


def _matched(wanted: np.ndarray, own: np.ndarray) -> np.ndarray:
    """(chain, draw): for each `wanted` draw one of the same chain's `own`, each used once."""
    order, draws = np.empty(own.shape[:2], int), np.arange(own.shape[1])
    for chain in range(len(own)):
        for block in np.array_split(draws, -(-len(draws) // _MATCHED_AT_ONCE)):
            cost = cdist(wanted[chain, block], own[chain, block], "sqeuclidean")
            order[chain, block] = block[linear_sum_assignment(cost)[1]]
    return order
