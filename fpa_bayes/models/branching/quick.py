"""The quick sampler of `Branching`: numba's chain, with its inputs and outputs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import xarray as xr
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import expit, logit, softmax

from fpa_bayes.data.weights import normalise
from fpa_bayes.models.branches import branch_labels
from fpa_bayes.models.branching.kernels.chain import Draws, run_chain
from fpa_bayes.models.branching.kernels.evidence import log_evidence
from fpa_bayes.models.branching.kernels.lineages import redraw, room_for
from fpa_bayes.models.branching.kernels.symbols import Concentration, Prior, State
from fpa_bayes.models.branching.layout import END, FREE, REST, Layout
from fpa_bayes.models.branching.prior import HYPERPARAMETERS, LOADINGS, VARIANCES, MovePrior
from fpa_bayes.models.priors import SCORES, Tables
from fpa_bayes.models.sampling import CURVE_DIMS, DRAW_DIMS, Sampling

WARMUP = 60
# Normal scores, with their weights, at which the evidence sums step_tilt and α out.
_TILTS, _ALPHAS = hermegauss(5), hermegauss(3)
# A kind of curve that is less likely than this hardly moves an interval, and is not worth a chain.
_NEGLIGIBLE = 0.02
_KINDS = {REST: "rest", FREE: "skipped", END: "end"}


@dataclass(frozen=True)
class Chain:
    layout: Layout
    prior: Prior
    tabled: frozenset[str]  # the hyperparameters that it can draw, having their priors' quantiles
    returning_chance: float  # before any rollout, that the curve keeps returning to a level
    returning: dict[str, Any]  # the fields of `prior` that then differ

    @classmethod
    def of(cls, data: xr.Dataset, prior: MovePrior, tables: Tables) -> Self:
        usual = prior.arrays(data, layout := Layout.of(data), tables)
        return cls(layout, usual, frozenset(tables), *prior.if_returning(data, layout, usual))

    def with_prior(self, **changes: Any) -> Self:
        return replace(self, prior=self.prior._replace(**changes))

    def given(self, returns: bool) -> Self:
        """The chain of a curve that keeps returning, or of one that does not."""
        return self.with_prior(**self.returning) if returns else self

    @property
    def has_level(self) -> bool:
        return bool(self.returning_chance or self.prior.is_level.any())

    def chance_to_return(self) -> float:
        """Given the rollouts. No chain would pass often enough from one answer to the other."""
        if not self.returning_chance:
            return 0.0
        usual, returning = (self.given(each).log_evidence() for each in (False, True))
        chance = float(expit(logit(self.returning_chance) + returning - usual))
        return chance if _NEGLIGIBLE < chance < 1 - _NEGLIGIBLE else round(chance)

    def log_evidence(self) -> float:
        """With jump_tilt at its median."""
        path, (tilt, jump, _, alpha, _) = self.layout.path, self.prior.quantiles
        tilts = np.multiply.outer(np.interp(_TILTS[0], SCORES, tilt), LOADINGS[0, :, 1])
        factors = softmax(tilts + np.interp(0, SCORES, jump) * LOADINGS[1, :, 1], axis=-1)
        totals = self.prior.pull * np.maximum(np.interp(_ALPHAS[0], SCORES, alpha), 1e-8)
        given = [[log_evidence(path, self.prior, f, total) for total in totals] for f in factors]
        return float(np.logaddexp.reduce(given + np.log(np.outer(_TILTS[1], _ALPHAS[1])), None))

    def draw_returns(self, sampling: Sampling) -> np.ndarray:
        """(chain, draw), with the same share in every part of a chain."""
        so_far = self.chance_to_return() * np.arange(sampling.draws + 1)
        return np.diff(np.floor(sampling.rng(7).random((sampling.chains, 1)) + so_far)) > 0

    def runs(self, returns: np.ndarray) -> Iterator[tuple[Self, np.ndarray]]:
        """The one or two chains that make a row of `draw_returns`, each with its draws' numbers."""
        return ((self.given(each), np.flatnonzero(returns == each)) for each in np.unique(returns))

    def class_chances(self, tilts: np.ndarray, regimes: np.ndarray) -> np.ndarray:
        """(move, class): the prior, given one draw's hyperparameters and regimes."""
        factors = softmax(np.tensordot(tilts[: len(LOADINGS)], LOADINGS, 1), axis=-1)
        return normalise(self.prior.odds * factors[self.prior.kind, regimes])

    def coords(self, data: xr.Dataset) -> dict[str, list[str]]:
        """Each move and each kept branch, as "POSITION:SLOT"."""
        positions, (row, slot, _) = data["position"].to_numpy(), self.layout.kept
        moves = [_KINDS.get(each, each) for each in self.layout.move_slot.tolist()]
        coords = {"step": branch_labels(positions[self.layout.move_row], moves)}
        return coords | ({"kept": branch_labels(positions[row], slot)} if len(row) else {})

    def room(self, draws: int, with_path: bool = True) -> Draws:
        (moves, outcomes), rows = self.layout.path.share.shape, draws * with_path
        sizes = (moves + 1, len(self.layout.node), len(self.layout.kept.row))
        theta, curve, branches = (np.empty((rows, size, outcomes), np.float32) for size in sizes)
        classes, regimes = np.empty((2, draws, moves), np.int8)
        values, level = np.empty((draws, len(HYPERPARAMETERS))), np.empty((draws, outcomes))
        sums = np.zeros(self.prior.odds.shape)
        return Draws(values, level, classes, regimes, theta, curve, branches, sums)

    def start(self, rng: np.random.Generator) -> State:
        path, odds = self.layout.path, self.prior.odds
        classes = (rng.random((len(odds), 1)) > odds.cumsum(1)[:, :-1]).sum(1).astype(np.int8)
        level = normalise(self.prior.answers + np.minimum(path.base_rollouts, 1) @ path.base_share)
        z = rng.standard_normal(len(HYPERPARAMETERS)) / 2
        shapes = LOADINGS.shape[1:], (len(odds), LOADINGS.shape[2]), odds.shape, odds.shape
        return State(z, level, classes, np.empty_like(classes), *map(np.empty, shapes))

    def run(self, warmup: int, draws: Draws, rng: Any, state: State | None = None) -> Draws:
        """Fill `draws`, going on from `state`, which changes in place."""
        layout, state = self.layout, state or self.start(rng)
        run_chain(layout.path, self.prior, layout.curve, layout.branches, state, warmup, draws, rng)
        return draws

    def prior_moves(
        self, classes: np.ndarray, alpha: float, level: np.ndarray, end: np.ndarray, rng: Any
    ) -> np.ndarray:
        """θ (move, outcome) from its prior, given the value at the `end` of the path."""
        path, pi = self.layout.path, np.stack([normalise(self.prior.answers), level])
        values, lineages = room_for(path)
        # So many lineages at the end leave no doubt about it.
        lineages.arrived[:-1], lineages.arrived[-1] = 0, 1e20 * end
        concentration = Concentration(alpha * self.prior.pull, pi, self.prior.is_level, pi[0])
        redraw(path, VARIANCES[classes], concentration, lineages.arrived, values, rng)
        return values.theta[:-1]

    def posterior(self, data: xr.Dataset, sampling: Sampling) -> xr.Dataset:
        room, returns = self.room(sampling.chains * sampling.draws), self.draw_returns(sampling)
        parts = [each.reshape(*sampling.shape, *each.shape[1:]) for each in room[:-1]]
        for rng, row, *own in zip(sampling.chain_rngs(), returns, *parts, strict=True):
            for chain, numbers in self.runs(row):
                is_all = len(numbers) == len(row)
                drawn = Draws._make([*own, room.chances]) if is_all else self.room(len(numbers))
                chain.run(sampling.warmup(WARMUP), drawn, rng)
                for into, values in zip(own, () if is_all else drawn, strict=False):
                    into[numbers] = values
        return self.labelled(data, returns, *parts)

    def labelled(self, data: xr.Dataset, returns: np.ndarray, *parts: np.ndarray) -> xr.Dataset:
        """`parts` are the fields of `Draws` but the last, each (chain, draw, …)."""
        values, level, classes, regimes, theta, curve, branches = parts
        variables = {
            "outcome_prob": (CURVE_DIMS, curve),
            **{name: (DRAW_DIMS, values[..., h]) for h, name in enumerate(HYPERPARAMETERS)},
            "regime": ((*DRAW_DIMS, "step"), regimes),
            "step_class": ((*DRAW_DIMS, "step"), classes),
            "step_prob": ((*DRAW_DIMS, "step", "outcome"), theta[:, :, :-1]),
            "end_prob": ((*DRAW_DIMS, "outcome"), theta[:, :, -1]),
        }
        if branches.size:
            variables["branch_outcome_prob"] = ((*DRAW_DIMS, "kept", "outcome"), branches)
        if self.returning_chance:
            variables["returns"] = DRAW_DIMS, returns.astype(np.int8)
        if self.has_level:
            variables["level_prob"] = (*DRAW_DIMS, "outcome"), level
        return xr.Dataset(variables, self.coords(data))
