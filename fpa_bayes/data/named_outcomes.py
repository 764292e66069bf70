"""A rollout's outcomes by name, each a label or a number.

One is chosen: `counts` counts it, and models fit it. The others wait in `rollout_named_NAME`.
"""

import json
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import BaseModel

from fpa_bayes.data.building import label_outcomes, storable
from fpa_bayes.data.edits import edits_of, sides_of, with_edits
from fpa_bayes.data.rollouts import Rollouts, relabel, rollouts_of, with_rollouts
from fpa_bayes.data.schema import OTHER, UNSEEN_LABELS
from fpa_bayes.errors import FpaError, require_choice

ANSWER, LENGTH = "answer", "length"
# What `counts` calls a rollout that has a number.
VALUE = "Value"
NAMED, UNREAD = "named_", "unread_"


class OutcomeInfo(BaseModel, frozen=True):
    """`labels` are known beforehand. `base` is the base path's own outcome."""

    kind: Literal["label", "number"] = "label"
    labels: tuple[str, ...] = ()
    bounds: tuple[float | None, float | None] = (None, None)
    unit: str | None = None
    base: str | float | None = None
    correct: str | None = None


_LENGTH_INFO = OutcomeInfo(kind="number", bounds=(0, None), unit="tokens")


def outcome_name(data: xr.Dataset) -> str:
    return str(data.attrs.get("outcome_name", ANSWER))


def outcome_names(data: xr.Dataset) -> list[str]:
    """The chosen outcome first."""
    return list(dict.fromkeys([outcome_name(data), *_stored(data), LENGTH]))


def outcome_info(data: xr.Dataset, name: str | None = None) -> OutcomeInfo:
    """Of the chosen outcome, by default."""
    name = name or outcome_name(data)
    info = _stored(data).get(name, _LENGTH_INFO if name == LENGTH else OutcomeInfo())
    if name != outcome_name(data) or info.kind == "number":
        return info
    return OutcomeInfo(
        labels=data["outcome"].values.tolist(),
        base=data.attrs.get("base_answer"),
        correct=data.attrs.get("correct_answer"),
    )


def is_numeric(data: xr.Dataset) -> bool:
    return "value_sum" in data


def check_outcome_name(name: str) -> None:
    if not re.fullmatch(r"\w([\w .-]{0,60}\w)?", name) or name == LENGTH:
        raise FpaError(
            f"an outcome can't be named {name!r}; use letters and digits, and not {LENGTH!r}, "
            "which every rollout has"
        )


def with_outcome(
    data: xr.Dataset,
    name: str,
    values: Iterable[Any],
    info: OutcomeInfo | None = None,
    *,
    instead: bool = False,
    unread: np.ndarray | None = None,
) -> xr.Dataset:
    """`data` with one more outcome: a value, or None, for each of `rollouts_of(data)`.

    It replaces one of the same name. With `instead`, it replaces the chosen one. The rollouts
    that are marked `unread` are left out when this outcome is chosen.
    """
    check_outcome_name(name)
    info, column = info or OutcomeInfo(), pd.Series(list(values), dtype=object)
    if info.kind == "number":
        stored = column.astype(float).replace([np.inf, -np.inf], np.nan).to_numpy()
    else:
        stored = column.fillna(OTHER).map(lambda each: storable(str(each))).to_numpy(object)
    data = _with_infos(data, _stored(data) | {name: info})
    data = data.drop_vars(f"rollout_{UNREAD}{name}", errors="ignore")
    if unread is not None and unread.any():
        data = data.assign({f"rollout_{UNREAD}{name}": ("rollout", unread)})
    return _stored_as(data, name, stored, chosen=instead or name == outcome_name(data))


def select_outcome(data: xr.Dataset, name: str | None) -> xr.Dataset:
    """`data` with this outcome as the chosen one, and the one before it kept by name."""
    if name is None or name == (before := outcome_name(data)):
        return data
    require_choice("outcome", name, outcome_names(data))
    data = _without_unread(data, name)
    rollouts = rollouts_of(data)
    if name == LENGTH and not rollouts.length.any():
        raise FpaError("these rollouts have no lengths")
    values = _lengths(rollouts) if name == LENGTH else rollouts.extras[NAMED + name]
    if before != LENGTH:
        labels = data["outcome"].to_numpy().astype(object)[rollouts.outcome]
        data = _with_infos(data, _stored(data) | {before: outcome_info(data)})
        data = _stored_as(data, before, rollouts.extras.get("value", labels), chosen=False)
    return _stored_as(data, name, values, chosen=True)


def _lengths(rollouts: Rollouts) -> np.ndarray:
    """Where a filter or the budget stopped a rollout, its length is unknown."""
    is_unseen = np.isin(rollouts.extras.get("finish_reason", ""), list(UNSEEN_LABELS))
    return np.where(is_unseen, np.nan, rollouts.length)


def _without_unread(data: xr.Dataset, name: str) -> xr.Dataset:
    """The run as it stood when this outcome was last read."""
    if f"rollout_{UNREAD}{name}" not in data:
        return data
    rollouts = rollouts_of(data)
    unread = rollouts.extras.pop(UNREAD + name).astype(bool)
    kept = with_rollouts(data, rollouts.take(~unread))
    of_edits = [side.worth(data) > 0 for edit in edits_of(data) for side in sides_of(edit)]
    is_added = np.any([data["is_forced"].to_numpy(), *of_edits], 0)[rollouts.row, rollouts.slot]
    if "planned" not in data and (unread & ~is_added).any():
        kept["planned"] = data["counts"].sum(["branch", "outcome"])
    return with_edits(kept, edits_of(data))


def _stored_as(data: xr.Dataset, name: str, values: np.ndarray, chosen: bool) -> xr.Dataset:
    rollouts, labels = rollouts_of(data), data["outcome"].values.tolist()
    if not chosen:
        extras = rollouts.extras | {NAMED + name: values}
        return relabel(data, replace(rollouts, extras=extras), labels)
    infos = _stored(data)
    info = infos.get(name, _LENGTH_INFO)
    extras = {k: v for k, v in rollouts.extras.items() if k not in ("value", NAMED + name)}
    if info.kind == "number":
        labels, codes = [VALUE, OTHER], np.isnan(values).astype(np.int32)
        extras["value"] = values
    else:
        labels, codes = label_outcomes(pd.Series(values, dtype=object), info.labels)
    kept = {k: v for k, v in infos.items() if k == name or NAMED + k in extras}
    data = _with_infos(relabel(data, replace(rollouts, outcome=codes, extras=extras), labels), kept)
    own = {"outcome_name": name, "base_answer": info.base, "correct_answer": info.correct}
    data.attrs = {k: v for k, v in (data.attrs | own).items() if v is not None}
    return data


def _stored(data: xr.Dataset) -> dict[str, OutcomeInfo]:
    infos = json.loads(data.attrs.get("named_outcomes", "{}"))
    return {name: OutcomeInfo.model_validate(info) for name, info in infos.items()}


def _with_infos(data: xr.Dataset, infos: dict[str, OutcomeInfo]) -> xr.Dataset:
    plain = {name: info.model_dump(exclude_defaults=True) for name, info in infos.items()}
    return data.assign_attrs(named_outcomes=json.dumps(plain))
