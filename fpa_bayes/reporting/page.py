"""One question's report, as HTML."""

import base64
import gzip
import json
from collections.abc import Callable, Iterator

import pandas as pd

from fpa_bayes.analysis.comparison import Analysis
from fpa_bayes.analysis.findings import Findings
from fpa_bayes.analysis.forks.explaining import Explanation, explanations
from fpa_bayes.data.named_outcomes import outcome_name
from fpa_bayes.data.turns import prompt_turns
from fpa_bayes.io.files import csv_text
from fpa_bayes.reporting import listings, prose, scorer
from fpa_bayes.reporting.diagnostic_plots import diagnostic_pictures
from fpa_bayes.reporting.episode import EpisodeParts
from fpa_bayes.reporting.methods import methods, recorded_settings
from fpa_bayes.reporting.outcomes import PALETTE, RARE_COLOUR, choices_of, looks
from fpa_bayes.reporting.payload import payload
from fpa_bayes.reporting.scale import Scale
from fpa_bayes.reporting.templating import render_template
from fpa_bayes.reporting.text import NAMELESS, quoted
from fpa_bayes.reporting.unknown import shows_worst_case

_LONGEST_LEGEND = 130
_MOST_CSV_ROWS = 500_000
TABLES: dict[str, Callable[[Analysis], pd.DataFrame | None]] = {
    "curve.csv": lambda analysis: analysis.main.curve_table,
    "forks.csv": lambda analysis: analysis.main.forks,
    "alternatives.csv": lambda analysis: analysis.main.alternatives,
    "importance.csv": lambda analysis: analysis.main.importance,
    "counterfactual.csv": lambda analysis: analysis.counterfactual,
    "forced_answers.csv": lambda analysis: analysis.main.forced_answers,
    "interventions.csv": lambda analysis: analysis.main.interventions,
    "scorer_errors.csv": lambda analysis: each.table if (each := analysis.main.errors) else None,
    "actions.csv": lambda analysis: analysis.main.actions,
    "luck.csv": lambda analysis: analysis.main.luck if len(analysis.main.luck) else None,
}


def render(
    analysis: Analysis,
    name: str | None = None,
    place: str | None = None,
    diagnostic_plots: bool = True,
) -> str:
    """One of many questions has a `name`, and a `place` below their index."""
    found, episode = analysis.main, EpisodeParts(analysis.main)
    return render_template(
        "report.html",
        name=name,
        place=place,
        analysis=analysis,
        found=found,
        attrs=found.data.attrs,
        prompt=prompt_turns(found.data),
        episode=episode,
        choices=choices_of(found.data),
        looks=looks(found, _LONGEST_LEGEND),
        palette=PALETTE,
        rare_colour=RARE_COLOUR,
        scale=Scale.of(found),
        headline=prose.headline(found),
        explanation=prose.explanation(found),
        on_scorer=scorer.on_scorer(found),
        ending=found.final_answer if found.is_corrected else found.data.attrs.get("base_answer"),
        is_doubtful=shows_worst_case(found),
        has_nameless_tokens=found.alternatives["token"].astype(str).str.fullmatch(NAMELESS).any(),
        glossary=prose.glossary(found),
        forks=listings.fork_listing(found),
        listings={
            "errors": scorer.error_listing(found.errors),
            **episode.listings(),
            "interventions": listings.edit_listing(found),
            "sentences": listings.sentence_listing(analysis),
            "alternatives": listings.alternative_listing(found),
        },
        explanations=[] if episode.turns else list(_explanations(found)),
        segments=listings.segment_listing(analysis.tuned),
        scores=listings.score_listing(analysis),
        checks=prose.checks_told(found),
        pictures=list(diagnostic_pictures(analysis)) if diagnostic_plots else [],
        methods=methods(found),
        settings=_settings(found),
        downloads=_downloads(analysis),
        payload=payload(analysis, episode),
    )


def tables(analysis: Analysis) -> dict[str, pd.DataFrame]:
    """The CSV files of a question, by name."""
    every = {name: table_of(analysis) for name, table_of in TABLES.items()}
    return {name: table for name, table in every.items() if table is not None}


def _explanations(found: Findings) -> Iterator[tuple[int, str, Explanation, listings.Listing]]:
    explained = explanations(found)
    for fork in found.forks.to_dict("records"):
        if why := explained.get(fork["position"]):
            title = f"{prose.place(found, fork).capitalize()} {quoted(fork['text'].strip(), 80)}"
            yield fork["position"], title, why, listings.phrase_listing(why)


def _settings(found: Findings) -> dict[str, dict[str, str]]:
    fit, sizes = found.fit.attrs, found.fit["posterior"].sizes
    groups = {
        "Fit": {name: fit[name] for name in ("model", "sampler", "seed")}
        | {"outcome": outcome_name(found.data)}
        | {"chains": sizes["chain"], "draws a chain": sizes["draw"], "level": found.level}
        | {"min_size": found.min_size, "min_probability": found.min_probability},
        "Rollouts": {"design": found.data.attrs["design"]} | recorded_settings(found.data),
        "Versions": json.loads(fit["versions"]),
    }
    return {
        title: {
            name: json.dumps(value, ensure_ascii=False)
            if isinstance(value, dict | list | bool)
            else str(value)
            for name, value in group.items()
            if str(value) not in ("None", "[]", "{}")
        }
        for title, group in groups.items()
    }


def _downloads(analysis: Analysis) -> dict[str, str]:
    """The CSV files, gzipped; one of too many rows is left out."""
    return {
        name: base64.b64encode(
            gzip.compress(csv_text(table).encode("utf-8-sig"), 6, mtime=0)
        ).decode()
        for name, table in tables(analysis).items()
        if len(table) <= _MOST_CSV_ROWS
    }
