"""What a population learned, as a prior for the moves of one question."""

from typing import Literal, Self

import numpy as np
import xarray as xr
from pydantic import BaseModel, FiniteFloat, model_validator
from scipy.special import logsumexp, softmax

from fpa_bayes.models.branching.layout import END, Layout
from fpa_bayes.models.population.design import Design

EFFECTS = ("chance", "size")
SMALL, REAL = slice(None, 3), slice(3, None)


class Coefficients(BaseModel, frozen=True):
    """What a population learned. It is the part of `Branching`'s prior that reads facts."""

    format_version: Literal[2] = 2
    design: Design
    chance: list[FiniteFloat]
    size: list[FiniteFloat]

    @model_validator(mode="after")
    def _one_for_each_term(self) -> Self:
        named = {name for term in self.design.terms for name in term} <= self.design.facts.keys()
        if not (named and len(self.chance) == len(self.size) == len(self.design.names)):
            raise ValueError("the coefficients do not match their terms")
        return self

    @classmethod
    def of(cls, design: Design, values: np.ndarray) -> Self:
        """From `values` (effect, term)."""
        chance, size = values.tolist()
        return cls(design=design, chance=chance, size=size)

    def log_odds(self, data: xr.Dataset, layout: Layout, default: np.ndarray) -> np.ndarray:
        """(move, class), to add to the `default` prior's."""
        return self.added(self.design.matrix(data)[layout.move_row], layout, default)

    def added(self, facts: np.ndarray, layout: Layout, default: np.ndarray) -> np.ndarray:
        """The same, from the `facts` (move, term)."""
        added = np.zeros_like(default)
        tilt = np.outer(facts @ self.size, np.arange(added[:, REAL].shape[1]))
        tilt -= logsumexp(tilt, 1, softmax(default[:, REAL], 1), keepdims=True)
        added[:, REAL] = (facts @ self.chance)[:, None] + tilt
        return added * (layout.move_slot != END)[:, None]
