"""Make a question's dataset from a table of branches and a table of rollouts."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fpa_bayes.data.keys import child_name, keyed
from fpa_bayes.data.limits import check_limit, check_shapes
from fpa_bayes.data.rollouts import Rollouts, with_rollouts
from fpa_bayes.data.schema import (
    BRANCH_DIMS,
    BRANCH_FLAGS,
    FORMAT_VERSION,
    NO_ID,
    NOT_ANSWERS,
    OTHER,
    validate,
)
from fpa_bayes.errors import FpaError, encodable

_OPTIONAL_ROLLOUT_COLUMNS = {
    "finish_reason": object,
    "logprob": float,
    "text": object,
    "prompt_length": int,
    "searched": bool,
}


def build_dataset(
    branches: pd.DataFrame,
    rollouts: pd.DataFrame,
    *,
    design: str,
    outcomes: Sequence[str] = (),
    base_tokens: Sequence[str] | None = None,
    base_token_ids: Sequence[int] | None = None,
    settings: Mapping[str, Any] | None = None,
    **attrs: str | int | float | None,
) -> xr.Dataset:
    """One question's validated dataset.

    `branches` has a row for each branch of each position of the grid, sampled or not: `position`
    and, where known, `prob`, `token`, `token_id` and the `BRANCH_FLAGS`.

    `rollouts` has a row for each rollout in sampling order: `branch` (a row number of `branches`),
    `outcome` and, where known, `length`, `finish_reason`, `logprob` and `text`.

    `outcomes` come first, seen or not; other labels follow in sorted order, with non-answers last.
    `attrs` that are None are left out.
    """
    if branches.empty:
        raise FpaError("there are no rollouts at all")
    check_limit("rollouts", len(rollouts))
    defaults = {"prob": np.nan, "token": "", "token_id": NO_ID} | dict.fromkeys(BRANCH_FLAGS, False)
    branches = branches.reset_index(drop=True)
    branches = branches.assign(**{k: v for k, v in defaults.items() if k not in branches})
    positions, row = np.unique(branches["position"].to_numpy(np.int64), return_inverse=True)
    slot = _slots(branches)
    labels, outcome = label_outcomes(rollouts["outcome"], outcomes)
    shape = (len(positions), int(slot.max()) + 1)
    check_shapes((*shape, len(labels)))
    check_limit("tokens before a position", int(positions[-1]))
    check_limit(
        "characters of labels (outcomes × the longest)", len(labels) * max(map(len, labels))
    )

    def spread(values: Any, fill: Any, dtype: type) -> tuple[tuple[str, str], np.ndarray]:
        grid: np.ndarray = np.full(shape, fill, dtype)
        grid[row, slot] = values
        return BRANCH_DIMS, grid

    data = xr.Dataset(
        {
            "branch_prob": spread(branches["prob"].astype(float), np.nan, float),
            "branch_token": spread(_storable_array(branches["token"]), "", object),
            "branch_token_id": spread(branches["token_id"], NO_ID, np.int64),
            "is_branch": spread(True, False, bool),
            **{flag: spread(branches[flag], False, bool) for flag in BRANCH_FLAGS},
        },
        coords={"position": positions, "branch": np.arange(shape[1]), "outcome": labels},
        attrs={"design": design, "settings": json.dumps(dict(settings or {}))}
        | {k: storable(v) if isinstance(v, str) else v for k, v in attrs.items() if v is not None},
    )
    if base_tokens is not None:
        ids = [NO_ID] * len(base_tokens) if base_token_ids is None else base_token_ids
        data = data.assign(
            base_token=("token", _storable_array(base_tokens)),
            base_token_id=("token", np.asarray(ids, np.int64)),
        ).assign_coords(token=np.arange(len(ids)))

    branch = rollouts["branch"].to_numpy(np.int32)
    length = np.asarray(rollouts.get("length", np.zeros(len(branch))), np.int64)
    extras = {
        name: rollouts[name].to_numpy(dtype)
        for name, dtype in _OPTIONAL_ROLLOUT_COLUMNS.items()
        if name in rollouts
    }
    for name in extras.keys() & {"text", "finish_reason"}:
        extras[name] = np.array(
            [encodable(v) if isinstance(v, str) else v for v in extras[name]], object
        )
    table = Rollouts(
        row.astype(np.int32)[branch], slot.astype(np.int32)[branch], outcome, length, extras
    )
    return validate(with_rollouts(data, table))


def build_tree(named: Mapping[str, xr.Dataset]) -> xr.DataTree:
    """Many questions as one tree, in which each carries its key."""
    children = {child_name(storable(name)): data for name, data in named.items()}
    if len(children) < len(named):
        raise FpaError("two questions' names differ only by '/' and '_'; rename one")
    root = xr.Dataset(attrs={"format_version": FORMAT_VERSION})
    # Each question of a run has the whole run's bill.
    if len(bills := {data.attrs.get("bill") for data in named.values()}) == 1 and None not in bills:
        root.attrs |= {name: next(iter(named.values())).attrs[name] for name in ("cost", "bill")}
    return xr.DataTree.from_dict({"/": root} | {k: keyed(v, k) for k, v in children.items()})


def storable(text: str) -> str:
    """Text that netCDF can hold: it has no room for NUL either."""
    return encodable(text).replace("\0", "␀")


def _storable_array(texts: Iterable[str]) -> np.ndarray:
    return np.array([storable(text) for text in texts], dtype=object)


def _slots(branches: pd.DataFrame) -> np.ndarray:
    """The base token, the others by probability, the rest, then forced ones in the given order."""
    keys = branches.assign(prob=branches["prob"].astype(float).mask(branches["is_forced"], 0))
    ranked = keys.sort_values(
        ["is_forced", "is_rest", "is_base", "prob"], ascending=[True, True, False, False]
    )
    return ranked.groupby("position").cumcount().sort_index().to_numpy()


def label_outcomes(seen: pd.Series, first: Sequence[str]) -> tuple[list[str], np.ndarray]:
    codes, distinct = pd.factorize(seen)
    if (codes < 0).any():
        raise FpaError(f"rollout {np.argmax(codes < 0)} has no outcome")
    names = [storable(name) for name in distinct]
    rest = sorted(names, key=lambda name: (name in NOT_ANSWERS, name))
    labels = list(dict.fromkeys([*map(storable, first), *rest])) or [OTHER]
    return labels, pd.Index(labels).get_indexer(names).astype(np.int32)[codes]
