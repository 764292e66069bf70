"""Coverage and error on scripted agents' episodes, against their exact curves.

    python benchmarks/episodes.py coverage [AGENT ...]    90% intervals, at 5 and 20 rollouts a turn
    python benchmarks/episodes.py numbers [AGENT ...]     the same for a reward of 0.0 or 1.0
    python benchmarks/episodes.py cost [AGENT ...]        plain shares, even and adaptive runs

Coverage is of the true values between .05 and .95 and, in brackets, of all values to within .005.
"""

import io
import sys
import tempfile
from contextlib import redirect_stderr
from dataclasses import replace

import numpy as np
from scripted_agents import HELD_OUT, TUNING

import fpa_bayes as fpa

EPISODES, FOR_COST = 60, 30


def run(agent, transcripts, finish=None, **plan):
    """Each episode's rollouts, and its true curve, mean, low and high as (position, outcome)."""
    with tempfile.TemporaryDirectory() as out, redirect_stderr(io.StringIO()):
        finish = finish or agent.finish
        tree = fpa.collect(transcript=transcripts, agent=finish, out=out, in_flight=4, **plan)
        for data, transcript in zip(tree.children.values(), transcripts, strict=True):
            summary, truth = fpa.curve_summary(fpa.fit(data.dataset)), agent.true_curve(transcript)
            if "value_sum" in data:
                truth = truth[:, :1]
            else:
                summary = summary.reindex(outcome=list(agent.outcomes), fill_value=0)
            parts = (summary[name].values.reshape(truth.shape) for name in ("mean", "low", "high"))
            yield data, np.array([truth, *parts])


def coverage(curves):
    truth, _, low, high = np.concatenate(curves, axis=1)
    is_undecided = (truth > 0.05) & (truth < 0.95)
    within = (low - 0.005 <= truth) & (truth <= high + 0.005)
    return f"{((low <= truth) & (truth <= high))[is_undecided].mean():.3f} ({within.mean():.3f})"


def rmse(errors):
    return np.sqrt(np.mean(np.concatenate(errors) ** 2))


def covering(agent, finish=None):
    transcripts = [agent.transcript(seed) for seed in range(EPISODES)]
    for samples in (5, 20):
        curves = [
            each for _, each in run(agent, transcripts, finish, samples=samples, seed=samples)
        ]
        yield f"S={samples}: {coverage(curves)}"


def of_numbers(agent):
    def finish(prefix, seed):
        episode = agent.finish(prefix, seed)
        return replace(episode, outcome=float(episode.outcome == agent.outcomes[0]))

    return covering(agent, finish)


def costing(agent):
    """The error of plain shares falls as 1/√cost, so a ratio of squared errors is one of costs."""
    transcripts = [agent.transcript(seed) for seed in range(FOR_COST)]
    for samples in (5, 20):
        datasets, even = zip(*run(agent, transcripts, samples=samples, seed=samples), strict=True)
        cost = sum(int((d["rollout_length"] + d["rollout_prompt_length"]).sum()) for d in datasets)
        adaptive = [each for _, each in run(agent, transcripts, budget=cost, seed=samples)]
        # What plain shares' squared error is on average, which needs no sample.
        plain = rmse([np.sqrt((each[0] * (1 - each[0])).clip(0) / samples) for each in even])
        yield f"\n  S={samples}, {cost // FOR_COST:,} tokens an episode: plain {plain:.3f}"
        for name, curves in {"even": even, "adaptive": adaptive}.items():
            error = rmse([each[1] - each[0] for each in curves])
            yield f"{name} {error:.3f} (cost {(error / plain) ** 2:.2f})"
        yield f"adaptive coverage {coverage(adaptive)}"


if __name__ == "__main__":
    measure = {"coverage": covering, "numbers": of_numbers, "cost": costing}[sys.argv[1]]
    agents = TUNING | HELD_OUT
    for name in sys.argv[2:] or agents:
        print(f"{name}:", "; ".join(measure(agents[name])), flush=True)
