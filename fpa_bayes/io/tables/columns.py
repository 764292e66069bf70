"""Which of a table's columns is which."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from fpa_bayes.data.limits import check_limit
from fpa_bayes.data.schema import BRANCH_FLAGS, DESIGNS, UNITS
from fpa_bayes.errors import FpaError, require_choice

REQUIRED = ("position", "outcome")
KEY_COLUMNS = ("question", "base_path_id", "condition")
NAMES = (
    *REQUIRED,
    *("count", "length", "logprob", "finish_reason", "text"),
    *("token", "token_prob", "token_id", *BRANCH_FLAGS, "branch_slot"),
    *(*KEY_COLUMNS, "design", "position_unit"),
    *("base_path_outcome", "base_path_finish_reason", "base_path_length", "base_path_is_rollout"),
)
_CHOICES = {"position_unit": UNITS, "design": DESIGNS}
_NAMES_OF_2024 = {
    "position": "idx",
    "outcome": "ans",
    "token": "tok",
    "token_prob": "tok_p",
    "length": "ext_len",
    "logprob": "ext_lp_raw",
}
_UNUSED_OF_2024 = r"ans(raw|lps?)|extlp"
FURTHER_OUTCOME = re.compile(r"outcome[\s_.:-]+(\w[\w .-]{0,59}?)\W*", re.IGNORECASE)
_COUNTED = (
    "(rollout|(re)?sample|completion|continuation|generation|response|outcome|trial|draw|run)"
)
COUNT_NAME = re.compile(
    rf"(n|num|number|#|total)(of)?({_COUNTED}s?)?|{_COUNTED}s|({_COUNTED}s?)?(counts?|cnt)"
    "|freq(uency)?|weight|votes|tally|occurrences"
)
# Leaving one of these unread would change the curve, so the user is told.
_LOOKALIKES = {
    "count": COUNT_NAME.pattern,
    "token": r"tok|tokens|token(text|str)|branch(token)?",
    "token_prob": r"(tok|token|branch)?(p|probs?|probability)",
    "is_base": r"base|(is)?greedy",
    "question": r"qid|(question|prompt|problem|task|item|example)(id|idx|index)?",
}


class ColumnFinder:
    """Finds our columns in a header, whatever its case, spaces and punctuation.

    `renamed` maps our names to the table's; None keeps a column from being read. A unit or a
    design in place of a name is `stated` for every row.
    """

    def __init__(self, renamed: Mapping[str, Any] | None = None) -> None:
        self._renamed = dict(renamed or {})
        for ours in self._renamed:
            require_choice("column (our name is the key, yours the value)", ours, NAMES)
        self.stated = {k: v for k, v in self._renamed.items() if v in tuple(_CHOICES.get(k, ()))}
        self._renamed |= dict.fromkeys(self.stated)
        self.notes: list[str] = []

    def missing(self, header: list[Any]) -> list[str]:
        """The columns that must be in the header and are not."""
        keys = set(map(key, header))
        wanted = self._wanted(keys)
        needed = [*REQUIRED, *(ours for ours in self._renamed if ours in wanted)]
        names = dict.fromkeys(wanted.get(ours, ours) for ours in needed)
        return [name for name in names if key(name) not in keys]

    def find(self, header: list[Any]) -> dict[str, int]:
        """The place in the header of each of our columns that is there."""
        check_limit("columns", len(header))
        if missing := self.missing(header):
            ours = next((k for k, v in self._renamed.items() if v == missing[0]), missing[0])
            raise FpaError(
                f"there is no column {' or '.join(map(repr, missing))} among {_listed(header)}; "
                + how_to_name(ours if ours in NAMES else "position", "NAME")
                + (f", or give one of {', '.join(_CHOICES[ours])}" if ours in _CHOICES else "")
            )
        keys = list(map(key, header))
        if {"idx", "ans", "weighted"} <= set(keys) and "tok" not in keys and not self._renamed:
            raise FpaError("this is a summary of a curve; its rollouts are in ans_df.csv")
        found = {}
        for ours, theirs in self._wanted(set(keys)).items():
            places = [place for place, each in enumerate(keys) if each == key(theirs)]
            if len(places) > 1:
                raise FpaError(f"{len(places)} columns are named {theirs!r}; keep one")
            if places:
                found[ours] = places[0]
        if any(ours not in found for ours in REQUIRED):
            raise FpaError(f"{' and '.join(REQUIRED)} each need a column of their own")
        self.notes = [
            f"the column {name!r} was not read; if it is the {ours}, {how_to_name(ours, name)}"
            for ours, pattern in _LOOKALIKES.items()
            if ours not in found and self.leaves_open(ours)
            for place, name in enumerate(header)
            if place not in found.values() and re.fullmatch(pattern, keys[place])
        ]
        return found

    def leaves_open(self, ours: str) -> bool:
        """Whether the user has said nothing of this column."""
        return ours not in self._renamed

    def rename(self, ours: str, theirs: str) -> None:
        self._renamed[ours] = theirs

    def others(self, header: list[Any]) -> list[int]:
        """The places of the columns that are not ours, nor an unnamed index, nor to be left."""
        ours = self.find(header).values()
        unread = "|".join(["", r"unnamed:\d+", _UNUSED_OF_2024, *map(key, self._renamed)])
        return [
            place
            for place, name in enumerate(header)
            if place not in ours and not re.fullmatch(unread, key(name))
        ]

    def _wanted(self, keys: set[str]) -> dict[str, Any]:
        usual = {name: name for name in NAMES}
        if {"idx", "ans"} <= keys and "position" not in keys:
            usual |= {ours: old for ours, old in _NAMES_OF_2024.items() if key(ours) not in keys}
        if "basepathid" not in keys:
            usual["base_path_id"] = "path_id"
        taken = {key(theirs) for theirs in self._renamed.values()}
        free = {ours: name for ours, name in usual.items() if key(name) not in taken}
        return {ours: name for ours, name in (free | self._renamed).items() if name is not None}


def key(name: object) -> str:
    return re.sub(r"[\s_.\-\ufeff]+", "", str(name)).casefold()


def _listed(header: Iterable[Any]) -> str:
    names = [repr(str(name)[:30]) for name in header]
    return ", ".join(names[:15]) + (", …" if names[15:] else "") or "no columns at all"


def how_to_name(ours: str, theirs: object) -> str:
    return f"name it with columns={{{ours!r}: {theirs!r}}} or --column {ours}={theirs}"
