"""`Population`: its intervals on simulated questions, and its cost and error on recorded ones.

python benchmarks/population.py simulated 20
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
from fpa_bayes.models.branching.learning import CENTRED_TILTS
from fpa_bayes.models.branching.prior import DEFAULT_PRIOR
from fpa_bayes.models.population.coefficients import Coefficients
from fpa_bayes.models.population.design import Design

FORMULA, QUESTIONS, SENTENCES = "~ tag + relative_position", 16, 50
# The spread of the true intercept and facts, from one benchmark to another.
TRUE_SD = {"chance": 1.0, "size": 0.3}


def simulated(benchmarks):
    """The model itself draws the questions, on one grid of sentences with 30 rollouts each."""
    position, rng = np.repeat(20 * np.arange(SENTENCES), 30), np.random.default_rng(0)
    grid = fpa.load(
        pd.DataFrame({"position": position, "outcome": np.resize(list("ABC"), len(position))})
    )
    tags = rng.choice(["check", "plan", "sum"], SENTENCES)
    grid = with_facts(grid.drop_dims("rollout"), positions={"tag": tags})
    design, tables = Design.of(FORMULA, [grid]), []
    for seed in range(benchmarks):
        truth = {
            k: design.spread @ rng.normal(0, sd, len(design.names)) for k, sd in TRUE_SD.items()
        }
        never = DEFAULT_PRIOR.returning.model_copy(update={"chance": 0})
        prior = DEFAULT_PRIOR.changed(facts=Coefficients(design=design, **truth), returning=never)
        model = fpa.Branching(CENTRED_TILTS, prior).build(grid)
        drawn = pm.draw(model["branch_counts"], QUESTIONS, random_seed=rng, mode="FAST_COMPILE")
        named = {
            f"q{k}": grid.assign(counts=grid["counts"].copy(data=c)) for k, c in enumerate(drawn)
        }
        fits = fpa.fit(
            xr.DataTree.from_dict(named), fpa.Population(FORMULA), chains=1, draws=300, seed=seed
        )
        tables.append(fpa.coefficients(fits).assign(truth=np.concatenate(list(truth.values()))))
        print(tables[-1].eval("low <= truth <= high").sum(), "of 10 hold", flush=True)
    table = pd.concat(tables).eval("holds = low <= truth <= high").eval("width = high - low")
    table = table.eval("bias = mean - truth").eval("error = abs(bias)")
    print(table.groupby(["effect", "term"])[["bias", "error", "width", "holds"]].mean().round(2))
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
