"""Asking before a large spend that no budget limits."""

import sys
from contextlib import suppress
from typing import Any

from fpa_bayes.data.prices import money
from fpa_bayes.engines.till import HOW_TO_CONSENT, LARGE, Till
from fpa_bayes.errors import FpaError

# Work may cost this multiple of its estimate before the run stops.
_LEEWAY = 2


def approve(till: Till, work: str, *tokens: tuple[Any, ...]) -> None:
    """Refuse `work` that the budget can't hold, or that is large and that nobody agrees to.

    Its `tokens` are those that each account is expected to read, to write, and to find cached.
    """
    bill, cost = till.bill, sum(till.worth(*each) for each in tokens)
    if bill.terms.budget is not None:
        if cost > till.left:
            raise till.shortage(f"{work}, at about {money(cost)}")
        return
    unpriced = [each[:2] for account, *each in tokens if not bill.is_priced(account)]
    count = sum(map(sum, unpriced)) * till.is_hosted
    amount = f"{count:,.0f} tokens of a paid API" if count else money(cost)
    question = f"{work[0].upper()}{work[1:]} will take about {amount}. Go on? [y/N] "
    if not (till.has_consent or cost < LARGE or agrees(question)):
        raise FpaError(f"{work} would take about {amount}, {HOW_TO_CONSENT}")
    till.allowance = max(till.allowance, _LEEWAY * cost)


def agrees(question: str) -> bool:
    # A notebook that is run as a script has input() raise.
    with suppress(EOFError, NotImplementedError):
        if sys.stdin and (sys.stdin.isatty() or "ipykernel" in sys.modules):
            return input(question).strip().lower() in ("y", "yes")
    return False
