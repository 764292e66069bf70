"""The quick sampler of `Branching`: numba's chain, with its inputs and outputs."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import xarray as xr
from scipy.special import softmax

from fpa_bayes.data.weights import normalise
from fpa_bayes.models.branches import branch_labels
from fpa_bayes.models.branching.kernels.chain import Draws, run_chain
from fpa_bayes.models.branching.kernels.lineages import redraw, room_for
from fpa_bayes.models.branching.kernels.symbols import Concentration, Prior, State
from fpa_bayes.models.branching.layout import END, FREE, REST, Layout
from fpa_bayes.models.branching.prior import DEFAULT_PRIORS, LOADINGS, VARIANCES, chain_prior
from fpa_bayes.models.priors import Tables
from fpa_bayes.models.sampling import CURVE_DIMS, DRAW_DIMS, Sampling

_WARMUP = 60
_KINDS = {REST: "rest", FREE: "skipped", END: "end"}


@dataclass(frozen=True)
class Chain:
    layout: Layout
    prior: Prior
    tabled: frozenset[str]  # the hyperparameters that it can draw, having their priors' quantiles

    @classmethod
    def of(cls, data: xr.Dataset, layout: Layout, log_odds: np.ndarray, tables: Tables) -> Self:
        return cls(layout, chain_prior(data, layout, log_odds, tables), frozenset(tables))

    def with_prior(self, **changes: Any) -> Self:
        return replace(self, prior=self.prior._replace(**changes))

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
        values, sums = np.empty((draws, len(DEFAULT_PRIORS))), np.zeros(self.prior.odds.shape)
        return Draws(values, classes, regimes, theta, curve, branches, sums)

    def start(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        below = rng.random((len(self.prior.odds), 1)) > self.prior.odds.cumsum(1)[:, :-1]
        return rng.standard_normal(len(DEFAULT_PRIORS)) / 2, below.sum(1)

    def run(self, warmup: int, draws: Draws, rng: np.random.Generator, start: Any = None) -> Draws:
        """Fill `draws`, going on from `start`: the hyperparameters' normal scores, and classes."""
        layout, odds = self.layout, self.prior.odds
        start = start or self.start(rng)
        shapes = LOADINGS.shape[1:], (len(odds), LOADINGS.shape[2]), odds.shape, odds.shape
        classes = start[1].astype(np.int8)
        state = State(start[0], classes, np.empty_like(classes), *map(np.empty, shapes))
        run_chain(layout.path, self.prior, layout.curve, layout.branches, state, warmup, draws, rng)
        return draws

    def prior_moves(
        self, classes: np.ndarray, alpha: float, end: np.ndarray, rng: Any, size: Any = None
    ) -> np.ndarray:
        """θ (move, outcome) from its prior, given the value at the `end` of the path."""
        path, pi = self.layout.path, normalise(self.prior.answers)
        values, lineages = room_for(path)
        # So many lineages at the end leave no doubt about it.
        lineages.arrived[:-1], lineages.arrived[-1] = 0, 1e20 * end
        concentration = Concentration(alpha * self.prior.answers.sum(), pi, pi)
        redraw(path, VARIANCES[classes], concentration, lineages.arrived, values, rng)
        return values.theta[:-1]

    def posterior(self, data: xr.Dataset, sampling: Sampling) -> xr.Dataset:
        room = self.room(sampling.chains * sampling.draws)
        parts = [each.reshape(*sampling.shape, *each.shape[1:]) for each in room[:-1]]
        for rng, *own in zip(sampling.chain_rngs(), *parts, strict=True):
            self.run(sampling.warmup(_WARMUP), Draws._make([*own, room.chances]), rng)
        return self.labelled(data, *parts)

    def labelled(self, data: xr.Dataset, *parts: np.ndarray) -> xr.Dataset:
        """Of the fields of `Draws` but the last, each (chain, draw, …)."""
        values, classes, regimes, theta, curve, branches = parts
        variables = {
            "outcome_prob": (CURVE_DIMS, curve),
            **{name: (DRAW_DIMS, values[..., h]) for h, name in enumerate(DEFAULT_PRIORS)},
            "regime": ((*DRAW_DIMS, "step"), regimes),
            "step_class": ((*DRAW_DIMS, "step"), classes),
            "step_prob": ((*DRAW_DIMS, "step", "outcome"), theta[:, :, :-1]),
            "end_prob": ((*DRAW_DIMS, "outcome"), theta[:, :, -1]),
        }
        if branches.size:
            variables["branch_outcome_prob"] = ((*DRAW_DIMS, "kept", "outcome"), branches)
        return xr.Dataset(variables, self.coords(data))
