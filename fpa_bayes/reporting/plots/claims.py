"""A behaviour's rates, its mean curves with the commitment, and their difference."""

from collections.abc import Mapping
from itertools import cycle
from textwrap import fill

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, PercentFormatter

from fpa_bayes.analysis.groups.digests import PROGRESS
from fpa_bayes.analysis.groups.rates import COMMITTED_AT, RATE, Rates
from fpa_bayes.reporting.fonts import make_legible
from fpa_bayes.reporting.outcomes import INK, PALETTE
from fpa_bayes.reporting.plots.axes import LITERAL, Style, legend
from fpa_bayes.reporting.plots.groups import draw_bands, interval_keys, outcome_label
from fpa_bayes.reporting.text import decimal, span, table_widens, told_apart

type Keys = list[tuple[Artist, str]]

_DASHED = (0, (3, 1.5))
_LONGEST_NAME = 24


def claim_size(rates: Rates) -> tuple[float, float]:
    """The figure's height and width."""
    panels = 5.2 * bool(len(rates.curve)) + 2.8 * bool(len(rates.difference))
    return 3.3, 1.2 + 0.4 * min(len(rates.groups), 8) + panels


def draw_claim(figure: Figure, rates: Rates) -> Figure:
    if rates.curve.empty:
        _draw_rates(figure.subplots(), rates)
        return figure
    widths = [0.5 * min(len(rates.groups), 8) + 0.2, 3.6, 2.4][: 2 + bool(len(rates.difference))]
    left, middle, *right = figure.subplots(1, len(widths), width_ratios=widths)
    middle.sharey(left)
    keys = _draw_curves(middle, rates)
    _draw_rates(left, rates)
    titles = ["At the start" if rates.is_number else "Rate", "Mean curve", "Difference"]
    having = rates.curve.groupby("group")["questions"].first()
    rated = rates.table[rates.table["measure"] == RATE].set_index("group")["questions"]
    if (having < rated[having.index]).any():
        # The curves then start from another value than the rate.
        titles[1] += f", of {span(having.min(), having.max())} questions with a whole path"
    for ax in right:
        draw_pooled_difference(ax, rates, with_legend=False)
    for ax, title in zip(figure.axes, titles, strict=False):
        ax.set_title(title, loc="left", fontsize="medium", weight="bold")
    legend(figure.axes[-1], keys + interval_keys(rates.curve, rates.level, rates.digits))
    return figure


def _colours(rates: Rates) -> dict[str, str]:
    return dict(zip(rates.groups, cycle(PALETTE)))


def _draw_rates(ax: Axes, rates: Rates) -> None:
    rows = rates.table[rates.table["measure"] == RATE].set_index("group")
    for x, (group, colour) in enumerate(_colours(rates).items()):
        row = rows.loc[group]
        if table_widens(row, rates.digits):
            ax.plot([x, x], row[["worst_low", "worst_high"]], color=colour, lw=0.9, ls=":")
        ax.plot([x, x], row[["low", "high"]], color=colour, lw=2, solid_capstyle="butt")
        ax.plot(x, row["mean"], "o", color=colour, gid=f"rate {group}", clip_on=False)
    names = told_apart(rates.groups, _LONGEST_NAME)
    is_long = max(map(len, names), default=0) > 6
    slant: Style = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"} if is_long else {}
    ax.set_xticks(range(len(names)), names, **slant, **LITERAL)
    ax.set_xlim(-0.6, len(names) - 0.4)
    make_legible(ax.set_ylabel(outcome_label(rates), **LITERAL))
    ax.spines[["top", "right"]].set_visible(False)
    if not rates.is_number:
        ax.set_ylim(0, 1.04 + 0.05 * len(rates.commitments))
        ax.set_yticks(np.linspace(0, 1, 5))
        ax.yaxis.set_major_formatter(PercentFormatter(1))


def _draw_curves(ax: Axes, rates: Rates) -> Keys:
    colours = _colours(rates)
    lines = draw_bands(ax, rates.curve, colours, rates.whole_name, rates.digits)
    keys: Keys = list(zip(lines, told_apart(rates.groups, _LONGEST_NAME), strict=True))
    rows = rates.table[rates.table["measure"] == COMMITTED_AT].set_index("group")
    are_some = False
    for k, (group, found) in enumerate(rates.commitments.items()):
        row, colour, height = rows.loc[group], colours[group], 1.05 + 0.05 * k
        ax.plot(row[["low", "high"]], [height] * 2, color=colour, lw=2, solid_capstyle="butt")
        ax.plot(row["mean"], height, "D", color=colour, ms=5, gid=f"commits {group}", clip_on=False)
        if found.paths < len(rates.whole[group]):
            ax.plot(PROGRESS, found.curve, color=colour, lw=1, ls=_DASHED)
            are_some = True
    if are_some:
        keys.append((Line2D([], [], color=INK, lw=1, ls=_DASHED), "paths that\nend in it"))
    if rates.commitments:
        keys.append((Line2D([], [], color=INK, lw=2, marker="D", ms=5), "commitment"))
    return keys


def draw_pooled_difference(ax: Axes, rates: Rates, with_legend: bool = True) -> Axes:
    table, own = rates.difference.rename(columns={"difference": "mean"}), _colours(rates)
    colours: Mapping[str, str] = {name: own[rates.compared[name][1]] for name in table["group"]}
    ax.axhline(0, color=INK, lw=0.6)
    lines = draw_bands(ax, table, colours, rates.whole_name, rates.digits)
    names = [" − ".join(told_apart(rates.compared[name][::-1], 16)) for name in colours]
    label = names[0] if len(names) == 1 else "From the baseline"
    if with_legend:
        label = f"{outcome_label(rates)}: {label[:1].lower() + label[1:]}"
        legend(
            ax, [*zip(lines, names, strict=True), *interval_keys(table, rates.level, rates.digits)]
        )
    make_legible(ax.set_ylabel(fill(label + " (points)" * (not rates.is_number), 32), **LITERAL))
    if not rates.is_number:
        ax.yaxis.set_major_formatter(FuncFormatter(lambda y, _: _points(y)))
    return ax


def _points(share: float) -> str:
    return decimal(100 * share, 1, signed=True).removesuffix(".0")
