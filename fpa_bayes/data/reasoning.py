"""Set a response's reasoning aside."""

import re

_NAME = (
    r"(?:\w+[:_])?(?:think(?:ing)?|thoughts?|reason(?:ing)?|analysis"
    r"|scratch_?pad|reflection|monologue)(?:_\w+)?"
)
_CLOSES = (
    rf"[<\[◁]\|?/{_NAME}[| ]?[>\]▷]|<\|(?:end_(?:of_)?{_NAME}|{_NAME}_end)\|>"
    r"|<\|channel\|>final<\|message\|>|<channel\|>|<\|inner_suffix\|>"
    r"|\[BEGIN FINAL RESPONSE\]"
)
_OPENS = (
    rf"(?!{_CLOSES})(?:[<◁]\|?(?:(?:start|begin)_(?:of_)?)?{_NAME}[| ]?[>▷]|(?-i:\[THINK\])"
    r"|<\|channel\|>analysis|<\|channel>thought|<\|inner_prefix\|>)"
)
_OPENING = re.compile(rf"(?=[<\[◁]){_OPENS}", re.IGNORECASE)
_CLOSING = re.compile(rf"(?=[<\[◁])(?:{_CLOSES})", re.IGNORECASE)
_TAGS = {mark: re.compile(rf"\{mark}[|/A-Za-z]{{2}}") for mark in "<[◁"}
_TAIL = 4000
_CLOSED_BY = {
    "<|channel|>analysis": "<|end|><|start|>assistant<|channel|>final<|message|>",
    "<|channel>thought": "<channel|>",
    "<|inner_prefix|>": "<|inner_suffix|>",
}


def visible_answer(response: str) -> str:
    """What follows the last block of reasoning, or else what the model said before that block."""
    # All that is left of gpt-oss's channels where a server strips special tokens.
    if re.match("analysis[A-Z]", response):
        return "".join(response.split("assistantfinal", 1)[1:])
    # Both shortcuts only save time on long responses.
    if not any(mark in response and tag.search(response) for mark, tag in _TAGS.items()):
        return response
    *closed, last = _CLOSING.split(response[-_TAIL:])
    if not (closed and last.strip()):
        *closed, last = _CLOSING.split(response)
    if closed and not last.strip() and _OPENING.search(closed[-1]):
        last = closed[-1]
    return _OPENING.split(last, maxsplit=1)[0]


def open_reasoning(response: str) -> str | None:
    """The tag that would close the reasoning, if the response ends inside it."""
    if not (opening := _OPENING.search(_CLOSING.split(response)[-1])):
        return None
    tag = opening[0]
    ended = re.sub("start|begin", "end", re.sub("START|BEGIN", "END", tag))
    closing = ended if ended != tag else re.sub(r"\b", "/", tag, count=1)
    return _CLOSED_BY.get(tag, "\n" + closing)


def reasoning_in(response: str) -> str:
    """All that `visible_answer` leaves out, without its tags."""
    visible = visible_answer(response)
    before, _, after = response.rpartition(visible) if visible else (response, "", "")
    return _OPENING.sub("", _CLOSING.sub("", before + after)).strip()
