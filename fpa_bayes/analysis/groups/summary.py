"""Claims about groups of questions, with intervals for their measures.

Each replicate weights the questions at random, as the Bayesian bootstrap does, and takes one draw
from each question's fit. So an interval carries both uncertainties.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import ndtr, stdtrit

from fpa_bayes.analysis.groups.digests import PROGRESS, Along, Digest
from fpa_bayes.analysis.groups.grouping import without_a_curve
from fpa_bayes.analysis.groups.pairing import by_question, pairs
from fpa_bayes.analysis.groups.rates import COMMITTED_AT, RATE, Rates
from fpa_bayes.data.keys import Key
from fpa_bayes.errors import require_fraction

MEASURES = {
    RATE: "Rate",
    COMMITTED_AT: "Share of the response before it is committed to",
    "has_fork": "Share of questions with a fork",
    "largest_step": "Size of a question's largest step",
    "settles": "Share of questions whose answer settles",
    "settled_at": "Share of the response before the answer settles",
    "median_settled_token": "Token by which half of the answers have settled",
    "median_settled_sentence": "Sentence by which half of the answers have settled",
    "median_settled_turn": "Turn by which half of the outcomes have settled",
}
# Groups whose rollouts or grids differ by more than this factor are not alike.
ALIKE = 1.5
_SHARES = ("has_fork", "settles")
_REPLICATES = 1000

type Members = Mapping[Key, Digest]


@dataclass(frozen=True)
class Summary:
    groups: list[str]
    table: pd.DataFrame
    curve: pd.DataFrame
    survival: pd.DataFrame  # the share of questions that have not yet settled
    notes: list[str]
    level: float
    rates: Rates | None = None

    def with_rates(self, rates: Rates) -> Self:
        """Their rows come first."""
        table, curve = _joined(rates.table, self.table), _joined(rates.curve, self.curve)
        groups = [group for group in rates.members if group in rates.groups + self.groups]
        notes = [note for note in self.notes if note not in rates.notes]
        return replace(self, groups=groups, table=table, curve=curve, notes=notes, rates=rates)

    @classmethod
    def of(
        cls,
        groups: Mapping[str, Members],
        level: float = 0.9,
        seed: int = 0,
        notes: Sequence[str] = (),
        matched: Mapping[str, Members] | None = None,
    ) -> Self:
        """In differences, a group is stood for by its `matched` one, if it has one."""
        require_fraction("level", level)
        whole, alike = _whole(groups), _whole({**groups, **(matched or {})})
        tables = _tables(whole, alike, level, seed)
        if any(each.extremes for members in whole.values() for each in members.values()):
            one, other = (_tables(whole, alike, level, seed, side) for side in (0, 1))
            tables = list(map(_with_worst_case, tables, one, other))
        table, curve, survival = tables
        on_all, on_curves = list(_left_out(groups, whole)), list(_curves_of_some(whole))
        table.attrs["notes"] = [*notes, *on_all, *_unlike(alike)]
        curve.attrs["notes"] = on_all + on_curves
        return cls(list(whole), table, curve, survival, table.attrs["notes"] + on_curves, level)


def _joined(*tables: pd.DataFrame) -> pd.DataFrame:
    joined = pd.concat([each for each in tables if len(each)] or tables, ignore_index=True)
    if "worst_low" in joined:
        joined = joined.fillna({"worst_low": joined["low"], "worst_high": joined["high"]})
    joined.attrs = {"notes": list(dict.fromkeys(n for each in tables for n in each.attrs["notes"]))}
    return joined


def _whole(groups: Mapping[str, Members]) -> dict[str, Members]:
    kept = {g: {q: d for q, d in each.items() if d.is_whole} for g, each in groups.items()}
    return {group: members for group, members in kept.items() if members}


def _tables(
    groups: Mapping[str, Members],
    alike: Mapping[str, Members],
    level: float,
    seed: int,
    side: int | None = None,
) -> list[pd.DataFrame]:
    """The measures, the mean curves, and the share not yet settled; or a `side` of their worst."""
    boot, groups = Bootstrap(groups, level, seed), {g: _at(m, side) for g, m in groups.items()}
    rows = [
        (group, measure, *boot.interval(*found, _asked(members)), _asked(members), False)
        for group, members in groups.items()
        for measure, found in boot.measures(members).items()
    ]
    rows += _differences(alike, boot, side)
    curves, waiting = [], []
    for group, members in groups.items():
        for outcome in dict.fromkeys(name for d in members.values() for name in d.curves):
            own = {q: d.curves[outcome] for q, d in members.items() if outcome in d.curves}
            curves += [(group, outcome, *row, _asked(own)) for row in boot.along(own, members)]
        if unsettled := {q: d.unsettled for q, d in members.items() if "settles" in d.measures}:
            waiting += [(group, *row) for row in boot.along(unsettled, members)]
    figures = ["mean", "low", "high"]
    return [
        pd.DataFrame(rows, columns=["group", "measure", *figures, "questions", "paired"]),
        pd.DataFrame(curves, columns=["group", "outcome", "progress", *figures, "questions"]),
        pd.DataFrame(waiting, columns=["group", "progress", *figures]),
    ]


def _at(members: Members, side: int | None) -> Members:
    return members if side is None else {q: each.at_worst(side) for q, each in members.items()}


def _with_worst_case(*tables: pd.DataFrame) -> pd.DataFrame:
    lows, highs = ([table[end] for table in tables] for end in ("low", "high"))
    return tables[0].assign(worst_low=np.min(lows, axis=0), worst_high=np.max(highs, axis=0))


class Bootstrap:
    def __init__(self, groups: Mapping[str, Members], level: float, seed: int) -> None:
        self.level, self.rng = level, np.random.default_rng(seed)
        asked = dict.fromkeys(name for members in groups.values() for name in by_question(members))
        # (replicate), by question: the same in every group.
        self.weights = {name: self.rng.exponential(size=_REPLICATES) for name in asked}
        self.in_line = np.random.default_rng([seed, 3]).integers(2**31, size=_REPLICATES)

    def _weighted(self, paths: Mapping[Key, Any]) -> tuple[np.ndarray, np.ndarray]:
        """Each path's part of its question, (path), and of its weight, (path, replicate)."""
        siblings = by_question(paths)
        part = np.array([1 / len(siblings[key.family]) for key in paths])
        return part, part[:, None] * [self.weights[key.family] for key in paths]

    def _picks(self, members: Members) -> dict[Key, np.ndarray]:
        """Which draws to take. Paths share theirs, and so do questions that share a judge's errors.

        Others must not, since fits with one seed have correlated draws.
        """
        own = {name: self.rng.integers(2**31, size=_REPLICATES) for name in by_question(members)}
        return {q: self.in_line if d.is_checked else own[q.family] for q, d in members.items()}

    def measures(self, members: Members) -> dict[str, tuple[float, np.ndarray]]:
        """Each measure's estimate and replicates."""
        found, picks = {}, self._picks(members)
        for measure in dict.fromkeys(name for each in members.values() for name in each.measures):
            own = {q: each for q, each in members.items() if measure in each.measures}
            part, weight = self._weighted(own)
            values = np.array([_taken(d.measures[measure], picks[q]) for q, d in own.items()])
            # Half a question of each kind: ten out of ten does not make a share certain.
            yes, no = self.rng.gamma(0.5, size=(2, _REPLICATES)) * (measure in _SHARES)
            replicates = ((weight * values).sum(0) + yes) / (weight.sum(0) + yes + no)
            estimate = np.average([d.measures[measure].mean() for d in own.values()], weights=part)
            found[measure] = estimate, replicates
            if measure == "settles":
                tokens = np.array([_taken(d.settled_token, picks[q]) for q, d in own.items()])
                even = survival_median(tokens, values > 0, part[:, None] * np.ones_like(weight))
                median = np.quantile(even, 0.5, method="inverted_cdf")
                medians = survival_median(tokens, values > 0, weight)
        if "settles" in found and len(units := {each.unit for each in members.values()}) == 1:
            found[f"median_settled_{units.pop()}"] = median, medians
        return found

    def interval(self, estimate: float, replicates: np.ndarray, questions: int) -> list[float]:
        """The estimate, low and high. Where a replicate is undefined, it might lie either way."""
        tail, undefined = self._tail(questions), np.isnan(replicates)
        low = np.quantile(np.where(undefined, -np.inf, replicates), tail, method="lower")
        high = np.quantile(np.where(undefined, np.inf, replicates), 1 - tail, method="higher")
        return [estimate, np.fmin(low, estimate), np.fmax(high, estimate)]

    def along(self, curves: Mapping[Key, Along], members: Members) -> Iterator[tuple[Any, ...]]:
        """The progress, mean, low and high of the mean of these curves of some `members`."""
        total, tail = np.zeros((_REPLICATES, len(PROGRESS))), self._tail(_asked(curves))
        (part, weight), picks = self._weighted(curves), self._picks(members)
        for own, (name, (_, draws)) in zip(weight, curves.items(), strict=True):
            total += own[:, None] * _taken(draws, picks[name])
        total /= weight.sum(0)[:, None]
        mean = np.average([own for own, _ in curves.values()], 0, part)
        return zip(PROGRESS, mean, *np.quantile(total, [tail, 1 - tail], axis=0), strict=True)

    def _tail(self, questions: int) -> float:
        """With few questions a bootstrap is too sure, so its tails are those of Student's t."""
        freedom = max(questions - 1, 1)
        reach = stdtrit(freedom, (1 - self.level) / 2) * np.sqrt((questions + 1) / freedom)
        return max(float(ndtr(reach)), min((1 - self.level) / 2, 0.005))


def _taken(draws: np.ndarray, picks: np.ndarray) -> np.ndarray:
    return draws[picks % len(draws)]


def survival_median(times: np.ndarray, happened: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """The Kaplan–Meier median of each column, or infinity where half never happen."""
    order = np.lexsort((~happened, times), axis=0)
    times, happened, weight = (np.take_along_axis(a, order, 0) for a in (times, happened, weight))
    at_risk = weight[::-1].cumsum(0)[::-1]
    is_past = np.cumprod(1 - happened * weight / at_risk, axis=0) <= 0.5 + 1e-9
    return np.where(is_past, times, np.inf).min(0)


def _differences(
    groups: Mapping[str, Members], boot: Bootstrap, side: int | None
) -> Iterator[tuple[Any, ...]]:
    for pair in pairs(groups):
        a, b = _at(pair.a, side), _at(pair.b, None if side is None else 1 - side)
        before, after, fewest = boot.measures(a), boot.measures(b), min(_asked(a), _asked(b))
        for measure in (name for name in before if name in after):
            with np.errstate(invalid="ignore"):
                estimate = np.subtract(after[measure][0], before[measure][0])
                replicates = after[measure][1] - before[measure][1]
            figures = boot.interval(float(estimate), replicates, fewest)
            yield pair.name, measure, *figures, pair.questions, pair.paired


def _asked(paths: Mapping[Key, Any]) -> int:
    """The number of their questions."""
    return len(by_question(paths))


def typical(groups: Mapping[str, Members], field: str) -> pd.Series:
    values = {
        g: [getattr(d, field) for d in own.values() if d.has_path] for g, own in groups.items()
    }
    return pd.Series({g: np.median(own) for g, own in values.items() if own}, dtype=float)


def _left_out(groups: Mapping[str, Members], whole: Mapping[str, Members]) -> Iterator[str]:
    yield from without_a_curve(groups)
    for group, members in whole.items():
        if share := np.mean([each.left_out for each in members.values()]):
            yield (
                f"In {group}, {100 * share:.2g}% of rollouts have no number, so the figures are "
                "about the rest."
            )


def _curves_of_some(groups: Mapping[str, Members]) -> Iterator[str]:
    names = dict.fromkeys(
        name for each in groups.values() for d in each.values() for name in d.curves
    )
    for name, (group, members) in product(names, groups.items()):
        if (having := _asked({q: d for q, d in members.items() if name in d.curves})) < (
            asked := _asked(members)
        ):
            yield (
                f"The mean curve of the {name} is of {having} of the {asked} questions in "
                f"{group}, because the others have none."
            )


def _unlike(whole: Mapping[str, Members]) -> Iterator[str]:
    for field, said, effect in (
        ("rollouts", "rollouts a position", "More rollouts can show more forks."),
        ("spacing", "tokens between positions", "A coarser grid has larger steps, and more forks."),
    ):
        values = typical(whole, field)
        if values.max() > ALIKE * values.min():
            listed = ", ".join(f"{group} {value:.3g}" for group, value in values.items())
            yield f"The groups differ in their {said} ({listed}). {effect}"
    designs = {g: " and ".join(sorted({d.design for d in whole[g].values()})) for g in whole}
    if len(set(designs.values())) > 1:
        yield f"The groups differ in design ({', '.join(f'{g}: {d}' for g, d in designs.items())})."
