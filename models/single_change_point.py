"""One change point: the curve is flat, jumps once, and is flat again.

The jump's place is summed out, so NUTS sees only the two levels. `outcome_prob` then draws a place
from its exact posterior, through the uniform `place`.
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

import fpa_bayes as fpa


def build(data):
    counts = fpa.position_counts(data).values
    # Row i: the counts up to and after a jump that follows position i. The last row is "no jump".
    up_to = counts.cumsum(0)
    after = counts.sum(0) - up_to
    with pm.Model(coords=fpa.coords(data)) as model:
        first = pm.Dirichlet("first", np.ones(counts.shape[1]), dims="outcome")
        second = pm.Dirichlet("second", np.ones(counts.shape[1]), dims="outcome")
        by_place = up_to @ pt.log(first) + after @ pt.log(second)
        pm.Potential("counts", pt.logsumexp(by_place))
        jump = pm.Deterministic("jump_prob", pt.special.softmax(by_place, axis=0), dims="position")

        has_jumped = pt.cumsum(jump) - jump > pm.Uniform("place")
        curve = pt.where(has_jumped[:, None], second, first)
        pm.Deterministic("outcome_prob", curve, dims=("position", "outcome"))
    return model
