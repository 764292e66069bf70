"""Marks that several plots share: forks, and the outcomes' legend."""

from collections.abc import Mapping

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from fpa_bayes.analysis.findings import Findings
from fpa_bayes.reporting.outcomes import INK, RARE_COLOUR, outcome_names
from fpa_bayes.reporting.plots.axes import LITERAL, Style
from fpa_bayes.reporting.text import quoted, span

# As shares of the plot's width: about a character of a label, and the least gap between two.
_CHARACTER, _GAP = 0.0145, 0.02


def mark_forks(ax: Axes, found: Findings) -> None:
    """Shade each fork's tokens, and name the largest ones as far as there is room."""
    start, length = found.positions[0], found.ends[-1] - found.positions[0]
    if found.forks.empty:
        return
    firsts, lasts = found.forks[["span_start", "span_end"]].to_numpy().T
    middles, upright = (firsts + lasts) / 2, ax.get_xaxis_transform()
    shade: Style = {"color": INK, "alpha": 0.1, "lw": 0.8, "zorder": 0.5, "gid": "forks"}
    spans = list(zip(firsts - 0.5, lasts - firsts + 1, strict=True))
    ax.broken_barh(spans, (0, 1), transform=upright, **shade)
    ax.plot(middles, [1.02] * len(spans), "v", color=INK, ms=4, transform=upright, clip_on=False)

    taken: list[tuple[float, float]] = []
    for first, last, middle, text in zip(firsts, lasts, middles, found.forks["text"], strict=True):
        label = f"{span(first, last)} {quoted(text, 16)}".strip()
        width = _CHARACTER * len(label)
        left = min(max((middle + 0.5 - start) / length - width / 2, 0), 1 - width)
        if all(left > high + _GAP or left + width < low - _GAP for low, high in taken):
            taken.append((left, left + width))
            where: Style = {"transform": ax.transAxes, "ha": "center", "va": "bottom"}
            ax.text(left + width / 2, 1.05, label, fontsize="small", **where, **LITERAL)


def outcome_entries(found: Findings, colours: Mapping[str, str]) -> list[tuple[Artist, str]]:
    """A legend entry for each outcome in `colours`, and one for all the rare ones."""
    names = outcome_names(found.data)
    entries: list[tuple[Artist, str]] = [
        (Patch(color=colour), names[label])
        for label, colour in colours.items()
        if colour != RARE_COLOUR
    ]
    if rare := len(colours) - len(entries):
        entries.append((Patch(color=RARE_COLOUR), f"{rare} rarer"))
    return entries
