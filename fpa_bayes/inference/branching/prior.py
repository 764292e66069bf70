"""How large each step is likely to be, before its outcomes are seen.

    P(d_s = VARIANCES[c]) ∝ factor_c · weights[c] · exp((features_s · tilts) · c/6)

The factors are learned for each question. The weights and tilts were fitted to the even rows of the
"Forking Fast" release by `benchmarks/learn_step_prior.py`.
"""

from dataclasses import dataclass

import numpy as np
import xarray as xr
from scipy.special import softmax

from fpa_bayes.inference.branching.layout import FREE, REST, Layout
from fpa_bayes.inference.lengths import LENGTH_OFFSET, Lengths

VARIANCES = np.array([1e-4, 1e-3, 0.005, 0.025, 0.1, 0.35, 0.9])
# Each class's factor has a Gamma prior with this shape and rate.
FIRMNESS = 3.0
FEATURES = ("is_rest", "log_length", "length_shift", "names_outcome", "log_skipped")


@dataclass(frozen=True)
class StepPrior:
    branch_weights: tuple[float, ...] = (0.6, 0.23, 0.093, 0.058, 0.013, 0.0015, 0.0037)
    free_weights: tuple[float, ...] = (0.62, 0.095, 0.1, 0.14, 0.022, 0.012, 0.0022)
    tilts: tuple[float, ...] = (2.9, -1.2, 2.9, 3.0, 2.4)

    def probabilities(self, is_free: np.ndarray, features: np.ndarray) -> np.ndarray:
        """(step, class)"""
        weights = np.where(is_free[:, None], self.free_weights, self.branch_weights)
        tilt = np.outer(features @ self.tilts, np.linspace(0, 1, len(VARIANCES)))
        return softmax(np.log(weights) + tilt, axis=1)


def step_prior(data: xr.Dataset, layout: Layout) -> np.ndarray:
    return StepPrior().probabilities(layout.step_slot == FREE, step_features(data, layout))


def step_features(data: xr.Dataset, layout: Layout) -> np.ndarray:
    """(step, feature), each held to the range that the tilts were fitted on.

    Steps are larger where little of the response is left, where the length of whole responses
    changes, at a token that spells an outcome, and over more skipped tokens.
    """
    lengths, row, is_free = Lengths.of(data), layout.step_row, layout.step_slot == FREE
    outcomes = set(data["outcome"].values.tolist())
    base_text = data["branch_token"].to_numpy()[np.arange(len(layout.node)), layout.base_slot]
    names_outcome = np.array([str(text).strip() in outcomes for text in base_text])
    features = {
        "is_rest": layout.step_slot == REST,
        "log_length": np.log(np.minimum(lengths.expected[row] + LENGTH_OFFSET, 1500) / 200),
        "length_shift": np.minimum(lengths.shift[row], 0.3) * 5,
        "names_outcome": names_outcome[row] & ~is_free,
        "log_skipped": np.log(np.clip(layout.skipped[row], 1, 200) / 20) * is_free,
    }
    return np.column_stack([features[name] for name in FEATURES]).astype(float)
