"""One fit of a question's paths together, against a fit of each alone, on trees with known values.

    python benchmarks/many_paths.py coverage [TREE ...]    with the default model
    python benchmarks/many_paths.py models                 with the others
    python benchmarks/many_paths.py cost                   time and memory, by the number of paths

Alone, a path has as many rollouts at a shared position as at any other. Coverage is of 90%
intervals, where the truth is between .05 and .95. A false fork is one that is found at the first
step that a path takes alone, where the true step is under half of `min_size`.
"""

import sys
import time
import tracemalloc
import warnings

import numpy as np
import pandas as pd
from response_trees import HELD_OUT, TUNING, Tree

from fpa_bayes.analysis.curve import Curve
from fpa_bayes.data.prefixes import shared_positions
from fpa_bayes.data.questions import checked_questions
from fpa_bayes.inference.fitting import FitRequest, fit_prepared
from fpa_bayes.inference.paths import joined, ready_together

TREES = TUNING | HELD_OUT
QUESTIONS = {2: 40, 10: 16}


def fitted(named, model, seed):
    return named.map(lambda data: fit_prepared(data, model, FitRequest(seed, chains=1, draws=250)))


def scores(fit, truth, shared):
    """Rows for the `shared` first positions, the others, and the step between them."""
    curve = Curve.of(fit)
    is_undecided = (truth > 0.05) & (truth < 0.95) | (truth.shape[1] == 1)
    is_held = (curve.bounds[0] <= truth) & (truth <= curve.bounds[1])
    row = {}
    for part, rows in (("shared", slice(shared)), ("along", slice(shared, None))):
        if is_undecided[rows].any():
            row[f"{part} coverage"] = is_held[rows][is_undecided[rows]].mean()
            row[f"{part} rmse"] = np.mean((curve.mean - truth)[rows] ** 2)
            row[f"{part} width"] = np.ptp(curve.bounds, axis=0)[rows].mean()
    if shared < len(truth):
        step = np.abs(curve.kind.change(truth[shared - 1], truth[shared])).sum() / 2
        chance = curve.jumps[:, shared - 1].mean()
        row["step brier"] = (chance - (step > curve.min_size)) ** 2
        if step < curve.min_size / 2:
            row["false forks"] = chance >= curve.min_probability
    return row


def compared(settings, paths, samples, rare_only, model="branching"):
    rows = []
    for seed in range(QUESTIONS[paths]):
        tree, truths = Tree(seed, **settings).paths(paths, samples, rare_only=rare_only)
        named = ready_together(checked_questions(tree))
        alone, shared = fitted(named, model, seed), shared_positions(named)
        for way, fits in (("alone", alone), ("joined", joined(alone))):
            rows += [
                {"way": way} | scores(fit, truths[name], len(shared[name]))
                for name, fit in fits.items()
            ]
    table = pd.DataFrame(rows).set_index("way").astype(float).groupby("way").mean()
    return table.assign(**np.sqrt(table.filter(like="rmse")))


def show(tables, names):
    print(pd.concat(tables, names=names).to_string(float_format="{:.3f}".format), flush=True)


def coverage(*names):
    for name in names or TREES:
        cases = [(n, s, rare) for n in QUESTIONS for s in (5, 30) for rare in (False, True)]
        tables = {(name, *case): compared(TREES[name], *case) for case in cases}
        show(tables, ["tree", "paths", "samples", "picked"])


def models():
    cases = [(model, rare) for model in ("pooled", "segments", "raw") for rare in (False, True)]
    tables = {(m, rare): compared(TREES["flat start"], 10, 10, rare, m) for m, rare in cases}
    show(tables, ["model", "picked"])


def cost():
    for paths in (10, 20, 40, 80):
        tree = Tree(0, **TREES["tokens"] | {"depth": 100}).paths(paths, 10)[0]
        start = time.process_time()
        named = ready_together(checked_questions(tree))
        pooled = time.process_time()
        fits = named.map(lambda data: fit_prepared(data, "branching", FitRequest()))
        alone = time.process_time()
        joined(fits)
        done = time.process_time()
        tracemalloc.start()
        joined(fits)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(
            f"{paths} paths: pooling {pooled - start:.2f} s, fitting {alone - pooled:.1f} s and "
            f"{sum(fit.nbytes for fit in fits.values()) / 1e6:.0f} MB, "
            f"joining {done - alone:.2f} s and {peak / 1e6:.0f} MB"
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    {"coverage": coverage, "models": models, "cost": cost}[sys.argv[1]](*sys.argv[2:])
