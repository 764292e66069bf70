"""What the plots share: their size, their frame, steps along the response, and literal text."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from fpa_bayes.analysis.findings import Findings
from fpa_bayes.data.response import unit_of

type Style = dict[str, Any]

WIDTH = 7.5
# Without these, matplotlib reads "$…$" in a token as mathematics.
LITERAL: Style = {"parse_math": False, "usetex": False}


def axes_or_new(ax: Axes | None, height: float) -> Axes:
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(figsize=(WIDTH, height), layout="constrained")[1]
    return ax


def edges(found: Findings) -> np.ndarray:
    """A position's value is held over its tokens, so that a jump is vertical and follows them."""
    return np.append(found.positions, found.ends[-1]) - 0.5


def held(values: Any) -> np.ndarray:
    """`values` with the last one again, to draw as steps between `edges`."""
    values = np.asarray(values)
    return np.concatenate([values, values[-1:]])


def frame(ax: Axes, found: Findings, ylabel: str) -> None:
    """The response's tokens along x."""
    ax.set(
        xlim=edges(found)[[0, -1]],
        xlabel=f"Position in the response ({unit_of(found.data)}s)",
        ylabel=ylabel,
    )
    ax.xaxis.set_major_locator(MaxNLocator(8, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    ax.spines[["top", "right"]].set_visible(False)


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
