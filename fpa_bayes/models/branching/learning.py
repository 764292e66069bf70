"""Fitting the whole prior to many questions, by stochastic EM.

Each round runs every question's chain a little further under the prior so far. The ratio of a
move's posterior to its prior stands for the likelihood of its class, and gives new weights and
tilts. They are drawn towards the first ones, so that a few questions change them little.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from fpa_bayes.models.branching.features import move_features, move_sorts
from fpa_bayes.models.branching.model import Branching
from fpa_bayes.models.branching.prior import SLOPE, MovePrior, Sizes
from fpa_bayes.models.priors import Normal
from fpa_bayes.progress import track

# With these, the weights are those of a typical question.
CENTRED_TILTS = {"step_tilt": Normal(0, 1), "jump_tilt": Normal(0, 0.7)}
_WARMUP, _DRAWS = 30, 6
# What the first prior counts for: in moves, and as the precision of a tilt.
_MOVES, _PRECISION = 50, 1.0


@dataclass
class _Question:
    data: xr.Dataset
    state: Any = None  # where its chain stands

    def weigh(self, prior: MovePrior, rng: np.random.Generator) -> dict[str, Any]:
        """For each sort of move, the arguments of `_loss`."""
        chain = Branching(CENTRED_TILTS, prior).chain(self.data)
        self.state = self.state or chain.start(rng)
        drawn = chain.run(_WARMUP, chain.room(_DRAWS, with_path=False), rng, self.state)
        before: Any = sum(map(chain.class_chances, drawn.hyperparameters, drawn.regimes))
        sorts, features = (
            move_sorts(self.data, chain.layout),
            move_features(self.data, chain.layout),
        )
        moves = {}
        for sort, sizes in prior.sizes.items():
            own, matrix = sorts == sort, sizes.matrix(features)[sorts == sort]
            offsets = np.log(before[own]) - sizes.log_odds(matrix)
            moves[sort] = matrix, offsets, drawn.chances[own] / before[own]
        return moves


def fitted_prior(
    first: MovePrior, datasets: Iterable[xr.Dataset], seed: int, rounds: int = 8
) -> MovePrior:
    """The data must be `prepared`. All but the weights and tilts stays as in `first`."""
    prior, rng, questions = first, np.random.default_rng(seed), list(map(_Question, datasets))
    for number in track(range(rounds), "Fitting the prior", rounds):
        moves = [each.weigh(prior, rng) for each in questions]
        # Neighbouring moves explain the same change, so a whole update would overshoot. The
        # last rounds change less, and so average the sampler's noise.
        part = 0.7 if number < 0.6 * rounds else 0.3
        changes = {}
        for sort, sizes in prior.sizes.items():
            known = tuple(map(np.concatenate, zip(*(each[sort] for each in moves), strict=True)))
            changes[sort] = _sizes(first.sizes[sort], sizes, known, part)
        prior = prior.changed(**changes)
    return prior


def _sizes(first: Sizes, so_far: Sizes, known: tuple[np.ndarray, ...], part: float) -> Sizes:
    if not len(known[0]):
        return so_far
    now = np.append(np.log(so_far.weights), list(so_far.tilts.values()))
    best = minimize(_loss, now, (first, *known), "L-BFGS-B", jac=True, options={"maxiter": 25}).x
    logits, tilts = np.split(now + part * (best - now), [len(SLOPE)])
    weights = tuple(np.maximum(softmax(logits), 1e-12))
    return Sizes(weights=weights, tilts=dict(zip(so_far.tilts, tilts, strict=True)))


def _loss(
    values: np.ndarray, first: Sizes, matrix: np.ndarray, offsets: np.ndarray, evidence: np.ndarray
) -> tuple[float, np.ndarray]:
    """And its gradient. Each move's class is summed out, given all else."""
    logits, tilts = np.split(values, [len(SLOPE)])
    before = softmax(logits + np.outer(matrix @ tilts, SLOPE) + offsets, axis=1)
    likelihood = (before * evidence).sum(1, keepdims=True)
    excess = before - before * evidence / likelihood
    # One more move of each class keeps a rare one from vanishing.
    pseudo = _MOVES * np.array(first.weights) / sum(first.weights) + 1
    away = tilts - list(first.tilts.values())
    value = _PRECISION * away @ away / 2 - np.log(likelihood).sum() - pseudo @ log_softmax(logits)
    by_class = excess.sum(0) + pseudo.sum() * softmax(logits) - pseudo
    return value, np.append(by_class, matrix.T @ (excess @ SLOPE) + _PRECISION * away)
