"""A random walk on the logits, for curves that drift. It blurs a fork over a few positions."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

import fpa_bayes as fpa


def build(data):
    gaps = np.diff(data["position"].values)
    outcomes = data.sizes["outcome"]
    with pm.Model(coords=fpa.coords(data)) as model:
        start = pm.ZeroSumNormal("start", sigma=2, dims="outcome")
        speed = pm.HalfNormal("speed", sigma=0.2)
        # Standard steps that are scaled afterwards are easier for NUTS than scaled ones.
        steps = pm.ZeroSumNormal("steps", shape=(len(gaps), outcomes))
        moves = speed * np.sqrt(gaps)[:, None] * steps
        logits = pt.cumsum(pt.concatenate([start[None], moves]), axis=0)
        curve = pm.Deterministic(
            "outcome_prob", pt.special.softmax(logits, axis=1), dims=("position", "outcome")
        )
        fpa.observe(data, curve)
    return model
