"""What is known of one question during a run, in arrays that grow with each rollout."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from fpa_bayes.collection.budget.goal import LEVEL, UNLIMITED, Goal
from fpa_bayes.collection.budget.lengths import Lengths
from fpa_bayes.data.modelled import MOST_OUTCOMES, as_modelled
from fpa_bayes.data.named_outcomes import VALUE, is_numeric
from fpa_bayes.data.prefixes import same_cells
from fpa_bayes.data.response import token_positions
from fpa_bayes.data.rollouts import Rollouts, rollouts_of, with_rollouts
from fpa_bayes.data.schema import BRANCH_DIMS, COUNT_DIMS, OTHER, RARE, branch_weights
from fpa_bayes.data.units import CHARACTERS_IN_A_TOKEN
from fpa_bayes.errors import FpaError, FpaWarning
from fpa_bayes.inference.planning import half_widths
from fpa_bayes.io.runs.scores import Value
from fpa_bayes.models.averages import decayed_sums, mean_gap

# To find where a number's distribution moves, the planner treats its quartiles as labels.
_BINS = 4
_REACH_IN_GAPS = 3
# A stretch that looks decided keeps this much doubt, so that it is still looked at now and then.
_LEAST_DOUBT = 0.03
# No branch is taken to be free of noise, or one rollout would seem to tell all.
_LEAST_NOISE = 0.005


def tokens_before(data: xr.Dataset) -> np.ndarray:
    """(position): about how many tokens of prompt and base path a rollout from there reads."""
    guess = len(data.attrs.get("prompt", "")) // CHARACTERS_IN_A_TOKEN + token_positions(data)
    if "rollout_prompt_length" not in data:
        return guess
    rollouts = rollouts_of(data)
    known = rollouts.extras["prompt_length"] > 0
    rows, first = np.unique(rollouts.row[known], return_index=True)
    error = rollouts.extras["prompt_length"][known][first] - guess[rows]
    return guess + np.interp(guess, guess[rows], error) if len(rows) else guess


def require_lengths(data: xr.Dataset, name: str, user: str) -> None:
    where = f"{name}: " if name else ""
    if not data["counts"].any():
        raise FpaError(f"{where}there are no rollouts at all")
    if not data["generated_tokens"].any():
        raise FpaError(f"{where}{user} counts tokens, and these rollouts have no lengths")


def tally_of(data: xr.Dataset, **known: Any) -> "Tally":
    """Of the data as `fit` will see them, which then says so itself if it pools outcomes."""
    with warnings.catch_warnings(action="ignore", category=FpaWarning):
        data = as_modelled(data)
    return (_Numbers if is_numeric(data) else Tally)(data, **known)


def link(tallies: Sequence["Tally"], named: Mapping[str, xr.Dataset]) -> None:
    """Tell the tallies of these datasets which branches they have in common."""
    numbers = {name: number for number, name in enumerate(named)}
    for group in same_cells(named):
        cells = [(numbers[name], row, slot) for name, row, slot in group]
        for number, row, slot in cells:
            tallies[number].twins[row, slot] = [each for each in cells if each[0] != number]
            tallies[number].holders[row, slot] = len(cells)


class Tally:
    """Of a question whose outcomes are labels. `room` is how many more each branch can give.

    Judging a rollout costs as much as generating `surcharge` tokens. A branch's `twins` are the
    tally, row and slot of the same branch in other paths, and its `holders` count it with them.
    """

    widest_precision = 0.5
    surcharge = 0.0

    def __init__(
        self,
        data: xr.Dataset,
        room: np.ndarray | None = None,
        before: np.ndarray | None = None,
        limit: int | None = None,
    ) -> None:
        counts = data["counts"].to_numpy()
        self.shape = counts.shape[:2]
        self.room = np.full(self.shape, UNLIMITED) if room is None else room.copy()
        self.before = tokens_before(data) if before is None else before
        self.lengths = Lengths(data, limit)
        self.weights = branch_weights(data)
        self.finished = counts.sum(-1)
        self.pending = np.zeros(self.shape, np.int64)
        self.twins: dict[tuple[int, int], list[tuple[int, int, int]]] = {}
        self.holders = np.ones(self.shape, np.int64)
        self.tokens = data["generated_tokens"].to_numpy().astype(np.int64)
        grid = data.drop_dims(["rollout", "outcome"], errors="ignore")
        self._grid = self._labelled = grid.drop_vars("value_sum", errors="ignore")
        self._labels: list[str] = []
        # For each rollout, its branch and its number or its label's code; NaN if it has neither.
        self._cells, self._outcomes = (each.tolist() for each in self._recorded(data))

    def __len__(self) -> int:
        return len(self._cells)

    def add(self, row: int, slot: int, outcome: Value, length: int) -> None:
        self._cells.append(row * self.shape[1] + slot)
        self._outcomes.append(self._coded(outcome))
        self.finished[row, slot] += 1
        self.pending[row, slot] -= 1
        self.tokens[row, slot] += length
        self.lengths.add(row, length)

    def labelled(self) -> xr.Dataset:
        """The counts of labels, or of bins of numbers."""
        cell, outcome = self._known()
        code, labels = self._grouped(outcome)
        # With one label there would be no doubt, and nothing to plan by.
        labels += [f"unseen {each}" for each in range(len(labels), 2)]
        counts = np.bincount(cell * len(labels) + code, minlength=self.tokens.size * len(labels))
        counts = counts.reshape(*self.shape, -1)
        if labels != self._labels:
            grid = self._grid.assign(counts=(COUNT_DIMS, counts))
            grid = grid.assign(generated_tokens=(BRANCH_DIMS, self.tokens))
            self._labels, self._labelled = labels, grid.assign_coords(outcome=labels)
        # Building a dataset takes longer than planning from it, so its arrays change in place.
        self._labelled.variables["counts"].values[...] = counts
        return self._labelled

    def half_widths(self, seed: int, goal: Goal) -> np.ndarray:
        """(position): of the widest interval there."""
        return half_widths(self.fitted(), LEVEL, seed, goal.prior)

    def doubt_and_spread(self, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(position): a `Market`'s doubt, and one rollout's variance in its widest outcome.

        The `shares` are of what `labelled` counts.
        """
        return 1 - (shares**2).sum(1) + _LEAST_DOUBT, (shares * (1 - shares)).max(1)

    def _known(self) -> tuple[np.ndarray, np.ndarray]:
        cell, outcome = np.array(self._cells, np.int64), np.array(self._outcomes, float)
        return cell[~np.isnan(outcome)], outcome[~np.isnan(outcome)]

    def _recorded(self, data: xr.Dataset) -> tuple[np.ndarray, np.ndarray]:
        self._codes = {label: code for code, label in enumerate(data["outcome"].values.tolist())}
        self._most = max(len(self._codes), MOST_OUTCOMES)
        index = np.flatnonzero(counts := data["counts"].to_numpy())
        return np.divmod(np.repeat(index, counts.ravel()[index]), counts.shape[2])

    def _coded(self, outcome: Value) -> float:
        if isinstance(outcome, str):
            return self._codes.setdefault(outcome, len(self._codes))
        return np.nan if outcome is None else outcome

    def _grouped(self, outcome: np.ndarray) -> tuple[np.ndarray, list[str]]:
        code, labels = outcome.astype(np.int64), list(self._codes)
        if len(labels) <= self._most:
            return code, labels
        order = np.argsort(-np.bincount(code, minlength=len(labels)))
        common = [labels[each] for each in order[: self._most - 1]]
        return np.minimum(np.argsort(order), self._most - 1)[code], [*common, f"{RARE} "]

    def fitted(self) -> xr.Dataset:
        """The rollouts as `fit` takes them."""
        return self.labelled()

    @property
    def can_be_fitted(self) -> bool:
        return int(np.count_nonzero(self.weights.ravel()[self._known()[0]])) >= 2

    def noise(self, row: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """One rollout's variance in the branches of these rows, whose means have these `draws`."""
        return (draws * (1 - draws)).mean(0, dtype=float) + _LEAST_NOISE


class _Numbers(Tally):
    widest_precision = np.inf

    def doubt_and_spread(self, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """One rollout's variance is judged from the positions around."""
        (cell, value), spread = self._known(), np.ones(self.shape[0])
        if len(value) >= 2 and value.std():
            row, value = cell // self.shape[1], value - value.mean()
            sums = np.column_stack([np.bincount(row, value**k, self.shape[0]) for k in range(3)])
            rows = np.arange(self.shape[0], dtype=float)
            reach = _REACH_IN_GAPS * mean_gap(np.unique(row))
            count, total, squares = np.add(*decayed_sums(rows, sums, reach)).T
            nearby = np.maximum(squares - total**2 / (count + 1e-9), 0)
            spread = (nearby + value.var()) / (count + 1)
        return spread + _LEAST_DOUBT * spread.mean(), spread

    def _recorded(self, data: xr.Dataset) -> tuple[np.ndarray, np.ndarray]:
        rollouts = rollouts_of(data)
        return rollouts.row * self.shape[1] + rollouts.slot, rollouts.extras["value"]

    def _coded(self, outcome: Value) -> float:
        return np.nan if outcome is None or isinstance(outcome, str) else outcome

    def _grouped(self, outcome: np.ndarray) -> tuple[np.ndarray, list[str]]:
        edges = np.unique(outcome)
        if len(edges) > _BINS:
            # Where most values tie, the mean still parts the others from them.
            edges = np.unique([*np.quantile(outcome, np.arange(1, _BINS) / _BINS), outcome.mean()])
        code = np.unique(np.searchsorted(edges, outcome), return_inverse=True)[1]
        return code, [f"bin {each}" for each in range(code.max(initial=0) + 1)]

    def noise(self, row: np.ndarray, draws: np.ndarray) -> np.ndarray:
        return self.doubt_and_spread(draws)[0][row]

    def fitted(self) -> xr.Dataset:
        row, slot = np.divmod(np.array(self._cells, np.int64), self.shape[1])
        value = np.array(self._outcomes, float)
        length = (self.tokens[row, slot] // self.finished[row, slot]).astype(np.int64)
        rollouts = Rollouts(row, slot, np.isnan(value).astype(int), length, {"value": value})
        return with_rollouts(self._grid.assign_coords(outcome=[VALUE, OTHER]), rollouts)
