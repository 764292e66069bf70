"""The stretch, if any, over which a curve keeps returning to a level.

There a sentence either leaves the value as it is, or draws it afresh from about
Dirichlet(A·level), whatever the hyperparameters are. The last one always does, which cuts the
stretch off from what follows it.

No chain would pass often enough from one stretch to another. So their chances come from the filter
of `kernels/evidence.py`, and a stretch that is drawn gets a chain of its own.
"""

from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import logsumexp, softmax

from fpa_bayes.data.weights import normalise
from fpa_bayes.models.branching.kernels.evidence import log_evidence
from fpa_bayes.models.branching.kernels.symbols import RETURNING, UNTILTED, Path, Prior
from fpa_bayes.models.branching.prior import LOADINGS, VARIANCES, Returning
from fpa_bayes.models.priors import SCORES
from fpa_bayes.models.sampling import Sampling

# A stretch starts and ends where the text is cut into so many parts.
_PARTS = 12
# A curve that surely returns is fitted with so many stretches, and a doubtful one with fewer.
_MOST_CHAINS = 6
# A kind of curve that is less likely than this hardly moves an interval, and is not worth a chain.
_NEGLIGIBLE = 0.02
# Normal scores, with their weights, at which the evidence sums step_tilt and α out.
_TILTS, _ALPHAS = hermegauss(5), hermegauss(3)
# The odds of the smallest class and of the largest alone. Their logarithms must be finite.
STAYS, AFRESH = np.eye(len(VARIANCES))[[0, -1]] + 1e-12


@dataclass(frozen=True)
class ReturningStretches:
    """Those over which the curve may keep returning, once for each A. The first is empty."""

    constants: Returning
    is_text: np.ndarray  # (move)
    node: np.ndarray  # (move)
    start: np.ndarray  # (stretch): its first node
    end: np.ndarray  # (stretch): the node after its last
    concentration: np.ndarray  # (stretch): A
    chances: np.ndarray  # (stretch): before any rollout

    @classmethod
    def of(cls, path: Path, is_text: np.ndarray, own: Returning) -> Self:
        cuts = np.append(0, path.node_of_move[is_text] + 1)
        cuts = np.unique(cuts[np.linspace(0, len(cuts) - 1, _PARTS + 1).round().astype(int)])
        sampled = np.append(0, np.cumsum(path.base_rollouts > 0))
        rows = [
            (start, end, concentration)
            for start, end, concentration in product(cuts, cuts, own.concentrations)
            if sampled[end] - sampled[start] >= own.least_positions and own.chance
        ]
        start, end, concentration = map(np.array, zip((0, 0, 1.0), *rows, strict=True))
        # About half of them start with the response, and half go on to its end.
        weights = np.where([start == 0, end == cuts[-1]], max(len(cuts) - 2, 1), 1).prod(0)[1:]
        chances = own.chance * weights / max(weights.sum(), 1)
        chances = np.append(1 - chances.sum(), chances)
        return cls(own, is_text, path.node_of_move, start, end, concentration, chances)

    def __len__(self) -> int:
        return len(self.chances)

    def holds(self, stretch: np.ndarray | int) -> np.ndarray:
        """(…, move)"""
        return (self.start[stretch, None] <= self.node) & (self.node < self.end[stretch, None])

    def prior(self, usual: Prior, stretch: int) -> Prior:
        if not stretch:
            return usual
        odds, kind, pull = usual.odds.copy(), usual.kind.copy(), usual.pull.copy()
        text = np.flatnonzero(self.is_text & (holds := self.holds(stretch)))
        afresh = self.constants.afresh
        odds[text], odds[text[-1]] = afresh * AFRESH + (1 - afresh) * STAYS, AFRESH
        kind[text], pull[:-1][holds] = UNTILTED, RETURNING
        own = {"evenness": self.constants.evenness, "returning": self.concentration[stretch]}
        return usual._replace(odds=odds, kind=kind, pull=pull, **own)

    def log_evidence(self, path: Path, usual: Prior) -> np.ndarray:
        """(stretch), with jump_tilt at its median. The nodes outside score as in a usual curve."""
        tilt, jump, _, alpha, _ = usual.quantiles
        tilts = np.multiply.outer(np.interp(_TILTS[0], SCORES, tilt), LOADINGS[0, :, 1])
        factors = softmax(tilts + np.interp(0, SCORES, jump) * LOADINGS[1, :, 1], axis=-1)
        totals = usual.answer_count * np.maximum(np.interp(_ALPHAS[0], SCORES, alpha), 1e-8)
        path = _pooled(path)
        # Even shares are a level that no rollout can change.
        even, nodes = usual._replace(evenness=1e9), len(path.base_rollouts)
        onward = np.array([log_evidence(path, even, f, a, nodes) for f in factors for a in totals])
        outside = onward[:, :1] - onward[:, self.start] + onward[:, self.end]
        result = logsumexp(outside, 0, normalise(np.outer(_TILTS[1], _ALPHAS[1]).ravel())[:, None])
        # One pass back from an end serves every start.
        alike = np.column_stack([self.end, self.concentration])
        for longest in np.flatnonzero(self.start == 0)[1:]:
            prior, is_part = self.prior(usual, longest), (alike == alike[longest]).all(1)
            middle, end = factors[len(factors) // 2], self.end[longest]
            inside = log_evidence(path, prior, middle, prior.returning, end)
            result[is_part] += inside[self.start[is_part]]
        return result

    def posterior(self, path: Path, usual: Prior) -> np.ndarray:
        """(stretch)"""
        if len(self) == 1:
            return self.chances
        chances = softmax(np.log(self.chances) + self.log_evidence(path, usual))
        chances[0] *= chances[0] > _NEGLIGIBLE
        chances[1:] *= chances[1:].sum() > _NEGLIGIBLE
        return normalise(chances)


def _pooled(path: Path) -> Path:
    """With each position's branches as one base branch, since the filter reads no others."""
    nodes = np.arange(len(path.base_rollouts))
    node = np.append(nodes, path.node_of_move)
    rollouts = np.append(path.base_rollouts, path.rollouts)
    base_prob = np.maximum(1 - np.bincount(path.node_of_move, path.prob, len(nodes)), 1e-9)
    weight, share = np.append(base_prob, path.prob) * (rollouts > 0), np.zeros_like(path.base_share)
    np.add.at(share, node, weight[:, None] * np.vstack([path.base_share, path.share]))
    variance = np.bincount(node, weight**2 / np.maximum(rollouts, 1))
    worth = np.bincount(node, weight) ** 2 / np.maximum(variance, 1e-300)
    return path._replace(base_rollouts=worth, base_share=normalise(share))


def drawn_stretches(chances: np.ndarray, sampling: Sampling) -> np.ndarray:
    """(chain, draw): a few stretches that stand for all, with the same shares in every chain."""
    rng, chance = sampling.rng(7), 1 - chances[0]
    so_far = np.floor(rng.random((sampling.chains, 1)) + chance * np.arange(sampling.draws + 1))
    if not (count := int(np.ceil(_MOST_CHAINS * chance))):
        return np.zeros(sampling.shape, int)
    few = 1 + chances[1:].cumsum().searchsorted(chance * (np.arange(count) + rng.random()) / count)
    return (np.diff(so_far) > 0) * few[so_far[:, 1:].astype(int) % count]
