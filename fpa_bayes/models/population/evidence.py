"""What one question's rollouts say of its moves, under the coefficients found so far.

`Branching`'s sampler gives each move's prior and posterior over its classes. Their ratio stands for
the move's likelihood. At those coefficients the gradient is then that of the whole model; away from
them, it treats the moves as independent.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xarray as xr
from scipy.special import softmax

from fpa_bayes.data.curve import SHARES
from fpa_bayes.data.weights import normalise
from fpa_bayes.models.branching.layout import END
from fpa_bayes.models.branching.learning import CENTRED_TILTS
from fpa_bayes.models.branching.model import Branching
from fpa_bayes.models.branching.prior import DEFAULT_PRIOR
from fpa_bayes.models.branching.quick import Chain
from fpa_bayes.models.population.coefficients import REAL, SMALL, Coefficients
from fpa_bayes.models.population.design import Design

_WARMUP, _DRAWS = 40, 160


@dataclass(frozen=True)
class Evidence:
    """All but `facts` are (move, class)."""

    facts: np.ndarray  # (move, term)
    default: np.ndarray  # chances, before any coefficient
    added: np.ndarray  # log-odds, by the coefficients so far
    prior: np.ndarray  # with those, and with the question's own tilts and regimes
    posterior: np.ndarray

    @property
    def usual_facts(self) -> np.ndarray:
        """(term): their mean over the moves that are likely to be real."""
        return normalise(self.default[:, REAL].sum(1)) @ self.facts

    def without_coefficients(self) -> np.ndarray:
        """(prior and posterior, the small classes together and then each real one, move)"""
        both = np.stack([self.prior.T, self.posterior.T]) * np.exp(-self.added.T)
        return np.concatenate([both[:, SMALL].sum(1, keepdims=True), both[:, REAL]], axis=1)

    def slope_and_curvature(self) -> tuple[np.ndarray, np.ndarray]:
        """Of the log-likelihood, in all moves' chance and size: (effect), (effect, effect)."""
        real = normalise((self.default * np.exp(self.added))[:, REAL])
        rank = np.arange(real.shape[1])
        scores = np.zeros((*self.prior.shape, 2))
        scores[:, REAL, 0], scores[:, REAL, 1] = 1, rank - (real @ rank)[:, None]
        before, after = (np.einsum("sc,sce->se", p, scores) for p in (self.prior, self.posterior))
        lost = np.einsum("sc,sce,scf->ef", self.prior - self.posterior, scores, scores)
        sizes, axes = np.linalg.eigh(lost - before.T @ before + after.T @ after)
        # The observed information can be negative where the coefficients so far are too low, and
        # the slopes' squares are near 0 where they are too high. At the right ones, the two agree.
        observed, slopes = (axes * np.maximum(sizes, 0)) @ axes.T, after - before
        return slopes.sum(0), (observed + slopes.T @ slopes) / 2


@dataclass(frozen=True)
class QuestionMoves:
    """All of a question that stays the same from one round of learning to the next."""

    chain: Chain
    facts: np.ndarray  # (move, term)
    default: np.ndarray  # (move, class): log-odds

    @classmethod
    def of(cls, data: xr.Dataset, design: Design) -> Self:
        SHARES.require(data, "Population is a model of labels, and these outcomes are numbers")
        layout = (chain := Branching(CENTRED_TILTS).chain(data)).layout
        return cls(
            chain, design.matrix(data)[layout.move_row], DEFAULT_PRIOR.log_odds(data, layout)
        )

    def evidence(self, so_far: Coefficients, seed: Any) -> Evidence:
        added = so_far.added(self.facts, self.chain.layout, self.default)
        chain = self.chain.with_prior(odds=softmax(self.default + added, axis=1))
        drawn = chain.run(_WARMUP, chain.room(_DRAWS, False), np.random.default_rng(seed))
        prior = sum(map(chain.class_chances, drawn.hyperparameters, drawn.regimes)) / _DRAWS
        default, posterior = normalise(np.exp(self.default)), drawn.chances / _DRAWS
        parts: Any = self.facts, default, added, prior, posterior
        return Evidence(*(each[chain.layout.move_slot != END] for each in parts))
