"""Planners that spend on the sentences that matter most, as `importance` ranks them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fpa_bayes.analysis.curve import Curve
from fpa_bayes.analysis.sentences.importance import along_sentences
from fpa_bayes.collection.budget.allocation import Market, Outlook, for_amount
from fpa_bayes.collection.budget.chain import Branches, Chain
from fpa_bayes.collection.budget.goal import LEVEL, Goal
from fpa_bayes.collection.budget.planners import ROUNDS, Planner, ToBudget, ToPrecision
from fpa_bayes.collection.budget.tally import Tally
from fpa_bayes.data.schema import base_slots, has_branch_probs
from fpa_bayes.errors import FpaError
from fpa_bayes.inference.planning import plain_fit
from fpa_bayes.inference.result import interval
from fpa_bayes.models.sampling import Sampling

_CHAINS, _DRAWS, _WARMUP = 2, 80, 15
# A plan weighs at most so many sentences, and those with the most at stake.
_MOST_WEIGHED = 128
# This share of a budget is spread along the whole curve, since nothing can be ranked before.
_SURVEY = 0.15
# Toward a precision, a batch costs one of these shares of what has arrived.
_GROWTHS = (0.08, 0.15, 0.3, 0.5)
_RISK = round(1 - LEVEL, 9)
# Recorded rollouts have run out when all that are left would leave this share of the error.
_NO_USE = 0.9
# A quick fit that is this near to the goal is followed by the whole one.
_NEAR = 1.3


@dataclass(frozen=True)
class Lack:
    """What keeps a ranking from a precision."""

    missed: float  # the chance that a sentence which is not being sized should be
    excess: np.ndarray  # (sentence): its half-width over the precision, if it is still to be sized
    chances: np.ndarray  # (sentence): that it is large enough to need more rollouts
    none_passes: bool  # whether it is sure that no effect passes `min_size`

    def is_within(self, multiple: float) -> bool:
        return self.missed <= multiple * _RISK and self.excess.max() <= multiple


@dataclass(frozen=True)
class Candidates:
    """The sentences whose effects can be known, and the `top` of them that `importance` names."""

    curve: Curve
    index: int  # of the outcome that is followed
    sentence: np.ndarray
    effects: np.ndarray  # (draw, sentence)
    top: int

    @classmethod
    def of(cls, tally: Tally, goal: Goal, seed: int | Sampling) -> Self | None:
        """None while the rollouts leave nothing to rank."""
        if not tally.can_be_fitted:
            return None
        curve = Curve.of(plain_fit(tally.fitted(), seed, goal.prior), LEVEL, goal.min_size)
        if curve.default_outcome is None:
            return None
        # A stretch without rollouts may hold the largest effect of all.
        seen = replace(curve.coverage, measured=np.ones_like(curve.measured))
        index = curve.followed(None)
        effects = np.diff(along_sentences(replace(curve, coverage=seen), index))
        known = np.flatnonzero(~np.isnan(effects[0]))
        top = min(goal.top or 0, len(known))
        return cls(curve, index, known, effects[:, known], top) if top else None

    def chances(self) -> np.ndarray:
        """(sentence): of being among the largest."""
        size = np.abs(self.effects)
        return self._smoothed(size >= np.partition(size, -self.top)[:, [-self.top]], self.top)

    def lacks(self, precision: float) -> Lack:
        """The named sentences must be sized, and no other be larger than the last by `precision`.

        So a tie needs no winner. Sentences that are surely under `min_size` are let be.
        """
        size, mean, least = np.abs(self.effects), np.abs(self.effects.mean(0)), self.curve.min_size
        named, excess = np.argsort(-mean, kind="stable")[: self.top], np.zeros(len(mean))
        excess[named] = np.ptp(interval(self.effects[:, named], LEVEL), axis=0) / 2 / precision
        # A last place that is next to nothing ties with no effect that matters.
        last = mean[named[-1]]
        bar = np.where(excess > 1, least, max(least, last + min(precision, last)))
        may_pass = np.isin(np.arange(len(mean)), named) & ((size > least).mean(0) > _RISK)
        to_size = may_pass & (excess > 1)
        is_over = (size > bar) & (to_size | ~may_pass)
        missed = float(is_over[:, ~to_size].any(1).mean())
        none_passes = bool((size > least).any(1).mean() <= _RISK)
        return Lack(missed, excess * to_size, self._smoothed(is_over, 1), none_passes)

    def weighed(self, chances: np.ndarray) -> np.ndarray:
        """The sentences with most at stake."""
        return np.argsort(-np.sqrt(chances) * self.effects.var(0))[:_MOST_WEIGHED]

    def outlook(self, tally: Tally, chances: np.ndarray) -> tuple[Chain, np.ndarray]:
        """On the sentences that are `weighed`, and what the squared error of each counts for."""
        curve, weight = self.curve, np.sqrt(chances)
        weighed = self.weighed(chances)
        start, rows = curve.sentences, len(curve.positions)
        end = np.append(start[1:], rows - (start[-1] < rows - 1))
        ends = start[self.sentence[weighed]], end[self.sentence[weighed]]
        chain = Chain.of(curve.draws[..., self.index], self._branches(tally), *ends)
        # A market takes the mean, and questions of any length must be compared by the sum.
        return chain, len(weighed) * weight[weighed]

    def _branches(self, tally: Tally) -> Branches:
        curve, base = self.curve, base_slots(self.curve.data)
        is_base = np.arange(tally.shape[1]) == base[:, None]
        has_choice = has_branch_probs(curve.data)
        row, slot = np.nonzero(tally.weights > 0 if has_choice else is_base)
        draws = curve.draws[:, row, self.index]
        # Where no position has a second branch, the model draws none.
        if has_choice and len((own := curve.branches).draws) == len(draws):
            number = np.full(tally.shape, -1)
            number[own.row, own.slot] = np.arange(len(own.row))
            is_drawn = number[row, slot] >= 0
            draws[:, is_drawn] = own.draws[:, number[row, slot][is_drawn], self.index]
        return Branches(row, slot, is_base[row, slot], draws, tally.noise(row, draws))

    @staticmethod
    def _smoothed(happens: np.ndarray, usual: int) -> np.ndarray:
        """With one more draw, shared by all, so that no sentence is ruled out by a short chain."""
        return (happens.sum(0) + usual / happens.shape[1]) / (len(happens) + 1)


class _Ranks(Planner):
    def _quick_look(self) -> Candidates | None:
        sampling = Sampling(_CHAINS, _DRAWS, int(self._rng.integers(2**31)), _WARMUP)
        return Candidates.of(self.tally, self.goal, sampling)


class TopOnBudget(_Ranks, ToBudget):
    """Cuts the squared error of each effect, weighted by the root of its chance to be named."""

    # Smaller batches than for the curve, since each may change which sentences are in doubt.
    growth, least_share = 0.15, 0.08
    _is_surveying = True

    def value(self, share: float) -> float:
        if not self._surveys(share):
            return super().value(share)
        return np.inf if self.tally.room[self.tally.weights > 0].any() else 0.0

    def _wanted(self, share: float, left: float) -> tuple[Market, np.ndarray]:
        self._surveys(share)
        return super()._wanted(share, left)

    def _surveys(self, share: float) -> bool:
        had = self._cost_of(self.tally.finished + self.tally.pending)
        if self._is_surveying and had >= _SURVEY * share:
            self._is_surveying, self._outlook = False, None
        return self._is_surveying

    def _look(self) -> tuple[Outlook, np.ndarray]:
        found = None if self._is_surveying else self._quick_look()
        return found.outlook(self.tally, found.chances()) if found else super()._look()


class TopToPrecision(_Ranks, ToPrecision):
    """Goes on until the sentences are named and sized, or surely too small to matter."""

    def __init__(self, tally: Tally, goal: Goal, seed: int, rng: np.random.Generator) -> None:
        super().__init__(tally, goal, seed, rng)
        if (goal.min_size or 0) >= 2 * tally.widest_precision:
            raise FpaError(f"min_size is {goal.min_size:g}; it is a change in a chance, below 1")
        # Draws are not kept, since a run may have thousands of questions.
        self._lack: Lack | None = None

    def verdict(self) -> tuple[str | None, float | None]:
        lack = self._lack
        if len(self.tally) != self._planned_at or not (lack and lack.is_within(1)):
            found = Candidates.of(self.tally, self.goal, self._seed)
            lack = found.lacks(self.precision) if found else None
        if self._pilot_lacks > 0 or (lack and not lack.is_within(1)):
            return None, None
        return "outcomes" if not lack else "min_size" if lack.none_passes else "precision", None

    def _look(self) -> tuple[Outlook, np.ndarray]:
        found = self._quick_look() if self._pilot_lacks <= 0 else None
        if found and found.lacks(self.precision).is_within(_NEAR):
            found = Candidates.of(self.tally, self.goal, self._seed)
        if not found:
            self._lack = None
            return super()._look()
        self._lack = lack = found.lacks(self.precision)
        self._excess = lack.excess[found.weighed(lack.chances)]
        return found.outlook(self.tally, lack.chances)

    def _next(self, arrived: float) -> tuple[np.ndarray | None, float]:
        market, lack = self.market(), self._lack
        if not lack or lack.is_within(1):
            return None, 0.0
        now, best = (market.after(each * market.room, market.doubt)[0] for each in (0.0, 1.0))
        if market.doubt @ best > _NO_USE * market.doubt @ now:
            return None, 0.0
        shape = for_amount(market, _GROWTHS[-1] * arrived, ROUNDS)[0] / _GROWTHS[-1]
        # The chance of a miss falls about exponentially with what has been spent.
        least = np.log(max(lack.missed / _RISK, 1)) / 2
        for growth in _GROWTHS:
            left = market.after(growth * shape, market.doubt)[0] / market.outlook.variance
            if growth >= least and (left * self._excess**2).max() <= 1:
                break
        # Questions take turns, so that a cap that they share leaves none unseen.
        return growth * shape, 1 / arrived
