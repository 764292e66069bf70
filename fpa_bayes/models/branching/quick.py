"""The quick sampler of `Branching`: numba's chain, with its inputs and outputs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import xarray as xr
from scipy.special import softmax

from fpa_bayes.data.weights import normalise
from fpa_bayes.models.branches import branch_labels
from fpa_bayes.models.branching.features import TEXT, move_sorts
from fpa_bayes.models.branching.kernels.chain import Draws, run_chain
from fpa_bayes.models.branching.kernels.lineages import redraw, room_for
from fpa_bayes.models.branching.kernels.symbols import EVEN, Concentration, Prior, State
from fpa_bayes.models.branching.layout import END, FREE, REST, Layout
from fpa_bayes.models.branching.prior import HYPERPARAMETERS, LOADINGS, VARIANCES, MovePrior
from fpa_bayes.models.branching.returning import ReturningStretches, drawn_stretches
from fpa_bayes.models.priors import Tables
from fpa_bayes.models.sampling import CURVE_DIMS, DRAW_DIMS, Sampling

WARMUP = 60
_KINDS = {REST: "rest", FREE: "skipped", END: "end"}


@dataclass(frozen=True)
class Chain:
    layout: Layout
    prior: Prior
    tabled: frozenset[str]  # the hyperparameters that it can draw, having their priors' quantiles
    stretches: ReturningStretches

    @classmethod
    def of(cls, data: xr.Dataset, prior: MovePrior, tables: Tables) -> Self:
        usual = prior.arrays(data, layout := Layout.of(data), tables)
        is_text = move_sorts(data, layout) == TEXT
        stretches = ReturningStretches.of(layout.path, is_text, prior.returning)
        return cls(layout, usual, frozenset(tables), stretches)

    def with_prior(self, **changes: Any) -> Self:
        return replace(self, prior=self.prior._replace(**changes))

    def given(self, stretch: int) -> Self:
        """The chain of a curve that keeps returning over one of `stretches`."""
        return replace(self, prior=self.stretches.prior(self.prior, stretch))

    @property
    def may_return(self) -> bool:
        return len(self.stretches) > 1

    @property
    def has_level(self) -> bool:
        return self.may_return or bool((self.prior.pull != EVEN).any())

    def stretch_chances(self) -> np.ndarray:
        """(stretch), given the rollouts."""
        return self.stretches.posterior(self.layout.path, self.prior)

    def draw_stretches(self, sampling: Sampling) -> np.ndarray:
        return drawn_stretches(self.stretch_chances(), sampling)

    def runs(self, drawn: np.ndarray) -> Iterator[tuple[Self, np.ndarray]]:
        """The chains that make a row of `draw_stretches`, each with its draws' numbers."""
        return ((self.given(each), np.flatnonzero(drawn == each)) for each in np.unique(drawn))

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
        path, prior = self.layout.path, self.prior
        pi = np.stack([normalise(prior.answers), level, level])
        total = np.array([alpha * prior.answer_count] * 2 + [prior.returning])
        values, lineages = room_for(path)
        # So many lineages at the end leave no doubt about it.
        lineages.arrived[:-1], lineages.arrived[-1] = 0, 1e20 * end
        concentration = Concentration(total, pi, prior.pull, pi[0])
        redraw(path, VARIANCES[classes], concentration, lineages.arrived, values, rng)
        return values.theta[:-1]

    def posterior(self, data: xr.Dataset, sampling: Sampling) -> xr.Dataset:
        room, stretches = self.room(sampling.chains * sampling.draws), self.draw_stretches(sampling)
        parts = [each.reshape(*sampling.shape, *each.shape[1:]) for each in room[:-1]]
        for rng, row, *own in zip(sampling.chain_rngs(), stretches, *parts, strict=True):
            for chain, numbers in self.runs(row):
                is_all = len(numbers) == len(row)
                drawn = Draws._make([*own, room.chances]) if is_all else self.room(len(numbers))
                chain.run(sampling.warmup(WARMUP), drawn, rng)
                for into, values in zip(own, () if is_all else drawn, strict=False):
                    into[numbers] = values
        return self.labelled(data, stretches, *parts)

    def labelled(self, data: xr.Dataset, stretches: np.ndarray, *parts: np.ndarray) -> xr.Dataset:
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
        if self.may_return:
            variables["returning_stretch"] = DRAW_DIMS, stretches.astype(np.int32)
            variables["returns"] = (
                (*DRAW_DIMS, "step"),
                self.stretches.holds(stretches).view(np.int8),
            )
        if self.has_level:
            variables["level_prob"] = (*DRAW_DIMS, "outcome"), level
        return xr.Dataset(variables, self.coords(data))
