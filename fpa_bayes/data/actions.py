"""What the rollouts of an episode did at their first turn, in a form that a fit can keep."""

import json
import zlib

import numpy as np
import pandas as pd
import xarray as xr

from fpa_bayes.data.building import storable
from fpa_bayes.data.rollouts import rollouts_of
from fpa_bayes.data.turns import Turn, cut, turn_of

NOT_KEPT, NO_TURN = "(no messages were kept)", "(no further turn)"
_LONGEST_ACTION, _TURNS_OUTLINED, _LONGEST_STEP = 400, 6, 110


def action_of(turn: Turn) -> str:
    """A long one is cut, and ends in a checksum, so that different actions stay different."""
    action = storable(turn.action)
    if len(action) <= _LONGEST_ACTION:
        return action
    return f"{action[:_LONGEST_ACTION]}… [{zlib.crc32(action.encode()):08x}]"


def outlined(data: xr.Dataset) -> xr.Dataset:
    """With each rollout's first action and tools, and a readable outline in place of its text."""
    read = np.array([_read(text) for text in data["rollout_text"].values], object).reshape(-1, 3)
    names = ("rollout_action", "rollout_tools", "rollout_text")
    return data.assign({name: ("rollout", each) for name, each in zip(names, read.T, strict=True)})


def action_tallies(data: xr.Dataset) -> xr.Dataset:
    """Of `outlined` data: unforced rollouts by position, action and outcome, and one of each."""
    rollouts = rollouts_of(data)
    rollouts = rollouts.take(~data["is_forced"].to_numpy()[rollouts.row, rollouts.slot])
    table = pd.DataFrame({"log": "", "value": np.nan} | rollouts.extras).assign(
        position=data["position"].to_numpy()[rollouts.row],
        outcome=data["outcome"].to_numpy()[rollouts.outcome],
    )
    tallies = table.groupby(["position", "action", "tools", "outcome"]).agg(
        rollouts=("text", "size"),
        mean=("value", "mean"),
        example=("text", "first"),
        log=("log", "first"),
    )
    columns = tallies.reset_index().items()
    return xr.Dataset({f"group_{name}": ("group", each.to_numpy()) for name, each in columns})


def _read(stored: str | None) -> tuple[str, str, str]:
    if not stored:
        return NOT_KEPT, "", ""
    every = [each for each in cut(json.loads(stored)) if each]
    if not (turns := list(map(turn_of, every[:_TURNS_OUTLINED]))):
        return NO_TURN, "", ""
    lines = [_line(turns[0].reasoning, 3 * _LONGEST_STEP)]
    for turn in turns:
        answers = [call.result or "" for call in turn.calls] + [each.text for each in turn.replies]
        lines.append(_line(turn.action) + (f" → {_line('; '.join(answers), 60)}" * any(answers)))
    if len(every) > len(turns):
        lines.append(f"… and at its turn {len(every)}, {_line(turn_of(every[-1]).action)}")
    tools = ", ".join(call.name for call in turns[0].calls)
    return action_of(turns[0]), storable(tools), storable("\n".join(filter(None, lines)))


def _line(text: str, longest: int = _LONGEST_STEP) -> str:
    line = " ".join(text[: 4 * longest].split())
    return line if len(line) <= longest and len(text) <= 4 * longest else f"{line[:longest]}…"
