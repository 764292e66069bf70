"""A rollout that several paths share has one row, whose `shared_with` names the other paths.

The cell is JSON: for each of those paths, the cells in which its own row would differ.
"""

import json
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fpa_bayes.data.keys import Key
from fpa_bayes.data.limits import check_limit
from fpa_bayes.data.prefixes import SHARED_UNTIL
from fpa_bayes.data.rollouts import LENDER, OWN, rollouts_of, with_rollouts
from fpa_bayes.io.tables.cells import Cells, as_text, row_error
from fpa_bayes.io.tables.columns import KEY_COLUMNS

SHARED_WITH, LENT_BY = "shared_with", "fpa_lender"
_PATH = "base_path_id"
# Marks a path that has only shared rollouts. Any other without rows was taken out on purpose.
_WITHOUT_ROWS = "has_no_rows"
_ONE_ROLLOUT = ("position", "outcome", "count", "length", "text", "token_id", "is_rest", "is_cue")


def folded(table: pd.DataFrame) -> pd.DataFrame:
    """Each rollout in one row: its own path's or, if that is not here, the first to have it."""
    if LENDER not in table:
        return table
    lender, table = table[LENDER].fillna(OWN), table.drop(columns=LENDER)
    paths = table.get(_PATH, pd.Series(0, table.index))
    same = table.filter(["question", "condition", *_ONE_ROLLOUT])
    same = same.assign(owner=lender.mask(lender == OWN, paths))
    kind = same.groupby(list(same), dropna=False, observed=True).ngroup()
    rows = pd.DataFrame({"kind": kind, "rank": kind.groupby([kind, paths]).cumcount()})
    rows = rows.assign(row=table.index).iloc[np.argsort(lender != OWN, kind="stable")]
    holder = rows.groupby(["kind", "rank"])["row"].transform("first").sort_index()
    if not (is_copy := holder != table.index).any():
        return table
    kept = table[~is_copy]
    listed = set(_keys(kept[kept["count"] > 0]))
    cells: defaultdict[int, dict[int, Any]] = defaultdict(dict)
    copies, held = table[is_copy], table.loc[holder[is_copy]]
    for row, key, copy, own in zip(
        held.index, _keys(copies), _records(copies), _records(held), strict=True
    ):
        path = copy.pop(_PATH)
        changes = {name: value for name, value in copy.items() if value != own[name]}
        cells[row][path] = changes if key in listed else changes | {_WITHOUT_ROWS: True}
    shared = pd.Series({row: json.dumps(cell) for row, cell in cells.items()})
    return kept.assign(**{SHARED_WITH: shared}).reset_index(drop=True)


def unfolded(cells: Cells) -> Cells:
    """With a row for each path of a shared rollout. `LENT_BY` has the path that it belongs to."""
    frame, names = cells.frame, list(cells.frame.columns)
    if names.count(SHARED_WITH) != 1 or any(names.count(name) > 1 for name in KEY_COLUMNS):
        return cells
    texts = [as_text(cell).strip() for cell in frame[SHARED_WITH]]
    # Other values make it a fact like any other.
    if any(texts) and not any(text.startswith("{") for text in texts):
        return cells
    lines = frame.index if cells.lines is None else cells.lines
    keys, rows, lenders, changes = _keys(frame), [], [], []
    listed = set(keys)
    for row in (row for row, text in enumerate(texts) if text and _PATH in names):
        try:
            lender = int(keys[row][-1] or 0)
            paths = {int(path): {**own} for path, own in json.loads(texts[row]).items()}
        except (ValueError, TypeError, AttributeError, RecursionError):
            problem = f"{SHARED_WITH} or {_PATH} is not as to_table wrote it"
            raise row_error(frame.index[row], lines[row], problem) from None
        for path, own in paths.items():
            is_there = own.pop(_WITHOUT_ROWS, False) or (*keys[row][:-1], str(path)) in listed
            if is_there and path != lender:
                rows.append(row)
                lenders.append(lender)
                changes.append(own | {_PATH: path})
        check_limit("rollouts", len(rows))
    order, changed = [*range(len(frame)), *rows], {name for own in changes for name in own}
    whole = frame.iloc[order].drop(columns=SHARED_WITH)
    for place, name in enumerate(whole.columns):
        if name in changed:
            values = whole.iloc[:, place].to_numpy(object, copy=True)
            for row, own in enumerate(changes, len(frame)):
                values[row] = own.get(name, values[row])
            whole.isetitem(place, values)
    whole = whole.assign(**{LENT_BY: [OWN] * len(frame) + lenders})
    return replace(cells, frame=whole, lines=np.asarray(lines)[order])


def with_lenders(data: xr.Dataset, lenders: np.ndarray) -> xr.Dataset:
    if (lenders == OWN).all():
        return data
    data = data.assign({f"rollout_{LENDER}": ("rollout", lenders)})
    return with_rollouts(data, rollouts_of(data))


def with_prefixes(named: Mapping[str, xr.Dataset]) -> dict[str, xr.Dataset]:
    """Paths that share a rollout are alike up to its position, though the table lacks the text."""
    keys = {name: Key.of(data.attrs, name) for name, data in named.items()}
    links: defaultdict[Key, defaultdict[int, set[Any]]] = defaultdict(lambda: defaultdict(set))
    for name, data in named.items():
        if f"rollout_{LENDER}" in data:
            places, lenders = (data[f"rollout_{k}"].to_numpy() for k in ("position", LENDER))
            for lender in set(lenders.tolist()) - {OWN}:
                until = int(places[lenders == lender].max())
                links[keys[name].family][until].add((keys[name].path, lender))
    stretches: defaultdict[Key, list[tuple[int, int]]] = defaultdict(list)
    for family, by_length in links.items():
        alike: dict[int, set[int]] = {}
        for until in sorted(filter(None, by_length), reverse=True):
            for pair in by_length[until]:
                together = set().union(*(alike.get(path, {path}) for path in pair))
                alike |= dict.fromkeys(together, together)
            for path, together in alike.items():
                stretches[family._replace(path=path)].insert(0, (until, min(together)))
    return {
        name: data.assign_attrs({SHARED_UNTIL: json.dumps(own)})
        if (own := stretches.get(keys[name]))
        else data
        for name, data in named.items()
    }


def _keys(frame: pd.DataFrame) -> list[tuple[str, ...]]:
    """Each row's question, condition and path."""
    names = ("question", "condition", _PATH)
    columns = (map(as_text, frame.get(name, [""] * len(frame))) for name in names)
    rows = zip(*columns, strict=True)
    return [(question, under, path.strip().removesuffix(".0")) for question, under, path in rows]


def _records(table: pd.DataFrame) -> list[dict[Any, Any]]:
    return table.astype(object).where(table.notna(), None).to_dict("records")
