"""The bill: every request sent, with its purpose, its tokens and how it ended.

See docs/run-folder.md.
"""

import json
import threading
import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, TypeAdapter

from fpa_bayes.data.prices import Price, amount_of, money, refuse_if_like_tokens
from fpa_bayes.errors import FpaError, FpaWarning

BILL_FILE = ".bill.jsonl"
# The account of the models under study. Each judge's model has one of its own.
MODEL = "model"
PROBE, BASE_PATH, ROLLOUT, EDIT = "probes", "base paths", "rollouts", "edits"
ANSWER, JUDGEMENT = "forced answers", "judgements"
# How a request ends if no reply came, or none has come yet.
REFUSED, LOST, UNDER_WAY = "refused", "lost", "under way"
_FREE = Price(0, 0)


class Terms(BaseModel, frozen=True):
    """The last such line counts. An account without `prices` of its own has the model's.

    `budget` is the cap in money. `keyed` are digests of the servers that the run's own key is for,
    or None if that was never noted.
    """

    kind: Literal["terms"] = "terms"
    budget: float | None = None
    prices: dict[str, Price] = {}
    keyed: tuple[str, ...] | None = None


@dataclass(frozen=True, slots=True)
class Item:
    """A request, written down before it is sent and again when it has ended.

    Unless the server `counted` them, its tokens are the most that it can have had.
    """

    number: int
    account: str
    purpose: str
    read: int
    written: int
    ending: str = UNDER_WAY
    counted: bool = False
    cached: int = 0
    kind: Literal["request"] = "request"


@dataclass(slots=True)
class _Sum:
    requests: int = 0
    read: int = 0
    written: int = 0
    cached: int = 0


class Bill:
    """Totals of the items. `write` stores a line's fields. Hold the `lock` to add one."""

    def __init__(self, write: Callable[[dict[str, Any]], None] = lambda _: None) -> None:
        self.terms = self._saved = Terms()
        self.next_number, self._write, self.lock = 0, write, threading.RLock()
        self._under_way: dict[int, Item] = {}
        # By account, purpose, and whether the server counted them, which is None until they end.
        self._sums: defaultdict[tuple[str, str, bool | None], _Sum] = defaultdict(_Sum)

    def read(self, path: Path) -> "Bill":
        parser: TypeAdapter[Terms | Item] = TypeAdapter(
            Annotated[Terms | Item, Field(discriminator="kind")]
        )
        if path.exists():
            with path.open("rb") as file:
                for number, line in enumerate(file, start=1):
                    try:
                        self._enter(parser.validate_python(json.loads(line)))
                    except ValueError:
                        if line.endswith(b"\n") and line.strip():
                            note = f"{path}, line {number} is damaged, and was passed over"
                            warnings.warn(note, FpaWarning, stacklevel=2)
        self._saved = self.terms
        return self

    def add(self, entry: Terms | Item) -> None:
        """Terms are written with the next item, or by `save`, so a false start leaves no file."""
        if isinstance(entry, Item):
            self.save()
            self._write({name: getattr(entry, name) for name in Item.__slots__})
        self._enter(entry)

    def note(self, purpose: str, read: int, written: int, cached: int = 0) -> None:
        """Add tokens of the model that no request here stands for."""
        with self.lock:
            self.add(Item(self.next_number, MODEL, purpose, read, written, "stop", True, cached))

    def save(self) -> None:
        with self.lock:
            if self._saved is not self.terms and self._saved != self.terms:
                self._write(self.terms.model_dump())
            self._saved = self.terms

    def _enter(self, entry: Terms | Item) -> None:
        if isinstance(entry, Terms):
            self.terms = entry
            return
        if earlier := self._under_way.pop(entry.number, None):
            self._count(earlier, -1)
        if entry.ending == UNDER_WAY:
            self._under_way[entry.number] = entry
        self._count(entry, 1)
        self.next_number = max(self.next_number, entry.number + 1)

    def _count(self, item: Item, sign: int) -> None:
        total = self._sums[
            item.account, item.purpose, None if item.ending == UNDER_WAY else item.counted
        ]
        total.requests += sign * (item.ending != REFUSED)
        total.read += sign * item.read
        total.written += sign * item.written
        total.cached += sign * item.cached

    def price(self, account: str) -> Price:
        return self.terms.prices.get(account) or self.terms.prices.get(MODEL, _FREE)

    def is_priced(self, account: str) -> bool:
        return bool({account, MODEL} & self.terms.prices.keys())

    def total(self, *purposes: str, account: str = MODEL) -> tuple[int, int, int]:
        """The requests that have ended, and the tokens that they read and wrote."""
        sums = [
            each
            for (own, purpose, counted), each in self._sums.copy().items()
            if own == account and purpose in purposes and counted is not None
        ]
        read, written = sum(each.read for each in sums), sum(each.written for each in sums)
        return sum(each.requests for each in sums), read, written

    def scaled(self, count: float, purpose: str, account: str = MODEL) -> tuple[str, float, float]:
        """The account, and the tokens that so many more such requests would read and write."""
        requests, read, written = self.total(purpose, account=account)
        return account, count * read / (requests or 1), count * written / (requests or 1)

    def cost(self) -> float:
        """At most, so with all that the requests under way may come to."""
        return sum(
            self.price(account).cost(each.read, each.written, each.cached)
            for (account, _, _), each in list(self._sums.items())
        )

    def rows(self) -> list[dict[str, Any]]:
        """The totals. Those that no server `counted` are upper bounds."""
        return [
            {"purpose": purpose, "account": account, "counted": bool(counted)}
            | {name: getattr(each, name) for name in _Sum.__slots__}
            | {"cost": self.price(account).cost(each.read, each.written, each.cached)}
            for (account, purpose, counted), each in sorted(self._sums.copy().items(), key=str)
            if each.requests
        ]

    def __str__(self) -> str:
        costs: defaultdict[str, float] = defaultdict(float)
        for row in (rows := self.rows()):
            costs[row["purpose"]] += row["cost"]
        ranked = sorted(filter(costs.get, costs), key=lambda purpose: -costs[purpose])
        parts = ", ".join(f"{purpose} {money(costs[purpose])}" for purpose in ranked)
        of = "" if self.terms.budget is None else f" of {money(self.terms.budget)}"
        text = f"The run's bill is {money(self.cost())}{of}: {parts}."
        if unsure := [row for row in rows if row["cost"] and not row["counted"]]:
            count, cost = (sum(row[name] for row in unsure) for name in ("requests", "cost"))
            text += (
                f" That includes {money(cost)}, the most that {count:,} of the requests can have "
                "cost: they were cut short, or came back without a count of their tokens."
            )
        return text


def terms_in(path: Path) -> Terms:
    """The terms of a stored bill, without the work of adding it up."""
    terms = Terms()
    with suppress(OSError), path.open("rb") as file:
        for line in (line for line in file if line.startswith(b'{"kind":"terms"')):
            with suppress(ValueError):
                terms = Terms.model_validate_json(line)
    return terms


def shared_budget(folders: Sequence[Path], budget: float | str | None) -> list[float | None]:
    """Each shard's cap: the one it has, or what it has spent and a like part of the rest."""
    if budget is None:
        return [terms_in(folder / BILL_FILE).budget for folder in folders]
    amount, unit = amount_of(budget)
    if unit not in (None, "money"):
        raise FpaError(f"this budget is the money that the run may cost in all, and not {unit}")
    if not unit:
        refuse_if_like_tokens(amount)
    spent = [Bill().read(folder / BILL_FILE).cost() for folder in folders]
    return [amount * (each / sum(spent) if all(spent) else 1 / len(spent)) for each in spent]
