"""Which rollouts the even designs order."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fpa_bayes.collection.grids import check_on_grid
from fpa_bayes.collection.run import Run
from fpa_bayes.data.limits import check_limit
from fpa_bayes.data.thinning import draw_branches
from fpa_bayes.io.runs.journal import Lot
from fpa_bayes.io.runs.ledger import Cell
from fpa_bayes.io.runs.records import Position, PreparedQuestion


@dataclass(frozen=True)
class EvenPlan:
    """`samples` rollouts at `positions`, or else at each `every`-th position of the grid."""

    samples: int
    every: int = 1
    positions: tuple[int, ...] = ()

    def record(self) -> dict[str, Any]:
        return {"samples": self.samples, "every": self.every, "positions": list(self.positions)}

    def lots(
        self, questions: Sequence[PreparedQuestion], run: Run, ordered: Counter[Cell]
    ) -> list[Lot]:
        """What this plan adds to the rollouts `ordered` before."""
        lots, is_mixture = [], run.settings.design == "mixture"
        for question in questions:
            points = self._points(question)
            cells = sum(1 if is_mixture else len(point.branches) for point in points)
            # More than `load` accepts must not be paid for.
            check_limit("rollouts", self.samples * cells)
            for point in points:
                have = _have(question, point, ordered)
                branches = (
                    self._drawn(point, have, run.seed_for(question.name, point.position))
                    if is_mixture and question.base_tokens
                    else _in_turn(self.samples - have)
                )
                if branches:
                    lots.append(Lot(question.name, point.position, branches))
        return lots

    def _points(self, question: PreparedQuestion) -> list[Position]:
        grid = [point.position for point in question.grid]
        check_on_grid(self.positions, grid, question.name)
        chosen = set(self.positions or grid[:: self.every])
        return [
            point
            for point in question.grid
            if point.position in chosen or any(branch.is_forced for branch in point.branches)
        ]

    def _drawn(self, point: Position, have: np.ndarray, seed: int) -> tuple[int, ...]:
        """Branches drawn by probability. A forced one is never drawn, and gets its own samples."""
        forced = np.array([branch.is_forced for branch in point.branches])
        weight = np.array([[branch.prob for branch in point.branches if not branch.is_forced]])
        drawn = draw_branches(weight, self.samples, np.random.default_rng(seed))[:, 0]
        return (*drawn[have[~forced].sum() :].tolist(), *_in_turn(forced * (self.samples - have)))


def _have(question: PreparedQuestion, point: Position, ordered: Counter[Cell]) -> np.ndarray:
    slots = range(len(point.branches))
    return np.array([ordered[question.name, point.position, slot] for slot in slots])


def _in_turn(counts: np.ndarray) -> tuple[int, ...]:
    """Each branch as often as its count, taking turns."""
    return tuple(np.nonzero(np.arange(counts.max())[:, None] < counts)[1].tolist())
