"""A run against a simulated text-only API that fails now and then, with a kill on the way.

    python benchmarks/collect_as_text.py ../shared --samples 5

It prints how many of `importance`'s 90% intervals hold the server's true step.
"""

import argparse
import json
import runpy
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np

import fpa_bayes as fpa


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path)
    parser.add_argument("--samples", type=int, default=5)
    parser.add_argument("--every", type=int, default=1, help="take every N-th trace")
    parser.add_argument("--out", type=Path, help="keep the run here")
    given = parser.parse_args()
    simulated = runpy.run_path(str(given.shared / "bench/text_server.py"))
    traces = simulated["read_traces"](given.shared / "data/thought-anchors")[:: given.every]
    server = simulated["Server"](traces, step=0.0001, faults=0.05)
    server.handle_error = lambda *_: None
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with tempfile.TemporaryDirectory() as scratch:
        questions, out = Path(scratch, "questions.jsonl"), given.out or Path(scratch, "run")
        questions.write_text("".join(json.dumps(trace.question()) + "\n" for trace in traces))
        command = [
            *(sys.executable, "-c", "from fpa_bayes.cli.app import main; main()", "collect"),
            *("--engine", "openai", "--plain", "--grid", "sentence", "--outcome", "math"),
            *("--server", f"http://127.0.0.1:{server.server_port}/v1", "--out", str(out)),
            *("--questions", str(questions), "--samples", str(given.samples)),
        ]
        with subprocess.Popen(command) as first:
            while len(server.replies) < 1000 and first.poll() is None:
                time.sleep(0.1)
            first.kill()
        subprocess.run(command, check=True)
        tree = fpa.load(out)
    rollouts = sum(each.sizes["rollout"] for each in tree.children.values())
    print(f"{rollouts:,} rollouts, from {len(server.replies):,} replies")
    table, held, moves = fpa.importance(fpa.fit(tree, jobs=1)), [], []
    for trace in traces:
        rows = table[table["question"] == trace.name]
        truth = np.diff([trace.accuracy(at) for at in [*rows["position"], len(trace.response)]])
        held += ((rows["low"] <= truth) & (truth <= rows["high"])).tolist()
        moves += (np.abs(truth) > 1e-9).tolist()
    print(
        f"The intervals hold the true step at {np.mean(held):.1%} of {len(held):,} sentences, and "
        f"at {np.mean(held, where=moves):.1%} of the {sum(moves):,} where it is not 0."
    )


if __name__ == "__main__":
    main()
