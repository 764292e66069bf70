"""How far the rollouts of unknown outcome could move a curve, and what is read from it.

Nothing is assumed of them: they may all have had one outcome at a position, and another at the
next. A label's chance then lies between its own and that plus the chance of an unknown outcome.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from fpa_bayes.analysis.forks.attribution import CERTAIN, room_to_move
from fpa_bayes.analysis.kinds.extremes import Extremes
from fpa_bayes.data.non_answers import UNKNOWN

if TYPE_CHECKING:
    from fpa_bayes.analysis.curve import Curve


def unknown_shares(curve: "Curve") -> dict[str, float]:
    """The share of the curve's rollouts, and its alternatives', that each unknown label has."""
    totals = curve.data["counts"].to_numpy()[~curve.is_added_text].sum(0)
    shares = zip(curve.data["outcome"].values.tolist(), totals / max(totals.sum(), 1), strict=True)
    return {label: float(share) for label, share in shares if share and label in UNKNOWN}


@dataclass(frozen=True)
class WorstCase:
    curve: "Curve"

    @cached_property
    def _unknown(self) -> np.ndarray:
        """(draw, position, kind): the chance of each kind of unknown outcome."""
        curve = self.curve
        return curve.kind.unknown_draws(curve.draws, list(curve.unknown), curve.rng())

    @cached_property
    def _unknown_in_branches(self) -> np.ndarray:
        curve, branches = self.curve, self.curve.branches
        cells = branches.row, branches.slot
        return curve.kind.unknown_draws(branches.draws, list(curve.unknown), curve.rng(), cells)

    @cached_property
    def share(self) -> np.ndarray:
        """(draw, position): the chance of an unknown outcome."""
        return self._unknown.sum(-1)

    def of(self, outcome: str) -> Extremes:
        """(draw, position). It may be an outcome that no rollout is known to have."""
        curve = self.curve
        is_seen = outcome in curve.outcomes
        values = curve.draws[..., curve.outcomes.index(outcome)] if is_seen else 0 * self.share
        return curve.kind.extremes(values, self.share, outcome)

    def _limits(self, draws: np.ndarray, share: np.ndarray) -> np.ndarray:
        curve = self.curve
        ends = [
            curve.kind.extremes(draws[..., index], share, outcome).limits(curve.level)
            for index, outcome in enumerate(curve.outcomes)
        ]
        return np.stack(ends, axis=-1)

    @cached_property
    def bounds(self) -> np.ndarray:
        """Of the curve: (2, position, outcome)."""
        return self._limits(self.curve.draws, self.share)

    @property
    def branch_bounds(self) -> np.ndarray:
        """Of the curve's `branches`: (2, branch, outcome)."""
        return self._limits(self.curve.branches.draws, self._unknown_in_branches.sum(-1))

    def branch_sizes(self, sizes: np.ndarray, first: np.ndarray, second: np.ndarray) -> Extremes:
        """Of the `sizes` (draw, pair) of the difference between pairs of branches."""
        draws, unknown = self.curve.branches.draws, self._unknown_in_branches
        return self.curve.kind.size_extremes(sizes, draws, unknown, first, second)

    def size(self, size: np.ndarray, start: int, end: int) -> Extremes:
        """Of the `size` (draw) of the change from one row to another."""
        curve, pair = self.curve, np.array([[start], [end]])
        return curve.kind.size_extremes(size[:, None], curve.draws, self._unknown, *pair)[:, 0]

    @cached_property
    def steps(self) -> Extremes:
        """Of the curve's `steps`."""
        curve, rows = self.curve, np.arange(len(self.curve.positions) - 1)
        ends = curve.kind.size_extremes(curve.steps, curve.draws, self._unknown, rows, rows + 1)
        # A certain token hides no change, and past the measured part nothing is claimed.
        first, last = np.flatnonzero(curve.measured)[[0, -1]]
        is_open = (room_to_move(curve.data) >= CERTAIN) & (first <= rows) & (rows < last)
        is_open = is_open | curve.jumps.any(0)
        return Extremes(*(np.where(is_open, each, curve.steps) for each in (ends.least, ends.most)))

    @property
    def jumps(self) -> Extremes:
        """Of the curve's `jumps`. A large step that the curve takes for noise stays so."""
        curve, steps = self.curve, self.steps
        is_hidden = (steps.most > curve.min_size) & (curve.steps <= curve.min_size)
        return Extremes(curve.jumps & (steps.least > curve.min_size), curve.jumps | is_hidden)

    def largest_step(self, start: int, end: int) -> Extremes:
        """(draw): among the steps from one row to another."""
        steps = self.steps[:, start:end]
        return Extremes(steps.least.max(1), steps.most.max(1))
