"""Posterior draws of each branch's own outcomes."""

import numpy as np
import pandas as pd
import xarray as xr

from fpa_bayes.analysis.kinds.labels import Labels
from fpa_bayes.analysis.kinds.number import Number
from fpa_bayes.analysis.misreading import true_counts
from fpa_bayes.data.schema import base_slots

_DRAWS = 250


class BranchDraws:
    """The branches of the positions that have more than one, or whose branch the model drew.

    Each has a `row`, a `slot` and a `base`, which is the index here of its position's base branch.
    """

    def __init__(self, fit: xr.DataTree, kind: Labels | Number, curve: np.ndarray) -> None:
        """From the model where it draws them, and else each branch's counts shrunk to the curve."""
        present, positions = kind.data["is_branch"].to_numpy(), kind.data["position"].to_numpy()
        stored, kept = _stored(fit) or (curve[:_DRAWS, :0], np.zeros((2, 0), int))
        is_wanted = (present.sum(1) > 1) | np.isin(positions, kept[0])
        self.row, self.slot = row, slot = np.nonzero(present & is_wanted[:, None])
        is_base = slot == base_slots(kind.data)[row]
        self.base = np.flatnonzero(is_base)[np.unique(row, return_inverse=True)[1]]
        seen, rng = kind.tallies[row, slot], np.random.default_rng(fit.attrs["seed"])

        # (draw, branch, outcome)
        self.draws = np.empty((len(stored), len(row), curve.shape[2]), curve.dtype)
        wanted = pd.MultiIndex.from_arrays([positions[row], slot])
        index = pd.MultiIndex.from_arrays(kept).get_indexer(wanted)
        known = index >= 0
        if "error_rate" in fit["posterior"]:
            seen = seen.astype(float)
            seen[~known] = true_counts(fit, row[~known], seen[~known], rng).mean(0)
        self.draws[:, known] = stored[:, index[known]]

        picked = np.linspace(0, len(curve) - 1, len(stored)).astype(int)[:, None]
        # A base branch leads to the next position, where the grid has the very next token.
        follows = np.append(np.diff(positions) == 1, False)[row]
        todo = is_base & ~known
        self.draws[:, todo] = kind.shrunk(curve[picked, (row + follows)[todo]], seen[todo], rng)
        todo = ~is_base & ~known
        self.draws[:, todo] = kind.shrunk(self.draws[:, self.base[todo]], seen[todo], rng)


def _stored(fit: xr.DataTree) -> tuple[np.ndarray, np.ndarray] | None:
    """The model's draws (draw, kept, outcome), and each kept branch's position and slot."""
    # Fits of format 1 have them in a group of their own.
    group = fit["branches" if "branches" in fit.children else "posterior"].to_dataset()
    name = next((name for name in ("branch_outcome_prob", "branch_mean") if name in group), None)
    if name is None or not group.sizes.get("kept"):
        return None
    if "branch_position" in group.coords:
        labels = np.array([group["branch_position"], group["branch_slot"]])
    else:
        labels = np.array([label.split(":") for label in group["kept"].values], int).T
    draws = group[name].to_numpy().reshape(-1, len(labels[0]), group[name].sizes.get("outcome", 1))
    return draws, labels
