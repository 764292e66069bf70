"""`contrast`, with its plot and page: two conditions, on one response or over many questions."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import joblib
import pandas as pd
from matplotlib.axes import Axes

from fpa_bayes.analysis.groups.contrasts import Contrast
from fpa_bayes.analysis.groups.grouping import Fits, fit_sources, grouped, loaded
from fpa_bayes.errors import FpaError
from fpa_bayes.io.results import identity, writing_results
from fpa_bayes.pipeline.claiming import rates_of
from fpa_bayes.pipeline.summarising import warned
from fpa_bayes.reporting.claim import Claim, render_claim, write_pooled_contrast
from fpa_bayes.reporting.contrast import CONTRAST_FILES, render_contrast, write_contrast_files
from fpa_bayes.reporting.plots.axes import axes_or_new
from fpa_bayes.reporting.plots.claims import draw_pooled_difference
from fpa_bayes.reporting.plots.contrasts import draw_difference
from fpa_bayes.reporting.templating import Report, is_page, written


def contrast(
    a: Fits, b: Fits | None = None, *, outcome: str | None = None, level: float | None = None
) -> pd.DataFrame:
    """Give the difference between the curves of two conditions, such as with a hint and without.

    Parameters
    ----------
    a, b : DataTree
        Two fits of the same base path, from separate rollouts, or two trees of many questions.
        Or `a` is a tree that holds both conditions. Either may be a folder that `analyse` wrote.
    outcome : str, optional
        Follow this outcome along the response, pooled over the questions. With many questions it
        is by default that of `claim`.
    level : float, optional
        Of the intervals; by default that of `a`.

    Returns
    -------
    DataFrame
        A row for each `position` and `outcome`, with `difference` (b − a), `low` and `high`.
        `attrs["parts_at"]` is the position from which the curves clearly differ, or None, and
        `attrs["summary"]` says so in a sentence. If some outcomes are unknown, `worst_low` and
        `worst_high` give the interval that holds whatever they were. A pooled table has `group`,
        `progress` (0 to 1), `questions` and `paired` in place of `position`, and no `parts_at`.

    Examples
    --------
    >>> a, b = (fpa.fit(fpa.simulate(positions=20, seed=seed)[0]) for seed in (0, 1))
    >>> fpa.contrast(a, b).attrs["summary"]
    """
    if isinstance(found := contrast_of(a, b, None, outcome, level), Contrast):
        return found.table
    found.difference.attrs["summary"] = found.along
    return warned(found.difference)


def plot_contrast(
    a: Fits,
    b: Fits | None = None,
    *,
    outcome: str | None = None,
    names: tuple[str, str] | None = None,
    ax: Axes | None = None,
    level: float | None = None,
) -> Axes:
    """Draw the difference between two conditions and, for one response, where they part.

    Parameters
    ----------
    a, b, outcome, level
        As in `contrast`.
    names : pair of str, optional
        What to call the two. By default their conditions, or their names in the tree.
    ax : Axes, optional
        Where to draw; by default on a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> a, b = (fpa.fit(fpa.simulate(positions=20, seed=seed)[0]) for seed in (0, 1))
    >>> fpa.plot_contrast(a, b, names=("plain", "hinted"))
    """
    if isinstance(found := contrast_of(a, b, names, outcome, level), Contrast):
        return draw_difference(axes_or_new(ax, 2.9), found)
    return draw_pooled_difference(axes_or_new(ax, 2.9), found.rates)


def report_contrast(
    a: Fits,
    b: Fits | None = None,
    path: str | Path | None = None,
    *,
    outcome: str | None = None,
    names: tuple[str, str] | None = None,
    level: float | None = None,
) -> Report:
    """Make the page of a contrast between two conditions, as `fpa contrast` does.

    Parameters
    ----------
    a, b, outcome, names, level
        As in `plot_contrast`.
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
    return write_contrast(contrast_of(a, b, names, outcome, level), path)


def contrast_of(
    a: Fits,
    b: Fits | None,
    names: tuple[str, str] | None,
    outcome: str | None,
    level: float | None,
) -> Contrast | Claim:
    """Of two fits, position by position. Of more, or of one outcome, pooled."""
    given = [a] if b is None else [a, b]
    sources = [each for own in given for _, each in fit_sources(own)]
    if len(sources) < 2:
        raise FpaError(f"a contrast needs two fits, and got {len(sources)}")
    paths = [each for each in given if isinstance(each, Path)]
    if len(sources) == 2 and outcome is None:
        first, second = map(loaded, sources)
        found = Contrast.of(first, second, names, level)
        is_nameless = found.names == ("a", "b") and names is None and len(paths) == 2
        return replace(found, names=_two(named_paths(paths))) if is_nameless else found
    groups = grouped(a if b is None else {"a": a, "b": b}, None)
    if len(groups) != 2 and (names or b is not None or len(groups) == 1):
        raise FpaError(
            f"a contrast needs two conditions, and these fits have {len(groups)}; pick two, or "
            "compare groups of questions with summary"
        )
    if b is not None and names is None:
        conditions = {next(iter(own.values())).key.condition: 0 for own in groups.values()}
        if len(conditions) == 2 and all(conditions):
            names = _two(conditions)
        elif len(paths) == 2:
            names = _two(named_paths(paths))
    if names and names[0] == names[1]:
        raise FpaError("the two sides need different names")
    groups = dict(zip(names or groups, groups.values(), strict=True))
    if (pooled := Claim(rates_of(groups, outcome, level))).difference.empty:
        raise FpaError(
            "the conditions share no question that was measured along its whole response"
        )
    return pooled


def _two(names: Iterable[str]) -> tuple[str, str]:
    first, second = names
    return first, second


def write_contrast(contrast: Contrast | Claim, path: str | Path | None) -> Report:
    if path is None or is_page(folder := Path(path).expanduser()):
        render = render_claim if isinstance(contrast, Claim) else render_contrast
        return written(render(contrast), path)  # type: ignore[arg-type]
    with writing_results(folder, "contrast", CONTRAST_FILES) as draft:
        if isinstance(contrast, Claim):
            page = write_pooled_contrast(contrast, draft.root)
            draft.about["."] = [joblib.hash(contrast.difference)]
        else:
            page = write_contrast_files(contrast, draft.root)
            draft.about["."] = [identity("", curve.data) for curve in contrast.curves]
    return Report(page, folder / "contrast.html")


def named_paths(paths: Sequence[Path]) -> dict[str, Path]:
    """By the shortest names that tell them apart."""
    whole = [path.resolve() for path in paths]
    own = [path.name.removesuffix(".nc") for path in whole]
    for names in (own, [path.parent.name for path in whole], list(map(str, whole))):
        if len(set(names)) == len(paths):
            return dict(zip(names, paths, strict=True))
    raise FpaError("the same path is given twice")
