"""How much a sheet from `fpa.check` learns of a judge's errors, beside a random one of its size.

Run: python benchmarks/choosing_checks.py [REPEATS]
"""

import sys
import warnings
from itertools import islice

import numpy as np
import pandas as pd

import fpa_bayes as fpa
from fpa_bayes.outcomes.checking.choosing import in_order

POSITIONS, SAMPLES, GAP = 30, 20, 25
# The behaviour's chance before and after the one fork, and how often the judge misses or invents.
CASES = {
    "common": (0.5, 0.95, 0.3, 0.05),
    "rare": (0.05, 0.2, 0.3, 0.05),
    "committed late": (0.08, 0.95, 0.3, 0.02),
    "nearly always": (0.85, 0.98, 0.1, 0.05),
}


def world(case: str, rng: np.random.Generator) -> tuple[np.ndarray, pd.DataFrame]:
    before, after, misses, invents = CASES[case]
    fork = rng.integers(22, 27) if case == "committed late" else rng.integers(8, 22)
    curve = np.where(np.arange(POSITIONS) < fork, before, after)
    rows = np.repeat(np.arange(POSITIONS), SAMPLES)
    truth = rng.random(len(rows)) < curve[rows]
    read = truth ^ (rng.random(len(rows)) < np.where(truth, misses, invents))
    labels = {"outcome": np.where(read, "yes", "no"), "truth": np.where(truth, "yes", "no")}
    return curve, pd.DataFrame({"position": GAP * rows, **labels})


def trial(case: str, seed: int) -> list[dict[str, object]]:
    curve, rollouts = world(case, rng := np.random.default_rng(seed))
    data, results = fpa.load(rollouts.drop(columns="truth")), []
    orders = {
        "chosen": list(islice(in_order(rollouts.assign(question=""), seed), 150)),
        "random": rng.permutation(len(rollouts)),
    }
    for how, order in orders.items():
        first = rollouts.loc[order[:20]]
        fit = fpa.fit(data, checked=rollouts.loc[order[:150]], seed=seed, draws=100)
        own = fpa.curve_table(fit).query("outcome == 'yes'")
        figures = {
            "errors in 20": (first["truth"] != first["outcome"]).sum(),
            "no miss in 20": not ((first["truth"] == "yes") & (first["outcome"] == "no")).any(),
            "squared error": np.mean((own["mean"] - curve) ** 2),
            "width": np.mean(own["high"] - own["low"]),
            "coverage": np.mean((own["low"] <= curve) & (curve <= own["high"])),
        }
        results.append({"case": case, "how": how, **figures})
    return results


if __name__ == "__main__":
    warnings.simplefilter("ignore", fpa.FpaWarning)
    repeats = int(sys.argv[1]) if sys.argv[1:] else 40
    rows = [row for case in CASES for seed in range(repeats) for row in trial(case, seed)]
    table = pd.DataFrame(rows).groupby(["case", "how"], sort=False).mean()
    print(table.assign(rmse=table.pop("squared error") ** 0.5).round(3).to_string())
