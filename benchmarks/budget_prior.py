"""Whether a run's questions gain from a prior that is learned across them.

    python benchmarks/budget_prior.py llama|deepseek

The odd rows share a budget that costs what S=5 does. Their posteriors of the two tilts, which set
how large a question's steps are, then give the priors for fitting them again.
"""

import sys

import numpy as np
from common import stores

import fpa_bayes as fpa
from fpa_bayes.collection.budget.goal import Goal
from fpa_bayes.collection.budget.replaying import replayed
from fpa_bayes.models.priors import LogNormal, Normal
from fpa_bayes.models.sampling import Sampling
from fpa_bayes.progress import silenced
from fpa_bayes.studies.halves import Halves


def main(source):
    questions = {path.name: Halves.of(fpa.load(path)) for path in stores(source)[1::2]}
    budget = sum(each.cost_of(5) for each in questions.values())
    bought = replayed({name: each.first for name, each in questions.items()}, Goal(budget), 0)
    model = fpa.Branching()
    for rounds in range(4):
        fits = {
            name: model.sample(data, Sampling(1, 200, 0))["posterior"]
            for name, data in bought.items()
        }
        errors = [
            questions[name].measure(fit["outcome_prob"], 0)["squared_error"]
            for name, fit in fits.items()
        ]
        print(f"after {rounds} rounds of learning: rmse {np.mean(errors) ** 0.5:.4f}", flush=True)
        step, jump = (np.ravel([f[k] for f in fits.values()]) for k in ("step_tilt", "jump_tilt"))
        priors = {
            "step_tilt": Normal(step.mean(), step.std()),
            "jump_tilt": LogNormal(np.log(jump).mean(), np.log(jump).std()),
        }
        model = fpa.Branching(priors=priors)


if __name__ == "__main__":
    with silenced():
        main(sys.argv[1])
