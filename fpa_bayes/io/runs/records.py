"""A run folder's settings and its prepared questions. See docs/run-folder.md.

A field's default is its meaning in the formats that lack it.
"""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import accumulate, chain
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import BaseModel, computed_field

from fpa_bayes.data.keys import Key
from fpa_bayes.data.response import ABSENT
from fpa_bayes.data.schema import DIVERGED, OTHER, UNSEEN_LABELS, check_format_version
from fpa_bayes.data.turns import TurnEdit, as_json
from fpa_bayes.data.units import CHARACTERS_IN_A_TOKEN
from fpa_bayes.errors import FpaError
from fpa_bayes.io.files import atomic_path
from fpa_bayes.io.runs.journal import Cell, Rollout
from fpa_bayes.io.runs.scores import BASE, Reply, Values

MANIFEST_FILE = "run.json"
QUESTIONS_FILE = "questions.jsonl"
# What the journal, the seeds and messages call a question that has no name.
ALONE = "the question"
_SETTINGS_OF_FORMAT_1: Any = {"rest": False, "top_p": 1.0, "base": "greedy", "seed_bits": 53}


class Manifest(BaseModel, frozen=True):
    """A folder with `shards` holds no rollouts itself, only a run folder for each shard."""

    format_version: int
    design: Literal["mixture", "per-branch"]
    settings: dict[str, Any]
    many_questions: bool
    questions_digest: str
    shards: int | None = None

    def differences(self, other: "Manifest") -> list[str]:
        """What keeps `other` from being the same run. Each question has its own token limit."""
        old, new = (m.settings | {"design": m.design, "shards": m.shards} for m in (self, other))
        changes = [
            f"{name} was {old.get(name)!r} and is now {value!r}"
            for name, value in new.items()
            if old.get(name) != value and name != "max_tokens"
        ]
        if not changes and len({(m.questions_digest, m.many_questions) for m in (self, other)}) > 1:
            if "agent" in old:
                return ["its transcripts differ"]
            return ["its prompts, choices, tools, answers, base paths or forced branches differ"]
        return changes

    def write(self, folder: Path) -> None:
        with atomic_path(folder / MANIFEST_FILE) as scratch:
            scratch.write_text(self.model_dump_json(indent=2) + "\n", encoding="utf-8")


class Branch(BaseModel, frozen=True):
    """`token` is for display. `text` is what it adds to the response, so no end token.

    In an episode it keeps so many more `turns`, with an `edit` or with their results drawn again.
    """

    token_ids: tuple[int, ...] = ()
    token: str = ""
    text: str = ""
    prob: float | None = None
    is_base: bool = False
    is_rest: bool = False
    is_forced: bool = False
    is_cue: bool = False
    is_edit: bool = False
    is_end: bool = False
    turns: int = 0
    edit: TurnEdit | None = None
    is_redraw: bool = False


class Position(BaseModel, frozen=True):
    """`branches` are in the order of a dataset's `branch` axis."""

    position: int
    prob_error: float = 0.0
    branches: tuple[Branch, ...]


class Intervention(BaseModel, frozen=True):
    """An edit of the characters from `start` to `end`, and its two sides: see `data/edits.py`."""

    kind: Literal["insert", "replace", "delete"]
    start: int
    end: int
    text: str
    replaced: str
    position: int
    branch: int | None
    control_position: int | None = None
    control_branch: int | None


class PreparedQuestion(BaseModel, frozen=True):
    """A prompt, its base path and its grid. Without `base_tokens`, positions count characters.

    `opening` is the part of the reply that the prompt holds: a prefill, or "<think>".
    `base_response` is the text that was read for `base_answer`. `base_decoded` is all of the path
    as the tokenizer decodes it, by which a resumed run recognises that tokenizer. `sample` says
    which of the question's sampled responses the path is, from 0.
    """

    key: Key
    model: str | None = None
    question: str
    conversation: tuple[dict[str, Any], ...] | None = None
    columns: dict[str, Any] = {}
    facts: dict[str, bool | float | str] = {}
    choices: tuple[str, ...]
    outcomes: tuple[str, ...]
    answer: str | None = None
    correct_answer: str | None
    dtype: str | None = None
    prompt: str | None = None
    opening: str
    prompt_token_ids: tuple[int, ...]
    messages: tuple[dict[str, Any], ...] = ()
    tools: tuple[dict[str, Any], ...] = ()
    thinking: bool | None = None
    max_tokens: int
    base_token_ids: tuple[int, ...] = ()
    base_tokens: tuple[str, ...] = ()
    base_decoded: str | None = None
    base_response: str
    base_finish_reason: str
    base_answer: str
    sample: int | None = None
    characters_in_a_token: float | None = None
    grid_of: Literal["token", "sentence"] | None = None
    grid: tuple[Position, ...]
    interventions: tuple[Intervention, ...] = ()

    @computed_field  # type: ignore[prop-decorator]
    @property
    def name(self) -> str:
        return self._name

    @property
    def _name(self) -> str:
        return self.key.name or ALONE

    @property
    def question_id(self) -> str:
        return self.key.question or ALONE

    @property
    def has_base_path(self) -> bool:
        return self.base_finish_reason != ABSENT

    def changed(self, **fields: Any) -> Self:
        """A copy without the cached properties, which `model_copy` would carry over."""
        return type(self)(**dict(self) | fields)

    def with_branches(self, added: Mapping[int, Iterable[Branch]]) -> Self:
        """New branches go last at their positions, so that the others keep their numbers."""

        def extended(point: Position) -> Position:
            branches = dict.fromkeys([*point.branches, *added.get(point.position, ())])
            return point.model_copy(update={"branches": tuple(branches)})

        return self.changed(grid=tuple(map(extended, self.grid)))

    def with_edit(
        self, position: int, sides: Sequence[Branch | int], **what: Any
    ) -> tuple[Self, Intervention]:
        """Each side is a forced branch at `position`, or the position whose prefix it is.

        An edit that was made before keeps the sides that it has rollouts of.
        """
        for made in self.interventions:
            if made.model_dump(include=set(what)) == what:
                return self, made
        new = self.with_branches({position: [each for each in sides if isinstance(each, Branch)]})
        (at, slot), (control_at, control) = (
            (side, None)
            if isinstance(side, int)
            else (position, new.branches[position].index(side))
            for side in sides
        )
        made = Intervention(
            **what, position=at, branch=slot, control_position=control_at, control_branch=control
        )
        return new.changed(interventions=(*self.interventions, made)), made

    @cached_property
    def branches(self) -> dict[int, tuple[Branch, ...]]:
        return {point.position: point.branches for point in self.grid}

    def said(self, position: int) -> str:
        """The base path's text before a position."""
        if not self.base_tokens:
            return self.base_response[:position]
        text, ends = self._joined
        return text[: ends[position]]

    def before(self, position: int) -> str:
        """What a rollout's text at this position follows in the reply."""
        return self.opening + self.said(position)

    def tokens_in(self, units: int) -> int:
        """The tokens in so many units of position, which for characters is an estimate."""
        return round(units / (self.characters_in_a_token or 1))

    def tokens_before(self, position: int) -> int:
        """The tokens of the prompt and the base path that a rollout at this position reads."""
        prompt = len(self.prompt_token_ids) or self.tokens_in(len(self.prompt or ""))
        return prompt + self.tokens_in(position)

    def tokens_after(self, position: int) -> int:
        """The tokens that the base path has from this position on."""
        return self.tokens_in(len(self.base_tokens or self.base_response) - position)

    def room(self, position: int, branch: Branch) -> int:
        """How many tokens a rollout may add. The limit is on the whole response."""
        units = len(branch.token_ids if self.base_tokens else branch.text)
        return self.max_tokens - self.tokens_in(position + units)

    def room_after(self, rollout: Rollout) -> int:
        _, position, slot, _ = rollout.key
        used = rollout.length if rollout.token_ids is None else len(rollout.token_ids)
        return self.room(position, self.branches[position][slot]) - used

    def goes_on(self, rollout: Rollout) -> bool:
        """Whether the rollout was cut off short of the present limit."""
        is_short = rollout.is_cut_off and rollout.limit != self.max_tokens
        return is_short and self.room_after(rollout) > 0

    def reply(self, rollout: Rollout) -> Reply:
        name, position, slot, _ = rollout.key
        forced, recorded = rollout.forced_answer, rollout.outcome
        if recorded and self.branches[position][slot].is_cue:
            # Formats 1 and 2 kept only the label of a forced answer.
            forced = ""
        text, unseen = rollout.text, UNSEEN_LABELS.get(rollout.finish_reason)
        return Reply(
            name, position, text, rollout.is_cut_off, rollout.length, forced, recorded, unseen
        )

    @property
    def base_reply(self) -> Reply:
        is_cut_off = self.base_finish_reason == "length"
        return Reply(self.name, BASE, "", is_cut_off, recorded=self.base_answer)

    @cached_property
    def _joined(self) -> tuple[str, list[int]]:
        return "".join(self.base_tokens), [0, *accumulate(map(len, self.base_tokens))]


# No plan buys rollouts of a branch like this.
_SEARCHED = Branch(is_forced=True, is_redraw=True)


class PreparedStart(PreparedQuestion, frozen=True):
    """A question before any of its response, from which base paths are sought.

    The search's `samples` need no order, and are filed under a branch of their own. Other rollouts
    have the branch 0. All are of about the `usual_length`.
    """

    SEARCH: ClassVar[int] = 1
    samples: int
    usual_length: int = 0
    base_response: str = ""
    base_finish_reason: str = ABSENT
    base_answer: str = OTHER
    characters_in_a_token: float | None = CHARACTERS_IN_A_TOKEN
    grid: tuple[Position, ...] = (Position(position=0, branches=(Branch(), _SEARCHED)),)

    @property
    def _name(self) -> str:
        return start_name(self.key)

    @property
    def cell(self) -> Cell:
        return self.name, 0, self.SEARCH

    def tokens_after(self, position: int) -> int:
        return self.usual_length

    @property
    def base_reply(self) -> Reply:
        return Reply(self.name, BASE, "", unseen=OTHER)


class PreparedEpisode(PreparedQuestion, frozen=True):
    """An agent's episode. Its `conversation` is all before its `turns`, each a list of messages."""

    turns: tuple[tuple[dict[str, Any], ...], ...]
    returned: Values = None
    choices: tuple[str, ...] = ()
    outcomes: tuple[str, ...] = ()
    correct_answer: str | None = None
    opening: str = ""
    base_response: str = ""
    base_finish_reason: str = "supplied"
    base_answer: str = OTHER

    def messages_before(self, position: int) -> list[dict[str, Any]]:
        return [*(self.conversation or ()), *chain(*self.turns[:position])]

    def tokens_before(self, position: int) -> int:
        """What the rest of the episode read, if each turn read all before it."""
        return sum(self._tokens[position:-1])

    def tokens_after(self, position: int) -> int:
        return self._tokens[-1] - self._tokens[position]

    def goes_on(self, rollout: Rollout) -> bool:
        return False

    def reply(self, rollout: Rollout) -> Reply:
        reply = super().reply(rollout)
        reply.returned = rollout.returned
        reply.unseen = OTHER if rollout.finish_reason == DIVERGED else reply.unseen
        return reply

    @property
    def base_reply(self) -> Reply:
        return Reply(self.name, BASE, "", returned=self.returned)

    @cached_property
    def _tokens(self) -> list[int]:
        parts = (self.conversation or (), *self.turns)
        return list(accumulate(len(as_json(each)) // CHARACTERS_IN_A_TOKEN for each in parts))


def start_name(key: Key) -> str:
    return Key(f"{key.question}#start", 0, key.condition).name


def read_manifest(folder: Path) -> Manifest:
    try:
        content = dict(json.loads((folder / MANIFEST_FILE).read_bytes()))
        check_format_version(content)
        if content["format_version"] == 1:
            content["settings"] = _SETTINGS_OF_FORMAT_1 | content.get("settings")
        return Manifest.model_validate(content)
    except FpaError:
        raise
    except (ValueError, TypeError):
        raise FpaError(f"{MANIFEST_FILE} is damaged; restore it from a copy") from None


def read_prepared(folder: Path, manifest: Manifest) -> Iterator[PreparedQuestion]:
    with (folder / QUESTIONS_FILE).open("rb") as file:
        for number, line in enumerate(file, start=1):
            try:
                fields = dict(json.loads(line))
                if "key" not in fields:
                    question = fields.get("question_id", fields["name"]) * manifest.many_questions
                    fields["key"] = Key(question, 0, fields.get("condition", ""))
                kind = PreparedEpisode if "turns" in fields else PreparedQuestion
                yield (PreparedStart if "samples" in fields else kind).model_validate(fields)
            except (ValueError, TypeError, KeyError):
                raise FpaError(
                    f"{QUESTIONS_FILE}, line {number} is damaged; restore the file from a copy"
                ) from None


def write_prepared(folder: Path, questions: Iterable[PreparedQuestion]) -> None:
    with atomic_path(folder / QUESTIONS_FILE) as scratch, scratch.open("wb") as file:
        for question in questions:
            file.write(question.model_dump_json(exclude_defaults=True).encode() + b"\n")
