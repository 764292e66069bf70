"""Pool rare outcomes, where there are too many to model."""

import warnings

import numpy as np
import xarray as xr

from fpa_bayes.data.curve import outcome_curve
from fpa_bayes.data.schema import OTHER
from fpa_bayes.errors import FpaWarning

MOST_OUTCOMES = 50


def pool_rare_outcomes(data: xr.Dataset) -> xr.Dataset:
    """`data` with at most 50 outcomes, or more only if more than that lead at some position."""
    labels = data["outcome"].to_numpy()
    if len(labels) <= MOST_OUTCOMES:
        return data
    totals = data["counts"].sum(("position", "branch")).to_numpy()
    by_frequency = np.argsort(-totals, kind="stable")
    curve = outcome_curve(data).dropna("position").to_numpy()
    keep = np.isin(
        labels, [data.attrs.get(name, OTHER) for name in ("correct_answer", "base_answer")]
    )
    # Of answers that tie for the lead, the one most frequent overall leads.
    keep[by_frequency[curve[:, by_frequency].argmax(1)]] = True
    keep &= labels != OTHER
    spare = [k for k in by_frequency if not keep[k] and labels[k] != OTHER]
    keep[spare[: max(MOST_OUTCOMES - 1 - keep.sum(), 0)]] = True

    pooled = ~keep & (labels != OTHER)
    warnings.warn(
        f"{len(labels):,} distinct outcomes: modelling {keep.sum()} of them, and pooling the other "
        f'{pooled.sum():,} ({totals[pooled].sum() / totals.sum():.1%} of rollouts) as "{OTHER}"',
        FpaWarning,
        stacklevel=2,
    )
    return keep_outcomes(data, labels[keep].tolist()).assign_attrs(
        pooled_outcomes=int(pooled.sum())
    )


def keep_outcomes(data: xr.Dataset, labels: list[str]) -> xr.Dataset:
    """`data` with these outcomes, and all the rest as a last one, "Other"."""
    kept = data["counts"].reindex(outcome=labels, fill_value=0)
    rest = (data["counts"].sum("outcome") - kept.sum("outcome")).expand_dims(
        outcome=[OTHER], axis=-1
    )
    result = data.drop_dims("outcome").assign(counts=xr.concat([kept, rest], "outcome"))
    if "rollout_outcome" in data:
        outcome = data["rollout_outcome"]
        result["rollout_outcome"] = outcome.where(outcome.to_pandas().isin(labels).values, OTHER)
    return result
