"""`Branching` as a model of the true labels, which a scorer sometimes misreads.

A rollout from position t whose truth is k is misread with the chance e_tk, and is then read as r
with the chance w_kr. So its label is r with the chance C_tkr = 1 − e_tk if r = k, else e_tk·w_kr.

    counts as read        ~ Multinomial(n, θ·C_t)        where θ is its branch's true distribution
    a checked one's truth ~ Categorical(∝ θ_k·C_tkr)     given that it was read as r
    logit e_tk            = the sum of the terms of `terms.py`
    w_k                   ~ Dirichlet(pull_r, for r ≠ k)

The second line holds however rollouts were chosen by position and label. Where the last
positions were all read alike, they may instead share one misread text, and then say nothing.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import xarray as xr

from fpa_bayes.data.checked import without_checked
from fpa_bayes.data.weights import normalise
from fpa_bayes.errors import FpaError
from fpa_bayes.models.branching.layout import modelled_counts
from fpa_bayes.models.branching.model import Branching
from fpa_bayes.models.branching.quick import Chain
from fpa_bayes.models.misreading.checks import checks_of, ending_of, is_blind
from fpa_bayes.models.misreading.priors import Misreading
from fpa_bayes.models.misreading.sampler import Sampler, with_true_end
from fpa_bayes.models.misreading.shared import with_shared_rates
from fpa_bayes.models.nuts import PyMCModel
from fpa_bayes.models.sampling import Groups, Sampling

# With a smaller share checked, the unchecked rollouts would hold the rates almost still.
_ENOUGH_CHECKED = 0.1


@dataclass(frozen=True)
class CheckedBranching(Branching):
    name: ClassVar = "branching"

    def with_shared_errors(self, datasets: list[xr.Dataset], plan: Sampling) -> list[xr.Dataset]:
        return with_shared_rates(datasets, Misreading.within(self), plan)

    def sample(self, data: xr.Dataset, sampling: Sampling) -> Groups:
        tables = self.tables() | (priors := Misreading.within(self)).tables()
        if len(tables) < len(self.default_priors) + len(self.scorer_priors):
            return self.sample_with_pymc(data, sampling)
        is_few = len(checks_of(data)) < _ENOUGH_CHECKED * modelled_counts(data).sum()
        # A blind scorer's ending is most of the path, whose checks the chain's rates would lose.
        if (is_few or is_blind(data)) and "given_rates" not in data:
            [data] = self.with_shared_errors([data], sampling)
        posterior = Sampler.of(data, self.chain(data)).posterior(priors.quantiles(), sampling)
        return {"posterior": posterior, "as_read": self.uncorrected(data, sampling)}

    def uncorrected(self, data: xr.Dataset, sampling: Sampling) -> xr.Dataset:
        groups = Branching(self.priors, self.steps).sample(without_checked(data), sampling.brief)
        return groups["posterior"][["outcome_prob"]]

    def chain(self, data: xr.Dataset) -> Chain:
        return super().chain(with_true_end(data))

    def sample_with_pymc(self, data: xr.Dataset, sampling: Sampling) -> Groups:
        if "given_rates" in data:
            raise FpaError(
                "PyMC samples one checked question alone; so that many can share their checks, "
                "use the default sampler, and priors that do not depend on other variables"
            )
        groups = super().sample_with_pymc(data, sampling)
        return groups | {"as_read": self.uncorrected(data, sampling)}

    def graph(self, data: xr.Dataset, seed: int) -> PyMCModel:
        from fpa_bayes.models.misreading.graph import checked_model

        return checked_model(data, self.chain(data), self)

    def branch_curve(self, data: xr.Dataset, draws: xr.Dataset, slot: int) -> np.ndarray:
        return as_read(super().branch_curve(data, draws, slot), data, draws)


def with_errors(curve: np.ndarray, draws: xr.Dataset) -> np.ndarray:
    """The chances of the labels as read, given the true ones (chain, draw, position, outcome)."""
    misread = curve * draws["error_rate"].to_numpy()
    return curve - misread + misread @ draws["misread_as"].to_numpy()


def as_read(curve: np.ndarray, data: xr.Dataset, draws: xr.Dataset) -> np.ndarray:
    """The same for this base path, whose ending may be one misread text."""
    read = with_errors(curve, draws)
    row, is_misread = ending_of(data).row, draws["end_misread"].to_numpy() > 0
    read[is_misread, row:] = normalise(modelled_counts(data)[row:].sum((0, 1)))
    return read
