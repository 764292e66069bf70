"""How a fit's values are written and drawn: as probabilities, or in a number's own unit."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fpa_bayes.analysis.curve import Curve
from fpa_bayes.data.curve import mean_of
from fpa_bayes.data.named_outcomes import outcome_info, outcome_name
from fpa_bayes.reporting import text


@dataclass(frozen=True)
class Scale:
    is_numeric: bool = False
    label: str = "Probability of the outcome"
    unit: str | None = None
    digits: int = 2
    low: float = 0.0
    high: float = 1.0

    @classmethod
    def of(cls, found: Curve) -> "Scale":
        if not found.is_numeric:
            return cls()
        unit = outcome_info(found.data).unit
        unit, (lows, highs) = unit and text.visible(unit), found.bounds[:, found.measured]
        # A few wild raw means must not flatten the curve.
        raw = np.nanquantile(mean_of(found.data), [0.02, 0.98])
        low, high = float(min(lows.min(), raw[0])), float(max(highs.max(), raw[1]))
        margin = max(0.03 * (high - low), found.min_size / 2)
        label = f"Mean {text.visible(outcome_name(found.data))}" + (f" ({unit})" if unit else "")
        digits = max(0, 1 - math.floor(math.log10(found.min_size)))
        return cls(True, label, unit, digits, low - margin, high + margin)

    def value(self, value: float) -> str:
        return text.decimal(value, self.digits) if self.is_numeric else text.percent(value)

    def estimate(self, value: float, low: float, high: float) -> str:
        if self.is_numeric:
            return text.with_interval(value, low, high, self.digits)
        return text.percent_between(value, low, high)

    def size(self, size: float, signed: bool = False) -> str:
        """A jump or an effect, with its unit."""
        return text.decimal(size, self.digits, signed) + (f" {self.unit}" if self.unit else "")

    def bound(self, size: float) -> str:
        """Rounded up, so that it stays a bound."""
        return self.size(math.ceil(size * 10**self.digits) / 10**self.digits)

    def cell(self, row: Mapping[Any, Any], *columns: str, signed: bool = False) -> str:
        """A size and its interval, from these three columns of a table's row."""
        size, low, high = (row[column] for column in columns)
        return text.with_interval(size, low, high, self.digits, signed)
