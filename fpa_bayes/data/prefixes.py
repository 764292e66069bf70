"""Which positions the base paths of one question have in common."""

import json
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from itertools import takewhile
from typing import Literal, NamedTuple

import numpy as np
import xarray as xr

from fpa_bayes.data.keys import Key
from fpa_bayes.data.named_outcomes import is_numeric, outcome_name
from fpa_bayes.data.response import unit_of
from fpa_bayes.data.schema import NO_ID, has_branch_probs, settings

# Where a table lacks the text: for each stretch that a path shares, its end and its first path.
SHARED_UNTIL = "shared_until"
_SAME_ATTRIBUTES = ("prompt", "conversation", "opening", "model", "position_unit")
_SAME_SETTINGS = ("temperature", "top_p", "top_k")


class Prefix(NamedTuple):
    """Paths that are alike in their first `length` tokens, characters or turns, and no further.

    They have the same value at every position up to `length`. `parts` are the longer prefixes that
    some of them share, and the names of the others.
    """

    length: int
    names: tuple[str, ...]
    parts: tuple["Prefix | str", ...]

    def walk(self) -> Iterator["Prefix"]:
        """This prefix and all the longer ones, each before its own parts."""
        waiting = [self]
        while waiting:
            yield (prefix := waiting.pop())
            waiting += [part for part in prefix.parts if isinstance(part, Prefix)]


def common_starts(named: Mapping[str, xr.Dataset]) -> list[Prefix]:
    """A prefix for each question and condition that has several paths from one prompt and model."""
    families: defaultdict[Hashable, dict[int, str]] = defaultdict(dict)
    keys = {name: Key.of(data.attrs, name) for name, data in named.items()}
    sizes = Counter(key.family for key in keys.values())
    for name, key in keys.items():
        if sizes[family := key.family] > 1:
            families[family, _source(named[name])][key.path] = name
    return [
        _prefix({paths[path]: _units(named[paths[path]]) for path in sorted(paths)}, 0)
        for paths in families.values()
        if len(paths) > 1
    ]


def shared_positions(named: Mapping[str, xr.Dataset]) -> dict[str, dict[int, tuple[str, ...]]]:
    """For each path that has any: its shared positions, and all the paths that have each one."""
    shared: defaultdict[str, dict[int, tuple[str, ...]]] = defaultdict(dict)
    for prefix in (each for start in common_starts(named) for each in start.walk()):
        holders = defaultdict(list)
        for name in prefix.names:
            positions = named[name]["position"].to_numpy()
            for position in positions[positions <= prefix.length].tolist():
                holders[position].append(name)
        for position, names in holders.items():
            # A shorter prefix comes first, and has more paths.
            if len(names) > 1 and position not in shared.get(names[0], ()):
                for name in (together := tuple(names)):
                    shared[name][position] = together
    return dict(shared)


class Event(NamedTuple):
    """What a branch stands for. It is equal for two paths if their rollouts there are alike."""

    kind: Literal["token", "unnamed", "rest", "anything", "cue"]
    identity: Hashable
    has_probability: bool


def branch_events(data: xr.Dataset, positions: Iterable[int]) -> dict[int, dict[Event, int]]:
    """At each of these positions, the slots of the curve's branches and of forced answers."""
    is_open = (data["is_branch"] & ~data["is_forced"]).to_numpy()
    names = ("branch_token", "branch_token_id", "branch_prob", "is_rest")
    text, token_id, prob, is_rest = (data[name].to_numpy() for name in names)
    is_cue = data["is_cue"].to_numpy()
    has_probs, rows = has_branch_probs(data), data.get_index("position")
    # Without probabilities, a position's only branch is whatever the model went on to write.
    is_free = not has_probs and is_open.sum(1).max() <= 1

    def event(row: int, slot: int) -> Event:
        if is_free:
            return Event("anything", None, has_probs)
        if (token := token_identity(text[row, slot], token_id[row, slot])) is None:
            return Event("unnamed", (slot, f"{prob[row, slot]:.3f}"), has_probs)
        return Event("token", token, has_probs)

    def events(row: int) -> dict[Event, int]:
        slots = np.flatnonzero(is_open[row]).tolist()
        named = {event(row, slot): slot for slot in slots if not is_rest[row, slot]}
        if is_rest[row].any():
            named[Event("rest", frozenset(named), has_probs)] = int(is_rest[row].argmax())
        cues = np.flatnonzero(is_cue[row]).tolist()
        return named | {Event("cue", text[row, slot], True): slot for slot in cues}

    return {position: events(rows.get_loc(position)) for position in positions}


def same_cells(named: Mapping[str, xr.Dataset]) -> list[list[tuple[str, int, int]]]:
    """For each branch that several paths have: each path's name, row and slot."""
    groups: defaultdict[Hashable, list[tuple[str, int, int]]] = defaultdict(list)
    shared = shared_positions(named)
    for name in sorted(shared, key=lambda name: Key.of(named[name].attrs, name).path):
        rows = named[name].get_index("position")
        for at, events in branch_events(named[name], shared[name]).items():
            for event, slot in events.items():
                groups[at, shared[name][at][0], event].append((name, rows.get_loc(at), slot))
    return [cells for cells in groups.values() if len(cells) > 1]


def known_units(data: xr.Dataset) -> Sequence[Hashable]:
    """The base path's tokens, characters or turns, up to the first that is not known."""
    if "base_turn" in data:
        return data["base_turn"].values.tolist()
    if unit_of(data) == "character":
        return data.attrs.get("base_response", "")
    if "base_token" not in data:
        return []
    texts = data["base_token"].values.tolist()
    ids = data["base_token_id"].values.tolist() if "base_token_id" in data else [NO_ID] * len(texts)
    return list(takewhile(lambda token: token is not None, map(token_identity, texts, ids)))


def _units(data: xr.Dataset) -> Sequence[Hashable]:
    """Those that are known, or else stand-ins that are equal as far as paths are said to be."""
    stand_ins: list[Hashable] = []
    for until, path in json.loads(data.attrs.get(SHARED_UNTIL, "[]")):
        stand_ins += [("path", path)] * (until - len(stand_ins))
    return known_units(data) or stand_ins


def token_identity(text: str, token_id: int) -> str | int | None:
    """What tells a token from the others. Halves of characters all look alike."""
    if token_id != NO_ID:
        return int(token_id)
    return text if text and "\ufffd" not in text else None


def _source(data: xr.Dataset) -> Hashable:
    """What else decides how a prefix goes on, and what is read from it."""
    given = (*map(data.attrs.get, _SAME_ATTRIBUTES), *map(settings(data).get, _SAME_SETTINGS))
    return *given, outcome_name(data), is_numeric(data)


def _prefix(units: Mapping[str, Sequence[Hashable]], length: int) -> Prefix:
    """Of paths that are known to agree on their first `length` units."""
    first, shortest = next(iter(units.values())), min(map(len, units.values()))
    while length < shortest and all(each[length] == first[length] for each in units.values()):
        length += 1
    going_on: defaultdict[Hashable, dict[str, Sequence[Hashable]]] = defaultdict(dict)
    for name, each in units.items():
        going_on[each[length] if length < len(each) else (name,)][name] = each
    parts = [
        _prefix(some, length + 1) if len(some) > 1 else min(some) for some in going_on.values()
    ]
    return Prefix(length, tuple(units), tuple(parts))
