"""The default model on the recorded rollouts that its prior was not fitted to.

These are the odd rows of the release, and the long traces of two problems. The measures are those
of the scorers in ../shared/bench. With an earlier release on the path, it measures that one.
"""

import sys
from argparse import Namespace
from functools import partial

import numpy as np
import pandas as pd
from common import STORES, stores

import fpa_bayes as fpa

sys.path.append(str(STORES.parents[1] / "bench"))
import score
import score_traces

PROBLEMS, SEEDS = (330, 2238), range(3)


def rows(name, model, samples, stride):
    designs = (
        Namespace(model=model, samples=samples, stride=stride, seed=seed, budget_of=None)
        for seed in SEEDS
    )
    return [score.score(stores(name)[1::2], partial(score.run_library, args=d)) for d in designs]


def numbered(table):
    return table.assign(position=table["position"].factorize()[0])


def traces(samples, written):
    folders = [p for n in PROBLEMS for p in STORES.parent.glob(f"thought-anchors/*/*/problem_{n}")]
    for seed in SEEDS:
        read, draws = score_traces.read_traces(folders, seed), []
        for trace in read:
            data = fpa.load(written(score_traces.as_table(trace)))
            curve = fpa.fit(fpa.thin(data, samples, seed=seed), seed=seed)["posterior"]
            drawn = curve["outcome_prob"].sel(outcome="correct").to_numpy()
            draws.append(np.concatenate(drawn))
        yield score_traces.score(read, draws)


def show(title, runs):
    means = pd.DataFrame(runs).filter(["rmse", "coverage", "width", "seconds"]).mean()
    print(f"{title:42}", *(f"{name} {value:.4f}" for name, value in means.items()), flush=True)


if __name__ == "__main__":
    for name in ("llama", "deepseek"):
        for samples, stride in ((5, 1), (20, 1), (20, 4)):
            show(f"{name}, S={samples}, N={stride}", rows(name, "branching", samples, stride))
    for stride in (16, 32):
        for model in ("branching", "pooled"):
            show(f"deepseek, S=20, N={stride}, {model}", rows("deepseek", model, 20, stride))
    show("traces, S=5", traces(5, pd.DataFrame))
    show("traces, S=20", traces(20, pd.DataFrame))
    show("traces, S=5, numbered", traces(5, numbered))
    show("the same without lengths", traces(5, lambda t: numbered(t).drop(columns="length")))
