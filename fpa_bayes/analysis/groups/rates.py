"""How often a behaviour happens in each group, where it is committed to, and how groups differ."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd

from fpa_bayes.analysis.groups.behaviour import Behaviour, Labelling
from fpa_bayes.analysis.groups.commitment import Commitment
from fpa_bayes.analysis.groups.counting import ALONG, Followed, noise_along, pooled
from fpa_bayes.analysis.groups.digests import PROGRESS
from fpa_bayes.analysis.groups.grouping import ALL, Groups, among, without_a_curve
from fpa_bayes.analysis.groups.pairing import Pair, by_question, pairs
from fpa_bayes.data.keys import Key
from fpa_bayes.errors import require_fraction
from fpa_bayes.progress import track

RATE, COMMITTED_AT = "rate", "committed_at"
# A rate of which more than this share is not counted gets a note.
_FROM_FIT = 0.1

type Paths = Mapping[Key, Followed]


@dataclass(frozen=True)
class Rates:
    behaviour: Behaviour
    members: Mapping[str, Paths]  # by group
    level: float

    @classmethod
    def of(cls, groups: Groups, behaviour: Behaviour, level: float) -> Self:
        require_fraction("level", level)
        members = {
            group: {key: Followed(behaviour, m.labelling, m.load) for key, m in own.items()}
            for group, own in groups.items()
        }
        return cls(behaviour, members, level)

    @property
    def labellings(self) -> list[Labelling]:
        return [each.labelling for own in self.members.values() for each in own.values()]

    @cached_property
    def is_number(self) -> bool:
        return self.labellings[0].is_number

    @cached_property
    def digits(self) -> int:
        return max(each.digits for each in self.labellings)

    @cached_property
    def whole_name(self) -> str:
        return self.labellings[0].whole

    @cached_property
    def compared(self) -> dict[str, tuple[str, str]]:
        """The first and second group of each difference."""
        return {p.name: (p.first, p.second) for p in (*pairs(self.started), *pairs(self.whole))}

    @cached_property
    def started(self) -> dict[str, Paths]:
        """The paths that have a rate."""
        return _kept(self.members, self._has_rate, "Counting")

    def _has_rate(self, path: Followed) -> bool:
        return self.behaviour.applies_to(path.labelling) and path.counted.begins is not None

    @cached_property
    def whole(self) -> dict[str, Paths]:
        """The paths that have a curve."""
        return _kept(self.started, lambda path: path.counted.is_whole)

    @cached_property
    def commitments(self) -> dict[str, Commitment]:
        return {group: Commitment.of(own) for group, own in self._showing.items()}

    @cached_property
    def _showing(self) -> dict[str, Paths]:
        """The paths of the questions that have one which ends in the behaviour."""
        groups: dict[str, Paths] = {}
        for group, own in self.whole.items():
            if asked := {key.family for key, each in own.items() if each.shows}:
                groups[group] = {key: own[key] for key in own if key.family in asked}
        return groups

    @property
    def groups(self) -> list[str]:
        return list(self.started)

    @cached_property
    def table(self) -> pd.DataFrame:
        rows = list(self._rates()) + list(self._commitments())
        columns = ["group", "measure", "questions", "paired", "paths"]
        table = self._table(rows, columns, ["group", "measure"])
        return table.astype({"paths": "Int64"})

    def _rates(self) -> Iterator[tuple[Any, ...]]:
        for group, own in self.started.items():
            figures = self._with_worst(partial(self._mean, own, [0]))[:, 0]
            paths = sum(each.counted.has_path for each in own.values())
            yield group, RATE, len(by_question(own)), False, paths, *figures
        for pair in pairs(self.started):
            figures = self._with_worst(partial(self._difference, pair, [0]))[:, 0]
            paths = _responses(pair, lambda path: path.counted.has_path)
            yield pair.name, RATE, pair.questions, pair.paired, paths, *figures

    def _commitments(self) -> Iterator[tuple[Any, ...]]:
        for group, found in self.commitments.items():
            figures = self._with_worst(partial(found.figures, self.level))
            yield group, COMMITTED_AT, len(found.weight), False, found.paths, *figures
        # With fewer groups here, two could be compared that are not compared in their rates.
        compared = {(pair.name, pair.paired) for pair in pairs(self.started)}
        for pair in (each for each in pairs(self._showing) if (each.name, each.paired) in compared):
            a, b = Commitment.of(pair.a), Commitment.of(pair.b)
            if not (a.is_from_the_start or b.is_from_the_start):
                figures = self._with_worst(partial(b.less, a, pair.paired, self.level))
                paths = _responses(pair, lambda path: path.shows)
                yield pair.name, COMMITTED_AT, pair.questions, pair.paired, paths, *figures

    @cached_property
    def curve(self) -> pd.DataFrame:
        rows = [
            (group, self.behaviour.name, progress, len(by_question(own)), *figures)
            for group, own in self.whole.items()
            for progress, figures in self._along(partial(self._mean, own, ALONG))
        ]
        columns = ["group", "outcome", "progress", "questions"]
        return self._table(rows, columns, columns[:3])

    @cached_property
    def difference(self) -> pd.DataFrame:
        """Of the mean curves."""
        rows = [
            (pair.name, self.behaviour.name, progress, pair.questions, pair.paired, *figures)
            for pair in pairs(self.whole)
            for progress, figures in self._along(partial(self._difference, pair, ALONG))
        ]
        columns = ["group", "outcome", "progress", "questions", "paired"]
        return self._table(rows, columns, columns[:3]).rename(columns={"mean": "difference"})

    def _mean(self, paths: Paths, columns: Any, side: int) -> np.ndarray:
        found = pooled(questions := by_question(paths).values(), side).columns(columns)
        return _less(found.figures(self.level), noise_along(questions)[columns]).clip(*self._limits)

    def _difference(self, pair: Pair[Followed], columns: Any, side: int) -> np.ndarray:
        a = pooled(by_question(pair.a).values(), -side % 3).columns(columns)
        b = pooled(by_question(pair.b).values(), side).columns(columns)
        reach = np.ptp(self._limits)
        noise = noise_along(by_question(pair.b).values()) - noise_along(
            by_question(pair.a).values()
        )
        return _less(b.less(a, pair.paired, self.level), noise[columns]).clip(-reach, reach)

    @cached_property
    def _limits(self) -> tuple[float, float]:
        return (-np.inf, np.inf) if self.is_number else (0, 1)

    @cached_property
    def _has_worst_case(self) -> bool:
        return any(p.counted.has_worst_case for own in self.started.values() for p in own.values())

    def _with_worst(self, figures_of: Callable[[int], np.ndarray]) -> np.ndarray:
        """The mean, low and high, and then any worst case."""
        if not self._has_worst_case:
            return figures_of(0)
        sides = np.array([figures_of(side) for side in range(3)])
        return np.array([*sides[0], sides[:, 1].min(0), sides[:, 2].max(0)])

    def _along(self, figures_of: Callable[[int], np.ndarray]) -> Iterator[tuple[float, Any]]:
        return zip(PROGRESS, self._with_worst(figures_of).T, strict=True)

    def _table(self, rows: list[Any], columns: list[str], first: list[str]) -> pd.DataFrame:
        own, worst = ["mean", "low", "high"], ["worst_low", "worst_high"] * self._has_worst_case
        table = pd.DataFrame(rows, columns=columns + own + worst)
        table = table[first + own + columns[len(first) :] + worst]
        table.attrs["notes"] = self.notes
        return table

    @cached_property
    def notes(self) -> list[str]:
        counted = {g: {key: p.counted for key, p in own.items()} for g, own in self.members.items()}
        notes = [note for group in self.members for note in self._notes(group)]
        return [*notes, *without_a_curve(counted), *self._read_from_a_fit()]

    def _notes(self, group: str) -> Iterator[str]:
        questions = by_question(self.members[group]).values()
        of, rated = among(group, len(questions)), by_question(self.started.get(group, {})).values()
        known = sum(any(self.behaviour.applies_to(p.labelling) for p in own) for own in questions)
        if known < len(questions):
            lack = "correct answer" if self.behaviour.by_answer else "such outcome"
            yield f"{len(questions) - known} {of} have no {lack}, and so no rate."
        if len(rated) < known:
            yield f"{known - len(rated)} {of} have no rate, as their start was not measured."
        if late := list(filter(None, (max(p.counted.begins or 0 for p in own) for own in rated))):
            yield (
                f"{len(late)} {of} have no rollouts from position 0, so their rate is that at "
                f"their first position, up to {max(late):.1%} of the way along."
            )
        guessed = sum(max(p.counted.from_fit for p in own) > _FROM_FIT for own in rated)
        if guessed and len(rated) > 1:
            yield (
                f"{guessed} {of} have likely first tokens without rollouts, so that part of "
                "their rate is read from the fit."
            )

    def _read_from_a_fit(self) -> Iterator[str]:
        """One question's figures are its fit's, and must not pass for counts beside others."""
        parts = {"rate": self.started, "mean curve": self.whole, "commitment": self._showing}
        alone, is_any_counted = [], False
        for name, groups in parts.items():
            sizes = {group: len(by_question(own)) for group, own in groups.items()}
            sizes |= {pair.name: pair.questions for pair in pairs(groups) if pair.paired}
            is_any_counted |= any(size > 1 for size in sizes.values())
            if single := [group for group, size in sizes.items() if size == 1]:
                alone.append(f"the {name}" + f" ({', '.join(single)})" * (single != [ALL]))
        if alone and is_any_counted:
            yield (
                "These rest on one question, and so are read from its fit, which leans on the "
                f"prior, while the rest is counted: {'; '.join(alone)}."
            )


def _responses(pair: Pair[Followed], is_kept: Callable[[Followed], bool]) -> int:
    """A response that both sides follow counts once."""
    a, b = ({k: p.counted.origin for k, p in own.items() if is_kept(p)} for own in (pair.a, pair.b))
    return len(a) + len(b) - sum(a[key].is_retold(b[key]) for key in a.keys() & b.keys())


def _less(figures: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """The mean leans on the fits. The interval stays that of the counts, which have no bias."""
    mean, low, high = figures
    return np.array([np.clip(mean - noise, low, high), low, high])


def _kept(
    groups: Mapping[str, Paths], is_kept: Callable[[Followed], bool], doing: str = "Choosing"
) -> dict[str, Paths]:
    kept: dict[str, Paths] = {
        group: {key: each for key, each in track(own.items(), doing, len(own)) if is_kept(each)}
        for group, own in groups.items()
    }
    return {group: own for group, own in kept.items() if own}
