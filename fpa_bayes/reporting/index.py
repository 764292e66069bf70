"""The index of many questions' reports."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from fpa_bayes.analysis.comparison import Analysis
from fpa_bayes.analysis.findings import Findings
from fpa_bayes.analysis.groups.grouping import Member
from fpa_bayes.analysis.groups.summary import Summary
from fpa_bayes.analysis.scorer_errors import ScorerErrors
from fpa_bayes.analysis.tokens import joined, token_rows
from fpa_bayes.inference.trees import with_keys
from fpa_bayes.io.files import write_csv
from fpa_bayes.reporting import prose, scorer, text
from fpa_bayes.reporting.claim import CLAIM_FILES, Claim, claim_parts, write_claim_files
from fpa_bayes.reporting.listings import Listing
from fpa_bayes.reporting.outcomes import looks
from fpa_bayes.reporting.scale import Scale
from fpa_bayes.reporting.summary import SUMMARY_FILES, summary_parts, write_summary_files
from fpa_bayes.reporting.templating import render_template, written
from fpa_bayes.reporting.text import ColumnWriters, counted, level_name, quoted, visible

INDEX_FILES = (
    "index.html",
    "tokens.csv",
    "coefficients.csv",
    "scorer_errors.csv",
    *SUMMARY_FILES,
    *CLAIM_FILES,
)
_SPARKLINE_POINTS = 51
_CURVES = "The curves are"


class QuestionRow:
    """What the index keeps of a question, once its fit is gone from memory."""

    def __init__(self, name: str, folder: str, analysis: Analysis) -> None:
        found = analysis.main
        scale, coverage = Scale.of(found), found.coverage
        self.name, self.folder = name, folder
        self.question = " ".join(str(found.data.attrs.get("question", "")).split())
        self.model, self.level = found.model, found.level
        self.headline = prose.headline(found)
        self.forks = len(found.true_forks)
        self.generated_tokens = found.generated_tokens
        self.failed, self.warned = found.checks_with("fail"), found.checks_with("warn")
        self.sparkline = _sparkline(found)
        self.tokens = token_rows(found)
        self.member = Member.of(name, found)
        self.key = self.member.key
        self.errors, self.unchecked = found.errors, scorer.unchecked(found, _CURVES)

        # Of the largest fork, if there is one.
        self.size, self.where, self.text = 0.0, "", ""
        self.size_text = (
            f"none (up to {scale.bound(found.largest_jump_bound)} missed{scale.missed(found)})"
        )
        for fork in found.true_forks.head(1).to_dict("records"):
            self.size = fork["size"]
            self.size_text = scale.cell(fork, "size", "size_low", "size_high")
            self.where, self.text = prose.place(found, fork), quoted(fork["text"], 24)

        # How much was measured, unless all of it.
        share = f"{min(coverage.share, 0.99):.0%} measured" if coverage.gaps else None
        unfinished = "unfinished" if coverage.planned else None
        self.measured = ", ".join(filter(None, [unfinished, share]))

        if not self.member.digest.has_path:
            self.size_text, self.measured = "no response was found", "only its start"

        # Against the reference, or NaN.
        self.error = analysis.scores[0][found.kind.error_name] if analysis.scores else np.nan
        self.error_text = scale.error(self.error) + scale.unit * bool(analysis.scores)


@dataclass(frozen=True)
class Index:
    """`contrasts` has a link and a sentence for each question that was contrasted with another.

    `fans` has the same for each question that has several paths.
    """

    entries: list[QuestionRow]
    failures: dict[str, str]
    summary: Summary | None
    contrasts: dict[str, tuple[str, str]]
    coefficients: pd.DataFrame | None = None
    claim: Claim | None = None
    fans: dict[str, tuple[str, str]] = field(default_factory=dict)

    @cached_property
    def errors(self) -> ScorerErrors | None:
        return ScorerErrors.pooled([entry.errors for entry in self.entries])

    @property
    def on_scorer(self) -> str | None:
        if self.errors:
            return scorer.corrected(self.errors, _CURVES)
        return next(filter(None, (entry.unchecked for entry in self.entries)), None)


def write_index(index: Index, folder: Path) -> str:
    """Write the page and the tables about all the questions, and return the page."""
    entries = index.entries
    html = render_template(
        "index.html",
        index=index,
        coefficients=coefficient_listing(index),
        errors=scorer.error_listing(index.errors),
        entries=_ranked(entries),
        noun=_noun(entries),
        headline=index_headline(entries),
        stated=index.claim and claim_parts(index.claim),
        summary=index.summary and summary_parts(index.summary),
        level=level_name(entries[0].level),
        is_doubtful=any(text.WORST_CASE in entry.size_text for entry in entries),
        scored=any(np.isfinite(entry.error) for entry in entries),
    )
    tokens = joined({entry.name: entry.tokens for entry in entries})
    write_csv(with_keys(tokens, {each.name: each.key for each in entries}), folder / "tokens.csv")
    if index.coefficients is not None:
        write_csv(index.coefficients, folder / "coefficients.csv")
    if index.errors:
        write_csv(index.errors.table, folder / "scorer_errors.csv")
    if index.summary:
        write_summary_files(index.summary, folder)
    if index.claim:
        write_claim_files(index.claim, folder)
    return written(html, folder / "index.html").html


def index_headline(entries: Sequence[QuestionRow]) -> str:
    if len(entries) == 1:
        return entries[0].headline
    entries = [entry for entry in entries if entry.member.digest.has_path]
    forking = sum(entry.forks > 0 for entry in entries)
    what = "fit" if any(entry.key.condition for entry in entries) else _noun(entries)
    return f"Found a fork in {forking:,} of {counted(len(entries), what)}."


def _noun(entries: Sequence[QuestionRow]) -> str:
    return "path" if any(entry.key.path for entry in entries) else "question"


def index_listing(entries: Sequence[QuestionRow], most: int) -> Listing:
    names = [entry.name for entry in _ranked(entries)[:most]]
    short = dict(zip(names, text.told_apart(names, 24), strict=True))
    columns: ColumnWriters = {
        _noun(entries).capitalize(): lambda entry: short[entry["name"]],
        "Largest fork": lambda entry: entry["size_text"],
        "At": lambda entry: entry["where"],
        "Cost": lambda entry: f"{cost:,}" if (cost := entry["generated_tokens"]) else "–",
        "Failed": lambda entry: len(entry["failed"]),
    }
    caption = "Cost is in generated tokens, and “Failed” counts the checks that failed."
    if any(np.isfinite(entry.error) for entry in entries):
        columns["Error"] = lambda entry: entry["error_text"]
        caption += (
            " Error is the share of probability that differs from the reference’s, or how far a "
            "number’s mean does."
        )
    if any(entry.measured for entry in entries):
        columns["Measured"] = lambda entry: entry["measured"] or "all"
    table = pd.DataFrame(map(vars, _ranked(entries)), dtype=object)
    return Listing(index_headline(entries), caption, table, columns, most, "index.html")


def coefficient_listing(index: Index) -> Listing | None:
    if index.coefficients is None:
        return None
    columns: ColumnWriters = {
        "Effect on": lambda row: row["effect"],
        "Fact": lambda row: visible(row["term"]),
        f"Coefficient ({level_name(index.entries[0].level)})": lambda row: text.with_interval(
            row["mean"], row["low"], row["high"], signed=True
        ),
    }
    caption = (
        "One model was fitted over all the questions. “chance” is the log-odds that a position has "
        "a real move, where another way to go on leads elsewhere, and “size” is how large such a "
        "move is. Above 0, a fact goes with more moves or larger ones. A level of a category is "
        "compared with the average of its levels."
    )
    return Listing("Where the steps are", caption, index.coefficients, columns)


def _ranked(entries: Sequence[QuestionRow]) -> list[QuestionRow]:
    return sorted(entries, key=lambda entry: -entry.size)


def _sparkline(found: Findings) -> list[tuple[str, str]]:
    """Each outcome's colour, and its path in a 100 × 100 box."""
    across, scale = np.linspace(0, 100, _SPARKLINE_POINTS), Scale.of(found)
    places = np.rint(across / 100 * (found.coverage.length - 1)).astype(int)
    mean = found.curve["mean"].to_numpy()[[max(found.row(place), 0) for place in places]]
    heights = 100 * (scale.high - mean) / (scale.high - scale.low)
    for start, stop in found.coverage.gaps:
        heights[(places >= start) & (places < stop)] = np.nan
    # A line starts anew after a part that was not measured.
    moves = np.where(np.isnan(np.append(np.nan, heights[:-1, 0])), "M", " ")

    def path(outcome: int) -> str:
        points = zip(moves, across, heights[:, outcome], strict=True)
        return "".join(f"{move}{x:.0f},{y:.0f}" for move, x, y in points if np.isfinite(y))

    return [(look.colour, path(look.index)) for look in looks(found).values() if not look.is_rare]
