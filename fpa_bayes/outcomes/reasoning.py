"""Set a response's reasoning aside."""

import re

_OPENS = r"<think(?:ing)?>|\[THINK\]|<\|channel\|>analysis"
_CLOSES = r"</think(?:ing)?>|\[/THINK\]|<\|channel\|>final<\|message\|>"
_OPENING = re.compile(_OPENS, re.IGNORECASE)
_CLOSING = re.compile(_CLOSES, re.IGNORECASE)
_LAST_OPENING = re.compile(rf"(?:{_OPENS})\s*\Z", re.IGNORECASE)


def visible_answer(response: str) -> str:
    """What follows the last closed reasoning block, up to any block that is still open."""
    return _OPENING.split(_CLOSING.split(response)[-1], maxsplit=1)[0]


def open_reasoning(response: str) -> str | None:
    """The tag that would close the reasoning, if the response ends inside it."""
    if not (opening := _OPENING.search(_CLOSING.split(response)[-1])):
        return None
    tag = opening[0]
    if tag.startswith("<|"):
        return "<|end|><|start|>assistant<|channel|>final<|message|>"
    return f"\n{tag[0]}/{tag[1:]}"


def opened_by(prompt: str) -> str:
    """The tag with which a chat template starts the model's reasoning for it, or ""."""
    opening = _LAST_OPENING.search(prompt)
    return opening[0] if opening else ""
