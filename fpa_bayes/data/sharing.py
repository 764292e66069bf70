"""A rollout from a position that several paths share is a rollout of each of them."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fpa_bayes.data.building import label_outcomes
from fpa_bayes.data.keys import Key
from fpa_bayes.data.named_outcomes import NAMED, UNREAD
from fpa_bayes.data.prefixes import Event, branch_events, common_starts, shared_positions
from fpa_bayes.data.questions import ByQuestion, Datasets
from fpa_bayes.data.rollouts import (
    LENDER,
    OWN,
    Rollouts,
    relabel,
    rollouts_of,
    shuffler,
    with_rollouts,
)
from fpa_bayes.data.schema import BRANCH_DIMS, NO_ID, has_branch_probs, is_mixture

# A position, and the paths that share it.
type _Place = tuple[int, tuple[str, ...]]
# What a new branch takes from another path's.
_COPIED = ("branch_prob", "branch_token", "branch_token_id", "is_branch")
_UNUSED = {"branch_prob": np.nan, "branch_token": "", "branch_token_id": NO_ID}
# So many different texts don't come twice by chance.
_SURELY_COPIES = 5
_BLANK: dict[str, Any] = {"O": "", "U": "", "f": np.nan}


def with_shared_rollouts(named: Datasets) -> Datasets:
    """Each path with the other paths' rollouts at the positions that it shares with them.

    `rollout_lender` has the `path_id` of the path that such a rollout belongs to, and -1 for the
    path's own. A second call changes nothing. A rollout goes only to a branch that is the same
    event as its own, so forced text stays where it is, and so do the unlikely tokens of a position
    where the paths name different ones.
    """
    named = _from_the_start(named)
    shared = shared_positions(named)
    paths = {name: _Path(name, named[name], shared[name]) for name in shared}
    places: defaultdict[_Place, list[_Path]] = defaultdict(list)
    for path in paths.values():
        for place in path.places:
            places[place].append(path)
    pools = {place: _pool(place[0], holders) for place, holders in places.items()}
    filled = {name: path.filled(pools) for name, path in paths.items()}
    return ByQuestion({**named, **filled}, named.left_out)


def counted_once(named: Datasets) -> Datasets:
    """Each shared rollout in one path: its own or, if that is not here, the first to have it."""
    shared, once = shared_positions(named), ByQuestion(named, named.left_out)
    for name, data in named.items():
        if f"rollout_{LENDER}" not in data:
            continue
        rollouts = rollouts_of(data)
        lender, positions = rollouts.extras.pop(LENDER), data["position"].to_numpy()[rollouts.row]
        is_kept = np.ones(len(rollouts), bool)
        for position, names in shared.get(name, {}).items():
            here = positions == position
            present = [Key.of(named[each].attrs, each).path for each in names]
            is_orphan = ~np.isin(lender[here], present) & (name == names[0])
            is_kept[here] = (lender[here] == OWN) | is_orphan
        once[name] = with_rollouts(data, rollouts.take(is_kept))
    return once


def own_tokens(data: xr.Dataset) -> int:
    """The generated tokens that were bought for this path. It may be a fit's data."""
    return int((data["generated_tokens"] - data.get("borrowed_tokens", 0)).sum())


def _from_the_start(named: Datasets) -> Datasets:
    """A table may list the start's rollouts under one path only, and leave it out of the others.

    That does not do where there are branches, since their own first token is then unknown.
    """
    named = ByQuestion(named, named.left_out)
    for start in common_starts(named):
        late = [name for name in start.names if named[name]["position"].values[0] > 0]
        for name in late * (len(late) < len(start.names)):
            if not has_branch_probs(data := named[name]):
                data = _reindexed(data, position=np.append(0, data["position"]))
                data["is_branch"][0, 0] = True
                named[name] = data
    return named


def _reindexed(data: xr.Dataset, **labels: np.ndarray) -> xr.Dataset:
    """With empty cells for new positions or branches."""
    blank = {
        name: _BLANK.get(each.dtype.kind, 0)
        if str(name).startswith("fact_") or each.dtype.kind in "OU"
        else each.dtype.type(0)
        for name, each in data.items()
    }
    return data.reindex(labels, fill_value=blank | _UNUSED)


class _Path:
    """A path's rollouts, and what each of its branches at a shared position stands for."""

    def __init__(self, name: str, data: xr.Dataset, shared: Mapping[int, tuple[str, ...]]) -> None:
        self.data, self.id, self.places = (
            data,
            Key.of(data.attrs, name).path,
            sorted(shared.items()),
        )
        self.rollouts = rollouts_of(data) if "rollout_position" in data else _from_counts(data)
        self.labels = data["outcome"].to_numpy().astype(object)
        self.cells = {name: data[name].to_numpy() for name in _COPIED}
        self.rows = {position: row for row, position in enumerate(data["position"].values.tolist())}
        self.slots = branch_events(data, shared)
        lender = self.rollouts.extras.get(LENDER, np.full(len(self.rollouts), OWN))
        self.owner = np.where(lender == OWN, self.id, lender)
        cells = pd.DataFrame({"row": self.rollouts.row, "slot": self.rollouts.slot})
        self.held = cells.groupby(["row", "slot"]).indices

    def filled(self, pools: Mapping[_Place, list["_Lot"]]) -> xr.Dataset:
        parts, is_unshared, is_fair = [], np.ones(len(self.rollouts), bool), True
        added: dict[tuple[int, int], dict[str, Any]] = {}
        for place in self.places:
            row, slots = self.rows[position := place[0]], dict(self.slots[position])
            for slot in slots.values():
                is_unshared[self.held.get((row, slot), [])] = False
            free = np.flatnonzero(self.cells["is_branch"][row]).max(initial=-1) + 1
            for holder, which, events in pools[place]:
                for event in dict.fromkeys(events):
                    if event not in slots and self._has_room(event, position):
                        cell = holder.rows[position], holder.slots[position][event]
                        added[row, free] = {k: each[cell] for k, each in holder.cells.items()}
                        slots[event], free = free, free + 1
                to = np.array([slots.get(event, -1) for event in events])
                is_fair &= is_mixture(holder.data) and bool((to >= 0).all())
                parts.append((holder, which[to >= 0], np.full((to >= 0).sum(), row), to[to >= 0]))
        own = np.flatnonzero(is_unshared)
        parts.append((self, own, self.rollouts.row[own], self.rollouts.slot[own]))
        owners = np.concatenate([path.owner[which] for path, which, *_ in parts])
        if np.array_equal(np.sort(owners), np.sort(self.owner)):
            return self.data
        data = self._holding(_widened(self.data, added), parts)
        # A mixture's counts are summed, which is right only if tokens were picked by probability.
        is_skewed = is_mixture(data) and has_branch_probs(data) and not is_fair
        return data.assign_attrs(design="adaptive") if is_skewed else data

    def _has_room(self, event: Event, position: int) -> bool:
        """A token that this path may already count under another name can't have a branch too."""
        if not has_branch_probs(self.data):
            return not event.has_probability
        kinds = {each.kind for each in self.slots[position]} - {"cue"} | {event.kind}
        return event.has_probability and kinds == {"token"}

    def _holding(self, grid: xr.Dataset, parts: list[Any]) -> xr.Dataset:
        paths, chosen, rows, slots = zip(*parts, strict=True)

        def joined(column: Callable[["_Path"], np.ndarray]) -> np.ndarray:
            whole = {path: column(path) for path in set(paths)}
            return np.concatenate([whole[p][which] for p, which in zip(paths, chosen, strict=True)])

        seen = pd.Series(joined(lambda path: path.labels[path.rollouts.outcome]), dtype=object)
        labels, outcome = label_outcomes(seen, self.labels.tolist())
        mine = self.rollouts.extras
        kinds = {k: v.dtype for path in paths for k, v in path.rollouts.extras.items()}
        named = [k for k in mine if k.startswith(NAMED)]
        unread = [k for k in named if any(k not in path.rollouts.extras for path in paths)]
        kinds |= {UNREAD + name.removeprefix(NAMED): np.dtype(bool) for name in unread}
        extras = {
            name: joined(partial(_Path._column, name=name, kind=kind))
            for name, kind in kinds.items()
            if name in mine or not name.startswith(NAMED)
        }
        owner = joined(lambda path: path.owner)
        extras[LENDER] = np.where(owner == self.id, OWN, owner)
        length = joined(lambda path: path.rollouts.length)
        row, slot = np.concatenate(rows), np.concatenate(slots)
        return relabel(grid, Rollouts(row, slot, outcome, length, extras), labels)

    def _column(self, name: str, kind: np.dtype) -> np.ndarray:
        """What is known of each rollout under this name, or else a blank."""
        extras, blank = self.rollouts.extras, _BLANK.get(kind.kind, 0)
        if name.startswith(UNREAD):
            blank = NAMED + name.removeprefix(UNREAD) not in extras
        return extras[name] if name in extras else np.full(len(self.rollouts), blank, kind)


# Some of a path's rollouts at one position, and the branch of each.
type _Lot = tuple[_Path, np.ndarray, list[Event]]


def _pool(position: int, holders: list[_Path]) -> list[_Lot]:
    """Each rollout of a position once, by its owner and then in the order of sampling.

    Two paths that hold the same owner's rollouts of a branch hold the same ones, or one has fewer.
    """
    most: dict[tuple[int, Event], tuple[tuple[int, bool], _Path, np.ndarray]] = {}
    for path in holders:
        for event, slot in path.slots[position].items():
            held = path.held.get((path.rows[position], slot), np.zeros(0, int))
            for owner in np.unique(path.owner[held]).tolist():
                which = held[path.owner[held] == owner]
                rank = (len(which), owner == path.id)
                if (owner, event) not in most or rank > most[owner, event][0]:
                    most[owner, event] = rank, path, which
    lots: defaultdict[tuple[int, _Path], dict[int, Event]] = defaultdict(dict)
    for (owner, event), (_, path, which) in sorted(most.items(), key=lambda each: each[0][0]):
        lots[owner, path] |= dict.fromkeys(which.tolist(), event)
    distinct: dict[object, _Lot] = {}
    for (_, path), events in lots.items():
        which = np.array(sorted(events))
        texts = (
            frozenset(path.rollouts.extras["text"][which]) if "text" in path.rollouts.extras else ()
        )
        # Two lots of the same texts are one, which a table has listed under both paths.
        mark = texts if len(texts) == len(which) >= _SURELY_COPIES else len(distinct)
        distinct.setdefault(mark, (path, which, [events[index] for index in which]))
    return list(distinct.values())


def _widened(data: xr.Dataset, added: Mapping[tuple[int, int], Mapping[str, Any]]) -> xr.Dataset:
    """With new branches in these cells. The others keep their slots, which edits refer to."""
    if not added:
        return data
    width = max(data.sizes["branch"], *(slot + 1 for _, slot in added))
    data = _reindexed(data, branch=np.arange(width))
    for name in _COPIED:
        values = (
            data[name].to_numpy().astype(object if name == "branch_token" else data[name].dtype)
        )
        values[tuple(np.transpose(list(added)))] = [cell[name] for cell in added.values()]
        data[name] = BRANCH_DIMS, values
    return data


def _from_counts(data: xr.Dataset) -> Rollouts:
    """Of a dataset that has only counts. `thin` takes the first rollouts for a fair sample."""
    counts = data["counts"].to_numpy()
    cells = shuffler("", counts).permutation(np.repeat(np.arange(counts.size), counts.ravel()))
    row, slot, outcome = np.unravel_index(cells, counts.shape)
    length = data["generated_tokens"].to_numpy() // np.maximum(counts.sum(-1), 1)
    return Rollouts(row, slot, outcome, length[row, slot].astype(np.int64))
