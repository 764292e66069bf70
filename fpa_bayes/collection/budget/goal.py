"""When to stop buying rollouts."""

import math
from dataclasses import dataclass
from typing import Literal

from fpa_bayes.errors import FpaError, require_whole

# How far spending may go past a budget.
OVERRUN = 0.03
LEVEL = 0.9
# The room of a branch that is sampled live.
UNLIMITED = 10**7

type Reason = Literal["budget", "precision", "cap", "rollouts"]


@dataclass(frozen=True)
class Goal:
    """Spend `budget` tokens, or go on until no 90% interval has a half-width above `precision`.

    With both, the budget is the cap.
    """

    budget: int | None = None
    precision: float | None = None

    @classmethod
    def of(cls, budget: float | None, precision: float | None) -> "Goal":
        if budget is None and precision is None:
            raise FpaError("give a budget of tokens, or a precision")
        if precision is not None and not 0 < precision < 0.5:
            raise FpaError(f"precision is {precision!r}; it is a half-width, between 0 and 0.5")
        if isinstance(budget, float) and math.isfinite(budget):
            budget = int(budget)
        if budget is not None:
            require_whole("budget", budget, least=0)
        return cls(
            None if budget is None else int(budget), None if precision is None else float(precision)
        )


@dataclass(frozen=True)
class Stop:
    """Why buying ended, what it cost, and the widest half-width if a precision was asked for."""

    reason: Reason
    tokens: int
    half_width: float | None = None

    def __str__(self) -> str:
        why = {
            "budget": "the budget is spent",
            "precision": "the precision is reached",
            "cap": "the cap on tokens came before the precision",
            "rollouts": "the recorded rollouts ran out",
        }[self.reason]
        widest = (
            "" if self.half_width is None else f"; the widest interval is ±{self.half_width:.3f}"
        )
        return f"Stopped after {self.tokens:,} tokens: {why}{widest}."
