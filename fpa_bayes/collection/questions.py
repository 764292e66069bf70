"""Questions as the user gives them: a prompt, a conversation, or a JSON Lines file."""

import hashlib
import json
import warnings
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from numbers import Real
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AliasChoices,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    StringConstraints,
    ValidationError,
    field_validator,
    model_validator,
)

from fpa_bayes.errors import FpaError, FpaWarning
from fpa_bayes.outcomes.options import letters

type Text = Annotated[str, StringConstraints(min_length=1)]
type Label = Annotated[
    str,
    StringConstraints(strip_whitespace=True, min_length=1),
    BeforeValidator(lambda value: str(value) if isinstance(value, Real) else value),
]
type Continuation = Text | Annotated[tuple[NonNegativeInt, ...], Field(min_length=1)]

_SPELLINGS = {
    "id": ("id",),
    "prompt": ("prompt", "question"),
    "messages": ("messages",),
    "choices": ("choices", "options"),
    "answer": ("answer", "correct_answer"),
    "base_path": ("base_path",),
    "force": ("force",),
}
_MOST_CHOICES = 702


class _Written(str):
    """A decimal as it was typed: a choice of 9.10 must not become 9.1."""


class Message(BaseModel):
    model_config = ConfigDict(frozen=True)

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str

    @field_validator("role", mode="before")
    @classmethod
    def _any_case(cls, role: Any) -> Any:
        return role.strip().lower() if isinstance(role, str) else role


class Question(BaseModel):
    """`base_path` and forced branches are text or token ids. `force` lists them by position."""

    model_config = ConfigDict(frozen=True)

    id: Label = Field(validation_alias=AliasChoices(*_SPELLINGS["id"]))
    prompt: Text | None = Field(None, validation_alias=AliasChoices(*_SPELLINGS["prompt"]))
    messages: Annotated[tuple[Message, ...], Field(min_length=1)] | None = None
    choices: tuple[Label, ...] = Field((), validation_alias=AliasChoices(*_SPELLINGS["choices"]))
    answer: Label | None = Field(None, validation_alias=AliasChoices(*_SPELLINGS["answer"]))
    base_path: Continuation | None = None
    force: dict[NonNegativeInt, tuple[Continuation, ...]] = {}
    facts: dict[str, bool | float | str] = Field({}, exclude=True)

    @field_validator("choices", mode="before")
    @classmethod
    def _from_lettered(cls, choices: Any) -> Any:
        if isinstance(choices, Mapping) and set(choices) == set(letters(len(choices))):
            return [choices[letter] for letter in letters(len(choices))]
        if isinstance(choices, str | Mapping | set):
            raise ValueError('they must be a list, such as ["yes", "no"]')
        return choices

    @field_validator("force", mode="before")
    @classmethod
    def _one_or_many(cls, force: Any) -> Any:
        def listed(value: Any) -> Any:
            ids = isinstance(value, Sequence) and all(isinstance(item, int) for item in value)
            return [value] if isinstance(value, str) or ids else value

        return {k: listed(v) for k, v in force.items()} if isinstance(force, Mapping) else force

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.prompt is None) == (self.messages is None):
            raise ValueError('a question needs either "prompt" or "messages"')
        if self.prompt is not None and not self.prompt.strip():
            raise ValueError("the prompt is blank")
        if self.messages and all(message.role != "user" for message in self.messages):
            raise ValueError("the conversation has no message from the user")
        if len(self.choices) == 1 or len(self.choices) > _MOST_CHOICES:
            raise ValueError(f"there must be 2 to {_MOST_CHOICES} choices, each its own value")
        return self

    @property
    def text(self) -> str:
        asked = [message.content for message in self.messages or () if message.role == "user"]
        return self.prompt or asked[-1]


def make_question(fields: Mapping[str, Any], where: str) -> Question:
    given = {key: value for key, value in fields.items() if value is not None}
    try:
        return Question.model_validate(given)
    except ValidationError as error:
        raise FpaError(f"{where}: {first_complaint(error)}") from None


def first_complaint(error: ValidationError) -> str:
    first = error.errors()[0]
    message = first["msg"].removeprefix("Value error, ")
    message = message[0].lower() + message[1:].replace("tuple", "list")
    return f"{first['loc'][0]} is {first['input']!r:.60}; {message}" if first["loc"] else message


def load_questions(
    prompt: Any, questions: Any, fields: Mapping[str, Any], answers_are: str | None = None
) -> list[Question]:
    """One `prompt`, or many `questions`. `fields` fill in what a question leaves out."""
    if (prompt is None) == (questions is None):
        raise FpaError("give either one prompt or a file of --questions")
    if questions is None:
        kind = "prompt" if isinstance(prompt, str) else "messages"
        return [make_question({"id": "the question", kind: prompt, **fields}, "the question")]
    if isinstance(questions, str | Path):
        return read_questions(Path(questions).expanduser(), fields)
    if not questions:
        raise FpaError("the list of questions is empty")
    return make_questions({f"question {i}": row for i, row in enumerate(questions, 1)}, fields)


def read_questions(path: Path, defaults: Mapping[str, Any]) -> list[Question]:
    """The questions of a JSON Lines file. `defaults` fill in what a line leaves out."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise FpaError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    rows = {}
    for number, line in enumerate(text.split("\n"), start=1):
        if not line.strip():
            continue
        where = f"{path}, line {number}"
        if line.lstrip().startswith("["):
            raise FpaError(f"{where}: this starts a JSON array; put one question on each line")
        try:
            rows[where] = json.loads(
                line.strip(), parse_float=_Written, parse_constant=lambda _: None
            )
        except json.JSONDecodeError as error:
            raise FpaError(
                f"{where}: this is not JSON ({error.msg}, column {error.colno}); each line must be "
                'one whole object, such as {"prompt": "…"}'
            ) from None
    if not rows:
        raise FpaError(f"{path} has no questions")
    return make_questions(rows, defaults)


def make_questions(rows: Mapping[str, Any], defaults: Mapping[str, Any]) -> list[Question]:
    """A question for each row; the keys of `rows` say where each came from."""
    questions: dict[str, Question] = {}
    known = [name for names in _SPELLINGS.values() for name in names]
    unknown: set[str] = set()
    for number, (where, row) in enumerate(rows.items(), start=1):
        if not isinstance(row, Mapping):
            raise FpaError(f'{where}: expected one object, such as {{"prompt": "…"}}')
        fields = {str(key).strip().lower(): v for key, v in row.items() if v not in (None, "")}
        unknown |= fields.keys() - known
        fields["facts"] = {
            name: float(value) if isinstance(value, _Written) else value
            for name, value in fields.items()
            if name not in known and isinstance(value, str | Real)
        }
        for names in _SPELLINGS.values():
            if len(given := [repr(name) for name in names if name in fields]) > 1:
                raise FpaError(f"{where}: {' and '.join(given)} mean the same; keep one")
        for name, value in {"id": f"q{number:04}", **defaults}.items():
            if fields.keys().isdisjoint(_SPELLINGS[name]):
                fields[name] = value
        question = make_question(fields, where)
        if "/" in question.id or not question.id.strip("."):
            raise FpaError(f"{where}: the id {question.id!r} would be read as a path; rename it")
        if question.id in questions:
            raise FpaError(f"{where}: the id {question.id!r} is used twice; rename one")
        questions[question.id] = question
    for name in sorted(unknown):
        for meant in get_close_matches(name, known, 1, 0.8):
            note = f"the questions' field {name!r} is not read as {meant!r}; is it misspelt?"
            warnings.warn(note, FpaWarning, stacklevel=2)
    return list(questions.values())


def digest(questions: Sequence[Question]) -> str:
    fields = [question.model_dump(mode="json", exclude_defaults=True) for question in questions]
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()
