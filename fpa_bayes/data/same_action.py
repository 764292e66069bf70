"""The rollouts that sent the base path's own message at their first turn."""

import numpy as np
import xarray as xr

from fpa_bayes.data.rollouts import rollouts_of
from fpa_bayes.data.turns import Turn, base_turns, turns_in


def same_action(data: xr.Dataset) -> np.ndarray:
    """(position, 2, tally): of those that got the same result, and of those that got another.

    The tallies count each label. Of numbers they are the count, the sum, the sum of squares, and
    the count of rollouts without one.
    """
    rollouts, base = rollouts_of(data), dict(enumerate(base_turns(data)))
    if (value := rollouts.extras.get("value")) is None:
        own = np.eye(data.sizes["outcome"])[rollouts.outcome]
    else:
        own = np.nan_to_num(np.column_stack([value * 0 + 1, value, value**2, np.isnan(value)]))
    forced, cells = data["is_forced"].to_numpy(), (rollouts.row, rollouts.slot)
    is_redraw = (forced & np.asarray(data.get("is_redraw", False)))[cells]
    tallies, positions = np.zeros((len(forced), 2, own.shape[1])), data["position"].to_numpy()
    for each in np.flatnonzero(~forced[cells] | is_redraw):
        row = rollouts.row[each]
        recorded, turns = base.get(positions[row]), turns_in(rollouts.extras["text"][each], 1)
        if recorded and turns and (is_redraw[each] or _sent(turns[0]) == _sent(recorded)):
            tallies[row, int(turns[0].answers != recorded.answers)] += own[each]
    return tallies


def _sent(turn: Turn) -> tuple[str, ...]:
    """Other reasoning can change what follows, and that is no luck of a tool's."""
    return turn.reasoning, turn.text, turn.action
