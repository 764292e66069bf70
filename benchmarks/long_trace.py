"""The time and memory of `fpa fit` on 16,000 tokens, 600 sentences and 10,000 rollouts.

Every rollout has its whole text, about 24,000 characters on average.
"""

import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from common import in_fresh_process

import fpa_bayes as fpa
from fpa_bayes.data.building import build_dataset

TOKENS, SENTENCES, ROLLOUTS, ANSWERS = 16_000, 600, 10_000, 12


def write_trace(path):
    rng = np.random.default_rng(0)
    words = np.array([f" {chr(97 + k % 26)}{chr(97 + k // 26)}" for k in range(676)], object)
    starts = np.linspace(0, TOKENS, SENTENCES, endpoint=False).astype(int)
    tokens = rng.choice(words, TOKENS)
    tokens[starts[1:] - 1] = "."
    curve = rng.dirichlet(np.full(ANSWERS, 0.3), 6).repeat(SENTENCES // 6, 0)
    row = np.arange(ROLLOUTS) % SENTENCES
    filler, lengths = "".join(rng.choice(words, 4 * TOKENS)), TOKENS - starts[row]
    offsets = 3 * rng.integers(3 * TOKENS, size=ROLLOUTS)
    rollouts = {
        "branch": row,
        "outcome": [str(rng.choice(ANSWERS, p=curve[r])) for r in row],
        "length": lengths,
        "text": [filler[at : at + 3 * size] for at, size in zip(offsets, lengths, strict=True)],
    }
    data = build_dataset(
        pd.DataFrame({"position": starts, "is_base": True}),
        pd.DataFrame(rollouts),
        design="mixture",
        base_tokens=tokens,
        correct_answer="0",
    )
    fpa.save(data, path)


def main():
    with tempfile.TemporaryDirectory() as folder:
        source, fpa_command = Path(folder, "trace.nc"), Path(sys.executable).with_name("fpa")
        in_fresh_process(write_trace, source)
        start, arguments = time.perf_counter(), ["fpa", "fit", source, "--out", Path(folder, "out")]
        _, status, usage = os.wait4(os.posix_spawn(fpa_command, arguments, os.environ), 0)
        assert status == 0
        print(
            f"{time.perf_counter() - start:.0f} s by the clock, "
            f"{usage.ru_utime + usage.ru_stime:.0f} s of CPU, {usage.ru_maxrss / 1e6:.2f} GB"
        )


if __name__ == "__main__":
    main()
