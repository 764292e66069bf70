"""A dataset as a tidy table."""

import json
import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fpa_bayes.data.facts import position_facts, question_facts
from fpa_bayes.data.keys import Key
from fpa_bayes.data.named_outcomes import NAMED, is_numeric
from fpa_bayes.data.questions import questions
from fpa_bayes.data.response import has_base_path, response_length
from fpa_bayes.data.rollouts import rollouts_of
from fpa_bayes.data.schema import BRANCH_FLAGS, NO_ID, Data, has_branch_probs
from fpa_bayes.errors import FpaError
from fpa_bayes.io.tables.cells import Cells
from fpa_bayes.io.tables.columns import KEY_COLUMNS, NAMES
from fpa_bayes.io.tables.copies import folded

_TYPES = {"length": "Int64", "token_id": "Int64", "branch_slot": "Int64"}
_TYPES |= {"base_path_length": "Int64", "base_path_is_rollout": "Int64"}
# For a question that was asked alone, and is in a tree only because it has conditions.
_WITHOUT_ID = "the question"
_UNSAMPLED = "fpa_unsampled"


def to_table(data: Data, *, unsampled: bool = False) -> pd.DataFrame:
    """A tidy table with one row for each rollout, which `load` reads back.

    Branches and outcomes that have no rollouts have no row. The table remembers them in its
    `attrs`, which Parquet keeps and CSV does not. A rollout that several paths share has one row,
    whose `shared_with` names the others.

    Parameters
    ----------
    data : Dataset or DataTree
        One question, or a tree of them, whose table has a `question` column.
    unsampled : bool
        List those branches and outcomes too, in rows with a `count` of 0.

    Returns
    -------
    DataFrame
        The rollouts in sampling order, with their branches, outcomes and facts.

    Examples
    --------
    >>> fpa.to_table(fpa.datasets.example()).groupby("outcome").size()
    """
    named = questions(data)
    if not named:
        raise FpaError("the tree has no questions")
    table = pd.concat([_table(name, each) for name, each in named.items()], ignore_index=True)
    if table["outcome"].dtype != float:
        labels = [str(label) for each in named.values() for label in each["outcome"].values]
        table["outcome"] = pd.Categorical(
            table["outcome"], pd.unique(np.array(labels, object)), True
        )
    if "base_path_id" in table:
        table["base_path_id"] = table["base_path_id"].fillna(0).astype(int)
    if "searched" in table:
        table["searched"] = table["searched"].eq(True)
    table = table.astype({name: dtype for name, dtype in _TYPES.items() if name in table})
    table = table[list(dict.fromkeys([*filter(table.__contains__, ("question", *NAMES)), *table]))]
    table = folded(table)
    is_empty = table["count"] == 0
    if unsampled or not is_empty.any():
        return table
    rollouts = table[~is_empty].reset_index(drop=True)
    rest = table[is_empty].astype(object).where(table.notna(), None).to_dict("list")
    # As one string, since pandas copies attrs in every operation.
    rollouts.attrs[_UNSAMPLED] = json.dumps([_outline(rollouts), rest])
    return rollouts


def with_unsampled(cells: Cells) -> Cells:
    """Put back what `to_table` left in the attrs, if the table still has the rows that it had."""
    frame = cells.frame
    outline, rest = json.loads(frame.attrs.get(_UNSAMPLED, "[null, {}]"))
    if not outline or not set(rest) <= set(frame) or _outline(frame) != outline:
        return cells
    added = pd.DataFrame(rest, dtype=object)
    if isinstance(dtype := frame["outcome"].dtype, pd.CategoricalDtype):
        added["outcome"] = pd.Categorical(
            added["outcome"].where(added["outcome"].isin(dtype.categories)), dtype=dtype
        )
    added.index += frame.index.max() + 1
    return replace(cells, frame=pd.concat([frame, added]))


def _outline(table: pd.DataFrame) -> str:
    places = table.filter([*KEY_COLUMNS, "position"]).astype(object).fillna("").astype(str)
    return str(pd.util.hash_pandas_object(places, index=False).sum())


def _table(name: str, data: xr.Dataset) -> pd.DataFrame:
    counts, used = data["counts"].to_numpy(), data["is_branch"].to_numpy()
    if "rollout" in data.dims:
        rollouts = rollouts_of(data)
        cells = {"row": rollouts.row, "slot": rollouts.slot, "outcome": rollouts.outcome}
        extras = {re.sub(f"^{NAMED}", "outcome_", k): v for k, v in rollouts.extras.items()}
        seen = pd.DataFrame({**cells, "count": 1, "length": rollouts.length, **extras})
    else:
        row, slot, outcome = np.nonzero(counts)
        seen = pd.DataFrame({"row": row, "slot": slot, "outcome": outcome})
        seen["count"] = counts[row, slot, outcome]
    row, slot = np.nonzero(used & ~counts.any(-1))
    unsampled = pd.DataFrame({"row": row, "slot": slot, "outcome": 0, "count": 0})
    first = np.unravel_index(np.argmax(used), used.shape)
    never = np.flatnonzero(~counts.any((0, 1)))
    unseen = pd.DataFrame({"row": first[0], "slot": first[1], "outcome": never, "count": 0})
    table = pd.concat([seen, unsampled, unseen], ignore_index=True)

    row, slot = table.pop("row").to_numpy(), table.pop("slot").to_numpy()
    labels = data["outcome"].to_numpy().astype(str).astype(object)[table["outcome"]]
    key, unit = Key.of(data.attrs), data.attrs["position_unit"]
    unnamed = _WITHOUT_ID if "question" in data.attrs else None
    constants = {
        "question": name and (key.question or unnamed),
        "base_path_id": key.path,
        "condition": key.condition,
        "design": data.attrs["design"],
        "position_unit": None if unit == "token" else unit,
        **_base_path_columns(data),
    }
    facts = question_facts(data) | {k: v.to_numpy()[row] for k, v in position_facts(data).items()}
    return table.assign(
        position=data["position"].to_numpy()[row],
        outcome=table.get("value", labels),
        **{name: values[row, slot] for name, values in _branch_columns(data, used).items()},
        **{name: value for name, value in constants.items() if value},
        **{k: v for k, v in facts.items() if k not in NAMES and not isinstance(v, list | dict)},
    ).drop(columns="value", errors="ignore")


def _base_path_columns(data: xr.Dataset) -> dict[str, Any]:
    """What a claim needs to know of a response that is one of several, or was sought."""
    attrs, length = data.attrs, response_length(data)
    if not (Key.of(attrs).path or attrs.get("base_is_rollout")) and has_base_path(data):
        return {}
    return {
        "base_path_outcome": None if is_numeric(data) else attrs.get("base_answer"),
        "base_path_finish_reason": attrs.get("base_finish_reason"),
        "base_path_length": length if length > data["position"].values[-1] + 1 else None,
        "base_path_is_rollout": attrs.get("base_is_rollout"),
    }


def _branch_columns(data: xr.Dataset, used: np.ndarray) -> dict[str, np.ndarray]:
    """The columns that say something about this question's branches, as (position, branch)."""
    token, ids, prob, base, forced = (
        data[name].to_numpy()
        for name in ("branch_token", "branch_token_id", "branch_prob", "is_base", "is_forced")
    )
    row, slot = np.indices(used.shape)
    # Without its slot, a branch that ties with another could merge or change places with it.
    tied = any(
        pd.DataFrame({"row": row[used], "value": values[used]}).duplicated().any()
        for values in (prob, token)
    )
    candidates = {
        "token": (token, (token != "").any()),
        "token_prob": (prob, has_branch_probs(data)),
        "token_id": (np.where(ids == NO_ID, np.nan, ids), (ids != NO_ID).any()),
        **{flag: (data[flag].to_numpy(), data[flag].any()) for flag in BRANCH_FLAGS[1:]},
        "branch_slot": (slot, tied or (forced.sum(1) > 1).any()),
    }
    columns = {name: values for name, (values, needed) in candidates.items() if needed}
    return columns | {"is_base": base} if columns or base.any() else {}
