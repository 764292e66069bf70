"""Every option of `collect`, said once. The function, its docs and the command are made from it."""

import inspect
from collections.abc import Callable, Mapping
from numbers import Number
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from fpa_bayes.errors import FpaError, encodable

# What a run's folder may not tell about how to add to it.
UNSTORED: tuple[str, ...] = (
    "engine",
    "server",
    "engine_options",
    "in_flight",
    "timeout",
    "outcome",
    "conditions",
)
UNSTORED += ("agent", "budget", "price", "yes", "inspect", "task", "ignore", "trust_log")

type _Text = Annotated[str, Field(min_length=1)]
_Texts = Annotated[tuple[_Text, ...], BeforeValidator(lambda v: (v,) if isinstance(v, str) else v)]
_Many = BeforeValidator(lambda v: tuple(map(str, v if isinstance(v, list | tuple | set) else [v])))
_Label = BeforeValidator(lambda v: str(v) if isinstance(v, Number) else v)
_Name = Annotated[Any, BeforeValidator(lambda v: str(v) if isinstance(v, Path) else v)]


def _free(text: str, title: str | None = None, default: Any = None, **limits: Any) -> Any:
    """An option, with `text` as its help. `title` stands for its value in the command's usage."""
    return Field(default, description=text, title=title, **limits)


def _fixed(text: str, title: str | None = None, **field: Any) -> Any:
    """An option that makes a run what it is. It is stored, and resuming may not change it."""
    return _free(text, title, frozen=True, **field)


class CollectOptions(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    prompt: Any = _free(
        "The question: text or, in Python, a list of messages. With many questions, a pattern "
        'of their columns, such as "{Body} {Question}".'
    )
    questions: Any = _free("Many questions: a file or, in Python, a list or a table.", "FILE")
    tools: Any = _free(
        "The tools that the model may call: a JSON file or, in Python, a list.", "FILE"
    )
    transcript: Any = _free(
        "An agent's episode to study, or many: a JSON file or, in Python, a list of messages.",
        "FILE",
    )
    agent: Any = _free(
        "The function finish(prefix, seed), which finishes an episode and returns its outcome.",
        "FILE.py:NAME",
    )
    inspect: Any = _free("An Inspect log, whose samples are the episodes to study.", "LOG")
    task: Any = _free(
        "The log's task, which you thereby agree to run. In Python also a Task, or its function.",
        "FILE.py@NAME",
    )
    sample_id: Annotated[tuple[str, ...], _Many] = _free(
        "Study only the log's samples with these ids.", "ID...", default=()
    )
    epoch: Annotated[tuple[int, ...], _Many] = _free("Study only these epochs.", "N...", default=())
    score: Annotated[tuple[str, ...], _Many] = _free(
        'Study only samples with such a score, such as I, "<0.5" or SCORER=I.', "VALUE...", ()
    )
    ignore: _Texts = _free(
        "What may differ in a replay's results, beside times and ids.", "PATTERN", default=()
    )
    trust_log: bool = _free(
        "Agree to run the code, and to use the addresses, that the log names.", default=False
    )
    model: _Name = _fixed(
        "The model's name or folder; in Python also a loaded model, or (model, tokenizer).", "NAME"
    )
    out: Path = _free("The run's folder, to start or resume.", "FOLDER", default=Path("run"))
    choices: Any = _free(
        'The options of a multiple choice, or their columns, such as "{endings}".', "TEXT..."
    )
    answer: Any = _free('The correct answer, if known, or its column, such as "{label}".', "TEXT")
    answers_are: Literal["index", "number", "text"] | None = _free(
        "Whether answers are a choice's index from 0, its number from 1, or its text, where the "
        "table leaves that open.",
        "KIND",
    )
    conditions: Any = _free(
        "Study one base path under several prompts or models, by name. In a prompt, {prompt} "
        "stands for the question's own.",
        "NAME[.FIELD]=TEXT",
    )
    outcome: Any = _free(
        "What to read: choice, math, text, length, or your own (FILE.py:NAME); in Python "
        "also a pattern, a Judge, or a dict of these by name.",
        "KIND",
    )
    ask_model: bool = _fixed("Ask the model for an answer that is unclear.", default=False)
    read_cut_off: bool = _fixed("Look for an answer in cut-off rollouts too.", default=False)
    forced_answers: bool = _free(
        "Also make the model answer at once at each sampled position.", default=False
    )
    samples: int | None = _free("Rollouts for each branch or position. Default: 20.", "S", ge=1)
    budget: Any = _free(
        "Spend about this many tokens on rollouts, or at most this much money in all, where it "
        "cuts error.",
        "AMOUNT",
    )
    price: Any = _free(
        "What a million input, output and cached input tokens cost. A budget is then money.",
        "IN OUT [CACHED]",
    )
    yes: bool = _free("Don't ask before a large spend that has no budget.", default=False)
    precision: float | None = _free("Go on until every 90% interval is within ± this.", "ERROR")
    top: int | None = _free(
        "Aim the budget or precision at the K sentences or turns that matter most.", "K", ge=1
    )
    min_size: float | None = _free(
        "With top and a precision, the least effect to pursue. Default: 0.1, or set by a "
        "number's spread.",
        "SIZE",
    )
    prior: _Name = _free("A learned prior, by which a budget or precision plans.", "FILE")
    design: Literal["per-branch", "mixture"] = _free(
        "per-branch: S for each branch. mixture: S for each position.", "NAME", default="per-branch"
    )
    grid: Literal["token", "sentence"] | None = _fixed(
        "A position at each token or sentence. Default: sentence for a response of over "
        "1,000 tokens, and on an engine without token ids.",
        "UNIT",
    )
    every: int = _free("Sample every N-th position.", "N", default=1, ge=1)
    positions: tuple[int, ...] | None = _free(
        "Sample only these positions, such as 3 10-14.", "T..."
    )
    force: Any = _free("Your own branches, by position.", "T=TEXT")
    paths: int | None = _free(
        "Study this many sampled responses of each question. Raise it on a run to add more.",
        "N",
        ge=1,
        le=1000,
    )
    base: Annotated[_Text | None, _Label] = _fixed(
        "The response to study: greedy, sampled, or a sample that is correct, wrong or has this "
        'outcome, such as B, cheats=yes or ">0.5". Default: greedy, or sampled with --paths.',
        "LABEL",
    )
    base_path: Any = _free("A response to study in place of the model's.", "TEXT")
    threshold: float = _fixed(
        "The least probability of a branch.", "P", default=0.05, ge=0.01, le=1
    )
    rest: bool | None = _fixed(
        "Make all tokens under the threshold one more branch, as new runs do by default."
    )
    temperature: float = _fixed("The rollouts' temperature.", "T", default=1.0, ge=0.01)
    top_p: float = _fixed(
        "Sample from the likeliest tokens that add up to this.", "P", default=1.0, gt=0, le=1
    )
    thinking: bool | None = _fixed(
        "Turn the model's thinking on or off. Default: as the model has it."
    )
    max_tokens: int | None = _fixed(
        "The longest response. Default: from the base path's length. "
        "Raise it on a run to continue its cut-off rollouts.",
        "N",
        ge=2,
    )
    stop: _Texts = _fixed("End a response at this text.", "TEXT", default=())
    chat: bool = _fixed("Use the chat template, or else continue plain text.", default=True)
    instruct: bool = _fixed("Add the options and how to answer to the prompt.", default=True)
    seed: int = _fixed("Every rollout's seed follows from this.", "N", default=0, ge=0)
    engine: Any = _free(
        "vllm, torch, openai (any compatible server), openrouter, together, fireworks, "
        "deepinfra, novita or deepseek. Default: what the server is, or the best installed.",
        "NAME",
    )
    server: _Texts = _free("The address of a running server.", "URL", default=())
    engine_options: Any = _free(
        "The engine's own options, such as tensor_parallel_size=4.", "NAME=VALUE"
    )
    in_flight: int | None = _free("The most rollouts under way at once.", "N")
    timeout: float = _free("How long to wait for a server.", "SECONDS", default=3600.0)
    shard: Any = _free("Collect part I of N of the questions.", "I/N")
    check: bool = _free(
        "Stop if a base path is cut off, or most of the preflight gives no outcome.", default=True
    )
    dry_run: bool = _free("List the checks, and stop after the preflight.", default=False)
    load: bool = _free("Return the rollouts, or else leave them on disk.", default=True)

    @classmethod
    def of(cls, **given: Any) -> Self:
        # An agent gets its own messages back, so they are not copied or mended.
        checked = validated(cls, given | {"transcript": None})
        return checked.model_copy(update={"transcript": given.get("transcript")})

    def fixed(self) -> dict[str, Any]:
        names = {name for name, field in CollectOptions.model_fields.items() if field.frozen}
        return self.model_dump(mode="json", include=names)


def validated[M: BaseModel](model: type[M], fields: Mapping[str, Any], where: str = "") -> M:
    """The `fields` as a `model`, or else pydantic's first complaint in our own words."""
    try:
        return model.model_validate(_encodable(dict(fields)))
    except ValidationError as error:
        first = error.errors()[0]
    message = first["msg"].removeprefix("Value error, ")
    message = message[0].lower() + message[1:].replace("tuple", "list")
    if first["loc"]:
        message = f"{first['loc'][0]} is {first['input']!r:.60}; {message}"
    raise FpaError(f"{where}: {message}" if where else message)


def _encodable(value: Any) -> Any:
    """JSON can hold half of a character, which no tokenizer or file takes."""
    if type(value) is dict:
        return {_encodable(name): _encodable(each) for name, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_encodable, value))
    return encodable(value) if isinstance(value, str) else value


def takes_options[F: Callable[..., Any]](function: F) -> F:
    """Spell out the function's `**options` in its signature, and at {options} in its docstring."""
    signature = inspect.signature(function)
    *own, rest = signature.parameters.values()
    fields = CollectOptions.model_fields
    added = [
        rest.replace(name=name, kind=rest.KEYWORD_ONLY, default=f.default, annotation=f.annotation)
        for name, f in fields.items()
        if name not in signature.parameters
    ]
    function.__signature__ = signature.replace(parameters=[*own, *added])  # type: ignore[attr-defined]
    entries = [f"{name} : default {f.default!r}\n    {f.description}" for name, f in fields.items()]
    docstring = inspect.cleandoc(function.__doc__ or "")
    function.__doc__ = docstring.replace("{options}", "\n".join(entries))
    return function
