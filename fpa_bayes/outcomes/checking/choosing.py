"""The order in which rollouts are worth checking.

It goes by their question, their position and their outcome as read, and otherwise by chance. So a
model of the errors need not know how they were chosen.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

_STRETCHES, _SCORE_BINS = 6, 4
# The first position gives the behaviour's rate. The last ones share most of their text, so that
# their errors go together and can pass for a fork.
_FOR_THE_START, _FOR_THE_END = 0.1, 0.3
_RAREST, _RARITY = 0.05, 0.75
_GOLDEN, _AT_ONCE = (5**0.5 - 1) / 2, 4096


def in_order(rollouts: pd.DataFrame, seed: int) -> Iterator[int]:
    """The index of every one of the `rollouts`, which have a `question`, `position` and `outcome`.

    They lie along a line, each as long as it is worth. Steps of the golden ratio around that line
    spread any number of the first picks evenly over labels, questions and positions.
    """
    rng, read = np.random.default_rng(seed), rollouts["outcome"]
    if read.dtype.kind == "f" and read.notna().any():
        read = pd.cut(read, _SCORE_BINS, labels=False)
    table = rollouts.assign(label=pd.factorize(read)[0], chance=rng.random(len(read)))
    table = table.sort_values(["label", "question", "position", "chance"])
    ends = np.cumsum(_worth(table))
    is_left, start = np.ones(len(table), bool), rng.random()
    while is_left.any():
        points = (start + _GOLDEN * np.arange(_AT_ONCE + 1)) % 1
        picks, start = pd.unique(ends.searchsorted(points[:-1] * ends[-1])), points[-1]
        yield from table.index[picks[is_left[picks]]]
        is_left[picks] = False


def _worth(table: pd.DataFrame) -> np.ndarray:
    """A rollout's part in its curve, times how surprising its label is at that place."""
    rank = table.groupby("question")["position"].rank("dense")
    count = rank.groupby(table["question"]).transform("max")
    table = table.assign(stretch=_STRETCHES * (rank - 1) // count, one=1.0)

    def among(*names: str) -> pd.Series:
        return table.groupby(list(names))["one"].transform("sum")

    late = (rank / count) ** 4
    each = 1 / among("question", "position")
    late /= (late * each).groupby(table["question"]).transform("sum")
    place = (1 - _FOR_THE_START - _FOR_THE_END) / count + _FOR_THE_END * late
    place += _FOR_THE_START * (rank == 1)
    # A few rollouts say little of their stretch, so the whole run counts as two more.
    there = among("question", "stretch", "label") + 2 * among("label") / len(table)
    share = there / (among("question", "stretch") + 2)
    return (place * each * share.clip(_RAREST) ** -_RARITY).to_numpy()
