"""What text that was forced on the model did: cues to answer at once, and the user's edits.

Nothing ties such a branch to its neighbours, so each is estimated from its own rollouts alone.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fpa_bayes.analysis.curve import Curve
from fpa_bayes.analysis.kinds.extremes import Extremes
from fpa_bayes.analysis.own_rollouts import own_draws
from fpa_bayes.analysis.sentences.importance import effect_columns
from fpa_bayes.data.edits import sides_of
from fpa_bayes.data.named_outcomes import outcome_name
from fpa_bayes.errors import FpaError
from fpa_bayes.inference.trees import for_each_question

_EDIT_COLUMNS = ["kind", "start", "end", "text", "replaced"]
_EFFECT_COLUMNS = ["outcome_name", "outcome", "effect", "low", "high", "probability"]
_EFFECT_COLUMNS += ["sign_probability", "edited", "untouched", "rollouts", "untouched_rollouts"]


@for_each_question
def forced_answers(
    fit: xr.DataTree, outcome: str | None = None, *, level: float | None = None
) -> pd.DataFrame:
    """Give the chance of an outcome when the model is made to answer at once.

    Parameters
    ----------
    fit : DataTree
        One fit, or a tree of them, whose rollouts include forced answers.
    outcome, level : optional
        As for `importance`.

    Returns
    -------
    DataFrame
        A row for each `position` with forced answers: their `mean`, `low`, `high` and `rollouts`,
        and the `effect` of the text up to the next row, with `effect_low` and `effect_high`.
        If some outcomes are unknown, columns named `worst_…` give each interval's worst case.

    Examples
    --------
    >>> fpa.forced_answers(fpa.fit(fpa.load("run/")))  # doctest: +SKIP
    """
    if (table := forced_answer_table(Curve.of(fit, level), outcome)) is None:
        raise FpaError("these rollouts include no forced answers; see docs/importance.md")
    return table


def forced_answer_table(curve: Curve, outcome: str | None = None) -> pd.DataFrame | None:
    seen = (curve.kind.tallies * curve.data["is_cue"].to_numpy()[..., None]).sum(1)
    if not len(rows := np.flatnonzero(curve.kind.rollouts(seen))):
        return None
    index, seen, rng = curve.followed(outcome), seen[rows], curve.rng()
    draws = own_draws(curve, rows, seen, index, rng)
    low, high = curve.kind.own_interval(draws, seen, index, curve.level)
    steps = effect_columns(curve, np.diff(draws, append=np.nan))
    table = pd.DataFrame(
        {
            "position": curve.positions[rows],
            "outcome": curve.outcomes[index],
            "mean": draws.mean(0),
            "low": low,
            "high": high,
            "rollouts": curve.kind.rollouts(seen),
            "effect": steps["effect"],
            "effect_low": steps["low"],
            "effect_high": steps["high"],
        }
    )
    if not _has_worst_case(curve, seen, index):
        return table
    ends = _own_extremes(curve, rows, seen, index, draws, rng)
    table = ends.added(table, curve.level)
    # As in `high`, a share of 1 that may have been seen is not ruled out.
    most = curve.kind.own_interval(ends.most, curve.kind.filled(seen, index)[1], index, curve.level)
    table["worst_high"] = np.maximum(table["worst_high"], most[1])
    following = Extremes(*(np.roll(each, -1, axis=1) for each in (ends.least, ends.most)))
    return (following - ends).added(table, curve.level, "effect_")


@for_each_question
def interventions(
    fit: xr.DataTree,
    outcome: str | None = None,
    *,
    level: float | None = None,
    min_size: float | None = None,
) -> pd.DataFrame:
    """Give the signed effect of each edit that `intervene` added to a run.

    Parameters
    ----------
    fit : DataTree
        One fit, or a tree of them.
    outcome, level, min_size : optional
        As for `importance`. Each edit's default outcome is chosen from its own rollouts.

    Returns
    -------
    DataFrame
        A row for each edit. `effect`, with `low` and `high`, is the chance of the row's `outcome`
        after the `edited` text less that after the `untouched` text. `probability` is that it
        exceeds `min_size` in its direction, and `sign_probability` that its sign is right.
        `rollouts` and `untouched_rollouts` count those of each side. If some outcomes are unknown,
        `worst_low` and `worst_high` give the interval that holds whatever they were.

    Examples
    --------
    >>> fpa.interventions(fpa.fit(fpa.load("run/")))  # doctest: +SKIP
    """
    return intervention_table(Curve.of(fit, level, min_size), outcome)


def intervention_table(curve: Curve, outcome: str | None = None) -> pd.DataFrame:
    if not (rows := [_edit_row(curve, edit, outcome) for edit in curve.edits]):
        return pd.DataFrame(columns=[*_EDIT_COLUMNS, *_EFFECT_COLUMNS])
    table = pd.concat(rows, ignore_index=True)
    # An edit without unknown outcomes is its own worst case.
    return table.fillna({f"worst_{end}": table[end] for end in ("low", "high")})


def _edit_row(curve: Curve, edit: Mapping[str, Any], outcome: str | None) -> pd.DataFrame:
    """It follows from the edit's own two sides, whatever other edits there are."""
    worth = np.array([side.worth(curve.data) for side in sides_of(edit)])
    seen, whole = (np.tensordot(each, curve.kind.tallies) for each in (worth, worth > 0))
    if outcome is None:
        outcome = curve.kind.default_outcome(curve.final_answer, curve.kind.means(seen))
    index, sides = curve.followed(outcome), (seen[:1], seen[1:])
    rngs = [curve.rng(position, slot or 0) for position, slot in sides_of(edit)]
    rows = [np.array([curve.row(side.position)]) for side in sides_of(edit)]
    after, control = (own_draws(curve, rows[k], sides[k], index, rngs[k]) for k in (0, 1))
    columns = effect_columns(curve, effect := after - control)
    same_sign = (np.sign(columns["effect"]) * effect > 0).mean(0)
    row = pd.DataFrame([edit], columns=_EDIT_COLUMNS).assign(
        outcome_name=outcome_name(curve.data),
        outcome=curve.outcomes[index],
        **columns,
        sign_probability=np.where(np.isnan(columns["effect"]), np.nan, same_sign),
        edited=after.mean(0),
        untouched=control.mean(0),
        rollouts=curve.kind.rollouts(whole[:1]),
        untouched_rollouts=curve.kind.rollouts(whole[1:]),
    )
    if not _has_worst_case(curve, seen, index):
        return row
    ends = _own_extremes(curve, rows[0], sides[0], index, after, rngs[0])
    others = _own_extremes(curve, rows[1], sides[1], index, control, rngs[1])
    return (ends - others).added(row, curve.level)


def _has_worst_case(curve: Curve, seen: np.ndarray, index: int) -> bool:
    return curve.kind.is_bounded and bool(np.not_equal(*curve.kind.filled(seen, index)).any())


def _own_extremes(
    curve: Curve,
    rows: np.ndarray,
    seen: np.ndarray,
    index: int,
    draws: np.ndarray,
    rng: np.random.Generator,
) -> Extremes:
    """A group whose tallies the unknown outcomes would not change keeps its `draws`."""
    least, most = (
        np.where((each == seen).all(1), draws, own_draws(curve, rows, each, index, rng))
        for each in curve.kind.filled(seen, index)
    )
    return Extremes(least, most)
