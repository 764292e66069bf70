"""How the curves of one response differ between two conditions, at the places that match."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import xarray as xr

from fpa_bayes.analysis.curve import Curve
from fpa_bayes.analysis.groups.behaviour import Behaviour, Labelling
from fpa_bayes.analysis.groups.branch_changes import branch_changes, same_tokens
from fpa_bayes.analysis.kinds.extremes import WORST, Extremes
from fpa_bayes.data.named_outcomes import outcome_name
from fpa_bayes.data.non_answers import UNKNOWN
from fpa_bayes.data.response import pieces, response_length, text_between
from fpa_bayes.data.schema import RARE
from fpa_bayes.errors import FpaError
from fpa_bayes.inference.result import fits_of, interval

# Many stretches are tried, so one must be this sure to hold a quarter of the least fork's size.
_SURE = 0.975


def contrast_branches(a: xr.DataTree, b: xr.DataTree | None = None) -> pd.DataFrame:
    """List how the probability of each branch's token differs between two conditions.

    Parameters
    ----------
    a, b : DataTree
        Two fits of the same base path, as for `contrast`.

    Returns
    -------
    DataFrame
        `position`, `token`, `prob_a`, `prob_b` and `difference` (b − a), the largest first. A token
        that one condition did not keep has no probability there. `is_bound` is then true, and the
        real change is at least `difference`.

    Examples
    --------
    >>> a, b = (fpa.fit(fpa.simulate(positions=20, seed=seed)[0]) for seed in (0, 1))
    >>> fpa.contrast_branches(a, b).head()
    """
    return Contrast.of(a, b).branches


@dataclass(frozen=True)
class Parting:
    """Where the first clear difference begins, with its interval, and in which outcome."""

    position: int
    low: int
    high: int
    outcome: str


@dataclass(frozen=True)
class Contrast:
    curves: tuple[Curve, Curve]
    names: tuple[str, str]
    rows: np.ndarray  # (2, position): each curve's row at the places that both measured
    behaviour: Behaviour | None  # that of the claim

    @classmethod
    def of(
        cls,
        a: xr.DataTree,
        b: xr.DataTree | None = None,
        names: tuple[str, str] | None = None,
        level: float | None = None,
        behaviour: Behaviour | None = None,
    ) -> Self:
        """Without the `behaviour` of a claim over more questions, these two fits choose it."""
        fits = list(fits_of(a).values()) if b is None else [a, b]
        if len(fits) != 2:
            raise FpaError(f"a contrast needs two fits, and got {len(fits)}; pick two")
        first, second = (Curve.of(fit, level) for fit in fits)
        said = [f"{outcome_name(each.data)!r} ({each.kind.name})" for each in (first, second)]
        if said[0] != said[1]:
            raise FpaError(f"these fits are of different outcomes: {' and '.join(said)}")
        own = [
            str(c.data.attrs.get("condition") or c.fit.name or c.fit.attrs.get("question_name", ""))
            for c in (first, second)
        ]
        names = names or ((own[0], own[1]) if all(own) and own[0] != own[1] else ("a", "b"))
        behaviour = behaviour or Behaviour.usual([Labelling.of(first), Labelling.of(second)])
        return cls((first, second), names, _shared_rows(first, second), behaviour)

    @property
    def level(self) -> float:
        return self.curves[0].level

    @property
    def positions(self) -> np.ndarray:
        return self.curves[0].positions[self.rows[0]]

    @cached_property
    def outcomes(self) -> list[str]:
        """An answer that one fit lacks never came up there, unless that fit pooled rare answers."""
        labels = dict.fromkeys(self.curves[0].outcomes + self.curves[1].outcomes)
        pooling = [each.outcomes for each in self.curves if RARE in each.outcomes]
        return [label for label in labels if all(label in own for own in pooling)]

    def _aligned(self, side: int, values: np.ndarray) -> np.ndarray:
        """One curve's `values` (…, position, outcome) at the shared positions and outcomes."""
        own = [k if k in self.outcomes else RARE for k in self.curves[side].outcomes]
        return values[..., self.rows[side], :] @ np.equal.outer(own, self.outcomes)

    @cached_property
    def _picks(self) -> list[np.ndarray]:
        """Fits with one seed have correlated draws, which would cancel if taken in order."""
        rng, number = self.curves[0].rng(), min(len(each.draws) for each in self.curves)
        return [rng.permutation(len(each.draws))[:number] for each in self.curves]

    def _draws_of(self, side: int) -> np.ndarray:
        return self._aligned(side, self.curves[side].draws[self._picks[side]])

    @cached_property
    def draws(self) -> np.ndarray:
        """Of b − a: (draw, position, outcome)."""
        return self._draws_of(1) - self._draws_of(0)

    @cached_property
    def extremes(self) -> Extremes | None:
        """Of `draws`, if unknown outcomes could move them."""
        if not any(each.worst for each in self.curves):
            return None
        return self._extremes_of(1) - self._extremes_of(0)

    def _extremes_of(self, side: int) -> Extremes:
        curve, draws = self.curves[side], self._draws_of(side)
        if not curve.worst:
            return Extremes(draws, draws)
        share = curve.worst.share[self._picks[side]][:, self.rows[side]]
        ends = [curve.kind.extremes(draws[..., k], share, o) for k, o in enumerate(self.outcomes)]
        return Extremes(np.dstack([e.least for e in ends]), np.dstack([e.most for e in ends]))

    @cached_property
    def _figures(self) -> pd.DataFrame:
        """By position and outcome."""
        means = [self._aligned(side, each.mean) for side, each in enumerate(self.curves)]
        low, high = interval(self.draws, self.level)
        columns = {"difference": means[1] - means[0], "low": low, "high": high}
        columns |= {"mean_a": means[0], "mean_b": means[1]}
        texts = np.array(pieces(self.curves[0].data), object)[self.rows[0]]
        columns["text"] = texts.repeat(len(self.outcomes))
        index = pd.MultiIndex.from_product([self.positions, self.outcomes])
        table = pd.DataFrame({name: each.ravel() for name, each in columns.items()}, index)
        return self.extremes.added(table, self.level) if self.extremes else table

    @cached_property
    def table(self) -> pd.DataFrame:
        table = self._figures.reset_index(names=["position", "outcome"])
        parts_at = self.parting and self.parting.position
        table.attrs = {"names": self.names, "parts_at": parts_at, "summary": self.sentence}
        return table

    @cached_property
    def parting(self) -> Parting | None:
        sums = np.pad(self.draws, [(0, 0), (1, 0), (0, 0)]).cumsum(1)
        least, is_known = self.curves[0].min_size / 4, ~np.isin(self.outcomes, list(UNKNOWN))
        # A difference in an answer is the finding, even if one in the unknown outcomes came first.
        found = _first_stretch(sums * is_known, least) or _first_stretch(sums * ~is_known, least)
        if found is None:
            return None
        start, stop, k = found
        sizes = (sums[:, stop] - sums[:, start]).mean(0) / (stop - start)
        # In each draw, the best place for a single step from no difference to this one.
        rows = (sums[:, :stop, k] / sizes[k] - np.arange(stop) / 2).argmin(1)
        quantiles = [0.5, (1 - self.level) / 2, (1 + self.level) / 2]
        places = self.positions[np.quantile(rows, quantiles, method="inverted_cdf")].tolist()
        return Parting(places[0], places[1], places[2], self._told_by(np.abs(sizes), k))

    def _told_by(self, sizes: np.ndarray, clearest: int) -> str:
        """The claim's own outcome, unless most of the difference lies between others."""
        if self.behaviour and self.outcomes[clearest] not in UNKNOWN:
            question = Labelling.of(self.curves[0])
            own = sizes * [self.behaviour.includes(label, question) for label in self.outcomes]
            if own.max() >= sizes[clearest] / 2:
                return self.outcomes[own.argmax()]
        return self.outcomes[clearest]

    @property
    def sentence(self) -> str:
        return " ".join([self.headline, *self.details])

    @property
    def headline(self) -> str:
        if (parting := self.parting) is None:
            return "The curves of {} and {} do not clearly differ anywhere.".format(*self.names)
        unit, level = self.curves[0].unit, f"{100 * self.level:g}%"
        doubt = f"{level} interval {unit}s {parting.low:,} to {parting.high:,}"
        if parting.low == parting.high:
            doubt = f"at least {level} sure of the place"
        return f"The curves part at {unit} {parting.position:,} ({doubt})."

    @property
    def details(self) -> list[str]:
        return [*self._sizes(), *self._doubts()]

    def _row(self, position: int, outcome: str) -> pd.Series:
        return self._figures.loc[(position, outcome)]

    def _sizes(self) -> Iterator[str]:
        """Rows of the table: where the curves have surely parted, and where they widen after it."""
        if (parting := self.parting) is None:
            return
        first, (a, b) = self.curves[0], self.names

        def size_at(position: int) -> str:
            row = self._row(position, parting.outcome)
            sign = 1 if row["difference"] > 0 else -1
            size, *ends = (sign * row[name] for name in ("difference", "low", "high"))
            size, low, high = (_decimal(each, first.digits) for each in (size, *sorted(ends)))
            return f"{size} {'higher' if sign > 0 else 'lower'} ({low} to {high})"

        where = (
            "There," if parting.high == parting.position else f"By {first.unit} {parting.high:,},"
        )
        what = first.kind.quantity(parting.outcome)
        yield f"{where} {what} is {size_at(parting.high)} under {b} than under {a}."
        is_later = self.positions >= parting.high
        later = self.draws[:, is_later, self.outcomes.index(parting.outcome)]
        means = self._figures["difference"].xs(parting.outcome, level=1).to_numpy()[is_later]
        widest = np.abs(means).argmax()
        gain = np.sign(means[widest]) * (later[:, widest] - later[:, 0])
        if (gain > first.min_size).mean() >= first.min_probability:
            position = self.positions[is_later][widest]
            yield f"They differ most at {first.unit} {position:,}, where it is {size_at(position)}."

    def _doubts(self) -> Iterator[str]:
        """What the unknown outcomes could make of the finding."""
        if share := max(each.left_out for each in self.curves):
            yield f"That is of the rollouts with a number; up to {100 * share:.2g}% have none."
        if (ends := self.extremes) is None:
            return
        digits = self.curves[0].digits
        if (parting := self.parting) and parting.outcome in UNKNOWN:
            yield "Those outcomes are unknown, so that alone is no difference in the answer."
        elif parting:
            row = self._row(parting.high, parting.outcome)
            if max(row["low"] - row["worst_low"], row["worst_high"] - row["high"]) >= 10**-digits:
                low, high = (_decimal(row[end], digits, "+") for end in WORST)
                yield (
                    f"With the unknown outcomes, the difference at {self.curves[0].unit} "
                    f"{parting.high:,} could be from {low} to {high}."
                )
        else:
            worst = np.abs(ends.limits(self.level)).max()
            if worst - np.abs(interval(self.draws, self.level)).max() >= 10**-digits:
                yield f"With the unknown outcomes, they could differ by up to {worst:.{digits}f}."

    @cached_property
    def branches(self) -> pd.DataFrame:
        return branch_changes(self.curves, self.rows)


def _decimal(value: float, digits: int, sign: str = "") -> str:
    return f"{value:{sign},.{digits}f}".replace("-", "−")


def _first_stretch(sums: np.ndarray, least: float) -> tuple[int, int, int] | None:
    """The rows and outcome of the earliest stretch whose mean difference is surely over `least`.

    `sums` are running totals of the draws. The earliest is the one that ends first: a longer one
    would take in any later widening, and put the parting there.
    """
    rows, found = sums.shape[1] - 1, []
    for width in {min(2**power, rows) for power in range(rows.bit_length() + 1)}:
        starts = np.union1d(np.arange(0, rows - width, max(width // 4, 1)), rows - width)
        means = (sums[:, starts + width] - sums[:, starts]) / width
        centre, spread = means.mean(0), means.std(0) + 1e-12
        # A short stretch has more places in which to turn up by chance.
        doubt = max((1 - _SURE) * np.sqrt(width / rows), 1 / len(sums))
        is_sure = (np.sign(centre) * means <= least).mean(0) < doubt
        for at, k in zip(*np.nonzero(is_sure), strict=True):
            clearness = round(abs(centre[at, k]) / spread[at, k], 2)
            found.append((starts[at] + width, -clearness, k, starts[at]))
    if not found:
        return None
    stop, _, k, start = min(found)
    return int(start), int(stop), int(k)


def _shared_rows(a: Curve, b: Curve) -> np.ndarray:
    """Two models may split one text differently, and are then matched by character."""
    places = [a.positions, b.positions]
    if all("base_token" in each.data or "base_response" in each.data.attrs for each in (a, b)):
        shorter, longer = sorted(text_between(c.data, 0, response_length(c.data)) for c in (a, b))
        if not longer.startswith(shorter):
            at = next(k for k, letter in enumerate(shorter) if letter != longer[k])
            raise FpaError(
                f"these fits are of different responses, from character {at:,} on; contrast one "
                "base path under two conditions, or compare groups of questions with fpa.summary"
            )
        if a.unit != b.unit or not same_tokens(a, b):
            places = [_characters_before(a), _characters_before(b)]
    elif a.unit != b.unit:
        raise FpaError(
            f"one fit counts {a.unit}s and the other {b.unit}s, and their text is unknown"
        )
    rows = np.array(np.intersect1d(places[0], places[1], return_indices=True)[1:])
    rows = rows[:, a.measured[rows[0]] & b.measured[rows[1]]]
    if not rows.size:
        raise FpaError("these fits have no measured position in common")
    return rows


def _characters_before(curve: Curve) -> np.ndarray:
    lead = text_between(curve.data, 0, curve.positions[0])
    return np.cumsum([len(lead), *map(len, pieces(curve.data))])[:-1]
