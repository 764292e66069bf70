"""The multinomial cost for ruptures' own searches."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from ruptures.base import BaseCost
from scipy.special import xlogy

from fpa_bayes.models.kernels.pelt import as_rows


class MultinomialCost(BaseCost):
    """−Σ c·log(c/n) of a segment's summed counts; 0 for a segment without any.

    Pass an instance as `custom_cost=` to any ruptures search.
    """

    model = "multinomial"
    min_size = 1

    def fit(self, signal: ArrayLike) -> Self:
        self.signal = as_rows(signal, self.model)
        return self

    def error(self, start: int, end: int) -> float:
        counts = self.signal[start:end].sum(0)
        total = counts.sum()
        return float(xlogy(total, total) - np.sum(xlogy(counts, counts)))
