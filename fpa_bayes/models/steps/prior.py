"""How large each step is likely to be. Nothing here reads an outcome.

A step's size d is that of its class c, from 0 to 6:

    P(c) ∝ weights[c] · exp((features·tilts + step_tilt + clustering·level)·c/6 + jump_tilt·j_c)

j rises from 0 for the three smallest classes to 1.5. The level is that of a hidden regime,
calm, usual or restless, which lasts about 60 tokens. The weights and tilts were fitted to the even
rows of the "Forking Fast" release by `benchmarks/learn_step_prior.py`. The hyperparameters are
learned for each question.
"""

from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import log_softmax, softmax

from fpa_bayes.data.response import token_positions
from fpa_bayes.data.schema import RARE
from fpa_bayes.models.kernels.chain import Z_RANGE, Prior
from fpa_bayes.models.kernels.lanes import LANES
from fpa_bayes.models.lengths import LENGTH_OFFSET, Lengths, branch_shifts
from fpa_bayes.models.priors import (
    Exponential,
    LogNormal,
    Named,
    Normal,
    Priors,
    quantiles_of,
    variable,
)
from fpa_bayes.models.steps.layout import END, FREE, REST, Layout

VARIANCES = np.array([1e-4, 1e-3, 0.005, 0.025, 0.1, 0.35, 0.9])
DEFAULT_PRIORS: Priors = MappingProxyType(
    {
        "step_tilt": Normal(0.8, 1.6),
        "jump_tilt": Exponential(0.12),
        "clustering": LogNormal(0.4, 0.5),
        "concentration": LogNormal(-1.9, 0.7),
        "end_concentration": LogNormal(-2.3, 1.7),
    }
)
SLOPE = np.linspace(0, 1, len(VARIANCES))
_JUMP = np.array([0, 0, 0, 0.5, 1, 1.5, 1.5])
# jump_tilt can only raise the largest classes, so they start below their fitted weights.
_CAUTION = np.log([1, 1, 1, 1, 1, 0.25, 0.25])
_LEVELS = np.sqrt(1.5) * np.array([[-1.0], [0.0], [1.0]])
# (hyperparameter, regime, class): what a unit of each of the first three adds to the log-odds.
LOADINGS = np.stack(np.broadcast_arrays(SLOPE, _JUMP, _LEVELS * SLOPE))
SCORES = np.linspace(-Z_RANGE, Z_RANGE, 561)
REGIME_TOKENS = 60
# A finished response ends at its own answer. Several rollouts can overrule that, but no tilt.
_END_WEIGHTS = (1, 1e-40, 1e-40, 1e-40, 1e-40, 1e-40, 1e-20)
FEATURES = (
    "is_rest",
    "log_length",
    "length_shift",
    "names_outcome",
    "log_skipped",
    "log_prob",
    "branch_shift",
    "is_word",
)


@dataclass(frozen=True)
class StepPrior:
    branch_weights: tuple[float, ...] = (0.64, 0.17, 0.11, 0.067, 0.0077, 0.0016, 0.00029)
    free_weights: tuple[float, ...] = (0.36, 0.18, 0.33, 0.086, 0.029, 0.013, 0.00094)
    tilts: tuple[float, ...] = (3.7, -1.8, 1.9, 4.4, 2.8, -1.4, 2.2, -1.1)

    def log_odds(self, slot: np.ndarray, features: np.ndarray) -> np.ndarray:
        """(step, class)"""
        weights = np.where(slot[:, None] == FREE, self.free_weights, self.branch_weights)
        tilted = np.log(weights) + np.outer(features @ self.tilts, SLOPE)
        return log_softmax(np.where(slot[:, None] == END, np.log(_END_WEIGHTS), tilted), axis=1)


def class_log_odds(data: xr.Dataset, layout: Layout) -> np.ndarray:
    """(step, class), before the hyperparameters."""
    if not len(layout.step_slot):
        return np.empty((0, len(VARIANCES)))
    return StepPrior().log_odds(layout.step_slot, step_features(data, layout)) + _CAUTION


def step_features(data: xr.Dataset, layout: Layout) -> np.ndarray:
    """(step, feature), each held to the range that the tilts were fitted on."""
    lengths, row, is_free = Lengths.of(data), layout.step_row, layout.step_slot == FREE
    is_branch, slot = layout.step_slot >= 0, np.maximum(layout.step_slot, 0)
    texts = np.char.strip(data["branch_token"].to_numpy()[row, layout.base_slot[row]].astype(str))
    features = {
        "is_rest": (layout.step_slot == REST) | (is_branch & data["is_rest"].to_numpy()[row, slot]),
        "log_length": np.log(np.minimum(lengths.expected[row] + LENGTH_OFFSET, 1500) / 200),
        "length_shift": np.minimum(lengths.shift[row], 0.3) * 5,
        "names_outcome": np.isin(texts, data["outcome"].to_numpy().astype(str)) & ~is_free,
        "log_skipped": np.log(np.clip(layout.skipped[row], 1, 200) / 20) * is_free,
        "log_prob": np.log(np.clip(layout.path.prob, 0.02, 0.15) / 0.15),
        "branch_shift": np.minimum(branch_shifts(data, lengths)[row, slot], 1) * 3 * is_branch,
        "is_word": np.char.isalpha(texts) & ~is_free,
    }
    return np.column_stack([features[name] for name in FEATURES]).astype(float)


def hyperparameters(priors: Priors) -> list[Any]:
    """Add them to the enclosing PyMC model."""
    bounds = dict.fromkeys(["concentration", "end_concentration"], (0, np.inf))
    return [
        variable(priors, name, None, bounds.get(name, (-np.inf, np.inf))) for name in DEFAULT_PRIORS
    ]


def tables(priors: Priors) -> dict[str, np.ndarray]:
    """The quantiles at SCORES of each hyperparameter whose prior depends on no other variable."""
    known = {n: prior.quantiles(SCORES) for n, prior in priors.items() if isinstance(prior, Named)}
    if len(known) < len(priors):
        import pymc as pm

        with pm.Model(model=None):
            for name, made in zip(DEFAULT_PRIORS, hyperparameters(priors), strict=True):
                if name not in known and (table := quantiles_of(made, SCORES)) is not None:
                    known[name] = table
    return known


def chain_prior(
    data: xr.Dataset, layout: Layout, log_odds: np.ndarray, known: dict[str, np.ndarray]
) -> Prior:
    gaps = np.diff(token_positions(data)[layout.step_row], prepend=-np.inf)
    # Pooled answers have the concentration of them all.
    answers = np.where(data["outcome"] == RARE, data.attrs.get("pooled_outcomes", 1), 1.0)
    return Prior(
        softmax(log_odds, axis=1) if len(log_odds) else log_odds,
        np.resize(VARIANCES, LANES),
        LOADINGS,
        -np.expm1(-gaps / REGIME_TOKENS),
        layout.known_end,
        answers.sum(),
        answers / answers.sum(),
        np.array([known.get(name, np.ones(len(SCORES))) for name in DEFAULT_PRIORS]),
    )
