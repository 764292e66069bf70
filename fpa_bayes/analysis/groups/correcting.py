"""From a count of outcomes as they were read to an estimate of the true ones."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fpa_bayes.analysis.curve import Curve
from fpa_bayes.analysis.misreading import read_draws
from fpa_bayes.data.weights import normalise
from fpa_bayes.inference.result import is_corrected
from fpa_bayes.models.branching.layout import modelled_counts
from fpa_bayes.models.misreading.checks import checks_of, ending_of
from fpa_bayes.models.misreading.labels import with_errors

# Where the reading follows the truth less than the first, it says too little to be undone. From
# the second on, it is relied on alone.
_SLOPES = 0.2, 0.4
_LEAST_SLOPE = 0.1
_DRAWS = 250


@dataclass(frozen=True)
class Correction:
    """The fit's true curve, moved by as much as the count differs from what the fit expects.

    So the fit's own bias cancels. Without checks, that leaves the count as it is. Where the labels
    say little, as a blind scorer's do or a misread ending's, the checked truths take their place.
    """

    fitted: np.ndarray  # (position): the true curve
    expected: np.ndarray  # (position): the curve as read
    gain: np.ndarray  # (position): the true change for a unit of change as read
    doubt: np.ndarray  # (draw, position): what the scorer's errors could add, in line over a tree
    trust: np.ndarray  # (position): the weight of the labels
    checked: np.ndarray  # (position): the share among checked truths, or without any the fit's
    worth: np.ndarray  # (position): how many rollouts the result is worth, for each one read

    @classmethod
    def of(cls, curve: Curve, labels: list[str]) -> Self:
        is_followed = np.isin(curve.outcomes, labels)
        fitted = curve.mean @ is_followed
        ones = np.ones_like(fitted)
        trust, checked, worth = ones, fitted, ones
        if not (is_corrected(curve.fit) and labels):
            return cls(fitted, fitted, ones, np.zeros((1, len(fitted))), trust, checked, worth)
        expected = read_draws(curve.fit).mean(0, dtype=float) @ is_followed
        posterior = curve.fit["posterior"].to_dataset()
        if "score_slope" in posterior:
            slope = posterior["score_slope"].to_numpy()[..., None]
            true = posterior["score_offset"].to_numpy() + slope * expected
            gain, doubt = np.full(len(fitted), slope.mean()), true - true.mean((0, 1))
        else:
            read, hits, others = (
                with_errors(normalise((curve.mean + 1e-6) * among), posterior) @ is_followed
                for among in (1, is_followed, ~is_followed)
            )
            gain = 1 / np.maximum(slope := (hits - others).mean((0, 1)), _LEAST_SLOPE)
            doubt = (read.mean((0, 1)) - read) / np.maximum(hits - others, _LEAST_SLOPE)
            trust = np.interp(slope, _SLOPES, (0, 1))
            trust[ending_of(curve.data).row :] *= 1 - posterior["end_misread"].to_numpy().mean()
            checked, checks = _among_checks(curve, labels, fitted)
            worth = 1 / (trust + (1 - trust) * curve.counts.sum(1).clip(1) / checks.clip(1))
            # All fits lean alike where nothing was checked, so their errors must not average out.
            leaning = np.sort(curve.draws @ is_followed, axis=0) - fitted
            leaning = leaning[np.random.default_rng(0).permutation(len(leaning))]
            doubt = trust * doubt.reshape(leaning.shape) + (1 - trust) * (checks == 0) * leaning
        doubt = doubt.reshape(-1, len(fitted))
        doubt = doubt[:: max(len(doubt) // _DRAWS, 1)]
        return cls(fitted, expected, gain, doubt, trust, checked, worth)

    def __call__(self, counted: np.ndarray | float, checked: np.ndarray | float) -> np.ndarray:
        undone = self.fitted + self.gain * (counted - self.expected)
        return self.trust * undone + (1 - self.trust) * checked


def _among_checks(
    curve: Curve, labels: list[str], otherwise: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """By position, the share of the checked truths that are these `labels`, and their number.

    They were chosen by their label as read, so each such label counts as much as its rollouts.
    """
    table, counts = checks_of(curve.data), modelled_counts(curve.data).sum(1)
    checks, hits = np.zeros((2, *counts.shape))
    np.add.at(checks, cells := (table["row"], table["read"]), 1)
    np.add.at(hits, cells, np.isin(curve.data["outcome"], labels)[table["truth"]])
    share = (normalise(counts * (checks > 0)) * hits / checks.clip(1)).sum(1)
    return np.where(checks.any(1), share, otherwise), checks.sum(1)
