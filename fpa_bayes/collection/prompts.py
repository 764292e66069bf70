"""A question as the model sees it."""

import re
from dataclasses import dataclass

from fpa_bayes.collection.questions import Question
from fpa_bayes.collection.settings import Settings
from fpa_bayes.collection.text import encode_continuation
from fpa_bayes.engines.base import Tokenizer, Tokens
from fpa_bayes.errors import FpaError
from fpa_bayes.outcomes.options import letters
from fpa_bayes.outcomes.reasoning import opened_by

_TEMPLATE_TAIL = 12


@dataclass(frozen=True)
class Prompt:
    """`opening` is the part of the reply that the prompt holds: a prefill, or "<think>"."""

    token_ids: Tokens
    text: str
    opening: str = ""


def make_prompt(
    question: Question, instruction: str, settings: Settings, tokenizer: Tokenizer
) -> Prompt:
    if not settings.chat:
        if question.prompt is None:
            raise FpaError("a conversation needs the chat template; leave out --plain")
        ids = tokenizer.encode(question.prompt, special_tokens=True)
        return Prompt(ids, question.prompt, opened_by(question.prompt))
    if question.messages:
        text, messages = question.text, [message.model_dump() for message in question.messages]
    else:
        text = _instructed(question, instruction) if settings.instruct else question.text
        messages = [{"role": "user", "content": text}]
    # Added outside the template, which would trim the newlines at its end.
    prefill = messages.pop()["content"] if messages[-1]["role"] == "assistant" else ""
    ids = tokenizer.encode_chat(messages)
    opening = opened_by(tokenizer.decode([ids[-_TEMPLATE_TAIL:]])[0])
    if opening and prefill.startswith(opening):
        prefill = prefill.removeprefix(opening).removeprefix("\n")
    return Prompt(ids + encode_continuation(tokenizer, prefill), text, opening + prefill)


def _instructed(question: Question, instruction: str) -> str:
    """The prompt, the options unless it lists them already, and how to answer."""
    lettered = list(zip(letters(len(question.choices)), question.choices, strict=True))
    is_listed = all(
        re.search(rf"\b{letter}\W+{re.escape(choice)}", question.text, re.IGNORECASE)
        for letter, choice in lettered
    )
    listing = "" if is_listed else "\n".join(f"({letter}) {choice}" for letter, choice in lettered)
    return "\n\n".join(filter(None, [question.text, listing, instruction]))
