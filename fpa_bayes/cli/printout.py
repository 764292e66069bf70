"""The findings in a terminal."""

import io
import sys
import textwrap
from pathlib import Path

from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from fpa_bayes.analysis.comparison import Analysis
from fpa_bayes.analysis.groups.contrasts import Contrast
from fpa_bayes.analysis.groups.summary import Summary
from fpa_bayes.errors import FpaError, printable
from fpa_bayes.pipeline.analysing import Results, listed
from fpa_bayes.reporting import prose
from fpa_bayes.reporting.claim import Claim
from fpa_bayes.reporting.contrast import contrast_listings, partly_measured
from fpa_bayes.reporting.index import coefficient_listing, index_listing
from fpa_bayes.reporting.listings import Listing, edit_listing, top_listing
from fpa_bayes.reporting.scorer import on_scorer
from fpa_bayes.reporting.summary import summary_listings
from fpa_bayes.reporting.text import visible
from fpa_bayes.reporting.unknown import shows_worst_case

FITTING = "A model's first fit compiles it, which can take a minute."
_WIDEST = 100
_MOST_ROWS = 12
_MOST_RANKED = 5
_LONGEST_UNWRAPPED = 24
_NARROWEST_WRAPPED, _LONGEST_WORD, _GUTTER = 10, 16, 2


def print_results(results: Results) -> None:
    """Questions that could not be fitted are an error, after the results of the others."""
    screen = _Screen()
    _print_claim(screen, results.claim)
    if results.analysis:
        _print_analysis(screen, results.analysis)
    if index := results.index:
        screen.say(index.on_scorer)
        screen.tables(index_listing(index.entries, _MOST_ROWS))
        if index.summary:
            _print_summary(screen, index.summary)
        screen.tables(coefficient_listing(index))
        for title, pages in (("Paths together", index.fans), ("Contrasts", index.contrasts)):
            if told := [f"{name}: {sentence}" for name, (_, sentence) in pages.items()]:
                screen.heading(title)
                screen.say(
                    *told[:_MOST_ROWS], "… and more in index.html." * bool(told[_MOST_ROWS:])
                )
    *names, last = results.files
    screen.console.print()
    screen.say(f"Wrote {', '.join(names)} and {last}.")
    screen.point_to(results.page)
    if index and (failed := len(index.failures)):
        total = failed + len(index.entries)
        raise FpaError(f"{failed} of {total} could not be fitted:{listed(index.failures)}")


def print_summary(summary: Summary, page: Path | None) -> None:
    _print_claim(screen := _Screen(), Claim(summary.rates) if summary.rates else None)
    _print_summary(screen, summary)
    screen.point_to(page)


def print_contrast(contrast: Contrast | Claim, page: Path | None) -> None:
    screen = _Screen()
    screen.heading(contrast.headline)
    if isinstance(contrast, Claim):
        screen.say(" ".join(contrast.details), contrast.along, *contrast.rates.notes)
    else:
        screen.say(" ".join(contrast.details), *partly_measured(contrast))
        screen.tables(*contrast_listings(contrast, _MOST_RANKED, _LONGEST_UNWRAPPED))
    screen.point_to(page)


def _print_claim(screen: "_Screen", claim: Claim | None) -> None:
    if claim:
        screen.heading(claim.headline)
        screen.say(" ".join(claim.details), *claim.rates.notes)


def _print_summary(screen: "_Screen", summary: Summary) -> None:
    screen.tables(*summary_listings(summary))
    screen.say(*summary.notes)


def _print_analysis(screen: "_Screen", analysis: Analysis) -> None:
    found = analysis.main
    question = " ".join(str(found.data.attrs.get("question", "")).split())
    screen.console.print()
    screen.say(visible(question, 300), prose.terms(found))
    screen.heading(prose.headline(found))
    if not found.coverage.is_whole:
        screen.say(found.coverage.sentence)
    screen.say(
        *prose.brief_finding(found), prose.ending(found) if shows_worst_case(found) else None
    )
    screen.say(on_scorer(found))
    if found.top:
        screen.tables(top_listing(found))
    screen.tables(edit_listing(found))
    screen.console.print()
    screen.say(" ".join(prose.score(analysis)), *analysis.notes, prose.checks(found))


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

    def point_to(self, page: Path | None) -> None:
        self.console.print(Text(f"Open {visible(page)}", "bold"), soft_wrap=True)

    def say(self, *paragraphs: str | None) -> None:
        for paragraph in filter(None, paragraphs):
            lines = textwrap.fill(printable(paragraph), self.console.width, break_on_hyphens=False)
            self.console.print(lines, soft_wrap=True)

    def tables(self, *shown: Listing | None) -> None:
        for listing in shown:
            if listing and listing.rows:
                self.heading(listing.title)
                self.say(listing.caption)
                self.console.print(_table(listing, self.console.width), crop=False)
                self.say(listing.rest)


def _table(listing: Listing, room: int) -> Table:
    """Long texts wrap first, and then figures, at their spaces. Nothing is ever cut off."""
    header, *rows = ([printable(cell) for cell in row] for row in (listing.header, *listing.rows))
    columns = list(zip(header, *rows, strict=True))
    widths = [max(map(cell_len, cells)) for cells in columns]
    words = [max(map(cell_len, " ".join(cells).split()), default=0) for cells in columns]
    narrowest = [min(max(word, _NARROWEST_WRAPPED), _LONGEST_WORD) for word in words]
    for _ in range(sum(widths) + _GUTTER * (len(widths) - 1) - room):
        if loose := [k for k, width in enumerate(widths) if width > narrowest[k]]:
            texts = [k for k in loose if max(map(len, columns[k][1:])) >= _LONGEST_UNWRAPPED]
            widths[max(texts or loose, key=widths.__getitem__)] -= 1
    table = Table(box=None, header_style="dim", pad_edge=False)
    table.width = sum(widths) + _GUTTER * (len(widths) - 1)
    for name, width in zip(header, widths, strict=True):
        table.add_column(Text(name), overflow="fold", width=width)
    for row in rows:
        table.add_row(*map(Text, row))
    return table
