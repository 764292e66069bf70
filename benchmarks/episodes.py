"""Coverage and error on scripted agents' episodes, against their exact curves.

    python benchmarks/episodes.py coverage [AGENT ...]    90% intervals, at 5 and 20 rollouts a turn
    python benchmarks/episodes.py numbers [AGENT ...]     the same for a reward of 0.0 or 1.0
    python benchmarks/episodes.py cost [AGENT ...]        plain shares, even and adaptive runs

Coverage is of the true values between .05 and .95 and, in brackets, of all values to within .005.
"""

import random
import sys
import tempfile
from functools import partial

import numpy as np
import pandas as pd
from scripted_agents import HELD_OUT, TUNING

import fpa_bayes as fpa
from fpa_bayes.data.building import build_dataset
from fpa_bayes.data.named_outcomes import OutcomeInfo, with_outcome
from fpa_bayes.data.turns import as_json, cut

EPISODES, FOR_COST = 100, 30


def evenly(agent, transcript, samples, seed, as_number=False):
    """The dataset of an even run and its tokens, without the work of storing each rollout."""
    turns, rng = len(transcript) // 2, random.Random(seed)
    positions = np.repeat(np.arange(turns + 1), samples)
    ends = [agent.finish(transcript[: 1 + 2 * k], rng.random()) for k in positions]
    rollouts = pd.DataFrame({"branch": positions, "outcome": [each.outcome for each in ends]})
    grid = pd.DataFrame({"position": range(turns + 1)})
    data = build_dataset(grid, rollouts, design="mixture", position_unit="turn")
    data["base_turn"] = "turn", np.array(list(map(as_json, cut(transcript)[1:])), object)
    if as_number:
        rewards = rollouts["outcome"] == agent.outcomes[0]
        data = with_outcome(data, "answer", rewards, OutcomeInfo(kind="number"))
    return data, sum(each.input_tokens + each.output_tokens for each in ends)


def fitted(agent, transcript, data):
    """The true curve, and the fit's mean, low and high, each as (position, outcome)."""
    summary, truth = fpa.curve_summary(fpa.fit(data)), agent.true_curve(transcript)
    if "value_sum" in data:
        truth = truth[:, :1]
    else:
        summary = summary.reindex(outcome=list(agent.outcomes), fill_value=0)
    return [truth, *(summary[name].values.reshape(truth.shape) for name in ("mean", "low", "high"))]


def coverage(curves):
    truth, _, low, high = np.concatenate(curves, axis=1)
    is_undecided = (truth > 0.05) & (truth < 0.95)
    within = (low - 0.005 <= truth) & (truth <= high + 0.005)
    return f"{((low <= truth) & (truth <= high))[is_undecided].mean():.3f} ({within.mean():.3f})"


def rmse(errors):
    return np.sqrt(np.mean(np.concatenate(errors) ** 2))


def covering(agent, as_number=False):
    for samples in (5, 20):
        curves = []
        for seed in range(EPISODES):
            transcript = agent.transcript(seed)
            data, _ = evenly(agent, transcript, samples, f"{samples} {seed}", as_number)
            curves.append(fitted(agent, transcript, data))
        yield f"S={samples}: {coverage(curves)}"


def costing(agent):
    """The error of plain shares falls as 1/√cost, so a ratio of squared errors is one of costs."""
    transcripts = [agent.transcript(seed) for seed in range(FOR_COST)]
    for samples in (5, 20):
        runs = [evenly(agent, t, samples, f"{samples} {n}") for n, t in enumerate(transcripts)]
        even, cost = [data for data, _ in runs], sum(tokens for _, tokens in runs)
        with tempfile.TemporaryDirectory() as out:
            tree = fpa.collect(transcript=transcripts, agent=agent.finish, budget=cost, out=out)
        adaptive = [each.to_dataset() for each in tree.children.values()]
        # Plain shares' squared error is known on average, and needs no sample.
        truths = map(agent.true_curve, transcripts)
        plain = rmse([np.sqrt((each * (1 - each)).clip(0) / samples) for each in truths])
        yield f"\n  S={samples}, {cost // FOR_COST:,} tokens an episode: plain {plain:.3f}"
        for name, datasets in {"even": even, "adaptive": adaptive}.items():
            curves = list(map(partial(fitted, agent), transcripts, datasets))
            error = rmse([mean - truth for truth, mean, _, _ in curves])
            yield f"{name} {error:.3f} (cost {(error / plain) ** 2:.2f})"
        yield f"adaptive coverage {coverage(curves)}"


if __name__ == "__main__":
    of_numbers = partial(covering, as_number=True)
    measure = {"coverage": covering, "numbers": of_numbers, "cost": costing}[sys.argv[1]]
    agents = TUNING | HELD_OUT
    for name in sys.argv[2:] or agents:
        print(f"{name}:", "; ".join(measure(agents[name])), flush=True)
