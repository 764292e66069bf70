"""Numbers and other people's text, as they are shown."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from fpa_bayes.analysis.forks.branches import REST_NAME
from fpa_bayes.errors import printable

type TableRow = Mapping[Any, Any]
type ColumnWriters = dict[str, Callable[[TableRow], object]]  # by heading, what to write of a row

NAMELESS = r"#\d+"  # how the data name a token that is known only by its id
WORST_CASE = "; worst case "
WORST_CASE_IS = "A worst case is the interval that holds whatever the unknown outcomes were."

_SYMBOLS = str.maketrans({"\n": "↵", "\u2028": "↵", "\u2029": "↵", "\t": "⇥"})


def visible(text: object, longest: int | None = None) -> str:
    """`text` on one line, with control codes spelled out, and cut to `longest` characters."""
    line = printable(text).translate(_SYMBOLS)
    return line if longest is None or len(line) <= longest else f"{line[: longest - 1]}…"


def quoted(token: str, longest: int | None = 40) -> str:
    """A token in quotes, which show its spaces. One known only by its id is said to be."""
    if not token or token == REST_NAME:
        return token
    if re.fullmatch(NAMELESS, token):
        return f"token id {token[1:]}"
    return f"“{visible(token, longest)}”"


def abridged(text: str, longest: int = 480) -> str:
    """The start and the end of a long text."""
    half = longest // 2
    return text if len(text) <= longest + 10 else f"{text[:half]} […] {text[-half:]}"


def in_chunks(text: str, longest: int = 8000) -> list[str]:
    """Parts that a browser can lay out one by one. Each ends at a line's end, if it has one."""
    chunks, start = [], 0
    while start < len(text):
        stop = start + longest
        stop = stop if stop >= len(text) else text.rfind("\n", start, stop) + 1 or stop
        chunks.append(text[start:stop])
        start = stop
    return chunks


def told_apart(texts: Sequence[str], longest: int) -> list[str]:
    """The texts cut to about `longest` characters, each keeping the place where it differs."""
    lines = [visible(text) for text in texts]
    ordered, short = sorted(lines), []
    for line in lines:
        at = ordered.index(line)
        others = ordered[max(at - 1, 0) : at] + ordered[at + 1 : at + 2]
        shared = max((_shared_start(line, other) for other in others), default=0)
        if len(line) > longest and shared > longest // 2:
            opening = longest // 3
            start = max(line.rfind(" ", 0, shared) + 1, shared - longest // 4)
            start = min(start, len(line) - (longest - opening - 1))
            line = f"{line[:opening]}…{line[start:]}"
        short.append(visible(line, longest))
    return [
        f"{name} ({short[: k + 1].count(name)})" if short.count(name) > 1 else name
        for k, name in enumerate(short)
    ]


def _shared_start(a: str, b: str) -> int:
    shortest = min(len(a), len(b))
    return next((k for k in range(shortest) if a[k] != b[k]), shortest)


def percent(share: float) -> str:
    """A whole percentage that never rounds to a certainty."""
    if math.isnan(share):
        return "–"
    return "<1%" if share < 0.005 else ">99%" if share > 0.995 else f"{share:.0%}"


def token_chance(branch: TableRow) -> str:
    return "forced" if branch["is_forced"] else percent(branch["token_prob"])


def widens(low: Any, high: Any, *worst: Any, digits: int) -> bool:
    """Whether there is a `worst` case that moves an end by as much as it is rounded to."""
    return bool(worst and np.any(np.fmax(low - worst[0], worst[1] - high) >= 10**-digits))


def worst_of(row: TableRow, low: str, high: str) -> list[float]:
    """The worst case of the interval in these columns, if the row has one."""
    return [row[name] for name in (f"worst_{low}", f"worst_{high}") if name in row]


def table_widens(table: Any, digits: int) -> bool:
    """Whether a worst case `widens` the interval `low` to `high` anywhere in a table."""
    return widens(table["low"], table["high"], *worst_of(table, "low", "high"), digits=digits)


def percent_interval(low: float, high: float) -> str:
    return f"{100 * low:.0f}–{high:.0%}"


def percent_between(share: float, low: float, high: float, *worst: float) -> str:
    """With its interval and any worst case, unless all of that lies under 1% or over 99%."""
    ranges = [(low, high), worst][: 1 + widens(low, high, *worst, digits=2)]
    if ranges[-1][1] < 0.005 or low > 0.995 or math.isnan(low):
        return percent(share)
    return f"{percent(share)} ({WORST_CASE.join(percent_interval(*ends) for ends in ranges)})"


def decimal(value: float, digits: int = 2, signed: bool = False) -> str:
    if math.isnan(value):
        return "–"
    # A figure that rounds to 0 keeps its sign, so that an interval which holds 0 shows it.
    value = round(value, digits + 6) or 0.0
    return f"{value:{'+' if signed and value else ''},.{digits}f}".replace("-", "−")


def interval(
    low: float, high: float, digits: int = 2, signed: bool = False, worst: Sequence[float] = ()
) -> str:
    ends = (decimal(end, digits, signed) for end in (low, high))
    own = (" to " if signed or low < 0 else "–").join(ends)
    if widens(low, high, *worst, digits=digits):
        return own + WORST_CASE + interval(worst[0], worst[1], digits, signed)
    return own


def with_interval(
    value: float,
    low: float,
    high: float,
    digits: int = 2,
    signed: bool = False,
    worst: Sequence[float] = (),
) -> str:
    if math.isnan(value):
        return "–"
    return f"{decimal(value, digits, signed)} ({interval(low, high, digits, signed, worst)})"


def capital(sentence: str) -> str:
    return sentence[:1].upper() + sentence[1:]


def level_name(level: float) -> str:
    return f"{100 * level:g}%"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def span(first: int, last: int) -> str:
    return str(first) if first == last else f"{first}–{last}"


def with_and(items: list[str]) -> str:
    """Such as "a, b and c"."""
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))
