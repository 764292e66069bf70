"""The lines of a run's journal, and reading them. See docs/run-folder.md."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field, TypeAdapter

from fpa_bayes.io.runs.scores import Values

JOURNAL_FILE = "journal.jsonl"
# Quotes inside text are escaped, so nothing else looks like this.
_ENTRY_START = re.compile(rb'(?={"(?:key|number)":)')

# A branch: its question, its position, and its number there.
type Cell = tuple[str, int, int]


class RolloutId(NamedTuple):
    """A rollout's identity, from which its seed follows."""

    question: str
    position: int
    branch: int
    index_in_branch: Annotated[int, Field(ge=0, lt=10**8)]


class Lot(NamedTuple):
    """What an order buys at one position: the branch of each rollout, in sampling order."""

    question: str
    position: int
    branches: tuple[int, ...]


@dataclass(frozen=True)
class Order:
    """Rollouts that were decided on together, written down before any of them is generated.

    One that `mends` takes the place of whatever orders were lost to damage before it. One that
    `pauses` buys nothing. It says that the rollouts still missing were never begun.
    """

    number: int
    lots: tuple[Lot, ...]
    plan: dict[str, Any] = field(default_factory=dict)
    mends: bool = False
    pauses: bool = False
    kind: Literal["order"] = "order"


class Divergence(NamedTuple):
    """A try at a rollout in which this turn, if it is known, did not come back as recorded."""

    turn: int | None
    reason: str


@dataclass
class Rollout:
    """What continuing a prefix gave, and what that cost. `text` starts with the branch.

    One that `is_partial` is completed by a later line. A line that `replaces` counts in place of
    earlier ones. `limit` is the token limit under which the rollout was cut off for good.
    `forced_answer` is what the model said when it was made to answer. Only formats 1 and 2 kept an
    `outcome` here. One from a question's start has a `first_token`, by which it finds its branch.

    An agent's `text` is its messages as JSON, and it has `returned` an outcome. Earlier tries ended
    in `divergences`, or in so many `errors`, the last of them `error`. Its tokens include theirs,
    and so many of those that it read were `cached`.
    If it `is_alike`, its first results differ from the recorded ones at most in times and ids.
    """

    key: RolloutId
    length: int
    finish_reason: str
    text: str
    logprob: float | None = None
    token_ids: Sequence[int] | None = None
    prompt_length: int | None = None
    limit: int | None = None
    forced_answer: str | None = None
    outcome: str | None = None
    first_token: int | None = None
    returned: Values = None
    divergences: Sequence[Divergence] | None = None
    errors: int | None = None
    error: str | None = None
    log: str | None = None
    cached: int | None = None
    is_alike: bool = False
    is_partial: bool = False
    replaces: bool = False
    kind: Literal["rollout"] = "rollout"

    @property
    def is_cut_off(self) -> bool:
        return self.finish_reason == "length"


type Entry = Order | Rollout


def fields_of(entry: Entry) -> dict[str, Any]:
    """An entry's line. Only a cut-off rollout needs its ids, to go on under a higher limit."""
    fields = {name: v for name, v in vars(entry).items() if v is not False and v is not None}
    if isinstance(entry, Rollout) and not entry.is_cut_off:
        fields.pop("token_ids", None)
    return fields


def read_journal(path: Path) -> Iterator[tuple[int, Entry | bytes]]:
    """The journal's entries, with the numbers of their lines. A damaged line comes as it is."""
    if not path.exists():
        return
    parser: TypeAdapter[Entry] = TypeAdapter(
        Annotated[Order | Rollout, Field(discriminator="kind")]
    )

    def parsed(line: bytes) -> Entry:
        fields = json.loads(line)
        # This is how formats 1 and 2 marked a rollout that a later line completes.
        is_partial = isinstance(fields, dict) and fields.get("outcome", "") is None
        return parser.validate_python(fields | {"is_partial": True} if is_partial else fields)

    with path.open("rb") as file:
        for number, line in enumerate(file, start=1):
            try:
                yield number, parsed(line)
            except ValueError:
                # A last line without its end is being written, or was when the run stopped.
                if line.endswith(b"\n") and line.strip():
                    yield number, line
                # Damage to a line's end joins it to the next, and either may still be whole.
                for part in _ENTRY_START.split(line):
                    with suppress(ValueError):
                        yield number, parsed(part[: part.rindex(b'"}') + 2])
