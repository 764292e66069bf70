"""`Population`: its intervals on simulated questions, and its cost and error on recorded ones.

python benchmarks/population.py simulated 10
python benchmarks/population.py recorded 50
    python benchmarks/population.py separate 50
"""

import resource
import sys
import time

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from common import stores

import fpa_bayes as fpa
from fpa_bayes.data.facts import with_facts
from fpa_bayes.models.population.coefficients import Coefficients
from fpa_bayes.models.population.design import Design

FORMULA, QUESTIONS, SENTENCES = "~ tag + relative_position", 16, 50
TRUTH = {"chance": [-3, -0.8, 1, -0.2, -1], "size": [0, 0.3, -0.3, 0, 0.4]}


def simulated(benchmarks):
    """The model itself draws the questions, on one grid of sentences with 30 rollouts each."""
    position = np.repeat(20 * np.arange(SENTENCES), 30)
    grid = fpa.load(
        pd.DataFrame({"position": position, "outcome": np.resize(list("ABC"), len(position))})
    )
    tags = np.random.default_rng(0).choice(["check", "plan", "sum"], SENTENCES)
    grid = with_facts(grid.drop_dims("rollout"), positions={"tag": tags})
    truth = fpa.Branching(steps=Coefficients(design=Design.of(FORMULA, [grid]), **TRUTH))
    drawn = pm.draw(truth.build(grid)["branch_counts"], benchmarks * QUESTIONS, random_seed=0)
    tables = []
    for seed, counts in enumerate(np.split(drawn, benchmarks)):
        named = {
            f"q{k}": grid.assign(counts=grid["counts"].copy(data=c)) for k, c in enumerate(counts)
        }
        fits = fpa.fit(
            xr.DataTree.from_dict(named), fpa.Population(FORMULA), chains=1, draws=300, seed=seed
        )
        tables.append(fpa.coefficients(fits).assign(truth=TRUTH["chance"] + TRUTH["size"][1:]))
        print(tables[-1].eval("low <= truth <= high").sum(), "of 9 hold", flush=True)
    table = pd.concat(tables).eval("holds = low <= truth <= high").eval("width = high - low")
    print(table.groupby(["effect", "term"])[["truth", "mean", "width", "holds"]].mean().round(2))
    print(f"{table['holds'].mean():.1%} of {len(table)} intervals hold the truth")


def recorded(rows, model):
    halves = {path.name[:6]: fpa.split(fpa.load(path), 5) for path in stores("llama")[:rows]}
    seen, rest = (xr.DataTree.from_dict({q: h[k] for q, h in halves.items()}) for k in (0, 1))
    start = time.process_time()
    fits = fpa.fit(seen, model, jobs=1)
    seconds, peak = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    if isinstance(model, fpa.Population):
        print(fpa.coefficients(fits).round(2), fits["posterior"].attrs, sep="\n")
    print(f"{seconds:.0f} s of CPU, {peak / 1e6:.1f} GB", flush=True)
    print(f"rmse {np.sqrt((fpa.score(fits, rest)['rmse'] ** 2).mean()):.4f}")


if __name__ == "__main__":
    kind, number = sys.argv[1], int(sys.argv[2])
    if kind == "simulated":
        simulated(number)
    else:
        together = fpa.Population("~ entropy + relative_position")
        recorded(number, {"recorded": together, "separate": fpa.Branching()}[kind])
