"""The model of a mean, on the lengths of recorded rollouts.

    python benchmarks/numbers_by_length.py llama 5 20

It sees a thinning of each branch's first 100 rollouts, and is scored against the other 100.
The prior was fitted to the even rows, so it takes the odd ones.
"""

import sys
import time

import numpy as np
import pandas as pd
from common import stores

import fpa_bayes as fpa
from fpa_bayes.data.named_outcomes import select_outcome
from fpa_bayes.data.rollouts import rank_within, rollouts_of, with_rollouts


def halves(data):
    rollouts = rollouts_of(data)
    is_early = rank_within(rollouts.row * data.sizes["branch"] + rollouts.slot) < 100
    return (with_rollouts(data, rollouts.take(half)) for half in (is_early, ~is_early))


def scores(path, samples):
    visible, hidden = halves(select_outcome(fpa.load(path), "length"))
    truth = fpa.outcome_curve(hidden)
    for each in samples:
        data, start = fpa.thin(visible, each), time.process_time()
        fit = fpa.fit(data)
        seconds, score = time.process_time() - start, fpa.score(fit, hidden)
        mean = fit["posterior"]["outcome_mean"].mean(["chain", "draw"])
        # Both errors hold the reference's noise, and `score` has taken it out of ours.
        worse = ((fpa.outcome_curve(data) - truth) ** 2 - (mean - truth) ** 2).mean().item()
        verdicts = fpa.diagnostics(fit).set_index("name")["verdict"]
        yield {
            "samples": each,
            "ours": score["rmse"] ** 2,
            "plain": score["rmse"] ** 2 + worse,
            "coverage": score["coverage"],
            "checks_pass": (verdicts[["convergence", "predictive fit"]] == "pass").all(),
            "cpu_seconds": seconds,
        }


if __name__ == "__main__":
    samples = list(map(int, sys.argv[2:]))
    rows = [row for path in stores(sys.argv[1])[1::2] for row in scores(path, samples)]
    table = pd.DataFrame(rows).groupby("samples").mean()
    table[["ours", "plain"]] = np.sqrt(table[["ours", "plain"]])
    print(table.assign(ratio=table["ours"] / table["plain"]).round(3))
