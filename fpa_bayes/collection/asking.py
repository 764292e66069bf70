"""Ask the model itself for the answer of a response that gave no clear one."""

import re
from typing import Any

from fpa_bayes.collection.text import encode_continuation
from fpa_bayes.engines.base import CUT_OFF, Completion, Request, Tokenizer, Tokens
from fpa_bayes.outcomes.reader import Reader
from fpa_bayes.outcomes.reasoning import open_reasoning

ASKING_ROOM = 64
ANSWER_TOKENS = 24


def ask(
    said: Tokens, response: str, reader: Reader, tokenizer: Tokenizer, tag: Any = None
) -> Request:
    """Add the start of an answer to `said`: the prompt and `response`, without an end token."""
    cue = encode_continuation(tokenizer, f"{open_reasoning(response) or ''}\n\n{reader.cue}")
    return Request(said + cue, ANSWER_TOKENS, 0.0, tag=tag)


def answer_in(reply: Completion, reader: Reader) -> str:
    # Half a word or number is no answer.
    text = reply.text.rpartition(" ")[0] if reply.finish_reason == CUT_OFF else reply.text
    # A model that runs on may set itself a new question.
    return reader(reader.cue + re.split(r"(?<=[^:\n])\n\n", text)[0])
