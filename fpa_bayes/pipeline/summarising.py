"""`summary`, with its mean curves, plot and page: groups of fits, measured on equal terms."""

import warnings
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from fpa_bayes.analysis.findings import Findings
from fpa_bayes.analysis.groups.digests import Digest
from fpa_bayes.analysis.groups.grouping import By, Grouped, Groups, Member, grouped
from fpa_bayes.analysis.groups.rates import Rates
from fpa_bayes.analysis.groups.summary import ALIKE, Summary, typical
from fpa_bayes.errors import FpaError, FpaWarning, require_choice
from fpa_bayes.inference.choosing import MODELS
from fpa_bayes.inference.fitting import FitRequest, fit_prepared
from fpa_bayes.io.results import writing_results
from fpa_bayes.pipeline.claiming import leading_rates, rates_of
from fpa_bayes.progress import track
from fpa_bayes.reporting.claim import CLAIM_FILES, Claim, write_claim_files
from fpa_bayes.reporting.plots.axes import axes_or_new
from fpa_bayes.reporting.plots.groups import curves_of, draw_groups
from fpa_bayes.reporting.summary import SUMMARY_FILES, render_summary, write_summary_files
from fpa_bayes.reporting.templating import Report, is_page, written


def summary(
    fits: Grouped,
    by: By = None,
    *,
    outcome: str | None = None,
    min_size: float | None = None,
    level: float | None = None,
    seed: int | None = None,
) -> pd.DataFrame:
    """Summarise many questions: a behaviour's rate, their forks, and where answers settle.

    Parameters
    ----------
    fits : DataTree, list, path or dict
        A tree or list of fits, a folder that `analyse` wrote, or a dict from each group's name to
        one of those. Conditions are never pooled: each makes a group of its own.
    by : str or dict, optional
        Group by this fact of the questions, such as "subject" or "model". A dict gives each
        question's group.
    outcome : str, optional
        A label, "correct" or "wrong", or the name of a number. It adds the measure `rate`, its
        chance or mean before any of the response is written, and for a label `committed_at`.
    min_size : float, optional
        The least jump that counts as a fork, as for `forks`.
    level : float, optional
        Of the intervals; by default that of the first fit.
    seed : int, optional
        For the bootstrap; by default that of the first fit.

    Returns
    -------
    DataFrame
        A row for each `group` and `measure`, with `mean`, `low`, `high` and `questions`. Rows of
        the group "b - a" are differences, `paired` where the groups share questions. A
        question counts once, however many base paths it has.
        `attrs["notes"]` lists the ways in which the groups are not alike. If some outcomes are
        unknown, `worst_low` and `worst_high` give the interval that holds whatever they were.

    Examples
    --------
    >>> fits = [fpa.fit(fpa.simulate(positions=20, forks=forks)[0]) for forks in (0, 0, 1, 1)]
    >>> fpa.summary({"flat": fits[:2], "forked": fits[2:]})
    """
    groups = grouped(fits, by, min_size)
    rates = None if outcome is None else rates_of(groups, outcome, level)
    return warned(summarised(groups, level, seed, rates).table)


def mean_curve(
    fits: Grouped,
    by: By = None,
    *,
    outcome: str | None = None,
    level: float | None = None,
    seed: int | None = None,
) -> pd.DataFrame:
    """Average the curves of many questions along their responses.

    Parameters
    ----------
    fits, by, outcome, level, seed
        As for `summary`.

    Returns
    -------
    DataFrame
        A row for each `group`, `outcome` and `progress` (0 to 1, along the response), with `mean`,
        `low` and `high`. Without an `outcome`, they are the behaviour of a judged or conditioned
        run, each path's final answer, and the correct one. `questions` says how many have each,
        and `attrs["notes"]` why any is left out.
        If some outcomes are unknown, `worst_low` and `worst_high` follow.

    Examples
    --------
    >>> fpa.mean_curve([fpa.fit(fpa.simulate(positions=20, seed=seed)[0]) for seed in range(3)])
    """
    rates = leading_rates(groups := grouped(fits, by), outcome, level)
    if rates and outcome is not None:
        return warned(rates.curve)
    return warned(summarised(groups, level, seed, rates, match=False).curve)


def plot_summary(
    fits: Grouped,
    by: By = None,
    *,
    outcome: str | None = None,
    show: str | None = None,
    ax: Axes | None = None,
    level: float | None = None,
    seed: int | None = None,
) -> Axes:
    """Draw the mean curve of each group of questions, with its interval.

    Parameters
    ----------
    fits, by, outcome, level, seed
        As in `summary`.
    show : {"final answer", "correct answer", "unsettled"}, optional
        Whose chance to draw, or the share of answers that have not yet settled. By default the
        first outcome of `mean_curve`.
    ax : Axes, optional
        Where to draw; by default on a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> fpa.plot_summary([fpa.fit(fpa.simulate(positions=20, seed=seed)[0]) for seed in range(3)])
    """
    rates = leading_rates(groups := grouped(fits, by), outcome, level)
    summary = summarised(groups, level, seed, rates, match=False)
    warned(summary.curve)
    if not (tables := curves_of(summary)):
        raise FpaError("no question was measured along its whole response")
    require_choice("show", show := show or next(iter(tables)), tables)
    return draw_groups(axes_or_new(ax, 2.9), summary, show)


def report_summary(
    fits: Grouped,
    path: str | Path | None = None,
    *,
    by: By = None,
    outcome: str | None = None,
    min_size: float | None = None,
    level: float | None = None,
    seed: int | None = None,
) -> Report:
    """Make the page of a summary of many questions, as `fpa summary` does.

    Parameters
    ----------
    fits, by, min_size, level, seed
        As in `summary`.
    outcome : str, optional
        That of the claim with which the page begins. A judged or conditioned run has one anyway.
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
    rates = leading_rates(groups := grouped(fits, by, min_size), outcome, level)
    return write_summary(summarised(groups, level, seed, rates), path)


def write_summary(summary: Summary, path: str | Path | None) -> Report:
    page = render_summary(summary)
    if path is None or is_page(folder := Path(path).expanduser()):
        return written(page, path)
    with writing_results(
        folder, "summary", ["summary.html", *SUMMARY_FILES, *CLAIM_FILES]
    ) as draft:
        written(page, draft.root / "summary.html")
        write_summary_files(summary, draft.root)
        if summary.rates:
            write_claim_files(Claim(summary.rates), draft.root)
        draft.about["."] = [joblib.hash(summary.table)]
    return Report(page, folder / "summary.html")


def summarised(
    groups: Groups,
    level: float | None = None,
    seed: int | None = None,
    rates: Rates | None = None,
    match: bool = True,
) -> Summary:
    """With `match`, differences take groups with many more rollouts as if they had the fewest.

    Those of the `rates` need not, since more rollouts do not raise a count's mean.
    """
    first = next(member for each in groups.values() for member in each.values())
    level, seed = first.level if level is None else level, first.seed if seed is None else seed
    digests = {g: {key: each.digest for key, each in own.items()} for g, own in groups.items()}
    rollouts, rng = typical(digests, "rollouts"), np.random.default_rng([seed, 1])
    matched, notes = {}, []
    thresholds = [{each.thresholds for each in members.values()} for members in groups.values()]
    if all(len(own) == 1 for own in thresholds) and len(set().union(*thresholds)) > 1:
        notes.append("The groups differ in what counts as a fork. Give one min_size for all.")
    for group, members in groups.items():
        share = rollouts.min() / rollouts.get(group, rollouts.min())
        # Checks can't be thinned along with a fit's counts.
        can_refit = all(m.model in MODELS and not m.labelling.is_checked for m in members.values())
        if match and share < 1 / ALIKE and can_refit:
            shown = track(members.items(), f"Fitting {group} again", len(members))
            matched[group] = {key: Digest.of(_refitted(m, share, rng)) for key, m in shown}
            notes.append(
                f"More rollouts show more forks, so for the differences {group} was fitted again "
                f"with about {rollouts.min():.3g} rollouts a position, as {rollouts.idxmin()} has, "
                f"in place of its {rollouts[group]:.3g}. Its own figures are of all its rollouts."
            )
    found = Summary.of(digests, level, seed, notes, matched)
    return found.with_rates(rates) if rates else found


def warned(table: pd.DataFrame) -> pd.DataFrame:
    for note in table.attrs["notes"]:
        warnings.warn(note, FpaWarning, stacklevel=3)
    return table


def _refitted(member: Member, share: float, rng: np.random.Generator) -> Findings:
    """From this share of its rollouts, taken at random."""
    curve = Findings.of(member.load())
    data, counts = curve.data, curve.data["counts"].to_numpy()
    wanted = np.ceil(share * counts.sum((1, 2)) - rng.random(len(counts))).astype(int)
    wanted[curve.sampled] = np.maximum(wanted[curve.sampled], 1)
    kept = list(map(rng.multivariate_hypergeometric, counts.reshape(len(counts), -1), wanted))
    fewer = data["counts"].copy(data=np.reshape(kept, counts.shape))
    tokens = data["generated_tokens"] * fewer.sum("outcome") / np.maximum(counts.sum(-1), 1)
    data = data.assign(counts=fewer, generated_tokens=tokens)
    request = FitRequest(seed=int(rng.integers(2**31)), draws=100)
    with warnings.catch_warnings(action="ignore", category=FpaWarning):
        fit = fit_prepared(data, member.model, request)
    return Findings.of(fit, None, *member.thresholds)
