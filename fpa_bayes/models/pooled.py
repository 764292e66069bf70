"""The paper's model: PELT cuts the path, and a Gaussian kernel pools counts inside each segment.

    α_t = 1/K + Σ_s exp(−(t−s)²/2h²)·c_s        over the samples s in t's segment
    o_t | counts ~ Dirichlet(α_t)

In PyMC the neighbours form the prior, Dirichlet(α_t − c_t), and the position's own counts the
likelihood. It is a pseudo-posterior: it reuses counts, and takes the cuts as known.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from fpa_bayes.models.base import Model
from fpa_bayes.models.kernels.pooling import pool, segment_bounds
from fpa_bayes.models.observations import Observations
from fpa_bayes.models.sampling import Groups, Sampling, exact_posterior
from fpa_bayes.models.tuning import Grid, segment_ends, tune

if TYPE_CHECKING:
    import pymc as pm


@dataclass(frozen=True)
class Pooled(Grid, Model):
    def sample(self, data: xr.Dataset, sampling: Sampling) -> Groups:
        alpha, tuning = self._tuned(Observations.of(data), sampling.seed)
        return {"posterior": exact_posterior(alpha, sampling), "tuning": tuning}

    def build(self, data: xr.Dataset, seed: int) -> tuple["pm.Model", Groups]:
        from fpa_bayes.models.graphs import dirichlet_multinomial

        seen = Observations.of(data)
        alpha, tuning = self._tuned(seen, seed)
        return dirichlet_multinomial(data, alpha - seen.counts), {"tuning": tuning}

    def _tuned(self, seen: Observations, seed: int) -> tuple[np.ndarray, xr.Dataset]:
        tuning = tune(seen, self, seed)
        ends = [segment_ends(seen, tuning)]
        return concentration(seen, ends, tuning.attrs["bandwidth"])[0], tuning


def concentration(seen: Observations, ends: list[np.ndarray], bandwidth: float) -> np.ndarray:
    """α (segmentation, position, outcome). Borders lie midway between samples."""
    bounds = np.stack([segment_bounds(each)[seen.nearest_sample] for each in ends])
    samples, counts = seen.positions[seen.sampled], seen.counts[seen.sampled]
    return seen.prior + pool(seen.positions, samples, counts, bounds, bandwidth)
