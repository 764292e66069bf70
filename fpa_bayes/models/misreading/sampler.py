"""The Gibbs sampler of `labels.py`: `Branching`'s chain and `truths.py`, in turn."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import xarray as xr

from fpa_bayes.data.keys import Key
from fpa_bayes.data.weights import normalise
from fpa_bayes.models.branching.layout import Layout, modelled_counts
from fpa_bayes.models.branching.quick import Chain
from fpa_bayes.models.misreading.checks import checks_of, confused_labels, ending_of, is_read
from fpa_bayes.models.misreading.priors import Misreading
from fpa_bayes.models.misreading.regression import Regression, hyperparameters
from fpa_bayes.models.misreading.shared import HELD
from fpa_bayes.models.misreading.terms import Design, Stretches, Terms
from fpa_bayes.models.misreading.truths import Cells, Ending, State, advance
from fpa_bayes.models.sampling import CURVE_DIMS, DRAW_DIMS, Sampling

_WARMUP, _ITERATIONS_A_DRAW = 100, 4
_GIVEN = ("given_rates", "given_values")


def with_true_end(data: xr.Dataset) -> xr.Dataset:
    """For `Layout`, which ends a finished path at its `base_answer`."""
    if (truth := ending_of(data).base_truth) < 0:
        return data
    return data.assign_attrs(base_answer=data["outcome"].values.tolist()[truth])


def _rate_design(data: xr.Dataset, takes_part: np.ndarray) -> Design:
    """One question's regression, with a case for each stretch and each label that takes part."""
    waves, labels = Stretches.of(data).waves, data["outcome"].values[takes_part].tolist()
    cases = np.arange(len(waves) * len(labels)).reshape(len(waves), len(labels)).T
    return Design.of(zip(cases, (Terms().columns(Key(), k, waves) for k in labels), strict=True))


@dataclass(frozen=True)
class Sampler:
    data: xr.Dataset
    chain: Chain
    cells: Cells
    ending: Ending
    start: tuple[np.ndarray, np.ndarray]  # the state's `cell` and `spare`

    @classmethod
    def of(cls, data: xr.Dataset, chain: Chain) -> "Sampler":
        counts, checks, is_given = modelled_counts(data), checks_of(data), "given_rates" in data
        row, slot = np.nonzero(counts.any(-1))
        cell = np.searchsorted(
            row * counts.shape[1] + slot, checks["row"] * counts.shape[1] + checks["slot"]
        )
        spare = counts[row, slot].astype(np.int64)
        np.subtract.at(spare, (cell, checks["read"]), 1)
        first = np.where(checks["is_known"], cell, row.searchsorted(checks["row"]))
        last = np.where(checks["is_known"], cell, row.searchsorted(checks["row"], "right") - 1)
        checked = np.column_stack([checks["read"], checks["truth"], first, last]).astype(np.int64)
        if is_given:
            takes_part = data["given_rates"].to_numpy().max((0, 1, 2)) > 0
            elsewhere = data["given_misreadings"].to_numpy()
        else:
            takes_part = is_read(data, confused_labels(data))
            elsewhere = np.zeros((len(takes_part),) * 2)
        source, target = (each[row, slot] for each in _places(chain.layout, counts.shape[:2]))
        stretch = Stretches.of(data).of_row[row]
        cells = Cells(
            row.copy(),
            stretch,
            source,
            target,
            takes_part,
            np.ascontiguousarray(checked),
            elsewhere,
        )
        ending = ending_of(data, float(data.get("given_ending_odds", 1.0)))
        return cls(data, chain, cells, ending, (cell, spare))

    def posterior(self, quantiles: np.ndarray, sampling: Sampling) -> xr.Dataset:
        parts: list[np.ndarray] = []
        # The labels as read tell where the curve keeps returning.
        stretches, warmup = self.chain.draw_stretches(sampling), sampling.warmup(_WARMUP)
        for number, rng in enumerate(sampling.chain_rngs()):
            for chain, draws in self.chain.runs(stretches[number]):
                own_draws = self._draws(deepcopy(chain), number, draws, quantiles, warmup, rng)
                for draw, drawn in zip(draws, own_draws, strict=True):
                    parts = parts or [np.empty(sampling.shape + v.shape, v.dtype) for v in drawn]
                    for into, value in zip(parts, drawn, strict=True):
                        into[number, draw] = value
        *own, values, rates, misread_as, end = parts
        posterior = self.chain.labelled(self.data, stretches, *own)
        rates = rates[:, :, Stretches.of(self.data).of_row]
        confusion = self._confusion(posterior["outcome_prob"].values, rates, misread_as, end)
        labels = self.data["outcome"].to_numpy()
        matrix, eye = (*DRAW_DIMS, "outcome", "read_as"), np.eye(len(labels), dtype=np.float32)
        variables = {
            **{
                name: (DRAW_DIMS, values[..., h])
                for h, name in enumerate(Misreading.default_priors)
            },
            "error_rate": (CURVE_DIMS, rates),
            "misread_as": (matrix, misread_as),
            "confusion": (matrix, np.float32(confusion)),
            "end_misread": (DRAW_DIMS, end[..., 0] > 0),
        }
        if max(self.ending.base_read, self.ending.base_truth) >= 0:
            variables["base_outcome_prob"] = (*DRAW_DIMS, "outcome"), eye[end[..., 1]]
        return posterior.assign(variables).assign_coords(read_as=labels)

    def _confusion(
        self, curve: np.ndarray, rates: np.ndarray, misread_as: np.ndarray, end: np.ndarray
    ) -> np.ndarray:
        """Over all the rollouts. Those of a misread ending are read alike, whatever their truth."""
        counts = modelled_counts(self.data).sum(1)
        rollouts, is_late = (
            counts.sum(1)[:, None] * curve,
            np.arange(len(counts)) >= self.ending.row,
        )
        is_mute = (end[..., :1] * is_late > 0)[..., None]
        mute, wrong, right = (
            (rollouts * share).sum(2)[..., None]
            for share in (is_mute, ~is_mute * rates, ~is_mute * (1 - rates))
        )
        alike = normalise(counts[is_late].sum(0))
        return normalise(mute * alike + wrong * misread_as + right * np.eye(len(alike)))

    def _draws(
        self, chain: Chain, number: int, draws: Any, quantiles: np.ndarray, warmup: int, rng: Any
    ) -> Iterator[tuple[np.ndarray, ...]]:
        """These `draws` of one chain: of `Branching`'s variables, and then of the scorer's."""
        state, drawn = self.state(), chain.room(1)
        given = [self.data[k].values[number] for k in _GIVEN if k in self.data]
        errors, start = self.regression(None if given else quantiles), chain.start(rng)
        chain.run(1, drawn, rng, start)
        for last, draw in pairwise([-1, *draws]):
            iterations = _ITERATIONS_A_DRAW
            if given:
                state.rates[:] = given[0][draw // HELD]
                iterations = 1 + (draw // HELD > last // HELD) * HELD * (_ITERATIONS_A_DRAW - 1)
            for _ in range(iterations + (last < 0) * warmup):
                chances = np.concatenate([drawn.curve[0], drawn.branches[0]])
                self.advance(chain, state, chances, errors, rng)
                chain.run(1, drawn, rng, start)
            values = given[1][draw // HELD] if given else hyperparameters(errors)
            own = state.rates.astype(np.float32), state.misread_as.astype(np.float32)
            yield *(each[0] for each in drawn[:-1]), values, *own, state.end

    def advance(
        self, chain: Chain, state: State, chances: np.ndarray, errors: Regression, rng: Any
    ) -> None:
        """Draw all but the curve, and write true counts into `chain`, which must be a copy."""
        advance(self.cells, self.ending, state, chances, errors, path := chain.layout.path, rng)
        if self.ending.is_certain:
            chain.prior.known_end[:] = path.base_rollouts[-1] * path.base_share[-1]

    def regression(self, quantiles: np.ndarray | None) -> Regression:
        """That of the rates. Without priors it has no cases, and leaves the rates as they are."""
        design = _rate_design(self.data, self.cells.is_read & (quantiles is not None))
        cases = np.zeros((3, len(np.unique(design.case))))
        return design.regression(
            cases, np.ones((1, 2)) / 2 if quantiles is None else quantiles, False
        )

    def state(self) -> State:
        takes_part, stretches = self.cells.is_read, len(Stretches.of(self.data).waves)
        labels = len(takes_part)
        others = np.outer(takes_part, takes_part) * (1 - np.eye(labels))
        return State(
            cell=self.start[0].copy(),
            spare=self.start[1].copy(),
            rates=np.tile(0.05 * takes_part, (stretches, 1)),
            misread_as=normalise(others),
            pull=np.append(np.full(labels, 2 / labels), labels / 4),
            tallies=np.zeros((stretches, labels, 2)),
            pairs=np.zeros((labels, labels)),
            end=np.zeros(2, np.int64),
        )


def _places(layout: Layout, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Each branch's `source` and `target`, as `Cells` has them: (position, branch)."""
    source = np.repeat(np.arange(shape[0])[:, None], shape[1], 1)
    target, (row, slot, move) = layout.node[source], layout.kept
    source[row, slot] = shape[0] + np.arange(len(row))
    target[row[move >= 0], slot[move >= 0]] = len(layout.path.base_rollouts) + move[move >= 0]
    return source, target
