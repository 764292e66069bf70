"""How large each step is likely to be, before its outcomes are seen.

    P(d_s = VARIANCES[c]) ∝ factor_c · weights[c] · exp((features_s · tilts + widening_s) · c/6)

The factors are learned for each question. The weights and tilts were fitted to the even rows of the
"Forking Fast" release by `benchmarks/learn_step_prior.py`.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import softmax

from fpa_bayes.data.response import token_positions
from fpa_bayes.data.schema import branch_weights
from fpa_bayes.data.weights import normalise
from fpa_bayes.models.kernels.averages import decayed_sums, mean_gap
from fpa_bayes.models.lengths import LENGTH_OFFSET, Lengths
from fpa_bayes.models.steps.layout import FREE, REST, Layout

VARIANCES = np.array([1e-4, 1e-3, 0.005, 0.025, 0.1, 0.35, 0.9])
PRECISIONS = 1 / VARIANCES - 1
# The share of a uniform distribution mixed into a value, so that an outcome it lacks can appear.
_FLOOR = 0.01
# Each class's factor has a Gamma prior with this shape and rate.
FIRMNESS = 3.0
# The widening was set by the error on held-out rollouts, and not by likelihood. Its constant makes
# up for the sampler's caution about rare outcomes. The rest lets large steps cluster, by reading
# the outcomes around a step; that helps from token to token, and does harm between sentences.
_WIDENING, _BY_CHANGE, _BY_DOUBT = 0.8, 6.0, 1.0
_REACH_IN_GAPS = 12
FEATURES = ("is_rest", "log_length", "length_shift", "names_outcome", "log_skipped")


@dataclass(frozen=True)
class StepPrior:
    branch_weights: tuple[float, ...] = (0.58, 0.25, 0.099, 0.054, 0.015, 0.001, 0.0041)
    free_weights: tuple[float, ...] = (0.58, 0.13, 0.11, 0.14, 0.028, 0.011, 0.0033)
    tilts: tuple[float, ...] = (2.9, -1.2, 2.1, 3.1, 2.4)

    def probabilities(
        self, is_free: np.ndarray, features: np.ndarray, widening: np.ndarray | float = 0.0
    ) -> np.ndarray:
        """(step, class)"""
        weights = np.where(is_free[:, None], self.free_weights, self.branch_weights)
        tilt = np.outer(features @ self.tilts + widening, np.linspace(0, 1, len(VARIANCES)))
        return softmax(np.log(weights) + tilt, axis=1)


def floored(value: Any) -> Any:
    """The mean of a Dirichlet step from `value`, an array or a tensor (…, outcome)."""
    return (1 - _FLOOR) * value + _FLOOR / value.shape[-1]


def step_prior(data: xr.Dataset, layout: Layout) -> np.ndarray:
    features = step_features(data, layout)
    widening = _WIDENING + _unrest(data) * (layout.skipped == 0)
    return StepPrior().probabilities(layout.step_slot == FREE, features, widening[layout.step_row])


def step_features(data: xr.Dataset, layout: Layout) -> np.ndarray:
    """(step, feature), each held to the range that the tilts were fitted on.

    Steps are larger where little of the response is left, where the length of whole responses
    changes, at a token that spells an outcome, and over more skipped tokens.
    """
    lengths, row, is_free = Lengths.of(data), layout.step_row, layout.step_slot == FREE
    outcomes = set(data["outcome"].values.tolist())
    base_text = data["branch_token"].to_numpy()[np.arange(len(layout.node)), layout.base_slot]
    names_outcome = np.array([str(text).strip() in outcomes for text in base_text])
    is_rest = data["is_rest"].to_numpy()[row, np.maximum(layout.step_slot, 0)]
    features = {
        "is_rest": (layout.step_slot == REST) | (is_rest & (layout.step_slot >= 0)),
        "log_length": np.log(np.minimum(lengths.expected[row] + LENGTH_OFFSET, 1500) / 200),
        "length_shift": np.minimum(lengths.shift[row], 0.3) * 5,
        "names_outcome": names_outcome[row] & ~is_free,
        "log_skipped": np.log(np.clip(layout.skipped[row], 1, 200) / 20) * is_free,
    }
    return np.column_stack([features[name] for name in FEATURES]).astype(float)


def _unrest(data: xr.Dataset) -> np.ndarray:
    """(position): how far earlier and later outcomes differ and are in doubt; typically 0."""
    counts = (data["counts"].to_numpy() * (branch_weights(data) > 0)[..., None]).sum(1, dtype=float)
    positions = token_positions(data).astype(float)
    sides = decayed_sums(positions, counts, _REACH_IN_GAPS * mean_gap(positions[counts.any(1)]))
    before, after, both = (
        normalise(each + 0.25 / counts.shape[1]) for each in (*sides, sum(sides))
    )
    doubt = 1.05 - (both**2).sum(1)
    by_chance = sum(0.5 / (each.sum(1) + 1) for each in sides)
    change = np.sqrt(np.clip(((before - after) ** 2).sum(1) / doubt - by_chance, 0, 0.25))
    return _BY_CHANGE * (change - 0.07) + _BY_DOUBT * np.log(doubt / 0.4)
