"""One fit of a question's paths together, against a fit of each alone, on trees with known values.

    python benchmarks/many_paths.py coverage [TREE ...]    with the default model
    python benchmarks/many_paths.py models                 with the others
    python benchmarks/many_paths.py separate_runs          where each path bought its own start
    python benchmarks/many_paths.py checked                with a judge that errs
    python benchmarks/many_paths.py cost                   time and memory, by the number of paths

Alone, a path has as many rollouts at a shared position as at any other. Coverage is of 90%
intervals, where the truth is between .05 and .95. A false fork is one whose stretch has the first
step that a path takes alone, and no true step of half of `min_size`. It is given for each path.
"""

import sys
import time
import tracemalloc
import warnings
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
from response_trees import HELD_OUT, TUNING, Tree

import fpa_bayes as fpa
from fpa_bayes.analysis.curve import Curve
from fpa_bayes.analysis.forks.table import SpanSearch
from fpa_bayes.data.building import build_tree
from fpa_bayes.data.prefixes import shared_positions
from fpa_bayes.data.questions import checked_questions
from fpa_bayes.data.rollouts import rollouts_of, with_rollouts
from fpa_bayes.inference.fitting import FitRequest, fit_prepared
from fpa_bayes.inference.paths import joined, ready_together

TREES = TUNING | HELD_OUT
QUESTIONS = {2: 15, 10: 8}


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
    steps = curve.kind.distance(truth[:-1], truth[1:])
    around = [
        steps[start:end] for _, start, end in SpanSearch(curve).spans() if start < shared <= end
    ]
    row["false forks"] = any(each.max() < curve.min_size / 2 for each in around)
    return row


def compared(settings, paths, samples, rare_only, model="branching"):
    """A row for each path, alone and joined."""
    rows = []
    first = 100 * (100 * paths + 2 * samples + rare_only)
    for seed in range(first, first + QUESTIONS[paths]):
        tree, truths = Tree(seed, **settings).paths(paths, samples, rare_only=rare_only)
        named = ready_together(checked_questions(tree))
        alone, shared = fitted(named, model, seed), shared_positions(named)
        for way, fits in (("alone", alone), ("joined", joined(alone))):
            case = {"paths": paths, "samples": samples, "picked": rare_only, "way": way}
            rows += [case | scores(fit, truths[k], len(shared[k])) for k, fit in fits.items()]
    return pd.DataFrame(rows)


def show(rows, *by):
    table = rows.groupby([*by, "way"]).mean(numeric_only=True)
    table = table.assign(**np.sqrt(table.filter(like="rmse"))).filter(regex=" ")
    print(table.to_string(float_format="{:.3f}".format), flush=True)


def coverage(*names):
    cases, tables = list(product(QUESTIONS, (5, 30), (False, True))), []
    for name in names or TREES:
        tables.append(pd.concat(compared(TREES[name], *case) for case in cases).assign(tree=name))
        show(tables[-1], "tree", "picked")
    rows = pd.concat(tables).query("tree != 'numbers'")
    show(
        rows.assign(held_out=rows["tree"].isin(HELD_OUT)), "held_out", "paths", "samples", "picked"
    )


def models():
    for model in ("pooled", "segments", "raw"):
        rows = pd.concat(compared(TREES["few ways"], 10, 10, rare, model) for rare in (False, True))
        show(rows.assign(model=model), "model")


def separate_runs():
    """Each of ten paths has bought ten rollouts of its own at the start."""
    rows, spreads = [], []
    for seed in range(2 * QUESTIONS[10]):
        tree, truths = Tree(seed, **TREES["drifting"]).paths(10, 10, each_buys=True)
        alone = fitted(named := checked_questions(tree), "branching", seed)
        together = joined(fitted(ready_together(named), "branching", seed))
        for way, fits in (("alone", alone), ("joined", together)):
            rows += [{"way": way} | scores(fit, truths[name], 1) for name, fit in fits.items()]
        spreads.append(np.ptp([Curve.of(fit).mean[0, 0] for fit in alone.values()]))
    show(pd.DataFrame(rows))
    print(f"Alone, a question's highest and lowest start differ by {np.mean(spreads):.2f}")


def checked():
    """A judge misses 30% of the rare outcome and invents it in 5%. One rollout in 12 is checked."""
    rng, named, truths, checks = np.random.default_rng(0), {}, {}, []
    for seed in range(2 * QUESTIONS[10]):
        tree, own = Tree(seed, **TREES["few ways"]).paths(4, 10, rare_only=seed % 2)
        for path, data in checked_questions(tree).items():
            true = rollouts_of(data)
            is_misread = rng.random(len(true)) < np.array([0.3, 0.05])[true.outcome]
            read = with_rollouts(data, replace(true, outcome=true.outcome ^ is_misread))
            truths[name := f"{seed}{path}"] = own[path]
            named[name] = read.assign_attrs(question_id=f"{seed}q")
            columns = {k: read[f"rollout_{k}"].values for k in ("position", "outcome")}
            table = pd.DataFrame(columns | {"truth": data["rollout_outcome"].values})
            checks.append(table[rng.random(len(table)) < 1 / 12].assign(question=name))
    fits = fpa.fit(build_tree(named), checked=pd.concat(checks), chains=1, draws=250, jobs=1)
    shared = shared_positions(named)
    rows = [scores(fits[name], truths[name], len(shared[name])) for name in named]
    show(pd.DataFrame(rows).assign(way="joined"))


def cost():
    for paths in (10, 30, 90):
        tree = Tree(0, **TREES["tokens"] | {"depth": 40}).paths(paths, 10)[0]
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
    {f.__name__: f for f in (coverage, models, separate_runs, checked, cost)}[sys.argv[1]](
        *sys.argv[2:]
    )
