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
_GROWTH, _LEAST_SHARE = 0.15, 0.08
# Toward a precision, a batch costs between these shares of what has arrived.
_LEAST_GROWTH, _MOST_GROWTH = 0.15, 0.6
# Recorded rollouts have run out when all that are left would leave this share of the error.
_NO_USE = 0.9
# A quick fit that is this near to the goal is followed by the whole one.
_NEAR = 1.5
_POWER, _EXTRA = 0.5, 0


@dataclass(frozen=True)
class Ranking:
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
        curve = Curve.of(plain_fit(tally.fitted(), seed), LEVEL, goal.min_size)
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

    def wants(self, precision: float) -> tuple[float, np.ndarray]:
        """How far it is from the goal, which is met at 1 or less, and each sentence's weight.

        The named sentences must be sized, and it must be sure that no other is larger than the
        last of them by `precision`. Sentences that are surely under `min_size` are let be.
        """
        size, mean = np.abs(self.effects), np.abs(self.effects.mean(0))
        named = np.argsort(-mean, kind="stable")[: self.top]
        excess = np.ptp(interval(self.effects[:, named], LEVEL), axis=0) / 2 / precision
        bar = np.full(len(mean), max(self.curve.min_size, mean[named[-1]] + precision))
        bar[named] = np.where(excess > 1, self.curve.min_size, np.inf)
        is_open = size > bar
        shortfall = is_open.any(1).mean() / (1 - LEVEL)
        bar[named] = np.inf
        if (size > bar).any(1).mean() < (1 - LEVEL) / 2:
            # All that is left is to size those that are named.
            shortfall = min(shortfall, max(excess.max() ** 2, 1))
        return float(shortfall), self._smoothed(is_open, 1)

    @property
    def none_passes(self) -> bool:
        """Whether it is sure that no effect passes `min_size`."""
        return bool((np.abs(self.effects) > self.curve.min_size).any(1).mean() <= 1 - LEVEL)

    def outlook(self, tally: Tally, chances: np.ndarray) -> tuple[Chain, np.ndarray]:
        """On the sentences with most at stake, and what the squared error of each counts for."""
        curve, weight = self.curve, chances**_POWER + _EXTRA * chances
        weighed = np.argsort(-weight * self.effects.var(0))[:_MOST_WEIGHED]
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
    def _quick_ranking(self) -> Ranking | None:
        sampling = Sampling(_CHAINS, _DRAWS, int(self._rng.integers(2**31)), _WARMUP)
        return Ranking.of(self.tally, self.goal, sampling)


class TopOnBudget(_Ranks, ToBudget):
    """Cuts the squared error of each effect, weighted by the root of its chance to be named."""

    growth, least_share = _GROWTH, _LEAST_SHARE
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
        ranking = None if self._is_surveying else self._quick_ranking()
        return ranking.outlook(self.tally, ranking.chances()) if ranking else super()._look()


class TopToPrecision(_Ranks, ToPrecision):
    """Goes on until the sentences are named and sized, or surely too small to matter."""

    def __init__(self, tally: Tally, goal: Goal, seed: int, rng: np.random.Generator) -> None:
        super().__init__(tally, goal, seed, rng)
        if (goal.min_size or 0) >= 2 * tally.widest_precision:
            raise FpaError(f"min_size is {goal.min_size:g}; it is a change in a chance, below 1")
        self._ranking: Ranking | None = None
        self._shortfall = np.inf

    def verdict(self) -> tuple[str | None, float | None]:
        is_fresh = len(self.tally) == self._planned_at and self._shortfall <= 1
        ranking = self._ranking if is_fresh else Ranking.of(self.tally, self.goal, self._seed)
        if self._pilot_lacks > 0 or not ranking or ranking.wants(self.precision)[0] > 1:
            return None, None
        return "min_size" if ranking.none_passes else "precision", None

    def _look(self) -> tuple[Outlook, np.ndarray]:
        ranking = self._quick_ranking() if self._pilot_lacks <= 0 else None
        if ranking and ranking.wants(self.precision)[0] <= _NEAR:
            ranking = Ranking.of(self.tally, self.goal, self._seed)
        self._ranking, self._shortfall = ranking, np.inf
        if not ranking:
            return super()._look()
        self._shortfall, chances = ranking.wants(self.precision)
        return ranking.outlook(self.tally, chances)

    def _next(self, arrived: float) -> tuple[np.ndarray | None, float]:
        market = self.market()
        now, best = (market.after(each * market.room, market.doubt)[0] for each in (0.0, 1.0))
        if self._shortfall <= 1 or market.doubt @ best > _NO_USE * market.doubt @ now:
            return None, 0.0
        growth = np.clip(self._shortfall - 1, _LEAST_GROWTH, _MOST_GROWTH)
        # Questions take turns, so that a cap that they share leaves none unseen.
        return for_amount(market, growth * arrived, ROUNDS)[0], 1 / arrived
