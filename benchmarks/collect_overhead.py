"""The collector's own speed and memory, against an engine that takes no time.

    python benchmarks/collect_overhead.py [ROLLOUTS] [TOKENS_A_ROLLOUT]

Every rollout has its own text, and is seeded, extracted and journalled as in a real run. The
baseline only writes the same text to a file, a line of JSON at a time.
"""

import json
import resource
import sys
import tempfile
import time
from collections.abc import Collection, Generator, Iterable, Sequence
from pathlib import Path

import fpa_bayes as fpa
from fpa_bayes.engines.base import (
    STOPPED,
    Completion,
    Messages,
    NextTokens,
    Request,
    Tokens,
)

POSITIONS = 250
SENTENCE = " Option B fits the rate, but if we double it then the drag is not the same."
TOKENS_A_SENTENCE = 18


class Characters:
    def encode(self, text: str, *, special_tokens: bool = False) -> Tokens:
        return tuple(map(ord, text))

    def encode_chat(self, messages: Messages) -> Tokens:
        return self.encode(messages[-1]["content"])

    def decode(self, sequences: Sequence[Sequence[int]]) -> list[str]:
        return ["".join(map(chr, ids)) for ids in sequences]


class InstantEngine:
    model, context_length, tokenizer = "instant", 100_000, Characters()

    def __init__(self, length: int, report_every: int) -> None:
        self._ids = [32] * length
        self._reasoning = SENTENCE * max(length // TOKENS_A_SENTENCE - 1, 0)
        self._report_every, self._count = report_every, 0

    def text(self, seed: int) -> str:
        return f"{self._reasoning} That makes {seed}. So the answer is ({'ABCD'[seed % 4]})."

    def generate(self, requests: Iterable[Request]) -> Generator[Completion]:
        for request in requests:
            self._count += 1
            if self._count % self._report_every == 0:
                megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
                print(f"{self._count:>9,} rollouts: peak memory {megabytes:.0f} MB", flush=True)
            yield Completion(request, STOPPED, self._ids, self.text(request.seed), -1.0)

    def next_tokens(
        self, tokens: Tokens, indices: Sequence[int], temperature: float
    ) -> list[NextTokens]:
        return [NextTokens({tokens[index]: 0.6, ord("~"): 0.4}) for index in indices]

    def end_tokens(self, candidates: Collection[int]) -> set[int]:
        return set()

    def close(self) -> None:
        pass


def main(rollouts: int = 1_000_000, length: int = 200) -> None:
    engine = InstantEngine(length, rollouts // 10)
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        fpa.collect(
            "Which?",
            choices=["north", "east", "south", "west"],
            base_path=(SENTENCE * POSITIONS)[:POSITIONS],
            samples=rollouts // (2 * POSITIONS),
            engine=engine,
            out=folder,
            load=False,
        )
        seconds = time.perf_counter() - started
    with tempfile.TemporaryDirectory() as folder, Path(folder, "lines").open("wb", 0) as file:
        started = time.perf_counter()
        for seed in range(rollouts):
            file.write(json.dumps({"text": engine.text(seed)}).encode() + b"\n")
        floor = time.perf_counter() - started
    for name, spent in (("collect", seconds), ("writing alone", floor)):
        print(
            f"{name}: {rollouts / spent:,.0f} rollouts/s, {rollouts * length / spent:,.0f} tokens/s"
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
