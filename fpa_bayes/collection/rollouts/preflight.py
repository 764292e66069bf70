"""What a few rollouts say about the many still to come."""

import random
from bisect import bisect_right
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from itertools import accumulate

import pandas as pd

from fpa_bayes.collection.paths.preparing import cut_off_remedy
from fpa_bayes.data.prices import Price, money
from fpa_bayes.data.schema import DIVERGED, ERROR, FILTERED, NOT_ANSWERS
from fpa_bayes.engines.base import STOPPED
from fpa_bayes.errors import FpaError
from fpa_bayes.io.runs.journal import Cell, Rollout
from fpa_bayes.progress import clock

PREFLIGHT_ROLLOUTS = 32

# Rollouts with their outcomes.
type Tried = Collection[tuple[Rollout, str | float]]


@dataclass(frozen=True)
class Estimate:
    """The cost of `rollouts` more, and the shares of the `tried` ones that gave no outcome.

    `tokens` are generated, and `prompt_tokens` are read, prefixes included. `cost` includes the
    judges. `seconds` is at the preflight's speed; a GPU is faster once it is full.
    """

    rollouts: int = 0
    tokens: int = 0
    seconds: float = 0.0
    tried: int = 0
    unparseable: float = 0.0
    cut_off: float = 0.0
    prompt_tokens: int = 0
    cost: float | None = None
    filtered: float = 0.0
    cached_tokens: int = 0

    def scaled(self, times: float) -> "Estimate":
        """Of so many times as many rollouts, and of no fewer."""
        times = max(times, 1)
        names = ("rollouts", "tokens", "prompt_tokens", "cached_tokens")
        counts = {name: round(times * getattr(self, name)) for name in names}
        cost = None if self.cost is None else times * self.cost
        return replace(self, seconds=times * self.seconds, cost=cost, **counts)

    def __str__(self) -> str:
        if not self.rollouts:
            return "Every rollout is in the folder already."
        time = f", and {clock(self.seconds)} at this speed (less once the engine is full)"
        filtered = f", {self.filtered:.0%} filtered" if self.filtered else ""
        priced = self.cost is not None
        cost = f" and {self.prompt_tokens:,} of input, {money(self.cost or 0)}" if priced else ""
        return (
            f"Preflight of {self.tried} rollouts: {self.unparseable:.0%} unparseable, "
            f"{self.cut_off:.0%} cut off{filtered}.\n"
            f"Expected: {self.rollouts:,} rollouts, {self.tokens:,} tokens{cost}"
            f"{time if self.seconds else ''}."
        )


def spread_sample(
    missing: Mapping[Cell, int], seed: int, most: int = PREFLIGHT_ROLLOUTS
) -> Counter[Cell]:
    """One rollout from each of a few equal stretches, since late positions have short ones."""
    cells, ends = list(missing), list(accumulate(missing.values()))
    rng, total = random.Random(seed), ends[-1]
    count = min(most, total)
    picks = (rng.randrange(i * total // count, (i + 1) * total // count) for i in range(count))
    return Counter(cells[bisect_right(ends, pick)] for pick in picks)


def estimate(
    tried: Tried, total: int, seconds: float, price: Price | None, judging: float
) -> Estimate:
    """Of `total` rollouts like these, or of these if they are more. `judging` one costs so much."""
    if not tried:
        return Estimate()
    read = sum(rollout.prompt_length or 0 for rollout, _ in tried)
    generated = sum(rollout.length for rollout, _ in tried)
    cached = sum(rollout.cached or 0 for rollout, _ in tried)
    cost = (price.cost(read, generated, cached) if price else 0) + judging * len(tried)
    scale = max(total / len(tried), 1)
    return Estimate(
        rollouts=round(scale * len(tried)),
        tokens=round(scale * generated),
        seconds=scale * seconds,
        tried=len(tried),
        unparseable=sum(each.finish_reason == STOPPED for each in _lost(tried)) / len(tried),
        filtered=sum(each.finish_reason == FILTERED for each, _ in tried) / len(tried),
        cut_off=sum(rollout.is_cut_off for rollout, _ in tried) / len(tried),
        prompt_tokens=round(scale * read),
        cached_tokens=round(scale * cached),
        cost=scale * cost if price or judging else None,
    )


def check_usable(tried: Tried, max_tokens: int | None, fills_context: bool, has_rule: bool) -> None:
    """Stop if most rollouts gave no outcome, and name the commoner cause. An agent has no limit."""
    lost = _lost(tried)
    if len(lost) <= len(tried) / 2:
        return
    if sum(each.finish_reason == FILTERED for each in lost) > len(lost) / 2:
        raise FpaError(
            f"the provider filtered most of the preflight's {len(tried)} rollouts. Use another, "
            "or pass --no-check to collect anyway"
        )
    if errors := [each.error for each in lost if each.finish_reason == ERROR]:
        raise FpaError(
            f"the agent failed on {len(errors)} of the preflight's {len(tried)} rollouts, the last "
            f"with {errors[-1]}. Mend that, or pass --no-check to collect anyway"
        )
    if max_tokens is None:
        raise FpaError(
            f"most of the preflight's {len(tried)} rollouts were cut off, or gave no outcome. "
            "Check the agent's limits and what it returns, or pass --no-check to collect anyway"
        )
    unparseable = [rollout for rollout in lost if not rollout.is_cut_off]
    if len(unparseable) > len(lost) / 2:
        sample = max(unparseable, key=lambda rollout: len(rollout.text)).text[-120:]
        remedy = (
            "Show the model how to answer with an example turn or two, choose another --outcome, "
            "or pass --ask-model"
            if has_rule
            else "Check your function, or the judge's question and labels"
        )
        cause = f"{len(unparseable)} were unparseable, such as one that ends {sample!r}. {remedy}"
    else:
        count = len(lost) - len(unparseable)
        cause = f"{count} were cut off at {max_tokens:,} tokens. {cut_off_remedy(fills_context)}"
    raise FpaError(
        f"most of the preflight's {len(tried)} rollouts gave no outcome: {cause}. To collect "
        "anyway, pass --no-check"
    )


def _lost(tried: Tried) -> list[Rollout]:
    lost = (rollout for rollout, value in tried if value in NOT_ANSWERS or pd.isna(value))
    return [rollout for rollout in lost if rollout.finish_reason != DIVERGED]
