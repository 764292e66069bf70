"""Priors of hyperparameters: callables that take (name, dims) and give a PyMC variable.

Those defined here also know their own quantiles, so that a default fit need not import PyMC.
"""

from collections.abc import Callable, Mapping
from dataclasses import astuple, dataclass, field
from typing import Any, ClassVar

import numpy as np
from scipy.special import betaincinv, log_ndtr, ndtr

from fpa_bayes.errors import FpaError

type Priors = Mapping[str, Callable[[str, Any], Any]]
type Tables = dict[str, np.ndarray]  # by name, the quantiles at SCORES, along the last axis

POSITIVE, FRACTION = (0, np.inf), (0, 1)
Z_RANGE = 7.0
SCORES = np.linspace(-Z_RANGE, Z_RANGE, 561)
_DRAWS = 200_000


@dataclass(frozen=True)
class Distribution:
    """A PyMC distribution by its name, with its parameters as fields."""

    def __call__(self, name: str, dims: Any = None) -> Any:
        import pymc as pm

        return getattr(pm, type(self).__name__)(name, *astuple(self), dims=dims)

    def quantiles(self, z: np.ndarray) -> np.ndarray:
        """At the normal scores `z`."""
        raise NotImplementedError


@dataclass(frozen=True)
class Normal(Distribution):
    mu: float | tuple[float, ...]
    sigma: float

    def quantiles(self, z: np.ndarray) -> np.ndarray:
        return np.add.outer(self.mu, self.sigma * z)


class LogNormal(Normal):
    def quantiles(self, z: np.ndarray) -> np.ndarray:
        return np.exp(super().quantiles(z))


@dataclass(frozen=True)
class Exponential(Distribution):
    lam: float

    def quantiles(self, z: np.ndarray) -> np.ndarray:
        return -log_ndtr(-z) / self.lam


@dataclass(frozen=True)
class Beta(Distribution):
    alpha: float
    beta: float

    def quantiles(self, z: np.ndarray) -> np.ndarray:
        return betaincinv(self.alpha, self.beta, ndtr(z))


@dataclass(frozen=True)
class WithPriors:
    """The part of a model that lets a user replace the priors of its hyperparameters."""

    priors: Priors = field(default_factory=dict, hash=False)

    default_priors: ClassVar[Priors]
    prior_bounds: ClassVar[Mapping[str, tuple[float, float]]]  # of those that have any
    prior_dims: ClassVar[Mapping[str, str]] = {}
    scorer_priors: ClassVar[Priors] = {}  # those of a scorer's errors, where it was checked

    def __post_init__(self) -> None:
        known = ", ".join(names := [*self.default_priors, *self.scorer_priors])
        if not isinstance(self.priors, Mapping):
            raise FpaError(f"priors must be a dict, with some of the keys {known}")
        for name, prior in self.priors.items():
            if name not in names:
                raise FpaError(f"there is no prior {name!r}; there are {known}")
            if not callable(prior):
                raise FpaError(
                    f"the prior {name!r} must be a function such as "
                    "lambda name, dims: pm.HalfNormal(name, 1, dims=dims)"
                )

    @property
    def replaced(self) -> list[str]:
        """The names of what is not the default's."""
        return list(self.priors)

    @property
    def all_priors(self) -> Priors:
        return {name: self.priors.get(name, own) for name, own in self.default_priors.items()}

    def hyperparameters(self) -> list[Any]:
        """Add them to the enclosing PyMC model, in the order of `default_priors`."""
        return [self._variable(name) for name in self.default_priors]

    def tables(self, **coords: Any) -> Tables:
        """Of each hyperparameter that is independent of all others, for a quick sampler."""
        priors = self.all_priors
        known = {n: p.quantiles(SCORES) for n, p in priors.items() if isinstance(p, Distribution)}
        if len(known) < len(priors):
            import pymc as pm

            with pm.Model(coords=coords, model=None):
                for name, made in zip(priors, self.hyperparameters(), strict=True):
                    if name not in known and (table := _quantiles(made)) is not None:
                        known[name] = table
        return known

    def _variable(self, name: str) -> Any:
        import pymc as pm
        import pytensor.tensor as pt

        model, prior, dims = pm.modelcontext(None), self.all_priors[name], self.prior_dims.get(name)
        if (made := prior(name, dims)) is None:
            raise FpaError(f"the prior {name!r} must return its PyMC variable")
        made, shape = pt.as_tensor(made), () if dims is None else (len(model.coords[dims]),)
        is_shared = not made.ndim and name not in model.named_vars
        if made.type.shape not in (shape, (None,) * len(shape)) and not is_shared:
            raise FpaError(f"the prior {name!r} must have the dims that it is given, here {dims!r}")
        if name not in model.named_vars:
            made = pm.Deterministic(name, made * np.ones(shape), dims=dims)
        if name in self.prior_bounds and not isinstance(prior, Distribution):
            low, high = self.prior_bounds[name]
            drawn = pm.draw(made, 200, random_seed=0, mode="FAST_COMPILE")
            if drawn.min() < low or drawn.max() > high:
                raise FpaError(f"the prior {name!r} must stay between {low} and {high}")
        return made


def _quantiles(made: Any) -> np.ndarray | None:
    """Those of a variable in the enclosing model, unless it or its entries depend on others."""
    import pymc as pm
    from pymc.distributions.shape_utils import change_dist_size
    from pytensor.graph import ancestors

    free = set(pm.modelcontext(None).free_RVs)
    if free & set(ancestors([made])) - {made} or (made in free and made.owner.op.ndim_supp):
        return None
    many = change_dist_size(made, _DRAWS, expand=True) if made in free else made[None]
    return np.quantile(pm.draw(many, random_seed=0, mode="FAST_COMPILE"), ndtr(SCORES), axis=0).T
