"""What a run has ordered of each branch, where paths have branches in common."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import groupby

import numpy as np
import xarray as xr

from fpa_bayes.data.prefixes import same_cells
from fpa_bayes.io.runs.datasets import grids
from fpa_bayes.io.runs.journal import Cell, Lot
from fpa_bayes.io.runs.records import PreparedQuestion
from fpa_bayes.io.runs.run import Shard
from fpa_bayes.io.runs.starts import filed


class Holdings:
    """A branch that several paths share is ordered for the first of them, and counts for all.

    So do the rollouts that a search left at the start, if it is `with_samples`.
    """

    def __init__(self, shard: Shard, with_samples: bool = True) -> None:
        self.shard, self._counts = shard, shard.ledger.ordered.copy()
        self._owners = owners(shard.studied(), grids(shard))
        bought = defaultdict(list)
        for rollout in shard.ledger.bought() if with_samples else ():
            bought[rollout.key.question].append(rollout)
        for stored, own in (pair for pairs in filed(shard, bought).values() for pair in pairs):
            self._counts[self.owner(own.key[:3])] += stored.key != own.key

    def at(self, question: PreparedQuestion, position: int) -> np.ndarray:
        """(branch)"""
        slots = range(len(question.branches[position]))
        return np.array([self._counts[self.owner((question.name, position, s))] for s in slots])

    def order(self, question: PreparedQuestion, position: int, slots: Iterable[int]) -> list[Lot]:
        """The lots that buy a rollout of each slot. They count from now on."""
        cells = [self.owner((question.name, position, slot)) for slot in slots]
        self._counts.update(cells)
        return lots_of(cells)

    def owner(self, cell: Cell) -> Cell:
        return self._owners.get(cell, cell)


def owners(
    studied: Mapping[str, PreparedQuestion], named: Mapping[str, xr.Dataset]
) -> dict[Cell, Cell]:
    """For each shared branch of the datasets, the one that its rollouts are ordered for."""
    found: dict[Cell, Cell] = {}
    for group in same_cells(named):
        points = [(studied[name], studied[name].grid[row], slot) for name, row, slot in group]
        # A dataset may have a branch only because another path lends it one.
        first = next((q.name, at.position, s) for q, at, s in points if s < len(at.branches))
        found |= {(q.name, at.position, slot): first for q, at, slot in points}
    return found


def lots_of(cells: Iterable[Cell]) -> list[Lot]:
    groups = groupby(cells, key=lambda cell: cell[:2])
    return [Lot(name, at, tuple(cell[2] for cell in group)) for (name, at), group in groups]
