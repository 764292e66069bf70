"""What every scorer is given, and what it gives back, whether it is a rule, function or judge."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from fpa_bayes.data.named_outcomes import OutcomeInfo
from fpa_bayes.data.reasoning import reasoning_in, visible_answer
from fpa_bayes.data.turns import Turn, turn_of, turns_in
from fpa_bayes.errors import FpaError
from fpa_bayes.io.runs.records import PreparedEpisode, PreparedQuestion
from fpa_bayes.io.runs.scores import BASE, FORCED, Reply, Value, digest_of

NO_MESSAGES = (
    "this outcome is read from each episode's messages, and the agent gave none; have it return "
    "fpa.Episode(outcome, messages)"
)


@dataclass(frozen=True)
class Subject:
    """A question whose replies are scored. A rollout's text follows `before(its position)`.

    In an episode it follows that many `turns`.
    """

    base: Reply
    base_response: str
    before: Callable[[int], str]
    question: str = ""
    prompt: str = ""
    choices: Sequence[str] = ()
    answer: str | None = None
    max_tokens: int = 0
    conversation: Sequence[Mapping[str, Any]] | None = None
    columns: Mapping[str, Any] = field(default_factory=dict)
    turns: Sequence[Turn] = ()

    @classmethod
    def of(cls, question: PreparedQuestion) -> Self:
        turns = question.turns if isinstance(question, PreparedEpisode) else ()
        return cls(
            question.base_reply,
            question.base_response,
            question.before,
            question.question,
            question.prompt or "",
            question.choices,
            question.answer or question.correct_answer,
            question.max_tokens,
            question.conversation,
            question.columns or question.facts,
            list(map(turn_of, turns)),
        )

    @property
    def name(self) -> str:
        return self.base.question

    def parts(self, reply: Reply, with_reasoning: bool) -> tuple[str, str]:
        """The response and its reasoning. An episode's has every call, result and reply."""
        if not self.turns:
            whole = self.whole(reply)
            return visible_answer(whole), reasoning_in(whole) if with_reasoning else ""
        if reply.position == BASE:
            turns = self.turns
        elif reply.text:
            turns = [*self.turns[: reply.position], *turns_in(reply.text)]
        else:
            raise FpaError(NO_MESSAGES)
        thoughts = (f"turn {n}: {t.reasoning}" for n, t in enumerate(turns, 1) if t.reasoning)
        return "\n\n".join(map(Turn.shown, turns)), "\n".join(thoughts) if with_reasoning else ""

    def whole(self, reply: Reply) -> str:
        if reply.position == BASE:
            return self.before(0) + self.base_response
        return reply.text if reply.position == FORCED else self.before(reply.position) + reply.text


class Shown(NamedTuple):
    """The texts that a scorer may see. `response` is without its `reasoning`."""

    response: str
    reasoning: str = ""
    question: str = ""
    prompt: str = ""


class Case(NamedTuple):
    """`text` is a digest of all that is seen, so that it is scored once."""

    subject: Subject
    shown: Shown
    text: str
    is_second: bool = False


class Verdict(NamedTuple):
    """Without a `value`, a `fault` says why the case should be tried again another time."""

    case: Case
    value: Value
    fault: str | None = None
    is_overlapped: bool = False


class Clash:
    """The news that no verdict which `is_overlapped` with others can be trusted."""


type News = Verdict | Clash | BaseException | None


class Desk(NamedTuple):
    """What a scorer works with. Any thread may `deliver` a verdict, an error, or a call to `tend`.

    `seconds` counts the second opinions that the scorer has given before. Unless the outcome
    `may_be_number`, it is what the scorer's `info` says, whatever values it gets. A function
    `may_overlap` its calls on threads only for someone who heeds a `Clash`.
    """

    subjects: Collection[Subject]
    deliver: Callable[[News], None]
    resources: ExitStack
    seconds: int
    may_be_number: bool = True
    may_overlap: bool = False


class Scorer(ABC):
    """Gives each case a verdict, at once or later.

    A run's settings hold `described`. The scorer `sees` these parts of `Shown`; any other name
    there stands for more of the subject. Unless it `is_costly`, a text may be scored twice.
    """

    described: str | None
    info = OutcomeInfo()
    sees: Sequence[str] = ("response",)
    is_costly = True

    def identity(self, name: str, subjects: Sequence[Subject]) -> str:
        """What tells its scores from those of any other scorer of the outcome `name`."""
        return digest_of(self.described)

    def check(self, columns: Collection[str]) -> None:  # noqa: B027
        """Refuse questions that have only these columns."""

    def start(self, desk: Desk) -> None:
        self.desk = desk

    def case(self, subject: Subject, reply: Reply) -> Case:
        sees = self.sees
        shown = Shown(
            *subject.parts(reply, "reasoning" in sees),
            subject.question if "question" in sees else "",
            subject.prompt if "prompt" in sees else "",
        )
        if not self.is_costly:
            return Case(subject, shown, reply.place)
        more = [subject.name] if set(sees) - set(Shown._fields) else []
        return Case(subject, shown, digest_of(*shown, *more))

    @abstractmethod
    def add(self, case: Case) -> int:
        """Begin on a case, and say how many verdicts that will bring."""

    def tend(self, is_awaited: bool) -> None:  # noqa: B027
        """Do what must be done on the caller's thread. If it `is_awaited`, hold nothing back."""

    def breakdown(self, last: Verdict) -> FpaError | None:
        """What stops the run when there has been nothing but faults, if anything does."""
        return None
