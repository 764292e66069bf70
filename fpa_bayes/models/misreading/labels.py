"""`Branching` as a model of the true labels, which a scorer sometimes misreads.

A rollout from position t whose truth is k is misread with the chance e_tk, and is then read as r
with the chance w_kr. So its label is r with the chance C_tkr = 1 − e_tk if r = k, else e_tk·w_kr.

    counts as read        ~ Multinomial(n, θ·C_t)        where θ is its branch's true distribution
    a checked one's truth ~ Categorical(∝ θ_k·C_tkr)     given that it was read as r
    logit e_tk            = the sum of the terms of `terms.py`
    w_k                   ~ Dirichlet(pull_r, for r ≠ k)

The second line holds however rollouts were chosen by position and label. The sampler alternates
`Branching`'s chain on true counts with `truths.py`, which draws those counts and the rates.
"""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import xarray as xr

from fpa_bayes.data.keys import Key
from fpa_bayes.data.weights import normalise
from fpa_bayes.errors import FpaError
from fpa_bayes.models.branching.layout import Layout, modelled_counts
from fpa_bayes.models.branching.model import Branching
from fpa_bayes.models.branching.quick import Chain
from fpa_bayes.models.misreading.checks import checks_of, confused_labels, ending_of, is_read
from fpa_bayes.models.misreading.priors import NO_NUTS, Misreading
from fpa_bayes.models.misreading.regression import hyperparameters
from fpa_bayes.models.misreading.shared import HELD, with_shared_rates
from fpa_bayes.models.misreading.terms import Design, Stretches, Terms
from fpa_bayes.models.misreading.truths import Cells, Ending, State, advance
from fpa_bayes.models.nuts import PyMCModel
from fpa_bayes.models.sampling import CURVE_DIMS, DRAW_DIMS, Groups, Sampling

# With a smaller share checked, the unchecked rollouts would hold the rates almost still.
_ENOUGH_CHECKED = 0.1
_WARMUP, _ITERATIONS_A_DRAW = 100, 4


@dataclass(frozen=True)
class CheckedBranching(Branching):
    name: ClassVar = "branching"

    def with_shared_errors(self, datasets: list[xr.Dataset], plan: Sampling) -> list[xr.Dataset]:
        return with_shared_rates(datasets, Misreading.within(self), plan)

    def sample(self, data: xr.Dataset, sampling: Sampling) -> Groups:
        is_few = len(checks_of(data)) < _ENOUGH_CHECKED * modelled_counts(data).sum()
        if is_few and "given_rates" not in data:
            [data] = self.with_shared_errors([data], sampling)
        if len((chain := self.true_chain(data)).tabled) < len(self.default_priors):
            raise FpaError(NO_NUTS)
        sampler = Sampler.of(data, chain, Misreading.within(self))
        as_read = Branching(self.priors, self.steps).sample(data, sampling.brief)["posterior"]
        return {"posterior": sampler.posterior(sampling), "as_read": as_read[["outcome_prob"]]}

    def true_chain(self, data: xr.Dataset) -> Chain:
        if (ending := ending_of(data)).is_certain:
            own = ending.base_read if ending.base_truth < 0 else ending.base_truth
            data = data.assign_attrs(base_answer=data["outcome"].values[own].item())
        return self.chain(data)

    def sample_with_pymc(self, data: xr.Dataset, sampling: Sampling) -> Groups:
        raise FpaError(NO_NUTS)

    def graph(self, data: xr.Dataset, seed: int) -> PyMCModel:
        from fpa_bayes.models.misreading.graph import checked_model

        return checked_model(data, self.true_chain(data), self)

    def branch_curve(self, data: xr.Dataset, draws: xr.Dataset, slot: int) -> np.ndarray:
        return as_read(super().branch_curve(data, draws, slot), data, draws)


def as_read(curve: np.ndarray, data: xr.Dataset, draws: xr.Dataset) -> np.ndarray:
    """The chances of the labels as read, given the true ones (chain, draw, position, outcome)."""
    misread = curve * draws["error_rate"].to_numpy()
    read = curve - misread + misread @ draws["misread_as"].to_numpy()
    if "end_misread" in draws:
        ending, is_misread = ending_of(data), draws["end_misread"].to_numpy()
        read[is_misread, ending.row :] = normalise(modelled_counts(data)[ending.row :].sum((0, 1)))
    return read


def rate_design(data: xr.Dataset, takes_part: np.ndarray) -> Design:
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
    design: Design
    quantiles: np.ndarray

    @classmethod
    def of(cls, data: xr.Dataset, chain: Chain, priors: Misreading) -> "Sampler":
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
        design = rate_design(data, takes_part & (not is_given))
        return cls(data, chain, cells, ending, (cell, spare), design, priors.quantiles())

    def posterior(self, sampling: Sampling) -> xr.Dataset:
        parts: list[np.ndarray] = []
        for number, rng in enumerate(sampling.chain_rngs()):
            for draw, drawn in enumerate(self._draws(number, sampling, rng)):
                parts = parts or [np.empty(sampling.shape + v.shape, v.dtype) for v in drawn]
                for into, value in zip(parts, drawn, strict=True):
                    into[number, draw] = value
        *own, values, rates, misread_as, end = parts
        posterior = self.chain.labelled(self.data, *own)
        rates = rates[:, :, Stretches.of(self.data).of_row]
        rollouts = (
            modelled_counts(self.data).sum((1, 2))[:, None] * posterior["outcome_prob"].values
        )
        overall = ((rates * rollouts).sum(2) / rollouts.sum(2))[..., None]
        labels = self.data["outcome"].to_numpy()
        matrix, eye = (*DRAW_DIMS, "outcome", "read_as"), np.eye(len(labels), dtype=np.float32)
        variables = {
            **{
                name: (DRAW_DIMS, values[..., h])
                for h, name in enumerate(Misreading.default_priors)
            },
            "error_rate": (CURVE_DIMS, rates),
            "misread_as": (matrix, misread_as),
            "confusion": (matrix, np.float32((1 - overall) * eye + overall * misread_as)),
            "end_misread": (DRAW_DIMS, end[..., 0] > 0),
        }
        if max(self.ending.base_read, self.ending.base_truth) >= 0:
            variables["base_outcome_prob"] = (*DRAW_DIMS, "outcome"), eye[end[..., 1]]
        return posterior.assign(variables).assign_coords(read_as=labels)

    def _draws(self, number: int, sampling: Sampling, rng: np.random.Generator) -> Any:
        """One chain's draws of `Branching`'s variables, and then of the scorer's."""
        cells, state, drawn = self.cells, self._state(), self.chain.room(1)
        path = type(path := self.chain.layout.path)(*(each.copy() for each in path))
        chain = replace(self.chain, layout=replace(self.chain.layout, path=path))
        chain = chain.with_prior(known_end=chain.prior.known_end.copy())
        cases = np.zeros((3, len(np.unique(self.design.case))))
        errors, start = self.design.regression(cases, self.quantiles, False), chain.start(rng)
        chain.run(1, drawn, rng, start)
        given = [
            self.data[k].values[number] for k in ("given_rates", "given_values") if k in self.data
        ]
        for draw in range(sampling.draws):
            iterations = _ITERATIONS_A_DRAW
            if given:
                state.rates[:] = given[0][draw // HELD]
                iterations = 1 if draw % HELD else HELD * (_ITERATIONS_A_DRAW - 1) + 1
            for _ in range(iterations + (not draw) * sampling.warmup(_WARMUP)):
                chances = np.concatenate([drawn.curve[0], drawn.branches[0]])
                advance(cells, self.ending, state, chances, errors, path, rng)
                if self.ending.is_certain:
                    chain.prior.known_end[:] = path.base_rollouts[-1] * path.base_share[-1]
                chain.run(1, drawn, rng, (start[0], drawn.classes[0]))
            values = given[1][draw // HELD] if given else hyperparameters(errors)
            own = state.rates.astype(np.float32), state.misread_as.astype(np.float32)
            yield *(each[0] for each in drawn[:-1]), values, *own, state.end

    def _state(self) -> State:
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
