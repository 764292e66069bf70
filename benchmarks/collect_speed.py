"""Tokens a second of a whole `collect`, beside a baseline that generates the same requests.

    python benchmarks/collect_speed.py vllm     # against a bare LLM.generate
    python benchmarks/collect_speed.py torch    # against a loop of generate, one call a branch

Both sides share one loaded model, and take turns. The collector's time includes its base path,
branch probabilities, preflight, extraction and journal; the baseline's has none of those.
"""

import argparse
import json
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Generator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

from collect_example import MESSAGES

import fpa_bayes as fpa
from fpa_bayes.engines.base import Completion, Prompt, Request, Requests, TokenEngine
from fpa_bayes.engines.choosing import EngineChoice
from fpa_bayes.engines.vllm_contract import sampling_fields


class Recording:
    """Notes an engine's rollout requests, and the speed of its last batch of them."""

    def __init__(self, engine: Any, clock: Callable[[], float]) -> None:
        self._generate, self._clock = partial(type(engine).generate, engine), clock
        self.rate = 0.0
        self.requests: list[Request] = []
        engine.generate = self.generate

    def generate(self, requests: Requests) -> Generator[Completion]:
        started, tokens = self._clock(), 0
        for completion in self._generate(requests):
            tokens += completion.length
            if completion.request.temperature:
                self.requests.append(completion.request)
            yield completion
        self.rate = tokens / (self._clock() - started)


def bare_vllm(engine: Any, requests: list[Request]) -> int:
    from vllm import SamplingParams

    outputs = engine.llm.generate(
        [{"prompt_token_ids": list(engine.tokens_of(request))} for request in requests],
        [SamplingParams(**sampling_fields(request)) for request in requests],
        use_tqdm=False,
    )
    return sum(len(output.outputs[0].token_ids) for output in outputs)


def generate_loop(engine: TokenEngine, network: Any, requests: list[Request]) -> int:
    import torch

    torch.manual_seed(0)
    tokens, end = 0, network.generation_config.eos_token_id
    for (prefix, room), count in Counter(
        (engine.tokens_of(r), r.max_tokens) for r in requests
    ).items():
        ids = torch.tensor([prefix], device=network.device)
        rows = network.generate(
            ids,
            attention_mask=torch.ones_like(ids),
            do_sample=True,
            top_k=0,
            max_new_tokens=room,
            num_return_sequences=count,
        )[:, len(prefix) :].tolist()
        tokens += sum(row.index(end) + 1 if end in row else len(row) for row in rows)
    return tokens


def warm_up(engine: TokenEngine) -> None:
    """vLLM compiles a kernel the first time it sees each kind of request."""
    for temperature, count in ((0.0, 1), (1.0, 2), (1.0, 5)):
        request = Request(Prompt("", token_ids=(1, 2, 3)), max_tokens=3, temperature=temperature)
        list(engine.generate(replace(request, seed=seed) for seed in range(count)))
    for indices in ([1], [1, 2, 3]):
        engine.next_tokens((1, 2, 3, 4), indices, 1.0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", choices=["vllm", "torch"])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--options", type=json.loads, default={}, help="the engine's, as JSON")
    parser.add_argument("--samples", type=int, default=20)
    parser.add_argument("--every", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine with no GPU")
    arguments = parser.parse_args()
    clock = time.process_time if arguments.cpu_time else time.perf_counter

    with ExitStack() as resources:
        engine: Any = EngineChoice(arguments.engine, options=arguments.options).start(
            arguments.model, resources
        )
        if arguments.engine == "torch":
            from transformers import AutoModelForCausalLM

            ours = engine.network
            network = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=ours.dtype)
            network.to(ours.device)
        warm_up(engine)
        for _ in range(arguments.rounds):
            recording = Recording(engine, clock)
            with tempfile.TemporaryDirectory() as folder:
                if arguments.engine == "vllm":
                    engine.llm.reset_prefix_cache()
                started = clock()
                fpa.collect(
                    MESSAGES,
                    choices=["the Titanic", "the Eiffel Tower"],
                    engine=engine,
                    rest=False,
                    samples=arguments.samples,
                    every=arguments.every,
                    max_tokens=60,
                    out=folder,
                    check=False,
                    load=False,
                )
                seconds = clock() - started
                tokens = int(fpa.load(folder)["generated_tokens"].sum())
            requests = sorted(recording.requests, key=lambda request: request.tag.key)
            if arguments.engine == "vllm":
                engine.llm.reset_prefix_cache()
            started = clock()
            if arguments.engine == "vllm":
                base_tokens = bare_vllm(engine, requests)
            else:
                base_tokens = generate_loop(engine, network, requests)
            base_rate = base_tokens / (clock() - started)
            print(
                f"{len(requests):,} rollouts. collect: {tokens:,} tokens at "
                f"{tokens / seconds:.1f}/s; baseline: {base_tokens:,} at {base_rate:.1f}/s; "
                f"ratio {tokens / seconds / base_rate:.2f}, and after the preflight "
                f"{recording.rate / base_rate:.2f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
