"""vLLM in this process."""

import sys
from collections.abc import Collection, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from typing import Any

from vllm import LLM, SamplingParams
from vllm.exceptions import VLLMValidationError
from vllm.sampling_params import RequestOutputKind

from fpa_bayes.engines.base import (
    FAILED,
    Completion,
    NextTokens,
    Prompt,
    Request,
    Requests,
    TokenEngine,
    Tokens,
    ready,
)
from fpa_bayes.engines.local_tokenizer import LocalTokenizer, end_token_ids
from fpa_bayes.engines.vllm_contract import (
    TOP_TOKENS,
    after_temperature,
    finish_reason,
    sampling_fields,
)
from fpa_bayes.errors import FpaError

_DEFAULTS = {"generation_config": "vllm", "disable_log_stats": True}
# In this mode log-probabilities are after temperature, so branch probabilities are exact.
_REQUIRED = {"logprobs_mode": "processed_logprobs"}

type _Submission = tuple[Request, Mapping[str, Any]]


@contextmanager
def _numba_unseen() -> Iterator[None]:
    """On a CPU, vLLM starts by scanning every loaded module, and trips over one of numba's."""
    name = "llvmlite.binding.ffi"
    module = sys.modules.pop(name, None)
    try:
        yield
    finally:
        if module:
            sys.modules[name] = module


class VllmEngine(TokenEngine):
    """Steps vLLM's own engine, since `LLM.generate` returns nothing until all has finished."""

    def __init__(self, name: str, llm: Any, in_flight: int | None = None) -> None:
        self.model, self.llm = name, llm
        config = llm.llm_engine.vllm_config
        self.context_length = config.model_config.max_model_len
        self.dtype = str(config.model_config.dtype).removeprefix("torch.")
        self.tokenizer = LocalTokenizer(llm.get_tokenizer())
        # Twice what can run at once, so that a request is always waiting.
        capacity = config.scheduler_config.max_num_seqs * config.parallel_config.data_parallel_size
        self.slots = in_flight or 2 * capacity
        self._ends = end_token_ids(
            llm.get_tokenizer().eos_token_id,
            config.model_config.try_get_generation_config().get("eos_token_id"),
        )
        self._names = map("fpa-{}".format, count())

    @classmethod
    def load(cls, name: str, options: Mapping[str, Any], in_flight: int | None) -> "VllmEngine":
        """`options` go to `vllm.LLM`: tensor_parallel_size, max_model_len and so on."""
        try:
            with _numba_unseen():
                llm = LLM(model=name, **{**_DEFAULTS, **options, **_REQUIRED})
        except (OSError, ValueError, TypeError, RuntimeError, VLLMValidationError) as error:
            raise FpaError(f"vLLM could not load {name!r}: {error}") from error
        return cls(name, llm, in_flight)

    def generate(self, requests: Requests) -> Generator[Completion]:
        for request, result in self._run(each and (each, {"logprobs": 0}) for each in requests):
            [output] = result.outputs
            reason = finish_reason(output.finish_reason)
            if reason == FAILED:
                yield Completion(request, FAILED)
            else:
                ids, read = list(output.token_ids), len(result.prompt_token_ids)
                logprob = output.cumulative_logprob
                yield Completion(request, reason, output.text, len(ids), read, ids, logprob)

    def next_tokens(
        self, tokens: Tokens, indices: Sequence[int], temperature: float, top_p: float = 1.0
    ) -> list[NextTokens]:
        logprobs: dict[int, dict[int, float]] = {index: {} for index in indices}

        def look_up(asks: Iterable[tuple[int, dict[str, Any]]]) -> None:
            first = Request(Prompt(""), max_tokens=1, temperature=temperature, top_p=top_p)
            submissions = ((replace(first, prefix_ids=tokens[:i], tag=i), ask) for i, ask in asks)
            for request, result in self._run(submissions):
                [output] = result.outputs
                if not output.logprobs:
                    raise FpaError("vLLM failed to give a position's probabilities; see its log")
                logprobs[request.tag] |= {k: v.logprob for k, v in output.logprobs[0].items()}

        look_up((index, {"logprobs": TOP_TOKENS}) for index in indices)
        unlisted = [index for index in indices if tokens[index] not in logprobs[index]]
        look_up((i, {"logprobs": 1, "logprob_token_ids": [tokens[i]]}) for i in unlisted)
        return [after_temperature(logprobs[index], 1.0) for index in indices]

    def end_tokens(self, candidates: Collection[int]) -> set[int]:
        return set(self._ends.intersection(candidates))

    def close(self) -> None:
        self.llm.llm_engine.engine_core.shutdown()
        del self.llm

    def _run(self, submissions: Iterable[_Submission | None]) -> Generator[tuple[Request, Any]]:
        engine, waiting = self.llm.llm_engine, iter(submissions)
        running: dict[str, Request] = {}
        try:
            while True:
                for request, fields in ready(waiting, self.slots - len(running)):
                    running[self._submit(request, fields)] = request
                if not running:
                    return
                for output in engine.step():
                    if output.finished and output.request_id in running:
                        yield running.pop(output.request_id), output
        finally:
            if running:
                engine.abort_request(list(running))

    def _submit(self, request: Request, fields: Mapping[str, Any]) -> str:
        name, engine = next(self._names), self.llm.llm_engine
        try:
            params = SamplingParams(
                **sampling_fields(request), **fields, output_kind=RequestOutputKind.FINAL_ONLY
            )
            [prompt] = engine.renderer.render_cmpl(
                [{"prompt_token_ids": list(self.tokens_of(request))}]
            )
            engine.add_request(name, prompt, params)
        except (VLLMValidationError, ValueError) as error:
            raise FpaError(f"vLLM refused a request: {error}") from error
        return name
