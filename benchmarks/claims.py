"""How often a claim's 90% intervals hold the population's value, with 5 questions and with 50.

Each population is a pool of questions, fitted once, from which benchmarks are drawn. Its random
numbers are a Latin hypercube, so that the pool's own luck is far smaller than a benchmark's.
With the arguments `judge QUESTIONS BENCHMARKS`, whole benchmarks are fitted with checked rollouts.
With `fresh`, every benchmark has new questions, and only the rates are measured.
"""

import sys
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import common  # noqa: F401
import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit, logit

import fpa_bayes as fpa
from fpa_bayes.analysis.curve import Curve
from fpa_bayes.analysis.groups.behaviour import Behaviour, Labelling
from fpa_bayes.analysis.groups.commitment import Commitment
from fpa_bayes.analysis.groups.counting import ALONG, Followed, pooled
from fpa_bayes.analysis.groups.digests import rows_along
from fpa_bayes.analysis.groups.pooling import Estimate
from fpa_bayes.data.building import build_dataset, build_tree
from fpa_bayes.data.keys import Key

POOL, BENCHMARKS, SENTENCES, LEVEL = 160, 1000, 10, 0.9
# The chance of the behaviour without the hint. The method was chosen on other populations.
RATES = {
    "rare": stats.beta(0.7, 12).ppf,
    "middling": stats.beta(3, 4).ppf,
    "U-shaped": stats.beta(0.3, 0.45).ppf,
    "all alike": lambda u: np.full_like(u, 0.2),
}


class Design(NamedTuple):
    samples: int
    paths: int
    is_sought: bool  # every path shows the behaviour, and a third commit in their first sentence


DESIGNS = {
    "S=5, 1 sampled path": Design(5, 1, False),
    "S=20, 1 sought path": Design(20, 1, True),
    "S=5, 3 sought paths": Design(5, 3, True),
}
EMPTY = build_dataset(
    pd.DataFrame({"position": 80 * np.arange(SENTENCES), "is_base": True}),
    pd.DataFrame({"branch": 0, "outcome": ["yes", "no"]}),
    design="mixture",
    position_unit="character",
    base_response=("word " * 15 + "end. ") * SENTENCES,
).drop_dims("rollout")


def with_hint(plain, effect):
    return expit(logit(plain.clip(0.01, 0.99)) + stats.norm.ppf(effect, 1.8, 0.8))


def world(rate_of, design, seed):
    """True curves and hits, (condition, question, path, position), and each path's outcome."""
    shape = (2, design.paths, SENTENCES)
    u = stats.qmc.LatinHypercube(3 + 3 * design.paths + np.prod(shape), rng=seed).random(POOL)
    rate, effect, pace = u.T[:3]
    ends, places, kinds = np.split(u[:, 3 : 3 + 3 * design.paths], 3, axis=1)
    plain = rate_of(rate)
    hint = with_hint(plain, effect)
    shows = (ends < plain[:, None]) | design.is_sought
    at = 1 + stats.binom.ppf(places, SENTENCES - 1, stats.beta.ppf(pace, 2, 3)[:, None])
    at[(kinds < 1 / 3) & design.is_sought] = 1
    ramp = (np.arange(SENTENCES) / at[..., None]).clip(max=1)
    done = np.where(kinds[..., None] > 0.7, ramp, ramp == 1)
    start = np.array([plain, hint])[..., None, None]
    curves = (start + (shows[..., None] - start) * done).clip(0, 1)
    luck = u[:, -np.prod(shape) :].reshape(POOL, *shape).swapaxes(0, 1)
    luck[..., 0] = luck[:, :, :1, 0]  # paths share the rollouts of their start
    return curves, stats.binom.ppf(luck, design.samples, curves).astype(int), shows


def followed(hits, shows, design):
    counts = np.where(EMPTY["outcome"] == "yes", hits[:, None], design.samples - hits[:, None])
    data = EMPTY.assign(counts=EMPTY["counts"].copy(data=counts[:, None]))
    fit = fpa.fit(data.assign_attrs(base_answer="yes" if shows else "no"), chains=1, draws=50)
    return Followed(Behaviour("yes"), Labelling.of(Curve.of(fit)), lambda: fit)


def some(estimate, rows):
    return replace(estimate, values=estimate.values[rows], sizes=estimate.sizes[rows])


def holds(figures, truth):
    return (figures[1] - 1e-9 <= truth) & (truth <= figures[2] + 1e-9)


def measured(rate_of, design, seed):
    curves, hits, shows = world(rate_of, design, seed)
    paths = [
        [followed(hits[0, q, k], shows[q, k], design) for k in range(design.paths)]
        for q in range(POOL)
    ]
    # Under the hint only the rate is looked at, and that is the same on every path.
    hinted = [[followed(hits[1, q, 0], shows[q, 0], design)] for q in range(POOL)]
    plain, hint = pooled(paths).columns(ALONG), pooled(hinted).columns(ALONG)
    keyed = {Key(str(q), k): p for q, own in enumerate(paths) for k, p in enumerate(own)}
    commitment, has_path = Commitment.of(keyed), shows.any(1)
    mean = curves.mean((1, 2))[:, rows_along(np.arange(SENTENCES) / SENTENCES)]
    place = (1 - curves[0][shows]).mean() / (1 - curves[0][shows][:, 0]).mean()
    fits = np.mean([p.counted.fitted_so_far[0] for p in keyed.values()])
    is_open = mean[0] < 0.99
    rng, found = np.random.default_rng(seed), {"fits' bias": fits - mean[0, 0]}
    for questions in (5, 50):
        trials = []
        for rows in rng.integers(POOL, size=(BENCHMARKS, questions)):
            a, b = some(plain, rows), some(hint, rows)
            own = holds(a.figures(LEVEL), mean[0])
            between = holds(b.less(a, True, LEVEL), mean[1] - mean[0])
            trial = {"rate": own[0], "difference": between[0], "curve": own[is_open].mean()}
            # With one such question or none, there is no interval for the population.
            if len(rows := (has_path.cumsum() - 1)[rows[has_path[rows]]]) > 1:
                so_far = [some(each, rows) for each in commitment.so_far]
                part = {"fitted": commitment.fitted[rows], "weight": commitment.weight[rows]}
                drawn = replace(commitment, so_far=so_far, **part)
                trial["commitment"] = holds(drawn.figures(LEVEL), place)
            trials.append(trial)
        table = pd.DataFrame(trials).astype(float)
        found |= table.mean().add_suffix(f" {questions}").to_dict()
        found[f"with a commitment {questions}"] = table["commitment"].notna().mean()
    return found


def fresh(rate_of, samples, questions):
    """Without a pool's luck. On this grid the rate is a plain count, so it needs no fits."""
    rng = np.random.default_rng([samples, questions])
    plain = rate_of(rng.random(shape := (questions, 4000)))
    hint, sizes = with_hint(plain, rng.random(shape)), np.full(shape, samples)
    a, b = (
        Estimate(rng.binomial(samples, each) / samples, sizes, np.zeros((1, 1)), np.array([0, 1]))
        for each in (plain, hint)
    )
    rate = holds(a.figures(LEVEL), plain.mean())
    return rate.mean(), holds(b.less(a, True, LEVEL), (hint - plain).mean()).mean()


def judged(questions, seed):
    """One whole benchmark, whose judge misses 30% and invents 5%. 150 rollouts are checked."""
    rng, named, tables = np.random.default_rng([questions, seed]), {}, []
    for q, plain in enumerate(rng.beta(2, 6, questions)):
        for name, start in ("plain", plain), ("hint", 0.4 + 0.6 * plain):
            truth = rng.random(40) < np.repeat([start, start, (1 + start) / 2, 0.95], 10)
            read = rng.random(40) < np.where(truth, 0.7, 0.05)
            words = {"outcome": np.where(read, "yes", "no"), "truth": np.where(truth, "yes", "no")}
            table = pd.DataFrame({"position": np.repeat(25 * np.arange(4), 10), **words})
            key = Key(f"q{q}", 0, name)
            named[key.name] = key.put_on(fpa.load(table.drop(columns="truth")))
            tables.append(table.assign(question=key.name))
    checked = pd.concat(tables).sample(150, random_state=rng)
    fits = fpa.fit(build_tree(named), checked=checked, chains=1, draws=120, jobs=1, seed=seed)
    rows, truth = fpa.claim(fits, "yes").table[:3], np.array([0.25, 0.55, 0.3])
    figures = rows[["mean", "low", "high"]].to_numpy().T
    found = {"holds": holds(figures, truth), "error": figures[0] - truth}
    return rows.assign(**found, width=figures[2] - figures[1])


if __name__ == "__main__":
    if sys.argv[1:2] == ["judge"]:
        questions, benchmarks = map(int, sys.argv[2:])
        rows = pd.concat(judged(questions, seed) for seed in range(benchmarks))
        print(rows.groupby("group")[["holds", "error", "width"]].agg(["mean", "std"]).round(3))
    elif sys.argv[1:] == ["fresh"]:
        for rate, samples, questions in product(RATES, (5, 20), (5, 50)):
            print(rate, samples, questions, np.round(fresh(RATES[rate], samples, questions), 3))
    else:
        for seed, (rate, design) in enumerate(product(RATES, DESIGNS)):
            figures = measured(RATES[rate], DESIGNS[design], seed)
            print(rate, design, {k: round(float(v), 3) for k, v in figures.items()}, flush=True)
