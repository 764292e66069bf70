"""transformers on torch: CPU, CUDA or MPS."""

import math
import random
from collections.abc import Collection, Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import batched
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from fpa_bayes.engines.base import (
    CUT_OFF,
    FAILED,
    STOPPED,
    Completion,
    NextTokens,
    Request,
    Requests,
    TokenEngine,
    Tokens,
    ready,
)
from fpa_bayes.engines.local_tokenizer import LocalTokenizer, end_token_ids
from fpa_bayes.engines.torch_batches import (
    Batch,
    batch_type,
    context_length,
    use_grouped_attention,
)
from fpa_bayes.errors import FpaError

_DEFAULT_IN_FLIGHT = 64
# Enough for every token above the least threshold, 0.01.
_TOP_TOKENS = 100
_POSITIONS_A_PASS = 512


@dataclass
class _Row:
    request: Request
    prefix: Tokens
    rng: random.Random
    token_ids: list[int] = field(default_factory=list)
    logprob: float = 0.0
    finished: bool = False

    @property
    def last_token(self) -> int:
        return (self.token_ids or self.prefix)[-1]


class TorchEngine(TokenEngine):
    """Samples straight from the logits, so the model's generation config has no say."""

    tokenizer: LocalTokenizer

    def __init__(self, name: str, network: Any, tokenizer: Any, in_flight: int | None = None):
        self.model = name
        self.tokenizer = LocalTokenizer(tokenizer)
        self.context_length = context_length(network)
        self.dtype = str(network.dtype).removeprefix("torch.")
        self._network = network.eval()
        self.slots = in_flight or _DEFAULT_IN_FLIGHT
        self._ends = end_token_ids(tokenizer.eos_token_id, network.generation_config.eos_token_id)
        use_grouped_attention(network)

    @classmethod
    def load(cls, name: str, options: Mapping[str, Any], in_flight: int | None) -> "TorchEngine":
        """`options` go to `from_pretrained`, except `device`."""
        options = dict(options)
        device = options.pop("device", None) or _best_device()
        options.setdefault("dtype", "float32" if device == "cpu" else "auto")
        source = {k: options[k] for k in ("revision", "trust_remote_code") if k in options}
        try:
            tokenizer = AutoTokenizer.from_pretrained(
                name, clean_up_tokenization_spaces=False, **source
            )
            network: Any = AutoModelForCausalLM.from_pretrained(name, **options)
            if "device_map" not in options:
                network.to(device)
        except (OSError, ValueError, TypeError, RuntimeError, AssertionError) as error:
            raise FpaError(f"transformers could not load {name!r} on {device}: {error}") from error
        return cls(name, network, tokenizer, in_flight)

    def generate(self, requests: Requests) -> Generator[Completion]:
        try:
            yield from self._generate(iter(requests))
        except torch.OutOfMemoryError:
            raise FpaError(
                f"the device ran out of memory with {self.slots} rollouts at once; run the "
                "same command with a lower --in-flight"
            ) from None

    @torch.inference_mode()
    def _generate(self, waiting: Iterator[Request | None]) -> Generator[Completion]:
        batch = batch_type(self._network)(self._network)
        rows: list[_Row] = []
        while rows := self._refilled(rows, waiting, batch):
            logits = batch.step([row.last_token for row in rows])
            for row, token, logprob in zip(rows, *_sample(logits, rows), strict=True):
                if not row.finished:
                    row.token_ids.append(token)
                    row.logprob += logprob
                    if completion := self._completion(row):
                        row.finished = True
                        yield completion

    def _refilled(
        self, rows: list[_Row], waiting: Iterator[Request | None], batch: Batch
    ) -> list[_Row]:
        """The rows of the next step: waiting requests take the places of finished ones."""
        free = [number for number, row in enumerate(rows) if row.finished]
        kept = [number for number, row in enumerate(rows) if not row.finished]
        places = self.slots - len(kept) if len(free) >= batch.refill_share * len(rows) else 0
        joining = [
            _Row(r, self.tokens_of(r), random.Random(r.seed)) for r in ready(waiting, places)
        ]
        if joining and len(joining) == len(free):
            placed = dict(zip(free, joining, strict=True))
            if batch.replace({number: row.prefix for number, row in placed.items()}):
                return [placed.get(number, row) for number, row in enumerate(rows)]
        if joining or batch.is_full() or len(free) >= batch.shrink_share * len(rows):
            rows = [rows[number] for number in kept] + joining
            if rows:
                batch.regroup([(*row.prefix, *row.token_ids) for row in rows], kept)
        return rows

    def _completion(self, row: _Row) -> Completion | None:
        request, ids = row.request, row.token_ids
        if math.isnan(row.logprob):
            return Completion(request, FAILED)
        ended = ids[-1] in self._ends
        # A token is at least a byte, so a new stop string lies within this many.
        reach = max((len(stop.encode()) + 1 for stop in request.stop), default=0)
        tail = self.tokenizer.continuation(row.prefix, ids[-reach:]) if reach else ""
        stopped = ended or any(stop in tail for stop in request.stop)
        if not stopped and len(ids) < request.max_tokens:
            return None
        text = self.tokenizer.continuation(row.prefix, ids[:-1] if ended else ids)
        for stop in request.stop:
            text = text.partition(stop)[0]
        reason = STOPPED if stopped else CUT_OFF
        return Completion(request, reason, text, len(ids), len(row.prefix), ids, row.logprob)

    @torch.inference_mode()
    def next_tokens(
        self, tokens: Tokens, indices: Sequence[int], temperature: float, top_p: float = 1.0
    ) -> list[NextTokens]:
        found = []
        for part in batched(indices, _POSITIONS_A_PASS):
            ids = torch.tensor(tokens[: max(part) + 1], device=self._network.device)
            at = torch.tensor(part, device=ids.device)
            logits = self._network(ids[None, :-1], logits_to_keep=at - 1, use_cache=False).logits[0]
            probs = (logits.float() / temperature).softmax(-1)
            top = probs.topk(min(_TOP_TOKENS, probs.shape[1])).indices
            listed = torch.cat([top, ids[at, None].to(top.device)], dim=1)
            for names, values in zip(
                listed.tolist(), probs.gather(1, listed).tolist(), strict=True
            ):
                found.append(NextTokens(dict(zip(names, values, strict=True))))
        return found

    def end_tokens(self, candidates: Collection[int]) -> set[int]:
        return set(self._ends.intersection(candidates))

    def close(self) -> None:
        del self._network


def _best_device() -> str:
    accelerator = torch.accelerator.current_accelerator()
    return accelerator.type if accelerator and torch.accelerator.is_available() else "cpu"


def _sample(logits: torch.Tensor, rows: Sequence[_Row]) -> tuple[list[int], list[float]]:
    """Invert each row's distribution at its own random number, whoever shares the batch."""
    logits = logits.float()
    temperature = logits.new_tensor([row.request.temperature for row in rows])[:, None]
    probs = (logits / temperature.where(temperature > 0, 1)).softmax(-1)
    cumulative = probs.cumsum(-1)
    uniform = logits.new_tensor([1 - row.rng.random() for row in rows])[:, None]
    tokens = torch.searchsorted(cumulative, uniform * cumulative[:, -1:])
    if any(row.request.temperature == 0 for row in rows):
        tokens = tokens.where(temperature > 0, logits.argmax(-1, keepdim=True))
    tokens = tokens.clamp(max=logits.shape[1] - 1)
    return tokens[:, 0].tolist(), probs.gather(1, tokens)[:, 0].log().tolist()
