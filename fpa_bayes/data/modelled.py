"""Outcomes as models see them: each kind of unknown one apart, rare answers pooled."""

import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from fpa_bayes.data.checked import true_labels
from fpa_bayes.data.curve import curve_of
from fpa_bayes.data.non_answers import UNFINISHED
from fpa_bayes.data.rollouts import relabel, rollouts_of
from fpa_bayes.data.schema import NOT_ANSWERS, OTHER, RARE
from fpa_bayes.errors import FpaWarning

MOST_OUTCOMES = 50


def as_modelled(data: xr.Dataset) -> xr.Dataset:
    return modelled_alike([data])[0]


def modelled_alike(paths: Sequence[xr.Dataset]) -> list[xr.Dataset]:
    """With the same outcomes in each, since one that any path reaches is open at their start."""
    paths = [with_labels(_with_unfinished_apart(data), true_labels(data)) for data in paths]
    paths = _with_rare_pooled(paths)
    labels = _all_labels(paths)
    return [
        data
        if data["outcome"].values.tolist() == labels
        else data.reindex(outcome=labels, fill_value=0)
        for data in paths
    ]


def with_labels(data: xr.Dataset, labels: list[str]) -> xr.Dataset:
    """With these outcomes too, though no rollout was read so. Once pooled, they count as rare."""
    labels = list(dict.fromkeys([*(known := data["outcome"].values.tolist()), *labels]))
    if labels == known or "pooled_outcomes" in data.attrs:
        return data
    return data.reindex(outcome=labels, fill_value=0)


def _all_labels(paths: Sequence[xr.Dataset]) -> list[str]:
    """In the order of a path that has them all, if one does."""
    each = [data["outcome"].values.tolist() for data in paths]
    every, longest = set().union(*each), max(each, key=len)
    return (
        longest
        if len(longest) == len(every)
        else sorted(every, key=lambda k: (k in NOT_ANSWERS, k))
    )


def relabelled[T: (xr.Dataset, xr.DataArray)](reference: T, like: xr.Dataset) -> T:
    """Other rollouts, or a known curve, with their outcomes grouped as the modelled `like` has."""
    labels = like["outcome"].values.tolist()
    are_apart = OTHER not in labels or any(label in labels for label in UNFINISHED.values())
    if isinstance(reference, xr.Dataset) and are_apart:
        reference = _with_unfinished_apart(reference)
    if "pooled_outcomes" not in like.attrs:
        return reference
    # A fit of format 1 pooled them as "Other".
    rest = RARE if RARE in labels else OTHER
    kept = [label for label in labels if label != rest]
    if isinstance(reference, xr.Dataset):
        return _keeping(reference, kept, rest)
    return _summed(reference, kept, rest)


def _with_unfinished_apart(data: xr.Dataset) -> xr.Dataset:
    """Tables, numbers and runs of format 1 have them under "Other", with a finish reason."""
    labels, is_closed = data["outcome"].values.tolist(), "closed_outcomes" in data.attrs
    if "rollout_finish_reason" not in data or OTHER not in labels or is_closed:
        return data
    rollouts, attrs = rollouts_of(data), dict(data.attrs)
    outcome, is_other = rollouts.outcome.copy(), rollouts.outcome == labels.index(OTHER)
    for reason, label in UNFINISHED.items():
        if (is_this := is_other & (rollouts.extras["finish_reason"] == reason)).any():
            labels = list(dict.fromkeys([*labels, label]))
            outcome[is_this] = labels.index(label)
            if attrs.get("base_answer") == OTHER and attrs.get("base_finish_reason") == reason:
                attrs["base_answer"] = label
    if np.array_equal(outcome, rollouts.outcome):
        return data
    return relabel(data, replace(rollouts, outcome=outcome), labels).assign_attrs(attrs)


def _with_rare_pooled(paths: list[xr.Dataset]) -> list[xr.Dataset]:
    """At most 50 outcomes, or more only if more than that lead at some position of some path."""
    labels = np.array(_all_labels(paths), object)
    if len(labels) <= MOST_OUTCOMES or all("pooled_outcomes" in data.attrs for data in paths):
        return paths
    index, totals = pd.Index(labels), np.zeros(len(labels), int)
    for data in paths:
        own = index.get_indexer(data["outcome"].to_numpy())
        totals[own] += data["counts"].sum(("position", "branch")).to_numpy()
    by_frequency = np.argsort(-totals, kind="stable")
    names = ("correct_answer", "base_answer", "base_truth")
    keep = np.isin(
        labels, [*(data.attrs.get(k, OTHER) for data in paths for k in names), *NOT_ANSWERS]
    )
    found = Counter(label for data in paths for label in true_labels(data))
    keep |= np.isin(labels, [label for label, times in found.most_common(10) if times > 1])
    for data in paths:
        # Of answers that tie for the lead, the one most frequent overall leads.
        ranked = by_frequency[np.isin(labels[by_frequency], data["outcome"].to_numpy())]
        curve = curve_of(data).dropna("position").sel(outcome=labels[ranked]).to_numpy()
        keep[ranked[curve.argmax(1)]] = True
    keep &= labels != RARE
    spare = [k for k in by_frequency if not keep[k] and labels[k] != RARE]
    keep[spare[: max(MOST_OUTCOMES - 1 - keep.sum(), 0)]] = True
    if keep.all():
        return paths
    warnings.warn(
        f"{len(labels):,} distinct outcomes: modelling {keep.sum()} of them, and pooling the other "
        f'{(~keep).sum():,} ({totals[~keep].sum() / totals.sum():.1%} of rollouts) as "{RARE}"',
        FpaWarning,
        stacklevel=4,
    )
    pooled = (_keeping(data, labels[keep].tolist(), RARE) for data in paths)
    return [data.assign_attrs(pooled_outcomes=int((~keep).sum())) for data in pooled]


def _keeping(data: xr.Dataset, labels: list[str], rest: str) -> xr.Dataset:
    result = data.drop_dims("outcome").assign(counts=_summed(data["counts"], labels, rest))
    if "rollout_outcome" in data:
        outcome = data["rollout_outcome"]
        result["rollout_outcome"] = outcome.where(outcome.to_pandas().isin(labels).values, rest)
    return result


def _summed(values: xr.DataArray, labels: list[str], rest: str) -> xr.DataArray:
    """These outcomes, and the sum of all others as a last one."""
    kept = values.reindex(outcome=labels, fill_value=0)
    others = (values.sum("outcome") - kept.sum("outcome")).expand_dims(outcome=[rest], axis=-1)
    return xr.concat([kept, others], "outcome")
