"""What a few rollouts say about the many still to come."""

import random
from bisect import bisect_right
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

from fpa_bayes.data.schema import OTHER
from fpa_bayes.engines.base import CUT_OFF
from fpa_bayes.errors import FpaError
from fpa_bayes.io.runs.journal import Rollout
from fpa_bayes.io.runs.ledger import Cell
from fpa_bayes.progress import clock

PREFLIGHT_ROLLOUTS = 32


@dataclass(frozen=True)
class Estimate:
    """The cost of `rollouts` more, and the shares of the `tried` ones that gave no outcome.

    `seconds` is at the preflight's speed; a GPU is faster once it is full.
    """

    rollouts: int = 0
    tokens: int = 0
    seconds: float = 0.0
    tried: int = 0
    unparseable: float = 0.0
    cut_off: float = 0.0

    def scaled_to(self, tokens: int) -> "Estimate":
        scale = max(tokens / max(self.tokens, 1), 1)
        return replace(
            self,
            rollouts=round(scale * self.rollouts),
            tokens=round(scale * self.tokens),
            seconds=scale * self.seconds,
        )

    def __str__(self) -> str:
        if not self.rollouts:
            return "Every rollout is in the folder already."
        return (
            f"Preflight of {self.tried} rollouts: {self.unparseable:.0%} unparseable, "
            f"{self.cut_off:.0%} cut off.\n"
            f"Expected: {self.rollouts:,} rollouts, {self.tokens:,} tokens, and "
            f"{clock(self.seconds)} at this speed (less once the engine is full)."
        )


def spread_sample(missing: Mapping[Cell, int], seed: int) -> Counter[Cell]:
    """One rollout from each of a few equal stretches, since late positions have short ones."""
    cells, ends = list(missing), list(accumulate(missing.values()))
    rng, total = random.Random(seed), ends[-1]
    count = min(PREFLIGHT_ROLLOUTS, total)
    picks = (rng.randrange(i * total // count, (i + 1) * total // count) for i in range(count))
    return Counter(cells[bisect_right(ends, pick)] for pick in picks)


def estimate(tried: Sequence[Rollout], total: int, seconds: float) -> Estimate:
    scale = total / len(tried)
    return Estimate(
        rollouts=total,
        tokens=round(scale * sum(rollout.length for rollout in tried)),
        seconds=scale * seconds,
        tried=len(tried),
        unparseable=len(_unparseable(tried)) / len(tried),
        cut_off=sum(rollout.finish_reason == CUT_OFF for rollout in tried) / len(tried),
    )


def check_usable(tried: Sequence[Rollout], max_tokens: int, fills_context: bool) -> None:
    """Stop if most rollouts gave no outcome, and name the commoner cause."""
    unparseable = _unparseable(tried)
    lost = sum(rollout.outcome == OTHER for rollout in tried)
    if lost <= len(tried) / 2:
        return
    if len(unparseable) > lost / 2:
        sample = max(unparseable, key=lambda rollout: len(rollout.text)).text[-120:]
        cause = (
            f"{len(unparseable)} were unparseable, such as one that ends {sample!r}. Show the "
            "model how to answer with an example turn or two, choose another --outcome, or pass "
            "--ask-model"
        )
    else:
        remedy = (
            "The context is too short for more: raise vLLM's max_model_len, or shorten the prompt"
            if fills_context
            else "Raise --max-tokens, or give a --stop string if the model never ends"
        )
        cause = f"{lost - len(unparseable)} were cut off at {max_tokens:,} tokens. {remedy}"
    raise FpaError(
        f"most of the preflight's {len(tried)} rollouts gave no outcome: {cause}. To collect "
        "anyway, pass --no-check"
    )


def _unparseable(tried: Sequence[Rollout]) -> list[Rollout]:
    return [each for each in tried if each.outcome == OTHER and each.finish_reason != CUT_OFF]
