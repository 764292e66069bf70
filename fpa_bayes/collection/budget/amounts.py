"""Whether a budget is tokens or money. To take the one for the other could cost thousands."""

import math
import sys
from pathlib import Path
from typing import Any

from fpa_bayes.collection.budget.goal import Goal
from fpa_bayes.data.prices import LIKE_TOKENS, Price, amount_of, refuse_if_like_tokens
from fpa_bayes.errors import FpaError
from fpa_bayes.io.runs.bill import BILL_FILE, MODEL, terms_in
from fpa_bayes.io.runs.journal import JOURNAL_FILE, Order, read_journal


def goal_of(budget: Any, precision: float | None, price: Any, folder: Path, **aim: Any) -> Goal:
    """For the run in `folder`. It has a price only if its budget, if any, is money."""
    price, terms = Price.of(price), terms_in(folder / BILL_FILE)
    if budget is None:
        return Goal.of(None, precision, price, **aim)
    amount, unit = amount_of(budget)
    is_large = amount >= LIKE_TOKENS
    if unit == "money" or (terms.budget is not None and not (unit or is_large)):
        if not (price := price or terms.prices.get(MODEL)):
            raise FpaError("a budget in money needs the --price of a million tokens")
    elif price and not unit:
        if amount >= min(before := _tokens_before(folder), LIKE_TOKENS) and before < math.inf:
            note = f"The run's budget is in tokens, and stays so: {amount:,.0f}. For money, write"
            print(f"{note} it as '${amount:g}'.", file=sys.stderr)
            unit = "tokens"
        else:
            refuse_if_like_tokens(amount, price)
    return Goal.of(amount, precision, price if unit in (None, "money") else None, **aim)


def standing_goal(price: Any, folder: Path, **aim: Any) -> Goal | None:
    """That of a run with a budget in money, which a command that names no other goes on with."""
    terms = terms_in(folder / BILL_FILE)
    if terms.budget is None or not (plan := _last_plan(folder)).get("price"):
        return None
    aim = {name: plan.get(name) if given is None else given for name, given in aim.items()}
    return Goal.of(terms.budget, plan["precision"], price or terms.prices.get(MODEL), **aim)


def _tokens_before(folder: Path) -> float:
    """The run's last budget if that was in tokens, and otherwise infinity."""
    plan = _last_plan(folder)
    return plan["budget"] if plan and not plan.get("price") else math.inf


def _last_plan(folder: Path) -> dict[str, Any]:
    """Of those that had a budget."""
    entries = (entry for _, entry in read_journal(folder / JOURNAL_FILE))
    plans = [each.plan for each in entries if isinstance(each, Order) and each.plan.get("budget")]
    return plans[-1] if plans else {}
