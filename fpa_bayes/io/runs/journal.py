"""The lines of a run's journal, and reading them. See docs/run-folder.md."""

import json
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field, TypeAdapter

from fpa_bayes.errors import FpaError, FpaWarning


class Key(NamedTuple):
    """A rollout's identity, from which its seed follows."""

    question: str
    position: int
    branch: int
    index_in_branch: int


class Lot(NamedTuple):
    """What an order buys at one position: the branch of each rollout, in sampling order."""

    question: str
    position: int
    branches: tuple[int, ...]


@dataclass(frozen=True)
class Order:
    """Rollouts that were decided on together, written down before any of them is generated."""

    number: int
    lots: tuple[Lot, ...]
    plan: dict[str, Any] = field(default_factory=dict)
    kind: Literal["order"] = "order"


@dataclass(frozen=True)
class Rollout:
    """`text` starts with the branch. Without an `outcome`, a later line of this key supplies it."""

    key: Key
    outcome: str | None
    length: int
    finish_reason: str
    logprob: float | None
    text: str
    token_ids: tuple[int, ...] | None = None
    prompt_length: int | None = None
    kind: Literal["rollout"] = "rollout"


type Entry = Order | Rollout


def to_line(entry: Entry) -> bytes:
    return json.dumps(vars(entry), separators=(",", ":")).encode() + b"\n"


def read_journal(path: Path) -> Iterator[Entry]:
    """The journal's entries. A damaged line is passed over, and so is bought again on resuming."""
    if not path.exists():
        return
    parser: TypeAdapter[Entry] = TypeAdapter(
        Annotated[Order | Rollout, Field(discriminator="kind")]
    )
    orders = 0
    with path.open("rb") as file:
        for number, line in enumerate(file, start=1):
            try:
                entry = parser.validate_python(json.loads(line))
            except ValueError:
                # A last line without its end is being written, or was when the run stopped.
                if line.endswith(b"\n"):
                    note = f"{path}, line {number} is damaged, and was passed over"
                    warnings.warn(note, FpaWarning, stacklevel=2)
                continue
            if isinstance(entry, Order):
                if entry.number != orders:
                    raise FpaError(
                        f"{path.name}, line {number}: order {entry.number} stands where order "
                        f"{orders} should; restore the file from a copy"
                    )
                orders += 1
            yield entry
