"""The flat table of rollouts as arrays, and the counts that follow from it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from zlib import crc32

import numpy as np
import pandas as pd
import xarray as xr

from fpa_bayes.data.schema import BRANCH_DIMS, COUNT_DIMS
from fpa_bayes.errors import FpaError

_PREFIX = "rollout_"
_REQUIRED = tuple(_PREFIX + name for name in (*COUNT_DIMS, "length"))
# The `path_id` of the path from which a rollout at a shared position is borrowed, or else `OWN`.
LENDER, OWN = "lender", -1


@dataclass(frozen=True)
class Rollouts:
    """Rollouts in sampling order. `row`, `slot` and `outcome` index the axes of `counts`."""

    row: np.ndarray
    slot: np.ndarray
    outcome: np.ndarray
    length: np.ndarray
    extras: dict[str, np.ndarray] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.row)

    def take(self, which: np.ndarray) -> "Rollouts":
        extras = {name: values[which] for name, values in self.extras.items()}
        return Rollouts(
            self.row[which], self.slot[which], self.outcome[which], self.length[which], extras
        )

    def counts(self, shape: tuple[int, ...]) -> np.ndarray:
        counts = np.zeros(shape, np.int32)
        np.add.at(counts, (self.row, self.slot, self.outcome), 1)
        return counts


def rollouts_of(data: xr.Dataset) -> Rollouts:
    """The rollouts at the positions, branches and outcomes that `data` still has."""
    if any(name not in data for name in _REQUIRED):
        raise FpaError(f"this needs the single rollouts: the variables {', '.join(_REQUIRED)}")
    row, slot, outcome = (
        data.get_index(dim).get_indexer(data[_PREFIX + dim].to_numpy()) for dim in COUNT_DIMS
    )
    extras = {
        name.removeprefix(_PREFIX): data[name].to_numpy()
        for name in map(str, data.data_vars)
        if name.startswith(_PREFIX) and name not in _REQUIRED
    }
    table = Rollouts(row, slot, outcome, data["rollout_length"].to_numpy(), extras)
    table = table.take((row >= 0) & (slot >= 0) & (outcome >= 0))
    if not np.array_equal(table.counts(data["counts"].shape), data["counts"]):
        raise FpaError("`counts` disagrees with the table of rollouts; one of them was edited")
    return table


def with_rollouts(data: xr.Dataset, rollouts: Rollouts, design: str | None = None) -> xr.Dataset:
    """The grid of `data` with these rollouts in place of its own."""
    shape = tuple(data.sizes[dim] for dim in COUNT_DIMS)
    tokens = np.zeros(shape[:2], np.int64)
    np.add.at(tokens, (rollouts.row, rollouts.slot), rollouts.length)
    columns = {
        "position": data["position"].to_numpy()[rollouts.row],
        "branch": data["branch"].to_numpy()[rollouts.slot],
        "outcome": data["outcome"].to_numpy().astype(object)[rollouts.outcome],
        "length": rollouts.length,
        **rollouts.extras,
    }
    result = data.drop_dims("rollout", errors="ignore").assign(
        {
            "counts": (COUNT_DIMS, rollouts.counts(shape)),
            "generated_tokens": (BRANCH_DIMS, tokens),
            **{_PREFIX + name: ("rollout", values) for name, values in columns.items()},
        }
    )
    if "value" in rollouts.extras:
        total = np.zeros(shape[:2])
        np.add.at(total, (rollouts.row, rollouts.slot), np.nan_to_num(rollouts.extras["value"]))
        result["value_sum"] = (BRANCH_DIMS, total)
    result = result.drop_vars(["borrowed_rollouts", "borrowed_tokens"], errors="ignore")
    if LENDER in rollouts.extras:
        theirs = rollouts.take(rollouts.extras[LENDER] != OWN)
        for name, each in (("borrowed_rollouts", 1), ("borrowed_tokens", theirs.length)):
            np.add.at(total := np.zeros(shape[:2], np.int64), (theirs.row, theirs.slot), each)
            result[name] = (BRANCH_DIMS, total)
    return result.assign_attrs(design=design or data.attrs["design"])


def relabel(data: xr.Dataset, rollouts: Rollouts, labels: Sequence[str]) -> xr.Dataset:
    """The grid of `data` with these rollouts, whose outcomes index the new `labels`."""
    grid = data.drop_dims("outcome").drop_vars("value_sum", errors="ignore")
    return with_rollouts(grid.assign_coords(outcome=list(labels)), rollouts)


def shuffler(name: str, *contents: np.ndarray) -> np.random.Generator:
    """For rollouts that came without an order. The same ones always get the same one.

    A fixed seed would give all questions of one shape the same luck in their first rollouts.
    """
    numbers = np.concatenate([np.ravel(each) for each in contents], dtype=float)
    return np.random.default_rng([crc32(ascii(name).encode()), crc32(np.nan_to_num(numbers))])


def rank_within(groups: np.ndarray) -> np.ndarray:
    """For each element, how many earlier ones are in its group."""
    return pd.Series(groups).groupby(groups).cumcount().to_numpy()


class Queues:
    """Recorded rollouts, lined up in sampling order within each group."""

    def __init__(self, groups: np.ndarray, n_groups: int) -> None:
        self.sizes = np.bincount(groups, minlength=n_groups)
        self._order = np.argsort(groups, kind="stable")
        self._starts = np.cumsum(self.sizes) - self.sizes

    def index(self, group: np.ndarray, rank: np.ndarray) -> np.ndarray:
        """Where each group's rollout number `rank` stands in the table."""
        return self._order[self._starts[group] + rank]
