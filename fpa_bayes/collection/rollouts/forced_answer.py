"""Making the model give its answer at once, after a response that gave no clear one."""

import math
import re
from typing import Any

from fpa_bayes.collection.options import CollectOptions
from fpa_bayes.collection.paths.token_text import without_end
from fpa_bayes.data.reasoning import open_reasoning
from fpa_bayes.engines.base import CUT_OFF, Completion, Engine, Request, TokenEngine, Tokens
from fpa_bayes.io.runs.bill import ANSWER

ASKING_ROOM = 64
ANSWER_TOKENS = 24
FORCED_ANSWER_TOKENS = 48


def room(prompt: Tokens, settings: CollectOptions, engine: Engine) -> float:
    """How long a response can be. Past that, vLLM would silently shorten a request."""
    return (engine.context_length or math.inf) - len(prompt) - ASKING_ROOM * settings.ask_model


def cue_after(response: str, cue: str) -> str:
    """Text that closes any open reasoning, and starts the answer."""
    return f"{open_reasoning(response) or ''}\n\n{cue}"


def ask(said: Request, response: str, cue: str, engine: Engine) -> Request:
    """Add the start of an answer to `said`, a request whose prefix is the whole `response`."""
    cue, ids = cue_after(response, cue), said.prefix_ids
    if ids is not None and isinstance(engine, TokenEngine):
        ids = without_end(ids, engine) + engine.tokenizer.encode_continuation(cue)
    sampling: dict[str, Any] = {"max_tokens": ANSWER_TOKENS, "temperature": 0.0, "tag": said.tag}
    return Request(said.prompt, said.prefix + cue, ids, purpose=ANSWER, **sampling)


def answer_in(reply: Completion, cue: str) -> str:
    """The sentence that states the answer."""
    # Half a word or number is no answer.
    text = reply.text.rpartition(" ")[0] if reply.finish_reason == CUT_OFF else reply.text
    # A model that runs on may set itself a new question.
    return cue + re.split(r"(?<=[^:\n])\n\n", text)[0]
