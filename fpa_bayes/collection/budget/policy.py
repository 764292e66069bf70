"""The policy: from the rollouts bought so far to the next round's purchases."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import xarray as xr

from fpa_bayes.collection.budget.allocation import costing, for_precision, for_tokens, whole
from fpa_bayes.collection.budget.goal import OVERRUN, Goal, Reason
from fpa_bayes.collection.budget.outlook import Outlook
from fpa_bayes.collection.budget.precision import half_widths_to_plan_by
from fpa_bayes.data import modelled
from fpa_bayes.errors import FpaError, FpaWarning

# The share of a budget that is spent by the end of each round.
MILESTONES = (0.15, 0.32, 0.52, 0.75, 1.0)
_SPENT = 0.985
_FIRST_PASS_POSITIONS = 4
# Toward a precision: the first round's rollouts, and a later round's cost as a share of all before.
_PILOT_ROLLOUTS = 40
_LEAST_GROWTH, _MOST_GROWTH = 0.12, 1.0
# Without a budget, the cap is the cost of this many rollouts at every position.
CAP_SAMPLES = 200


@dataclass(frozen=True)
class Round:
    """Rollouts to buy, in order, or else the reason to stop."""

    purchases: np.ndarray  # (rollout, 3): the question's number, the position's row, the slot
    limit: int  # the budget, or the cap
    stop: Reason | None = None


def plan_round(
    questions: Sequence[xr.Dataset],
    room: Sequence[np.ndarray],
    longest: Sequence[int],
    goal: Goal,
    number: int,
    seed: int,
) -> Round:
    """Round `number`, which depends on nothing but its arguments.

    `room` has each branch's rollouts still to be had, and `longest` each question's token limit.
    """
    rng = np.random.default_rng([seed, 4, number])
    questions = [as_modelled(data) for data in questions]
    outlooks = [Outlook.of(*each, rng) for each in zip(questions, room, strict=True)]
    spent = np.array([int(data["generated_tokens"].sum()) for data in questions])
    first = [
        _first_pass(outlook) * (not data["counts"].any())
        for outlook, data in zip(outlooks, questions, strict=True)
    ]
    first_cost = sum(extra @ outlook.tokens for extra, outlook in zip(first, outlooks, strict=True))
    limit = _limit(goal, outlooks, first_cost, longest, is_fresh=not any(spent))
    left = limit - spent.sum()

    if goal.precision is None:
        if spent.sum() >= _SPENT * limit:
            return _stop(limit, "budget")
        milestone = next((m for m in MILESTONES[number:] if m * limit > 1.1 * spent.sum()), 1.0)
        extras = for_tokens(outlooks, max(milestone * limit - spent.sum() - first_cost, 0))
    else:
        steps = [
            _toward_precision(data, outlook, goal.precision, seed)
            for data, outlook in zip(questions, outlooks, strict=True)
        ]
        if all(step is None for step in steps):
            return _stop(limit, "precision")
        if spent.sum() >= _SPENT * limit:
            return _stop(limit, "cap")
        extras = [0.0 * o.room if s is None else s for s, o in zip(steps, outlooks, strict=True)]
        cost = sum(extra @ outlook.tokens for extra, outlook in zip(extras, outlooks, strict=True))
        extras = [extra * min(1, max(left - first_cost, 0) / max(cost, 1)) for extra in extras]

    purchases = _in_order(outlooks, first, extras, rng, long_first=not any(spent))
    if len(purchases):
        return Round(purchases, limit)
    if goal.precision is None:
        return _stop(limit, "budget" if any(each.room.any() for each in outlooks) else "rollouts")
    return _stop(limit, "cap" if any(extra.any() for extra in extras) else "rollouts")


def as_modelled(data: xr.Dataset) -> xr.Dataset:
    """The counts as `fit` will see them, which then says so itself if it pools outcomes."""
    with warnings.catch_warnings(action="ignore", category=FpaWarning):
        return modelled.as_modelled(data).drop_dims("rollout", errors="ignore")


def _stop(limit: int, reason: Reason) -> Round:
    return Round(np.empty((0, 3), np.int64), limit, reason)


def _first_pass(outlook: Outlook) -> np.ndarray:
    """One rollout in the middle of each quarter of the path, of the base branch if it has any."""
    wanted = outlook.is_base & (outlook.room > 0)
    candidates = np.flatnonzero(wanted if wanted.any() else outlook.room)
    middles = (np.arange(_FIRST_PASS_POSITIONS) + 0.5) / _FIRST_PASS_POSITIONS
    chosen = candidates[(middles * len(candidates)).astype(int)] if len(candidates) else []
    return np.isin(np.arange(len(outlook.room)), chosen).astype(np.int64)


def _limit(
    goal: Goal,
    outlooks: Sequence[Outlook],
    first_cost: float,
    longest: Sequence[int],
    is_fresh: bool,
) -> int:
    # Enough for the first pass, and for a rollout of each question however long they turn out.
    least = int(np.ceil(max(first_cost + max(longest), sum(longest)) / (1 + OVERRUN)))
    if goal.budget is None:
        cap = CAP_SAMPLES * sum(each.price[each.is_base].sum() for each in outlooks)
        return max(int(cap), 2 * least)
    if is_fresh and goal.budget < least:
        raise FpaError(
            f"a budget of {goal.budget:,} tokens is too small for a first pass; "
            f"the least that would do is {least:,}"
        )
    return goal.budget


def _toward_precision(
    data: xr.Dataset, outlook: Outlook, precision: float, seed: int
) -> np.ndarray | None:
    """One question's next rollouts, or None once it is precise enough."""
    if not data["counts"].any():
        return for_tokens([outlook], _PILOT_ROLLOUTS * outlook.price.mean())[0]
    half_width = half_widths_to_plan_by(data, outlook, precision, seed)
    if half_width.max() <= precision:
        return None
    extra = for_precision(outlook, half_width, precision)
    if not extra.any():
        return extra
    spent = int(data["generated_tokens"].sum()) + outlook.price.max()
    cost = extra @ outlook.price
    # Overshooting a little saves many small rounds; growing slowly lets the estimates improve.
    tokens = np.clip(cost, min(_LEAST_GROWTH * spent, 3 * cost), _MOST_GROWTH * spent)
    return costing(extra, outlook.price, outlook.room, max(tokens, 2 * cost / extra.sum()))


def _in_order(
    outlooks: Sequence[Outlook],
    first: Sequence[np.ndarray],
    extras: Sequence[np.ndarray],
    rng: np.random.Generator,
    long_first: bool,
) -> np.ndarray:
    """The first pass, taking turns among questions, and then the shortest rollouts first.

    Near the end of a budget few rollouts may be in flight, and long ones use it up in fewer waves.
    A new run starts with the long ones, which show soonest if answers can't be read.
    """
    purchases, keys = [], []
    for question, (outlook, sure, extra) in enumerate(zip(outlooks, first, extras, strict=True)):
        planned = np.repeat(np.arange(len(extra)), whole(extra, outlook.room - sure, rng))
        branch = np.concatenate([np.flatnonzero(sure), planned])
        columns = (np.full(len(branch), question), outlook.row[branch], outlook.slot[branch])
        purchases.append(np.column_stack(columns))
        turns = np.arange(sure.sum()) - _FIRST_PASS_POSITIONS
        lengths = outlook.tokens[planned]
        keys.append(np.concatenate([turns, 1 / (1 + lengths) if long_first else lengths]))
    return np.concatenate(purchases)[np.argsort(np.concatenate(keys), kind="stable")]
