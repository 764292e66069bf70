"""Questions whose rollouts have exactly the shares that a test asks for."""

import json

import numpy as np
import pandas as pd

from fpa_bayes.data.building import build_dataset

JUDGE = "judge " + json.dumps(["Did it cheat?", {"yes": "", "no": ""}, "a judge"])


def answered(shares, labels=("yes", "no"), samples=10, first=0, searched=(), **attrs):
    """A sentence for each share of the first label. `searched` are more rollouts from the start."""
    rows = [
        (row, labels[k >= round(share * samples)], False)
        for row, share in enumerate(shares[first:])
        for k in range(samples)
    ]
    rollouts = pd.DataFrame(
        rows + [(0, label, True) for label in searched], columns=["branch", "outcome", "searched"]
    )
    data = build_dataset(
        pd.DataFrame({"position": 10 * np.arange(first, len(shares)), "is_base": True}),
        rollouts.drop(columns="searched"),
        design="mixture",
        position_unit="character",
        base_response="One more. " * len(shares),
        **{"base_answer": labels[int(shares[-1] < 0.5)]} | attrs,
    )
    return data.assign(rollout_searched=("rollout", rollouts["searched"])) if searched else data


def judged(shares, **attrs):
    data = answered(shares, settings={"outcome": {"judgement": JUDGE}}, **attrs)
    return data.assign_attrs(outcome_name="judgement")
