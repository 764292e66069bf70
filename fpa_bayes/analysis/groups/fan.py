"""A question's paths, as lines that fan out from what they share."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fpa_bayes.analysis.findings import Findings
from fpa_bayes.analysis.groups.behaviour import Behaviour, Labelling
from fpa_bayes.analysis.misreading import base_draws
from fpa_bayes.data.keys import Key
from fpa_bayes.data.named_outcomes import outcome_info
from fpa_bayes.data.prefixes import shared_positions
from fpa_bayes.data.response import has_base_path
from fpa_bayes.data.schema import NOT_ANSWERS, settings
from fpa_bayes.errors import FpaError, require_choice
from fpa_bayes.inference.paths import stretches


def fans_among(keys: Mapping[str, Key]) -> dict[str, list[str]]:
    """By its id, each question that has several paths, with their names under all conditions."""
    names = defaultdict(list)
    for name, key in keys.items():
        names[key.question].append(name)
    return {id_: own for id_, own in names.items() if len({keys[name].path for name in own}) > 1}


def is_one_fan(keys: Mapping[str, Key]) -> bool:
    return list(fans_among(keys).values()) == [list(keys)]


@dataclass(frozen=True)
class Path:
    """`shared` has the paths that have each position in common with this one."""

    name: str
    number: int
    found: Findings
    shared: Mapping[int, tuple[str, ...]]

    @cached_property
    def own_outcome(self) -> str | float | None:
        """How the response itself ends, if that is known. Checks may overrule the scorer."""
        found, own = self.found, outcome_info(self.found.data).base
        if own is None or (draws := base_draws(found.fit)) is None:
            return own
        mean = draws.mean(0)
        return found.outcomes[mean.argmax()] if isinstance(own, str) else float(mean[0])

    @property
    def ending(self) -> str:
        """The outcome that it has or, if that is not known, the one that it heads for."""
        own, found = self.own_outcome, self.found
        return own if isinstance(own, str) else found.final_answer or found.outcomes[0]

    @property
    def first_own_row(self) -> int:
        """The row of the last shared position, whose text is this path's alone."""
        return self.found.row(max(self.shared, default=self.found.positions[0]))

    def estimates(self, outcome: str) -> np.ndarray:
        """(4, position): the position, the mean and its interval, with NaN where not measured."""
        found = self.found
        values = np.stack([found.mean, *found.bounds])[..., found.outcomes.index(outcome)]
        return np.vstack([found.positions, np.where(found.measured, values, np.nan)])


class Line(NamedTuple):
    """A part of the curve, as `Path.estimates` gives it, and the paths that run along it."""

    paths: list[Path]
    points: np.ndarray


class ForkMark(NamedTuple):
    paths: list[Path]
    fork: Mapping[Any, Any]
    points: np.ndarray  # before its likeliest place, and after it


@dataclass(frozen=True)
class Sheaf:
    """The paths under one condition."""

    condition: str
    paths: list[Path]

    @property
    def start(self) -> Findings | None:
        """A fit whose first position is that of all the paths, if they have one in common."""
        first = self.paths[0]
        sharing = first.shared.get(int(first.found.positions[0]), ())
        return first.found if len(sharing) == len(self.paths) else None

    def having(self, outcome: str) -> list[Path]:
        return [path for path in self.paths if outcome in path.found.outcomes]

    def lines(self, outcome: str) -> Iterator[Line]:
        """Each path's own part, and then each shared stretch once, from the position before it."""
        by_name = {path.name: path for path in self.having(outcome)}
        for path in by_name.values():
            is_own = ~np.isin(path.found.positions, list(path.shared))
            is_drawn = np.convolve(is_own, [1, 1, 1])[1:-1] > 0
            yield Line([path], np.where(is_drawn, path.estimates(outcome), np.nan))
        for names, positions in stretches({name: path.shared for name, path in by_name.items()}):
            first = by_name[names[0]]
            before = [at for at in first.shared if at < positions[0]][-1:]
            rows = np.searchsorted(first.found.positions, [*before, *positions])
            yield Line([by_name[name] for name in names], first.estimates(outcome)[:, rows])

    def forks(self, outcome: str) -> list[ForkMark]:
        """One that lies in a shared stretch is listed once."""
        marks: dict[bytes, ForkMark] = {}
        for path in self.having(outcome):
            for fork in path.found.true_forks.to_dict("records"):
                row = path.found.row(fork["position"])
                points = path.estimates(outcome)[:, row : row + 2]
                marks.setdefault(points.tobytes(), ForkMark([], fork, points)).paths.append(path)
        return list(marks.values())

    def end_of(self, path: Path, outcome: str) -> np.ndarray:
        """(2, 2): from the last estimate to the response's own outcome, or else to itself."""
        points = path.estimates(outcome)[:2]
        last, own = points[:, np.flatnonzero(path.found.measured)[-1]], path.own_outcome
        if own is None:
            return np.column_stack([last, last])
        return np.column_stack(
            [last, [path.found.ends[-1], own == outcome if isinstance(own, str) else own]]
        )


@dataclass(frozen=True)
class Fan:
    sheaves: list[Sheaf]

    @classmethod
    def of(cls, named: Mapping[str, Findings]) -> "Fan":
        keys = {name: Key.of(found.data.attrs, name) for name, found in named.items()}
        if not is_one_fan(keys):
            names = ", ".join(list(named)[:5])
            raise FpaError(f"expected one question's fit or paths, but got a tree of {names}")
        # Paths that were fitted apart have nothing in common that could be drawn once.
        shared = shared_positions({k: v.data for k, v in named.items() if "shared_by" in v.data})
        paths = defaultdict(list)
        for name, key in keys.items():
            if has_base_path(named[name].data):
                paths[key.condition].append(Path(name, key.path, named[name], shared.get(name, {})))
        return cls([Sheaf(k, sorted(v, key=lambda path: path.number)) for k, v in paths.items()])

    @property
    def paths(self) -> list[Path]:
        return [path for sheaf in self.sheaves for path in sheaf.paths]

    @property
    def first(self) -> Findings:
        return self.paths[0].found

    @property
    def outcomes(self) -> list[str]:
        return list(dict.fromkeys(label for path in self.paths for label in path.found.outcomes))

    @property
    def are_picked(self) -> bool:
        """Whether responses were sampled until they had some outcome."""
        return settings(self.first.data).get("base") not in (None, "greedy", "sampled", "supplied")

    def followed(self, outcome: str | None) -> str:
        """The one asked for, or that of a claim, or else the one in which most paths end."""
        if outcome is not None:
            require_choice("outcome", outcome, self.outcomes)
            return outcome
        usual = Behaviour.usual(labellings := [Labelling.of(path.found) for path in self.paths])
        endings = Counter(path.ending for path in self.paths).most_common()
        named = [usual and (labellings[0].correct if usual.by_answer else usual.name)]
        named += [label for label, _ in endings if label not in NOT_ANSWERS]
        return next((str(label) for label in named if label in self.outcomes), self.outcomes[0])
