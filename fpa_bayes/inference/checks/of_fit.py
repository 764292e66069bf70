"""Checks of a model's fit."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr

from fpa_bayes.data.curve import MEANS, SHARES, counts_of, kind_of, mean_of
from fpa_bayes.data.named_outcomes import VALUE
from fpa_bayes.inference.checks.record import Check
from fpa_bayes.models.base import Model
from fpa_bayes.models.numeric.values import Values
from fpa_bayes.models.observations import Observations
from fpa_bayes.models.predictive import replicate
from fpa_bayes.models.sampling import Groups, Sampling

_REPLICATES = 39
# ArviZ takes a millisecond for each position, so all of them would take as long as the fit.
_POSITIONS_WATCHED = 20


def fit_checks(
    data: xr.Dataset, groups: Groups, curve: np.ndarray, model: Model | None, sampling: Sampling
) -> Iterator[Check]:
    """`curve` is (chain, draw, position, outcome). Without a model, rollouts follow the curve."""
    yield _convergence(groups, curve)
    strays: Any = {SHARES: _stray_counts, MEANS: _stray_means}[kind_of(data)]
    yield _predictive_fit(strays(data, curve, groups["posterior"], model, sampling))
    if "tuning" in groups:
        yield _tuning_edge(groups["tuning"])


def _convergence(groups: Groups, curve: np.ndarray) -> Check:
    """R-hat and ESS at evenly spaced positions, of the outcome whose draws vary most there."""
    spread = np.ptp(curve[:, :: max(curve.shape[1] // 16, 1)], axis=(0, 1))
    rows = np.flatnonzero(spread.max(1) > 1e-6 * min(spread.max(), 1))
    if groups["posterior"].attrs.get("independent_draws") or not len(rows):
        return Check("convergence", np.nan, "The draws are exact, with nothing to converge.")
    from arviz_stats.base import array_stats

    rows = rows[:: -(-len(rows) // _POSITIONS_WATCHED)]
    draws = np.moveaxis(curve[:, :, rows, spread.argmax(1)[rows]], -1, 0).astype(float)
    # A lone chain is compared with itself, half against half.
    if draws.shape[1] == 1:
        draws = draws[..., draws.shape[2] % 2 :].reshape(len(rows), 2, -1)
    worst_rhat = np.quantile(array_stats.rhat(draws), 0.95)
    worst_ess = np.quantile(array_stats.ess(draws), 0.05)
    stats = groups.get("sample_stats", xr.Dataset())
    diverged = float(stats["diverging"].mean()) if "diverging" in stats else 0.0
    return Check(
        "convergence",
        worst_rhat,
        f"At 95% of positions R-hat is at most {worst_rhat:.3f} and the effective sample size at "
        f"least {worst_ess:.0f}." + (f" {diverged:.1%} of draws diverged." if diverged else ""),
        "The chains disagree or move slowly. Fit with more draws; if draws diverge, "
        "reparameterise the model.",
        warn=worst_rhat > 1.05 or worst_ess < 200 or diverged > 0,
        fail=worst_rhat > 1.1 or worst_ess < 50 or diverged > 0.05,
    )


def _stray_counts(
    data: xr.Dataset, curve: np.ndarray, draws: xr.Dataset, model: Model | None, sampling: Sampling
) -> np.ndarray:
    """Whether each sampled position lies further from the curve than 95% of replicates do."""
    seen, mean = Observations.of(data), curve.mean((0, 1))
    picked = np.linspace(0, curve.shape[1] - 1, -(-_REPLICATES // len(curve))).astype(int)
    if model is None:
        replicates = replicate(seen, curve[:, picked], sampling.rng(3))
    else:
        replicates = model.replicate(data, draws.isel(draw=picked), sampling)["counts"].to_numpy()
    expected = np.sqrt(seen.counts.sum(1, keepdims=True) * mean)

    def distance(counts: np.ndarray) -> np.ndarray:
        return ((np.sqrt(counts) - expected) ** 2).sum(-1)[seen.sampled]

    observed, flat = distance(seen.counts) - 1e-9, replicates.reshape(-1, *mean.shape)
    as_far = sum(distance(counts) >= observed for counts in flat[:_REPLICATES])
    return np.asarray((as_far + 1) / (_REPLICATES + 1) <= 0.05)


def _stray_means(data: xr.Dataset, curve: np.ndarray, draws: xr.Dataset, *_: object) -> np.ndarray:
    """Whether each sampled position's plain mean lies outside its 95% predictive range."""
    if "read_mean" in draws:
        curve = draws["read_mean"].to_numpy()[..., None]
    # With its branches taken together, a position's scatter includes that between them.
    values = Values.of(data.assign_attrs(has_branch_probs=0))
    rollouts = counts_of(data).sel(outcome=VALUE).to_numpy()
    rows = np.flatnonzero(rollouts)
    own = values.squares[rows, values.base_slot[rows]] / np.maximum(rollouts[rows] - 1, 1)
    noise = values.spread**2 * np.maximum(values.local_variance[rows], own) / rollouts[rows]
    error = mean_of(data).to_numpy()[rows] - curve[..., 0].mean((0, 1))[rows]
    return np.abs(error) > 1.96 * np.sqrt(noise + curve[..., 0].var((0, 1))[rows])


def _predictive_fit(is_stray: np.ndarray) -> Check:
    share, error = is_stray.mean(), np.sqrt(0.05 * 0.95 / len(is_stray))
    return Check(
        "predictive fit",
        share,
        f"{share:.1%} of sampled positions lie outside what the model predicts; up to 5% should.",
        "The curve is too smooth for these rollouts. Try another model, and rank them with "
        "fpa.compare.",
        warn=share > 0.05 + 2.5 * error,
        fail=share > max(0.15, 0.05 + 4 * error),
    )


def _tuning_edge(tuning: xr.Dataset) -> Check:
    """An edge matters only where the score still rises towards it."""
    edges = []
    for name, other in (("penalty", "bandwidth"), ("bandwidth", "penalty")):
        fixed = {"cost": tuning.attrs["cost"], other: tuning.attrs[other]}
        scores, values = tuning["held_out_log_likelihood"].sel(fixed).values, tuning[name].values
        for edge, inner in ((0, 1), (-1, -2)) if len(values) > 1 else ():
            if values[edge] == tuning.attrs[name] and scores[edge] > scores[inner] + 1:
                edges.append(f"{name} {values[edge]:g}")
    return Check(
        "tuning",
        len(edges),
        f"The best {' and '.join(edges)} lies at the edge of its grid."
        if edges
        else "No setting beyond the edge of the grid looks better.",
        "A better one may lie beyond; pass a wider list of values to fit.",
        warn=bool(edges),
    )
