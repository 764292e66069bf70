"""`report`: from fits to pages, and for many questions their contrasts, summary and index."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd
import xarray as xr

from fpa_bayes.analysis.comparison import Analysis
from fpa_bayes.analysis.findings import Findings
from fpa_bayes.analysis.groups.contrasts import Contrast
from fpa_bayes.analysis.groups.fan import Fan, fans_among, is_one_fan
from fpa_bayes.analysis.groups.grouping import ALL, by_condition
from fpa_bayes.analysis.scoring import Reference
from fpa_bayes.data.keys import Key
from fpa_bayes.errors import FpaError, FpaWarning
from fpa_bayes.inference.population import coefficients
from fpa_bayes.inference.result import fits_of, keys_of
from fpa_bayes.io.results import ResultsDraft, identity, writing_results
from fpa_bayes.pipeline.claiming import leading_rates
from fpa_bayes.pipeline.fitting import with_other_model
from fpa_bayes.pipeline.summarising import summarised
from fpa_bayes.progress import track
from fpa_bayes.reporting.claim import Claim
from fpa_bayes.reporting.contrast import write_contrast_files
from fpa_bayes.reporting.fan import fan_headline, render_fan, write_fan_files
from fpa_bayes.reporting.folder import question_folders
from fpa_bayes.reporting.index import INDEX_FILES, Index, QuestionRow, write_index
from fpa_bayes.reporting.page import render
from fpa_bayes.reporting.templating import Report, is_page, written


def report(
    fit: xr.DataTree,
    path: str | Path | None = None,
    *,
    reference: Reference | xr.DataTree | None = None,
    level: float | None = None,
    min_size: float | None = None,
    min_probability: float | None = None,
    beside: xr.DataTree | bool = True,
    diagnostic_plots: bool = True,
) -> Report:
    """Make the report of a fit: one HTML page that opens offline.

    Parameters
    ----------
    fit : DataTree
        A result of `fit`, for one question or many.
    path : str or Path, optional
        The .html file to write. For many questions, a folder for an index and a report of each.
        The paths of one question make one page, or given a folder a report of each as well.
    reference : Dataset, DataArray or DataTree, optional
        Other rollouts, or a known curve, to score against. For many questions, a tree of rollouts.
    level, min_size, min_probability : float
        As in `forks`.
    beside : DataTree or bool
        The fit that the page can switch to. True fits the paper's model, or ours if `fit` is that.
    diagnostic_plots : bool
        Without them the page is quicker to make, and far smaller.

    Returns
    -------
    Report
        It shows itself in a notebook, and has `html` and `path`.

    Examples
    --------
    >>> fpa.report(fpa.fit(fpa.simulate(positions=20)[0]), "report.html", diagnostic_plots=False)
    """
    fits, path = fits_of(fit), None if path is None else Path(path).expanduser()
    others = fits_of(beside) if isinstance(beside, xr.DataTree) else None

    def analysis_of(name: str) -> Analysis:
        found = Findings.of(fits[name], level, min_size, min_probability)
        analysis = Analysis(found, reference=_reference_for(name, reference))
        if others is None:
            return with_other_model(analysis) if beside else analysis
        if name not in others:
            raise FpaError("`beside` must hold a fit for each question of `fit`, and no more")
        return analysis.with_fit_beside(others[name])

    if fits.is_lone or (len(fits) == 1 and (path is None or is_page(path))):
        (name,) = fits
        return written(render(analysis_of(name), name or None, None, diagnostic_plots), path)
    if path is None or is_page(path):
        if is_one_fan(keys_of(fits)) and reference is None:
            found = fits.map(lambda each: Findings.of(each, level, min_size, min_probability))
            return written(render_fan(Fan.of(found)), path)
        raise FpaError("many questions make many pages, so give report a folder to write to")
    folders, entries = question_folders(fits), {}
    needed = [*INDEX_FILES, *(f"{folder}/report.html" for folder in folders.values())]
    with writing_results(path, "report", needed) as draft:
        for name, folder in track(folders.items(), "Writing reports", len(folders)):
            analysis = analysis_of(name)
            page = render(analysis, name, folder, diagnostic_plots)
            written(page, draft.root / folder / "report.html")
            entries[name] = QuestionRow(name, folder, analysis)
            draft.about[folder] = [identity(name, analysis.main.data)]
        learned = coefficients(fit, level=level) if "population" in fit.attrs else None
        index = write_index(index_of(entries, {}, fits.__getitem__, draft, learned), draft.root)
    return Report(index, path / "index.html")


def index_of(
    entries: Mapping[str, QuestionRow],
    failures: dict[str, str],
    fit_of: Callable[[str], xr.DataTree],
    draft: ResultsDraft,
    coefficients: pd.DataFrame | None,
) -> Index:
    """Write each condition's contrast with its question's first, and summarise by condition."""
    first: dict[Key, str] = {}
    pairs = {}
    for name, entry in entries.items():
        if (base := first.setdefault(entry.key.base_path, name)) != name:
            pairs[name] = base
    folders, level = question_folders(pairs, "contrasts"), next(iter(entries.values())).level
    about = {name: draft.about[entry.folder] for name, entry in entries.items()}
    members = [replace(each.member, load=partial(fit_of, name)) for name, each in entries.items()]
    rates = leading_rates(groups := by_condition({ALL: members}), None, level)
    contrasts, behaviour = {}, rates.behaviour if rates else None
    for name, base in track(pairs.items(), "Contrasting", len(pairs)):
        try:
            names = (entries[base].key.condition or base, entries[name].key.condition or name)
            contrast = Contrast.of(fit_of(base), fit_of(name), names, level, behaviour)
        except FpaError as error:
            warnings.warn(f"{name} has no contrast with {base}: {error}", FpaWarning, stacklevel=2)
            continue
        write_contrast_files(contrast, draft.root / folders[name], folders[name])
        draft.about[folders[name]] = about[base] + about[name]
        contrasts[name] = (f"{folders[name]}/contrast.html", contrast.sentence)
    draft.about["."] = [each for own in about.values() for each in own]
    summary = summarised(groups, rates=rates) if len({key.question for key in first}) > 1 else None
    claim = Claim(rates) if rates else None
    fans = _write_fans(entries, fit_of, draft)
    return Index(list(entries.values()), failures, summary, contrasts, coefficients, claim, fans)


def _write_fans(
    entries: Mapping[str, QuestionRow], fit_of: Callable[[str], xr.DataTree], draft: ResultsDraft
) -> dict[str, tuple[str, str]]:
    """A page for each question that has several paths. Its link and headline are returned."""
    fans, told = fans_among({name: entry.key for name, entry in entries.items()}), {}
    folders = question_folders(fans, "paths")
    for question, folder in track(folders.items(), "Drawing paths", len(fans)):
        own = [entries[name] for name in fans[question]]
        fan = Fan.of(
            {e.name: Findings.of(fit_of(e.name), e.level, *e.member.thresholds) for e in own}
        )
        links = {entry.name: f"{entry.folder}/report.html" for entry in own}
        write_fan_files(fan, draft.root / folder, folder, links)
        draft.about[folder] = [each for entry in own for each in draft.about[entry.folder]]
        headline = fan_headline(fan, fan.followed(None))
        told[question or "The question"] = f"{folder}/paths.html", headline
    return told


def _reference_for(name: str, reference: Reference | xr.DataTree | None) -> Reference | None:
    if not name or reference is None:
        return reference  # type: ignore[return-value]
    if not isinstance(reference, xr.DataTree) or name not in reference.children:
        raise FpaError(f"the reference must be a tree with every question, and it lacks {name!r}")
    return reference.children[name].to_dataset()
