"""Every request to a server passes the till, which keeps the bill within the budget.

A server may bill a request in full whatever becomes of it. So the most that it can cost is set
aside before it is sent, and it waits while that would pass the budget.
"""

import heapq
import math
import sys
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from typing import Any

from fpa_bayes.data.prices import Price, money
from fpa_bayes.engines.base import (
    CUT_OFF,
    FAILED,
    STOPPED,
    Completion,
    Engine,
    Request,
    TokenEngine,
)
from fpa_bayes.engines.bounds import PrefixLengths, ReplyLengths
from fpa_bayes.engines.halting import Halt
from fpa_bayes.errors import FpaError
from fpa_bayes.io.runs.bill import ANSWER, EDIT, LOST, MODEL, REFUSED, ROLLOUT, Bill, Item

_LEAST_TOKENS = 32
# The last of a budget goes a few rollouts at a time, so from this share on none is waited for.
_NEARLY_ALL = 0.93
LARGE = 10.0
# Only to tell whether work is large, where no price was given.
_USUAL_PRICE = Price(0.5, 2.0)
HOW_TO_CONSENT = (
    "and the run has no budget. To go on, run this again with --yes (yes=True in Python), or with "
    "a --price and a --budget. What was bought so far is kept"
)


class UnsentError(FpaError):
    """The budget has no room for a request, or the run is stopping."""


class Till(Halt):
    """Once there is a `cause` to stop, or it `is_empty`, no rollout is begun.

    It `is_hosted` if an engine is likely a paid one. `has_consent` allows a large spend, and
    otherwise a run with no budget stops when its `allowance` is gone. While it `is_open_ended`,
    rollouts are bought only to use up the budget.
    """

    def __init__(self, has_consent: bool = True) -> None:
        self.has_consent, self.is_hosted, self.is_open_ended = has_consent, False, False
        self.allowance, self._turns = math.inf if has_consent else LARGE, count()
        self._waiting: list[tuple[bool, int, Charge]] = []
        self.bill, self.is_empty = Bill(), False
        self.accounts: set[str] = set()
        # The questions and positions that are too dear for what is left, while others may not be.
        self.passed_over: set[tuple[str, int]] = set()
        # For each request under way, what is set aside and what it is likely to cost.
        self._held: dict[int, tuple[float, float]] = {}

    @contextmanager
    def serving(self, bill: Bill) -> Iterator[None]:
        """Keep a run's bill, and say where the money went, however the work ends."""
        self.bill = bill
        try:
            yield
        finally:
            if bill.cost():
                print(bill, file=sys.stderr)

    def attach(self, engine: Engine, urls: Sequence[str], account: str = MODEL) -> None:
        """Have an engine's requests pass here, unless it runs in this process."""
        if engine.tab is not None:
            engine.tab = Tab(self, account)
            self.accounts.add(account)
            is_remote = not urls or any(url.strip().lower().startswith("https:") for url in urls)
            self.is_hosted |= is_remote and not isinstance(engine, TokenEngine)

    @property
    def is_paid(self) -> bool:
        return self.is_hosted or bool(self.bill.terms.prices)

    @property
    def left(self) -> float:
        budget = self.bill.terms.budget
        return math.inf if budget is None else budget - self.bill.cost()

    @property
    def spent(self) -> float:
        """Without the requests that are still to end."""
        with self.bill.lock:
            return self.bill.cost() - sum(most for most, _ in self._held.values())

    def worth(self, account: str, read: float, written: float, cached: int = 0) -> float:
        """What these tokens cost, or would at a usual price if an unpriced API is likely paid."""
        is_guessed = self.is_hosted and not self.bill.is_priced(account)
        is_guessed &= self.bill.terms.budget is None
        return (_USUAL_PRICE if is_guessed else self.bill.price(account)).cost(
            read, written, cached
        )

    def shortage(self, what: str) -> FpaError:
        budget = money(self.bill.terms.budget or 0)
        return UnsentError(
            f"the run's budget of {budget} has {money(max(self.left, 0))} left, too little for "
            f"{what}. To go on, run this again with a higher --budget; nothing is bought twice"
        )

    def note(self, done: Completion) -> None:
        """Count the tokens of an engine in this process, if they have been given a price."""
        if self.bill.is_priced(MODEL):
            self.bill.note(done.request.purpose, done.prompt_length, done.length)

    def charge(self, purpose: str, read: int, written: int, cached: int) -> None:
        """Count tokens that an agent has had from its own provider."""
        with self.bill.lock:
            self.bill.note(purpose, read, written, cached)
            self.allowance -= self.worth(MODEL, read, written, cached)
        if self.bill.terms.budget is None and self.allowance < 0:
            self.stop(FpaError(f"this has cost far more than was expected, {HOW_TO_CONSENT}"))

    def _admit(self, charge: "Charge") -> None:
        """Wait for its turn. What finishes or judges a rollout goes before new ones."""
        with self.bill.lock:
            charge.decided.clear()
            heapq.heappush(self._waiting, (charge.begins_a_rollout, next(self._turns), charge))
            self._serve()
        charge.decided.wait()
        if charge.item is None:
            raise self.shortage(charge.request.purpose)

    def _settle(self, charge: "Charge", **ended: Any) -> None:
        with self.bill.lock:
            item, charge.item, request = charge.item, None, charge.request
            assert item
            self._held.pop(item.number, None)
            self._write(item := replace(item, **ended))
            if item.counted:
                self.allowance -= self.worth(item.account, item.read, item.written, item.cached)
            if item.counted and item.ending in (STOPPED, CUT_OFF) and self.bill.terms.budget:
                charge.tab.replies[item.purpose].add(request, item.written)
                charge.tab.prefixes.add(request, item.read)
            self._serve()

    def _serve(self) -> None:
        while self._waiting:
            charge = self._waiting[0][-1]
            if (tokens := self._allowed(charge)) is None:
                return
            heapq.heappop(self._waiting)
            kind = charge.tab.account, charge.request.purpose
            item = Item(self.bill.next_number, *kind, charge.read, tokens)
            if tokens and self._write(item):
                cost = partial(self.bill.price(item.account).cost, item.read)
                usual = charge.tab.replies[item.purpose].usual(charge.request)
                self._held[item.number] = cost(tokens), cost(min(usual, tokens)) * bool(usual)
                charge.item, charge.tokens = item, tokens
            charge.decided.set()

    def _write(self, item: Item) -> bool:
        try:
            self.bill.add(item)
        except (FpaError, ValueError) as error:
            # A full disk, or a run that has quit and closed the file.
            self.stop(error)
            return False
        return True

    def _allowed(self, charge: "Charge") -> int | None:
        """How many tokens it may ask for: 0 if it is not to be sent, None if it must wait."""
        request, tab, budget = charge.request, charge.tab, self.bill.terms.budget
        price, lengths = self.bill.price(tab.account), tab.replies[request.purpose]
        if budget is None and self.allowance < 0:
            self.stop(FpaError(f"this has cost far more than was expected, {HOW_TO_CONSENT}"))
        if self.cause and not charge.finishes_a_rollout:
            return 0
        if budget is None or not price.cost(1, 1):
            return charge.tokens or request.max_tokens
        left, charge.read = self.left, tab.prefixes.most(request, charge.read)
        may_end = charge.begins_a_rollout and (self.is_empty or self.is_open_ended)
        to_come = sum(likely for _, likely in self._held.values())
        if may_end and self.spent + to_come >= _NEARLY_ALL * budget:
            self.is_empty = True
            return 0
        if price.cost(charge.read, wanted := charge.tokens or lengths.enough(request)) <= left:
            return wanted
        if self._held:
            return None
        # No more will come free. What is left may do for a reply that must be had, or a likely one.
        most = int((left - price.cost(charge.read, 0)) / (price.cost(0, 1) or math.inf))
        least = lengths.likely(request) if charge.begins_a_rollout else 0
        if most >= max(least, _LEAST_TOKENS) and not charge.tokens:
            return most
        self.is_empty = True
        return 0


@dataclass(frozen=True)
class Tab:
    """Where one engine's requests are charged, and what has been learnt of their lengths."""

    till: Till
    account: str = MODEL
    prefixes: PrefixLengths = field(default_factory=PrefixLengths)
    replies: defaultdict[str, ReplyLengths] = field(
        default_factory=lambda: defaultdict(ReplyLengths)
    )

    @contextmanager
    def charge(self, request: Request, read: int) -> Iterator["Charge"]:
        """For a request that reads at most so many tokens. It is paid before the block ends."""
        charge = Charge(self, request, read)
        charge.begin()
        try:
            yield charge
        except BaseException as error:
            charge.fail(may_be_billed=not isinstance(error, FpaError))
            raise


@dataclass(eq=False)
class Charge:
    """The money for one request, which may ask for so many `tokens`. Each try is an `item`."""

    tab: Tab
    request: Request
    read: int
    tokens: int = 0
    item: Item | None = None
    decided: threading.Event = field(default_factory=threading.Event)

    @property
    def begins_a_rollout(self) -> bool:
        return self.request.purpose in (ROLLOUT, EDIT) and not self.request.so_far

    @property
    def finishes_a_rollout(self) -> bool:
        """Such a request is sent even by a run that is stopping, but only once."""
        purpose, so_far = self.request.purpose, self.request.so_far
        return not self.tokens and (
            purpose == ANSWER or (purpose in (ROLLOUT, EDIT) and so_far > 0)
        )

    def begin(self) -> None:
        if self.item is None:
            self.tab.till._admit(self)

    def fail(self, may_be_billed: bool) -> None:
        if self.item and may_be_billed:
            self.tab.till._settle(self, ending=LOST)
        elif self.item:
            self.tab.till._settle(self, ending=REFUSED, read=0, written=0, counted=True)

    def pay(self, done: Completion) -> None:
        if done.is_counted:
            tokens = {"read": done.prompt_length, "written": done.length, "cached": done.cached}
            self.tab.till._settle(self, ending=done.finish_reason, counted=True, **tokens)
        elif done.finish_reason == STOPPED:
            # No token is shorter than a byte.
            written = min(self.tokens, len(done.text.encode()) + 1)
            self.tab.till._settle(self, ending=STOPPED, written=written)
        else:
            self.tab.till._settle(self, ending=LOST if done.finish_reason == FAILED else CUT_OFF)
