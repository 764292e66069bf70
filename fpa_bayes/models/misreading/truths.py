"""Gibbs updates of the true labels of unchecked rollouts. `labels.py` has the model.

A *cell* is a sampled branch of the curve, with its rollouts counted by their labels as read.
"""

from typing import NamedTuple

import numpy as np

from fpa_bayes.models.branching.kernels.symbols import Path
from fpa_bayes.models.misreading.regression import Regression, compiled, update

# The shape of the Gamma prior of each label's pull on misread rollouts. Its rate is learned.
PULL_SHAPE = 0.5
_CERTAIN_ROLLOUTS = 100_000.0
_TINY = 1e-30


class Cells(NamedTuple):
    row: np.ndarray  # (cell), in order
    stretch: np.ndarray  # (cell)
    source: np.ndarray  # (cell): its place among the curve's rows, and then the kept branches
    target: np.ndarray  # (cell): its place among the path's nodes, and then its moves
    is_read: np.ndarray  # (outcome): whether the label can be a misreading, or be misread
    # (checked, 4): the label as read, the truth, and the first and last cell that could hold it
    checked: np.ndarray
    elsewhere: np.ndarray  # (outcome, read as): misreadings that were found in other questions


class Ending(NamedTuple):
    """The last positions, whose rollouts were all read alike, and the base path. −1 is unknown."""

    row: int  # the first of them; past the last row if there is none
    read: int
    base_read: int
    base_truth: int
    odds: float  # a factor on the odds that they share one misread text
    is_certain: bool  # whether the path's last node is the base path's own outcome


class State(NamedTuple):
    cell: np.ndarray  # (checked): that which holds it
    spare: np.ndarray  # (cell, read as): the unchecked rollouts
    rates: np.ndarray  # (stretch, outcome): the chance of being misread
    misread_as: np.ndarray  # (outcome, read as)
    pull: np.ndarray  # (outcome + 1): the Dirichlet prior of `misread_as`, and then its rate
    tallies: np.ndarray  # (stretch, outcome, 2): the misread rollouts, and all
    pairs: np.ndarray  # (outcome, read as): the misread rollouts
    end: np.ndarray  # whether the ending is misread, and the base path's true outcome


@compiled
def advance(
    cells: Cells,
    ending: Ending,
    state: State,
    chances: np.ndarray,
    errors: Regression,
    path: Path,
    rng: np.random.Generator,
) -> None:
    """Draw all but the curve, whose present values are `chances`, and give `path` true counts.

    `errors` has a case for each stretch and label, or none if the rates are given.
    """
    _place_checked(cells, state, chances, rng)
    _draw_ending(cells, ending, state, chances, rng)
    counts = np.zeros((len(path.base_rollouts) + len(path.prob), len(cells.is_read)))
    _deal(cells, ending, state, chances, counts, False, rng)
    if cells.is_read.sum() > 2:
        _draw_destinations(cells, state, rng)
    if len(errors.trials):
        labels = np.flatnonzero(cells.is_read)
        for case in range(len(errors.trials)):
            at, k = case // len(labels), labels[case % len(labels)]
            errors.errors[case], errors.trials[case] = state.tallies[at, k]
        update(errors, 1, rng)
        for case, odds in enumerate(errors.predicted):
            rate = 1 / (1 + np.exp(-min(max(odds, -20.0), 20.0)))
            state.rates[case // len(labels), labels[case % len(labels)]] = rate
    _deal(cells, ending, state, chances, counts, True, rng)
    nodes = len(path.base_rollouts)
    if ending.is_certain:
        counts[nodes - 1, state.end[1]] += _CERTAIN_ROLLOUTS
    _fill(path.base_rollouts, path.base_share, counts[:nodes])
    _fill(path.rollouts, path.share, counts[nodes:])


@compiled
def _fill(rollouts: np.ndarray, share: np.ndarray, counts: np.ndarray) -> None:
    for i in range(len(counts)):
        rollouts[i] = counts[i].sum()
        for k in range(counts.shape[1]):
            share[i, k] = counts[i, k] / max(rollouts[i], 1.0)


@compiled
def _reads_as(rates: np.ndarray, misread_as: np.ndarray, at: int, truth: int, read: int) -> float:
    return 1 - rates[at, truth] if truth == read else rates[at, truth] * misread_as[truth, read]


@compiled
def _pick(weights: np.ndarray, rng: np.random.Generator) -> int:
    return np.searchsorted(weights.cumsum(), (1 - rng.random()) * weights.sum() * (1 - 1e-12))


@compiled
def _place_checked(
    cells: Cells, state: State, chances: np.ndarray, rng: np.random.Generator
) -> None:
    """Draw the branch of each checked rollout for which the table gave none."""
    rates, misread_as = state.rates, state.misread_as
    for i, (read, truth, first, last) in enumerate(cells.checked):
        if first < last:
            state.spare[state.cell[i], read] += 1
            weights = np.empty(last + 1 - first)
            for c in range(first, last + 1):
                own, total = chances[cells.source[c]], _TINY
                for k in range(len(own)):
                    total += own[k] * _reads_as(rates, misread_as, cells.stretch[c], k, read)
                weights[c - first] = state.spare[c, read] * own[truth] / total
            state.cell[i] = first + _pick(weights, rng)
            state.spare[state.cell[i], read] -= 1


@compiled
def _draw_ending(
    cells: Cells, ending: Ending, state: State, chances: np.ndarray, rng: np.random.Generator
) -> None:
    """The ending is taken for one rollout from the position before it, and so is the base path.

    It is not drawn given the curve over the ending, which would hold it wherever it began.
    """
    labels, at = len(cells.is_read), cells.stretch[-1]
    rates, misread_as, weights = state.rates, state.misread_as, np.empty(labels)
    truth, read = -1, ending.read
    if ending.row <= cells.row[-1]:
        before, found = chances[ending.row - 1].astype(np.float64), np.zeros(labels)
        for i, checked in enumerate(cells.checked):
            found[checked[1]] += checked[0] == read and cells.row[state.cell[i]] >= ending.row
        if ending.base_read == read and ending.base_truth >= 0:
            found[ending.base_truth] += 1
        # The truths that were found are mostly of one kind, or are as mixed as those before.
        mixed = (found * np.log(before)).sum()
        rare = 0.0
        for k in range(labels):
            weights[k] = np.log(_reads_as(rates, misread_as, at, k, read) + _TINY)
            rare += found[k] * (weights[k] + np.log(0.1)) * (k != read)
        for k in range(labels):
            alike = mixed + found.sum() * np.log(0.1) + found[k] * np.log1p(9 / before[k])
            misread = np.logaddexp(mixed, alike) + np.log(ending.odds / 2)
            weights[k] += np.log(before[k]) + (rare if k == read else misread)
        truth = _pick(np.exp(weights - weights.max()), rng)
    state.end[0] = truth not in (-1, read)
    if ending.base_truth >= 0:
        truth = ending.base_truth
    elif ending.base_read >= 0 and (truth < 0 or ending.base_read != read):
        for k in range(labels):
            chance = _reads_as(rates, misread_as, at, k, ending.base_read)
            weights[k] = chances[cells.row[-1], k] * chance
        truth = _pick(weights, rng)
    state.end[1] = truth


@compiled
def _deal(
    cells: Cells,
    ending: Ending,
    state: State,
    chances: np.ndarray,
    counts: np.ndarray,
    is_for_curve: bool,
    rng: np.random.Generator,
) -> None:
    """Draw the rollouts' truths, into `counts` for the curve, or else into the state's tallies.

    The part of a label's chance that is the same for every truth says nothing of the curve. The
    rollouts that come from it are summed out of the curve's update, which then mixes faster.
    """
    labels, rates, misread_as = len(cells.is_read), state.rates, state.misread_as
    tallies, pairs, weights = state.tallies, state.pairs, np.empty(labels)
    stop = ending.row if state.end[0] else cells.row[-1] + 1
    if not is_for_curve:
        tallies.fill(0)
        pairs.fill(0)
    for i, checked in enumerate(cells.checked):
        c, read, truth = state.cell[i], checked[0], checked[1]
        if is_for_curve:
            counts[cells.target[c], truth] += 1
        elif cells.row[c] < stop:
            tallies[cells.stretch[c], truth, 0] += truth != read
            tallies[cells.stretch[c], truth, 1] += 1
            pairs[truth, read] += truth != read
    for c in range(np.searchsorted(cells.row, stop)):
        at = cells.stretch[c]
        for read in range(labels):
            left, least, total = state.spare[c, read], 1.0, 0.0
            if not left:
                continue
            for k in range(labels):
                weights[k] = _reads_as(rates, misread_as, at, k, read)
                least, total = (
                    min(least, weights[k]),
                    total + weights[k] * chances[cells.source[c], k],
                )
            for turn in range(labels):
                k = (read + turn) % labels
                weight = (weights[k] - least * is_for_curve) * chances[cells.source[c], k]
                drawn = (
                    rng.binomial(left, weight / total)
                    if 0 < weight < total
                    else left * (weight > 0)
                )
                left, total = left - drawn, total - weight
                if is_for_curve:
                    counts[cells.target[c], k] += drawn
                else:
                    tallies[at, k, 0] += drawn * (k != read)
                    tallies[at, k, 1] += drawn
                    pairs[k, read] += drawn * (k != read)
                if not left:
                    break


@compiled
def _draw_destinations(cells: Cells, state: State, rng: np.random.Generator) -> None:
    """`misread_as` and its prior, by the auxiliary variables of Teh and others (2006)."""
    labels, pull = np.flatnonzero(cells.is_read), state.pull
    seen, total = state.pairs + cells.elsewhere, pull[labels].sum()
    tables, decay = np.zeros(len(seen)), np.zeros(len(seen))
    for k in labels:
        misread = seen[k].sum()
        if misread > 0:
            decay[k] = -np.log(max(rng.beta(max(total - pull[k], 1e-9), misread), 1e-300))
        for read in labels:
            for seated in range(int(np.ceil(seen[k, read]))):
                tables[read] += rng.random() * (pull[read] + seated) < pull[read]
    for read in labels:
        rate = pull[-1] + decay.sum() - decay[read]
        pull[read] = max(rng.standard_gamma(PULL_SHAPE + tables[read]) / rate, 1e-9)
    shape = 1 + PULL_SHAPE * len(labels)
    pull[-1] = rng.standard_gamma(shape) / (4 / len(labels) + pull[labels].sum())
    for k in labels:
        for read in labels[labels != k]:
            state.misread_as[k, read] = rng.standard_gamma(pull[read] + seen[k, read]) + _TINY
        state.misread_as[k] /= state.misread_as[k].sum()
