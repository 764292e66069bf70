"""Groups of questions, along their responses."""

from collections.abc import Mapping
from itertools import cycle

import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from matplotlib.ticker import PercentFormatter

from fpa_bayes.analysis.groups.rates import Rates
from fpa_bayes.analysis.groups.summary import Summary
from fpa_bayes.reporting.outcomes import INK, PALETTE
from fpa_bayes.reporting.plots.axes import LITERAL, legend
from fpa_bayes.reporting.plots.marks import shade_worst_case, worst_case_entry
from fpa_bayes.reporting.text import level_name, quoted, table_widens, told_apart, visible

UNSETTLED = "unsettled"
_LABELS = {
    "final answer": "Chance of the final answer",
    "correct answer": "Chance of the correct answer",
    UNSETTLED: "Share not yet settled",
}


def curves_of(summary: Summary) -> dict[str, pd.DataFrame]:
    tables = {str(name): rows for name, rows in summary.curve.groupby("outcome", sort=False)}
    return tables | ({UNSETTLED: summary.survival} if len(summary.survival) else {})


def draw_groups(ax: Axes, summary: Summary, show: str, with_legend: bool = True) -> Axes:
    table, rates = curves_of(summary)[show], summary.rates
    colours = dict(zip(summary.groups, cycle(PALETTE)))
    lines = draw_bands(ax, table, colours, "response", 2)
    label = _LABELS.get(show, f"Mean {visible(show)}")
    if rates and show == rates.behaviour.name:
        label = outcome_label(rates)
    ax.set(ylim=None if label.startswith("Mean") else (0, 1.02))
    ax.set_ylabel(label, **LITERAL)
    if with_legend:
        named = zip(lines, told_apart(summary.groups, 24), strict=True)
        legend(ax, [*named, *interval_keys(table, summary.level, 2)])
    return ax


def draw_bands(
    ax: Axes, table: pd.DataFrame, colours: Mapping[str, str], whole: str, digits: int
) -> list[Artist]:
    """Each group's line, with its interval and any worst case."""
    lines: list[Artist] = []
    for group, colour in colours.items():
        rows = table[table["group"] == group]
        ax.fill_between(rows["progress"], rows["low"], rows["high"], color=colour, alpha=0.2, lw=0)
        if table_widens(table, digits):
            ends = rows["worst_low"], rows["worst_high"]
            shade_worst_case(ax, rows["progress"], *ends, colour, group)
        lines += ax.plot(rows["progress"], rows["mean"], color=colour, gid=group)
    ax.set(xlim=(0, 1), xlabel=f"Along the {whole}")
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.spines[["top", "right"]].set_visible(False)
    return lines


def interval_keys(table: pd.DataFrame, level: float, digits: int) -> list[tuple[Artist, str]]:
    band = Patch(color=INK, alpha=0.2, lw=0), f"{level_name(level)} interval"
    return [band, *[worst_case_entry()] * table_widens(table, digits)]


def outcome_label(rates: Rates) -> str:
    name = rates.behaviour.name
    if rates.is_number:
        return f"Mean {visible(name, 30)}"
    return f"Chance of {f'a {name} answer' if rates.behaviour.by_answer else quoted(name, 24)}"
