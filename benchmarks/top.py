"""How well a run with `top=3` names and sizes the three sentences that matter most.

    python benchmarks/top.py curves COST [SEEDS [TOP]]    the curves of score_ranking.py
    python benchmarks/top.py budget COST [SEEDS]          made-up truths, with and without top
    python benchmarks/top.py precision HALF_WIDTH [SEEDS]

A cost counts rollouts a sentence, and TOP is 0 for a budget that is aimed at the curve.
../shared/bench/README.md defines found, error and coverage. The planner's constants were chosen
on the curves of two of the five problems.
"""

import json
import sys
import time

import numpy as np
import pandas as pd
from common import STORES

import fpa_bayes as fpa

TOP, RECORDED, TOKENS = 3, 3000, 25
# The file has two curves for each trace, and its traces take the problems in turn.
PROBLEMS, CHOSEN_ON = 5, (0, 3)


def steps(count, start, **effects):
    """`steps(40, 0.2, s7=0.3)` rises by 0.3 over the sentence at row 7."""
    change = np.zeros(count)
    change[[int(name[1:]) + 1 for name in effects]] = list(effects.values())
    return start + change.cumsum()


TRUTHS = {
    "8 sentences": steps(8, 0.3, s1=0.3, s3=-0.2, s5=0.4),
    "300 sentences": steps(300, 0.3, s40=0.3, s150=-0.2, s220=0.4),
    "flat": steps(60, 0.5),
    "one fork": steps(60, 0.2, s25=0.6),
    "up, then down": steps(60, 0.3, s20=0.4, s21=-0.4, s45=0.25),
    "five that tie": steps(60, 0.3, s8=0.25, s20=-0.25, s30=0.25, s40=0.25, s50=-0.25),
    "four labels": steps(60, 0.3, s10=0.3, s30=-0.2, s45=0.4),
    "numbers": steps(60, 0.3, s10=0.3, s30=-0.2, s45=0.4),
}


def recorded(name, truth, tokens, rng):
    """The rollouts, and what one of every sentence costs."""
    position, length = np.cumsum(tokens) - tokens, np.cumsum(tokens[::-1])[::-1]
    if name == "numbers":
        rows = np.repeat(np.arange(len(truth)), RECORDED)
        table = {"outcome": rng.normal(truth[rows], 0.5)}
    else:
        shares = [truth, 1 - truth]
        if name == "four labels":
            # The wrong answers trade places too, where the correct one does not move.
            lead = np.where(np.arange(len(truth)) > 20, 0.1, 0.8)
            shares[1:] = np.array([lead, 0.9 - lead, 0.1 + 0 * lead]) * (1 - truth)
        labels, rows = ["correct", "B", "C", "D"], np.arange(len(truth)).repeat(len(shares))
        table = {"outcome": labels[: len(shares)] * len(truth)}
        table["count"] = rng.multinomial(RECORDED, np.transpose(shares)).ravel()
    table = pd.DataFrame(table | {"position": position[rows], "length": length[rows]})
    return fpa.load(table, numeric=name == "numbers"), length.sum()


def trial(name, truth, tokens, seed, cost=None, **goal):
    data, even = recorded(name, truth, tokens, np.random.default_rng([seed, len(truth)]))
    start = time.process_time()
    bought = fpa.replay(data, cost and round(cost * even), seed=seed, **goal)
    seconds, real = time.process_time() - start, np.diff(truth)
    outcome = None if name == "numbers" else "correct"
    table = fpa.importance(fpa.fit(bought, seed=seed), outcome)[:-1].assign(real=real)
    named, others = table.nsmallest(TOP, "rank"), table[table["rank"] > TOP]
    bar = max(0.1, named["effect"].abs().min() + goal.get("precision", np.inf))
    return {
        "cost": int(bought["generated_tokens"].sum()) / even,
        "named": (np.sign(named["effect"]) * named["real"]).sum(),
        "best": np.sort(abs(real))[-TOP:].sum(),
        "squares": ((named["effect"] - named["real"]) ** 2).mean(),
        "coverage": named["real"].between(named["low"], named["high"]).mean(),
        "missed": (others["real"].abs() > bar).any(),
        "capped": bought.attrs["stopped_by"] in ("cap", "rollouts"),
        "none_passes": bought.attrs["stopped_by"] == "min_size",
        "ticks": bought.attrs["steps"],
        "seconds": seconds,
    }


def show(title, trials):
    mean = pd.DataFrame(trials).mean()
    mean["found"] = mean.pop("named") / (mean.pop("best") or np.nan)
    mean["error"] = np.sqrt(mean.pop("squares"))
    print(f"{title:28}", *(f"{name} {value:.3f}" for name, value in mean.items()), flush=True)


def curves(cost, seeds=2, top=TOP):
    lines = (STORES.parent / "likely_curves.jsonl").read_text("utf-8").splitlines()
    parts = {True: [], False: []}
    for number, line in enumerate(map(json.loads, lines)):
        truth, tokens = np.array(line["chance"]), np.array(line["tokens"])
        parts[number // 2 % PROBLEMS in CHOSEN_ON] += [
            trial("", truth, tokens, 100 * seed + number, cost, top=top or None)
            for seed in range(seeds)
        ]
    show("chosen on", parts[True])
    show("held out", parts[False])
    show("all", parts[True] + parts[False])


def on_truths(title, seeds, **goal):
    for name, truth in TRUTHS.items():
        tokens = np.full(len(truth), TOKENS)
        show(f"{name}, {title}", [trial(name, truth, tokens, k, **goal) for k in range(seeds)])


def budget(cost, seeds=5):
    on_truths("curve", seeds, cost=cost)
    on_truths("top", seeds, cost=cost, top=TOP)


def precision(half_width, seeds=5):
    on_truths("top", seeds, precision=half_width, top=TOP)


if __name__ == "__main__":
    mode = {"curves": curves, "budget": budget, "precision": precision}[sys.argv[1]]
    mode(float(sys.argv[2]), *map(int, sys.argv[3:]))
