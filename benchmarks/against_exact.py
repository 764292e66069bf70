"""The quick `branching` sampler beside `pm.sample`, and beside an exact but slow Gibbs sampler.

The exact sampler traces every lineage, and draws each move's class from those that reach it. It
carries a jump from one token to another only rarely, so its own worst positions are noisy.

With the argument `growth`, it times `pm.sample` on longer and longer paths instead. With
`shortcut`, it measures what the shortcut of `lineages.py` costs and saves.
"""

import os
import sys
import time

import numpy as np
import pymc as pm
from arviz_stats.base import array_stats
from common import ROW_39
from numba import njit

import fpa_bayes as fpa
from fpa_bayes.inference.result import curve_draws, interval
from fpa_bayes.models.branching.kernels.chain import concentration, read
from fpa_bayes.models.branching.kernels.likelihoods import choose, log_rising
from fpa_bayes.models.branching.kernels.lineages import (
    SHORTCUT,
    dirichlet,
    novelty,
    redraw,
    room_for,
    trace,
)
from fpa_bayes.models.branching.kernels.regimes import draw_regimes, filter_regimes
from fpa_bayes.models.branching.kernels.symbols import State
from fpa_bayes.models.branching.prior import LOADINGS, VARIANCES
from fpa_bayes.models.priors import Normal

SWEEPS_A_DRAW = 20


def at_medians(chain):
    return concentration(chain.prior, chain.start(np.random.default_rng(0))._replace(z=np.zeros(5)))


@njit(fastmath=True)
def redraw_with_classes(path, alpha, pi, at_end, odds, arrived, classes, values, rng):
    x, score = at_end + arrived[-1], np.empty(len(VARIANCES))
    dirichlet(x, rng)
    for j in range(len(values.after) - 1, -1, -1):
        y = values.after[j] = np.maximum(x, 1e-30)
        for s in range(path.first_move[j], path.first_move[j + 1]):
            for c, d in enumerate(VARIANCES):
                new = novelty(path.prob[s], d, alpha)
                score[c] = -log_rising(1 / d - 1 + new, arrived[s].sum())
                for k in range(len(pi)):
                    shape = (1 / d - 1) * y[k] + new * pi[k]
                    score[c] += log_rising(shape, arrived[s, k]) if arrived[s, k] else 0.0
            classes[s] = choose(odds[s] * np.exp(score - score.max()), rng.random())
            d = VARIANCES[classes[s]]
            values.theta[s] = (1 / d - 1) * y + novelty(path.prob[s], d, alpha) * pi + arrived[s]
            dirichlet(values.theta[s], rng)
            x += path.prob[s] * (values.theta[s] - y)


def exact_draws(data, model, draws, rng):
    """`model` must fix its hyperparameters."""
    chain = model.chain(data)
    path, prior = chain.layout.path, chain.prior
    factors = np.exp(np.tensordot(prior.quantiles[:3, 0], LOADINGS, 1))
    alpha, (values, lineages) = at_medians(chain), room_for(path)
    values.theta[:] = values.after[:] = pi = alpha.pi[0]
    classes, regimes = np.full((2, len(prior.odds)), 3, np.int8)
    state = State(None, None, classes, regimes, factors, np.empty((len(classes), 3)), None, None)
    curves = np.empty((draws + draws // 10, len(chain.layout.node), len(pi)), np.float32)
    for curve in curves:
        for _ in range(SWEEPS_A_DRAW):
            filter_regimes(prior, state)
            draw_regimes(prior, state, rng)
            trace(path, VARIANCES[classes], alpha, values, lineages, 0.0, rng)
            odds = prior.odds * factors[prior.kind, regimes]
            redraw_with_classes(
                path, alpha.total[0], pi, alpha.at_end, odds, lineages.arrived, classes, values, rng
            )
        read(path, chain.layout.curve, values, curve)
    return curves[-draws:]


def shortcut(draws=10_000):
    """Updates 5 and 7 alone, with and without it, at the classes of one of a fit's draws."""
    data = fpa.thin(fpa.load(ROW_39), 20)
    chain, drawn = fpa.Branching().chain(data), fpa.fit(data)["posterior"].isel(chain=0, draw=-1)
    path, d = chain.layout.path, VARIANCES[drawn["step_class"].values]
    alpha, runs = at_medians(chain), []
    for seed, limit in enumerate([0.0, 0.0, SHORTCUT]):
        (values, lineages), rng = room_for(path), np.random.default_rng(seed)
        values.theta[:] = values.after[:] = pi = alpha.pi[0]
        curves = np.empty((draws + 100, len(chain.layout.node), len(pi)), np.float32)
        start = time.process_time()
        for curve in curves:
            for _ in range(SWEEPS_A_DRAW):
                trace(path, d, alpha, values, lineages, limit, rng)
                redraw(path, d, alpha, lineages.arrived, values, rng)
            read(path, chain.layout.curve, values, curve)
        print(f"SHORTCUT = {limit}: {time.process_time() - start:.1f} s of CPU")
        runs.append(curves[100:])
    compare("exact with another seed", runs[1], runs[0])
    compare("the shortcut alone", runs[2], runs[0])


def compare(name, quick, other):
    means = np.quantile(abs(quick.mean(0) - other.mean(0)), [0.5, 0.95, 1])
    ours, theirs = (np.ptp(interval(draws, 0.9), axis=0) for draws in (quick, other))
    widths = np.quantile((ours / theirs)[theirs > 0.01], [0, 0.05, 0.5, 0.95, 1])
    print(f"{name}: means differ by {means.round(4)} (median, 95%, most)")
    print(f"{name}: ratio of widths {widths.round(2)} (least, 5%, median, 95%, most)", flush=True)


def by_pymc(data, draws=1000, seed=0):
    start, model = sum(os.times()[:4]), fpa.Branching().build(data)
    drawn = pm.sample(draws, model=model, random_seed=seed, progressbar=False)
    seconds, sampling = sum(os.times()[:4]) - start, drawn["posterior"].attrs["sampling_time"]
    print(
        f"pm.sample, {data.sizes['position']} positions, {draws} draws a chain: {seconds:.0f} s of "
        f"CPU with compiling, and {sampling:.0f} s of sampling by the clock",
        flush=True,
    )
    return drawn


def growth():
    for positions in (250, 500, 1000, 2000):
        by_pymc(fpa.simulate(positions=positions, outcomes=5)[0])


def main():
    data = fpa.thin(fpa.load(ROW_39), 20)
    fit, drawn = fpa.fit(data), by_pymc(data)
    names = list(fpa.Branching.default_priors)
    for name in ("outcome_prob", *names):
        rhat = array_stats.rhat(drawn["posterior"][name].values, 0, 1)
        print(f"R-hat of {name}: {np.nanmax(rhat):.3f}")
    compare("pm.sample", curve_draws(fit), curve_draws(drawn))
    compare("another seed", curve_draws(fit), curve_draws(fpa.fit(data, seed=1)))
    # An interval's ends are noisy in 1,000 draws. More draws show whether the samplers differ.
    longer = curve_draws(fpa.fit(data, draws=5000)), curve_draws(by_pymc(data, 6000, 1))
    compare("pm.sample, longer runs", *longer)

    fixed = np.array([fit["posterior"][name].median() for name in names])
    model = fpa.Branching({name: Normal(at, 0) for name, at in zip(names, fixed, strict=True)})
    exact = exact_draws(data, model, 1000, np.random.default_rng(0))
    compare("exact, hyperparameters fixed", curve_draws(fpa.fit(data, model)), exact)


if __name__ == "__main__":
    {"": main, "growth": growth, "shortcut": shortcut}["".join(sys.argv[1:])]()
