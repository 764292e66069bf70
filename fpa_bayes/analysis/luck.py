"""A turn's step, split into the model's choice and the luck of what its tools returned."""

import numpy as np
import pandas as pd
import xarray as xr

from fpa_bayes.analysis.curve import Curve
from fpa_bayes.analysis.own_rollouts import own_draws
from fpa_bayes.errors import FpaError
from fpa_bayes.inference.result import interval
from fpa_bayes.inference.trees import for_each_question

_PARTS = [f"{part}{end}" for part in ("choice", "luck") for end in ("", "_low", "_high")]
_COLUMNS = ["turn", "position", "action", "outcome", "varied", *_PARTS, "rollouts"]


@for_each_question
def luck(
    fit: xr.DataTree, outcome: str | None = None, *, level: float | None = None
) -> pd.DataFrame:
    """Split the effect of each turn whose result varies into the model's choice and luck.

    Parameters
    ----------
    fit : DataTree
        One fit of an agent's episode, or a tree of them.
    outcome, level : optional
        As for `importance`.

    Returns
    -------
    DataFrame
        A row for each `turn` at which some of the `rollouts` that sent the same message got
        another result; `varied` is their share. `choice` is the change in the outcome's chance
        once the message is sent, and `luck` the further change once its result is known. They add
        up to the turn's effect, and each has a `_low` and a `_high`.

    Examples
    --------
    >>> fpa.luck(fpa.fit(fpa.load("run/")))  # doctest: +SKIP
    """
    if not (curve := Curve.of(fit, level)).unit.is_episode:
        raise FpaError("luck is that of an agent's tools, and these positions are not turns")
    return luck_table(curve, outcome)


def luck_table(curve: Curve, outcome: str | None = None) -> pd.DataFrame:
    if "same_action" not in curve.data or not (outcome or curve.default_outcome):
        return pd.DataFrame(columns=_COLUMNS)
    tallies, index, table = curve.data["same_action"].to_numpy(), curve.followed(outcome), []
    for row in np.flatnonzero(np.diff(curve.positions) == 1):
        same, other = curve.kind.rollouts(tallies[row])
        if not other:
            continue
        rng, (before, after) = curve.rng(row), curve.draws[:, row : row + 2, index].T
        own = own_draws(curve, np.array([row]), tallies[row, 1:], index, rng)
        otherwise = np.resize(own, len(after))
        # With the same result the episode is at the next position, whose curve is known.
        lucky = rng.beta(other + 0.5, same + 0.5, len(after)) * (after - otherwise)
        parts = [(d.mean(), *interval(d, curve.level)) for d in (after - before - lucky, lucky)]
        position, share = int(curve.positions[row]), other / (same + other)
        known = position + 1, position, curve.base_texts[row], curve.outcomes[index], share
        table.append((*known, *parts[0], *parts[1], same + other))
    return pd.DataFrame(table, columns=_COLUMNS)
