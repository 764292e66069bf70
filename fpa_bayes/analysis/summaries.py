"""The numbers that are read from a fitted curve."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from fpa_bayes.analysis.curve import Curve
from fpa_bayes.data.curve import curve_of
from fpa_bayes.data.response import text_between
from fpa_bayes.data.schema import base_slots
from fpa_bayes.data.weights import tvd
from fpa_bayes.errors import FpaError, require_fraction
from fpa_bayes.inference.result import interval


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
        bound `step_high`, and the `fork_probability` that it exceeds `min_size`.

    Examples
    --------
    >>> fpa.curve_summary(fpa.fit(fpa.simulate(positions=20)[0]))["mean"]
    """
    return summary_of(Curve.of(fit, level, min_size))


def summary_of(curve: Curve) -> xr.Dataset:
    data, mean, (low, high) = curve.data, curve.mean, curve.bounds
    by_outcome = {"mean": mean, "low": low, "high": high, "raw": curve_of(data).to_numpy()}
    by_step = {
        "step": tvd(mean[1:], mean[:-1]),
        "step_high": interval(curve.steps, curve.level)[1],
        "fork_probability": (curve.steps > curve.min_size).mean(0),
    }
    by_position = {
        "base_text": data["branch_token"].to_numpy()[np.arange(len(mean)), base_slots(data)],
        "rollouts": data["counts"].to_numpy().sum((1, 2)),
        "generated_tokens": data["generated_tokens"].to_numpy().sum(1),
    } | {name: np.append(values, np.nan) for name, values in by_step.items()}
    return xr.Dataset(
        {name: (("position", "outcome"), values) for name, values in by_outcome.items()}
        | {name: (("position",), values) for name, values in by_position.items()},
        {dim: data[dim] for dim in ("position", "outcome")},
        {"level": curve.level, "min_size": curve.min_size},
    )


def curve_table(
    fit: xr.DataTree, *, level: float | None = None, min_size: float | None = None
) -> pd.DataFrame:
    """Give `curve_summary` as a table.

    Parameters
    ----------
    fit : DataTree
    level, min_size : float, optional
        As for `forks`.

    Returns
    -------
    DataFrame
        A row for each position and outcome, as in `curve.csv`.

    Examples
    --------
    >>> fpa.curve_table(fpa.fit(fpa.simulate(positions=20)[0]))
    """
    return as_table(summary_of(Curve.of(fit, level, min_size)))


def as_table(summary: xr.Dataset) -> pd.DataFrame:
    table = summary.rename(base_text="token").to_dataframe(["position", "outcome"]).reset_index()
    columns = ["position", "token", "outcome", "mean", "low", "high", "raw", "rollouts"]
    return table[[*columns, "fork_probability"]]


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
    curve = Curve.of(fit)
    if "tuning" not in fit.children:
        raise FpaError(f"the model {fit.attrs['model']!r} has no segments; 'pooled' has")
    firsts = np.unique(fit["tuning"]["segment"], return_index=True)[1]
    starts = curve.positions[firsts]
    stops = np.append(starts[1:], curve.ends[-1])
    shares = np.array([part.mean(0) for part in np.split(curve.mean, firsts[1:])])
    return pd.DataFrame(
        {
            "start": starts,
            "end": stops - 1,
            "leader": np.take(curve.outcomes, shares.argmax(1)),
            "share": shares.max(1),
            "text": [text_between(curve.data, *span) for span in zip(starts, stops, strict=True)],
        }
    )


@dataclass(frozen=True)
class Settled:
    """From which position on the final answer keeps at least the `threshold` of probability."""

    outcome: str
    position: int | None
    low: int | None
    high: int | None
    probability: float
    threshold: float


def settled(fit: xr.DataTree, threshold: float = 0.9, *, level: float | None = None) -> Settled:
    """Find from where the base path's answer, or else the last position's leader, is settled.

    Parameters
    ----------
    fit : DataTree
    threshold : float
        The probability that the answer must keep from there on.
    level : float, optional

    Returns
    -------
    Settled
        The `outcome`, the median `position` with `low` and `high`, where None means "not by the
        end", and the `probability` that the answer settles at all.

    Examples
    --------
    >>> fpa.settled(fpa.fit(fpa.simulate(positions=20)[0]), threshold=0.5).position
    """
    require_fraction("threshold", threshold)
    return settled_in(Curve.of(fit, level), threshold)


def settled_in(curve: Curve, threshold: float = 0.9) -> Settled:
    outcomes, level, final = curve.outcomes, curve.level, curve.data.attrs.get("base_answer")
    index = outcomes.index(final) if final in outcomes else int(curve.mean[-1].argmax())
    holds = np.logical_and.accumulate(curve.draws[:, ::-1, index] >= threshold, axis=1)
    rows = len(curve.positions) - holds.sum(1)
    quantiles = np.quantile(rows, [0.5, (1 - level) / 2, (1 + level) / 2], method="inverted_cdf")
    median, low, high = ([*curve.positions.tolist(), None][row] for row in quantiles)
    return Settled(outcomes[index], median, low, high, float(holds[:, 0].mean()), threshold)


def correct_probability(fit: xr.DataTree, *, level: float | None = None) -> pd.DataFrame:
    """Give the probability of the correct answer at each position.

    Parameters
    ----------
    fit : DataTree
    level : float, optional

    Returns
    -------
    DataFrame
        `mean`, `low` and `high`, indexed by position.

    Examples
    --------
    >>> fpa.correct_probability(fpa.fit(fpa.datasets.example())).tail()
    """
    table = correct_in(summary_of(Curve.of(fit, level)), fit["constant_data"].attrs)
    if table is None:
        raise FpaError('the correct answer is not known; set data.attrs["correct_answer"]')
    return table


def correct_in(summary: xr.Dataset, attrs: dict) -> pd.DataFrame | None:
    if "correct_answer" not in attrs:
        return None
    correct = summary[["mean", "low", "high"]].reindex(
        outcome=[attrs["correct_answer"]], fill_value=0
    )
    return correct.squeeze("outcome", drop=True).to_dataframe()
