"""How a curve is worded and drawn: as the chances of labels, or as the mean of a number."""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import xarray as xr
from matplotlib.ticker import MaxNLocator

from fpa_bayes.analysis.curve import Curve
from fpa_bayes.analysis.findings import Findings
from fpa_bayes.analysis.forks.settling import SettledAtWorst
from fpa_bayes.analysis.kinds.labels import UNDECIDED
from fpa_bayes.data.named_outcomes import ANSWER, outcome_info, outcome_name
from fpa_bayes.data.schema import OTHER
from fpa_bayes.reporting import text
from fpa_bayes.reporting.outcomes import Look, looks
from fpa_bayes.reporting.text import TableRow, level_name, percent
from fpa_bayes.reporting.unknown import shows_worst_case

_LONGEST_OUTCOME, _LONGEST_IN_A_CELL = 60, 24


class Scale:
    """What the two kinds share. The page's script has its own part in `assets/scale.js`."""

    raw_name: str
    unit, in_unit = "", ""  # as it follows a figure, and a heading

    def __init__(self, curve: Curve, reference: xr.DataArray | None) -> None:
        self.curve, self.reference, self.name = curve, reference, outcome_name(curve.data)
        self.level, self.digits = level_name(curve.level), curve.digits
        self.raw_name += " as read" * curve.is_corrected

    @staticmethod
    def of(curve: Curve, reference: xr.DataArray | None = None) -> "Shares | Means":
        """The axis leaves room for a `reference` curve."""
        return (Means if curve.kind.name == "numbers" else Shares)(curve, reference)

    def size(self, size: float) -> str:
        """A jump or an effect, with its unit."""
        return text.decimal(size, self.digits) + self.unit

    def error(self, error: float) -> str:
        """It is smaller than the jumps that matter, and so has one more digit."""
        return text.decimal(error, self.digits + 1)

    def bound(self, size: float) -> str:
        """Rounded up, so that it stays a bound."""
        return self.size(math.ceil(size * 10**self.digits) / 10**self.digits)

    def missed(self, found: Findings) -> str:
        """What follows the size of a jump that could have been missed."""
        is_larger = found.worst_jump_bound - found.largest_jump_bound >= 10**-self.digits
        return (text.WORST_CASE + self.bound(found.worst_jump_bound)) * is_larger

    def interval(self, row: TableRow, low: str, high: str) -> str:
        worst = text.worst_of(row, low, high)
        return text.interval(row[low], row[high], self.digits, worst=worst)

    def worst_case(self, low: float, high: float, *worst: float) -> str:
        """What follows a size that is given without this interval of it."""
        if not text.widens(low, high, *worst, digits=self.digits):
            return ""
        return f" (worst case {text.interval(worst[0], worst[1], self.digits)})"

    def cell(self, row: TableRow, *columns: str, signed: bool = False) -> str:
        """A size and its interval, from these three columns of a table's row."""
        size, low, high = (row[column] for column in columns)
        worst = text.worst_of(row, *columns[1:])
        return text.with_interval(size, low, high, self.digits, signed, worst)

    def column(self, title: str, *columns: str, signed: bool = False) -> text.ColumnWriters:
        """A listing's column of such cells."""
        return {f"{title} ({self.level})": lambda row: self.cell(row, *columns, signed=signed)}

    def value(self, value: float) -> str:
        return text.decimal(value, self.digits)

    def between(self, low: float, high: float) -> str:
        return text.interval(low, high, self.digits)

    def estimate(self, value: float, low: float, high: float, *worst: float) -> str:
        return text.with_interval(value, low, high, self.digits, worst=worst)

    def across(self, fork: TableRow, outcome: str) -> str:
        """What an outcome's curve does at a fork."""
        before, after = self.curve.before_and_after(fork, outcome)
        verb = "rises" if after[0] > before[0] else "falls"
        said = f"{verb} from {self.value(before[0])} to {self.value(after[0])}"
        if not text.widens(*np.column_stack([before, after])[1:], digits=self.digits):
            return said
        return f"{said} (worst cases {self.between(*before[3:])} and {self.between(*after[3:])})"

    def first_and_last(self, outcome: str) -> str:
        first, last = (self.estimate(*end) for end in self.curve.first_and_last(outcome))
        which = "" if self.curve.coverage.is_whole else "measured "
        return f"{first} at the first {which}position and {last} at the last"


class Shares(Scale):
    low, high = 0.0, 1.0
    label = "Probability of the outcome"
    ticks = tuple((quarter / 4, f"{quarter / 4:.0%}") for quarter in range(5))
    line_limits, bar_limits = (-0.02, 1.02), (0, 1.02)
    outcomes_in_legend = True
    raw_name, raw_curve = "raw share", "raw shares"
    curve_is = "the chance of each outcome"
    # What a size is: in a sentence, before its interval, and in a table's caption.
    measure = " in total variation distance (TVD)"
    measure_and = " in total variation distance (TVD; "
    measure_spelled_out = ", as the share of probability that changes outcome (TVD)"
    error_name, an_error, off_by = "TVD", "a TVD", "a TVD of "
    error_is = "the share of probability that lies on another outcome"
    covered_range = " between {:g} and {:g}".format(*UNDECIDED)
    value, estimate = staticmethod(percent), staticmethod(text.percent_between)  # type: ignore[assignment]

    def between(self, low: float, high: float) -> str:
        return text.percent_interval(low, high)

    @property
    def subject(self) -> str:
        """What the curve is of."""
        is_usual = self.name == ANSWER
        return f"the {self.curve.result}" if is_usual else f"the outcome {text.quoted(self.name)}"

    def _named(self, outcome: str) -> str:
        if len(outcome) == 1 and outcome.isalpha():
            return outcome
        labels = list(dict.fromkeys([outcome, *self.curve.outcomes]))
        return f"“{text.told_apart(labels, _LONGEST_OUTCOME)[0]}”"

    def followed(self, outcome: str) -> str:
        """What an effect is a change in."""
        return f"the chance of {self._named(outcome)}"

    def towards(self, direction: str) -> str:
        return f"towards {self._named(direction)}"

    @cached_property
    def _short(self) -> dict[str, Look]:
        return looks(self.curve, _LONGEST_IN_A_CELL)

    def shift(self, row: TableRow) -> str:
        """Which way a fork or an alternative goes, for a table's cell."""
        return " → ".join(self._short[row[side]].short for side in ("from_outcome", "to_outcome"))

    def at_fork(self, fork: TableRow) -> str:
        gains, loses = (
            f"{self._named(fork[side])} {self.across(fork, fork[side])}"
            for side in ("to_outcome", "from_outcome")
        )
        return f"the curve of {gains}, and that of {loses}."

    def unread(self, label: str, meaning: str, count: int) -> str:
        """What became of the rollouts with a label that is no answer."""
        return f"The outcome “{label}” counts the {meaning}, {count:,} in all."

    def ending(self, found: Findings) -> Iterator[str]:
        """Sentences on where the response ends up."""
        yield self._settling(found)
        end = found.settled
        if isinstance(end, SettledAtWorst) and end.worst_low not in (None, end.low):
            since = _since(found, end.worst_low or 0)
            yield f"With the unknown outcomes, it may be settled {since}."
        correct = found.data.attrs.get("correct_answer")
        if correct in found.outcomes:
            chances = self.first_and_last(correct)
            yield f"The correct answer, {self._named(correct)}, has probability {chances}."
            return
        is_doubtful = shows_worst_case(found)
        if correct is not None:
            verb = "is known to have ended" if is_doubtful else "ended"
            yield f"No rollout {verb} in the correct answer, {self._named(str(correct))}."
        if is_doubtful and (final := found.final_answer) is not None:
            yield f"{text.capital(self.followed(final))} is {self.first_and_last(final)}."

    def _settling(self, found: Findings) -> str:
        if (end := found.settled).outcome is None:
            return "No rollout gave an answer that could be read."
        if not end.measured:
            return (
                f"The end of the {found.whole} was not measured, so where the {found.result} "
                "settles is unknown."
            )
        answer, threshold = self._named(end.outcome), level_name(end.threshold)
        if end.position is None:
            return (
                f"The {found.result} is not settled by the last position, where {answer} is under "
                f"{threshold}."
            )
        low, high = (
            each if each is None or found.unit.is_numbered else found.numbered(each)
            for each in (end.low, end.high)
        )
        doubt = f"{self.level} interval {low} to {high}"
        if low == high:
            doubt = f"at least {self.level} sure"
        elif high is None:
            doubt = (
                f"perhaps as early as {low}, but with a {percent(1 - end.probability)} chance that "
                "it does not settle at all"
            )
        return (
            f"The final {found.result}, {answer}, is settled {_since(found, end.position)} "
            f"({doubt}): it stays above {threshold}."
        )


class Means(Scale):
    bar_limits = None
    outcomes_in_legend = False  # the axis names the only line
    raw_name, raw_curve = "raw mean", "raw means"
    measure, measure_and, measure_spelled_out = "", " (", ""
    error_name, an_error, off_by = "error", "an error", ""
    error_is = "the absolute difference"
    covered_range = ""

    def __init__(self, curve: Curve, reference: xr.DataArray | None) -> None:
        super().__init__(curve, reference)
        name, unit = text.visible(self.name), outcome_info(curve.data).unit
        if unit:
            self.unit, self.in_unit = f" {text.visible(unit)}", f" ({text.visible(unit)})"
        self.label = f"Mean {name}{self.in_unit}"
        self.subject = "the mean" if self.name == ANSWER else f"the mean {name}"
        self.curve_is = self.subject

    @cached_property
    def line_limits(self) -> tuple[float, float]:
        widest = self.curve.worst or self.curve
        lows, highs = widest.bounds[:, self.curve.measured]
        # A few wild raw means must not flatten the curve.
        seen = [each for each in (self.curve.kind.raw, self.reference) if each is not None]
        ends = np.nanquantile(seen, [0.02, 0.98], axis=1)
        low, high = float(min(lows.min(), ends.min())), float(max(highs.max(), ends.max()))
        margin = max(0.03 * (high - low), self.curve.min_size / 2)
        return low - margin, high + margin

    low = property(lambda self: self.line_limits[0])
    high = property(lambda self: self.line_limits[1])

    @property
    def ticks(self) -> list[tuple[float, str]]:
        values = np.asarray(MaxNLocator(5).tick_values(*self.line_limits)).tolist()
        return [(value, f"{value:z,.6g}") for value in values if self.low <= value <= self.high]

    def followed(self, outcome: str) -> str:
        return self.subject

    def towards(self, direction: str) -> str:
        return f"to {direction} values"

    def shift(self, row: TableRow) -> str:
        return str(row["to_outcome"])

    def at_fork(self, fork: TableRow) -> str:
        return f"the curve {self.across(fork, self.name)}."

    def unread(self, label: str, meaning: str, count: int) -> str:
        which = "rollouts without a number" if label == OTHER else meaning
        return f"The mean leaves out the {which}, {count:,} in all."

    def ending(self, found: Findings) -> Iterator[str]:
        yield f"{text.capital(self.subject)} is {self.first_and_last(self.name)}."


def _since(found: Curve, position: int) -> str:
    if found.unit.is_numbered:
        return f"after {text.counted(position, found.part)}"
    return f"from {found.counting} {found.numbered(position)} on"
