"""What the dataset of an agent's episode has beyond that of a response."""

import json
from collections import Counter
from collections.abc import Sequence

import numpy as np
import xarray as xr

from fpa_bayes.data.building import storable
from fpa_bayes.data.schema import BRANCH_DIMS, DIVERGED, ERROR, settings
from fpa_bayes.data.turns import as_json
from fpa_bayes.io.runs.journal import Rollout
from fpa_bayes.io.runs.records import PreparedEpisode


def with_turns(data: xr.Dataset, episode: PreparedEpisode, tried: Sequence[Rollout]) -> xr.Dataset:
    """`data` has those of the `tried` rollouts that did not diverge to the last."""
    kept = [each for each in tried if each.finish_reason != DIVERGED]
    data["base_turn"] = "turn", np.array(list(map(as_json, episode.turns)), object)
    data["rollout_prompt_length"] = "rollout", np.array([r.prompt_length or 0 for r in kept], int)
    if any(logs := [storable(each.log or "") for each in kept]):
        data["rollout_log"] = "rollout", np.array(logs, object)
    if any(retries := [(each.errors or 0) * (each.finish_reason != ERROR) for each in kept]):
        data["rollout_retries"] = "rollout", np.array(retries)
    if any(alike := [each.is_alike for each in kept]):
        data["rollout_is_alike"] = "rollout", np.array(alike)
    is_redraw = np.zeros(data["is_branch"].shape, bool)
    for point in episode.grid:
        is_redraw[point.position, : len(point.branches)] = [b.is_redraw for b in point.branches]
    if is_redraw.any():
        data["is_redraw"] = BRANCH_DIMS, is_redraw
    places = [(r.key.position, *each) for r in tried for each in r.divergences or ()]
    reasons = {place[:2]: place[2] for place in places}
    divergences = [
        {"position": position, "turn": turn, "count": count, "reason": reasons[position, turn]}
        for (position, turn), count in Counter(place[:2] for place in places).items()
    ]
    del data.attrs["base_response"]
    # Its limits are the agent's own, and unknown.
    data.attrs["settings"] = json.dumps(
        {k: v for k, v in settings(data).items() if k != "max_tokens"}
    )
    data.attrs |= {"divergences": json.dumps(divergences)} if divergences else {}
    return data.assign_attrs(position_unit="turn")
