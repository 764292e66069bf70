"""Fit the default prior's weights and tilts, from the present ones, and rewrite its file.

    python benchmarks/learn_move_prior.py [token] [text] [turn]

It sees the even rows of the release, three of the five problems of the long traces, and episodes of
the tuning agents. All others are left for checking.
"""

import json
import sys

from common import ROOT, stores
from episodes import evenly
from scripted_agents import TUNING

import fpa_bayes as fpa
from fpa_bayes.data.schema import validate
from fpa_bayes.models.base import prepared
from fpa_bayes.models.branching.learning import fitted_prior
from fpa_bayes.models.branching.prior import DEFAULT_PRIOR

FILE = ROOT / "fpa_bayes" / "models" / "branching" / "default_prior.json"
TRACES, PROBLEMS = ROOT.parent / "shared" / "data" / "thought-anchors", (2189, 4164, 6596)
# The checks use the episodes from 0 to 99.
EPISODES = range(1000, 1015)


def token():
    for path in stores("llama")[::2] + stores("deepseek")[::2]:
        yield from (data := fpa.load(path), fpa.thin(data, samples=20))


def text():
    traces = [path for number in PROBLEMS for path in sorted(TRACES.glob(f"*/*/problem_{number}"))]
    return map(fpa.load, stores("deepseek")[::2] + traces)


def turn():
    for agent in TUNING.values():
        for seed in EPISODES:
            yield evenly(agent, agent.transcript(seed), 100, seed)[0]


if __name__ == "__main__":
    prior = DEFAULT_PRIOR
    for sort in sys.argv[1:]:
        questions = {"token": token, "text": text, "turn": turn}[sort]()
        datasets = [prepared(validate(each)).drop_dims("rollout") for each in questions]
        prior = prior.changed(**{sort: fitted_prior(prior, datasets, seed=0).sizes[sort]})
    written = prior.model_dump_json(exclude_none=True)
    rounded = json.loads(written, parse_float=lambda number: float(f"{float(number):.2g}"))
    FILE.write_text(json.dumps(rounded, indent=1) + "\n")
