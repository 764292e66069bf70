"""The findings in a terminal."""

import io
import sys
import textwrap

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from fpa_bayes.analysis.comparison import Analysis
from fpa_bayes.errors import FpaError, printable
from fpa_bayes.pipeline.analysing import Results, listed
from fpa_bayes.reporting import prose
from fpa_bayes.reporting.folder import QUESTION_FILES
from fpa_bayes.reporting.index import INDEX_FILES, index_headline, index_listing
from fpa_bayes.reporting.listings import (
    Listing,
    alternative_listing,
    fork_listing,
    score_listing,
    segment_listing,
)
from fpa_bayes.reporting.text import visible

FITTING = "A model's first fit compiles it, which can take a minute."
_WIDEST = 100
_MOST_ROWS = 12
_MOST_SEGMENTS = 40
_MOST_ALTERNATIVES = 5


def print_results(results: Results) -> None:
    """Questions that could not be fitted are an error, after the results of the others."""
    screen = _Screen()
    if results.analysis:
        _print_analysis(screen, results.analysis)
    else:
        screen.heading(index_headline(results.entries))
        screen.table(index_listing(results.entries, _MOST_ROWS), "index.html")
    *names, last = (
        QUESTION_FILES if results.analysis else (*INDEX_FILES, "a folder for each question")
    )
    screen.console.print()
    screen.say(f"Wrote {', '.join(names)} and {last}.")
    screen.console.print(Text(f"Open {visible(results.page)}", "bold"), soft_wrap=True)
    if failed := len(results.failures):
        total = failed + len(results.entries)
        raise FpaError(f"{failed} of {total} could not be fitted:{listed(results.failures)}")


def _print_analysis(screen: "_Screen", analysis: Analysis) -> None:
    found = analysis.main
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


class _Screen:
    """Standard output, where nothing is read as markup."""

    def __init__(self) -> None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="replace")
        self.console = Console(markup=False, emoji=False, highlight=False)
        self.console.width = min(self.console.width, _WIDEST)

    def heading(self, text: str) -> None:
        self.console.print()
        self.console.print(Text(printable(text), "bold"))

    def say(self, *paragraphs: str) -> None:
        for paragraph in paragraphs:
            lines = textwrap.fill(printable(paragraph), self.console.width, break_on_hyphens=False)
            self.console.print(lines, soft_wrap=True)

    def table(self, listing: Listing, rest_in: str | None = None) -> None:
        columns = [Column(Text(name), overflow="fold") for name in listing.header]
        table = Table(*columns, box=None, header_style="dim", pad_edge=False)
        for row in listing.rows:
            table.add_row(*(Text(printable(cell)) for cell in row))
        self.console.print(table)
        if listing.left_out:
            self.say(f"… and {listing.left_out:,} more in {rest_in}")
