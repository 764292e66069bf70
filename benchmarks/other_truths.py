"""Coverage of the default model's 90% intervals on random truths that its prior does not expect."""

import warnings

import numpy as np

import fpa_bayes as fpa
from fpa_bayes.inference.result import curve_draws, interval

TRUTHS, SENTENCE_TOKENS = 100, 15


def frequent_jumps(rng, position):
    is_high = position // rng.integers(4, 8) % 2
    return rng.uniform(0.15, 0.4) + rng.uniform(0.25, 0.35) * is_high, rng.uniform(0.03, 0.15)


def rare_outcome(rng, position):
    is_there = (position // rng.integers(15, 35) + rng.integers(2)) % 2
    return rng.uniform(0.015, 0.03) * is_there, rng.uniform(0.2, 0.5)


def first_interval(curve, as_text, samples, seed):
    """Of the first outcome, in a fit of rollouts from this true curve."""
    data = fpa.simulate(
        curve,
        positions=np.arange(len(curve)) * (SENTENCE_TOKENS if as_text else 1),
        samples=samples,
        design="mixture" if as_text else "per-branch",
        seed=seed,
    )[0]
    fit = fpa.fit(data.assign_attrs(has_branch_probs=int(not as_text)), draws=125, seed=seed)
    return interval(curve_draws(fit)[..., 0], 0.9)


def coverage(kind, as_text, samples, seed):
    """Of the outcome that moves, wherever it is possible."""
    rng = np.random.default_rng([seed, 1])
    position = np.arange(rng.integers(80, 150))
    moving, flat = kind(rng, position)
    curve = np.c_[moving, 1 - flat - moving, np.full(len(moving), flat)]
    low, high = first_interval(curve, as_text, samples, seed)
    return ((low <= moving) & (moving <= high))[moving > 0].mean()


def up_and_down(period, start, end, samples, seed):
    """Coverage and width from `start` to `end` of 100 sentences, where the curve is not flat."""
    rng, row = np.random.default_rng([seed, 2]), np.arange(100)
    is_rough = (start <= row) & (row < end)
    share = rng.uniform(0.3, 0.7) + (0.3 * (row // period % 2) - 0.15) * is_rough
    low, high = first_interval(np.c_[share, 1 - share], True, samples, seed)
    return ((low <= share) & (share <= high))[is_rough].mean(), (high - low)[is_rough].mean()


if __name__ == "__main__":
    warnings.simplefilter("ignore", fpa.FpaWarning)
    for shape in ((2, 0, 100), (3, 0, 100), (5, 0, 100), (3, 0, 50), (3, 33, 66)):
        means = [
            np.mean([up_and_down(*shape, samples, seed) for seed in range(TRUTHS)], 0)
            for samples in (5, 20)
        ]
        print("period, start and end", shape, "at S=5, 20:", *np.round(means, 2), flush=True)
    for kind in (frequent_jumps, rare_outcome):
        for as_text in (False, True):
            means = [
                np.mean([coverage(kind, as_text, samples, seed) for seed in range(TRUTHS)])
                for samples in (2, 5, 20)
            ]
            print(
                kind.__name__, "as text" * as_text, "at S=2, 5, 20:", np.round(means, 2), flush=True
            )
