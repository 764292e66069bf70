"""The summary of many questions, as a page of its own or at the top of their index."""

import math
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from fpa_bayes.analysis.groups.behaviour import is_behaviour
from fpa_bayes.analysis.groups.rates import RATE
from fpa_bayes.analysis.groups.summary import MEASURES, Summary
from fpa_bayes.analysis.kinds.extremes import WORST
from fpa_bayes.io.files import write_csv
from fpa_bayes.reporting.claim import Claim, claim_parts
from fpa_bayes.reporting.figures import data_uri, new_figure, png
from fpa_bayes.reporting.listings import Listing
from fpa_bayes.reporting.plots.groups import curves_of, draw_groups, outcome_label
from fpa_bayes.reporting.templating import render_template
from fpa_bayes.reporting.text import (
    WORST_CASE,
    ColumnWriters,
    TableRow,
    decimal,
    level_name,
    table_widens,
    visible,
)

SUMMARY_FILES = ("summary.csv", "mean_curve.csv", "summary.png")


def summary_parts(summary: Summary) -> dict[str, object]:
    figure = _figure(summary)
    picture = data_uri(figure) if figure else None
    return {"notes": summary.notes, "listings": summary_listings(summary), "figure": picture}


def render_summary(summary: Summary) -> str:
    groups = ", ".join(visible(group, 30) for group in summary.groups[:4])
    groups += ", …" * (len(summary.groups) > 4)
    title = f"Summary of {groups if len(summary.groups) > 1 else 'the questions'}"
    stated = summary.rates and claim_parts(Claim(summary.rates))
    return render_template(
        "summary.html", title=title, stated=stated, summary=summary_parts(summary)
    )


def write_summary_files(summary: Summary, folder: Path) -> None:
    write_csv(summary.table, folder / "summary.csv")
    write_csv(summary.curve, folder / "mean_curve.csv")
    if figure := _figure(summary):
        (folder / "summary.png").write_bytes(png(figure))


def summary_listings(summary: Summary) -> list[Listing]:
    """The groups' own figures, and then their differences."""
    is_group = summary.table["group"].isin(summary.groups)
    own = (
        f"The {level_name(summary.level)} intervals allow both for which questions were drawn and "
        "for each one’s own uncertainty. A question has a fork if its own report finds one, so "
        "more rollouts can raise that share. An answer has settled once it stays above 90%; one "
        "that never does counts as settling at the end."
    )
    between = "Where two groups share questions, the difference is paired, on those alone."
    return [
        _listing("Summary", own, summary.table[is_group], summary, signed=False),
        _listing("Differences", between, summary.table[~is_group], summary, signed=True),
    ]


def _listing(
    title: str, caption: str, table: pd.DataFrame, summary: Summary, signed: bool
) -> Listing:
    # The measures that are no shares, with their decimal places.
    names, plain = dict(MEASURES), {"largest_step": 2} | {m: 0 for m in MEASURES if "median" in m}
    if rates := summary.rates:
        names[RATE] = f"{outcome_label(rates)} at the start"
        plain |= {RATE: rates.digits} if rates.is_number else {}

    def figure(row: TableRow, column: str) -> str:
        value, measure = row[column], row["measure"]
        if math.isinf(value):
            return "unknown" if signed else "after the end"
        if measure in plain:
            return decimal(value, plain[measure], signed)
        return decimal(100 * value, 0, signed) + "%" * (not math.isnan(value))

    def between(row: TableRow, *columns: str) -> str:
        low, high = (figure(row, column) for column in columns)
        if math.isinf(row[columns[1]]) and math.isfinite(row[columns[0]]):
            return f"{low} or {'more' if signed else 'later'}"
        return low if low == high else f"{low} to {high}"

    def interval(row: TableRow) -> str:
        digits = plain.get(row["measure"], 2)
        own = between(row, "low", "high")
        return own + WORST_CASE + between(row, *WORST) if table_widens(row, digits) else own

    by_group = len(summary.groups) > 1
    group: ColumnWriters = {"Group": lambda row: visible(row["group"], 60)} if by_group else {}
    columns: ColumnWriters = {
        "Measure": lambda row: names[row["measure"]],
        **group,
        "Estimate": lambda row: figure(row, "mean"),
        "Interval": interval,
        "Questions": lambda row: f"{row['questions']:,}{', paired' * row['paired']}",
    }
    order = table["measure"].map(list(MEASURES).index).argsort(kind="stable")
    return Listing(title, caption, table.iloc[order], columns)


def _figure(summary: Summary) -> Figure | None:
    shown = list(curves_of(summary))
    if rates := summary.rates:
        # The claim has its own figure, and a behaviour's final "answer" differs from path to path.
        hidden = {rates.behaviour.name, *["final answer"] * is_behaviour(rates.labellings)}
        shown = [name for name in shown if name not in hidden]
    if not shown:
        return None
    figure = new_figure(2.9, width=2 + 3 * max(len(shown), 2))
    for ax, show in zip(figure.subplots(1, len(shown), squeeze=False)[0], shown, strict=True):
        draw_groups(ax, summary, show, with_legend=show == shown[-1])
    return figure
