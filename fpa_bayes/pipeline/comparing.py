"""`report_summary` and `report_contrast`: pages that compare fits, in memory or stored."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import joblib
import xarray as xr

from fpa_bayes.analysis.groups.contrasts import Contrast
from fpa_bayes.analysis.groups.grouping import By, Grouped, Stored, grouped
from fpa_bayes.analysis.groups.summary import Summary
from fpa_bayes.data.building import build_tree
from fpa_bayes.errors import FpaError
from fpa_bayes.io.fits import load_fit
from fpa_bayes.io.results import fit_files, identity, result_fit, writing_results
from fpa_bayes.pipeline.summarising import summarised
from fpa_bayes.reporting.contrast import CONTRAST_FILES, render_contrast, write_contrast_files
from fpa_bayes.reporting.summary import SUMMARY_FILES, render_summary, write_summary_files
from fpa_bayes.reporting.templating import Report, is_page, written


def report_summary(
    fits: Grouped,
    path: str | Path | None = None,
    *,
    by: By = None,
    min_size: float | None = None,
    level: float | None = None,
    seed: int | None = None,
) -> Report:
    """Make the page of a summary of many questions, as `fpa summary` does.

    Parameters
    ----------
    fits, by, min_size, level, seed
        As in `summary`.
    path : str or Path, optional
        The .html file to write, or a folder for the page, its plot and its tables.

    Returns
    -------
    Report
        It shows itself in a notebook, and has `html` and `path`.

    Examples
    --------
    >>> fits = [fpa.fit(fpa.simulate(positions=20, seed=seed)[0]) for seed in range(3)]
    >>> fpa.report_summary(fits, "summary.html")
    """
    return write_summary(summarised(grouped(fits, by, min_size), level, seed), path)


def report_contrast(
    a: Stored,
    b: Stored | None = None,
    path: str | Path | None = None,
    *,
    names: tuple[str, str] | None = None,
    level: float | None = None,
) -> Report:
    """Make the page of one response under two conditions, as `fpa contrast` does.

    Parameters
    ----------
    a, b, names, level
        As in `plot_contrast`. A fit may also be a path: its file, or the folder of its results.
    path : str or Path, optional
        The .html file to write, or a folder for the page, its plot and its tables.

    Returns
    -------
    Report
        It shows itself in a notebook, and has `html` and `path`.

    Examples
    --------
    >>> a, b = (fpa.fit(fpa.simulate(positions=20, seed=seed)[0]) for seed in (0, 1))
    >>> fpa.report_contrast(a, b, "contrast.html", names=("plain", "hinted"))
    """
    return write_contrast(contrast_of(a, b, names, level), path)


def contrast_of(
    a: Stored, b: Stored | None, names: tuple[str, str] | None, level: float | None
) -> Contrast:
    found = Contrast.of(_fits_at(a), b if b is None else _fits_at(b), names, level)
    if found.names == ("a", "b") and names is None and isinstance(a, Path) and isinstance(b, Path):
        first, second = named_paths([a, b])
        return replace(found, names=(first, second))
    return found


def write_summary(summary: Summary, path: str | Path | None) -> Report:
    page = render_summary(summary)
    if path is None or is_page(folder := Path(path).expanduser()):
        return written(page, path)
    with writing_results(folder, "summary", ["summary.html", *SUMMARY_FILES]) as draft:
        written(page, draft.root / "summary.html")
        write_summary_files(summary, draft.root)
        draft.about["."] = [joblib.hash(summary.table)]
    return Report(page, folder / "summary.html")


def write_contrast(contrast: Contrast, path: str | Path | None) -> Report:
    if path is None or is_page(folder := Path(path).expanduser()):
        return written(render_contrast(contrast), path)
    with writing_results(folder, "contrast", CONTRAST_FILES) as draft:
        page = write_contrast_files(contrast, draft.root)
        draft.about["."] = [identity("", curve.data) for curve in contrast.curves]
    return Report(page, folder / "contrast.html")


def _fits_at(source: Stored) -> xr.DataTree:
    """A path is a file of fits, or a folder that `analyse` wrote."""
    if not isinstance(source, str | os.PathLike):
        return source
    path = Path(source).expanduser()
    if not path.is_dir():
        return load_fit(path)
    if len(files := fit_files(path)) > 2:
        raise FpaError(f"a contrast needs two fits, and got {len(files)}; pick two")
    if len(fits := list(map(result_fit, files))) == 1:
        return fits[0]
    names = [fit.attrs.get("question_name", str(k)) for k, fit in enumerate(fits)]
    return build_tree({}).assign(dict(zip(names, fits, strict=True)))


def named_paths(paths: Sequence[Path]) -> dict[str, Path]:
    """By the shortest names that tell them apart."""
    whole = [path.resolve() for path in paths]
    own = [path.name.removesuffix(".nc") for path in whole]
    for names in (own, [path.parent.name for path in whole], list(map(str, whole))):
        if len(set(names)) == len(paths):
            return dict(zip(names, paths, strict=True))
    raise FpaError("the same path is given twice")
