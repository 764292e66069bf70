"""What the engines themselves cost on long prefixes.

    python benchmarks/engine_overhead.py server   # 256 requests in flight, 20,000-token prefixes
    python benchmarks/engine_overhead.py torch    # a shared prefix, against a copy for each row
    python benchmarks/engine_overhead.py rounding # half precision against float32

The server is a stub in another process, which answers a request after about `--seconds`, and notes
how many of its slots are in use whenever it has answered one.
"""

import argparse
import asyncio
import json
import multiprocessing
import random
import re
import resource
import socket
import sys
import time
from contextlib import ExitStack
from typing import Any

from fpa_bayes.engines.base import Prompt, Request
from fpa_bayes.engines.choosing import EngineChoice

SLOTS, PREFIX, ROLLOUT = 256, 20_000, 1000


def stub(listener: socket.socket, seconds: float, busy: Any) -> None:
    """`busy` counts the requests under way, its sum over the replies, and the replies."""
    rng = random.Random(0)
    ids = list(range(1000, 1000 + ROLLOUT))
    steps = {"token_logprobs": [-0.5] * ROLLOUT, "tokens": [f"token_id:{i}" for i in ids]}
    choice = {
        "text": "word" * ROLLOUT,
        "finish_reason": "stop",
        "token_ids": ids,
        "logprobs": steps,
    }
    card = {"id": "stub", "owned_by": "vllm", "max_model_len": 2 * PREFIX}
    body = json.dumps({"choices": [choice], "data": [card]}).encode()

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while head := await reader.readuntil(b"\r\n\r\n"):
                if length := re.search(rb"content-length: (\d+)", head.lower()):
                    await reader.readexactly(int(length[1]))
                    busy[0] += 1
                    await asyncio.sleep(seconds * rng.uniform(0.5, 1.5))
                    busy[:] = busy[0] - 1, busy[1] + busy[0], busy[2] + 1
                writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
        except asyncio.IncompleteReadError:
            writer.close()

    async def run() -> None:
        await (await asyncio.start_server(serve, sock=listener, backlog=1024)).serve_forever()

    asyncio.run(run())


def server(seconds: float, periods: int) -> None:
    listener = socket.create_server(("127.0.0.1", 0))
    busy = multiprocessing.Array("q", 3)
    multiprocessing.Process(target=stub, args=(listener, seconds, busy), daemon=True).start()
    url, count = f"http://127.0.0.1:{listener.getsockname()[1]}", periods * SLOTS
    prompt = Prompt("word" * PREFIX, token_ids=tuple(range(1000, 1000 + PREFIX)))
    for name in (None, "openai"):
        with ExitStack() as resources:
            engine = EngineChoice(name, (url,)).start("stub", resources)
            requests = (
                Request(prompt, "", (), max_tokens=ROLLOUT, temperature=1, seed=seed)
                for seed in range(count)
            )
            cpu, busy[:] = time.process_time(), (0, 0, 0)
            for finished, _ in enumerate(engine.generate(requests)):
                if finished == count - SLOTS:
                    full = busy[1] / busy[2] / SLOTS
            cpu = time.process_time() - cpu
        print(
            f"{type(engine).__name__}: {1000 * cpu / count:.1f} ms of CPU a request; "
            f"{full:.3f} of the slots in use while requests were waiting"
        )


def on_torch(model: str, prefix: int, is_shared: bool) -> None:
    from fpa_bayes.engines import torch_batches

    if not is_shared:
        torch_batches.SHARED_BLOCK = sys.maxsize
    with ExitStack() as resources:
        engine = EngineChoice("torch", in_flight=32).start(model, resources)
        trace = tuple(100 + 7 * at % 5000 for at in range(prefix))
        requests = [
            Request.of_tokens(trace[: prefix - 9 * n], max_tokens=8, temperature=1, seed=n)
            for n in range(32)
        ]
        cpu = time.process_time()
        tokens = sum(done.length for done in engine.generate(requests))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        kind = "shared" if is_shared else "copied"
        print(f"{kind}: {tokens} tokens in {time.process_time() - cpu:.0f} s, peak {peak:.1f} GB")


def rounding(model: str) -> None:
    """How far half precision moves probabilities from those of float32."""
    question = [{"role": "user", "content": "Tell me about the Eiffel Tower."}]
    tokens: tuple[int, ...] = ()
    for dtype in ("float32", "bfloat16", "float16"):
        with ExitStack() as resources:
            engine: Any = EngineChoice("torch", options={"dtype": dtype}).start(model, resources)
            prompt = engine.prompt(question)
            if not tokens:
                [done] = engine.generate([Request(prompt, max_tokens=80, temperature=1)])
                tokens = (*prompt.token_ids, *done.token_ids)
            found = engine.next_tokens(tokens, range(len(prompt.token_ids), len(tokens)), 1.0)
        if dtype == "float32":
            exact = found
        gap = max(
            abs(prob - other.probs.get(token, 0))
            for one, other in zip(exact, found, strict=True)
            for token, prob in one.probs.items()
        )
        print(
            f"{dtype}: off by up to {gap:.4f} at {len(found)} tokens; {found[0].error} is recorded"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", choices=["server", "torch", "rounding"])
    parser.add_argument("--seconds", type=float, default=12.8, help="20,000 tokens a second in all")
    parser.add_argument("--periods", type=int, default=4)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--prefix", type=int, default=1500)
    arguments = parser.parse_args()
    if arguments.engine == "server":
        server(arguments.seconds, arguments.periods)
    elif arguments.engine == "rounding":
        rounding(arguments.model)
    else:
        # The peak only grows, so the smaller goes first.
        for is_shared in (True, False):
            on_torch(arguments.model, arguments.prefix, is_shared)


if __name__ == "__main__":
    main()
