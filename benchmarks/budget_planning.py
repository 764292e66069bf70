"""Whether planning keeps up with an engine: 500 questions under one budget.

The questions are the 50 Llama rows, ten times each, at the cost of one rollout at every position.
A small budget is the hard case, since a question's batches are few tokens each.
"""

import time

import numpy as np
from common import stores

import fpa_bayes as fpa
from fpa_bayes.collection.budget.goal import Goal
from fpa_bayes.collection.budget.policy import Policy
from fpa_bayes.collection.budget.replaying import replayed
from fpa_bayes.data.rollouts import rollouts_of, with_rollouts
from fpa_bayes.studies.halves import Halves

COPIES, SAMPLES, KEPT = 10, 1, 30


def main():
    named, budget = {}, 0
    for path in stores("llama"):
        halves = Halves.of(fpa.load(path))
        # Holding 500 whole recordings would take gigabytes.
        data = with_rollouts(halves.whole, rollouts_of(halves.whole).take(halves.rank < KEPT))
        named |= {f"{path.name} {copy}": data for copy in range(COPIES)}
        budget += COPIES * halves.cost_of(SAMPLES)
    replayed({None: data}, Goal(10_000), seed=0)

    pauses, more = [], Policy.more

    def timed_more(policy, free_slots):
        start = time.process_time()
        purchases = more(policy, free_slots)
        pauses.append(time.process_time() - start)
        return purchases

    Policy.more, start = timed_more, time.process_time()
    bought = replayed(named, Goal(budget), seed=0)
    seconds = time.process_time() - start
    tokens = sum(int(each["generated_tokens"].sum()) for each in bought.values())
    print(f"{len(named)} questions, {tokens:,} tokens, {seconds:.0f} s of CPU with the simulation")
    print(f"{tokens / seconds:,.0f} tokens a second; the longest pause is {np.max(pauses):.2f} s")


if __name__ == "__main__":
    main()
