"""What the plots share: their size and frame, level lines along the response, and literal text."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from fpa_bayes.analysis.curve import Curve
from fpa_bayes.reporting.fonts import make_legible

type Style = dict[str, Any]

WIDTH = 7.5
# Without these, matplotlib reads "$…$" in a token as mathematics.
LITERAL: Style = {"parse_math": False, "usetex": False}


def axes_or_new(ax: Axes | None, height: float) -> Axes:
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(figsize=(WIDTH, height), layout="constrained")[1]
    return ax


def edges(found: Curve) -> np.ndarray:
    """A position's value is held over its tokens, so that a jump is vertical and follows them."""
    return np.append(found.positions, found.ends[-1]) - 0.5


def held(values: Any) -> np.ndarray:
    """Each value twice, to draw over `corners` as level lines that a NaN can break."""
    return np.repeat(np.asarray(values), 2, axis=0)


def corners(edges: np.ndarray) -> np.ndarray:
    return np.repeat(edges, 2)[1:-1]


def frame(ax: Axes, found: Curve, ylabel: str) -> None:
    """The response's tokens along x."""
    start = min([found.positions[0], *(start for start, _ in found.coverage.gaps)])
    limits = (start - 0.5, found.coverage.length - 0.5)
    ax.set(xlim=limits, xlabel=found.axis_name)
    make_legible(ax.set_ylabel(ylabel, **LITERAL))
    ax.xaxis.set_major_locator(MaxNLocator(8, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    ax.spines[["top", "right"]].set_visible(False)
    hatch(ax, found.coverage.gaps)


def hatch(ax: Axes, gaps: Sequence[tuple[int, int]]) -> None:
    """Mark the parts of the response that were not measured, and name the widest."""
    if not gaps:
        return
    ax.spines[:].set_zorder(4)
    upright, (left, right) = ax.get_xaxis_transform(), ax.get_xlim()
    stripes: Style = {"facecolor": "white", "edgecolor": "#c9c9c9", "hatch": "///", "lw": 0}
    spans = [(start - 0.5, stop - start) for start, stop in gaps]
    ax.broken_barh(spans, (0, 1), transform=upright, gid="unmeasured", zorder=3.5, **stripes)
    start, stop = max(np.clip(gaps, left, right).tolist(), key=np.ptp)
    if stop > start:
        box: Style = {"facecolor": "white", "edgecolor": "none", "pad": 1}
        turn = 90 * (stop - start < 0.2 * (right - left))
        where: Style = {"ha": "center", "va": "center", "rotation": turn, "transform": upright}
        middle = (start + stop) / 2
        ax.text(middle, 0.5, "not measured", fontsize="x-small", bbox=box, zorder=4, **where)


def legend(ax: Axes, entries: Sequence[tuple[Artist, str]]) -> None:
    """A legend to the right of the plot, where it hides nothing."""
    box = ax.legend(
        [handle for handle, _ in entries],
        # Labels are set afterwards, since older versions drop one that starts with "_".
        [" "] * len(entries),
        loc="upper left",
        bbox_to_anchor=(1.01, 1),
        borderaxespad=0,
        frameon=False,
        fontsize="small",
        handlelength=1.4,
        labelspacing=0.35,
    )
    for text, (_, label) in zip(box.get_texts(), entries, strict=True):
        text.set(text=label, **LITERAL)
    make_legible(box)
