"""What a question's dataset holds, and the check of it. `docs/formats.md` describes each part."""

import json
from typing import Any

import numpy as np
import xarray as xr

from fpa_bayes.data.limits import check_shapes
from fpa_bayes.data.non_answers import (
    BROKEN,
    NON_ANSWERS,
    POOLED,
    TOO_LONG,
    UNPAID,
    UNREADABLE,
    WITHHELD,
)
from fpa_bayes.data.units import Unit
from fpa_bayes.data.weights import normalise
from fpa_bayes.errors import FpaError, require_choice

FORMAT_VERSION = 3
DESIGNS = ("mixture", "per-branch", "adaptive")
UNITS = tuple(unit.value for unit in Unit)
NO_ID = -1

OTHER, CUT_OFF_LABEL, RARE = UNREADABLE.label, TOO_LONG.label, POOLED.label
# By their finish reasons, the labels of rollouts that no scorer reads.
FILTERED, OUT_OF_BUDGET = str(WITHHELD.finish_reason), str(UNPAID.finish_reason)
ERROR = str(BROKEN.finish_reason)
UNSEEN_LABELS = {FILTERED: WITHHELD.label, OUT_OF_BUDGET: UNPAID.label, ERROR: BROKEN.label}
# The finish reason of a rollout whose prefix could not be restored. No dataset holds it.
DIVERGED = "diverged"
NOT_ANSWERS = tuple(NON_ANSWERS)

COUNT_DIMS = ("position", "branch", "outcome")
BRANCH_DIMS = ("position", "branch")
BRANCH_FLAGS = ("is_base", "is_rest", "is_forced", "is_cue")
_BRANCH_DEFAULTS: dict[str, Any] = {
    "generated_tokens": 0,
    "branch_token": "",
    "branch_token_id": NO_ID,
} | dict.fromkeys(BRANCH_FLAGS, False)

# Engines round their probabilities, so a position's may sum to a little over 1.
_MOST_TOTAL_PROBABILITY = 1.05

type Data = xr.Dataset | xr.DataTree


def validate(data: Data) -> xr.Dataset:
    """`data` with its dims in order and optional variables filled in, or an `FpaError`."""
    if isinstance(data, xr.DataTree):
        names = ", ".join(list(data.children)[:5])
        raise FpaError(f"expected one question's rollouts, but got a tree of {names}; pick one")
    if not isinstance(data, xr.Dataset):
        raise FpaError(f"expected rollouts from fpa.load, but got {type(data).__name__}")
    for name, dims in (("counts", COUNT_DIMS), ("branch_prob", BRANCH_DIMS)):
        if name not in data or set(data[name].dims) != set(dims):
            raise FpaError(f"the dataset needs a variable {name!r} with dims {dims}")
    require_choice("design", data.attrs.get("design"), DESIGNS)
    check_shapes(tuple(data.sizes[dim] for dim in COUNT_DIMS))

    if any(
        each.ndim > 1 and each.dims != COUNT_DIMS[: each.ndim] for each in data.variables.values()
    ):
        data = data.transpose(*COUNT_DIMS, ...)
    data = completed(data)
    require_choice("position_unit", data.attrs["position_unit"], UNITS)
    _check_labels(data)
    _check_cells(data)
    if data["counts"].dtype.kind == "f":
        data = data.assign(counts=data["counts"].astype(np.int64))
    return data


def completed(data: xr.Dataset) -> xr.Dataset:
    """`data` with all that a dataset may leave out. This also brings format 1 up to date."""
    prob = data["branch_prob"].to_numpy()
    values = {k: np.full(prob.shape, v) for k, v in _BRANCH_DEFAULTS.items() if k not in data}
    attrs = {"position_unit": "token"} | data.attrs | {"format_version": FORMAT_VERSION}
    if "is_branch" not in data:
        values["is_branch"] = ~np.isnan(prob)
        values["is_branch"][:, 0] |= np.isnan(prob).all()
    if np.isnan(prob).all():
        attrs["has_branch_probs"] = 0
    elif not has_branch_probs(data):
        # Format 1 kept shares of the rollouts in place of unknown probabilities.
        values["branch_prob"] = np.full(prob.shape, np.nan)
    data = data.assign({name: (BRANCH_DIMS, each) for name, each in values.items()})
    return data.assign_attrs(attrs)


def _check_labels(data: xr.Dataset) -> None:
    positions = data["position"].to_numpy()
    if not data["counts"].size:
        raise FpaError("there are no rollouts at all")
    if (
        positions.dtype.kind not in "iu"
        or positions[0] < 0
        or (positions[1:] <= positions[:-1]).any()
    ):
        raise FpaError("positions must be whole numbers from 0 up, in increasing order")
    if not data.get_index("outcome").is_unique:
        raise FpaError("two outcomes have the same label")


def _check_cells(data: xr.Dataset) -> None:
    counts, prob = data["counts"].to_numpy(), data["branch_prob"].to_numpy()
    kept = ~data["is_forced"].to_numpy()
    unpriced = ~data["is_branch"].to_numpy() | (np.isnan(prob) & kept & has_branch_probs(data))
    total = np.nansum(prob * kept, axis=1)
    faults = {
        "a count is negative": counts < 0,
        "a branch probability is outside 0–1": (prob < 0) | (prob > 1 + 1e-4),
        "the branch probabilities sum to more than 1": total > _MOST_TOTAL_PROBABILITY,
        "a branch has rollouts but no probability": unpriced & counts.any(-1),
        "there are two base tokens": data["is_base"].to_numpy().sum(1) > 1,
    }
    if counts.dtype.kind == "f":
        faults["a count is not a whole number"] = counts != np.round(np.nan_to_num(counts))
    for fault, cells in faults.items():
        if cells.any():
            row = np.argmax(cells.reshape(len(cells), -1).any(1))
            raise FpaError(f"position {data['position'].values[row]}: {fault}")


def check_format_version(attrs: dict[Any, Any]) -> None:
    version = attrs.get("format_version")
    if not isinstance(version, int | np.integer):
        raise FpaError("it has no format version, so fpa-bayes did not write it")
    if version > FORMAT_VERSION:
        raise FpaError(
            f"it has format version {version}, and this fpa-bayes reads up to {FORMAT_VERSION}; "
            "upgrade fpa-bayes"
        )


def branch_weights(data: xr.Dataset) -> np.ndarray:
    """p̃ (position, branch): renormalised probabilities, 0 in forced branches and unused slots.

    Without probabilities the design is a mixture, where it only matters which are above 0.
    """
    prob = data["branch_prob" if has_branch_probs(data) else "is_branch"].to_numpy()
    return normalise(np.where(data["is_forced"].to_numpy(), 0.0, np.nan_to_num(prob)))


def base_slots(data: xr.Dataset) -> np.ndarray:
    """The base branch's slot at each position; the most probable one where none is marked."""
    return np.argmax(2 * data["is_base"].to_numpy() + branch_weights(data), axis=1)


def is_mixture(data: xr.Dataset) -> bool:
    return data.attrs["design"] == "mixture"


def has_branch_probs(data: xr.Dataset) -> bool:
    return bool(data.attrs.get("has_branch_probs", 1))


def settings(data: xr.Dataset) -> dict[str, Any]:
    return json.loads(data.attrs.get("settings", "{}"))


def top_of(data: xr.Dataset) -> int:
    """How many sentences its rollouts were aimed at; 0 if they were for the whole curve."""
    record = settings(data)
    return int(record.get("replayed", record).get("top") or 0)
