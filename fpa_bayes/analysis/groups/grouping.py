"""Sorting fits into the groups that a summary compares."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import xarray as xr

from fpa_bayes.analysis.findings import Findings
from fpa_bayes.analysis.groups.behaviour import Labelling
from fpa_bayes.analysis.groups.digests import Digest
from fpa_bayes.analysis.groups.pairing import by_question
from fpa_bayes.data.facts import question_facts
from fpa_bayes.data.keys import Key
from fpa_bayes.errors import FpaError
from fpa_bayes.inference.result import fits_of, one_fit
from fpa_bayes.io.fits import load_fit
from fpa_bayes.io.results import fit_files, result_fit
from fpa_bayes.progress import track

type Stored = xr.DataTree | str | os.PathLike[str]
type Fits = Stored | list[xr.DataTree] | Mapping[str, xr.DataTree]
type Grouped = Fits | Mapping[str, Fits]
type Groups = dict[str, dict[Key, "Member"]]
type By = str | Mapping[str, str] | None

ALL = "all"


@dataclass(frozen=True)
class Member:
    """What a summary keeps of one fit. `load` gives the whole of it again."""

    name: str
    key: Key
    facts: dict[str, Any]
    model: str
    seed: int
    level: float
    thresholds: tuple[float, float]  # min_size and min_probability
    digest: Digest
    labelling: Labelling
    load: Callable[[], xr.DataTree] = xr.DataTree

    @classmethod
    def of(cls, name: str, found: Findings) -> Self:
        attrs = found.data.attrs
        facts = {key: attrs[key] for key in ("condition", "model", "design") if key in attrs}
        facts |= question_facts(found.data)
        of_fit = found.model, int(found.fit.attrs["seed"]), found.level
        thresholds = found.min_size, found.min_probability
        read = Digest.of(found), Labelling.of(found)
        return cls(name, Key.of(attrs, name), facts, *of_fit, thresholds, *read)

    def group(self, by: str | Mapping[str, str]) -> str:
        if isinstance(by, str) and by not in self.facts:
            known = ", ".join(self.facts)
            raise FpaError(f"{self.name} has no fact {by!r} to group by; it has {known}")
        if not isinstance(by, str) and self.name not in by:
            raise FpaError(f"`by` gives no group for {self.name}")
        return str(self.facts[by] if isinstance(by, str) else by[self.name])


def grouped(fits: Grouped, by: By, min_size: float | None = None) -> Groups:
    groups: dict[str, list[Member]] = {}
    given: Any = fits if _is_dict(fits) else {ALL: fits}
    for outer, each in given.items():
        if not (members := list(_members(each, outer, min_size))):
            raise FpaError(f"the group {outer!r} has no fits")
        for member in members:
            names = [str(outer)] * (_is_dict(fits) or by is None)
            names += [] if by is None else [member.group(by)]
            groups.setdefault(", ".join(names), []).append(member)
    if not groups:
        raise FpaError("there are no fits to summarise")
    return by_condition(groups)


def by_condition(groups: Mapping[str, list[Member]]) -> Groups:
    """No group pools conditions. Its members' keys are the same where the base path is."""
    parted: Groups = {}
    for group, members in groups.items():
        is_mixed = len({each.key.condition for each in members}) > 1
        for each in members:
            names = [group] * (group != ALL) + [each.key.condition]
            name = ", ".join(filter(None, names)) or group if is_mixed else group
            own, key = parted.setdefault(name, {}), each.key.base_path
            own[Key(condition=each.name) if key in own else key] = each
    return parted


def among(group: str, number: int, noun: str = "questions") -> str:
    return f"of the {number} {noun}" + f" in {group}" * (group != ALL)


def without_a_curve(groups: Mapping[str, Mapping[Key, Any]]) -> Iterator[str]:
    """Notes on the groups' paths, each of which has an `origin`, `has_path` and `is_whole`."""
    asked = {group: set(by_question(paths)) for group, paths in groups.items()}
    searches: dict[tuple[int, int], tuple[str, str, dict[Key, bool]]] = {}
    met = Counter[tuple[int, str]]()
    for group, paths in groups.items():
        own = asked[group]
        if lacking := set().union(*(each for each in asked.values() if each & own)) - own:
            of = among(ALL, len(own | lacking))
            yield f"{len(lacking)} {of} have no fit in {group}, whose figures leave them out."
        real = [each for each in paths.values() if each.has_path]
        if partly := sum(not each.is_whole for each in real):
            noun = "questions" if len(real) == len(paths) == len(own) else "paths"
            yield (
                f"{partly} {among(group, len(real), noun)} are left out of what is said along the "
                "response, because only part of it was measured."
            )
        # A run's conditions share one search. A group that repeats a condition is of another.
        met.update({(each.origin.run, each.origin.condition) for each in paths.values()})
        for key, each in paths.items():
            search = each.origin.run, met[each.origin.run, each.origin.condition]
            *_, found = searches.setdefault(search, (group, each.origin.written_under, {}))
            found[key.family] = each.has_path
    for group, condition, found in searches.values():
        if absent := len(found) - sum(found.values()):
            of = among(group if len(searches) > 1 else ALL, len(found))
            yield (
                f"For {absent} {of}, no response{f' under {condition}' * bool(condition)} had the "
                "outcome that was sought. They count in a rate, and in nothing else."
            )


def _is_dict(fits: object) -> bool:
    return isinstance(fits, Mapping) and not isinstance(fits, xr.DataTree)


def _members(fits: Any, group: object, min_size: float | None) -> Iterator[Member]:
    """A fit without a name of its own gets one that pairs with no other."""
    names: set[str] = set()
    sources = fit_sources(fits)
    for name, source in track(sources, f"Reading {group}", len(sources)):
        found = Findings.of(loaded(source), None, min_size)
        key = Key.of(found.data.attrs)
        name = name or found.fit.attrs.get("question_name") or (key.path and key.name)
        name = str(name) if name and str(name) not in names else f"{group} {len(names)}"
        names.add(name)
        yield replace(Member.of(name, found), load=partial(loaded, source))


def loaded(source: xr.DataTree | Path) -> xr.DataTree:
    return result_fit(source) if isinstance(source, Path) else source


def fit_sources(fits: Any) -> list[tuple[Any, xr.DataTree | Path]]:
    """With their names, where those are known. A folder's fits may not all fit in memory."""
    if _is_dict(fits):
        return [(str(name), one_fit(fit)) for name, fit in fits.items()]
    if isinstance(fits, str | os.PathLike):
        if (path := Path(fits).expanduser()).is_dir():
            return [(None, file) for file in fit_files(path)]
        fits = load_fit(path)
    trees = fits if isinstance(fits, list | tuple) else [fits]
    return [(fit.name, fit) for tree in trees for fit in fits_of(tree).values()]
