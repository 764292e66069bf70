"""`summary`, `mean_curve` and `plot_summary`: groups of fits, measured on equal terms."""

import warnings

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from fpa_bayes.analysis.findings import Findings
from fpa_bayes.analysis.groups.digests import Digest
from fpa_bayes.analysis.groups.grouping import By, Grouped, Groups, Member, grouped
from fpa_bayes.analysis.groups.summary import ALIKE, Summary, typical
from fpa_bayes.errors import FpaError, FpaWarning, require_choice
from fpa_bayes.inference.choosing import MODELS
from fpa_bayes.inference.fitting import FitRequest, fit_prepared
from fpa_bayes.progress import track
from fpa_bayes.reporting.plots.axes import axes_or_new
from fpa_bayes.reporting.plots.groups import curves_of, draw_groups


def summary(
    fits: Grouped,
    by: By = None,
    *,
    min_size: float | None = None,
    level: float | None = None,
    seed: int | None = None,
) -> pd.DataFrame:
    """Summarise many questions: how many have a fork, and where their answers settle.

    Parameters
    ----------
    fits : DataTree, list, path or dict
        A tree or list of fits, a folder that `analyse` wrote, or a dict from each group's name to
        one of those. Conditions are never pooled: each makes a group of its own.
    by : str or dict, optional
        Group by this fact of the questions, such as "subject" or "model". A dict gives each
        question's group.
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
        the group "b - a" are differences, `paired` where the groups share questions by name.
        `attrs["notes"]` lists the ways in which the groups are not alike. If some outcomes are
        unknown, `worst_low` and `worst_high` give the interval that holds whatever they were.

    Examples
    --------
    >>> fits = [fpa.fit(fpa.simulate(positions=20, forks=forks)[0]) for forks in (0, 0, 1, 1)]
    >>> fpa.summary({"flat": fits[:2], "forked": fits[2:]})
    """
    return _warned(summarised(grouped(fits, by, min_size), level, seed).table)


def mean_curve(
    fits: Grouped,
    by: By = None,
    *,
    level: float | None = None,
    seed: int | None = None,
) -> pd.DataFrame:
    """Average the curves of many questions along their responses.

    Parameters
    ----------
    fits, by, level, seed
        As for `summary`.

    Returns
    -------
    DataFrame
        A row for each `group`, `outcome` and `progress` (0 to 1, along the response), with `mean`,
        `low` and `high`. The outcomes are each question's final answer and its correct one, and
        `questions` says how many have each. `attrs["notes"]` says why any is left out.
        If some outcomes are unknown, `worst_low` and `worst_high` follow.

    Examples
    --------
    >>> fpa.mean_curve([fpa.fit(fpa.simulate(positions=20, seed=seed)[0]) for seed in range(3)])
    """
    return _warned(summarised(grouped(fits, by), level, seed, match=False).curve)


def plot_summary(
    fits: Grouped,
    by: By = None,
    *,
    show: str | None = None,
    ax: Axes | None = None,
    level: float | None = None,
    seed: int | None = None,
) -> Axes:
    """Draw the mean curve of each group of questions, with its interval.

    Parameters
    ----------
    fits, by, level, seed
        As in `summary`.
    show : {"final answer", "correct answer", "unsettled"}, optional
        Whose chance to draw, or the share of answers that have not yet settled. By default the
        final answer's or, for a number, its mean.
    ax : Axes, optional
        Where to draw; by default on a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> fpa.plot_summary([fpa.fit(fpa.simulate(positions=20, seed=seed)[0]) for seed in range(3)])
    """
    summary = summarised(grouped(fits, by), level, seed, match=False)
    _warned(summary.curve)
    if not (tables := curves_of(summary)):
        raise FpaError("no question was measured along its whole response")
    require_choice("show", show := show or next(iter(tables)), tables)
    return draw_groups(axes_or_new(ax, 2.9), summary, show)


def summarised(
    groups: Groups, level: float | None = None, seed: int | None = None, match: bool = True
) -> Summary:
    """With `match`, differences take groups with many more rollouts as if they had the fewest."""
    first = next(member for each in groups.values() for member in each.values())
    level, seed = first.level if level is None else level, first.seed if seed is None else seed
    digests = {g: {key: each.digest for key, each in own.items()} for g, own in groups.items()}
    rollouts, rng = typical(digests, "rollouts"), np.random.default_rng([seed, 1])
    matched, notes = {}, []
    thresholds = [{each.thresholds for each in members.values()} for members in groups.values()]
    if all(len(own) == 1 for own in thresholds) and len(set().union(*thresholds)) > 1:
        notes.append("The groups differ in what counts as a fork. Give one min_size for all.")
    for group, members in groups.items():
        share = rollouts.min() / rollouts[group]
        if match and share < 1 / ALIKE and all(each.model in MODELS for each in members.values()):
            shown = track(members.items(), f"Fitting {group} again", len(members))
            matched[group] = {key: Digest.of(_refitted(m, share, rng)) for key, m in shown}
            notes.append(
                f"More rollouts show more forks, so for the differences {group} was fitted again "
                f"with about {rollouts.min():.3g} rollouts a position, as {rollouts.idxmin()} has, "
                f"in place of its {rollouts[group]:.3g}. Its own figures are of all its rollouts."
            )
    return Summary.of(digests, level, seed, notes, matched)


def _warned(table: pd.DataFrame) -> pd.DataFrame:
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
