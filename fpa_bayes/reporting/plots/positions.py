"""One number for each position: the probability of a fork, or what was spent."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter

from fpa_bayes.analysis.findings import Findings
from fpa_bayes.data.schema import base_slots
from fpa_bayes.reporting.outcomes import INK
from fpa_bayes.reporting.plots.axes import axes_or_new, edges, frame, legend
from fpa_bayes.reporting.plots.marks import mark_forks

# No outcome has these colours.
_BASE_COLOUR, _ALTERNATIVE_COLOUR = "#a9b4c2", "#2f3b4c"


def plot_forks(
    fit: xr.DataTree,
    *,
    ax: Axes | None = None,
    min_size: float | None = None,
    min_probability: float | None = None,
) -> Axes:
    """Draw the probability, at each position, that the curve jumps by more than `min_size`.

    Parameters
    ----------
    fit, ax, min_size, min_probability
        As in `plot`. A dotted line marks `min_probability`.

    Returns
    -------
    Axes

    Examples
    --------
    >>> fpa.plot_forks(fpa.fit(fpa.simulate(positions=20)[0]))
    """
    found = Findings.of(fit, None, min_size, min_probability)
    ax = axes_or_new(ax, 2.1)
    draw_fork_probability(ax, found)
    mark_forks(ax, found)
    return ax


def draw_fork_probability(ax: Axes, found: Findings) -> None:
    chance = found.curve["fork_probability"].fillna(0)
    # The outline keeps a single token visible on a long path.
    ax.stairs(chance, edges(found), fill=True, facecolor=INK, edgecolor=INK, lw=0.5)
    ax.axhline(found.min_probability, color=INK, lw=0.6, ls=":")
    frame(ax, found, f"P(jump > {found.min_size:g})")
    ax.set(ylim=(0, 1.02), yticks=[0, 0.5, 1])


def plot_tokens(fit: xr.DataTree, *, ax: Axes | None = None) -> Axes:
    """Draw where the generated tokens went or, if lengths are unknown, where the rollouts did.

    Parameters
    ----------
    fit, ax
        As in `plot`.

    Returns
    -------
    Axes

    Examples
    --------
    >>> fpa.plot_tokens(fpa.fit(fpa.simulate(positions=20)[0]))
    """
    found = Findings.of(fit)
    spent, unit = found.data["generated_tokens"].to_numpy(), "Generated tokens"
    if not spent.any():
        spent, unit = found.data["counts"].to_numpy().sum(-1), "Rollouts"
    base, total = spent[np.arange(len(spent)), base_slots(found.data)], spent.sum(1)
    ax, x = axes_or_new(ax, 2.4), edges(found)
    ax.stairs(total, x, baseline=base, fill=True, color=_ALTERNATIVE_COLOUR, gid="total")
    ax.stairs(base, x, fill=True, color=_BASE_COLOUR, gid="base")
    frame(ax, found, unit)
    ax.yaxis.set_major_formatter(EngFormatter(sep=""))
    alternatives = Patch(color=_ALTERNATIVE_COLOUR), f"alternatives: {(total - base).sum():,.0f}"
    legend(ax, [alternatives, (Patch(color=_BASE_COLOUR), f"base token: {base.sum():,.0f}")])
    mark_forks(ax, found)
    return ax
