"""Checks of the rollouts themselves, whatever the model."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from fpa_bayes.data.rollouts import rank_within, rollouts_of
from fpa_bayes.data.schema import OTHER, base_slots, branch_weights, has_branch_probs, is_mixture
from fpa_bayes.data.weights import normalise
from fpa_bayes.inference.checks.record import Check, judge

_NEARLY_CERTAIN = 0.98
_LEAST_FREEDOM = 20


def data_checks(data: xr.Dataset) -> Iterator[Check]:
    counts = data["counts"].to_numpy()
    yield from _overdispersion(data)
    other = counts[..., data["outcome"].values == OTHER].sum() / counts.sum()
    yield judge(
        "other outcomes",
        other,
        f'{other:.1%} of rollouts ended in "{OTHER}".',
        "The curve may follow whether an answer could be read, more than which it was. Read some "
        "of them, and mend the prompt or the extraction.",
        warn=other > 0.1,
        fail=other > 0.3,
    )
    if "rollout_finish_reason" in data:
        cut_off = (rollouts_of(data).extras["finish_reason"] == "length").sum() / counts.sum()
        yield judge(
            "cut-off rollouts",
            cut_off,
            f"{cut_off:.1%} of rollouts were cut off at the token limit.",
            "Length predicts the answer, so this can bias the curve. Collect with more max_tokens.",
            warn=cut_off > 0.05,
            fail=cut_off > 0.25,
        )
    if has_branch_probs(data):
        yield from _mass_left_out(data)


def _mass_left_out(data: xr.Dataset) -> Iterator[Check]:
    weight, rollouts = branch_weights(data), data["counts"].to_numpy().sum(-1)
    unkept = np.maximum(1 - np.where(weight > 0, data["branch_prob"], 0).sum(1), 0)
    yield judge(
        "branch threshold",
        unkept.mean(),
        f"Tokens under the branch threshold hold {unkept.mean():.1%} of the probability on "
        f"average, and {unkept.max():.0%} at position {data['position'].values[unkept.argmax()]}.",
        "The curve describes the kept tokens only. Collect with a lower threshold to take in more.",
        warn=unkept.mean() > 0.1,
        fail=unkept.mean() > 0.3,
    )
    if not is_mixture(data):
        missed = (weight * (rollouts == 0)).sum(1)[rollouts.any(1)].mean()
        yield judge(
            "unsampled branches",
            missed,
            f"At sampled positions, branches without rollouts hold {missed:.1%} of the weight.",
            "The raw curve and every model but 'branching' leave them out; use 'branching'.",
            warn=missed > 0.1,
            fail=False,
        )


def _overdispersion(data: xr.Dataset) -> Iterator[Check]:
    """Whether two samples of one distribution differ by more than multinomial noise.

    The samples are the base branches on both sides of a nearly certain token or, where there are
    too few of those, the earlier and later halves of each branch's rollouts.
    """
    counts, rows, slots = (
        data["counts"].to_numpy(),
        np.arange(data.sizes["position"]),
        base_slots(data),
    )
    base = counts[rows, slots]
    same = data["branch_prob"].to_numpy()[rows, slots][1:] >= _NEARLY_CERTAIN
    same &= (np.diff(data["position"].to_numpy()) == 1) & has_branch_probs(data)
    statistic, freedom = _pearson(base[:-1][same], base[1:][same])
    if freedom < _LEAST_FREEDOM and "rollout_outcome" in data:
        rollouts = rollouts_of(data)
        rank = rank_within(rollouts.row * counts.shape[1] + rollouts.slot)
        early = rollouts.take(2 * rank < counts.sum(-1)[rollouts.row, rollouts.slot])
        half = early.counts(counts.shape)
        statistic, freedom = _pearson(half[counts.any(-1)], (counts - half)[counts.any(-1)])
    if freedom >= _LEAST_FREEDOM:
        ratio, error = statistic / freedom, np.sqrt(3 / freedom)
        yield judge(
            "overdispersion",
            ratio,
            f"Samples of one distribution differ {ratio:.2f} times as much as chance predicts.",
            "Rollouts may be repeated, or come from different settings, so the intervals are too "
            "narrow. Check the seeds and the server.",
            warn=ratio > max(1.2, 1 + 3 * error),
            fail=ratio > max(1.5, 1 + 4 * error),
        )


def _pearson(first: np.ndarray, second: np.ndarray) -> tuple[float, float]:
    """The summed chi-square of pairs of count vectors, and its exact mean under shuffling."""
    both = first.any(1) & second.any(1)
    first, second = first[both], second[both]
    n_first, n_second, pooled = first.sum(1), second.sum(1), normalise(first + second)
    total = n_first + n_second
    distance = ((normalise(first) - normalise(second)) ** 2 / np.where(pooled, pooled, 1)).sum(1)
    expected = (np.count_nonzero(pooled, axis=1) - 1) * total / (total - 1)
    return float((distance * n_first / total * n_second).sum()), float(expected.sum())
