"""What `fit` asks of a built-in model."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

import xarray as xr

from fpa_bayes.models.sampling import Groups, Sampling

if TYPE_CHECKING:
    import pymc as pm


class Model(ABC):
    """A frozen dataclass of a model's options, with two ways to its posterior."""

    @abstractmethod
    def sample(self, data: xr.Dataset, sampling: Sampling) -> Groups:
        """The `posterior` group and any others, from the model's own quick sampler."""

    @abstractmethod
    def build(self, data: xr.Dataset, seed: int) -> tuple["pm.Model", Groups]:
        """The PyMC model, and the groups that record how it was tuned."""

    def sample_with_pymc(self, data: xr.Dataset, sampling: Sampling) -> Groups:
        from fpa_bayes.models.nuts import sample_posterior

        graph, groups = self.build(data, sampling.seed)
        return groups | sample_posterior(graph, data, sampling)
