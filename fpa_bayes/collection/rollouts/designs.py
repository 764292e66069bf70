"""Which rollouts are ordered without regard to their outcomes."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from fpa_bayes.collection.budget.goal import Goal
from fpa_bayes.collection.paths.grids import check_on_grid
from fpa_bayes.collection.rollouts.forced_answer import ANSWER_TOKENS
from fpa_bayes.collection.rollouts.holdings import Holdings
from fpa_bayes.collection.setup import Setup
from fpa_bayes.data.edits import Side
from fpa_bayes.data.limits import check_limit
from fpa_bayes.data.thinning import draw_branches
from fpa_bayes.io.runs.journal import Lot
from fpa_bayes.io.runs.records import Branch, PreparedQuestion
from fpa_bayes.io.runs.run import Shard

DEFAULT_SAMPLES = 20
_UNPLANNED_SHARE = 0.25


@dataclass(frozen=True)
class EvenPlan:
    """`samples` rollouts at `positions`, or else at each `every`-th position of the grid."""

    samples: int
    every: int = 1
    positions: tuple[int, ...] = ()

    def lots(self, shard: Shard, setup: Setup) -> list[Lot]:
        """What this plan adds to the rollouts that were ordered before."""
        holdings, lots = Holdings(shard), []
        self._check(questions := shard.studied().values())
        for question in questions:
            grid = list(question.branches)
            chosen = (
                set(grid).intersection(self.positions)
                if self.positions
                else set(grid[:: self.every])
            )
            chosen |= {at for at in grid if any(map(_is_users, question.branches[at]))}
            # A search leaves a start with few rollouts where its outcome is common.
            chosen |= {0} if shard.start_of(question) else set()
            is_mixture = setup.settings.design == "mixture" and bool(question.base_tokens)
            cells = sum(1 if is_mixture else len(question.branches[at]) for at in chosen)
            # More than `load` accepts must not be paid for.
            check_limit("rollouts", self.samples * cells)
            for at in sorted(chosen):
                branches, have = question.branches[at], holdings.at(question, at)
                kept = np.array([not branch.is_forced for branch in branches])
                own = _forced(branches, setup) | (kept & (not is_mixture))
                drawn = _drawn(question, at, self.samples, setup, have) if is_mixture else []
                lots += holdings.order(
                    question, at, (*drawn, *in_turn(own * (self.samples - have)))
                )
        return lots

    def _check(self, questions: Iterable[PreparedQuestion]) -> None:
        """Each position must be on the grid of one of a question's paths."""
        grids: defaultdict[str, set[int]] = defaultdict(set)
        for question in (each for each in questions if each.has_base_path):
            grids[question.question_id].update(question.branches)
        for name, grid in grids.items():
            check_on_grid(self.positions, sorted(grid), name)


def side_lots(
    question: PreparedQuestion, side: Side, samples: int, setup: Setup, holdings: Holdings
) -> list[Lot]:
    """What brings one side of an edit up to `samples` rollouts, with those that the run has."""
    at, branches = side.position, question.branches[side.position]
    have = holdings.at(question, at)
    if side.slot is not None:
        weight = np.arange(len(branches)) == side.slot
    elif question.base_tokens and holdings.shard.design_of(question) == "mixture":
        return holdings.order(question, at, _drawn(question, at, samples, setup, have))
    else:
        weight = _weights(branches)
    wanted = np.ceil(samples * weight / weight.sum()).astype(int)
    return holdings.order(question, at, in_turn(wanted - have))


def unplanned_lots(shard: Shard, setup: Setup, goal: Goal, judging: float = 0) -> list[Lot]:
    """Rollouts of an adaptive run that the policy, which looks only at curves, would not buy.

    They are those of forced branches, and those from the starts at which a rate is counted. A
    search's samples don't stand in for these. `judging` is the price of a rollout's verdict.
    """
    is_for_a_claim = _is_for_a_claim(shard, setup)

    def cost(question: PreparedQuestion, at: int, branch: Branch) -> float:
        tokens = ANSWER_TOKENS if branch.is_cue else question.tokens_after(at)
        price = goal.price
        return price.cost(question.tokens_before(at), tokens) + judging if price else tokens

    def shares(question: PreparedQuestion, at: int, branches: Sequence[Branch]) -> np.ndarray:
        is_start = not question.has_base_path or (is_for_a_claim and at == 0)
        return _forced(branches, setup) + (_weights(branches) if is_start else 0)

    places = [
        (question, at, share)
        for question in shard.studied().values()
        for at, branches in question.branches.items()
        if (share := shares(question, at, branches)).any()
    ]
    if not places:
        return []
    samples, holdings, lots = DEFAULT_SAMPLES, Holdings(shard, with_samples=False), []
    if goal.budget is not None:
        cells = {
            holdings.owner((q.name, at, slot)): (share[slot], have, cost(q, at, branch))
            for q, at, share in places
            for slot, (branch, have) in enumerate(
                zip(q.branches[at], holdings.at(q, at), strict=True)
            )
        }
        each, held, prices = np.transpose(list(cells.values()))
        left = setup.till.left if goal.price else goal.budget - shard.ledger.used()[1]
        for samples in range(DEFAULT_SAMPLES, 0, -1):
            wanted = np.ceil(samples * each)
            is_fair = wanted @ prices <= _UNPLANNED_SHARE * goal.budget
            if is_fair and (wanted - held).clip(0) @ prices <= max(left, 0):
                break
    for question, at, share in places:
        owed = np.ceil(samples * share).astype(int) - holdings.at(question, at)
        lots += holdings.order(question, at, in_turn(owed))
    return lots


def _is_for_a_claim(shard: Shard, setup: Setup) -> bool:
    has_several = shard.manifest.many_questions and bool(shard.paths > 1 or setup.judges)
    return setup.is_searching or has_several or bool(shard.manifest.settings.get("conditions"))


def _weights(branches: Sequence[Branch]) -> np.ndarray:
    """Each branch's share of free sampling."""
    weight = np.array([0 if b.is_forced else 1 if b.prob is None else b.prob for b in branches])
    return weight / (weight.sum() or 1)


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


def in_turn(counts: np.ndarray) -> tuple[int, ...]:
    """Each branch as often as its count, taking turns."""
    return tuple(np.nonzero(np.arange(counts.max())[:, None] < counts)[1].tolist())
