"""Which base paths are of one question, and which groups are compared on which questions."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple, Self
from zlib import crc32

import xarray as xr

from fpa_bayes.data.keys import Key
from fpa_bayes.data.schema import settings


class Origin(NamedTuple):
    """Where a base path came from. A run's conditions all follow the responses of its first."""

    run: int = 0
    written_under: str = ""
    condition: str = ""
    response: int = 0

    @classmethod
    def of(cls, data: xr.Dataset) -> Self:
        attrs, conditions = data.attrs, settings(data).get("conditions") or ()
        # Not `hash`, which differs between the processes that read a run's fits.
        run, response = (
            crc32(ascii(each).encode())
            for each in (conditions or attrs.get("model"), attrs.get("base_response"))
        )
        return cls(run, next(iter(conditions), ""), attrs.get("condition", ""), response)

    def is_retold(self, other: Self) -> bool:
        """Whether they are one response, under two conditions."""
        is_same = (self.run, self.response) == (other.run, other.response)
        return is_same and self.condition != other.condition


def by_question[T](paths: Mapping[Key, T]) -> dict[Key, list[T]]:
    questions: dict[Key, list[T]] = {}
    for key, each in paths.items():
        questions.setdefault(key.family, []).append(each)
    return questions


class Pair[T](NamedTuple):
    """If it is `paired`, both sides have the same questions, in one order."""

    first: str
    second: str
    a: Mapping[Key, T]
    b: Mapping[Key, T]
    paired: bool

    @property
    def name(self) -> str:
        return f"{self.second} - {self.first}"

    @property
    def questions(self) -> int:
        return len(by_question({**self.a, **self.b}))


def pairs[T](groups: Mapping[str, Mapping[Key, T]]) -> Iterator[Pair[T]]:
    """Each group with the first that shares questions with it, on those. Two need share none."""
    asked, names = {name: by_question(each) for name, each in groups.items()}, list(groups)
    for place, second in enumerate(names[1:], start=1):
        sharing = (name for name in names[:place] if asked[name].keys() & asked[second].keys())
        first = next(sharing, names[0])
        shared = [question for question in asked[first] if question in asked[second]]
        order = {question: k for k, question in enumerate(shared)}
        if shared:
            a, b = (_only(groups[name], order) for name in (first, second))
            yield Pair(first, second, a, b, True)
        elif len(groups) == 2:
            yield Pair(first, second, groups[first], groups[second], False)


def _only[T](paths: Mapping[Key, T], order: Mapping[Key, int]) -> dict[Key, T]:
    kept = [key for key in paths if key.family in order]
    return {key: paths[key] for key in sorted(kept, key=lambda key: order[key.family])}
