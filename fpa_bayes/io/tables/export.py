"""A dataset as a tidy table."""

import numpy as np
import pandas as pd
import xarray as xr

from fpa_bayes.data.rollouts import rollouts_of
from fpa_bayes.data.schema import NO_ID, has_branch_probs, questions
from fpa_bayes.errors import FpaError
from fpa_bayes.io.tables.columns import NAMES

_TYPES = {"length": "Int64", "token_id": "Int64", "branch_slot": "Int64"}


def to_table(data: xr.Dataset | xr.DataTree) -> pd.DataFrame:
    """One row for each rollout, in a table that `load` reads back.

    Rows with a `count` of 0 follow for the branches and outcomes that have no rollouts. A tree's
    table has a `question` column.
    """
    named = questions(data)
    if not named:
        raise FpaError("the tree has no questions")
    tables = [
        _table(question).assign(**{"question": name} if name else {})
        for name, question in named.items()
    ]
    table = pd.concat(tables, ignore_index=True)
    labels = [str(label) for question in named.values() for label in question["outcome"].values]
    table["outcome"] = pd.Categorical(table["outcome"], list(dict.fromkeys(labels)), ordered=True)
    table = table.astype({name: dtype for name, dtype in _TYPES.items() if name in table})
    first = [name for name in ("question", *NAMES) if name in table]
    return table[list(dict.fromkeys([*first, *table.columns]))]


def _table(data: xr.Dataset) -> pd.DataFrame:
    counts = data["counts"].to_numpy()
    used = data["is_branch"].to_numpy()
    if "rollout" in data.dims:
        rollouts = rollouts_of(data)
        cells = {"row": rollouts.row, "slot": rollouts.slot, "outcome": rollouts.outcome}
        seen = pd.DataFrame({**cells, "count": 1, "length": rollouts.length, **rollouts.extras})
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
    return table.assign(
        position=data["position"].to_numpy()[row],
        outcome=data["outcome"].to_numpy().astype(str).astype(object)[table["outcome"]],
        **{name: values[row, slot] for name, values in _branch_columns(data, used).items()},
        design=data.attrs["design"],
    )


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
        "is_forced": (forced, forced.any()),
        "branch_slot": (slot, tied),
    }
    columns = {name: values for name, (values, needed) in candidates.items() if needed}
    return columns | {"is_base": base} if columns or base.any() else {}
