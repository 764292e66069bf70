"""`branching`: a base-branch rollout samples the next position, and alternatives make the steps.

With v_t the outcome distribution given the prefix before t:

    base branch at t:   rollouts ~ v_{t+1}
    alternative w:      rollouts ~ v_{t+1} + δ_{t,w}
    v_t = v_{t+1} + Σ_w p_w·δ_{t,w} + p_rest·δ_{t,rest}
    o_t = v_{t+1} + Σ_w p̃_w·δ_{t,w}
    δ has mean 0 and covariance d·(diag v − v vᵀ), and each δ has its own heavy-tailed d.

The quick sampler here treats each δ as Gaussian. `exact.py` has the form that it approximates.
"""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from fpa_bayes.models.base import Model
from fpa_bayes.models.kernels.copula import draw_paths, quantile_table
from fpa_bayes.models.kernels.gibbs import sample_classes
from fpa_bayes.models.sampling import CURVE_DIMS, Groups, Sampling
from fpa_bayes.models.steps.layout import Layout
from fpa_bayes.models.steps.prior import FIRMNESS, VARIANCES, step_prior
from fpa_bayes.progress import track

if TYPE_CHECKING:
    import pymc as pm

_WARMUP = 60
_BRANCH_DRAWS_EVERY = 4


@dataclass(frozen=True)
class Branching(Model):
    """The default model, in which the curve moves only as far as alternative tokens can take it.

    Examples
    --------
    >>> fit = fpa.fit(fpa.simulate(positions=20)[0], fpa.Branching())
    """

    def sample(self, data: xr.Dataset, sampling: Sampling) -> Groups:
        layout = Layout.of(data)
        prior, table = step_prior(data, layout), quantile_table()
        branches, row, slot = layout.branches(np.unique(layout.step_row[layout.step_slot >= 0]))
        shape = (sampling.chains, sampling.draws, data.sizes["position"], data.sizes["outcome"])
        curve, branch_draws = np.empty(shape, np.float32), []
        for chain in track(range(sampling.chains), "Sampling chains", sampling.chains):
            rng = sampling.rng(2, chain)
            classes = sample_classes(
                layout.path, VARIANCES, prior, FIRMNESS, _WARMUP, sampling.draws, rng
            )
            draw = partial(draw_paths, layout.path, VARIANCES, table, rng)
            curve[chain] = draw(layout.curve(), classes)
            branch_draws.append(draw(branches, classes[::_BRANCH_DRAWS_EVERY].copy()))
        labels = {"branch_position": data["position"].to_numpy()[row], "branch_slot": slot}
        return {
            "posterior": xr.Dataset({"outcome_prob": (CURVE_DIMS, curve)}),
            "branches": xr.Dataset(
                {
                    "branch_outcome_prob": (
                        ("sample", "kept", "outcome"),
                        np.concatenate(branch_draws),
                    )
                },
                {name: ("kept", values) for name, values in labels.items()},
            ),
        }

    def step_variances(
        self,
        data: xr.Dataset,
        layout: Layout,
        rng: np.random.Generator,
        warmup: int = 10,
        draws: int = 30,
    ) -> np.ndarray:
        """Each step's posterior mean d, for planning."""
        prior = step_prior(data, layout)
        classes = sample_classes(layout.path, VARIANCES, prior, FIRMNESS, warmup, draws, rng)
        return VARIANCES[classes].mean(0)

    def graph(self, data: xr.Dataset, seed: int) -> "pm.Model":
        from fpa_bayes.models.steps.exact import exact_model

        return exact_model(data)
