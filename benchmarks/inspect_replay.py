"""Replays through the real Inspect: do they follow a known curve, and what do we add to its time?

python benchmarks/inspect_replay.py curve
python benchmarks/inspect_replay.py overhead
"""

import json
import os
import sys
import tempfile
import time
import uuid
from collections import defaultdict
from contextlib import redirect_stderr
from functools import partial
from io import StringIO
from pathlib import Path

import inspect_ai
import numpy as np
from common import ROOT
from inspect_ai.agent import react
from inspect_ai.dataset import Sample
from inspect_ai.log import list_eval_logs, read_eval_log_sample_summaries
from inspect_ai.model import ModelAPI, ModelOutput, ModelUsage, get_model, modelapi
from inspect_ai.scorer import includes
from inspect_ai.tool import ToolDef

import fpa_bayes as fpa

sys.path.append(str(ROOT.parent / "shared" / "bench"))
import agent_task as truth

EACH = [{"flaky": 0.3}, {"clock": True}, {"reviewer": True}, {"graded": True}]
OPTIONS = [{}, *EACH, {name: value for each in EACH for name, value in each.items()}]
MOST_TURNS, SAMPLES, REPEATS = 8, 30, 5
# What a replay sets too, so that neither side pays for a display or a control server.
PLAIN = {"display": "log", "score_display": False, "ctl_server": False}


def evaluated(task, model, folder, epochs, **options):
    options |= {
        "epochs": inspect_ai.Epochs(epochs, reducer=[]),
        "max_samples": 16,
        "log_dir": str(folder),
    }
    return inspect_ai.eval(task, model=model, **PLAIN, **options)[0]


def collected(log, task, out, **options):
    with redirect_stderr(StringIO()):
        fpa.collect(inspect=log.location, task=task, out=out, load=False, yes=True, **options)
    lines = map(json.loads, (out / "journal.jsonl").read_text().splitlines())
    return [line for line in lines if line["kind"] == "rollout"]


def chances(sample, position, is_redraw):
    """A redraw keeps the next turn's action, and leaves its result to chance."""
    state = truth.states(sample.messages)[position]
    if not is_redraw:
        return np.array(truth.value(state))
    action = truth.action_of(
        [each for each in sample.messages if each.role == "assistant"][position]
    )
    good, bad = (np.array(truth.value(truth.advance(state, action, g))) for g in (True, False))
    return bad + truth.chance_good(state, action) * (good - bad)


def movement(sample):
    points = [list(each.values()) for each in truth.true_curve(sample.messages)]
    return np.abs(np.diff(points, axis=0)).sum()


def pearson(cells, rng):
    """χ², its degrees of freedom, and its p-value by simulation, since some counts are small."""
    seen, simulated, freedom = 0.0, 0.0, 0
    for counts, p in cells:
        expected = counts.sum() * p[p > 0]
        draws = rng.multinomial(counts.sum(), p[p > 0] / p.sum(), 20_000)
        seen += ((counts[p > 0] - expected) ** 2 / expected).sum()
        simulated += ((draws - expected) ** 2 / expected).sum(axis=1)
        freedom += len(expected) - 1
    return f"χ² {seen:.1f} on {freedom}, p = {np.mean(simulated >= seen):.2f}"


def curve(folder):
    rng, everything = np.random.default_rng(0), []
    for number, options in enumerate(OPTIONS):
        log = evaluated(truth.repair(**options), "scripted/agent", folder / "logs", epochs=24)
        sample = max((each for each in log.samples if each.turn_count <= MOST_TURNS), key=movement)
        model = get_model("scripted/agent", memoize=False)
        picked = {"epoch": sample.epoch, "seed": number, "model": model, "samples": SAMPLES}
        rollouts = collected(log, truth.repair, folder / str(number), **picked)
        counts = defaultdict(lambda: np.zeros(len(truth.OUTCOMES), int))
        for each in rollouts:
            counts[tuple(each["key"][1:3])][truth.OUTCOMES.index(each["returned"])] += 1
        cells = [(seen, chances(sample, *cell)) for cell, seen in counts.items()]
        counted = sum(each["length"] + each.get("prompt_length", 0) for each in rollouts)
        print(
            f"{options}: {len(rollouts)} rollouts, {sum(each['key'][2] for each in rollouts)} of "
            f"them redraws; {sum(len(each.get('divergences', ())) for each in rollouts)} diverged; "
            f"{pearson(cells, rng)}; {sum(seen[p == 0].sum() for seen, p in cells)} impossible; "
            f"{counted:,} tokens counted, {model.api.tokens:,} billed",
            flush=True,
        )
        everything += cells
    print(f"All: {pearson(everything, rng)}")


class Reader(ModelAPI):
    """It reads 60 pages, one a turn."""

    def __init__(self, model_name, **_):
        super().__init__(model_name)

    async def generate(self, input, tools, tool_choice, config):
        is_done = sum(each.role == "tool" for each in input) == 60
        call = ("submit", {"answer": "done"}) if is_done else ("page", {})
        output = ModelOutput.for_tool_call(self.model_name, *call)
        output.usage = ModelUsage(input_tokens=100, output_tokens=10, total_tokens=110)
        return output


@modelapi(name="reader")
def reader():
    return Reader


def reading():
    async def page():
        return (
            f"{uuid.uuid4()} at {time.time()}\n" + "one line of a long file, 40 bytes long\n" * 200
        )

    tool = ToolDef(page, description="Read a page.").as_tool()
    return inspect_ai.Task(
        [Sample("Read.", target="done")], solver=react(tools=[tool]), scorer=includes()
    )


def seconds_a_call(logs, work):
    """CPU time, with that of the tools' processes, for each model call, replayed or live."""
    start = sum(os.times()[:4])
    work()
    spent = sum(os.times()[:4]) - start
    (log,) = list_eval_logs(str(logs))
    return spent / sum(each.turn_count for each in read_eval_log_sample_summaries(log))


def overhead(folder):
    cases = {
        "repair, with a clock": (lambda: truth.repair(clock=True), "scripted/agent", 160),
        "61 turns, with 8 kB results": (reading, "reader/agent", 14),
    }
    for name, (task, model, count) in cases.items():
        log = evaluated(task(), model, folder / "logs", epochs=1)
        turns = log.samples[0].turn_count
        positions = range(0, turns + 1, 1 + turns // 7)
        options = {"positions": list(positions), "samples": count // len(positions)}
        collected(log, task(), folder / name, positions=[0], samples=1)
        pairs = []
        for repeat in range(REPEATS):
            plain, run = folder / f"{name} plain {repeat}", folder / f"{name} {repeat}"
            alone = seconds_a_call(plain, partial(evaluated, task(), model, plain, count))
            ours = seconds_a_call(run / ".inspect", partial(collected, log, task(), run, **options))
            pairs.append((alone, ours))
        alone, ours = 1000 * np.mean(pairs, axis=0)
        ratios = ", ".join(f"{b / a:.2f}" for a, b in pairs)
        print(
            f"{name}: {alone:.1f} ms alone, {ours:.1f} ms replayed, {ours / alone:.2f}× ({ratios})"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        {"curve": curve, "overhead": overhead}[sys.argv[1]](Path(scratch))
