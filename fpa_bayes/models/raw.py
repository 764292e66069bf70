"""No smoothing: each position stands on its own counts.

    o_t ~ Dirichlet(1/K)        c_t ~ Multinomial(n_t, o_t)

A position without rollouts takes the counts of the nearest one that has some.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from fpa_bayes.models.base import Model
from fpa_bayes.models.observations import Observations
from fpa_bayes.models.sampling import Groups, Sampling, exact_posterior

if TYPE_CHECKING:
    import pymc as pm


@dataclass(frozen=True)
class Raw(Model):
    """The model without smoothing, in which each position stands on its own rollouts.

    Examples
    --------
    >>> fit = fpa.fit(fpa.simulate(positions=20)[0], fpa.Raw())
    """

    def sample(self, data: xr.Dataset, sampling: Sampling) -> Groups:
        return {"posterior": exact_posterior(_concentration(Observations.of(data)), sampling)}

    def graph(self, data: xr.Dataset, seed: int) -> "pm.Model":
        from fpa_bayes.models.graphs import dirichlet_multinomial

        seen = Observations.of(data)
        return dirichlet_multinomial(data, _concentration(seen) - seen.counts)


def _concentration(seen: Observations) -> np.ndarray:
    return seen.prior + seen.counts[seen.sampled[seen.nearest_sample]]
