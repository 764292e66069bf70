"""The findings in a terminal."""

import io
import sys
import textwrap

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from fpa_bayes.analysis.comparison import Analysis
from fpa_bayes.data.schema import NOT_ANSWERS
from fpa_bayes.errors import FpaError, printable
from fpa_bayes.pipeline.analysing import Results, listed
from fpa_bayes.reporting import listings, prose
from fpa_bayes.reporting.index import index_listing
from fpa_bayes.reporting.text import visible

FITTING = "A model's first fit compiles it, which can take a minute."
_WIDEST = 100
_MOST_ROWS = 12
_MOST_SEGMENTS = 40
_MOST_RANKED = 5
_LONGEST_TEXT = 40


def print_results(results: Results) -> None:
    """Questions that could not be fitted are an error, after the results of the others."""
    screen = _Screen()
    if results.analysis:
        _print_analysis(screen, results.analysis)
    else:
        screen.tables(index_listing(results.entries, _MOST_ROWS))
    *names, last = results.files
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
    if not found.coverage.is_whole:
        screen.say(found.coverage.sentence)
    screen.say(*prose.explanation(found))
    shown = (
        listings.fork_listing(found, _MOST_ROWS, _LONGEST_TEXT),
        listings.edit_listing(found, _MOST_ROWS, _LONGEST_TEXT),
        listings.sentence_listing(analysis, _MOST_RANKED, _LONGEST_TEXT),
        listings.alternative_listing(found, _MOST_RANKED),
        analysis.tuned and listings.segment_listing(analysis.tuned, _MOST_SEGMENTS),
    )
    named = [cell for each in shown if each for row in each.rows for cell in row]
    screen.tables(*shown)
    if any(label in cell for cell in named for label in NOT_ANSWERS):
        screen.heading("Labels")
        screen.say(prose.glossary(found))
    scores = listings.score_listing(analysis)
    if not scores.rows:
        screen.heading(scores.title)
        screen.say(scores.caption)
    screen.tables(scores)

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

    def tables(self, *shown: listings.Listing | None) -> None:
        for listing in shown:
            if listing and listing.rows:
                self.heading(listing.title)
                self.say(listing.caption)
                columns = [
                    Column(Text(printable(name)), overflow="fold") for name in listing.header
                ]
                table = Table(*columns, box=None, header_style="dim", pad_edge=False)
                for row in listing.rows:
                    table.add_row(*(Text(printable(cell)) for cell in row))
                self.console.print(table)
                self.say(*filter(None, [listing.rest]))
