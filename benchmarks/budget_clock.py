"""How long an adaptive run takes by the clock, beside an even run of the same tokens.

    python benchmarks/budget_clock.py [QUESTIONS [SAMPLES [FIRST [TOP]]]]

Both run against the simulated reasoning model of ../shared/bench/text_server.py, with 256 slots.
The time is the server's, from the first request to the last reply.
"""

import sys
import tempfile
import threading

import numpy as np
from common import STORES

import fpa_bayes as fpa
from fpa_bayes.data.questions import questions

sys.path.append(str(STORES.parents[1] / "bench"))
import text_server

STEP_SECONDS = 0.003


def timed_run(traces, **design):
    """The server's tokens and seconds, and the rmse from its true curves."""
    server = text_server.Server(traces, step=STEP_SECONDS)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with server, tempfile.TemporaryDirectory() as out:
        data = fpa.collect(
            questions=[trace.question() for trace in traces],
            engine="openai",
            server=f"http://127.0.0.1:{server.server_port}/v1",
            in_flight=256,
            chat=False,
            grid="sentence",
            outcome="math",
            out=out,
            **design,
        )
        server.shutdown()
    errors, tokens = [], 0
    for trace, each in zip(traces, questions(data).values(), strict=True):
        mean = fpa.curve_summary(fpa.fit(each, draws=50))["mean"]
        mean = mean.reindex(outcome=[each.attrs["correct_answer"]], fill_value=0).squeeze()
        truth = [trace.accuracy(position) for position in each["position"].values]
        errors.append(2 * float(((mean - truth) ** 2).mean()))
        tokens += int(each["generated_tokens"].sum())
    return tokens, server.stats()["seconds"], np.sqrt(np.mean(errors))


def main(count=1, samples=5, first=0, top=None):
    traces = text_server.read_traces(STORES.parent / "thought-anchors")[first : first + count]
    # Loads the compiled samplers, which is no part of a run's time on a GPU.
    fpa.replay(fpa.datasets.example(), 2000)
    even = timed_run(traces, samples=samples)
    adaptive = timed_run(traces, budget=even[0], top=top)
    for name, (tokens, seconds, rmse) in {"even": even, "adaptive": adaptive}.items():
        print(f"{name}: {tokens:,} tokens, {seconds:.1f} s, rmse {rmse:.4f}")
    print(f"adaptive ÷ even: tokens {adaptive[0] / even[0]:.3f}, time {adaptive[1] / even[1]:.2f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
