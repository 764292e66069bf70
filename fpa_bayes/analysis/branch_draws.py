"""Posterior draws of each branch's own outcomes."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import gammaln, softmax

from fpa_bayes.data.schema import base_slots
from fpa_bayes.models.sampling import dirichlet

_DRAWS = 250
_PRECISIONS = 1 / np.array([1e-4, 1e-3, 0.005, 0.025, 0.1, 0.35, 0.9]) - 1
# The share of a uniform distribution in a branch's prior, so that a new outcome can appear.
_FLOOR = 0.01
# Of each class of d against the one below. It is mild, so that a branch's own counts soon decide.
_CLASS_ODDS = 0.7


@dataclass(frozen=True)
class BranchDraws:
    """The branches of the positions that have more than one."""

    row: np.ndarray  # (branch)
    slot: np.ndarray  # (branch)
    base: np.ndarray  # (branch): the index here of its position's base branch
    draws: np.ndarray  # (draw, branch, outcome)

    @classmethod
    def of(cls, fit: xr.DataTree, data: xr.Dataset, curve: np.ndarray) -> "BranchDraws":
        """From the model where it draws them, and else each branch's counts shrunk to the curve."""
        present = data["is_branch"].to_numpy()
        row, slot = np.nonzero(present & (present.sum(1, keepdims=True) > 1))
        is_base = slot == base_slots(data)[row]
        base = np.flatnonzero(is_base)[np.unique(row, return_inverse=True)[1]]
        counts, rng = data["counts"].to_numpy()[row, slot], np.random.default_rng(fit.attrs["seed"])

        stored = fit["branches"] if "branches" in fit.children else None
        size = min(_DRAWS, len(curve)) if stored is None else stored.sizes["sample"]
        draws = np.empty((size, len(row), curve.shape[2]), np.float32)
        known = np.zeros(len(row), bool)
        if stored is not None:
            labels = pd.MultiIndex.from_arrays([data["position"].to_numpy()[row], slot])
            theirs = [stored["branch_position"].to_numpy(), stored["branch_slot"].to_numpy()]
            index = labels.get_indexer(pd.MultiIndex.from_arrays(theirs))
            draws[:, index], known[index] = stored["branch_outcome_prob"].to_numpy(), True

        curve = curve[np.linspace(0, len(curve) - 1, size).astype(int)]
        # A base branch leads to the next position, where the grid has the very next token.
        follows = np.append(np.diff(data["position"].to_numpy()) == 1, False)[row]
        todo = is_base & ~known
        draws[:, todo] = _shrunk(curve[:, (row + follows)[todo]], counts[todo], rng)
        todo = ~is_base & ~known
        draws[:, todo] = _shrunk(draws[:, base[todo]], counts[todo], rng)
        return cls(row, slot, base, draws)


def _shrunk(centre: np.ndarray, counts: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Posterior draws of θ ~ Dirichlet(centre·(1/d − 1)), with d among the classes of steps."""
    centre = (1 - _FLOOR) * centre + _FLOOR / centre.shape[-1]
    alpha = centre.mean(0, dtype=float)[:, None] * _PRECISIONS[:, None]
    evidence = (gammaln(alpha + counts[:, None]) - gammaln(alpha)).sum(-1)
    evidence += gammaln(_PRECISIONS) - gammaln(_PRECISIONS + counts.sum(1, keepdims=True))
    evidence += np.log(_CLASS_ODDS) * np.arange(len(_PRECISIONS))
    cumulative = softmax(evidence, axis=1).cumsum(1)
    classes = (rng.random((*centre.shape[:2], 1)) > cumulative[:, :-1]).sum(-1)
    return dirichlet(centre * _PRECISIONS[classes, None] + counts, rng)
