"""What the collector asks of an engine."""

from collections.abc import Collection, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

type Tokens = tuple[int, ...]
type Messages = Sequence[Mapping[str, str]]

STOPPED = "stop"
CUT_OFF = "length"
FAILED = "failed"


@dataclass(frozen=True, slots=True)
class Request:
    """One continuation of `prefix`; greedy at temperature 0. `tag` is for the caller."""

    prefix: Tokens
    max_tokens: int
    temperature: float
    seed: int = 0
    stop: tuple[str, ...] = ()
    tag: Any = None


@dataclass(frozen=True, slots=True)
class Completion:
    """`token_ids` include an end token or stop string, and `text` does not.

    `logprob` is that of all the tokens, after temperature. `finish_reason` is `STOPPED`,
    `CUT_OFF` or `FAILED`.
    """

    request: Request
    finish_reason: str
    token_ids: Sequence[int] = ()
    text: str = ""
    logprob: float = 0.0


@dataclass(frozen=True)
class NextTokens:
    """The likeliest tokens' probabilities after temperature, each right to within `error`."""

    probs: Mapping[int, float]
    error: float = 0.0


class Tokenizer(Protocol):
    def encode(self, text: str, *, special_tokens: bool = False) -> Tokens: ...

    def encode_chat(self, messages: Messages) -> Tokens:
        """The conversation, up to where the assistant's reply begins."""

    def decode(self, sequences: Sequence[Sequence[int]]) -> list[str]:
        """Each sequence's text, special tokens included."""


class Engine(Protocol):
    @property
    def model(self) -> str: ...

    @property
    def context_length(self) -> int: ...

    @property
    def tokenizer(self) -> Tokenizer: ...

    def generate(self, requests: Iterable[Request]) -> Generator[Completion]:
        """One completion for each request, as they finish. Requests are taken as room frees up."""

    def next_tokens(
        self, tokens: Tokens, indices: Sequence[int], temperature: float
    ) -> list[NextTokens]:
        """For each index i, what may follow `tokens[:i]`. `tokens[i]` is always listed."""

    def end_tokens(self, candidates: Collection[int]) -> set[int]:
        """Those of `candidates` that end a response."""

    def close(self) -> None: ...
