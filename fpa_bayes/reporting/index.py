"""The index of many questions' reports."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from fpa_bayes.analysis.comparison import Analysis
from fpa_bayes.analysis.findings import Findings
from fpa_bayes.analysis.tokens import joined, token_rows
from fpa_bayes.io.files import write_csv
from fpa_bayes.reporting.listings import Listing
from fpa_bayes.reporting.outcomes import RARE_COLOUR, outcome_colours
from fpa_bayes.reporting.templating import environment, written
from fpa_bayes.reporting.text import (
    counted,
    decimal,
    level_name,
    quoted,
    span,
    visible,
    with_interval,
)

INDEX_FILES = ("index.html", "tokens.csv")
_SPARKLINE_POINTS = 80


@dataclass(frozen=True)
class Entry:
    """What the index keeps of a question, once its fit is gone from memory."""

    name: str
    link: str
    question: str
    model: str
    level: float
    forks: int
    size: float  # of the largest fork, or 0
    size_text: str
    where: str
    generated_tokens: int
    failed: list[str]
    warned: list[str]
    tvd: float
    sparkline: list[tuple[str, str]]  # each outcome's colour, and its points in a 100 × 100 box
    tokens: pd.DataFrame

    @classmethod
    def of(cls, name: str, folder: str, analysis: Analysis) -> "Entry":
        found, checks = analysis.main, analysis.main.checks
        size, size_text, where = 0.0, "none", ""
        if len(found.forks):
            fork = found.forks.iloc[0]
            size = float(fork["size"])
            size_text = with_interval(size, fork["size_low"], fork["size_high"])
            where = f"{span(fork['span_start'], fork['span_end'])} {quoted(fork['text'], 16)}"
        return cls(
            name=name,
            link=f"{folder}/report.html",
            question=" ".join(str(found.data.attrs.get("question", "")).split()),
            model=found.model,
            level=found.level,
            forks=len(found.forks),
            size=size,
            size_text=size_text,
            where=where,
            generated_tokens=int(found.curve["generated_tokens"].sum()),
            failed=checks["name"][checks["verdict"] == "fail"].tolist(),
            warned=checks["name"][checks["verdict"] == "warn"].tolist(),
            tvd=analysis.scores[0]["tvd"] if analysis.scores else np.nan,
            sparkline=_sparkline(found),
            tokens=token_rows(found),
        )


def write_index(entries: Sequence[Entry], folder: Path, failures: Mapping[str, str]) -> str:
    """Write `index.html` and `tokens.csv`, and return the page."""
    page = environment().get_template("index.html")
    html = page.render(
        entries=_ranked(entries),
        headline=index_headline(entries),
        failures=failures,
        level=level_name(entries[0].level),
        scored=any(np.isfinite(entry.tvd) for entry in entries),
    )
    write_csv(joined({entry.name: entry.tokens for entry in entries}), folder / "tokens.csv")
    return written(html, folder / "index.html").html


def index_headline(entries: Sequence[Entry]) -> str:
    forking = sum(entry.forks > 0 for entry in entries)
    return f"Found a fork in {forking:,} of {counted(len(entries), 'question')}."


def index_listing(entries: Sequence[Entry], most: int) -> Listing:
    rows: list[tuple[str, ...]] = [
        (
            visible(entry.name, 24),
            entry.size_text,
            entry.where.partition(" ")[0],
            f"{entry.generated_tokens:,}" if entry.generated_tokens else "–",
            decimal(entry.tvd, 3),
            str(len(entry.failed)),
        )
        for entry in _ranked(entries)[:most]
    ]
    header = ("Question", "Largest fork", "At token", "Cost", "TVD", "Failed")
    return Listing(header, rows, left_out=len(entries) - len(rows))


def _ranked(entries: Sequence[Entry]) -> list[Entry]:
    return sorted(entries, key=lambda entry: -entry.size)


def _sparkline(found: Findings) -> list[tuple[str, str]]:
    tokens = np.linspace(found.positions[0], found.ends[-1] - 1, _SPARKLINE_POINTS)
    mean = found.curve["mean"].to_numpy()[[found.row(round(token)) for token in tokens]]
    across = np.linspace(0, 100, _SPARKLINE_POINTS)
    return [
        (colour, " ".join(map("{:.1f},{:.0f}".format, across, 100 * (1 - shares))))
        for colour, shares in zip(outcome_colours(found.data).values(), mean.T, strict=True)
        if colour != RARE_COLOUR
    ]
