"""From a count of outcomes as they were read to an estimate of the true ones."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fpa_bayes.analysis.curve import Curve
from fpa_bayes.analysis.misreading import read_draws
from fpa_bayes.data.weights import normalise
from fpa_bayes.inference.result import is_corrected
from fpa_bayes.models.misreading.labels import with_errors

# A scorer whose reading follows the truth less than this says too little to be undone.
_LEAST_SLOPE = 0.1
_DRAWS = 250


@dataclass(frozen=True)
class Correction:
    """The fit's true curve, moved by as much as the count differs from what the fit expects.

    So the fit's own bias cancels. Without checks, that leaves the count as it is.
    """

    fitted: np.ndarray  # (position): the true curve
    expected: np.ndarray  # (position): the curve as read
    gain: np.ndarray  # (position): the true change for a unit of change as read
    doubt: np.ndarray  # (draw, position): what the scorer's errors could add, in line over a tree

    @classmethod
    def of(cls, curve: Curve, labels: list[str]) -> Self:
        is_followed = np.isin(curve.outcomes, labels)
        fitted = curve.mean @ is_followed
        if not (is_corrected(curve.fit) and labels):
            return cls(fitted, fitted, np.ones_like(fitted), np.zeros((1, len(fitted))))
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
            gain = 1 / np.maximum((hits - others).mean((0, 1)), _LEAST_SLOPE)
            doubt = (read.mean((0, 1)) - read) / np.maximum(hits - others, _LEAST_SLOPE)
        doubt = doubt.reshape(-1, len(fitted))
        return cls(fitted, expected, gain, doubt[:: max(len(doubt) // _DRAWS, 1)])

    def __call__(self, counted: np.ndarray | float) -> np.ndarray:
        return self.fitted + self.gain * (counted - self.expected)
