"""The findings in a terminal."""

import io
import sys
import textwrap
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from fpa_bayes.analysis.comparison import Analysis
from fpa_bayes.reporting import prose
from fpa_bayes.reporting.index import Entry, index_listing
from fpa_bayes.reporting.listings import (
    Listing,
    alternative_listing,
    fork_listing,
    score_listing,
    segment_listing,
)
from fpa_bayes.reporting.text import counted, visible

_WIDEST = 100
_MOST_ROWS = 12
_MOST_SEGMENTS = 40
_MOST_ALTERNATIVES = 5


def print_analysis(analysis: Analysis) -> None:
    screen, found = _Screen(), analysis.main
    if question := found.data.attrs.get("question"):
        screen.console.print()
        screen.say(visible(" ".join(str(question).split()), 300))
    screen.heading(prose.headline(found))
    screen.say(*prose.explanation(found))
    if len(found.forks):
        screen.heading(f"Forks, by the {visible(found.model)} model")
        screen.table(fork_listing(found, _MOST_ROWS), "forks.csv")
    if len(found.alternatives):
        screen.heading("Alternative tokens, by their effect on the answer")
        screen.table(alternative_listing(found, _MOST_ALTERNATIVES), "alternatives.csv")
    if analysis.tuned is not None:
        screen.heading("Segments")
        screen.say(prose.tuning(analysis.tuned))
        screen.table(segment_listing(analysis.tuned, _MOST_SEGMENTS), "report.html")
    screen.heading("Accuracy")
    if analysis.scores:
        screen.table(score_listing(analysis))
    screen.say(prose.accuracy(analysis), *analysis.notes)

    troubles = found.checks[found.checks["verdict"] != "pass"]
    screen.heading(f"Checks: {len(found.checks) - len(troubles)} of {len(found.checks)} passed")
    for check in troubles.to_dict("records"):
        # The advice of a failed check has been given as a note.
        failed = check["verdict"] == "fail"
        screen.say(f"{check['name']}: {'FAILED' if failed else 'warning. ' + check['advice']}")


def print_index(entries: Sequence[Entry]) -> None:
    screen, forking = _Screen(), sum(entry.forks > 0 for entry in entries)
    screen.heading(f"Found a fork in {forking:,} of {counted(len(entries), 'question')}")
    screen.table(index_listing(entries, _MOST_ROWS), "index.html")


def print_files(folder: Path, names: Sequence[str]) -> None:
    """The first of `names` is the page to open."""
    screen = _Screen()
    screen.console.print()
    screen.say(f"Wrote {', '.join(names[:-1])} and {names[-1]}.")
    screen.console.print(Text(f"Open {visible(str(folder / names[0]))}", "bold"), soft_wrap=True)


class _Screen:
    """Standard output, where nothing is read as markup."""

    def __init__(self) -> None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="replace")
        self.console = Console(markup=False, emoji=False, highlight=False)
        self.console.width = min(self.console.width, _WIDEST)

    def heading(self, text: str) -> None:
        self.console.print()
        self.console.print(Text(text, "bold"))

    def say(self, *paragraphs: str) -> None:
        for paragraph in paragraphs:
            lines = textwrap.fill(paragraph, self.console.width, break_on_hyphens=False)
            self.console.print(lines, soft_wrap=True)

    def table(self, listing: Listing, rest_in: str = "") -> None:
        columns = [Column(Text(name), overflow="fold") for name in listing.header]
        table = Table(*columns, box=None, header_style="dim", pad_edge=False)
        for row in listing.rows:
            table.add_row(*map(Text, row))
        self.console.print(table)
        if listing.left_out:
            self.say(f"… and {listing.left_out:,} more in {rest_in}")
