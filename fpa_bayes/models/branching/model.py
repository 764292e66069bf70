"""`Branching`: a base-branch rollout samples the next position, and other tokens move the curve.

The response is a path of nodes: one at each position, and one for each stretch that the grid skips.
The outcomes' distribution is x_j before node j, and y_j = x_{j+1} after it. The curve is x_j.
A move s of node j is an alternative token, the tokens without a branch, or the skipped stretch. It
has a probability p_s, a distribution θ_s, and a size d_s with the prior of `prior.py`.

    y_last ~ Dirichlet(K·α_end·π)
    θ_s    ~ Dirichlet(w_s·y_j + ν_s·π)       w_s = 1/d_s − 1       ν_s = p_s·K·α·(1 + d_s)/2
    x_j    = y_j + Σ_s p_s·(θ_s − y_j)

    n_j·r_j ~ Multinomial(n_j, y_j)           the base branch's n_j rollouts, with the shares r_j
    n_s·r_s ~ Multinomial(n_s, θ_s)           an alternative's

K is the number of answers or, past five, their effective number. New outcomes appear through ν,
which is such that moves of any size leave a Dirichlet(K·α·π) about as it is. So the curve drifts to
π, which gives each answer an even share. But in a long stretch without rollouts, and in one where
the curve keeps returning (`returning.py`), π is the question's own level:

    level ~ Dirichlet(γ for each answer)

`kernels/chain.py` has the sampler's schedule.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import xarray as xr

from fpa_bayes.errors import FpaError
from fpa_bayes.models.base import Model
from fpa_bayes.models.branching.layout import Layout, modelled_counts
from fpa_bayes.models.branching.prior import DEFAULT_PRIOR, DEFAULT_PRIORS, MovePrior
from fpa_bayes.models.branching.quick import Chain
from fpa_bayes.models.misreading.priors import Misreading
from fpa_bayes.models.nuts import PyMCModel
from fpa_bayes.models.predictive import log_probability
from fpa_bayes.models.priors import POSITIVE, Priors, WithPriors
from fpa_bayes.models.sampling import CURVE_DIMS, Groups, Sampling


@dataclass(frozen=True)
class Branching(WithPriors, Model):
    """The default model, in which the curve moves only as far as alternative tokens can take it.

    Its curve is always drawn by its own Markov chain, which is approximate. `sampler="nuts"` and
    `pm.sample` run that same chain as a step method, so they are no independent check of it.

    Parameters
    ----------
    priors : dict, optional
        Replaces any of `Branching.default_priors`: "step_tilt", "jump_tilt", "clustering",
        "concentration" and "end_concentration". Each is a function of (name, dims) that returns a
        PyMC variable.
    steps : optional
        A whole prior in place of the default, such as `Population.learned(file).steps`.

    Examples
    --------
    >>> data = fpa.simulate(positions=20)[0]
    >>> fit = fpa.fit(data, fpa.Branching())
    >>> import pymc as pm
    >>> rough = {"step_tilt": lambda name, dims: pm.Normal(name, 3, 1, dims=dims)}
    >>> fit = fpa.fit(data, fpa.Branching(priors=rough))
    """

    steps: MovePrior | None = None

    default_priors: ClassVar = DEFAULT_PRIORS
    scorer_priors: ClassVar = Misreading.default_priors
    prior_bounds: ClassVar = {"concentration": POSITIVE, "end_concentration": POSITIVE}

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.steps, MovePrior | None):
            raise FpaError(
                "steps must be a whole prior, such as fpa.Population.learned(file).steps"
            )

    @property
    def replaced(self) -> list[str]:
        own = [name for name, part in self.move_prior if part != getattr(DEFAULT_PRIOR, name)]
        return list(dict.fromkeys([*self.priors, *own]))

    @property
    def move_prior(self) -> MovePrior:
        return self.steps or DEFAULT_PRIOR

    @property
    def all_priors(self) -> Priors:
        return {
            name: self.priors.get(name, own) for name, own in self.move_prior.hyperpriors.items()
        }

    def sample(self, data: xr.Dataset, sampling: Sampling) -> Groups:
        if len((chain := self.chain(data)).tabled) < len(DEFAULT_PRIORS):
            return self.sample_with_pymc(data, sampling)
        return {"posterior": chain.posterior(data, sampling)}

    def graph(self, data: xr.Dataset, seed: int) -> PyMCModel:
        from fpa_bayes.models.branching.graph import branching_model

        return branching_model(data.drop_dims("rollout", errors="ignore"), self.chain(data), self)

    def log_likelihood(self, data: xr.Dataset, draws: xr.Dataset) -> xr.Dataset:
        counts = modelled_counts(data)
        by_slot = (
            log_probability(counts[:, slot], self.branch_curve(data, draws, slot))
            for slot in range(counts.shape[1])
        )
        return xr.Dataset({"counts": (CURVE_DIMS[:3], np.asarray(sum(by_slot)))})

    def branch_curve(self, data: xr.Dataset, draws: xr.Dataset, slot: int) -> np.ndarray:
        curve = draws["outcome_prob"].to_numpy().copy()
        if "branch_outcome_prob" in draws:
            kept = Layout.of(data).kept
            own = kept.slot == slot
            curve[:, :, kept.row[own]] = draws["branch_outcome_prob"].to_numpy()[:, :, own]
        return curve

    def chain(self, data: xr.Dataset) -> Chain:
        return Chain.of(data, self.move_prior, self.tables())
