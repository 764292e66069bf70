"""Two prompts on one question: where along the response does the second shift the answers?

`data` is a tree of two questions. Their responses differ, so each is read on its own scale from
start (0) to end (1), along which its logits follow a line through a few knots. `difference` is the
second prompt's curve less the first's, at those knots.
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

import fpa_bayes as fpa


def build(data, knots=5):
    prompts = [child.to_dataset() for child in getattr(data, "children", {}).values()]
    if len(prompts) != 2 or not prompts[0]["outcome"].equals(prompts[1]["outcome"]):
        raise fpa.FpaError("this model needs a tree of two questions with the same outcomes")
    first, second = prompts
    progress = np.linspace(0, 1, knots)

    def curve(question, logits):
        along = question["position"].values / max(question["position"].values[-1], 1)
        between = np.column_stack([np.interp(along, progress, knot) for knot in np.eye(knots)])
        return pt.special.softmax(between @ logits, axis=1)

    with pm.Model(coords=fpa.coords(first) | {"progress": progress}) as model:
        dims = ("progress", "outcome")
        logits = pm.ZeroSumNormal("logits", sigma=2, dims=dims)
        shifted = logits + pm.ZeroSumNormal("shift", sigma=1.5, dims=dims)
        difference = pt.special.softmax(shifted, axis=1) - pt.special.softmax(logits, axis=1)
        pm.Deterministic("difference", difference, dims=dims)

        own = pm.Deterministic("outcome_prob", curve(first, logits), dims=("position", "outcome"))
        fpa.observe(first, own)
        fpa.observe(second, curve(second, shifted), name="second_counts")
    return model
