"""The sentences that matter most."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from fpa_bayes.analysis.findings import Findings
from fpa_bayes.analysis.sentences.importance import Ranking
from fpa_bayes.errors import FpaError, require_whole
from fpa_bayes.reporting.fonts import legible, make_legible
from fpa_bayes.reporting.outcomes import INK, PALETTE
from fpa_bayes.reporting.plots.axes import LITERAL, axes_or_new
from fpa_bayes.reporting.scale import Scale
from fpa_bayes.reporting.sentences import stretch_numbers
from fpa_bayes.reporting.text import TableRow, level_name, table_widens, visible

_LONGEST_TEXT = 60


def plot_importance(
    fit: xr.DataTree,
    outcome: str | None = None,
    *,
    ax: Axes | None = None,
    level: float | None = None,
    top: int = 10,
) -> Axes:
    """Draw the sentences with the largest effects, each with its interval.

    The `stretches` come first, with their joint effects. Other sentences have hollow dots.

    Parameters
    ----------
    fit, ax, level
        As in `plot`.
    outcome : str, optional
        As in `importance`.
    top : int
        How many rows to draw.

    Returns
    -------
    Axes

    Examples
    --------
    >>> fpa.plot_importance(fpa.fit(fpa.datasets.example()))
    """
    require_whole("top", top)
    found = Findings.of(fit, level)
    table = (ranking := Ranking(found, outcome)).listed.head(top)
    if table.empty:
        raise FpaError("no sentence has rollouts both before it and after it")
    ax, rows = axes_or_new(ax, 0.9 + 0.26 * len(table)), np.arange(len(table))
    colours = np.where(table["effect"] > 0, PALETTE[0], PALETTE[1]).tolist()
    ax.axvline(0, color=INK, lw=0.6)
    ax.hlines(rows, table["low"], table["high"], colors=colours, lw=1.5, gid="interval")
    if is_doubtful := table_widens(table, found.digits):
        ends = table["worst_low"], table["worst_high"]
        ax.hlines(rows, *ends, colors=colours, lw=0.7, linestyles="--", gid="worst")
    fills = np.where(table["named"], colours, "white").tolist()
    ax.scatter(table["effect"], rows, c=fills, edgecolors=colours, s=18, zorder=3, gid="effect")
    texts = ranking.sentences.set_index("sentence")["text"].str.strip()
    labels = [_label(row, texts[row["likeliest"]]) for row in table.to_dict("records")]
    ax.set_yticks(rows, labels, fontsize="small", **LITERAL)
    ax.set_ylim(len(table) - 0.5, -0.5)
    lines = [
        f"Change in {visible(Scale.of(found).followed(table['outcome'].iloc[0]), 50)}",
        f"with {level_name(found.level)} intervals"
        + " and, dashed, their worst cases" * is_doubtful
        + ("" if found.coverage.is_whole else ", in the part that was measured"),
    ]
    if not table["named"].all():
        lines.append(
            f"Hollow: not {level_name(found.min_probability)} sure to exceed {found.min_size:g}"
        )
    ax.set_xlabel("\n".join(lines), fontsize="small", **LITERAL)
    ax.spines[["top", "right"]].set_visible(False)
    make_legible(ax)
    return ax


def _label(row: TableRow, text: str) -> str:
    likeliest = f"; likeliest {row['likeliest']}" * (row["first"] < row["last"])
    return legible(visible(f"{stretch_numbers(row)}{likeliest}. {text}", _LONGEST_TEXT))[0]
