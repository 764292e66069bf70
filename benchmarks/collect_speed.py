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
from collections.abc import Callable, Generator, Iterable
from contextlib import ExitStack
from typing import Any

from collect_example import MESSAGES

import fpa_bayes as fpa
from fpa_bayes.engines.base import Completion, Engine, Request
from fpa_bayes.engines.choosing import EngineChoice
from fpa_bayes.engines.vllm_contract import sampling_fields


class Recording:
    """An engine that notes its rollouts' requests, and the speed of its last batch of them."""

    def __init__(self, engine: Engine, clock: Callable[[], float]) -> None:
        self._engine, self._clock = engine, clock
        self.rate = 0.0
        self.requests: list[Request] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._engine, name)

    def generate(self, requests: Iterable[Request]) -> Generator[Completion]:
        started, tokens = self._clock(), 0
        for completion in self._engine.generate(requests):
            tokens += len(completion.token_ids)
            if completion.request.temperature:
                self.requests.append(completion.request)
            yield completion
        self.rate = tokens / (self._clock() - started)


def bare_vllm(engine: Any, requests: list[Request]) -> int:
    from vllm import SamplingParams

    outputs = engine.llm.generate(
        [{"prompt_token_ids": list(request.prefix)} for request in requests],
        [SamplingParams(**sampling_fields(request)) for request in requests],
        use_tqdm=False,
    )
    return sum(len(output.outputs[0].token_ids) for output in outputs)


def generate_loop(network: Any, requests: list[Request]) -> int:
    import torch

    torch.manual_seed(0)
    tokens, end = 0, network.generation_config.eos_token_id
    for (prefix, room), count in Counter((r.prefix, r.max_tokens) for r in requests).items():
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


def warm_up(engine: Engine) -> None:
    """vLLM compiles a kernel the first time it sees each kind of request."""
    for temperature, count in ((0.0, 1), (1.0, 2), (1.0, 5)):
        list(engine.generate([Request((1, 2, 3), 3, temperature, seed) for seed in range(count)]))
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

            ours = engine._network
            network = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=ours.dtype)
            network.to(ours.device)
        warm_up(engine)
        for _ in range(arguments.rounds):
            recording: Any = Recording(engine, clock)
            with tempfile.TemporaryDirectory() as folder:
                if arguments.engine == "vllm":
                    engine.llm.reset_prefix_cache()
                started = clock()
                fpa.collect(
                    MESSAGES,
                    choices=["the Titanic", "the Eiffel Tower"],
                    engine=recording,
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
                base_tokens = generate_loop(network, requests)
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
