"""On known truths: what `stretches` names, and whether the chances of `missed` are calibrated.

    python benchmarks/missed.py [prior] [likely] [own]

"prior" draws curves from the default model, "likely" reads ../shared/data/likely_curves.jsonl, and
"own" has shapes that the prior does not expect, numbers, and scripted agents' episodes.
"""

import json
import sys

import numpy as np
import pandas as pd
import pymc as pm
from common import ROOT
from episodes import evenly
from scripted_agents import HELD_OUT

import fpa_bayes as fpa
from fpa_bayes.analysis.curve import Curve
from fpa_bayes.analysis.forks.table import SpanSearch
from fpa_bayes.analysis.sentences.importance import Ranking
from fpa_bayes.analysis.sentences.missed import missed_in
from fpa_bayes.progress import track

LARGE, RECORDED, SENTENCES, RUNS = 0.15, 3000, 30, 50
BINS = [0, 0.05, 0.2, 0.5, 0.8, 1]


def rollouts(chance, tokens, samples, rng):
    """The dataset, and what one rollout at each sentence costs."""
    starts, correct = np.cumsum(tokens) - tokens, rng.binomial(samples, chance)
    rows = {
        "position": np.repeat(starts, 2),
        "outcome": ["correct", "wrong"] * len(tokens),
        "count": np.c_[correct, samples - correct].ravel(),
        "length": np.repeat(tokens.sum() - starts, 2),
    }
    return fpa.load(pd.DataFrame(rows), outcomes=["correct", "wrong"]), rows["length"].sum() / 2


def prior(rng):
    for samples in (10, 30):
        data = rollouts(0.5 * np.ones(SENTENCES), rng.integers(5, 50, SENTENCES), samples, rng)[0]
        data = data.drop_dims("rollout", errors="ignore")
        drawn = pm.sample_prior_predictive(
            4 * RUNS,
            fpa.Branching().build(data),
            var_names=["outcome_prob"],
            random_seed=rng,
            compile_kwargs={"mode": "FAST_COMPILE"},
        )
        for truth in drawn["prior"]["outcome_prob"].values[0]:
            counts = rng.multinomial(samples, truth / truth.sum(1, keepdims=True))[:, None]
            seen = data.assign(counts=data["counts"].copy(data=counts))
            yield f"S={samples}", seen, truth[:, 0], "correct"


def likely(rng):
    lines = (ROOT.parent / "shared" / "data" / "likely_curves.jsonl").read_text().splitlines()
    for line in map(json.loads, lines):
        chance, tokens = np.array(line["chance"]), np.array(line["tokens"])
        for cost in (10, 30, 100):
            yield f"even, {cost}", rollouts(chance, tokens, cost, rng)[0], chance, "correct"
        for name, cost, aim in (
            ("adaptive", 10, {}),
            ("adaptive", 30, {}),
            ("top=3", 10, {"top": 3}),
        ):
            data, price = rollouts(chance, tokens, RECORDED, rng)
            seen = fpa.replay(data, budget=round(cost * price), seed=1, **aim)
            yield f"{name}, {cost}", seen, chance, "correct"


def own(rng):
    each = np.arange(SENTENCES)
    for seed in range(RUNS):
        at, other = rng.choice(np.arange(3, SENTENCES - 3, 4), 2, replace=False)
        shapes = {
            "flat": np.full(SENTENCES, rng.uniform(0.2, 0.8)),
            "three neighbours": 0.93 - 0.28 * (each - at).clip(0, 3),
            "0.4 and 0.2": 0.2 + 0.4 * (each > at) + 0.2 * (each > other),
            "drift": np.linspace(0.2, 0.8, SENTENCES),
        }
        tokens = rng.integers(5, 50, SENTENCES)
        for name, chance in shapes.items():
            yield name, rollouts(chance, tokens, 20, rng)[0], chance, "correct"
        mean, starts = shapes["0.4 and 0.2"], np.cumsum(tokens) - tokens
        rows = {"position": starts.repeat(20), "outcome": rng.normal(mean.repeat(20), 0.4)}
        yield "0.4 and 0.2, a number", fpa.load(pd.DataFrame(rows), numeric=True), mean, None
        agent = list(HELD_OUT.values())[seed % len(HELD_OUT)]
        transcript = agent.transcript(seed)
        data, chance = evenly(agent, transcript, 20, seed)[0], agent.true_curve(transcript)[:, 0]
        if agent.outcomes[0] in data["outcome"]:
            yield "episodes", data, chance, agent.outcomes[0]


def scored(fit, truth, outcome):
    """Counts to be summed over runs, with each chance that was given and whether it came true."""
    real, ranking = np.diff(truth), Ranking(Curve.of(fit, min_size=0.1), outcome)
    table, named, missed = ranking.sentences[: len(real)], ranking.stretches, missed_in(ranking)
    joint = truth[named["last"]] - truth[named["first"] - 1]
    is_inside, is_large = table["stretch"].notna().to_numpy(), abs(real) >= LARGE
    in_fork = np.zeros(len(real), bool)
    for _, start, end in SpanSearch(ranking.curve).spans():
        in_fork[start:end] = True
    outside = abs(real[~is_inside & table["measured"]])
    return {
        "stretches": len(named),
        "single": (named["first"] == named["last"]).sum(),
        "covered": ((named["low"] <= joint) & (joint <= named["high"])).sum(),
        "real": (np.sign(named["effect"]) * joint > 0.1).sum(),
        "sentences": len(real),
        "inside": is_inside.sum(),
        "large": is_large.sum(),
        "sure alone": (is_large & (table["probability"] >= 0.9)).sum(),
        "in a fork": (is_large & in_fork).sum(),
        "in a stretch": (is_large & is_inside).sum(),
        "larger said": missed.probability,
        "larger was": (outside > missed.size).any(),
        "any said": missed.any_probability,
        "any was": (outside > 0.1).any(),
    }


def reliability(runs, claim):
    """The standard error is the one that the share would have if each chance were right."""
    said, was = runs[f"{claim} said"], runs[f"{claim} was"]
    error = np.sqrt((said * (1 - said)).sum()) / len(runs)
    return f"{said.mean():.2f} {was.mean():.2f} ±{error:.3f}"


def summary(runs):
    total = runs.sum(numeric_only=True)
    shares = {
        "stretches": ["single", "covered", "real"],
        "sentences": ["inside"],
        "large": ["sure alone", "in a fork", "in a stretch"],
    }
    figures = {"runs": len(runs), "stretches": total["stretches"], "large": total["large"]}
    for whole, parts in shares.items():
        figures |= {part: round(total[part] / max(total[whole], 1), 2) for part in parts}
    return pd.Series(figures | {claim: reliability(runs, claim) for claim in ("larger", "any")})


if __name__ == "__main__":
    for name in sys.argv[1:] or ["prior", "likely", "own"]:
        cases = {"prior": prior, "likely": likely, "own": own}[name](np.random.default_rng(1))
        runs = pd.DataFrame(
            {"case": case} | scored(fpa.fit(data, draws=125, seed=seed), truth, outcome)
            for seed, (case, data, truth, outcome) in enumerate(track(cases, name, None))
        )
        print(name, runs.groupby("case", sort=False).apply(summary).to_string(), sep="\n")
        for claim in ("larger", "any"):
            bins = pd.cut(runs[f"{claim} said"], BINS, include_lowest=True)
            for chances, part in runs.groupby(bins, observed=True):
                print(
                    f"{claim} {chances}: {len(part)} runs, said and was {reliability(part, claim)}"
                )
        print(flush=True)
