"""How often `contrast` finds a difference that is not there, and one that is."""

import numpy as np
import pandas as pd
from common import stores

import fpa_bayes as fpa

SEEDS = 40
FLAT = np.full(150, 0.4)
SHIFTED = FLAT + 0.2 * (np.arange(150) // 50 == 1)


def fitted(share, seed):
    data = fpa.simulate(np.column_stack([share, 1 - share]), samples=5, seed=seed)[0]
    return fpa.fit(data, draws=100)


def excluding(table):
    return (table["low"] > 0) | (table["high"] < 0)


def simulated(seed):
    a, same, shifted = (
        fitted(share, 3 * seed + k) for k, share in enumerate((FLAT, FLAT, SHIFTED))
    )
    null, real = fpa.contrast(a, same), fpa.contrast(a, shifted)
    inside = real.query("outcome == 'A' and 50 <= position < 100")
    parts_at = real.attrs["parts_at"]
    return {
        "same: intervals without 0": excluding(null).mean(),
        "same: said to part": null.attrs["parts_at"] is not None,
        "shift: some interval above 0": (inside["low"] > 0).any(),
        "shift: its intervals above 0": (inside["low"] > 0).mean(),
        "shift: said to part": parts_at is not None,
        "shift: distance from the true place": np.nan if parts_at is None else abs(parts_at - 50),
    }


def recorded(path):
    first, rest = fpa.split(fpa.load(path), 5)
    table = fpa.contrast(*(fpa.fit(data, draws=100) for data in (first, fpa.thin(rest, 5, seed=1))))
    undecided = table[(table["mean_a"] + table["mean_b"]).between(0.1, 1.9)]
    return {
        "recorded: undecided intervals without 0": excluding(undecided).mean(),
        "recorded: said to part": table.attrs["parts_at"] is not None,
    }


if __name__ == "__main__":
    print(pd.DataFrame(map(simulated, range(SEEDS))).mean().round(3))
    print(
        pd.DataFrame(map(recorded, stores("llama")[:10] + stores("deepseek")[:10])).mean().round(3)
    )
