"""A claim about a behaviour, in sentences, as a figure, and on a page."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from fpa_bayes.analysis.groups.commitment import LIKELY
from fpa_bayes.analysis.groups.rates import COMMITTED_AT, RATE, Rates
from fpa_bayes.io.files import write_csv
from fpa_bayes.reporting import text
from fpa_bayes.reporting.figures import data_uri, new_figure, png
from fpa_bayes.reporting.plots.claims import claim_size, draw_claim
from fpa_bayes.reporting.templating import render_template, written
from fpa_bayes.reporting.text import TableRow, counted, decimal, quoted, visible

CLAIM_FILES = ("claim.csv", "claim.png", "difference.csv")
_MOST_GROUPS = 6


@dataclass(frozen=True, repr=False)
class Claim:
    """`table` has the rows that `summary` gains, and `curve` and `difference` the mean curves."""

    rates: Rates

    @property
    def table(self) -> pd.DataFrame:
        return self.rates.table

    @property
    def curve(self) -> pd.DataFrame:
        return self.rates.curve

    @property
    def difference(self) -> pd.DataFrame:
        return self.rates.difference

    def __repr__(self) -> str:
        return " ".join([self.headline, *self.details, *self.rates.notes])

    def figure(self) -> Figure:
        return draw_claim(new_figure(*claim_size(self.rates)), self.rates)

    @property
    def headline(self) -> str:
        own, between = self._rows(RATE), self._rows(RATE, between=True)
        if not own:
            return f"The {self._quantity} at the start is not known."
        level = f"{text.level_name(self.rates.level)} interval "
        if len(between) == 1:
            return self._difference(between[0], level)
        if len(own) == 1:
            return f"The {self._quantity} is {self._figure(own[0], level)}."
        least, most = (self._value(pick(row["mean"] for row in own)) for pick in (min, max))
        return f"The {self._quantity} runs from {least} to {most} in {len(own)} groups."

    @property
    def details(self) -> list[str]:
        return [*self._rates(), *self._commitments(), *self._source()]

    @property
    def _name(self) -> str:
        behaviour = self.rates.behaviour
        return f"a {behaviour.name} answer" if behaviour.by_answer else quoted(behaviour.name)

    @property
    def _quantity(self) -> str:
        name = visible(self.rates.behaviour.name)
        return f"mean {name}" if self.rates.is_number else f"rate of {self._name}"

    def _rows(self, measure: str, between: bool = False) -> list[TableRow]:
        rows = self.table[self.table["measure"] == measure].to_dict("records")
        return [row for row in rows if (row["group"] not in self.rates.groups) == between]

    def _value(self, value: float, signed: bool = False, unit: str = "%") -> str:
        if self.rates.is_number:
            return decimal(value, self.rates.digits, signed)
        return decimal(100 * value, 0, signed) + unit

    def _ends(self, row: TableRow, sign: int = 1, signed: bool = False, unit: str = "%") -> str:
        ranges = [(row["low"], row["high"])]
        if text.table_widens(row, self.rates.digits):
            ranges.append((row["worst_low"], row["worst_high"]))
        return text.WORST_CASE.join(
            " to ".join(self._value(end, signed, unit) for end in sorted(sign * e for e in ends))
            for ends in ranges
        )

    def _figure(self, row: TableRow, level: str = "") -> str:
        return f"{self._value(row['mean'])} ({level}{self._ends(row)})"

    def _difference(self, row: TableRow, level: str = "") -> str:
        a, b = (visible(name, 40) for name in self.rates.compared[row["group"]])
        unit = " points" * (not self.rates.is_number)
        if row["low"] <= 0 <= row["high"]:
            size, ends = self._value(row["mean"], True, unit), self._ends(row, 1, True, "")
            said = f"does not clearly differ from {a} to {b}, with a change of {size}"
        else:
            sign = 1 if row["mean"] > 0 else -1
            size, ends = self._value(sign * row["mean"], unit=unit), self._ends(row, sign, unit="")
            said = f"is {size} {'higher' if sign > 0 else 'lower'} under {b} than under {a}"
        return f"The {self._quantity} {said} ({level}{ends})."

    def _rates(self) -> Iterator[str]:
        own, between = self._rows(RATE), self._rows(RATE, between=True)
        before = f"before the {self.rates.whole_name} begins"
        if len(own) == 1:
            yield f"That is {before}, {_over(own[0]['questions'])}."
        elif own:
            is_even = len({row["questions"] for row in own}) == 1
            *others, last = (
                f"{self._figure(row)} under {visible(row['group'], 40)}"
                + f" {_over(row['questions'])}" * (not is_even)
                for row in own[:_MOST_GROUPS]
            )
            over = f", {_over(own[0]['questions'])}" * is_even
            yield f"{text.capital(before)}, it is {', '.join(others)} and {last}{over}."
        if len(between) > 1:
            yield from map(self._difference, between[:_MOST_GROUPS])
        elif between and between[0]["paired"] and max(row["questions"] for row in own) > 1:
            yield f"The difference is paired, on {counted(between[0]['questions'], 'question')}."

    def _commitments(self) -> Iterator[str]:
        if self.rates.is_number:
            return
        rows, whole = {row["group"]: row for row in self._rows(COMMITTED_AT)}, self.rates.whole_name
        for group in list(self.rates.whole)[:_MOST_GROUPS]:
            under = f"under {visible(group, 40)}, " * (len(self.rates.groups) > 1)
            if not (row := rows.get(group)):
                yield text.capital(
                    f"{under}no path ends in {self._name}, so none shows a commitment."
                )
                continue
            is_one = row["paths"] == 1
            paths = "the one path that ends" if is_one else f"the {row['paths']:,} paths that end"
            of = f", of {counted(row['questions'], 'question')}," * (
                row["paths"] > row["questions"]
            )
            verb = "commits" if is_one else "commit"
            said = f"{self._figure(row)} of the way through the {whole}" + ", on average" * (
                not is_one
            )
            if self.rates.commitments[group].is_from_the_start:
                said = f"from the start, where it is already over {LIKELY:.0%} likely"
                said += ", though not surely" * (row["high"] > 0)
            yield text.capital(f"{under}{paths} in {self._name}{of} {verb} to it {said}.")

    def _source(self) -> Iterator[str]:
        fits = self.rates.labellings
        asked = list(dict.fromkeys(each.judged for each in fits if each.judged))
        if len(asked) == 1:
            yield f"The judge was asked {quoted(asked[0], 200)}" + "." * (asked[0][-1] not in "?.")
        reader, checked = "judge" if asked else "scorer", sum(each.is_checked for each in fits)
        read = "scores" if self.rates.is_number else "labels"
        if checked == len(fits):
            yield f"The figures are corrected for the {reader}’s errors, by checked rollouts."
        elif checked:
            yield (
                f"Only {checked:,} of the {len(fits):,} fits are corrected by checked rollouts. "
                f"The others are of the {reader}’s {read}."
            )
        elif asked:
            yield f"The figures are of the judge’s {read}, and no rollout was checked."

    @property
    def along(self) -> str:
        """What the difference of the mean curves is at the start, in the middle and at the end."""
        sentences = []
        for name, rows in self.difference.groupby("group", sort=False):
            a, b = (visible(each, 40) for each in self.rates.compared[str(name)])
            start, middle, end = (
                f"{self._value(row['difference'], True, '')} ({self._ends(row, 1, True, '')})"
                for row in rows.iloc[[0, len(rows) // 2, -1]].to_dict("records")
            )
            sentences.append(
                f"Along the {self.rates.whole_name}, the difference of {b} from {a}"
                f"{', in points,' * (not self.rates.is_number)} is {start} at the start, {middle} "
                f"halfway and {end} at the end, {_over(rows['questions'].iloc[0])}."
            )
        return " ".join(sentences[:_MOST_GROUPS])

    @property
    def caption(self) -> str:
        level, whole = text.level_name(self.rates.level), self.rates.whole_name
        said = f"Bars and bands are {level} intervals."
        said += f" Each {whole} is stretched to one length." * bool(self.rates.whole)
        if any(row["questions"] > 1 for row in self._rows(RATE)):
            said += " A question counts once, however many paths it has."
        if self.rates.commitments:
            said += (
                " A commitment is the average place at which the chance rises, on the paths that "
                "end in the behaviour. Any dashed curve is of those paths alone."
            )
        return said + f" {text.WORST_CASE_IS}" * text.table_widens(self.table, self.rates.digits)


def _over(questions: int) -> str:
    return "for this one question" if questions == 1 else f"over {questions:,} questions"


def claim_parts(claim: Claim) -> dict[str, object]:
    return {"claim": claim, "figure": data_uri(claim.figure()) if claim.rates.groups else None}


def write_claim_files(claim: Claim, folder: Path) -> None:
    if claim.rates.groups:
        write_csv(claim.table, folder / "claim.csv")
        (folder / "claim.png").write_bytes(png(claim.figure(), 300))
    if len(claim.difference):
        write_csv(claim.difference, folder / "difference.csv")


def render_claim(claim: Claim) -> str:
    return render_template("summary.html", stated=claim_parts(claim), summary=None)


def write_pooled_contrast(claim: Claim, folder: Path) -> str:
    (folder / "contrast.png").write_bytes(png(claim.figure(), 300))
    write_csv(claim.difference, folder / "contrast.csv")
    return written(render_claim(claim), folder / "contrast.html").html
