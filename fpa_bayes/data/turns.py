"""An agent's messages as turns, whichever API wrote them. Messages are stored as they were given.

Turns count from 1. Position k keeps the first k, with all that answered them.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from functools import lru_cache
from itertools import islice, pairwise
from typing import Any, NamedTuple

import xarray as xr
from pydantic import BaseModel

from fpa_bayes.data.conversation import reasoning_of
from fpa_bayes.data.reasoning import reasoning_in, visible_answer
from fpa_bayes.errors import FpaError, encodable

_TEXTS = ("text", "input_text", "output_text", "summary_text", "reasoning_text", "refusal")
_ARGUMENTS = ("arguments", "input", "action", "code", "queries")
# A tool that OpenAI runs itself has its result in its call.
_OUTPUTS = ("output", "outputs", "results", "error")


class Call(NamedTuple):
    """A tool's call. Its `arguments` are JSON text, with sorted keys if they can be read."""

    name: str
    arguments: str
    result: str | None = None
    is_error: bool = False

    def __str__(self) -> str:
        return f"{self.name}({self.arguments.removeprefix('{}')})"


class Said(NamedTuple):
    role: str
    text: str


class Turn(NamedTuple):
    """One message of the model, with its tools' results and the `replies` that followed.

    It holds no ids, so two turns are equal if the model would read the same in them. If text
    follows a call that the provider ran, `places` has each call's offset in the text.
    """

    reasoning: str = ""
    text: str = ""
    calls: tuple[Call, ...] = ()
    replies: tuple[Said, ...] = ()
    places: tuple[int, ...] = ()

    @property
    def action(self) -> str:
        return "; ".join(map(str, self.calls)) or self.text

    @property
    def answers(self) -> tuple[object, ...]:
        return (*(call[2:] for call in self.calls), *self.replies)

    def shown(self, reasoning: bool = False) -> str:
        places = self.places or [len(self.text)] * len(self.calls)
        first, *later = (self.text[a:b] for a, b in pairwise([0, *places, len(self.text)]))
        lines = [("reasoning", self.reasoning * reasoning), ("assistant", first)]
        for call, after in zip(self.calls, later, strict=True):
            lines.append(("tool call", str(call)))
            lines.append(("tool error" if call.is_error else "tool result", call.result or ""))
            lines.append(("assistant", after.removeprefix("\n")))
        # Later lines are indented, so that no result can pass for a call or a turn.
        said = (f"{role}: {text}" for role, text in [*lines, *self.replies] if text)
        return "\n".join(each.replace("\n", "\n  ") for each in said)


class TurnEdit(BaseModel, frozen=True):
    """`text` in place of the result of a turn's `call`, or else in a message after the turn."""

    text: str
    call: int | None = None
    role: str = "user"

    def applied(self, turn: Sequence[Any]) -> list[Any]:
        """A copy of one turn's messages, in their own format."""
        edited = deepcopy(list(turn))
        if self.call is None:
            return [*edited, {"role": self.role, "content": self.text}]
        result = _calls(edited)[self.call][1]
        result["output" if "output" in result or _is_call(result) else "content"] = self.text
        for name in ("is_error", "error"):
            result.pop(name, None)
        return edited


def as_json(messages: Sequence[Any]) -> str:
    """An SDK's own objects become the fields that it would send."""

    def plain(value: Any) -> Any:
        if isinstance(value, BaseModel):
            return value.model_dump(mode="json", exclude_none=True)
        return dict(value) if isinstance(value, Mapping) else str(value)

    return encodable(json.dumps(messages, default=plain, ensure_ascii=False))


def cut(messages: Sequence[Any]) -> list[list[Any]]:
    """The messages before the first turn, and then those of each turn."""
    groups: list[list[Any]] = [[]]
    for before, message in pairwise([{"role": "user"}, *messages]):
        # OpenAI's Responses API gives one turn as several items, some of which have no role.
        goes_on = _is_models(before) and not (before.get("role") and message.get("role"))
        if _is_models(message) and not goes_on:
            groups.append([])
        groups[-1].append(message)
    return groups


def check_messages(messages: Any) -> None:
    if not isinstance(messages, list):
        raise FpaError(f"the messages are {messages!r:.60}; they must be a list")
    for number, message in enumerate(messages, start=1):
        if not is_message(message):
            raise FpaError(
                f'message {number} is {message!r:.80}; it needs a "role", as in OpenAI\'s and '
                "Anthropic's formats"
            )


def is_message(value: Any) -> bool:
    if not isinstance(value, Mapping):
        return False
    return isinstance(value.get("role"), str) or _kind(value).endswith(
        ("_call", "_call_output", "reasoning")
    )


def turn_of(messages: Sequence[Any]) -> Turn:
    own = [part for each in messages if _is_models(each) for part in _parts(each)]
    thoughts = [reasoning_of(each) for each in messages if _is_models(each)]
    thoughts += [_thought(part) for part in own if _is_thought(part)]
    text, offsets = "", {}
    for part in own:
        offsets[id(part)] = len(text)
        if not (_is_thought(part) or _is_call(part) or _is_result(part)):
            whole = _text([part])
            if (visible := visible_answer(whole)) != whole:
                thoughts.append(reasoning_in(whole))
                visible = visible.strip()
            text = "\n".join(filter(None, (text, visible)))
    calls, answered, places = [], set(), [0]
    for call, result in _calls(messages):
        function = call["function"] if isinstance(call.get("function"), dict) else call
        given: Any = next((function[k] for k in _ARGUMENTS if k in function), {})
        with suppress(ValueError, RecursionError):
            given = json.loads(given) if isinstance(given, str) else given
        if not isinstance(given, str):
            given = json.dumps(given, ensure_ascii=False, sort_keys=True)
        output = next((result[k] for k in ("content", *_OUTPUTS) if result.get(k) is not None), "")
        said = _text(output) if result else None
        is_error = result.get("is_error") or (result is call and call.get("error"))
        name = function.get("name") or function.get("function") or _kind(call)
        calls.append(Call(str(name), given, said, bool(is_error)))
        answered.add(id(result))
        is_served = not result or id(result) in offsets
        places.append(max(places[-1], offsets.get(id(call), len(text)) if is_served else len(text)))
    replies = []
    for each in (each for each in messages if not _is_models(each)):
        if parts := [part for part in _parts(each) if id(part) not in answered]:
            replies.append(Said(each.get("role", "tool"), _text(parts)))
    early = tuple(places[1:]) if any(place < len(text) for place in places[1:]) else ()
    return Turn("\n".join(filter(None, thoughts)), text, tuple(calls), tuple(replies), early)


def turns_in(stored: str, most: int | None = None) -> list[Turn]:
    """Of a rollout's text. Messages that were added before any turn make one without an action."""
    return list(map(turn_of, islice(filter(None, cut(json.loads(stored or "[]"))), most)))


def shown(stored: str) -> str:
    """A rollout's text, for reading."""
    return "\n".join(turn.shown(reasoning=True) for turn in turns_in(stored))


def base_turns(data: xr.Dataset) -> list[Turn]:
    stored = data["base_turn"].values if "base_turn" in data else ()
    return [turn_of(json.loads(each)) for each in stored]


@lru_cache(maxsize=4)
def actions(stored: tuple[str, ...]) -> tuple[str, ...]:
    """Of a dataset's `base_turn`. Tables ask for them row by row, and results can be long."""
    return tuple(turn_of(json.loads(each)).action for each in stored)


def prompt_turns(data: xr.Dataset) -> list[Turn]:
    """What came before the base path. The first of them holds only replies."""
    return list(map(turn_of, cut(json.loads(data.attrs.get("conversation", "[]")))))


def opening(data: xr.Dataset) -> list[Said]:
    """What was said before the first turn."""
    first, *examples = prompt_turns(data)
    said = (each for turn in examples for each in (Said("assistant", turn.action), *turn.replies))
    return [*first.replies, *said]


def _kind(part: Any) -> str:
    return str(part.get("type") or "") if isinstance(part, Mapping) else ""


def _is_models(message: Mapping[str, Any]) -> bool:
    if role := message.get("role"):
        return role == "assistant"
    return _kind(message).endswith(("_call", "reasoning"))


def _is_thought(part: Any) -> bool:
    return _kind(part).endswith(("thinking", "reasoning"))


def _is_call(part: Any) -> bool:
    return _kind(part).endswith(("tool_use", "_call"))


def _is_result(part: Any) -> bool:
    is_message = isinstance(part, Mapping) and part.get("role") in ("tool", "function")
    return is_message or _kind(part).endswith(("tool_result", "_call_output"))


def _parts(message: dict[str, Any]) -> list[Any]:
    """A tool's message, and an item without a role, are each one part."""
    if _is_result(message) or not message.get("role"):
        return [message]
    content = message.get("content") or message.get("refusal") or []
    return content if isinstance(content, list) else [content]


def _calls(messages: Sequence[Any]) -> list[tuple[Any, Any]]:
    """Each call with its result, or with {}. Where ids are missing or repeated, order decides."""

    def calls() -> Iterator[Any]:
        for each in filter(_is_models, messages):
            yield from filter(_is_call, _parts(each))
            listed = each.get("tool_calls") or each.get("function_call") or []
            yield from listed if isinstance(listed, list) else [listed]

    results = [part for each in messages for part in _parts(each) if _is_result(part)]
    pairs = []
    for call in (each if isinstance(each, dict) else {"input": each} for each in calls()):
        if _is_call(call) and any(call.get(name) is not None for name in _OUTPUTS):
            pairs.append((call, call))
            continue
        own = call.get("call_id") or call.get("id")
        for at, result in enumerate(results):
            named = result.get("tool_call_id") or result.get("tool_use_id") or result.get("call_id")
            if named == own or not (named and own):
                pairs.append((call, results.pop(at)))
                break
        else:
            pairs.append((call, {}))
    return pairs


def _thought(part: Mapping[str, Any]) -> str:
    found = (part.get(name) for name in ("thinking", "reasoning", "text", "content", "summary"))
    return _text(next(filter(None, found), ""))


def _text(content: Any) -> str:
    """What is no text, such as an image, is named in brackets. A tool's data is JSON."""
    if isinstance(content, str | None):
        return content or ""
    if isinstance(content, list) and all(
        isinstance(p, str) or _kind(p) or _is_result(p) for p in content
    ):
        return "\n".join(filter(None, map(_part_text, content)))
    return json.dumps(content, ensure_ascii=False)


def _part_text(part: Any) -> str:
    if isinstance(part, str):
        return part
    if _is_result(part):
        return _text(part.get("content", part.get("output")))
    if _kind(part) in _TEXTS:
        return _text(part.get("text", part.get("refusal")))
    is_media = any(each in _kind(part) for each in ("image", "audio", "file", "document"))
    return f"[{_kind(part)}]" if is_media else json.dumps(part, ensure_ascii=False)
