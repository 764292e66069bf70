"""Numbers and other people's text, as they are shown."""

import math
import re

from fpa_bayes.errors import printable

_SYMBOLS = str.maketrans({"\n": "↵", "\u2028": "↵", "\u2029": "↵", "\t": "⇥"})


def visible(text: object, longest: int | None = None) -> str:
    """`text` on one line, with control codes spelled out, and cut to `longest` characters."""
    line = printable(text).translate(_SYMBOLS)
    return line if longest is None or len(line) <= longest else f"{line[: longest - 1]}…"


def quoted(token: str, longest: int = 40) -> str:
    """A token in quotes, which show its spaces. One known only by its id stays `#8187`."""
    if not token or re.fullmatch(r"#\d+", token):
        return token
    return f"“{visible(token, longest)}”"


def percent(share: float) -> str:
    """A whole percentage that never rounds to a certainty."""
    if math.isnan(share):
        return "–"
    return "<1%" if share < 0.005 else ">99%" if share > 0.995 else f"{share:.0%}"


def percent_between(share: float, low: float, high: float) -> str:
    """With its interval, unless all of that lies under 1% or over 99%."""
    is_extreme = high < 0.005 or low > 0.995
    return percent(share) + ("" if is_extreme else f" ({100 * low:.0f}–{high:.0%})")


def decimal(value: float, digits: int = 2) -> str:
    return "–" if math.isnan(value) else f"{value:.{digits}f}"


def with_interval(value: float, low: float, high: float, digits: int = 2) -> str:
    return f"{value:.{digits}f} ({low:.{digits}f}–{high:.{digits}f})"


def level_name(level: float) -> str:
    return f"{100 * level:g}%"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def span(first: int, last: int) -> str:
    return str(first) if first == last else f"{first}–{last}"
