"""How often the intervals of a mean hold the truth, where that mean rests on rare values."""

import numpy as np
import pandas as pd

import fpa_bayes as fpa

SEEDS = range(100, 160)


def coin(rng, mean):
    return 1.0 * (rng.random(len(mean)) < mean)


def skewed(rng, mean):
    return mean * rng.lognormal(-1.125, 1.5, len(mean))


# The true mean at each position, how a rollout is drawn, and the rollouts at each position.
CASES = {
    "0 or 1, mean .003, 300 rollouts": (np.full(60, 0.003), coin, 5),
    "0 or 1, mean .003, 1,000 rollouts": (np.full(50, 0.003), coin, 20),
    "0 or 1, mean .003, 3,000 rollouts": (np.full(150, 0.003), coin, 20),
    "0 or 1, falling from .5 to .003": (np.repeat([0.5, 0.003], 50), coin, 10),
    "log-normal with a sigma of 1.5": (np.ones(60), skewed, 3),
}


def coverage(truth, draw, samples, seed):
    position = np.tile(np.arange(len(truth)), samples)
    outcome = draw(np.random.default_rng(seed), truth[position])
    data = fpa.load(pd.DataFrame({"position": position, "outcome": outcome}), numeric=True)
    table = fpa.curve_table(fpa.fit(data, chains=2, draws=100))
    return ((table["low"] <= truth) & (truth <= table["high"])).mean()


if __name__ == "__main__":
    for name, case in CASES.items():
        shares = np.array([coverage(*case, seed) for seed in SEEDS])
        print(f"{name}: {shares.mean():.2f}, and under 0.1 in {(shares < 0.1).mean():.0%} of sets")
