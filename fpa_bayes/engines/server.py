"""Running vLLM servers, over HTTP."""

import math
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

from fpa_bayes.engines.base import (
    FAILED,
    STOPPED,
    Completion,
    Messages,
    NextTokens,
    Prompt,
    Request,
    Requests,
    TokenEngine,
    Tokenizer,
    Tokens,
    template_switches,
)
from fpa_bayes.engines.connection import Connection, side_by_side
from fpa_bayes.engines.vllm_contract import (
    TOP_TOKENS,
    after_temperature,
    finish_reason,
    sampling_fields,
)
from fpa_bayes.errors import FpaError

_IN_FLIGHT_A_SERVER = 256
_SMALL_CALLS_AT_ONCE = 32
_ATTEMPTS = 5
_ID_PREFIX = "token_id:"
_LISTING_SECONDS = 30.0


@contextmanager
def _expecting(what: str) -> Iterator[None]:
    """A server accepts fields that it does not know, so only its reply shows what it understood."""
    try:
        yield
    except FpaError:
        raise
    except (KeyError, IndexError, TypeError, ValueError, AttributeError):
        raise FpaError(
            f"the server's reply lacks {what}; it must be vLLM, version 0.32 or later"
        ) from None


def _in_order[A, B](work: Callable[[A], B], items: Sequence[A], most: int) -> list[B]:
    done = dict(side_by_side(lambda i: (i, work(items[i])), range(len(items)), most))
    return [done[i] for i in range(len(items))]


def _models(connection: Connection, server: int) -> dict[str, dict[str, Any]]:
    with _expecting("a list of models"):
        return {card["id"]: card for card in connection.call("/v1/models", only=server)["data"]}


def only_model(addresses: Sequence[str]) -> str:
    with closing(Connection(addresses, _LISTING_SECONDS)) as connection:
        names = list(_models(connection, 0))
    if len(names) != 1:
        raise FpaError(f"the server has the models {names!r}; name one with --model")
    return names[0]


class ServerTokenizer(Tokenizer):
    def __init__(self, connection: Connection, model: str) -> None:
        self._connection, self._model = connection, model

    def encode(self, text: str, *, special_tokens: bool = False) -> Tokens:
        return self._tokenize(prompt=text, add_special_tokens=special_tokens) if text else ()

    def encode_chat(self, messages: Messages, thinking: bool | None = None) -> Tokens:
        # The template writes its own start token.
        return self._tokenize(
            messages=list(messages),
            add_generation_prompt=True,
            add_special_tokens=False,
            chat_template_kwargs=template_switches(thinking),
        )

    def decode(self, sequences: Sequence[Sequence[int]]) -> list[str]:
        def decode_one(ids: Sequence[int]) -> str:
            body = {"model": self._model, "tokens": list(ids)}
            with _expecting("the text of tokens"):
                return self._connection.call("/detokenize", body)["prompt"] if ids else ""

        return _in_order(decode_one, sequences, _SMALL_CALLS_AT_ONCE)

    def _tokenize(self, **fields: Any) -> Tokens:
        with _expecting("tokens"):
            return tuple(
                self._connection.call("/tokenize", {"model": self._model, **fields})["tokens"]
            )


class ServerEngine(TokenEngine):
    def __init__(
        self, addresses: Sequence[str], model: str, in_flight: int | None, timeout: float
    ) -> None:
        self.model = model
        self._connection = Connection(addresses, timeout)
        self.tokenizer = ServerTokenizer(self._connection, model)
        self.slots = in_flight or _IN_FLIGHT_A_SERVER * len(addresses)
        self._is_end: dict[int, bool] = {}
        self.context_length = min(map(self._context_length, range(len(addresses))))

    def generate(self, requests: Requests) -> Generator[Completion]:
        return side_by_side(self._complete, requests, self.slots)

    def next_tokens(
        self, tokens: Tokens, indices: Sequence[int], temperature: float, top_p: float = 1.0
    ) -> list[NextTokens]:
        def look_up(index: int) -> NextTokens:
            # At temperature 1 it does not matter whether the server reports before or after it.
            request, token = (
                Request(Prompt(""), "", tokens[:index], max_tokens=1, temperature=1.0),
                tokens[index],
            )
            with _expecting("the log-probabilities of token ids"):
                top = _top_logprobs(self._insist(request, logprobs=TOP_TOKENS))[0]
                if token not in top:
                    choice = self._insist(request, logprobs=1, logprob_token_ids=[token])
                    top[token] = _top_logprobs(choice)[0][token]
            return after_temperature(top, temperature)

        return _in_order(look_up, indices, self.slots)

    def end_tokens(self, candidates: Collection[int]) -> set[int]:
        """A server does not list its end tokens, so it is made to say each that could be one."""
        new = [token for token in candidates if token not in self._is_end]
        texts = self.tokenizer.decode([[token] for token in new])
        doubtful = [t for t, text in zip(new, texts, strict=True) if not text.strip().isalnum()]
        verdicts = _in_order(self._ends_response, doubtful, self.slots)
        self._is_end |= dict.fromkeys(new, False) | dict(zip(doubtful, verdicts, strict=True))
        return {token for token in candidates if self._is_end[token]}

    def close(self) -> None:
        self._connection.close()

    def _context_length(self, server: int) -> int:
        models = _models(self._connection, server)
        if self.model not in models:
            name = self._connection.servers[server].name
            raise FpaError(f"{name} has no model {self.model!r}, only {list(models)!r}")
        card = models[self.model]
        with _expecting("the model's max_model_len"):
            # An adapter has its parent's context.
            return int(card.get("max_model_len") or models[card["parent"]]["max_model_len"])

    def _ends_response(self, token: int) -> bool:
        request = Request(Prompt(""), "", (token,), max_tokens=2, temperature=0.0)
        choice = self._insist(request, allowed_token_ids=[token])
        with _expecting("the token that allowed_token_ids asked for"):
            [said] = set(choice["token_ids"]) & {token}
        return choice["finish_reason"] == STOPPED and choice["token_ids"] == [said]

    def _complete(self, request: Request) -> Completion:
        # Log-probabilities come from before temperature, and converting one takes its rivals.
        is_tempered = request.temperature not in (0, 1)
        choice = self._choice(request, logprobs=TOP_TOKENS if is_tempered else 0)
        if choice is None:
            return Completion(request, FAILED)
        with _expecting("token ids with their log-probabilities"):
            ids, logprobs = list(choice["token_ids"]), choice["logprobs"]["token_logprobs"]
            if is_tempered:
                steps = zip(ids, _top_logprobs(choice), strict=True)
                probs = [after_temperature(top, request.temperature).probs[t] for t, top in steps]
                logprobs = [math.log(max(prob, 1e-300)) for prob in probs]
            reason = finish_reason(choice["finish_reason"])
            read, logprob = len(self.tokens_of(request)), float(sum(logprobs))
            return Completion(request, reason, choice["text"], len(ids), read, ids, logprob)

    def _insist(self, request: Request, **fields: Any) -> dict[str, Any]:
        for _ in range(_ATTEMPTS):
            if choice := self._choice(request, **fields):
                return choice
        raise FpaError(f"the server aborted a request {_ATTEMPTS} times; see its log")

    def _choice(self, request: Request, **fields: Any) -> dict[str, Any] | None:
        """The reply's one choice, or None if it is missing, empty or was aborted."""
        body = {
            "model": self.model,
            "prompt": list(self.tokens_of(request)),
            "return_token_ids": True,
            "return_tokens_as_token_ids": True,
            **sampling_fields(request),
            **fields,
        }
        with _expecting("choices"):
            for choice in self._connection.call("/v1/completions", body)["choices"][:1]:
                if (
                    finish_reason(choice["finish_reason"]) != FAILED
                    and choice.get("token_ids") != []
                ):
                    return choice
        return None


def _top_logprobs(choice: dict[str, Any]) -> list[dict[int, float]]:
    return [
        {int(name.split(_ID_PREFIX)[1]): logprob for name, logprob in step.items()}
        for step in choice["logprobs"]["top_logprobs"]
    ]
