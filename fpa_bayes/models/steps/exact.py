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
import pytensor.tensor as pt
import xarray as xr
from pymc.logprob.transforms import SimplexTransform

from fpa_bayes.data.weights import normalise
from fpa_bayes.errors import FpaError
from fpa_bayes.models.graphs import coords
from fpa_bayes.models.sampling import LEAST_PROBABILITY
from fpa_bayes.models.steps.layout import Layout
from fpa_bayes.models.steps.prior import FIRMNESS, PRECISIONS, VARIANCES, floored, step_prior

# Its graph grows with the square of the path's length.
_MOST_POSITIONS = 2000


class _RowsOnSimplex(SimplexTransform):
    """The simplex transform for a matrix whose rows have one joint density."""

    ndim_supp = 2

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return super().log_jac_det(value, *inputs).sum(-1)


def exact_model(data: xr.Dataset) -> pm.Model:
    layout, outcomes = Layout.of(data), data.sizes["outcome"]
    if outcomes == 1:
        raise FpaError("with a single outcome the curve is 1 everywhere, so PyMC has nothing to do")
    if len(layout.node) > _MOST_POSITIONS:
        raise FpaError(f"the PyMC form of 'branching' takes up to {_MOST_POSITIONS:,} positions")
    path, prior, mixing = layout.path, step_prior(data, layout), _mixing(layout)
    labels = {"step": np.arange(len(prior) + 1), "step_class": VARIANCES}

    def logp(theta: Any, factor: Any, _start: Any) -> Any:
        after = floored(mixing[layout.step_node] @ theta)
        alpha = after[:, None, :] * PRECISIONS[:, None]
        density = ((alpha - 1) * pt.log(theta[:-1, None, :]) - pt.gammaln(alpha)).sum(-1)
        odds = prior * factor
        by_class = density + pt.gammaln(PRECISIONS) + pt.log(odds / odds.sum(1, keepdims=True))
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
            default_transform=_RowsOnSimplex(),
            dims=("step", "outcome"),
        )
        after = mixing @ theta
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
            theta[s] = rng.dirichlet(floored(after[j]) * rng.choice(PRECISIONS, p=prior[s]))
            value = np.maximum(value + path.prob[s] * (theta[s] - after[j]), 0)
    return np.maximum(theta, LEAST_PROBABILITY), after


def _mixing(layout: Layout) -> np.ndarray:
    """(node, step + 1): the value after each node is this mixture of the rows of θ."""
    path, nodes = layout.path, len(layout.path.base_rollouts)
    mixing = np.zeros((nodes, len(path.prob) + 1))
    mixing[-1, -1] = 1
    for j in range(nodes - 1, 0, -1):
        steps = slice(path.first_step[j], path.first_step[j + 1])
        mixing[j - 1] = max(1 - path.prob[steps].sum(), 0) * mixing[j]
        mixing[j - 1, steps] = path.prob[steps]
    return mixing
