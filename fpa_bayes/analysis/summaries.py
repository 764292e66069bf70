"""The numbers that are read from a fitted curve."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from fpa_bayes.analysis.forking import step_sizes, text_between
from fpa_bayes.data.curve import outcome_curve
from fpa_bayes.data.schema import base_slots
from fpa_bayes.errors import FpaError, require_fraction
from fpa_bayes.inference.result import curve_draws, data_of, interval, level_of


def curve_summary(
    fit: xr.DataTree, *, level: float | None = None, min_size: float = 0.1
) -> xr.Dataset:
    """The numbers behind the plots.

    (position, outcome): `mean`, `low`, `high` and `raw`. (position): `base_text`, `rollouts`,
    `generated_tokens`, and of the jump to the next position its size `step` (the TVD between the
    two posterior means), its upper bound `step_high`, and `fork_probability`, that it exceeds
    `min_size`.
    """
    level, data, curve = level_of(fit, level), data_of(fit), curve_draws(fit)
    mean, sizes = curve.mean(0, dtype=float), step_sizes(curve)
    low, high = interval(curve, level)
    by_outcome = {"mean": mean, "low": low, "high": high, "raw": outcome_curve(data).to_numpy()}
    by_step = {
        "step": step_sizes(mean[None])[0],
        "step_high": interval(sizes, level)[1],
        "fork_probability": (sizes > min_size).mean(0),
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
        {"level": level, "min_size": min_size},
    )


def curve_table(
    fit: xr.DataTree, *, level: float | None = None, min_size: float = 0.1
) -> pd.DataFrame:
    """`curve_summary` with a row for each position and outcome, as in `curve.csv`."""
    table = (
        curve_summary(fit, level=level, min_size=min_size)
        .to_dataframe(["position", "outcome"])
        .reset_index()
    )
    columns = ["position", "token", "outcome", "mean", "low", "high", "raw", "rollouts"]
    return table.rename(columns={"base_text": "token"})[[*columns, "fork_probability"]]


def segment_table(fit: xr.DataTree) -> pd.DataFrame:
    """PELT's segments in a `pooled` or `segments` fit: their tokens, text and leading outcome."""
    data = data_of(fit)
    if "tuning" not in fit.children:
        raise FpaError(f"the model {fit.attrs['model']!r} has no segments; 'pooled' has")
    positions, mean = data["position"].to_numpy(), curve_draws(fit).mean(0)
    firsts = np.unique(fit["tuning"]["segment"], return_index=True)[1]
    starts = positions[firsts]
    ends = np.append(starts[1:], max(data.sizes.get("token", 0), positions[-1] + 1)) - 1
    shares = np.array([part.mean(0) for part in np.split(mean, firsts[1:])])
    return pd.DataFrame(
        {
            "start": starts,
            "end": ends,
            "leader": data["outcome"].to_numpy()[shares.argmax(1)],
            "share": shares.max(1),
            "text": [text_between(data, *span) for span in zip(starts, ends, strict=True)],
        }
    )


@dataclass(frozen=True)
class Settled:
    """From which position on the final answer keeps at least the `threshold` of probability.

    `position` is the posterior median and `low` to `high` its interval; None means "not by the last
    position". `probability` is that the answer is settled by then at all.
    """

    outcome: str
    position: int | None
    low: int | None
    high: int | None
    probability: float
    threshold: float


def settled(fit: xr.DataTree, threshold: float = 0.9, *, level: float | None = None) -> Settled:
    """When the base path's answer is settled; where that is unknown, the last position's leader."""
    require_fraction("threshold", threshold)
    level, data, curve = level_of(fit, level), data_of(fit), curve_draws(fit)
    outcomes, positions = data["outcome"].values.tolist(), data["position"].values.tolist()
    final = data.attrs.get("base_answer")
    index = outcomes.index(final) if final in outcomes else int(curve[:, -1].mean(0).argmax())
    holds = np.logical_and.accumulate(curve[:, ::-1, index] >= threshold, axis=1)
    rows = len(positions) - holds.sum(1)
    quantiles = np.quantile(rows, [0.5, (1 - level) / 2, (1 + level) / 2], method="inverted_cdf")
    median, low, high = ([*positions, None][row] for row in quantiles)
    return Settled(outcomes[index], median, low, high, float(holds[:, 0].mean()), threshold)


def correct_probability(fit: xr.DataTree, *, level: float | None = None) -> pd.DataFrame:
    """The probability of the correct answer at each position: `mean`, `low` and `high`."""
    level, data = level_of(fit, level), data_of(fit)
    if "correct_answer" not in data.attrs:
        raise FpaError('the correct answer is not known; set data.attrs["correct_answer"]')
    draws = curve_draws(fit)[:, :, data["outcome"].values == data.attrs["correct_answer"]].sum(-1)
    low, high = interval(draws, level)
    return pd.DataFrame(
        {"mean": draws.mean(0), "low": low, "high": high}, data.get_index("position")
    )
