"""What a scorer's errors depend on: the outcome, the condition, the question and the position."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self
from zlib import crc32

import numpy as np
import xarray as xr
from scipy.special import logit

from fpa_bayes.data.keys import Key
from fpa_bayes.models.misreading.regression import Regression, centre, hyperparameters, update
from fpa_bayes.models.sampling import Sampling

# The groups of coefficients, as the indices of their spreads among the hyperparameters.
OUTCOME, CONDITION, QUESTION, PATH = 1, 2, 3, 4
_STRETCHES, _WAVES, _SHARED_WAVES = 48, 8, 3
_WARMUP, _SWEEPS_A_DRAW = 150, 5

type Term = tuple[Any, ...]  # its group, and then whatever tells it from the group's others
type Columns = dict[Term, np.ndarray]


class Stretches(NamedTuple):
    """Short runs of positions that have the same errors."""

    of_row: np.ndarray  # (position)
    waves: np.ndarray  # (stretch, wave): with standard normal weights, their sum is a random walk

    @classmethod
    def of(cls, data: xr.Dataset) -> "Stretches":
        share = data["position"].to_numpy() / max(data["position"].values[-1], 1)
        # The walk's clock runs faster near the end, where rollouts share the most text.
        clock = np.round((share + share**4) / 2 * _STRETCHES) / _STRETCHES
        times, of_row = np.unique(clock, return_inverse=True)
        rates = (np.arange(_WAVES) + 0.5) * np.pi
        return cls(of_row, np.sqrt(2) * np.sin(np.outer(times, rates)) / rates)


@dataclass(frozen=True)
class Terms:
    """Which terms a set of questions needs. One question has no others to differ from."""

    conditions: bool = False
    questions: bool = False
    paths: bool = False

    @classmethod
    def of(cls, keys: Iterable[Key]) -> Self:
        keys = set(keys)
        conditions, questions = {key.condition for key in keys}, {key.question for key in keys}
        return cls(len(conditions) > 1, len(questions) > 1, len(keys) > 1)

    def own_level(self, key: Key, outcome: str) -> list[Term]:
        """Those that hold all along a path. The paths of one question share them."""
        condition = [(CONDITION, key.condition, outcome)]
        question = [(QUESTION, key.question, key.condition, outcome)]
        return [(OUTCOME, outcome), *condition * self.conditions, *question * self.questions]

    def columns(self, key: Key, outcome: str, waves: np.ndarray) -> Columns:
        """Each term's weight at the places with these `waves`."""
        level = self.own_level(key, outcome) + [(CONDITION, key.condition)] * self.conditions
        columns = dict.fromkeys(level, np.ones(len(waves)))
        for j, wave in enumerate(waves.T):
            columns[PATH, *key, outcome, j] = wave
            if self.paths and j < _SHARED_WAVES:
                columns[CONDITION, None, outcome, j] = wave
        return columns


@dataclass(frozen=True)
class Design:
    """The regression of some cases on their terms."""

    terms: list[Term]
    first: np.ndarray
    case: np.ndarray
    value: np.ndarray

    @classmethod
    def of(cls, parts: Iterable[tuple[np.ndarray, Columns]]) -> Self:
        """Each part has the numbers of some cases, and their terms."""
        entries: dict[Term, list[np.ndarray]] = defaultdict(list)
        for cases, columns in parts:
            for term, values in columns.items():
                entries[term].append(np.array([cases, values]))
        each = [np.hstack(own) for own in entries.values()]
        case, value = np.hstack([np.empty((2, 0)), *each])
        first = np.cumsum([0, *(own.shape[1] for own in each)])
        return cls(list(entries), first, case.astype(np.int64), value.copy())

    def regression(self, seen: np.ndarray, quantiles: np.ndarray, is_numeric: bool) -> Regression:
        """A chain at its start. `seen` is (3, case): the errors, trials and offsets."""
        group, z = np.array([term[0] for term in self.terms], np.int64), np.zeros(len(quantiles))
        usual = centre(OUTCOME, float(np.clip(np.median(quantiles[0]), 1e-9, 1)), is_numeric)
        start = usual * (group == OUTCOME)
        weights = self.value * np.repeat(start, np.diff(self.first))
        predicted = np.bincount(self.case, weights, seen.shape[1]).astype(float)
        errors, trials, offset = np.array(seen, float, order="C")
        known = self.first, self.case, self.value, group, errors, trials, offset
        return Regression(*known, quantiles, is_numeric, z, start, predicted)


@dataclass(frozen=True)
class Learned:
    """Draws of the regression of all the checked rollouts, in the shape (chain, draw, …)."""

    values: np.ndarray  # of the hyperparameters
    coefficients: dict[Term, np.ndarray]
    is_numeric: bool
    sampling: Sampling

    @classmethod
    def of(
        cls, design: Design, seen: np.ndarray, quantiles: np.ndarray, numeric: bool, plan: Sampling
    ) -> Self:
        values, drawn = (np.empty((*plan.shape, len(each))) for each in (quantiles, design.terms))
        for chain in range(plan.chains):
            model, rng = design.regression(seen, quantiles, numeric), plan.rng(6, chain)
            update(model, _WARMUP, rng)
            for draw in range(plan.draws):
                update(model, _SWEEPS_A_DRAW, rng)
                values[chain, draw], drawn[chain, draw] = hyperparameters(model), model.coefficients
        by_term = {term: drawn[..., j] for j, term in enumerate(design.terms)}
        return cls(values, by_term, numeric, plan)

    def predicted(self, columns: Columns) -> np.ndarray:
        """(chain, draw, place)."""
        return np.stack(list(map(self.coefficient, columns)), -1) @ np.array([*columns.values()])

    def coefficient(self, term: Term) -> np.ndarray:
        """One that no check bears on comes from its prior, and alike for all that have it."""
        if term in self.coefficients:
            return self.coefficients[term]
        score = self.sampling.rng(7, crc32(ascii(term).encode())).normal(size=self.sampling.shape)
        is_centred = term[0] == OUTCOME and not self.is_numeric
        usual = logit(self.values[..., 0].clip(max=1 - 1e-9)) if is_centred else 0
        return usual + self.values[..., term[0]] * score
