"""Rollouts whose true outcome is known, beside the outcome that a scorer read from them.

They lie along the dimension `checked`, as `checked_position`, `checked_branch`, `checked_outcome`
and `checked_truth`. The attribute `checked_name` says which named outcome they are of, and
`base_truth` is the base path's own true outcome.
"""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fpa_bayes.data.building import storable
from fpa_bayes.data.keys import KEY_NAMES, Key
from fpa_bayes.data.named_outcomes import VALUE, is_numeric, outcome_name
from fpa_bayes.data.non_answers import UNFINISHED
from fpa_bayes.data.questions import ByQuestion, Datasets
from fpa_bayes.data.rollouts import Queues, Rollouts, rank_within
from fpa_bayes.data.schema import NO_ID, OTHER, RARE
from fpa_bayes.errors import FpaError

COLUMNS = ("position", "branch", "outcome", "truth")
# In a table, the position of the row that is the base path itself.
BASE = "base"
_ATTRS = ("checked_name", "base_truth")


def with_checked_each(named: Datasets, table: pd.DataFrame) -> Datasets:
    """Each question with these checks of its chosen outcome, in place of any that it had.

    A row has a rollout's `position`, its `outcome` as read, its `truth` and, if known, its
    `branch`. In a tree it also has its `question`, or the parts of that question's key.
    """
    if missing := [name for name in ("position", "outcome", "truth") if name not in table]:
        raise FpaError(f"the table of checked rollouts has no column {missing[0]!r}")
    if table.empty:
        raise FpaError("the table of checked rollouts has no rows")
    table, done = table.reset_index(drop=True), named.map(without_checked)
    for name, rows in table.groupby(question_of_each(named, table)):
        try:
            done[str(name)] = _with_rows(done[str(name)], rows)
        except FpaError as error:
            raise FpaError(f"{name}: {error}" if name else str(error)) from None
    return ByQuestion(done, named.left_out)


def without_checked(data: xr.Dataset) -> xr.Dataset:
    attrs = {name: value for name, value in data.attrs.items() if name not in _ATTRS}
    return data.drop_dims("checked", errors="ignore").drop_attrs(deep=False).assign_attrs(attrs)


def has_checks(data: xr.Dataset) -> bool:
    """Whether the chosen outcome was checked, in rollouts or in the base path."""
    return data.attrs.get("checked_name") == outcome_name(data)


def checked_table(data: xr.Dataset) -> pd.DataFrame:
    """The checked rollouts at the positions that `data` still has. An unknown branch is −1."""
    if not has_checks(data) or "checked" not in data.dims:
        kind = float if is_numeric(data) else object
        return pd.DataFrame(columns=COLUMNS).astype(
            dict(zip(COLUMNS, (int, int, kind, kind), strict=True))
        )
    table = pd.DataFrame({name: data[f"checked_{name}"].to_numpy() for name in COLUMNS})
    return table[table["position"].isin(data["position"].to_numpy())].reset_index(drop=True)


def base_truth(data: xr.Dataset) -> Any:
    """The base path's true outcome, or None if it was not checked."""
    return data.attrs.get("base_truth") if has_checks(data) else None


def true_labels(data: xr.Dataset) -> list[str]:
    """The truth of each check that found a label misread, and of the base path."""
    if is_numeric(data) or not has_checks(data):
        return []
    table, own = checked_table(data), base_truth(data)
    return table["truth"][table["truth"] != table["outcome"]].tolist() + [own] * (own is not None)


def checked_cells(data: xr.Dataset) -> np.ndarray:
    """(checked, 3): for each row of `checked_table`, a cell of `counts` with a rollout to spare.

    Rollouts of one cell are alike to a model. A row without a branch is dealt an unforced one.
    """
    table, labels = checked_table(data), data.get_index("outcome")
    spare, is_free = data["counts"].to_numpy().copy(), ~data["is_forced"].to_numpy()
    reads = table["outcome"]
    if is_numeric(data):
        reads = reads.isna().map({True: OTHER, False: VALUE})
    rows, slots = data.get_index("position").get_indexer(table["position"]), table["branch"]
    cells, rng = np.empty((len(table), 3), np.int64), np.random.default_rng(0)
    for index in np.argsort(slots.to_numpy() == NO_ID, kind="stable"):
        row, slot, read = rows[index], slots[index], reads[index]
        # A fit pools rare answers, and sets unfinished rollouts apart from "Other".
        names = [read if read in labels or RARE not in labels else RARE]
        names += list(UNFINISHED.values()) * (read == OTHER)
        is_open = is_free[row] if slot == NO_ID else np.arange(spare.shape[1]) == slot
        for column in (labels.get_loc(name) for name in names if name in labels):
            if (left := spare[row, :, column] * is_open).any():
                cells[index] = row, np.argmax(left.cumsum() > rng.integers(left.sum())), column
                spare[tuple(cells[index])] -= 1
                break
        else:
            had = data["counts"][row, is_open].to_pandas().sum().get(read, 0)
            raise _too_many(table.iloc[index], (reads == read) & (rows == row), table, had)
    return cells


def checked_among(data: xr.Dataset, rollouts: Rollouts, kept: np.ndarray) -> xr.Dataset:
    """`data` with only those checks that fall on the `kept` ones of its `rollouts`."""
    if "checked" not in data.dims:
        return data
    if not has_checks(data):
        return without_checked(data)
    shape = data["counts"].shape
    order = np.random.default_rng(0).permutation(len(rollouts))
    groups = np.ravel_multi_index((rollouts.row, rollouts.slot, rollouts.outcome), shape)[order]
    cells = np.ravel_multi_index(tuple(checked_cells(data).T), shape)
    own = order[Queues(groups, int(np.prod(shape))).index(cells, rank_within(cells))]
    table = checked_table(data)[np.isin(own, np.arange(len(rollouts))[kept])]
    return _stored(data, table)


def question_of_each(named: Datasets, table: pd.DataFrame) -> pd.Series:
    """The question of each row."""
    if named.is_lone:
        parts = table.filter(["question", *KEY_NAMES])
        if len(parts.drop_duplicates()) > 1 and parts.shape[1]:
            raise FpaError("the checked rollouts are of several questions, and the data of one")
        return pd.Series("", table.index)
    if "question" in table and table["question"].astype(str).isin(list(named)).all():
        return table["question"].astype(str)
    keys = {Key.of(data.attrs, name): name for name, data in named.items()}
    given = table if "question_id" in table else table.rename(columns={"question": "question_id"})
    if not (used := [name for name in KEY_NAMES if name in given]) and len(named) > 1:
        raise FpaError("the data have many questions, so the checked rollouts need a `question`")
    parts = given[used].astype(object).where(given[used].notna(), None)
    rows = list(map(tuple, parts.to_numpy()))
    found = {}
    for row in dict.fromkeys(rows):
        key = Key.of(dict(zip(used, row, strict=True)))
        mine = [KEY_NAMES.index(name) for name in used]
        names = [keys[key]] if key in keys else []
        names = names or [v for k, v in keys.items() if all(k[i] == key[i] for i in mine)]
        if len(names) != 1:
            fault = f"could be any of {', '.join(names[:5])}" if names else "is not in the data"
            raise FpaError(f"the checked rollouts name the question {key.name!r}, which {fault}")
        found[row] = names[0]
    return pd.Series([found[row] for row in rows], table.index)


def _with_rows(data: xr.Dataset, rows: pd.DataFrame) -> xr.Dataset:
    is_base, read = rows["position"].eq(BASE), _numbers if is_numeric(data) else _labels
    if not is_numeric(data) and rows["truth"].isna().any():
        raise FpaError(f'a checked rollout has no truth; if it has no outcome, write "{OTHER}"')
    truth, data = read(rows["truth"]), data.assign_attrs(checked_name=outcome_name(data))
    if len(own := truth[is_base].unique()) > 1:
        raise FpaError(f"the base path has two truths, {own[0]!r} and {own[1]!r}")
    if len(own):
        data.attrs["base_truth"] = own.tolist()[0]
    position = pd.to_numeric(rows["position"], errors="coerce")
    if len(unknown := rows["position"][~position.isin(data["position"].to_numpy()) & ~is_base]):
        raise FpaError(f"a checked rollout has the position {unknown.iloc[0]}, which the data lack")
    branch = _numbers(rows.get("branch", pd.Series(NO_ID, rows.index))).fillna(NO_ID)
    columns = position, branch, read(rows["outcome"]), truth
    table = pd.DataFrame(dict(zip(COLUMNS, columns, strict=True)))[~is_base]
    checked_cells(data := _stored(data, table.astype({"position": int, "branch": int})))
    return data


def _stored(data: xr.Dataset, table: pd.DataFrame) -> xr.Dataset:
    columns = {f"checked_{name}": ("checked", table[name].to_numpy()) for name in COLUMNS}
    return data.drop_dims("checked", errors="ignore").assign(columns if len(table) else {})


def _labels(column: pd.Series) -> pd.Series:
    return column.astype(object).fillna(OTHER).map(lambda each: storable(str(each))).astype(object)


def _numbers(column: pd.Series) -> pd.Series:
    numbers = pd.to_numeric(column, errors="coerce").astype(float)
    if len(words := column[~np.isfinite(numbers) & column.notna() & column.ne(OTHER)]):
        raise FpaError(f"a checked rollout's {column.name} is {words.iloc[0]!r}, not a number")
    return numbers


def _too_many(row: pd.Series, alike: pd.Series, table: pd.DataFrame, had: int) -> FpaError:
    place = f"position {int(row['position'])}"
    if row["branch"] != NO_ID:
        place += f", branch {int(row['branch'])}"
        alike &= table["branch"] == row["branch"]
    read = f"as {row['outcome']!r}" if isinstance(row["outcome"], str) else "like that"
    return FpaError(
        f"at {place}, {alike.sum()} checked rollouts were read {read}, but the data have {had}; "
        "`outcome` must be what the scorer read, and each rollout may be listed only once"
    )
