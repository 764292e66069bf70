"""A question with a numeric outcome as nodes and steps, and the prior of those steps."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from fpa_bayes.data.response import token_positions
from fpa_bayes.data.schema import base_slots, branch_weights, has_branch_probs
from fpa_bayes.models.numeric.kernel import Chain
from fpa_bayes.models.numeric.values import Values

KINDS = ("branch", "free")
# An ordinary step's variance, over the local variance of a rollout and its kind's scale.
ORDINARY, ORDINARY_WEIGHTS = np.array([0.1, 1, 8]), np.array([0.55, 0.35, 0.1])
# A jump's variance, over the variance of all values.
JUMPS, JUMP_WEIGHTS = np.array([0.2, 4]), np.array([0.7, 0.3])
LOG_SCALE_MEAN, LOG_SCALE_SD = np.log([0.03, 0.0003]), 1.5
JUMP_RATE = (1.0, 60.0)
DRIFT_SD = 2.0
_FORCED_VARIANCE = 9.0
_CERTAIN_WEIGHT = 0.3
PARTS = 1


@dataclass(frozen=True)
class Steps:
    """A position has a step for each other branch, for its unkept tokens, and from the one before."""

    values: Values
    chain: Chain
    base_slot: np.ndarray  # (position)
    row: np.ndarray  # (step)
    slot: np.ndarray  # (step): past the last branch where it is none
    weight: np.ndarray  # (step): p̃
    kind: np.ndarray  # (step): an index of KINDS
    unit: np.ndarray  # (step): the variance that its ordinary classes multiply
    is_forced: np.ndarray  # (step)
    can_jump: np.ndarray  # (step)

    @classmethod
    def of(cls, data: xr.Dataset) -> "Steps":
        values, weight, forced = Values.of(data), branch_weights(data), data["is_forced"].to_numpy()
        rows, gap = np.arange(len(weight)), np.diff(token_positions(data))
        base_slot = values.base_slot
        if has_branch_probs(data):
            skipped = gap - 1
            kept = np.minimum(np.where(weight > 0, data["branch_prob"], 0).sum(1), 1)
        else:
            skipped, kept = gap, np.ones(len(rows))
            weight = np.zeros_like(weight)
        is_other = ((weight > 0) | forced) & (np.arange(weight.shape[1]) != base_slot[:, None])
        row, slot = np.nonzero(np.column_stack([is_other, kept < 0.98, rows > 0]))
        is_free = slot == weight.shape[1] + 1

        def of_steps(by_branch: np.ndarray) -> np.ndarray:
            return np.pad(by_branch, [(0, 0), (0, 2)])[row, slot]

        local = values.local_variance
        prob = np.column_stack([weight * kept[:, None], 1 - kept, np.ones(len(rows))])[row, slot]
        along = np.diff(data["position"].to_numpy().astype(float), prepend=data["position"].values[0])
        where = along.cumsum() / max(along.sum(), 1)
        knots = np.linspace(0, 1, PARTS)
        basis = np.column_stack([np.interp(where, knots, e) for e in np.eye(PARTS)])
        chain = Chain(
            np.searchsorted(row, np.arange(len(rows) + 1)),
            values.rollouts[rows, base_slot] / local,
            values.mean[rows, base_slot],
            basis * (along / max(along.sum(), 1))[:, None],
            prob,
            of_steps(values.rollouts / values.variance),
            of_steps(values.mean),
        )
        unit = np.where(is_free, local[row - 1] * np.append(0, np.maximum(skipped, _CERTAIN_WEIGHT))[row], local[row])
        can_jump = ~is_free | (np.append(0, skipped)[row] > 0)
        return cls(values, chain, base_slot, row, slot, of_steps(weight), is_free.astype(int), unit, of_steps(forced), can_jump)

    def variances(self, scale: Any) -> Any:
        """(step, class), for arrays or tensors. A forced branch is free to lead anywhere."""
        ordinary = np.outer(self.unit * ~self.is_forced, np.append(ORDINARY, 0 * JUMPS))
        fixed = np.where(self.is_forced[:, None], _FORCED_VARIANCE, np.append(0 * ORDINARY, JUMPS))
        return scale[self.kind][:, None] * ordinary + fixed

    def class_weights(self, jump_rate: Any) -> Any:
        """(step, class), for arrays or tensors."""
        rate = (jump_rate[self.kind] * self.can_jump)[:, None]
        ordinary, jumps = np.append(ORDINARY_WEIGHTS, 0 * JUMPS), np.append(0 * ORDINARY, JUMP_WEIGHTS)
        return (1 - rate) * ordinary + rate * jumps
