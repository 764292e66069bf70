"""How close a fit comes to a reference."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from fpa_bayes.analysis.curve import Curve
from fpa_bayes.data.curve import curve_of, mean_of, variance_of
from fpa_bayes.data.modelled import relabelled
from fpa_bayes.data.named_outcomes import VALUE, outcome_name, select_outcome
from fpa_bayes.data.rollouts import rollouts_of
from fpa_bayes.data.schema import branch_weights, is_mixture, validate
from fpa_bayes.data.weights import sampled_weights, tvd
from fpa_bayes.errors import FpaError
from fpa_bayes.inference.result import interval
from fpa_bayes.inference.trees import for_each_question

# Coverage is counted where the reference lies in this range: at 0 or 1 an interval has no say.
UNDECIDED = (0.05, 0.95)
_BLOCK = 2000

type Reference = xr.Dataset | xr.DataArray


@for_each_question
def score(
    fit: xr.DataTree, reference: Reference, *, level: float | None = None, seed: int = 0
) -> pd.Series:
    """Score a fit against other rollouts, or a known curve, at the positions that they share.

    Parameters
    ----------
    fit : DataTree
        One fit, or a tree of them, which gives a table with a row for each.
    reference : Dataset, DataArray or DataTree
    level : float, optional
    seed : int

    Returns
    -------
    Series
        `tvd` of the posterior mean, which is the paper's figure; `raw_tvd` of the raw curve;
        `draws_tvd` of the draws, with an interval; `rmse`; and the `coverage` and `width` of the
        intervals at the `undecided` values between .05 and .95. `rmse` and `coverage` allow for the
        reference's noise. A number has `error`, the mean absolute one, in place of the TVDs.

    Examples
    --------
    >>> data, truth = fpa.simulate(positions=20)
    >>> fpa.score(fpa.fit(data), truth)
    """
    curve = Curve.of(fit, level)
    if curve.is_numeric:
        return _numeric_score(curve, reference, seed)
    return score_of(curve, *reference_curve(curve, checked(reference)), seed)


def _numeric_score(curve: Curve, reference: Reference, seed: int) -> pd.Series:
    if isinstance(reference, xr.DataArray):
        known, variance = reference, 0 * reference
    else:
        reference = select_outcome(validate(reference), curve.outcomes[0])
        rollouts, count = rollouts_of(reference), reference["counts"].sel(outcome=VALUE).to_numpy()
        squares, n = np.zeros(count.shape), np.maximum(count, 1)
        np.add.at(
            squares, (rollouts.row, rollouts.slot), np.nan_to_num(rollouts.extras["value"]) ** 2
        )
        spread = (squares - reference["value_sum"].to_numpy() ** 2 / n) / np.maximum(n - 1, 1)
        weight = sampled_weights(count, branch_weights(reference), is_mixture(reference))
        known = mean_of(reference)
        variance = known.copy(data=(weight**2 * spread / n).sum(1))
    positions = _shared_positions(curve, known)
    truth, noise = (each.sel(position=positions).to_numpy() for each in (known, variance))
    draws = curve.draws[:, np.searchsorted(curve.positions, positions), 0]
    jitter = np.random.default_rng(seed).normal(0, np.sqrt(noise.clip(0)), draws.shape)
    (below, above), error = interval(draws + jitter, curve.level), draws.mean(0) - truth
    figures = {
        "error": np.abs(error).mean(),
        "rmse": np.sqrt(max((error**2 - noise).mean(), 0)),
        "coverage": ((below <= truth) & (truth <= above)).mean(),
        "width": np.ptp(interval(draws, curve.level), axis=0).mean(),
        "level": curve.level,
    }
    return pd.Series(figures, dtype=float)


def _shared_positions(curve: Curve, known: xr.DataArray) -> np.ndarray:
    shared = np.intersect1d(known.dropna("position")["position"], curve.positions[curve.measured])
    if not len(shared):
        raise FpaError("the reference covers none of the fit's positions")
    return shared


def score_of(curve: Curve, known: xr.DataArray, noise: xr.DataArray, seed: int = 0) -> pd.Series:
    rows, truth = np.searchsorted(curve.positions, known["position"]), known.to_numpy()
    draws, level = curve.draws, curve.level
    if truth.shape != draws.shape[1:]:
        draws = np.pad(draws[:, rows], [(0, 0), (0, 0), (0, truth.shape[1] - draws.shape[2])])
    raw = curve_of(curve.data).reindex(outcome=known["outcome"], fill_value=0).to_numpy()[rows]
    errors = Errors.of(draws, truth, noise.to_numpy(), level, np.random.default_rng(seed))
    draws_tvd = np.array([tvd(draw, truth).mean() for draw in draws])
    low, high = interval(draws_tvd, level)
    return pd.Series(
        {
            "tvd": errors.tvd.mean(),
            "raw_tvd": pd.Series(tvd(raw, truth)).mean(),
            "draws_tvd": np.median(draws_tvd),
            "draws_tvd_low": low,
            "draws_tvd_high": high,
            "rmse": np.sqrt(max(errors.squared.mean(), 0)),
            "coverage": pd.Series(errors.covered).mean(),
            "width": pd.Series(errors.width).mean(),
            "undecided": len(errors.covered),
            "level": level,
        },
        dtype=float,
    )


@dataclass(frozen=True)
class Errors:
    tvd: np.ndarray  # (position)
    squared: np.ndarray  # (position), less the reference's own noise
    covered: np.ndarray  # (undecided value)
    width: np.ndarray  # (undecided value)

    @classmethod
    def of(
        cls,
        draws: np.ndarray,
        truth: np.ndarray,
        noise: np.ndarray,
        level: float,
        rng: np.random.Generator,
    ) -> "Errors":
        """Of `draws` (draw, position, outcome), against a `truth` of variance `noise`."""
        mean = draws.mean(0, dtype=float)
        undecided = (truth > UNDECIDED[0]) & (truth < UNDECIDED[1])
        covered, width = [], []
        # In blocks of positions, so that a long path's draws are never copied whole.
        for start in range(0, len(truth), _BLOCK):
            block = slice(start, start + _BLOCK)
            chosen = undecided[block]
            values, open_draws = truth[block][chosen], draws[:, block][:, chosen]
            jitter = rng.standard_normal(open_draws.shape, np.float32)
            jitter *= np.sqrt(noise[block][chosen], dtype=np.float32)
            below, above = interval(open_draws + jitter, level)
            covered.append((below <= values) & (values <= above))
            width.append(np.ptp(interval(open_draws, level), axis=0))
        squared = ((mean - truth) ** 2 - noise).sum(1)
        return cls(tvd(mean, truth), squared, np.concatenate(covered), np.concatenate(width))


def complete_curve(reference: xr.Dataset) -> xr.DataArray:
    """The raw curve, NaN where a branch has no rollouts and so the curve would be another."""
    curve = curve_of(reference)
    if is_mixture(reference):
        return curve
    missing = ~reference["counts"].any("outcome") & (branch_weights(reference) > 0)
    return curve.where(~missing.any("branch"))


def checked(reference: Reference) -> Reference:
    if not isinstance(reference, xr.DataArray):
        return validate(reference)
    if set(reference.dims) != {"position", "outcome"}:
        raise FpaError("a reference curve must have the dims position and outcome")
    return reference


def reference_curve(fitted: Curve, reference: Reference) -> tuple[xr.DataArray, xr.DataArray]:
    """A reference's curve and its variance, at the measured positions where it is known.

    The fit's outcomes come first, then any that only the reference has.
    """
    data = fitted.data
    if isinstance(reference, xr.DataArray):
        curve = relabelled(reference, data).transpose("position", "outcome")
        variance = 0 * curve
    else:
        reference = relabelled(select_outcome(reference, outcome_name(data)), data)
        curve, variance = complete_curve(reference), variance_of(reference, ddof=1)
    known = _shared_positions(fitted, curve)
    outcomes = list(
        dict.fromkeys(data["outcome"].values.tolist() + curve["outcome"].values.tolist())
    )
    return (
        curve.reindex(position=known, outcome=outcomes, fill_value=0),
        variance.reindex(position=known, outcome=outcomes, fill_value=0),
    )
