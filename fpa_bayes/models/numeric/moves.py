"""A question with a numeric outcome as nodes and moves, and the classes of those moves."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from fpa_bayes.data.coverage import kept_mass
from fpa_bayes.data.response import token_positions, unit_of
from fpa_bayes.data.schema import branch_weights, has_branch_probs
from fpa_bayes.models.branches import Kept, kept_branches
from fpa_bayes.models.numeric.gaussian_path import GaussianPath
from fpa_bayes.models.numeric.values import Values
from fpa_bayes.models.priors import Beta, LogNormal, Normal

KINDS = ("branch", "free")
# Its centres are where the posteriors lie on average, for the lengths of the even recorded rows.
SCALE = LogNormal(tuple(np.log([0.15, 0.0016]).tolist()), 1.5)
RATE, DRIFT = Beta(1.0, 60.0), Normal(0, 2.0)
# The first three classes are ordinary. Their variances multiply the local variance of a rollout
# and the kind's scale. The last two are jumps, and multiply the variance of all values.
IS_JUMP = np.array([False, False, False, True, True])
_VARIANCES, _WEIGHTS = np.array([0.1, 1, 8, 0.2, 4]), np.array([0.55, 0.35, 0.1, 0.7, 0.3])
_FORCED_VARIANCE = 9.0
_LEAST_REST = 0.02
# A turn moves the mean more than its tokens would. This was chosen on the tuning agents of
# `benchmarks/scripted_agents.py`.
_FOR_A_TURN = 5


@dataclass(frozen=True)
class Moves:
    """A position has a move for each other branch, one for its unkept tokens, and a free one."""

    values: Values
    path: GaussianPath
    kept: Kept  # the branches that have a rival
    row: np.ndarray  # (move)
    weight: np.ndarray  # (move): p̃
    kind: np.ndarray  # (move): an index of KINDS
    can_jump: np.ndarray  # (move)
    scaled: np.ndarray  # (move, class): the variance that its kind's scale multiplies
    fixed: np.ndarray  # (move, class): the variance that it does not

    @classmethod
    def of(cls, data: xr.Dataset) -> "Moves":
        values, weight, forced = Values.of(data), branch_weights(data), data["is_forced"].to_numpy()
        rows, width = np.arange(len(weight)), weight.shape[1]
        skipped = np.append(0, np.diff(token_positions(data)) - has_branch_probs(data))
        mass, weight = kept_mass(data), weight * has_branch_probs(data)
        is_other = ((weight > 0) | forced) & (np.arange(width) != values.base_slot[:, None])
        row, slot = np.nonzero(np.column_stack([is_other, 1 - mass > _LEAST_REST, rows > 0]))

        def of_moves(by_branch: np.ndarray) -> np.ndarray:
            return np.pad(by_branch, [(0, 0), (0, 2)])[row, slot]

        precision, gaps = values.rollouts / values.variance, np.diff(data["position"].to_numpy())
        path = GaussianPath(
            np.searchsorted(row, np.arange(len(rows) + 1)),
            precision[rows, values.base_slot],
            values.mean[rows, values.base_slot],
            np.append(0, gaps / max(gaps.sum(), 1)),
            np.column_stack([weight * mass[:, None], 1 - mass, np.ones(len(rows))])[row, slot],
            of_moves(precision),
            of_moves(values.mean),
        )
        is_free, is_forced = slot == width + 1, of_moves(forced)
        # Where no token is skipped the mean still creeps, as when a limit cuts off fewer rollouts.
        tokens = np.where(is_free, np.maximum(skipped[row], 1), ~is_forced)
        tokens = tokens * (_FOR_A_TURN if unit_of(data).is_episode else 1)
        scaled = np.outer(values.local_variance[row - is_free] * tokens, _VARIANCES * ~IS_JUMP)
        fixed = np.where(is_forced[:, None], _FORCED_VARIANCE, _VARIANCES * IS_JUMP)
        can_jump = ~is_free | (skipped[row] > 0)
        kind, others = is_free.astype(int), np.flatnonzero(slot < width)
        kept = kept_branches(np.unique(row[others]), values.base_slot, row, slot, others)
        return cls(values, path, kept, row, of_moves(weight), kind, can_jump, scaled, fixed)

    def variances(self, scale: Any) -> Any:
        """(move, class), for arrays or tensors."""
        return scale[self.kind][:, None] * self.scaled + self.fixed

    def class_weights(self, jump_rate: Any) -> Any:
        """(move, class), for arrays or tensors."""
        # A weight of exactly 0 has no gradient on the log scale.
        rate = (jump_rate[self.kind] * np.maximum(self.can_jump, 1e-30))[:, None]
        return rate * (_WEIGHTS * IS_JUMP) + (1 - rate) * (_WEIGHTS * ~IS_JUMP)
