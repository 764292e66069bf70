"""The rollouts whose text a fit keeps."""

import numpy as np
import xarray as xr

from fpa_bayes.data.building import storable
from fpa_bayes.data.rollouts import rank_within, rollouts_of

_A_BRANCH, _MOST, _ENDS = 3, 3000, (240, 240)
# Around the largest steps there are more and longer ones, to tell why the curve moves there.
_LARGEST_STEPS, _A_BRANCH_THERE, _MOST_THERE, _ENDS_THERE = 12, 40, 2000, (1200, 300)


def examples_of(data: xr.Dataset, mean_curve: np.ndarray) -> xr.Dataset:
    """A few rollouts of each branch, of different outcomes where it has them."""
    rollouts = rollouts_of(data)
    _, branches, outcomes = data["counts"].shape
    branch = rollouts.row * branches + rollouts.slot
    order = np.argsort(rank_within(branch * outcomes + rollouts.outcome), kind="stable")
    row, rank = rollouts.row[order], rank_within(branch[order])

    largest = np.argsort(-np.abs(np.diff(mean_curve, axis=0)).sum(1))[:_LARGEST_STEPS]
    is_there = np.isin(row, largest[:, None] + [-1, 0, 1]) & (rank < _A_BRANCH_THERE)
    there = order[is_there][np.argsort(rank[is_there], kind="stable")[:_MOST_THERE]]
    # Where there are too many, positions with a choice of token keep theirs.
    wanted = np.lexsort((rank, (data["is_branch"].to_numpy().sum(1) < 2)[row]))
    kept = np.union1d(there, order[wanted[rank[wanted] < _A_BRANCH][:_MOST]])
    chosen, ends = rollouts.take(kept), np.where(np.isin(kept, there)[:, None], _ENDS_THERE, _ENDS)
    columns = {
        "position": data["position"].to_numpy()[chosen.row],
        "branch": chosen.slot,
        "outcome": data["outcome"].to_numpy()[chosen.outcome].astype(str),
        "text": np.array(list(map(_shortened, chosen.extras["text"], *ends.T)), object),
    }
    if "value" in chosen.extras:
        columns["value"] = chosen.extras["value"]
    return xr.Dataset({f"example_{name}": ("example", each) for name, each in columns.items()})


def _shortened(text: str, head: int, tail: int) -> str:
    return storable(text if len(text) <= head + tail else f"{text[:head]} […] {text[-tail:]}")
