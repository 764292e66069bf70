"""Tables as rows of text, for the terminal and the page alike."""

from dataclasses import dataclass, field

import pandas as pd

from fpa_bayes.analysis.comparison import Analysis
from fpa_bayes.analysis.findings import Findings
from fpa_bayes.reporting.text import (
    decimal,
    level_name,
    percent,
    quoted,
    span,
    visible,
    with_interval,
)

_LONGEST_OUTCOME = 16


@dataclass(frozen=True)
class Listing:
    header: tuple[str, ...]
    rows: list[tuple[str, ...]]
    tokens: list[int] = field(default_factory=list)  # the token that each row points to
    left_out: int = 0  # rows beyond those listed


def fork_listing(found: Findings, most: int) -> Listing:
    forks = found.forks.head(most)
    rows: list[tuple[str, ...]] = [
        (
            span(fork["span_start"], fork["span_end"]),
            quoted(fork["text"]),
            with_interval(fork["size"], fork["size_low"], fork["size_high"]),
            percent(fork["probability"]),
            _shift(fork["from_outcome"], fork["to_outcome"]),
            "–" if pd.isna(fork["alternative"]) else quoted(fork["alternative"]),
        )
        for fork in forks.to_dict("records")
    ]
    size = f"Size ({level_name(found.level)})"
    header = ("Token", "Text", size, "Probability", "Shift", "Alternative")
    return Listing(header, rows, forks["position"].tolist(), len(found.forks) - len(forks))


def alternative_listing(found: Findings, most: int) -> Listing:
    others = found.alternatives.head(most)
    rows: list[tuple[str, ...]] = [
        (
            str(other["position"]),
            quoted(other["base_token"]),
            quoted(other["token"]),
            "forced" if other["is_forced"] else percent(other["token_prob"]),
            with_interval(other["effect"], other["effect_low"], other["effect_high"]),
            _shift(other["from_outcome"], other["to_outcome"]),
        )
        for other in others.to_dict("records")
    ]
    effect = f"Effect ({level_name(found.level)})"
    header = ("Token", "Written", "Alternative", "Its chance", effect, "Shift")
    return Listing(header, rows, others["position"].tolist(), len(found.alternatives) - len(others))


def segment_listing(found: Findings, most: int) -> Listing:
    table = found.segments
    assert table is not None
    shown = table.head(most)
    rows: list[tuple[str, ...]] = [
        (
            span(segment["start"], segment["end"]),
            f"{visible(segment['leader'], _LONGEST_OUTCOME)} {percent(segment['share'])}",
            quoted(segment["text"], 54),
        )
        for segment in shown.to_dict("records")
    ]
    header = ("Tokens", "Leader", "Text")
    return Listing(header, rows, shown["start"].tolist(), len(table) - len(shown))


def score_listing(analysis: Analysis) -> Listing:
    rows: list[tuple[str, ...]] = [
        ("raw shares", decimal(analysis.scores[0]["raw_tvd"], 3), "–", "–", "–")
    ]
    rows += [
        (
            visible(found.model_title),
            decimal(score["tvd"], 3),
            with_interval(score["draws_tvd"], score["draws_tvd_low"], score["draws_tvd_high"], 3),
            "–" if pd.isna(score["coverage"]) else f"{score['coverage']:.0%}",
            decimal(score["width"], 3),
        )
        for found, score in zip(analysis.models, analysis.scores, strict=True)
    ]
    draws = f"TVD of draws ({level_name(analysis.main.level)})"
    return Listing(("Curve", "TVD", draws, "Coverage", "Width"), rows)


def _shift(loser: str, gainer: str) -> str:
    return f"{visible(loser, _LONGEST_OUTCOME)} → {visible(gainer, _LONGEST_OUTCOME)}"
