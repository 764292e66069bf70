"""The rollouts that sent the base path's own message at their first turn."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from fpa_bayes.data.likeness import Likeness
from fpa_bayes.data.rollouts import rollouts_of
from fpa_bayes.data.turns import Turn, base_turns, turn_of, turns_in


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
    alike = rollouts.extras.get("is_alike", np.zeros(len(own), bool))
    for each in np.flatnonzero(~forced[cells] | is_redraw):
        row = rollouts.row[each]
        recorded, turns = base.get(positions[row]), turns_in(rollouts.extras["text"][each], 1)
        if recorded and turns and (is_redraw[each] or _sent(turns[0]) == _sent(recorded)):
            is_other = turns[0].answers != recorded.answers and not alike[each]
            tallies[row, int(is_other)] += own[each]
    return tallies


def is_alike(before: Sequence[Any], recorded: Sequence[Any], stored: str) -> bool:
    """Whether a rollout that has just ended began as `recorded`, but for times and ids.

    Its results must differ in those. It can't be told later, when its own time is not known.
    """
    old, (new, *_) = turn_of(recorded), turns_in(stored, 1) or [Turn()]
    if _sent(new) != _sent(old) or new.answers == old.answers:
        return False
    likeness, earlier = Likeness(), turn_of(before).shown()
    return not (likeness.parting(earlier, earlier) or likeness.parting(old.shown(), new.shown()))


def _sent(turn: Turn) -> tuple[str, ...]:
    """Other reasoning can change what follows, and that is no luck of a tool's."""
    return turn.reasoning, turn.text, turn.action
