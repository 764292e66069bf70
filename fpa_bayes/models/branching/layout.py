"""A question's branches, laid out as the nodes and moves of a path."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from fpa_bayes.data.coverage import kept_mass
from fpa_bayes.data.response import token_positions
from fpa_bayes.data.schema import base_slots, branch_weights, has_branch_probs
from fpa_bayes.data.weights import normalise
from fpa_bayes.models.branches import Kept, kept_branches
from fpa_bayes.models.branching.kernels.symbols import Path, Targets

# What a move is, where it is not the branch in a slot.
REST, FREE, END = -1, -2, -3
# Over the last tokens, stray outcomes fade to nothing, faster than independent moves could take
# them. There the unkept tokens' move has the weight √(p² + _FADE·p(1 − p)), and not p.
_FADE, _LAST_TOKENS = 0.15, 16
# A lighter move than this changes the value too little to be worth having.
_LEAST_REST = 0.02
# A stretch without rollouts is long if it has this share of the nodes, and at least so many.
_REMOTE, _LEAST_REMOTE = 0.2, 8
# What the end of a finished response, whose outcome is certain, counts for.
_CERTAIN_ROLLOUTS = 100_000.0


@dataclass(frozen=True)
class Layout:
    """Each position is a node, with a move for each alternative and one for the unkept tokens.

    Where the grid skips tokens, a node with one free move follows, and one more leads to the end
    if that is known. Without branch probabilities, all of a position's rollouts count as the base
    branch's, and free moves are all there is.
    """

    path: Path
    node: np.ndarray  # (position)
    base_slot: np.ndarray  # (position)
    skipped: np.ndarray  # (position): the tokens that the free move after it stands for
    move_row: np.ndarray  # (move): its position's row
    move_slot: np.ndarray  # (move): its branch's slot, or REST, FREE or END
    known_end: np.ndarray  # (outcome): prior counts for the value at the end of the path

    @classmethod
    def of(cls, data: xr.Dataset) -> "Layout":
        weight, base_slot = branch_weights(data), base_slots(data)
        counts = modelled_counts(data)
        rows, kept = np.arange(len(weight)), kept_mass(data)
        skipped = np.append(np.diff(token_positions(data)), 0)
        if has_branch_probs(data):
            is_move = (weight > 0) & (np.arange(weight.shape[1]) != base_slot[:, None])
            base_counts, skipped = counts[rows, base_slot], np.maximum(skipped - 1, 0)
        else:
            is_move, base_counts = weight < 0, counts.sum(1)

        base_prob = weight[rows, base_slot] * kept
        is_late = data["position"].to_numpy() >= data.sizes.get("token", np.inf) - _LAST_TOKENS
        rest = np.sqrt((1 - kept) ** 2 + _FADE * is_late * (1 - kept) * kept)
        rest = np.minimum(rest, 1 - kept + base_prob)
        # Three more slots after the branches; as indices they are END, FREE and REST.
        ends = (rows == rows[-1]) & (known_end := _known_end(data)).any()
        present = np.column_stack([is_move, ends, skipped > 0, rest > _LEAST_REST])
        prob = np.column_stack([weight * kept[:, None], np.ones((len(rows), 2)), rest])
        row, slot = np.nonzero(present)
        slot = np.where(slot < weight.shape[1], slot, slot - present.shape[1])
        node = rows + np.cumsum(skipped > 0) - (skipped > 0)
        move_node = node[row] + (slot <= FREE)
        order = np.argsort(move_node, kind="stable")
        row, slot, nodes = row[order], slot[order], node[-1] + 1 + ends[-1]

        node_counts = np.zeros((nodes, counts.shape[2]))
        node_counts[node] = base_counts
        node_counts[-1] += known_end
        move_counts = counts[row, np.maximum(slot, 0)] * (slot >= 0)[:, None].astype(float)
        path = Path(
            np.searchsorted(move_node[order], np.arange(nodes + 1)),
            node_counts.sum(1),
            normalise(node_counts),
            prob[row, slot],
            move_counts.sum(1),
            normalise(move_counts),
        )
        return cls(path, node, base_slot, skipped, row, slot, known_end)

    @property
    def is_remote(self) -> np.ndarray:
        """(move + 1): whether it, or the end, is in a long stretch without rollouts."""
        path, nodes = self.path, len(self.path.base_rollouts)
        node = path.node_of_move
        seen = np.union1d(np.flatnonzero(path.base_rollouts), node[path.rollouts > 0])
        edges = np.concatenate([[-1], seen, [nodes]])
        stretch = np.searchsorted(seen, np.append(node, nodes))
        return (np.diff(edges) - 1)[stretch] >= max(_REMOTE * nodes, _LEAST_REMOTE)

    @cached_property
    def curve(self) -> Targets:
        """x_j at every position."""
        moves = np.flatnonzero(self.move_slot > FREE)
        return self._targets(self.node, self.move_row[moves], moves, self.path.prob[moves])

    @cached_property
    def kept(self) -> Kept:
        """The branches of the positions with a choice. Elsewhere the only one is the curve."""
        return self.branches_at(np.unique(self.move_row[self.move_slot > FREE]))

    @cached_property
    def branches(self) -> Targets:
        return self.targets_of(self.kept)

    def branches_at(self, rows: np.ndarray) -> Kept:
        """`rows` must hold every position that has an alternative."""
        moves = np.flatnonzero(self.move_slot >= 0)
        return kept_branches(rows, self.base_slot, self.move_row, self.move_slot, moves)

    def targets_of(self, branches: Kept) -> Targets:
        others = np.flatnonzero(branches.move >= 0)
        return self._targets(self.node[branches.row], others, branches.move[others], 1)

    def _targets(self, node: np.ndarray, at: np.ndarray, moves: np.ndarray, given: Any) -> Targets:
        """The targets `at` these indices have the weights `given` on `moves`."""
        first = self.path.first_move
        weight = np.zeros((len(node), max(np.diff(first).max(), 1)))
        weight[at, moves - first[node[at]]] = given
        return Targets(node, weight)


def modelled_counts(data: xr.Dataset) -> np.ndarray:
    """(position, branch, outcome), without the rollouts of forced branches.

    A base path that is itself a rollout from the start is left out there, if the model sees where
    that path leads. It would otherwise count twice.
    """
    counts = data["counts"].to_numpy() * (branch_weights(data) > 0)[..., None]
    is_followed = data.attrs.get("base_is_rollout") and (counts[1:].any() or ends_on_grid(data))
    if is_followed and data["position"].values[0] == 0:
        at_start = counts[0, base_slots(data)[0]]
        at_start -= (data["outcome"].to_numpy() == data.attrs.get("base_answer")) & (at_start > 0)
    return counts


def ends_on_grid(data: xr.Dataset) -> bool:
    """Whether the base path finished at a token of the grid, where its outcome is certain."""
    is_last = data["position"].values[-1] == data.sizes.get("token", 0) - 1
    is_finished = data.attrs.get("base_finish_reason") == "stop"
    return bool(is_last and is_finished and has_branch_probs(data))


def _known_end(data: xr.Dataset) -> np.ndarray:
    """(outcome): counts for the base path's own, if that is known and certain."""
    answer = data["outcome"].to_numpy() == data.attrs.get("base_answer")
    return _CERTAIN_ROLLOUTS * answer * ends_on_grid(data)
