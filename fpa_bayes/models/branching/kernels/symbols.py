"""The symbols of the equations in `branching/model.py` and `branching/prior.py`, as arrays."""

from typing import NamedTuple

import numpy as np

# Where a move pulls the curve: to even shares, to the level, or hard to the level.
EVEN, LEVEL, RETURNING = 0, 1, 2
# The kinds of move: at a token, at a position after which text is skipped, and without loadings.
AT_TOKEN, BEFORE_GAP, UNTILTED = 0, 1, 2


class Path(NamedTuple):
    first_move: np.ndarray  # (node + 1): node j has the moves first_move[j]:first_move[j + 1]
    base_rollouts: np.ndarray  # (node): n_j
    base_share: np.ndarray  # (node, outcome): r_j
    prob: np.ndarray  # (move): p_s
    rollouts: np.ndarray  # (move): n_s
    share: np.ndarray  # (move, outcome): r_s

    @property
    def node_of_move(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.base_rollouts)), np.diff(self.first_move))


class Targets(NamedTuple):
    """Quantities y_j + Σ_s weight_s·(θ_s − y_j), in their nodes' order: a curve, or branches."""

    node: np.ndarray  # (target)
    weight: np.ndarray  # (target, move of its node)


class Prior(NamedTuple):
    odds: np.ndarray  # (move, class): before the hyperparameters
    kind: np.ndarray  # (move): which of the loadings it takes
    switch: np.ndarray  # (move): the chance that the regime is drawn anew
    loadings: np.ndarray  # (first three hyperparameters, kind, regime, class): on the log-odds
    variances: np.ndarray  # (lane): the classes' d
    answers: np.ndarray  # (outcome): how many answers it stands for
    answer_count: float  # K
    returning: float  # A, which stands for K·α where the curve keeps returning
    evenness: float  # γ
    pull: np.ndarray  # (move + 1): EVEN, LEVEL or RETURNING
    end_factor: float  # on α_end; under 1 where the response is finished
    known_end: np.ndarray  # (outcome): counts for the base path's own answer
    quantiles: np.ndarray  # (hyperparameter, grid): at evenly spaced normal scores


class Concentration(NamedTuple):
    total: np.ndarray  # (pull): K·α, or A
    pi: np.ndarray  # (pull, outcome): even shares, or the level
    pull: np.ndarray  # (move + 1)
    at_end: np.ndarray  # (outcome): K·α_end·π


class State(NamedTuple):
    """The chain's unknowns other than the path, and what has been worked out from them."""

    z: np.ndarray  # (hyperparameter): the normal score of its prior quantile
    level: np.ndarray  # (outcome)
    classes: np.ndarray  # (move): c_s
    regimes: np.ndarray  # (move)
    factors: np.ndarray  # (kind, regime, class): what the hyperparameters multiply the odds by
    filtered: np.ndarray  # (move, regime): its chance, given the classes up to here
    likelihoods: np.ndarray  # (move, class): L_s(c), from `sweep.py`
    odds: np.ndarray  # (move, class): its prior at that time, up to a factor
