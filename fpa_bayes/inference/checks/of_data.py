"""Checks of the rollouts themselves, whatever the model."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from fpa_bayes.data.coverage import coverage_of, missing_mass
from fpa_bayes.data.curve import kind_of
from fpa_bayes.data.named_outcomes import is_numeric
from fpa_bayes.data.non_answers import AT_A_LIMIT, NON_ANSWERS, TOO_LONG, UNFINISHED, UNKNOWN
from fpa_bayes.data.response import unit_of
from fpa_bayes.data.rollouts import rank_within, rollouts_of
from fpa_bayes.data.schema import OTHER, base_slots, branch_weights, has_branch_probs, is_mixture
from fpa_bayes.data.weights import normalise
from fpa_bayes.inference.checks.of_scorer import scorer_checks
from fpa_bayes.inference.checks.record import Check

_NEARLY_CERTAIN = 0.98
_LEAST_FREEDOM = 20


def data_checks(data: xr.Dataset, models_branches: bool = False) -> Iterator[Check]:
    """`models_branches` says that the model estimates the branches that have no rollouts."""
    coverage = coverage_of(data)
    yield Check(
        "coverage",
        coverage.share,
        coverage.sentence,
        "The results are about the measured part alone."
        if coverage.planned is None
        else "Run the same command again to finish it.",
        warn=not coverage.is_whole,
        fail=coverage.planned is not None,
    )
    yield from _overdispersion(data)
    yield from _non_answers(data)
    yield from _retries(data)
    yield from _ending(data)
    yield from scorer_checks(data)
    if has_branch_probs(data):
        yield _missing_mass(data)
        if not is_mixture(data) and not models_branches:
            yield _unsampled_branches(data)


def _non_answers(data: xr.Dataset) -> Iterator[Check]:
    in_curve, labels = branch_weights(data) > 0, data["outcome"].to_numpy()
    counts = data["counts"].to_numpy()[in_curve].sum(0)
    totals = {label: counts[labels == label].sum() for label in NON_ANSWERS}
    # These are listed even where there are none.
    sought = [OTHER]
    if "rollout_finish_reason" in data:
        rollouts = rollouts_of(data)
        rollouts = rollouts.take(in_curve[rollouts.row, rollouts.slot])
        sought.append(TOO_LONG.label)
        for reason, label in UNFINISHED.items():
            outcomes = labels[rollouts.outcome[rollouts.extras["finish_reason"] == reason]]
            totals[OTHER] -= (outcomes == OTHER).sum()
            totals[label] += (outcomes != label).sum()
    kinds = NON_ANSWERS | ({TOO_LONG.label: AT_A_LIMIT} if unit_of(data).is_episode else {})
    for label, each in kinds.items():
        if (share := totals[label] / counts.sum()) or label in sought:
            found = each.finding.format(share=share, noun=kind_of(data).noun, label=label)
            yield Check(each.check, share, found, each.remedy, share > each.warn, share > each.fail)


def _retries(data: xr.Dataset) -> Iterator[Check]:
    if "rollout_retries" in data:
        share = float((data["rollout_retries"] > 0).mean())
        yield Check(
            "retried rollouts",
            share,
            f"{share:.1%} of rollouts were tried again after the agent raised an error.",
            "If the errors follow from what the model did, the curve may be off by as much. Have "
            "the agent return such an ending as an outcome.",
            warn=share > 0.02,
        )


def _ending(data: xr.Dataset) -> Iterator[Check]:
    """With all its turns kept, an episode has nothing left to do but to be scored."""
    own, labels = data.attrs.get("base_answer"), data["outcome"].to_numpy()
    if data["position"].values[-1] != data.sizes.get("turn") or own in (None, *NON_ANSWERS):
        return
    counts = data["counts"].to_numpy()[-1, branch_weights(data)[-1] > 0].sum(0)
    if (known := counts[~np.isin(labels, list(UNKNOWN))].sum()) and not is_numeric(data):
        share = float(1 - counts[labels == own].sum() / known)
        yield Check(
            "recorded outcome",
            share,
            f"Of the rollouts that keep every turn, {share:.0%} end otherwise than the recording.",
            "The environment or the scorer is not as it was, or the scorer is noisy.",
            warn=share > 0.1,
            fail=share > 0.5 and known >= 3,
        )


def _missing_mass(data: xr.Dataset) -> Check:
    missing, limit = missing_mass(data), 0.1
    return Check(
        "branch threshold",
        missing.max(),
        f"Tokens without a branch hold at most {missing.max():.0%} of the probability, at "
        f"position {data['position'].values[missing.argmax()]}.",
        f"They hold over {limit:.0%} at {(missing > limit).sum():,} of {len(missing):,} positions, "
        "and no rollout starts with them. By default, a run of fpa collect samples them too.",
        warn=missing.max() > limit,
        fail=missing.max() > 0.5,
    )


def _unsampled_branches(data: xr.Dataset) -> Check:
    sampled = data["counts"].to_numpy().sum(-1) > 0
    missed = (branch_weights(data) * ~sampled).sum(1)[sampled.any(1)].mean()
    return Check(
        "unsampled branches",
        missed,
        f"At sampled positions, branches without rollouts hold {missed:.1%} of the weight.",
        "This model leaves them out, and the default model does not.",
        warn=missed > 0.1,
    )


def _overdispersion(data: xr.Dataset) -> Iterator[Check]:
    """Whether two samples of one distribution differ by more than multinomial noise.

    The samples are the base branches on both sides of a nearly certain token or, where there are
    too few of those, the earlier and later halves of each branch's rollouts.
    """
    counts, slots = data["counts"].to_numpy(), base_slots(data)
    rows = np.arange(len(counts))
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
        yield Check(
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
