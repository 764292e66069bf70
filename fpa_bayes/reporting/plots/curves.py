"""The outcome curve, as bands or as stacked areas."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from fpa_bayes.analysis.comparison import Analysis
from fpa_bayes.analysis.findings import Findings
from fpa_bayes.analysis.groups.fan import Fan
from fpa_bayes.analysis.scoring import Reference
from fpa_bayes.data.non_answers import UNKNOWN
from fpa_bayes.errors import FpaError, require_choice
from fpa_bayes.inference.result import fits_of
from fpa_bayes.reporting.outcomes import INK, looks
from fpa_bayes.reporting.plots.axes import Style, axes_or_new, corners, edges, frame, held, legend
from fpa_bayes.reporting.plots.fans import plot_fan
from fpa_bayes.reporting.plots.marks import (
    mark_forks,
    outcome_entries,
    shade_worst_case,
    worst_case_entry,
)
from fpa_bayes.reporting.scale import Scale
from fpa_bayes.reporting.text import level_name
from fpa_bayes.reporting.unknown import shows_worst_case

_BAND_ALPHA = 0.22
_MOST_VECTOR_POINTS = 2000


def plot(
    fit: xr.DataTree,
    *,
    ax: Axes | None = None,
    level: float | None = None,
    reference: Reference | None = None,
    outcomes: Sequence[str] | None = None,
    raw: bool = True,
    forks: bool = True,
    min_size: float | None = None,
    min_probability: float | None = None,
) -> Axes:
    """Draw the curve with its credible bands, the raw shares, the forks and any cuts.

    Parameters
    ----------
    fit : DataTree
        One question's result from `fit`. Several paths of a question are drawn as lines that fan
        out from their common start, for one outcome, with a panel for each condition.
    ax : Axes, optional
        Where to draw; by default on a new figure.
    level, min_size, min_probability : float
        As in `forks`.
    reference : Dataset or DataArray, optional
        Other rollouts, or a known curve, to add as thin lines.
    outcomes : list of str, optional
        Draw only these.
    raw, forks : bool
        Whether to draw the raw shares as dots, and to mark the forks.

    Returns
    -------
    Axes

    Examples
    --------
    >>> fpa.plot(fpa.fit(fpa.simulate(positions=20)[0]))
    """
    fits = fits_of(fit).map(lambda each: Findings.of(each, level, min_size, min_probability))
    if len(fits) > 1:
        if reference is not None:
            raise FpaError("a reference is of one path, so give plot that path's fit alone")
        return plot_fan(Fan.of(fits), ax, outcomes, forks)
    found = fits.first
    for outcome in outcomes or ():
        require_choice("outcome", outcome, found.outcomes)
    known = Analysis(found, reference=reference).reference_curve
    ax = axes_or_new(ax, 3.1)
    draw_curve(ax, found, known, outcomes, raw)
    if forks:
        mark_forks(ax, found)
    return ax


def draw_curve(
    ax: Axes,
    found: Findings,
    reference: xr.DataArray | None = None,
    outcomes: Sequence[str] | None = None,
    raw: bool = True,
) -> None:
    every, scale, x = looks(found), Scale.of(found, reference), corners(edges(found))
    shown, forced = [every[label] for label in outcomes or every], found.forced_curve
    is_doubtful = shows_worst_case(found)
    points = int((found.curve["rollouts"] > 0).sum())
    dots = {
        "ms": np.clip(30 / np.sqrt(points), 0.8, 3.5),
        "alpha": np.clip(9 / np.sqrt(points), 0.06, 0.55),
        "mew": 0,
        "rasterized": points > _MOST_VECTOR_POINTS,
    }
    for look in shown:
        label, colour = look.label, look.colour
        curve = found.curve.sel(outcome=label)
        is_rare = look.is_rare and not outcomes
        line: Style = {"lw": 0.6, "zorder": 1} if is_rare else {"lw": 1.3, "zorder": 3}
        ax.plot(x, held(curve["mean"]), color=colour, gid=f"mean {label}", **line)
        if is_rare:
            continue
        band: Style = {"color": colour, "alpha": _BAND_ALPHA, "lw": 0, "gid": f"band {label}"}
        ax.fill_between(x, held(curve["low"]), held(curve["high"]), **band)
        if is_doubtful and label not in UNKNOWN:
            ends = held(curve["worst_low"]), held(curve["worst_high"])
            shade_worst_case(ax, x, *ends, colour, label)
        if raw:
            ax.plot(found.positions, curve["raw"], "o", color=colour, gid=f"raw {label}", **dots)
        if found.as_read:
            dashed: Style = {"color": colour, "lw": 0.9, "ls": "--", "gid": f"as read {label}"}
            ax.plot(x, held(found.as_read.curve["mean"].sel(outcome=label)), **dashed)
        if forced is not None:
            known = forced.sel(outcome=label).dropna("position")
            dotted: Style = {"color": colour, "lw": 0.9, "ls": ":", "gid": f"forced {label}"}
            at = known["position"].to_numpy() - 0.5
            ax.step(at, known["mean"], where="post", **dotted)
            faint: Style = {"color": colour, "alpha": _BAND_ALPHA / 3, "lw": 0, "step": "post"}
            ax.fill_between(at, known["low"], known["high"], **faint)
        if reference is not None:
            truth = reference.sel(outcome=label).dropna("position")
            thin: Style = {"color": colour, "lw": 0.45, "alpha": 0.8, "gid": f"reference {label}"}
            ax.step(truth["position"], truth, where="mid", zorder=2.5, **thin)

    band_key = Patch(color=INK, alpha=_BAND_ALPHA, lw=0)
    keys: list[tuple[Artist, str]] = [
        (Line2D([], [], color=INK, lw=1.3), "posterior mean"),
        (band_key, f"{level_name(found.level)} interval"),
    ]
    if is_doubtful:
        keys.append(worst_case_entry())
    if found.as_read:
        keys[0] = keys[0][0], "corrected mean"
        keys.append((Line2D([], [], color=INK, lw=0.9, ls="--"), "curve as read"))
    if raw:
        keys.append((Line2D([], [], color=INK, marker="o", ms=3, mew=0, lw=0), scale.raw_name))
    if forced is not None:
        keys.append((Line2D([], [], color=INK, lw=0.9, ls=":"), "forced answer"))
    if reference is not None:
        keys.append((Line2D([], [], color=INK, lw=0.5), "reference"))
    if len(found.cuts):
        cut: Style = {"colors": INK, "lw": 0.7, "linestyles": "--", "alpha": 0.6, "gid": "cuts"}
        lines = ax.vlines(found.cuts - 0.5, 0, 1, transform=ax.get_xaxis_transform(), **cut)
        keys.append((lines, "PELT’s cut"))
    frame(ax, found, scale.label)
    ax.set_ylim(scale.line_limits)
    legend(ax, outcome_entries(found, shown) + keys)


def plot_stacked(
    fit: xr.DataTree,
    *,
    ax: Axes | None = None,
    raw: bool = False,
    forks: bool = True,
    min_size: float | None = None,
    min_probability: float | None = None,
) -> Axes:
    """Draw the curve as stacked areas, as the paper does.

    Parameters
    ----------
    fit, ax, forks, min_size, min_probability
        As in `plot`.
    raw : bool
        Stack the raw shares instead, each held until the next sampled position.

    Returns
    -------
    Axes

    Examples
    --------
    >>> fpa.plot_stacked(fpa.fit(fpa.simulate(positions=20)[0]))
    """
    found = Findings.of(fit, None, min_size, min_probability)
    found.require_labels("a number has no shares to stack; draw its mean with fpa.plot")
    ax, shown = axes_or_new(ax, 2.8), looks(found).values()
    curve = pd.DataFrame(found.curve["raw" if raw else "mean"].to_pandas()).ffill()
    # The rare outcomes share a colour, so they lie together, on top.
    colours = {look.label: look.colour for look in sorted(shown, key=lambda look: look.is_rare)}
    areas = curve[list(colours)].T.groupby(colours, sort=False).sum() * found.coverage.measured
    ax.stackplot(corners(edges(found)), held(areas.T).T, colors=areas.index, lw=0, alpha=0.9)
    frame(
        ax,
        found,
        "Share of rollouts" + ", as read" * found.is_corrected
        if raw
        else "Probability of the outcome",
    )
    ax.set_ylim(0, 1)
    legend(ax, outcome_entries(found, shown)[::-1])
    if forks:
        mark_forks(ax, found)
    return ax
