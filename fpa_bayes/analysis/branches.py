"""Each branch's own outcomes, and what an alternative token would have changed."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import gammaln, softmax

from fpa_bayes.data.schema import base_slots, has_branch_probs
from fpa_bayes.data.weights import tvd
from fpa_bayes.errors import require_fraction
from fpa_bayes.inference.result import curve_draws, data_of, interval, level_of
from fpa_bayes.models.sampling import dirichlet
from fpa_bayes.models.steps.prior import PRECISIONS, floored

_DRAWS = 250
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
    def of(cls, fit: xr.DataTree) -> "BranchDraws":
        """From the model where it draws them, and else each branch's counts shrunk to the curve."""
        data, curve = data_of(fit), curve_draws(fit)
        present = data["branch_prob"].notnull().to_numpy()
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
    centre = floored(centre)
    alpha = centre.mean(0, dtype=float)[:, None] * PRECISIONS[:, None]
    evidence = (gammaln(alpha + counts[:, None]) - gammaln(alpha)).sum(-1)
    evidence += gammaln(PRECISIONS) - gammaln(PRECISIONS + counts.sum(1, keepdims=True))
    evidence += np.log(_CLASS_ODDS) * np.arange(len(PRECISIONS))
    cumulative = softmax(evidence, axis=1).cumsum(1)
    classes = (rng.random((*centre.shape[:2], 1)) > cumulative[:, :-1]).sum(-1)
    return dirichlet(centre * PRECISIONS[classes, None] + counts, rng)


def branch_outcomes(fit: xr.DataTree, *, level: float | None = None) -> xr.Dataset:
    """`mean`, `low` and `high` of each branch's own outcomes, (position, branch, outcome)."""
    level, data = level_of(fit, level), data_of(fit)
    branches, curve = BranchDraws.of(fit), curve_draws(fit)
    values = np.full((3, *data["counts"].shape), np.nan, np.float32)
    # A position's only branch is the curve itself.
    values[:, np.arange(curve.shape[1]), base_slots(data)] = [
        curve.mean(0),
        *interval(curve, level),
    ]
    summary = [branches.draws.mean(0), *interval(branches.draws, level)]
    values[:, branches.row, branches.slot] = summary
    named = zip(("mean", "low", "high"), values, strict=True)
    return xr.Dataset({name: data["counts"].copy(data=each) for name, each in named})


def alternatives(
    fit: xr.DataTree, *, min_size: float = 0.1, level: float | None = None
) -> pd.DataFrame:
    """Every alternative and forced token, the largest effect first.

    `effect` is the TVD between the token's outcomes and the base token's, and `probability` that it
    exceeds `min_size`. It moves `from_outcome` down and `to_outcome` up. An unlikely token can have
    a large effect and barely move the curve.
    """
    require_fraction("min_size", min_size)
    level, data, branches = level_of(fit, level), data_of(fit), BranchDraws.of(fit)
    others = np.flatnonzero(branches.base != np.arange(len(branches.base)))
    row, slot, base = branches.row[others], branches.slot[others], branches.base[others]
    effect = np.array([tvd(draw[others], draw[base]) for draw in branches.draws])
    mean = branches.draws.mean(0)
    change, outcomes = mean[others] - mean[base], data["outcome"].to_numpy()
    low, high = interval(effect, level)
    tokens, prob = data["branch_token"].to_numpy(), data["branch_prob"].to_numpy()
    table = pd.DataFrame(
        {
            "position": data["position"].to_numpy()[row],
            "branch": slot,
            "base_token": tokens[row, branches.slot[base]],
            "token": tokens[row, slot],
            "token_prob": prob[row, slot] if has_branch_probs(data) else np.nan,
            "is_forced": data["is_forced"].to_numpy()[row, slot],
            "rollouts": data["counts"].to_numpy()[row, slot].sum(-1),
            "effect": effect.mean(0),
            "effect_low": low,
            "effect_high": high,
            "probability": (effect > min_size).mean(0),
            "from_outcome": outcomes[change.argmin(1)],
            "to_outcome": outcomes[change.argmax(1)],
        }
    )
    return table.sort_values("effect", ascending=False, kind="stable", ignore_index=True)
