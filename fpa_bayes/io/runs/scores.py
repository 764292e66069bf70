"""What scorers read from a run's rollouts, and the outcomes that follow. See docs/run-folder.md."""

import hashlib
import json
import math
import warnings
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, TypeAdapter

from fpa_bayes.data.building import storable
from fpa_bayes.data.named_outcomes import ANSWER, LENGTH, OutcomeInfo
from fpa_bayes.data.schema import CUT_OFF_LABEL, OTHER
from fpa_bayes.errors import FpaWarning

SCORES_FILE = "readings.jsonl"
# The positions under which a base path, and the text of a forced answer, are filed.
BASE, FORCED = -1, -2
_NUMBER = OutcomeInfo(kind="number")

type Value = str | int | float | None
type Values = Value | dict[str, Value]


def digest_of(*parts: object) -> str:
    return hashlib.blake2b(json.dumps(parts).encode(), digest_size=12).hexdigest()


def number_in(value: Value) -> float:
    """NaN for a value that is no number, and does not spell one."""
    with suppress(ValueError, TypeError, OverflowError):
        number = float({"True": 1, "False": 0}.get(value, value))  # type: ignore[arg-type]
        return number if math.isfinite(number) else math.nan
    return math.nan


@dataclass
class Reply:
    """A rollout, or a base path, as far as its outcomes go. Its scores are filed by `place`.

    `recorded` is a label that the run's rule gave it earlier, apart from the scores. `unseen` is
    the label of one that no scorer reads. An agent has `returned` an outcome of its own.
    """

    question: str
    position: int
    text: str
    is_cut_off: bool = False
    length: int = 0
    forced_answer: str | None = None
    recorded: str | None = None
    unseen: str | None = None
    returned: Values = None

    @cached_property
    def place(self) -> str:
        own = [] if self.returned is None else [self.returned]
        return digest_of(storable(self.question), self.position, storable(self.text), *own)


class ScorerRecord(BaseModel, frozen=True):
    """What a run stores of a scorer. `by` identifies it.

    `is_own`: the run was collected with it. `may_be_number`: it is a number if it gives floats.
    `reads_forced`: it reads a forced answer in place of the reply. `asks`: where it finds no
    answer, the model is made to give one. A function has a `definition`, which holds digests of
    its parts by name, and it `varies` if it has given one text two values. A scorer that is not the
    run's own is `described` here, since the settings lack it.
    """

    by: str
    info: OutcomeInfo = OutcomeInfo()
    read_cut_off: bool = False
    is_own: bool = True
    may_be_number: bool = False
    reads_forced: bool = False
    asks: bool = False
    definition: dict[str, str] = {}
    varies: bool = False
    described: str | None = None

    def reads(self, reply: Reply) -> Reply | None:
        """What this scorer is shown of a reply. One that was cut off might still have changed."""
        if reply.unseen:
            return None
        if self.reads_forced and reply.forced_answer is not None:
            return Reply(reply.question, FORCED, reply.forced_answer)
        is_skipped = self.by == LENGTH or (reply.is_cut_off and not self.read_cut_off)
        return None if is_skipped else reply


class Contents(BaseModel, frozen=True):
    """The outcomes by name. `rule` names the one that the prompt asks for, if there is one.

    In formats 1 and 2 the rule is not among the `sources`, since the journal holds its labels.
    `agent` has digests of the parts of the function that last finished the run's episodes.
    """

    kind: Literal["contents"] = "contents"
    rule: str | None = ANSWER
    chosen: str = ANSWER
    sources: dict[str, ScorerRecord] = {}
    agent: dict[str, str] = {}


@dataclass
class Line:
    """`text` is a digest of what was shown, where it is worth not scoring that twice.

    A `reading` or a `failure` gives a `place` its value. A `second` opinion measures agreement.
    A reading that was made on threads is `overlapped`, and a `clash` sets all of those aside.
    """

    kind: Literal["reading", "overlapped", "failure", "second", "clash"]
    by: str
    text: str | None
    place: str | None
    value: Value


class Scores:
    """`cached` has the values by (by, text), without failures, so that those are tried again.

    They are `lost` if the run's file of them is gone. `write` stores a line's fields.
    """

    def __init__(self, write: Callable[[dict[str, Any]], None] = lambda _: None) -> None:
        self.contents, self.lost, self._write = Contents(), False, write
        self.cached: dict[tuple[str, str | None], Value] = {}
        self.seconds: dict[str, dict[str | None, Value]] = defaultdict(dict)
        # For each scorer, the places of each text that it read on threads.
        self.overlapped: dict[str, dict[str | None, set[str | None]]] = defaultdict(dict)
        self.clashed: set[str] = set()
        self._values: dict[str, dict[str | None, Value]] = defaultdict(dict)
        self._failed: set[tuple[str, str | None]] = set()
        self._types: dict[str, dict[type, int]] = defaultdict(lambda: defaultdict(int))
        self._is_rule_replaced = False

    def read(self, path: Path) -> None:
        """A damaged line is passed over, and so is scored again on resuming."""
        parser: TypeAdapter[Contents | Line] = TypeAdapter(
            Annotated[Contents | Line, Field(discriminator="kind")]
        )
        with path.open("rb") as file:
            for number, line in enumerate(file, start=1):
                try:
                    self._enter(parser.validate_python(json.loads(line)))
                except ValueError:
                    if line.endswith(b"}\n"):
                        note = f"{path}, line {number} is damaged, and was passed over"
                        warnings.warn(note, FpaWarning, stacklevel=2)

    def add(self, entry: Contents | Line) -> None:
        self._enter(entry)
        self._write(entry.model_dump() if isinstance(entry, Contents) else vars(entry))

    def _enter(self, entry: Contents | Line) -> None:
        if isinstance(entry, Contents):
            old, new = (each.sources.get(each.rule or "") for each in (self.contents, entry))
            self._is_rule_replaced |= bool(old and new and new.definition and old.by != new.by)
            self.contents, self.lost = entry, False
        elif entry.kind == "second":
            self.seconds[entry.by][entry.text] = entry.value
        elif entry.kind == "clash":
            self.clashed.add(entry.by)
            for text, places in self.overlapped.pop(entry.by, {}).items():
                self.cached.pop((entry.by, text), None)
                for place in places & self._values[entry.by].keys():
                    self._types[entry.by][type(self._values[entry.by].pop(place))] -= 1
        else:
            if entry.kind == "overlapped":
                self.overlapped[entry.by].setdefault(entry.text, set()).add(entry.place)
            self._values[entry.by][entry.place] = entry.value
            self._types[entry.by][type(entry.value)] += 1
            if entry.kind == "failure":
                self._failed.add((entry.by, entry.place))
            else:
                self._failed.discard((entry.by, entry.place))
                if entry.text:
                    self.cached[entry.by, entry.text] = entry.value

    def is_settled(self, by: str, place: str) -> bool:
        return place in self._values[by] and (by, place) not in self._failed

    def readings(self, by: str) -> dict[str | None, Value]:
        """The values by place, without failures."""
        return {at: each for at, each in self._values[by].items() if (by, at) not in self._failed}

    def has(self, name: str, reply: Reply) -> bool:
        """Whether all has been read of the reply that this outcome needs."""
        if (scorer := self.contents.sources.get(name)) is None:
            return reply.recorded is not None or reply.unseen is not None
        return (read := scorer.reads(reply)) is None or read.place in self._values[scorer.by]

    def is_unanswered(self, reply: Reply) -> bool:
        """Whether the model has yet to be made to answer."""
        rule = self.contents.sources.get(self.contents.rule or "")
        if not (rule and rule.asks) or reply.recorded or reply.forced_answer is not None:
            return False
        # A reply on which the rule failed may well have an answer.
        is_read = not reply.unseen and (rule.by, reply.place) not in self._failed
        return is_read and self._value(rule, reply) is None

    def lacks(self, reply: Reply) -> bool:
        """Whether one of the outcomes that the run is collected with is still to come."""
        own = [name for name, scorer in self.contents.sources.items() if scorer.is_own]
        if self.contents.rule and self.contents.rule not in own:
            own.append(self.contents.rule)
        return self.lost or self.is_unanswered(reply) or not all(self.has(n, reply) for n in own)

    def info(self, scorer: ScorerRecord) -> OutcomeInfo:
        """Where floats come among texts, the commoner kind decides."""
        numbers, texts = self.mixture(scorer) if scorer.may_be_number else (0, 0)
        return _NUMBER if numbers > texts else scorer.info

    def mixture(self, scorer: ScorerRecord) -> tuple[int, int]:
        """How many of its values could be numbers, and how many are texts."""
        types = self._types[scorer.by]
        has_numbers = scorer.may_be_number and types[float]
        return types[float] + types[int] if has_numbers else 0, types[str]

    def outcome(self, name: str | None, reply: Reply) -> str | float:
        """A label, or a number that is NaN if there is none."""
        if (scorer := self.contents.sources.get(name or "")) is None:
            value: Value = reply.recorded
        elif self.info(scorer).kind == "number":
            return number_in(self._value(scorer, reply))
        else:
            value = self._value(scorer, reply)
        if value is None:
            return reply.unseen or (CUT_OFF_LABEL if reply.is_cut_off else OTHER)
        return str(value)

    def _value(self, scorer: ScorerRecord, reply: Reply) -> Value:
        if scorer.by == LENGTH:
            return None if reply.position == BASE or reply.unseen else reply.length
        value = (read := scorer.reads(reply)) and self._values[scorer.by].get(read.place)
        # An answer that the model was made to give may be known by its label alone. Format 1
        # gave the label OTHER to cut-off rollouts too.
        is_forced = scorer.asks or (read is not None and read is not reply)
        is_stale = self._is_rule_replaced and reply.position == BASE
        if value is None and is_forced and reply.recorded != OTHER and not is_stale:
            return reply.recorded
        return value  # type: ignore[return-value]

    def agreement(self, scorer: ScorerRecord) -> dict[str, int]:
        """Of a judge with its second opinions. Two scores agree within a tenth of the scale."""
        low, high = scorer.info.bounds
        pairs: list[tuple[Any, Any]] = [
            (first, second)
            for text, second in self.seconds[scorer.by].items()
            if None not in ((first := self.cached.get((scorer.by, text))), second)
        ]
        agreed = sum(
            first == second
            if low is None or high is None
            else abs(first - second) <= 0.1001 * (high - low)
            for first, second in pairs
        )
        return {"pairs": len(pairs), "agreed": agreed}
