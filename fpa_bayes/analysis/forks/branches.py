"""Each branch's own outcomes, and what an alternative token would have changed."""

import numpy as np
import pandas as pd
import xarray as xr

from fpa_bayes.analysis.curve import Curve
from fpa_bayes.analysis.forks.distance import sizes_between
from fpa_bayes.data.schema import base_slots
from fpa_bayes.inference.result import interval
from fpa_bayes.inference.trees import for_each_question

REST_NAME = "(unlikely tokens)"


def branch_outcomes(fit: xr.DataTree, *, level: float | None = None) -> xr.Dataset:
    """Estimate where each branch leads.

    Parameters
    ----------
    fit : DataTree
    level : float, optional
        The level of the intervals, by default the fit's own.

    Returns
    -------
    Dataset
        `mean`, `low` and `high`, by position, branch and outcome. If some outcomes are unknown,
        also `worst_low` and `worst_high`.

    Examples
    --------
    >>> fpa.branch_outcomes(fpa.fit(fpa.simulate(positions=20)[0])).sel(position=6)
    """
    return branch_summary(Curve.of(fit, level))


def branch_summary(curve: Curve) -> xr.Dataset:
    data, branches = curve.data, curve.branches
    figures = curve.estimates
    shape = (len(figures), *data["is_branch"].shape, len(curve.outcomes))
    values = np.full(shape, np.nan, np.float32)
    # Unless the model drew it apart, a position's only branch is the curve itself.
    values[:, np.arange(len(curve.mean)), base_slots(data)] = list(figures.values())
    summary = [branches.draws.mean(0), *interval(branches.draws, curve.level)]
    summary += list(curve.worst.branch_bounds) if curve.worst else []
    values[:, branches.row, branches.slot] = summary
    values[:, ~curve.measured] = np.nan
    coords = {"position": data["position"], "branch": data["branch"], "outcome": curve.outcomes}
    named = zip(figures, values, strict=True)
    return xr.Dataset({name: (tuple(coords), each) for name, each in named}, coords)


@for_each_question
def alternatives(
    fit: xr.DataTree, *, min_size: float | None = None, level: float | None = None
) -> pd.DataFrame:
    """Rank the tokens that were not written by how much they would have changed the outcome.

    Parameters
    ----------
    fit : DataTree
        One fit, or a tree of them.
    min_size, level : float, optional
        As for `forks`.

    Returns
    -------
    DataFrame
        A row for each token. `effect` is the distance between its outcomes and the base token's,
        and `probability` is that this exceeds `min_size`. If some outcomes are unknown,
        `worst_effect_low` and `worst_effect_high` allow for them.

    Examples
    --------
    >>> fpa.alternatives(fpa.fit(fpa.simulate(positions=20)[0])).head()
    """
    return alternative_table(Curve.of(fit, level, min_size))


def recorded_branches(curve: Curve, row: np.ndarray, slot: np.ndarray) -> pd.DataFrame:
    """What the data say of each of these branches."""
    names = {"token": "branch_token", "token_prob": "branch_prob", "is_forced": "is_forced"}
    return pd.DataFrame({"position": curve.positions[row], "branch": slot}).assign(
        **{column: curve.data[name].to_numpy()[row, slot] for column, name in names.items()},
        rollouts=curve.data["counts"].to_numpy()[row, slot].sum(-1),
    )


def alternative_table(curve: Curve) -> pd.DataFrame:
    data, branches, kind = curve.data, curve.branches, curve.kind
    is_token = (curve.measured[:, None] & ~curve.is_added_text)[branches.row, branches.slot]
    others = np.flatnonzero(is_token & (branches.base != np.arange(len(branches.base))))
    row, slot, base = branches.row[others], branches.slot[others], branches.base[others]
    effect = sizes_between(branches.draws, base, others, kind.change)[0]
    mean = branches.draws.mean(0)
    change = kind.change(mean[base], mean[others])
    low, high = interval(effect, curve.level)
    tokens = np.where(data["is_rest"], REST_NAME, data["branch_token"].to_numpy())
    recorded = recorded_branches(curve, row, slot).assign(token=tokens[row, slot])
    recorded.insert(2, "base_token", tokens[row, branches.slot[base]])
    table = recorded.assign(
        effect=effect.mean(0),
        effect_low=low,
        effect_high=high,
        probability=(effect > curve.min_size).mean(0),
        from_outcome=kind.directions[change.argmin(1)],
        to_outcome=kind.directions[change.argmax(1)],
        change=kind.net(change),
        kind=kind.jump_kinds(change, row, row, curve.min_size),
        is_rest=data["is_rest"].to_numpy()[row, slot],
    )
    if curve.worst:
        table = curve.worst.branch_sizes(effect, base, others).added(table, curve.level, "effect_")
    table.attrs["measured"] = curve.coverage.spans
    return table.sort_values("effect", ascending=False, kind="stable", ignore_index=True)
