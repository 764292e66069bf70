"""Token savings of the adaptive policy, for single questions and for one shared budget.

Scored as in `fpa study`, as the mean squared error over seeds 0–2, beside `pooled` at N=1.
"""

import numpy as np
from common import ROW_39, stores, timed

import fpa_bayes as fpa
from fpa_bayes.data.building import build_tree
from fpa_bayes.models.sampling import Sampling
from fpa_bayes.progress import silenced, track
from fpa_bayes.studies.aggregating import token_saving
from fpa_bayes.studies.conditions import METHODS
from fpa_bayes.studies.halves import Halves

SEEDS, BUDGETS, PAPER = (0, 1, 2), (2, 5, 10), (2, 5, 10, 20, 30, 50, 100)


def measured(questions, model, make):
    """Mean tokens, rmse and coverage, where `make(seed)` gives each question's rollouts."""
    rows = []
    for seed in track(SEEDS, model, len(SEEDS)):
        with silenced():
            for halves, seen in zip(questions, make(seed), strict=True):
                draws = METHODS[model].sample(seen, Sampling(2, 150, seed))["posterior"][
                    "outcome_prob"
                ]
                found = halves.measure(draws, seed)
                sums = (found[name] for name in ("squared_error", "covered", "undecided"))
                rows.append([int(seen["generated_tokens"].sum()), *sums])
    tokens, squared, covered, undecided = np.mean(rows, axis=0)
    return tokens, np.sqrt(squared), covered / undecided


def compare(model):
    questions = [Halves.of(fpa.load(path)) for path in stores(model)]

    def even(samples):
        return lambda seed: [fpa.thin(each.first, samples, seed=seed) for each in questions]

    def single(samples):
        return lambda seed: [fpa.replay(q.first, q.cost_of(samples), seed=seed) for q in questions]

    def shared(samples):
        tree = build_tree({str(row): each.first for row, each in enumerate(questions)})
        budget = sum(each.cost_of(samples) for each in questions)
        return lambda seed: [
            c.to_dataset() for c in fpa.replay(tree, budget, seed=seed).children.values()
        ]

    paper = np.array([measured(questions, "pooled", even(samples)) for samples in PAPER])
    for samples in BUDGETS:
        theirs = paper[PAPER.index(samples), 1]
        print(f"{model}, the cost of S={samples}: the paper's rmse is {theirs:.4f}")
        for design in (single, shared):
            tokens, rmse, coverage = measured(questions, "branching", design(samples))
            saving = token_saving(tokens, rmse, paper[:, 0], paper[:, 1])
            print(
                f"  {design.__name__}: {tokens:,.0f} tokens, rmse {rmse:.4f}, "
                f"coverage {coverage:.3f}, saving {saving:.1f}×",
                flush=True,
            )


def main():
    row_39 = Halves.of(fpa.load(ROW_39))
    seconds = [timed(fpa.replay, row_39.first, row_39.cost_of(5))[1] for _ in range(4)][1:]
    print(f"planning all rounds of row 39 (344 positions): {np.median(seconds):.2f} s")
    compare("llama")
    compare("deepseek")


if __name__ == "__main__":
    main()
