"""What every model offers: a PyMC model, and draws from its posterior."""

from abc import ABC, abstractmethod

import numpy as np
import xarray as xr

from fpa_bayes.data.checked import has_checks
from fpa_bayes.data.curve import SHARES, kind_of
from fpa_bayes.data.modelled import as_modelled
from fpa_bayes.data.schema import COUNT_DIMS, branch_weights, validate
from fpa_bayes.data.weights import normalise
from fpa_bayes.errors import FpaError
from fpa_bayes.models.nuts import PyMCModel, sample_posterior, sample_prior
from fpa_bayes.models.observations import Observations
from fpa_bayes.models.predictive import log_probability
from fpa_bayes.models.sampling import CURVE_DIMS, DRAW_DIMS, Groups, Sampling


class Model(ABC):
    """A frozen dataclass of settings. All methods but `build` take data that are `prepared`."""

    def build(self, data: xr.Dataset, seed: int = 0) -> PyMCModel:
        """Write the model in PyMC, to inspect, extend or sample.

        Parameters
        ----------
        data : xarray.Dataset
            One question's rollouts.
        seed : int
            For models that tune their settings by cross-validation.

        Returns
        -------
        pymc.Model
            Its variable `outcome_prob` is the curve or, for numbers, `outcome_mean`.

        Examples
        --------
        >>> model = fpa.Raw().build(fpa.simulate(positions=20)[0])
        """
        self.require_suited(data := validate(data))
        if has_checks(data):
            raise FpaError("these rollouts were checked, so use fpa.to_pymc(data, model)")
        return self.graph(prepared(data), seed)

    @property
    def recorded_name(self) -> str:
        return getattr(self, "name", type(self).__name__.lower())

    def require_suited(self, data: xr.Dataset) -> None:
        SHARES.require(
            data,
            f"these outcomes are numbers, and {self.recorded_name!r} with these settings is a "
            "model of labels; leave out the model, to fit their mean",
        )

    @abstractmethod
    def graph(self, data: xr.Dataset, seed: int) -> PyMCModel: ...

    @abstractmethod
    def sample(self, data: xr.Dataset, sampling: Sampling) -> Groups:
        """The `posterior` group and any others, from the model's own quick sampler."""

    def sample_with_pymc(self, data: xr.Dataset, sampling: Sampling) -> Groups:
        return sample_posterior(self.graph(data, sampling.seed), kind_of(data), sampling)

    def predictive(
        self, data: xr.Dataset, groups: Groups, sampling: Sampling, *wanted: bool
    ) -> Groups:
        """ArviZ's further groups, for the fit whose `groups` are given."""
        (log_likelihood, posterior, prior), added = wanted, {}
        if log_likelihood:
            added["log_likelihood"] = self.log_likelihood(data, groups["posterior"])
        if posterior:
            added["posterior_predictive"] = self.replicate(data, groups["posterior"], sampling)
        if prior:
            added["prior"] = sample_prior(self.graph(data, sampling.seed), sampling)
            added["prior_predictive"] = self.replicate(data, added["prior"], sampling)
        return added

    def log_likelihood(self, data: xr.Dataset, draws: xr.Dataset) -> xr.Dataset:
        values = log_probability(Observations.of(data).counts, draws["outcome_prob"].to_numpy())
        return xr.Dataset({"counts": (CURVE_DIMS[:3], values)})

    def replicate(self, data: xr.Dataset, draws: xr.Dataset, sampling: Sampling) -> xr.Dataset:
        """Each branch's counts anew, and each position's, weighted as the observed ones are."""
        seen, rng, shape = Observations.of(data), sampling.rng(1), draws["outcome_prob"].shape
        rollouts = seen.branch_counts.sum(-1) * (seen.worth > 0)
        by_branch = np.zeros((*shape[:2], *seen.branch_counts.shape), np.int32)
        counts = np.zeros(shape, np.int32 if seen.mixture else float)
        for slot in np.flatnonzero(rollouts.any(0)):
            rows = np.flatnonzero(rollouts[:, slot])
            worth = seen.worth[rows, slot, None].astype(counts.dtype)
            for chain, curve in enumerate(self.branch_curve(data, draws, slot)):
                prob = normalise(curve[:, rows].astype(float))
                by_branch[chain][:, rows, slot] = drawn = rng.multinomial(
                    rollouts[rows, slot], prob
                )
                counts[chain][:, rows] += worth * drawn
        dims = (*DRAW_DIMS, *COUNT_DIMS)
        return xr.Dataset({"counts": (CURVE_DIMS, counts), "branch_counts": (dims, by_branch)})

    def branch_curve(self, data: xr.Dataset, draws: xr.Dataset, slot: int) -> np.ndarray:
        """(chain, draw, position, outcome): what the rollouts in each position's `slot` follow."""
        return draws["outcome_prob"].to_numpy()


def prepared(data: xr.Dataset) -> xr.Dataset:
    """Checked data as models get them."""
    if not data["counts"].to_numpy()[branch_weights(data) > 0].any():
        raise FpaError("there are no rollouts at all, so there is nothing to fit")
    return as_modelled(data)
