"""A run folder's fixed part: its settings and its prepared questions. See docs/run-folder.md."""

import json
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, ValidationError

from fpa_bayes.data.schema import check_format_version
from fpa_bayes.errors import FpaError

MANIFEST_FILE = "run.json"
QUESTIONS_FILE = "questions.jsonl"
JOURNAL_FILE = "journal.jsonl"


class Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class Manifest(Record):
    """A folder with `shards` holds no rollouts itself, only a run folder for each shard."""

    format_version: int
    design: Literal["mixture", "per-branch"]
    settings: dict[str, Any]
    many_questions: bool
    questions_digest: str
    shards: int | None = None


class Branch(Record):
    """`token` is for display. `text` is what it adds to the response, so no end token."""

    token_ids: tuple[int, ...]
    token: str
    text: str
    prob: float
    is_base: bool = False
    is_forced: bool = False
    is_end: bool = False


class Position(Record):
    """`branches` are in the order of a dataset's `branch` axis."""

    position: int
    prob_error: float
    branches: tuple[Branch, ...]


class PreparedQuestion(Record):
    """`opening` is the part of the reply that the prompt holds: a prefill, or "<think>".

    `base_response` is the text that was read for `base_answer`. `base_decoded` is all of the path
    as the tokenizer decodes it, by which a resumed run recognises that tokenizer.
    """

    name: str
    question: str
    choices: tuple[str, ...]
    outcomes: tuple[str, ...]
    correct_answer: str | None
    opening: str
    prompt_token_ids: tuple[int, ...]
    max_tokens: int
    base_token_ids: tuple[int, ...]
    base_tokens: tuple[str, ...]
    base_decoded: str
    base_response: str
    base_finish_reason: str
    base_answer: str
    grid: tuple[Position, ...]


def shard_folder(folder: Path, number: int, shards: int) -> Path:
    return folder / f"shard-{number}-of-{shards}"


def read_manifest(folder: Path) -> Manifest:
    try:
        content = dict(json.loads((folder / MANIFEST_FILE).read_bytes()))
        check_format_version(content)
        return Manifest.model_validate(content)
    except FpaError:
        raise
    except (ValueError, TypeError):
        raise FpaError(f"{MANIFEST_FILE} is damaged; restore it from a copy") from None


def read_prepared(folder: Path) -> list[PreparedQuestion]:
    prepared = []
    with (folder / QUESTIONS_FILE).open("rb") as file:
        for number, line in enumerate(file, start=1):
            try:
                prepared.append(PreparedQuestion.model_validate_json(line))
            except ValidationError:
                raise FpaError(
                    f"{QUESTIONS_FILE}, line {number} is damaged; restore the file from a copy"
                ) from None
    return prepared
