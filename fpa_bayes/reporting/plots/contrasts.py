"""One response under two conditions."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from fpa_bayes.analysis.groups.contrasts import Contrast
from fpa_bayes.data.non_answers import UNKNOWN
from fpa_bayes.reporting.outcomes import INK, Look, looks
from fpa_bayes.reporting.plots.axes import Style, corners, frame, hatch, held, legend
from fpa_bayes.reporting.plots.marks import outcome_entries, shade_worst_case, worst_case_entry
from fpa_bayes.reporting.scale import Scale
from fpa_bayes.reporting.text import level_name, table_widens, told_apart

_LONGEST_NAME = 22


def contrast_looks(contrast: Contrast) -> dict[str, Look]:
    first = contrast.curves[0]
    counts = first.data[["counts"]].reindex(outcome=contrast.outcomes, fill_value=0)
    return looks(replace(first, data=counts))


def draw_difference(ax: Axes, contrast: Contrast) -> Axes:
    x, (a, b) = _corners(contrast), told_apart(contrast.names, _LONGEST_NAME)
    is_doubtful = table_widens(contrast.table, contrast.curves[0].digits)
    ax.axhline(0, color=INK, lw=0.6)
    for look in contrast_looks(contrast).values():
        rows = contrast.table[contrast.table["outcome"] == look.label]
        line: Style = {"color": look.colour, "lw": 0.6 if look.is_rare else 1.3}
        ax.plot(x, held(rows["difference"]), gid=f"difference {look.label}", **line)
        if not look.is_rare:
            band: Style = {"color": look.colour, "alpha": 0.22, "lw": 0}
            ax.fill_between(x, held(rows["low"]), held(rows["high"]), **band)
            if is_doubtful and look.label not in UNKNOWN:
                ends = held(rows["worst_low"]), held(rows["worst_high"])
                shade_worst_case(ax, x, *ends, look.colour, look.label)
    interval = Patch(color=INK, alpha=0.22, lw=0)
    keys: list[tuple[Artist, str]] = [(interval, f"{level_name(contrast.level)} interval")]
    if is_doubtful:
        keys.append(worst_case_entry())
    if contrast.parting:
        where = contrast.parting.position - 0.5
        keys.append((ax.axvline(where, color=INK, lw=0.8, ls="--", gid="parting"), "they part"))
    _framed(ax, contrast, f"{b} − {a}", keys)
    return ax


def draw_both(ax: Axes, contrast: Contrast) -> None:
    x, styles = _corners(contrast), {"mean_a": (0, (2, 1.5)), "mean_b": "-"}
    for look in contrast_looks(contrast).values():
        rows = contrast.table[contrast.table["outcome"] == look.label]
        for column, style in styles.items():
            ax.plot(x, held(rows[column]), color=look.colour, ls=style, lw=1.2)
    lines = [Line2D([], [], color=INK, ls=style, lw=1.2) for style in styles.values()]
    keys = list(zip(lines, told_apart(contrast.names, _LONGEST_NAME), strict=True))
    _framed(ax, contrast, Scale.of(contrast.curves[0]).label, keys)


def _corners(contrast: Contrast) -> np.ndarray:
    end = contrast.curves[0].ends[contrast.rows[0][-1]]
    return corners(np.append(contrast.positions, end) - 0.5)


def _framed(ax: Axes, contrast: Contrast, label: str, keys: Sequence[tuple[Artist, str]]) -> None:
    first, second = contrast.curves
    frame(ax, first, label)
    if first.unit == second.unit:
        hatch(ax, [gap for gap in second.coverage.gaps if gap not in first.coverage.gaps])
    legend(ax, [*outcome_entries(first, contrast_looks(contrast).values()), *keys])
