"""What rollouts cost, and when to stop buying them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from fpa_bayes.data.prices import Price, is_amount, money
from fpa_bayes.errors import FpaError, require_whole
from fpa_bayes.models.branching.prior import MovePrior
from fpa_bayes.models.population.model import prior_of

LEVEL = 0.9
# The room of a branch that is sampled live.
UNLIMITED = 10**7
# Without a budget, the cap is the cost of this many rollouts at every position.
_CAP_SAMPLES = 200
# To size an effect to ±0.05 can take 1,100 rollouts, however few the positions are.
_CAP_OF_AN_EFFECT, _MOST_CAP_SAMPLES = 2000, 1000
_REASONS = {
    "budget": "the budget is spent",
    "precision": "the precision is reached",
    "cap": "the cap on spending came before the precision",
    "rollouts": "the recorded rollouts ran out",
}
_REASONS_FOR_TOP = _REASONS | {
    "precision": "the effects that matter most are named and sized",
    "min_size": "it is 90% sure that no effect is large enough to matter",
    "outcomes": "the rollouts gave no outcome on which to measure an effect",
    "cap": "the cap on spending came before the largest effects were named and sized",
}


@dataclass(frozen=True)
class Goal:
    """Spend `budget`, or go on until no 90% interval has a half-width above `precision`.

    With both, the budget is the cap. It counts generated tokens, or money if there is a `price`.
    With `top`, both are for the effects of that many sentences, down to `min_size`.
    """

    budget: float | None = None
    precision: float | None = None
    price: Price | None = None
    top: int | None = None
    min_size: float | None = None
    prior: MovePrior | None = None  # by which to plan, if not the default

    @classmethod
    def of(
        cls,
        budget: float | None,
        precision: float | None,
        price: Any = None,
        top: int | None = None,
        min_size: float | None = None,
        prior: Any = None,
    ) -> "Goal":
        if top is not None:
            require_whole("top", top)
            top = int(top)
        if min_size is not None:
            if top is None or precision is None:
                raise FpaError("min_size tells a run with top and a precision when to stop")
            if not (is_amount(min_size) and min_size > 0):
                raise FpaError(f"min_size is {min_size!r}; it must be above 0")
            min_size = float(min_size)
        if budget is None and precision is None:
            how = "; top says what to spend on, and not how much. A precision of 0.05 is usual"
            raise FpaError("give a budget, or a precision" + how * bool(top))
        if precision is not None and not (is_amount(precision) and precision > 0):
            raise FpaError(f"precision is {precision!r}; it is a half-width, above 0")
        if budget is not None:
            if not is_amount(budget):
                raise FpaError(f"budget is {budget!r}; it must be a number, 0 or more")
            budget = int(budget) if price is None else float(budget)
        precision = None if precision is None else float(precision)
        return cls(budget, precision, Price.of(price), top, min_size, prior_of(prior))

    def with_budget(self, change: Callable[[float], float]) -> "Goal":
        """The same goal, with its budget changed if it has one."""
        if self.budget is None:
            return self
        return replace(self, budget=Goal.of(change(self.budget), None, self.price).budget)

    @property
    def input_share(self) -> float:
        """Planning counts in generated tokens. This many cost what one token of a prefix does."""
        return self.price.input / self.price.output if self.price else 0.0

    @property
    def limit(self) -> float | None:
        """The budget, in generated tokens."""
        if self.budget is None or self.price is None:
            return self.budget
        return self.budget / self.price.cost(0, 1)

    def cap_samples(self, positions: int) -> int:
        """Without a budget, a question may cost this many rollouts at each of its positions."""
        for_top = _CAP_OF_AN_EFFECT * (self.top or 0) // positions
        return min(max(_CAP_SAMPLES, for_top), _MOST_CAP_SAMPLES)

    def shown(self, tokens: float) -> str:
        """An amount in generated tokens, in the budget's own unit."""
        return money(self.price.cost(0, tokens)) if self.price else f"{math.ceil(tokens):,} tokens"

    def record(self) -> dict[str, Any]:
        price = self.price and self.price.record()
        rest = {"price": price, "top": self.top, "min_size": self.min_size}
        given = {name: value for name, value in rest.items() if value}
        return {"budget": self.budget, "precision": self.precision} | given


@dataclass(frozen=True)
class Stop:
    """Why buying ended, what it cost, and the widest half-width if a precision was asked for."""

    reason: str
    tokens: int
    half_width: float | None = None
    cost: float | None = None
    unit: str = "tokens"
    top: int | None = None
    base_tokens: int = 0  # which `tokens` leaves out

    def __str__(self) -> str:
        width = self.half_width
        widest = "" if width is None else f"; the widest interval is ±{width:.3g}"
        cost = "" if self.cost is None else f" and {money(self.cost)}"
        reason = (_REASONS_FOR_TOP if self.top else _REASONS)[self.reason]
        base = f" Base paths took about {self.base_tokens:,} more tokens." * bool(self.base_tokens)
        return f"Stopped after {self.tokens:,} {self.unit}{cost}: {reason}{widest}.{base}"
