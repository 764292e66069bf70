"""Whether paths that were picked for their outcome bias the value at a question's start.

    python benchmarks/picked_paths.py [--questions 150] [--paths 1] [--samples 5] [--numbers]

A toy model writes eight sentences, and its chance of ending in "yes" is a martingale with a known
start. It makes one jump, or drifts at every sentence. Every question counts, found or not.
"""

import argparse
import random
import re
import tempfile
import warnings
from pathlib import Path

import numpy as np

import fpa_bayes as fpa
from fpa_bayes.data.keys import Key
from fpa_bayes.engines.base import Request
from tests.engines.fakes import FakeTextEngine

SENTENCES = 8


def reply(request: Request) -> str:
    rng, said = random.Random(request.seed), request.prefix
    if "Ends" in said:
        return ""
    chance = float(re.findall(r"\[(.*?)\]", request.prompt.text + said)[-1])
    text = ""
    for left in range(SENTENCES - 1 - said.count("["), 0, -1):
        if "jump" in request.prompt.text:
            chance = float(rng.random() < chance) if rng.random() < 1 / left else chance
        elif 0.001 < chance < 0.999:
            chance = rng.betavariate(3 * chance, 3 * (1 - chance))
        text += (
            f" Thought {rng.randrange(10**9)} brings me, after a while, to [{chance:.4f}] for now."
        )
    return text + f" Ends in {'yes' if rng.random() < chance else 'no'}."


def measured(world: str, base: str, given: argparse.Namespace) -> None:
    starts = np.random.default_rng(given.seed).beta(2, 4, given.questions).round(4)
    questions = [{"id": n, "prompt": f"A {world}, {n}, [{x}]"} for n, x in enumerate(starts)]
    kind = float if given.numbers else bool
    with tempfile.TemporaryDirectory() as folder:
        tree = fpa.collect(
            questions=questions,
            outcome=lambda response: kind(response.endswith("yes.")),
            engine=FakeTextEngine(reply=reply),
            base=base,
            paths=given.paths,
            samples=given.samples,
            seed=given.seed,
            out=Path(folder) / "run",
        )
    cases = {base: tree}
    if base != "sampled":
        cases[f"{base}, the picked counted twice"] = twice = tree.copy(deep=True)
        for child in twice.children.values():
            child.attrs.pop("base_is_rollout", None)
    for name, data in cases.items():
        found = {}
        for child, fit in fpa.fit(data, chains=1, draws=200).children.items():
            draws = fit["posterior"]["outcome_mean" if given.numbers else "outcome_prob"][0, :, 0]
            if not given.numbers:
                draws = draws.reindex(outcome=["True"], fill_value=0)
            question = int(Key.of(data[child].attrs).question)
            found[question] = float(draws.mean()), *np.quantile(draws, [0.05, 0.95])
        mean, low, high = np.array([found[number] for number in range(len(starts))]).T
        error, covered = mean - starts, (low <= starts) & (starts <= high)
        print(
            f"{world:5} {name:32} bias {error.mean():+.3f} ± {error.std() / len(error) ** 0.5:.3f}"
            f"  rmse {np.sqrt((error**2).mean()):.3f}  coverage {covered.mean():.2f}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name, default in (("questions", 150), ("paths", 1), ("samples", 5), ("seed", 1)):
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--numbers", action="store_true", help="read the outcome as 0 or 1")
    given = parser.parse_args()
    warnings.simplefilter("ignore", fpa.FpaWarning)
    for world in ("jump", "drift"):
        for base in ("sampled", ">0.5"):
            measured(world, base, given)
