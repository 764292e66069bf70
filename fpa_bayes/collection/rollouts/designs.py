"""Which rollouts are ordered without regard to their outcomes."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from fpa_bayes.collection.budget.goal import Goal
from fpa_bayes.collection.paths.grids import check_on_grid
from fpa_bayes.collection.rollouts.forced_answer import ANSWER_TOKENS
from fpa_bayes.collection.setup import Setup
from fpa_bayes.data.edits import Side
from fpa_bayes.data.limits import check_limit
from fpa_bayes.data.thinning import draw_branches
from fpa_bayes.io.runs.journal import Cell, Lot
from fpa_bayes.io.runs.records import Branch, PreparedQuestion
from fpa_bayes.io.runs.writing import ShardWriter

DEFAULT_SAMPLES = 20
_FORCED_SHARE = 0.25


@dataclass(frozen=True)
class EvenPlan:
    """`samples` rollouts at `positions`, or else at each `every`-th position of the grid."""

    samples: int
    every: int = 1
    positions: tuple[int, ...] = ()

    def lots(
        self, questions: Iterable[PreparedQuestion], setup: Setup, ordered: Counter[Cell]
    ) -> list[Lot]:
        """What this plan adds to the rollouts `ordered` before."""
        lots = []
        for question in questions:
            grid = list(question.branches)
            check_on_grid(self.positions, grid, question.name)
            chosen = set(self.positions or grid[:: self.every])
            chosen |= {at for at in grid if any(map(_is_users, question.branches[at]))}
            is_mixture = setup.settings.design == "mixture" and bool(question.base_tokens)
            cells = sum(1 if is_mixture else len(question.branches[at]) for at in chosen)
            # More than `load` accepts must not be paid for.
            check_limit("rollouts", self.samples * cells)
            for at in sorted(chosen):
                branches, have = question.branches[at], _have(question, at, ordered)
                kept = np.array([not branch.is_forced for branch in branches])
                own = _forced(branches, setup) | (kept & (not is_mixture))
                drawn = _drawn(question, at, self.samples, setup, have) if is_mixture else []
                if bought := (*drawn, *in_turn(own * (self.samples - have))):
                    lots.append(Lot(question.name, at, bought))
        return lots


def side_lot(
    question: PreparedQuestion, side: Side, samples: int, setup: Setup, shard: ShardWriter
) -> Lot:
    """What brings one side of an edit up to `samples` rollouts, with those that the run has."""
    at, branches = side.position, question.branches[side.position]
    have = _have(question, at, shard.ledger.ordered)
    if side.slot is not None:
        weight = np.arange(len(branches)) == side.slot
    elif question.base_tokens and shard.design_of(question) == "mixture":
        return Lot(question.name, at, tuple(_drawn(question, at, samples, setup, have)))
    else:
        weight = np.array([0 if b.is_forced else 1 if b.prob is None else b.prob for b in branches])
    wanted = np.ceil(samples * weight / weight.sum()).astype(int)
    return Lot(question.name, at, in_turn(wanted - have))


def forced_lots(
    questions: Iterable[PreparedQuestion], setup: Setup, ordered: Counter[Cell], goal: Goal
) -> list[Lot]:
    """Rollouts for the forced branches of an adaptive run.

    They have no weight in the curve, so the policy would give them none.
    """

    def cost(question: PreparedQuestion, at: int, branch: Branch) -> float:
        tokens = ANSWER_TOKENS if branch.is_cue else question.tokens_after(at)
        return goal.price.cost(question.tokens_before(at), tokens) if goal.price else tokens

    costs = {
        (q.name, at): (forced, _have(q, at, ordered), np.array([cost(q, at, b) for b in branches]))
        for q in questions
        for at, branches in q.branches.items()
        if (forced := _forced(branches, setup)).any()
    }
    samples = DEFAULT_SAMPLES
    if costs and goal.budget is not None:
        one_each = sum(forced @ each for forced, _, each in costs.values())
        samples = int(np.clip(_FORCED_SHARE * goal.budget / one_each, 1, samples))
    owed = {at: forced * (samples - have).clip(0) for at, (forced, have, _) in costs.items()}
    return [Lot(*at, in_turn(counts)) for at, counts in owed.items() if counts.any()]


def _drawn(
    question: PreparedQuestion, at: int, samples: int, setup: Setup, have: np.ndarray
) -> list[int]:
    """The branches of a mixture's first `samples` rollouts, after those that it has."""
    weight = np.array([[branch.prob for branch in question.branches[at] if not branch.is_forced]])
    rng = np.random.default_rng(setup.seed_for(question.name, at))
    return draw_branches(weight, samples, rng)[have[: weight.size].sum() :, 0].tolist()


def _is_users(branch: Branch) -> bool:
    return branch.is_forced and not (branch.is_cue or branch.is_edit or branch.is_redraw)


def _forced(branches: Sequence[Branch], setup: Setup) -> np.ndarray:
    """The forced branches that `collect` samples. An edit gets its rollouts from `intervene`."""
    return np.array(
        [_is_users(b) or (b.is_cue and setup.settings.forced_answers) for b in branches]
    )


def _have(question: PreparedQuestion, position: int, ordered: Counter[Cell]) -> np.ndarray:
    slots = range(len(question.branches[position]))
    return np.array([ordered[question.name, position, slot] for slot in slots])


def in_turn(counts: np.ndarray) -> tuple[int, ...]:
    """Each branch as often as its count, taking turns."""
    return tuple(np.nonzero(np.arange(counts.max())[:, None] < counts)[1].tolist())
