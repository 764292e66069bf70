"""Servers that take and give only text, and the proof that one continues a prefix."""

import json
from abc import abstractmethod
from dataclasses import replace
from typing import Any

from fpa_bayes.data.conversation import Conversation
from fpa_bayes.data.schema import FILTERED
from fpa_bayes.engines.base import (
    CUT_OFF,
    FAILED,
    STOPPED,
    Asked,
    Completion,
    Prompt,
    Request,
)
from fpa_bayes.engines.checks import CONTINUING, THINKING
from fpa_bayes.engines.servers import templates
from fpa_bayes.engines.servers.base import Endpoint, ServerEngine
from fpa_bayes.engines.servers.special_tokens import SpecialTokens
from fpa_bayes.engines.streams import BROKEN
from fpa_bayes.engines.switches import Template, no_switch
from fpa_bayes.errors import FpaError

_CHARACTERS_A_TOKEN = 4
_ATTEMPTS = 5
# The tag of a request whose reply is only looked at, and whose settings are not the run's.
TRIAL = "trial"
# What a server may add: a start token, or a chat template with a system prompt of its own.
_TOKENS_OF_A_START, _TOKENS_OF_A_TEMPLATE = 8, 256
# Any model finishes the last of these, and none would begin a turn with what is missing.
_PATTERN = "The quiet otter folds nine maps. " * 6 + "The quiet otter"
_NEXT_WORD = "folds"
# One word is a token or two after the start token. A chat template adds three or more.
_MOST_TOKENS_IN_A_WORD = 3
_OPENING_CHARACTERS = 30
_REMEDY = (
    "Rollouts must go on from the middle of a response. Use an endpoint that has raw completions, "
    "with --engine-option template=MODEL or --plain; for Ollama, give --server without --engine"
)


class TextServer(ServerEngine):
    def __init__(self, endpoint: Endpoint) -> None:
        super().__init__(endpoint)
        self._name = self._connection.addresses[0].name
        self._special = SpecialTokens(self._name, self._trial, self.checks)
        # The last template that was rendered here. Of a server's own, nothing is known.
        self._rendered = templates.ChatTemplate()

    def prompt(
        self, asked: Asked, *, thinking: bool | None = None, continued: bool = True
    ) -> Prompt:
        if isinstance(asked, str):
            prompt = self._plain(asked)
        else:
            tools = Conversation.of(asked).in_openai_format().tools
            prompt, _ = self._templated(asked, thinking, self._template(bool(tools)))
            prompt = replace(prompt, thinking=thinking, tools=tools)
        known = replace(self._rendered, tokens=self._rendered.tokens | dict(self.variables))
        return replace(prompt, text=self._special.with_one_start(prompt.text, known))

    @abstractmethod
    def _sample(self, request: Request) -> Completion: ...

    def _complete(self, request: Request) -> Completion:
        return self._billed(request, self._sample)

    def _most_read(self, request: Request) -> int:
        """No token is shorter than a byte."""
        prompt, added = request.prompt, _TOKENS_OF_A_START
        text = prompt.text
        if prompt.messages:
            sent = [list(prompt.messages), list(prompt.tools), prompt.opening, request.choices]
            text, added = json.dumps(sent, ensure_ascii=False), _TOKENS_OF_A_TEMPLATE
        return len((text + request.prefix).encode(errors="replace")) + added

    def _template(self, has_tools: bool) -> Template:
        self._rendered = templates.read(self._options.get("template", self.model), has_tools)
        return self._rendered

    def check_continues(self, prompt: Prompt, response: str = "") -> None:
        if prompt.messages:
            self._check_prefill(prompt, response)
        else:
            self._check_raw(prompt, response)
            self._special.check_kept(prompt, self._rendered)

    def _check_prefill(self, prompt: Prompt, response: str) -> None:
        reasons = "<think>" in prompt.opening + response[:_OPENING_CHARACTERS]
        prompt = stand_in(prompt)
        if prompt.thinking is not None:
            reasons |= self._check_switch(prompt, prompt.thinking)
        else:
            reasons |= "<think>" in self._probe(prompt, "").text
        done = self._probe(prompt, "<think>\n" * reasons + _PATTERN)
        if not _goes_on(done):
            raise self._refusal(f"ignores or closes a prefilled turn (it said {done.text!r})")
        if reasons:
            closed = self._probe(prompt, f"<think>\n{_PATTERN}\n</think>\n\nThe")
            if closed.prompt_length < done.prompt_length:
                raise self._refusal("drops the reasoning from a prefill that has closed it")
        self.checks.passed(CONTINUING, "a prefilled turn goes on in mid-sentence")

    def _check_switch(self, prompt: Prompt, thinking: bool) -> bool:
        """Whether a reply reasons. A chat API hides its prompt, so the switch must show there."""
        begun = self._probe(prompt, "")
        if reasons := "<think>" in begun.text:
            works, finding = thinking, "a reply begins with reasoning"
        else:
            other = self._probe(replace(prompt, thinking=not thinking), "")
            works = (other.text, other.prompt_length) != (begun.text, begun.prompt_length)
            finding = "the switch changes the reply, or the prompt's length"
        if not works:
            raise no_switch(thinking, self._name)
        self.checks.passed(THINKING, finding)
        return reasons

    def _check_raw(self, prompt: Prompt, response: str) -> None:
        done = self._probe(prompt, _PATTERN)
        if _goes_on(done):
            self.checks.passed(CONTINUING, "a response goes on in mid-sentence")
            return
        # A weak model may lose the thread, so the endpoint is refused only on other evidence.
        word = self._probe(Prompt("Hello"), "")
        if _MOST_TOKENS_IN_A_WORD < word.prompt_length < done.prompt_length:
            raise self._refusal("wraps each prompt in a chat template, and so starts a new turn")
        opening, middle = response.strip()[:_OPENING_CHARACTERS], len(response) // 2
        if middle > _OPENING_CHARACTERS and opening not in response[middle:]:
            again = self._probe(prompt, response[:middle])
            if again.text.strip().startswith(opening):
                raise self._refusal("starts its response again after a prefix")
        if done.text[:1].isupper() or done.text.lstrip().startswith("<think>"):
            raise self._refusal(f"starts a new turn in mid-sentence (it said {done.text!r})")
        self.checks.undecided(CONTINUING, "the model lost the thread, but began no new turn")

    def _probe(self, prompt: Prompt, prefix: str) -> Completion:
        if (done := self._trial(prompt, prefix)).finish_reason == FILTERED:
            cause = done.refusal or "its reply was filtered"
            raise FpaError(f"the provider will not continue this prompt: {cause}")
        return done

    def _trial(self, prompt: Prompt, prefix: str, **changes: Any) -> Completion:
        request = Request(prompt, prefix, max_tokens=20, temperature=0.0, tag=TRIAL)
        for seed in range(_ATTEMPTS):
            done = self._complete_what_fits(replace(request, seed=seed, **changes))
            if done.finish_reason != FAILED:
                return done
        raise FpaError(f"the server failed a short request {_ATTEMPTS} times; try again later")

    def _refusal(self, cause: str) -> FpaError:
        return FpaError(f"{self._name} does not continue a prefix: it {cause}. {_REMEDY}")


def stand_in(prompt: Prompt) -> Prompt:
    """A short prompt that goes by the same route, with the same switch and tools."""
    if not prompt.messages:
        return Prompt(_PATTERN, thinking=prompt.thinking)
    asked = ({"role": "user", "content": "Write one odd sentence ten times."},)
    return Prompt("", messages=asked, thinking=prompt.thinking, tools=prompt.tools)


def _goes_on(done: Completion) -> bool:
    return done.text.lstrip(" ").startswith(_NEXT_WORD)


def text_completion(
    request: Request, reason: str, text: str | None, length: int | None, read: int | None
) -> Completion:
    """Counts that a server leaves out are estimated. Tokens without text were withheld."""
    is_counted, most = length is not None and read is not None, request.max_tokens
    if length is None:
        guess = len(text or "") // _CHARACTERS_A_TOKEN + 1
        length = most if reason == CUT_OFF else min(guess, most - (reason == BROKEN))
    if read is None:
        read = (len(request.prompt.text) + len(request.prefix)) // _CHARACTERS_A_TOKEN
    unspoken = 2 + max(map(len, request.stop), default=0)
    if reason == STOPPED and not text and length > unspoken:
        reason = FILTERED
    elif (reason == STOPPED and text is None) or (reason == BROKEN and not (text and length)):
        reason = FAILED
    # JSON can hold half of a character, and no file can.
    text = (text or "").encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    reason = CUT_OFF if reason == BROKEN else reason
    return Completion(request, reason, text, length, read, is_counted=is_counted)
