"""A question's paths in one plot, and what its page draws in the same way."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from fpa_bayes.analysis.groups.fan import Fan, Line, Path, Sheaf
from fpa_bayes.errors import FpaError
from fpa_bayes.reporting.fonts import make_legible
from fpa_bayes.reporting.outcomes import INK, PALETTE, RARE_COLOUR, Look, looks
from fpa_bayes.reporting.plots.axes import LITERAL, WIDTH, Style, legend
from fpa_bayes.reporting.scale import Scale
from fpa_bayes.reporting.text import capital, counted, level_name, visible

PANEL_HEIGHT = 3.3
# Ends that are nearer than these shares of the axes have one label.
_APART = (0.09, 0.06)
_MOST_NUMBERS, _MOST_LABELLED = 2, 12


class FanLook:
    """The colours, limits and labels of a fan, which are the same under every condition."""

    def __init__(self, fan: Fan) -> None:
        self.fan, self.scale = fan, Scale.of(fan.first)
        self.outcomes: dict[str, Look] = {}
        for path in reversed(fan.paths):
            self.outcomes |= looks(path.found)
        if any(path.found.outcomes != fan.first.outcomes for path in fan.paths):
            # Two conditions may each have given its own outcome the same colour.
            free = [
                c for c in PALETTE if c not in {each.colour for each in looks(fan.first).values()}
            ]
            for label, look in self.outcomes.items():
                if label not in fan.first.outcomes and look.colour in PALETTE:
                    self.outcomes[label] = replace(
                        look, colour=free.pop(0) if free else RARE_COLOUR
                    )
        self.left = min(int(path.found.positions[0]) for path in fan.paths)
        self.right = max(int(path.found.ends[-1]) for path in fan.paths)
        limits = [Scale.of(path.found).line_limits for path in fan.paths]
        ends = [path.own_outcome for path in fan.paths if isinstance(path.own_outcome, int | float)]
        self.low, self.high = (
            float(min(np.min(limits), *ends, np.inf)),
            float(max(np.max(limits), *ends, -np.inf)),
        )

    def colour(self, paths: Sequence[Path]) -> str:
        """That of the outcome in which a path ends. What several share is drawn in ink."""
        if len(paths) > 1:
            return INK
        look = self.outcomes.get(paths[0].ending)
        return look.colour if look else RARE_COLOUR

    def band_alpha(self, sheaf: Sheaf, line: Line) -> float:
        return min(0.18, 0.4 * (len(line.paths) / len(sheaf.paths)) ** 0.8)

    def width(self, sheaf: Sheaf, line: Line) -> float:
        thinnest = 1.4 if len(sheaf.paths) <= _MOST_LABELLED else 0.9
        return thinnest + 1.6 * np.sqrt((len(line.paths) - 1) / len(sheaf.paths))

    def axis(self, outcome: str) -> str:
        return capital(self.scale.followed(outcome).removeprefix("the ")) + self.scale.in_unit

    def end_labels(self, sheaf: Sheaf, outcome: str) -> list[tuple[float, float, str]]:
        """Where to write which paths end there. Many paths have no room for it."""
        near = _APART * np.array([self.right - self.left, self.high - self.low])
        groups: defaultdict[tuple[float, float], list[int]] = defaultdict(list)
        paths = sheaf.having(outcome)[: _MOST_LABELLED * (len(sheaf.paths) <= _MOST_LABELLED)]
        for end, number in sorted(((*sheaf.end_of(p, outcome)[:, 1],), p.number) for p in paths)[
            ::-1
        ]:
            place = next((at for at in groups if (np.abs(np.subtract(at, end)) < near).all()), end)
            groups[place].append(number)
        return [
            (
                *at,
                " ".join(f"#{number}" for number in sorted(each))
                if len(each) <= _MOST_NUMBERS
                else counted(len(each), "path"),
            )
            for at, each in groups.items()
        ]

    def endings(self) -> list[tuple[str, str]]:
        """Each colour of a path, and what it means."""
        if not self.scale.outcomes_in_legend:
            return [(self.colour(self.fan.paths[:1]), "one path")]
        ends = {path.ending for path in self.fan.paths}
        verb = "ends in" if all(p.own_outcome is not None for p in self.fan.paths) else "heads for"
        shown = [look for label, look in self.outcomes.items() if label in ends]
        entries = [(look.colour, f"{verb} {look.legend}") for look in shown if not look.is_rare]
        is_whole = len(entries) == len(ends)
        return entries + [(RARE_COLOUR, f"{verb} something else")] * (not is_whole)


def plot_fan(fan: Fan, ax: Axes | None, outcomes: Sequence[str] | None, forks: bool) -> Axes:
    if outcomes and len(outcomes) > 1:
        raise FpaError("a plot of several paths follows one outcome; name only one")
    outcome = fan.followed(outcomes[0] if outcomes else None)
    if ax is None:
        import matplotlib.pyplot as plt

        size = (WIDTH, PANEL_HEIGHT * len(fan.sheaves))
        return draw_fan(plt.figure(figsize=size, layout="constrained"), fan, outcome, forks)
    if len(fan.sheaves) > 1:
        raise FpaError(
            "each condition needs axes of its own; leave out `ax`, or give one condition"
        )
    _draw_sheaf(ax, FanLook(fan), fan.sheaves[0], outcome, forks)
    return ax


def draw_fan(figure: Figure, fan: Fan, outcome: str, forks: bool = True) -> Axes:
    """A panel for each condition, of which the first is returned."""
    axes, look = figure.subplots(len(fan.sheaves), sharex=True, squeeze=False)[:, 0], FanLook(fan)
    for ax, sheaf in zip(axes, fan.sheaves, strict=True):
        _draw_sheaf(ax, look, sheaf, outcome, forks)
        ax.label_outer()
    return axes[0]


def _draw_sheaf(ax: Axes, look: FanLook, sheaf: Sheaf, outcome: str, forks: bool) -> None:
    for line in sheaf.lines(outcome):
        (x, mean, low, high), colour = line.points, look.colour(line.paths)
        gid = " ".join(str(path.number) for path in line.paths)
        ax.fill_between(x, low, high, color=colour, alpha=look.band_alpha(sheaf, line), lw=0)
        ax.plot(x, mean, color=colour, lw=look.width(sheaf, line), gid=f"mean {gid}", zorder=3)
    for path in sheaf.having(outcome):
        end: Style = {"color": look.colour([path]), "lw": 0.8, "ms": 4, "markevery": [1]}
        ax.plot(*sheaf.end_of(path, outcome), ":o", clip_on=False, gid=f"end {path.number}", **end)
    for x, y, text in look.end_labels(sheaf, outcome):
        beside: Style = {"textcoords": "offset points", "va": "center", "fontsize": "x-small"}
        ax.annotate(text, (x, y), (5, 0), **beside)
    diamond: Style = {"marker": "D", "ms": 4, "mfc": "white", "lw": 0, "zorder": 4}
    for mark in (marks := sheaf.forks(outcome) if forks else []):
        ax.plot(*mark.points[:2].mean(1), color=look.colour(mark.paths), gid="fork", **diamond)

    keys: list[tuple[Artist, str]] = [(Line2D([], [], color=c), text) for c, text in look.endings()]
    if (start := sheaf.start) and outcome in start.outcomes:
        x, mean, low, high = sheaf.paths[0].estimates(outcome)[:, 0]
        ax.vlines(x, low, high, color=INK, lw=2.5, zorder=5, clip_on=False, gid="start")
        dot = ax.plot(x, mean, "o", color=INK, ms=6, zorder=5, clip_on=False)[0]
        keys.append((dot, f"start: {look.scale.estimate(mean, low, high)}"))
    if any(len(path.shared) > 1 for path in sheaf.paths):
        keys.append((Line2D([], [], color=INK, lw=2), "shared by paths"))
    keys.append(
        (Patch(color=INK, alpha=0.16, lw=0), f"{level_name(look.fan.first.level)} interval")
    )
    keys += [(Line2D([], [], color=INK, **diamond), "fork")] * bool(marks)
    legend(ax, keys)

    margin = (look.right - look.left) * np.array([-0.015, 0.09])
    ax.set(xlim=np.add(margin, [look.left, look.right]), ylim=(look.low, look.high))
    ax.set_xlabel(look.fan.first.axis_name)
    make_legible(ax.set_ylabel(look.axis(outcome), **LITERAL))
    make_legible(ax.set_title(visible(sheaf.condition), loc="left", fontsize="medium", **LITERAL))
    ax.xaxis.set_major_locator(MaxNLocator(8, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    ax.spines[["top", "right"]].set_visible(False)
