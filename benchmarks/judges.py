"""Whether checked rollouts undo a judge's errors, on known curves read by known judges.

python benchmarks/judges.py [--repeats N] [--seed S] [PART ...]
"""

import argparse
import sys

import numpy as np
import pandas as pd
from common import ROOT
from scipy.special import expit

import fpa_bayes as fpa

sys.path.append(str(ROOT))
from tests.models.misreading import chosen, judged, loaded, two_way

QUICK = {"chains": 2, "draws": 120}
JUDGE = two_way(0.3, 0.05)
CHOICES = {
    "at random": (),
    "by label": ("outcome",),
    "by position and label": ("position", "outcome"),
}


def curve(shape, rng, positions=30):
    along = np.linspace(0, 1, positions)
    low, high = rng.permutation([rng.uniform(0.05, 0.4), rng.uniform(0.6, 0.95)])
    return {
        "flat": np.full(positions, rng.uniform(0.1, 0.9)),
        "flat at .9": np.full(positions, 0.9),
        "jump": np.where(along < rng.uniform(0.2, 0.8), low, high),
        "drift": low + (high - low) * along,
        "near 0 or 1": np.full(positions, rng.choice([0.03, 0.97])),
    }[shape]


def draws_of(fit, outcome="hack"):
    posterior = fit["posterior"]
    own = (
        posterior["outcome_mean"]
        if outcome is None
        else posterior["outcome_prob"].sel(outcome=outcome)
    )
    return own.to_numpy().reshape(-1, own.shape[-1])


def scored(draws, truth):
    low, high = np.quantile(draws, [0.05, 0.95], axis=0)
    covered, error = (low <= truth) & (truth <= high), draws.mean(0) - truth
    return {"covers": covered.mean(), "width": (high - low).mean(), "error": np.abs(error).mean()}


def both(rollouts, checked, truth, outcome="hack", **options):
    data = loaded(rollouts, **options)
    fit, plain = fpa.fit(data, checked=checked, **QUICK), fpa.fit(data, **QUICK)
    as_read = scored(draws_of(plain, outcome), truth)
    return (
        fit,
        plain,
        scored(draws_of(fit, outcome), truth) | {f"{k} as read": v for k, v in as_read.items()},
    )


def curves(rng, judge=JUDGE):
    for shape in ("flat", "flat at .9", "jump", "drift", "near 0 or 1"):
        for name, by in CHOICES.items():
            rollouts = judged(truth := curve(shape, rng), judge, rng)
            yield (shape, name), both(rollouts, chosen(rollouts, 150, rng, by), truth)[2]


def perfect(rng):
    yield from (((key[0],), row) for key, row in curves(rng, np.eye(2)))


def sizes(rng):
    for positions, samples, number in ((6, 100, 150), (120, 5, 150), (30, 20, 40)):
        for shape in ("flat", "jump"):
            rollouts = judged(truth := curve(shape, rng, positions), JUDGE, rng, samples)
            checked = chosen(rollouts, number, rng, ("outcome",))
            yield (f"{number} of {positions} × {samples}",), both(rollouts, checked, truth)[2]


def along(rng):
    """The truth is flat, so every fork is false."""
    rows = np.arange(30)
    misses = {
        "steady": np.full(30, 0.3),
        "rise from .1 to .6": np.linspace(0.1, 0.6, 30),
        "jump from .1 to .6": np.where(rows < 15, 0.1, 0.6),
        "rise to 1 over the last 6": np.interp(rows, [23, 29], [0.3, 1]),
        "1 on the last 4": np.where(rows < 26, 0.3, 1),
        "1 on the last 4, unchecked": np.where(rows < 26, 0.3, 1),
        "0 on the last 4": np.where(rows < 26, 0.3, 0),
    }
    for name, miss in misses.items():
        truth = np.full(30, rng.uniform(0.6, 0.9))
        rollouts = judged(truth, two_way(miss, 0.05 * (miss < 1)), rng)
        checked = chosen(rollouts[: 520 if "unchecked" in name else None], 150, rng)
        fit, plain, row = both(rollouts, checked, truth)
        yield (name,), row | {"forks": len(fpa.forks(fit)), "forks as read": len(fpa.forks(plain))}


def labels(rng):
    def jumping(shares):
        return np.repeat(rng.dirichlet(shares, 2), 15, axis=0)

    three = np.array([[0.7, 0.05, 0.25], [0.02, 0.95, 0.03], [0.1, 0.2, 0.7]])
    many = np.append([30, 8], np.full(38, 0.3))
    one_way = 0.8 * np.eye(40) + 0.2 * np.eye(40)[2]
    cases = {
        "3 labels": (jumping([3, 3, 3]), three),
        "40 answers, 20% misread as any": (jumping(many), 0.8 * np.eye(40) + 0.2 / 40),
        "40 answers, 20% misread as one": (jumping(many), one_way),
        "40 answers, none misread": (jumping(many), np.eye(40)),
    }
    for name, (truth, judge) in cases.items():
        rollouts = judged(truth, judge, rng)
        checked = chosen(rollouts, 150, rng)
        # A rare answer that was never read would be taken for a slip of the hand.
        checked = checked[checked["truth"].isin(rollouts["outcome"])]
        yield (name,), both(rollouts, checked, truth[:, 0])[2]


def numbers(rng):
    judges = {
        "perfect": lambda truth, late: truth,
        "2 too high": lambda truth, late: rng.normal(truth + 2, 0.5),
        "squeezed to half": lambda truth, late: rng.normal(3 + truth / 2, 0.7),
        "noisy": lambda truth, late: rng.normal(truth, 2),
        "whole, clipped to 0–10": lambda truth, late: rng.normal(truth + 2, 1).round().clip(0, 10),
        "ever higher along the path": lambda truth, late: rng.normal(truth + 3 * late**2, 1),
    }
    for name, judge in judges.items():
        for shape in ("flat", "jump"):
            mean, rows = 10 * curve(shape, rng), np.arange(600) // 20
            truth = rng.normal(mean[rows], 1.5)
            read = judge(truth, rows / 29)
            rollouts = pd.DataFrame({"position": 25 * rows, "outcome": read, "truth": truth})
            yield (name,), both(rollouts, chosen(rollouts, 150, rng), mean, None, numeric=True)[2]


def trees(rng, questions=6):
    """The difference is of the two conditions' mean rates at the start, over these questions."""
    for name, misses in {"alike": (0.3, 0.3), "more under the hint": (0.1, 0.45)}.items():
        truths, parts, ease = {}, [], rng.normal(size=questions)
        for q in range(questions):
            for condition, shift, miss in zip(("plain", "hint"), (-1, 0.7), misses, strict=True):
                truth = np.repeat(expit(ease[q] + shift + [0, rng.normal()]), 3)
                truths[f"q{q}@{condition}"] = truth
                rollouts = judged(truth, two_way(miss, 0.05), rng, 30)
                parts.append(rollouts.assign(question=f"q{q}", condition=condition))
        rollouts = pd.concat(parts)
        checked = chosen(rollouts, 200, rng, ("condition", "outcome"))
        truth, row = np.array(list(truths.values())), {}
        for ending, checks in (("", checked), (" as read", None)):
            fits = fpa.fit(loaded(rollouts), checked=checks, **QUICK)
            draws = np.stack([draws_of(fits[each]) for each in truths], 1)
            gaps = (each[..., 1::2, 0] - each[..., ::2, 0] for each in (draws, truth))
            gap = scored(*(each.mean(-1) for each in gaps))
            own = scored(draws, truth) | {f"difference {k}": v for k, v in gap.items()}
            row |= {k + ending: v for k, v in own.items()}
        yield (name,), row


PARTS = {each.__name__: each for each in (curves, perfect, sizes, along, labels, numbers, trees)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument("--repeats", type=int, default=6)
    parser.add_argument("--seed", type=int, default=1, help="The model was designed on seed 0.")
    options = parser.parse_args()
    for part in options.parts:
        rngs = (np.random.default_rng([options.seed, k]) for k in range(options.repeats))
        keys, rows = zip(*(each for rng in rngs for each in PARTS[part](rng)), strict=True)
        table = pd.DataFrame(rows, pd.MultiIndex.from_tuples(keys))
        means = (table.groupby(level=k, sort=False).mean() for k in range(len(keys[0])))
        table = pd.concat([*means, table.mean().to_frame("all").T])
        print(f"\n{part}\n{table.round(3).to_string()}", flush=True)
