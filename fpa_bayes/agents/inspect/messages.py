"""Inspect's model calls as a conversation in OpenAI's format, with a message for each turn."""

import json
from collections.abc import Sequence
from typing import Any

from inspect_ai.model import ChatMessage, ChatMessageAssistant, ChatMessageTool

from fpa_bayes.data.conversation import Message

# What the model was shown, and what it said.
type Exchange = tuple[Sequence[ChatMessage], ChatMessageAssistant]


def answers_in(messages: Sequence[ChatMessage]) -> Sequence[ChatMessage]:
    """Those that follow the assistant's last."""
    turns = [at for at, message in enumerate(messages) if message.role == "assistant"]
    return messages[turns[-1] + 1 :] if turns else messages


def turns(exchanges: Sequence[Exchange], ending: Sequence[ChatMessage]) -> list[Message]:
    """A sample's own messages won't do: agents rewrite them, and leave out their sub-agents."""
    answers = [answers_in(shown) for shown, _ in exchanges[1:]] + [ending]
    return [
        converted(each)
        for (_, said), answered in zip(exchanges, answers, strict=False)
        for each in (said, *answered)
    ]


def _text(message: ChatMessage) -> str:
    if isinstance(message.content, str):
        return message.content
    parts = (each for each in message.content if each.type not in ("reasoning", "data"))
    return "\n".join(each.text if each.type == "text" else f"[{each.type}]" for each in parts)


def converted(message: ChatMessage) -> Message:
    fields: dict[str, Any] = {"role": message.role, "content": _text(message)}
    if isinstance(message, ChatMessageTool):
        fields["tool_call_id"] = message.tool_call_id
        if message.error:
            fields |= {"content": message.error.message, "is_error": True}
    elif isinstance(message, ChatMessageAssistant):
        thoughts = [each for each in message.content_list if each.type == "reasoning"]
        readable = (each.summary if each.redacted else each.reasoning for each in thoughts)
        if reasoning := "\n".join(filter(None, readable)):
            fields["reasoning_content"] = reasoning
        for call in message.tool_calls or ():
            arguments = json.dumps(call.arguments, ensure_ascii=False)
            function = {"name": call.function, "arguments": arguments}
            fields.setdefault("tool_calls", []).append(
                {"id": call.id, "type": "function", "function": function}
            )
    return fields
