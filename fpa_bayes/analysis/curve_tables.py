"""The numbers that are read from a fitted curve."""

import numpy as np
import pandas as pd
import xarray as xr

from fpa_bayes.analysis.curve import Curve
from fpa_bayes.analysis.kinds.extremes import WORST
from fpa_bayes.data.response import pieces, text_between
from fpa_bayes.errors import FpaError
from fpa_bayes.inference.result import interval
from fpa_bayes.inference.trees import for_each_question


def curve_summary(
    fit: xr.DataTree, *, level: float | None = None, min_size: float | None = None
) -> xr.Dataset:
    """Give the numbers behind the plots.

    Parameters
    ----------
    fit : DataTree
    level, min_size : float, optional
        As for `forks`.

    Returns
    -------
    Dataset
        By position and outcome: `mean`, `low`, `high` and `raw`. By position: `base_text`,
        `rollouts`, `generated_tokens`, the mean curve's `step` to the next position, its upper
        bound `step_high`, and the `fork_probability` that it exceeds `min_size`. Where
        `measured` is false, the estimates are NaN. If some outcomes are unknown, `worst_low` and
        `worst_high` give the interval that holds whatever they were.

    Examples
    --------
    >>> fpa.curve_summary(fpa.fit(fpa.simulate(positions=20)[0]))["mean"]
    """
    return summary_of(Curve.of(fit, level, min_size))


def summary_of(curve: Curve) -> xr.Dataset:
    data, measured = curve.data, curve.measured
    by_outcome = {k: np.where(measured[:, None], v, np.nan) for k, v in curve.estimates.items()}
    by_outcome["raw"] = curve.kind.raw
    by_step = {
        "step": curve.mean_steps,
        "step_high": interval(curve.steps, curve.level)[1],
        "fork_probability": curve.jumps.mean(0),
    }
    step_is_known = measured & np.append(measured[1:], False)
    by_position = {
        "base_text": curve.base_texts,
        "rollouts": curve.counts.sum(1),
        "generated_tokens": data["generated_tokens"].to_numpy().sum(1),
        "measured": measured,
    } | {k: np.where(step_is_known, np.append(v, 0), np.nan) for k, v in by_step.items()}
    return xr.Dataset(
        {name: (("position", "outcome"), values) for name, values in by_outcome.items()}
        | {name: (("position",), values) for name, values in by_position.items()},
        {"position": data["position"], "outcome": curve.outcomes},
        {"level": curve.level, "min_size": curve.min_size},
    )


@for_each_question
def curve_table(
    fit: xr.DataTree,
    *,
    level: float | None = None,
    min_size: float | None = None,
    by: str | None = None,
) -> pd.DataFrame:
    """Give `curve_summary` as a table.

    Parameters
    ----------
    fit : DataTree
        One fit, or a tree of them.
    level, min_size, by : optional
        As for `forks`. By sentence, `token` holds the whole sentence.

    Returns
    -------
    DataFrame
        A row for each position and outcome, as in `curve.csv`.

    Examples
    --------
    >>> fpa.curve_table(fpa.fit(fpa.simulate(positions=20)[0]))
    """
    curve = Curve.of(fit, level, min_size).by(by)
    summary = summary_of(curve)
    return as_table(summary.assign(base_text=("position", pieces(curve.data))) if by else summary)


def as_table(summary: xr.Dataset) -> pd.DataFrame:
    table = summary.rename(base_text="token").to_dataframe(["position", "outcome"]).reset_index()
    columns = ["position", "token", "outcome", "mean", "low", "high", "raw", "rollouts"]
    return table[[*columns, "fork_probability", "measured", *filter(summary.__contains__, WORST)]]


@for_each_question
def segment_table(fit: xr.DataTree) -> pd.DataFrame:
    """List the segments into which the paper's method cuts the response.

    Parameters
    ----------
    fit : DataTree
        A fit of `Pooled` or `Segments`.

    Returns
    -------
    DataFrame
        Each segment's `start`, `end` and `text`, with its `leader` and that outcome's `share`.

    Examples
    --------
    >>> fpa.segment_table(fpa.fit(fpa.simulate(positions=20)[0], "pooled"))
    """
    if "tuning" not in fit.children:
        raise FpaError(f"the model {fit.attrs['model']!r} has no segments; 'pooled' has")
    return segments_in(Curve.of(fit))


def segments_in(curve: Curve) -> pd.DataFrame:
    rows = np.flatnonzero(curve.measured)
    firsts = np.unique(curve.fit["tuning"]["segment"].to_numpy()[rows], return_index=True)[1]
    parts = np.split(rows, firsts[1:])
    starts, stops = curve.positions[rows[firsts]], curve.ends[[part[-1] for part in parts]]
    shares = np.array([curve.mean[part].mean(0) for part in parts])
    return pd.DataFrame(
        {
            "start": starts,
            "end": stops - 1,
            "leader": np.take(curve.outcomes, shares.argmax(1)),
            "share": shares.max(1),
            "text": [text_between(curve.data, *span) for span in zip(starts, stops, strict=True)],
        }
    )


@for_each_question
def correct_probability(fit: xr.DataTree, *, level: float | None = None) -> pd.DataFrame:
    """Give the probability of the correct answer at each position.

    Parameters
    ----------
    fit : DataTree
    level : float, optional

    Returns
    -------
    DataFrame
        `mean`, `low` and `high`, indexed by position, and NaN where it was not measured. If some
        outcomes are unknown, `worst_low` and `worst_high` follow.

    Examples
    --------
    >>> fpa.correct_probability(fpa.fit(fpa.datasets.example())).tail()
    """
    table = correct_in(Curve.of(fit, level))
    if table is None:
        raise FpaError('the correct answer is not known; set data.attrs["correct_answer"]')
    return table


def correct_in(curve: Curve) -> pd.DataFrame | None:
    if (correct := curve.data.attrs.get("correct_answer")) is None:
        return None
    is_correct, figures = np.isin(curve.outcomes, correct), curve.estimates
    columns = {name: figures[name] @ is_correct for name in ("mean", "low", "high")}
    table = pd.DataFrame(columns, curve.data.get_index("position"), dtype=float)
    table.loc[~curve.measured] = np.nan
    return curve.worst.of(correct).added(table, curve.level) if curve.worst else table
