"""Marks that several plots share: forks, and the outcomes' legend."""

from collections.abc import Iterable
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.patches import Patch
from rich.cells import cell_len

from fpa_bayes.analysis.curve import Curve
from fpa_bayes.analysis.findings import Findings
from fpa_bayes.analysis.kinds.labels import NOT_FORKS
from fpa_bayes.data.non_answers import NON_ANSWERS
from fpa_bayes.reporting import prose
from fpa_bayes.reporting.fonts import legible, make_legible
from fpa_bayes.reporting.outcomes import INK, RARE_COLOUR, Look
from fpa_bayes.reporting.plots.axes import LITERAL, Style
from fpa_bayes.reporting.scale import Scale
from fpa_bayes.reporting.text import TableRow, quoted, span

# As shares of the plot's width: about a character of a label, and the least gap between two.
_CHARACTER, _GAP = 0.0145, 0.02
_GLOSSES = {label: each.gloss for label, each in NON_ANSWERS.items()}


def mark_forks(ax: Axes, found: Findings) -> None:
    """Shade each fork's tokens, and name the largest ones as far as there is room."""
    start, end = ax.get_xlim()
    if found.forks.empty:
        return
    firsts, lasts = found.forks[["span_start", "span_end"]].to_numpy().T
    middles, upright = (firsts + lasts) / 2, ax.get_xaxis_transform()
    shade: Style = {"color": INK, "alpha": 0.1, "lw": 0.8, "zorder": 0.5, "gid": "forks"}
    spans = list(zip(firsts - 0.5, lasts - firsts + 1, strict=True))
    ax.broken_barh(spans, (0, 1), transform=upright, **shade)
    ax.plot(middles, [1.02] * len(spans), "v", color=INK, ms=4, transform=upright, clip_on=False)

    taken: list[tuple[float, float]] = []
    for fork, middle in zip(found.forks.to_dict("records"), middles, strict=True):
        label = fork_label(found, fork)
        width = _CHARACTER * cell_len(legible(label)[0])
        left = min(max((middle - start) / (end - start) - width / 2, 0), 1 - width)
        if all(left > high + _GAP or left + width < low - _GAP for low, high in taken):
            taken.append((left, left + width))
            where: Style = {"transform": ax.transAxes, "ha": "center", "va": "bottom"}
            make_legible(ax.text(left + width / 2, 1.05, label, size="small", **where, **LITERAL))


def shade_worst_case(ax: Axes, x: Any, low: Any, high: Any, colour: str, name: str) -> None:
    ax.fill_between(x, low, high, gid=f"worst {name}", **_faint(colour))


def worst_case_entry() -> tuple[Artist, str]:
    return Patch(**_faint(INK)), "worst case"


def _faint(colour: str) -> Style:
    colours = {"facecolor": to_rgba(colour, 0.07), "edgecolor": to_rgba(colour, 0.6)}
    return colours | {"lw": 0.6, "linestyle": (0, (3, 2))}


def fork_label(found: Findings, fork: TableRow) -> str:
    where = span(fork["span_start"], fork["span_end"])
    if not found.unit.is_token:
        where = prose.place(found, fork)
    what = f"({fork['kind']})" if fork["kind"] in NOT_FORKS else quoted(fork["text"], 16)
    return f"{where} {what}".strip()


def outcome_entries(found: Curve, shown: Iterable[Look]) -> list[tuple[Artist, str]]:
    """A legend entry for each outcome, and one for all the rare ones."""
    shown = list(shown) if Scale.of(found).outcomes_in_legend else []
    entries: list[tuple[Artist, str]] = [
        (Patch(color=look.colour), _GLOSSES.get(look.label, look.legend))
        for look in shown
        if not look.is_rare
    ]
    if rare := len(shown) - len(entries):
        entries.append((Patch(color=RARE_COLOUR), f"{rare} rarer"))
    return entries
