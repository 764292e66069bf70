"""`report`: a fit as one HTML file that opens offline."""

import base64
import gzip
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from html import escape
from pathlib import Path

import xarray as xr

from fpa_bayes.analysis.comparison import Analysis
from fpa_bayes.analysis.findings import MIN_PROBABILITY, MIN_SIZE, Findings
from fpa_bayes.analysis.scoring import Reference
from fpa_bayes.analysis.tokens import named_fits
from fpa_bayes.data.schema import settings
from fpa_bayes.errors import FpaError
from fpa_bayes.io.files import atomic_path, csv_text
from fpa_bayes.progress import track
from fpa_bayes.reporting import listings, prose
from fpa_bayes.reporting.diagnostic_plots import diagnostic_pictures
from fpa_bayes.reporting.folder import INDEX_FILES, question_folders, require_replaceable
from fpa_bayes.reporting.index import Entry, write_index
from fpa_bayes.reporting.outcomes import RARE_COLOUR, choices_of, outcome_colours, outcome_names
from fpa_bayes.reporting.payload import payload
from fpa_bayes.reporting.templating import environment
from fpa_bayes.reporting.text import level_name

_MOST_FORKS = 200
_MOST_ALTERNATIVES = 8
_MOST_CSV_ROWS = 500_000


@dataclass(frozen=True)
class Report:
    """A finished page, which shows itself in a notebook. `path` is where it was written."""

    html: str = field(repr=False)
    path: Path | None = None

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles and script apart from the notebook's.
        return (
            f'<iframe srcdoc="{escape(self.html)}" sandbox="allow-scripts allow-downloads" '
            'title="Forking Paths Analysis" style="width:100%;height:900px;border:0"></iframe>'
        )


def report(
    fit: xr.DataTree,
    path: str | Path | None = None,
    *,
    reference: Reference | xr.DataTree | None = None,
    level: float | None = None,
    min_size: float = MIN_SIZE,
    min_probability: float = MIN_PROBABILITY,
    beside: xr.DataTree | bool = True,
    diagnostic_plots: bool = True,
) -> Report:
    """Make the report of a fit, and write it if there is a `path`.

    `reference` is other rollouts or a known curve, to score against. `beside` is the fit that the
    page can switch to: by default the paper's model is fitted for it, or ours if `fit` is the
    paper's; False leaves it out. Without `diagnostic_plots` the page is quicker and far smaller.

    For a tree of fits `path` is a folder, which gets `index.html`, `tokens.csv` and a report for
    each question. `reference` and `beside` may then be trees with the same names.
    """
    fits, path = named_fits(fit), None if path is None else Path(path).expanduser()
    find = partial(Findings.of, level=level, min_size=min_size, min_probability=min_probability)

    def analyse(name: str) -> Analysis:
        analysis = Analysis(find(fits[name]), reference=_reference_for(name, reference))
        if isinstance(beside, xr.DataTree):
            if name not in named_fits(beside):
                raise FpaError("`beside` must hold a fit for each question of `fit`, and no more")
            return analysis.with_fit_beside(named_fits(beside)[name])
        return analysis.with_other_model() if beside else analysis

    if "" not in fits:
        if path is None or _is_page(path):
            raise FpaError("many questions make many pages, so give report a folder to write to")
        return _report_many(list(fits), analyse, path, diagnostic_plots)
    if path is not None and not _is_page(path):
        raise FpaError(f"{path}: the report is a web page, so its name must end in .html")
    return _written(render(analyse(""), diagnostic_plots=diagnostic_plots), path)


def render(analysis: Analysis, name: str = "", diagnostic_plots: bool = True) -> str:
    """The page. A question that has a `name` is one of many, and links to their index."""
    found = analysis.main
    colours, names = outcome_colours(found.data), outcome_names(found.data, 32)
    return (
        environment()
        .get_template("report.html")
        .render(
            name=name,
            analysis=analysis,
            found=found,
            attrs=found.data.attrs,
            level=level_name(found.level),
            choices=choices_of(found.data),
            colours=colours,
            legend=[(k, names[label], colour) for k, (label, colour) in enumerate(colours.items())],
            rare_colour=RARE_COLOUR,
            headline=prose.headline(found),
            explanation=prose.explanation(found),
            accuracy=prose.accuracy(analysis),
            forks=listings.fork_listing(found, _MOST_FORKS),
            alternatives=listings.alternative_listing(found, _MOST_ALTERNATIVES),
            segments=analysis.tuned and listings.segment_listing(analysis.tuned, _MOST_FORKS),
            scores=analysis.scores and listings.score_listing(analysis),
            checks=found.checks.to_dict("records"),
            pictures=list(diagnostic_pictures(analysis)) if diagnostic_plots else [],
            settings=_settings(found),
            downloads=_downloads(found),
            payload=payload(analysis),
        )
    )


def _report_many(
    names: list[str], analyse: Callable[[str], Analysis], folder: Path, diagnostic_plots: bool
) -> Report:
    places = question_folders(names)
    pages = {name: folder / place / "report.html" for name, place in places.items()}
    require_replaceable([*pages.values(), *(folder / name for name in INDEX_FILES)])
    entries = []
    for name in track(names, "Writing reports", len(names)):
        analysis = analyse(name)
        _written(render(analysis, name, diagnostic_plots), pages[name])
        entries.append(Entry.of(name, places[name], analysis))
    return Report(write_index(entries, folder, {}), folder / "index.html")


def _reference_for(name: str, reference: Reference | xr.DataTree | None) -> Reference | None:
    if not name or reference is None:
        return reference  # type: ignore[return-value]
    if not isinstance(reference, xr.DataTree) or name not in reference.children:
        raise FpaError(f"the reference must be a tree with every question, and it lacks {name!r}")
    return reference.children[name].to_dataset()


def _is_page(path: Path) -> bool:
    return path.suffix.lower() in (".html", ".htm")


def _written(html: str, path: Path | None) -> Report:
    if path is not None:
        with atomic_path(path) as scratch:
            scratch.write_text(html, encoding="utf-8")
    return Report(html, path)


def _settings(found: Findings) -> dict[str, dict[str, str]]:
    fit, sizes = found.fit.attrs, found.fit["posterior"].sizes
    groups = {
        "Fit": {name: fit[name] for name in ("model", "sampler", "seed")}
        | {"chains": sizes["chain"], "draws a chain": sizes["draw"], "level": found.level}
        | {"min_size": found.min_size, "min_probability": found.min_probability},
        "Rollouts": {"design": found.data.attrs["design"]} | settings(found.data),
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


def _downloads(found: Findings) -> dict[str, str]:
    """The CSV files of `fpa fit`, gzipped; a curve of too many rows is left out."""
    tables = {"forks.csv": found.forks, "alternatives.csv": found.alternatives}
    if found.curve["mean"].size <= _MOST_CSV_ROWS:
        tables = {"curve.csv": found.curve_table} | tables
    texts = {name: csv_text(table).encode("utf-8-sig") for name, table in tables.items()}
    return {
        name: base64.b64encode(gzip.compress(text, 6, mtime=0)).decode()
        for name, text in texts.items()
    }
