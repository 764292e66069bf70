"""The quick `branching` sampler beside NUTS on its exact form, on short paths."""

import numpy as np
from common import timed

import fpa_bayes as fpa
from fpa_bayes.inference.result import curve_draws, interval


def cases():
    yield "flat, 8 tokens, S=20", fpa.simulate(positions=8, forks=0, seed=3)[0]
    yield "a jump of .4, 8 tokens, S=20", fpa.simulate(positions=8, forks=[3], seed=1)[0]
    sentences = {"positions": [0, 15, 32, 50, 71], "forks": [32], "design": "per-branch", "seed": 2}
    yield "a jump of .4, 5 sentences, S=20", fpa.simulate(**sentences)[0]


def main():
    for name, data in cases():
        quick = curve_draws(fpa.fit(data, draws=1000))
        fit, seconds = timed(fpa.fit, data, sampler="nuts", chains=2, draws=1000)
        exact = curve_draws(fit)
        means = abs(quick.mean(0) - exact.mean(0))
        widths = np.ptp(interval(quick, 0.9), axis=0) / np.ptp(interval(exact, 0.9), axis=0)
        print(
            f"{name}: means differ by {means.mean():.3f}, at most {means.max():.3f}; width ratio "
            f"{np.median(widths):.2f} ({widths.min():.2f} to {widths.max():.2f}). NUTS took "
            f"{seconds:.0f} s: {fpa.diagnostics(fit)['advice'][0]}",
            flush=True,
        )


if __name__ == "__main__":
    main()
