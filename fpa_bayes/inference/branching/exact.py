"""The exact form of `branching`, for PyMC.

    v_end ~ Dirichlet(1/K)
    θ_s ~ Dirichlet(floored(y)·(1/d_s − 1))        y: the value after step s's node
    x = y + Σ_s p_s·(θ_s − y)                      x: the value before it

Each d is summed out over its classes, so every variable is continuous and NUTS can sample it. The
narrowest classes make that slow: it is meant for short paths.
"""

from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import xarray as xr

from fpa_bayes.core.weights import normalise
from fpa_bayes.errors import FpaError
from fpa_bayes.inference.branching.layout import Layout
from fpa_bayes.inference.branching.prior import FIRMNESS, VARIANCES, step_prior
from fpa_bayes.inference.graphs import coords
from fpa_bayes.inference.sampling import LEAST_PROBABILITY

# The share of a uniform distribution mixed into y, so that an outcome it lacks can still appear.
FLOOR = 0.01
_PRECISIONS = 1 / VARIANCES - 1


def exact_model(data: xr.Dataset) -> pm.Model:
    layout, outcomes = Layout.of(data), data.sizes["outcome"]
    if outcomes == 1:
        raise FpaError("with a single outcome the curve is 1 everywhere, so PyMC has nothing to do")
    path, prior = layout.path, step_prior(data, layout)
    labels = {"step": np.arange(len(prior) + 1), "step_class": VARIANCES}

    def logp(theta: Any, factor: Any, _start: Any) -> Any:
        after = floored(_values(layout, theta)[1:][layout.step_node])
        alpha = after[:, None, :] * _PRECISIONS[:, None]
        density = ((alpha - 1) * pt.log(theta[:-1, None, :]) - pt.gammaln(alpha)).sum(-1)
        odds = prior * factor
        by_class = density + pt.gammaln(_PRECISIONS) + pt.log(odds / odds.sum(1, keepdims=True))
        end = pm.logp(pm.Dirichlet.dist(np.full(outcomes, 1 / outcomes)), theta[-1])
        return end + (pt.logsumexp(by_class, axis=1).sum() if len(prior) else 0)

    def random(factor: np.ndarray, _start: np.ndarray, rng: Any, size: Any = None) -> np.ndarray:
        return draw_prior(layout, normalise(prior * factor), rng)[0]

    with pm.Model(coords=coords(data) | labels) as model:
        factor = pm.Gamma("class_factor", FIRMNESS, FIRMNESS, dims="step_class")
        # A row for each step's θ, and a last one for the value at the end of the path.
        theta = pm.CustomDist(
            "step_prob",
            factor,
            np.full((len(prior) + 1, outcomes), 1 / outcomes),
            logp=logp,
            random=random,
            support_point=lambda rv, size, factor, start: start,
            signature="(c),(s,k)->(s,k)",
            default_transform=pm.distributions.transforms.simplex,
            dims=("step", "outcome"),
        )
        after = _values(layout, theta)[1:]
        moves = layout.step_weight[:, None] * (theta[:-1] - after[layout.step_node])
        curve = pt.inc_subtensor(after[layout.node][layout.step_row], moves)
        pm.Deterministic("outcome_prob", curve, dims=("position", "outcome"))

        rollouts = np.concatenate([path.base_rollouts, path.rollouts])
        counts = np.rint(np.vstack([path.base_share, path.share]) * rollouts[:, None]).astype(int)
        seen = np.flatnonzero(rollouts)
        pm.Multinomial(
            "rollouts",
            n=counts[seen].sum(1),
            p=pt.concatenate([after, theta[:-1]])[seen],
            observed=counts[seen],
        )
    return model


def floored(value: Any) -> Any:
    return (1 - FLOOR) * value + FLOOR / value.shape[-1]


def draw_prior(
    layout: Layout, prior: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """One draw of θ (step + 1, outcome), and of the value after each node (node, outcome)."""
    path = layout.path
    nodes, outcomes = path.base_share.shape
    theta, after = np.empty((len(prior) + 1, outcomes)), np.empty((nodes, outcomes))
    value = theta[-1] = rng.dirichlet(np.full(outcomes, 1 / outcomes))
    for j in reversed(range(nodes)):
        after[j] = value
        for s in range(path.first_step[j], path.first_step[j + 1]):
            theta[s] = rng.dirichlet(floored(after[j]) * rng.choice(_PRECISIONS, p=prior[s]))
            value = np.maximum(value + path.prob[s] * (theta[s] - after[j]), 0)
    return np.maximum(theta, LEAST_PROBABILITY), after


def _values(layout: Layout, theta: Any) -> Any:
    """The value before each node, and at the end: (node + 1, outcome)."""
    nodes, outcomes = layout.path.base_share.shape
    stays = 1 - np.bincount(layout.step_node, layout.path.prob, nodes)
    added = pt.inc_subtensor(
        pt.zeros((nodes, outcomes))[layout.step_node], layout.path.prob[:, None] * theta[:-1]
    )
    backward = pytensor.scan(
        lambda stay, add, later: stay * later + add,
        sequences=[pt.as_tensor(np.maximum(stays, 0)[::-1].copy()), added[::-1]],
        outputs_info=theta[-1],
        return_updates=False,
    )
    return pt.concatenate([backward[::-1], theta[-1:]])
