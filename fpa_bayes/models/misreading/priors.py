"""The priors of a scorer's errors. The spreads are on the log-odds of an error or, for numbers,
in standard deviations of the checked values."""

from dataclasses import dataclass
from math import log
from types import MappingProxyType
from typing import ClassVar, Self

import numpy as np

from fpa_bayes.errors import FpaError
from fpa_bayes.models.priors import FRACTION, POSITIVE, Beta, LogNormal, WithPriors


@dataclass(frozen=True)
class Misreading(WithPriors):
    """Of labels. `regression.py` relies on their order."""

    default_priors: ClassVar = MappingProxyType(
        {
            "usual_error": Beta(0.5, 4),
            "outcome_error_spread": LogNormal(log(1.3), 0.5),
            "condition_error_spread": LogNormal(log(0.7), 0.6),
            "question_error_spread": LogNormal(log(0.4), 0.8),
            "path_error_spread": LogNormal(log(0.5), 1.0),
        }
    )
    prior_bounds: ClassVar = dict.fromkeys(default_priors, POSITIVE) | {"usual_error": FRACTION}

    @classmethod
    def within(cls, model: WithPriors) -> Self:
        return cls({k: prior for k, prior in model.priors.items() if k in cls.default_priors})

    def quantiles(self) -> np.ndarray:
        """(hyperparameter, normal score)."""
        if missing := self.default_priors.keys() - (tables := self.tables()).keys():
            raise FpaError(f"the prior {min(missing)!r} must not depend on another variable")
        return np.array([tables[name] for name in self.default_priors])


@dataclass(frozen=True)
class Misscoring(Misreading):
    """Of numbers."""

    default_priors: ClassVar = MappingProxyType(
        {
            "score_noise": LogNormal(log(0.3), 1.5),
            "outcome_error_spread": LogNormal(log(0.4), 1.0),
            "condition_error_spread": LogNormal(log(0.15), 1.0),
            "question_error_spread": LogNormal(log(0.1), 1.0),
            "path_error_spread": LogNormal(log(0.1), 1.2),
        }
    )
    prior_bounds: ClassVar = dict.fromkeys(default_priors, POSITIVE)
