"""How many draws a fit takes, and exact Dirichlet draws."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import xarray as xr

from fpa_bayes.errors import require_whole
from fpa_bayes.progress import track

DRAW_DIMS = ("chain", "draw")
CURVE_DIMS = (*DRAW_DIMS, "position", "outcome")
# Keeps draws strictly inside the simplex, where their logarithms are finite.
LEAST_PROBABILITY = 1e-30

DEFAULT_CHAINS = 4
_DEFAULT_DRAWS = 1000
_DEFAULT_BYTES = 256_000_000
_LEAST_DRAWS, _BRIEF_DRAWS = 4, 200

type Groups = dict[str, xr.Dataset]


@dataclass(frozen=True)
class Sampling:
    chains: int
    draws: int  # for each chain
    seed: int
    tune: int | None = None  # warm-up iterations; None leaves it to the sampler
    target_accept: float | None = None  # for NUTS

    @classmethod
    def plan(cls, data: xr.Dataset, chains: int, draws: int | None, seed: int) -> "Sampling":
        require_whole("chains", chains)
        require_whole("seed", seed, least=0)
        if draws is None:
            bytes_a_draw = 4 * data.sizes["position"] * data.sizes["outcome"]
            draws = max(min(_DEFAULT_DRAWS, _DEFAULT_BYTES // bytes_a_draw) // chains, _LEAST_DRAWS)
        require_whole("draws", draws, least=_LEAST_DRAWS)
        return cls(chains, draws, seed)

    @property
    def shape(self) -> tuple[int, int]:
        return self.chains, self.draws

    @property
    def brief(self) -> "Sampling":
        """Enough for a curve that is only shown beside the fitted one."""
        return Sampling(1, min(self.chains * self.draws, _BRIEF_DRAWS), self.seed)

    def warmup(self, default: int) -> int:
        return default if self.tune is None else self.tune

    def chain_rngs(self) -> Iterator[np.random.Generator]:
        """Each chain's random numbers in turn, under a progress bar."""
        return track((self.rng(2, k) for k in range(self.chains)), "Sampling chains", self.chains)

    def rng(self, *stream: int) -> np.random.Generator:
        """Random numbers apart from those of other streams, and of `thin` with the same seed."""
        return np.random.default_rng([self.seed, 1, *stream])


def dirichlet(
    alpha: np.ndarray, rng: np.random.Generator, size: tuple[int, ...] = ()
) -> np.ndarray:
    """float32 draws (*size, *alpha.shape), a Dirichlet along the last axis."""
    draws = rng.standard_gamma(alpha.astype(np.float32), (*size, *alpha.shape), dtype=np.float32)
    np.maximum(draws, LEAST_PROBABILITY, out=draws)
    draws /= np.einsum("...k->...", draws)[..., None]
    return draws


def exact_posterior(alpha: np.ndarray, sampling: Sampling) -> xr.Dataset:
    draws = dirichlet(alpha, sampling.rng(), sampling.shape)
    return xr.Dataset({"outcome_prob": (CURVE_DIMS, draws)}, attrs={"independent_draws": 1})
