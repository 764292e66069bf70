"""One question's fit, beside a second model's and a reference."""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fpa_bayes.analysis.findings import Findings
from fpa_bayes.analysis.scoring import Reference, reference_curve, score
from fpa_bayes.data.rare import MOST_OUTCOMES
from fpa_bayes.data.weights import tvd
from fpa_bayes.errors import FpaError, FpaWarning
from fpa_bayes.inference.fitting import DEFAULT_MODEL, fit
from fpa_bayes.inference.result import curve_draws

# Positions × outcomes. Past this, tuning the paper's model takes longer than all the rest.
_MOST_CELLS_UNASKED = 20_000


@dataclass(frozen=True)
class Analysis:
    main: Findings
    beside: Findings | None = None
    reference: Reference | None = None
    reference_name: str = "the reference"
    notes: tuple[str, ...] = ()

    def with_fit_beside(self, other: xr.DataTree) -> "Analysis":
        main = self.main
        beside = Findings.of(other, main.level, main.min_size, main.min_probability)
        if beside.outcomes != main.outcomes or not np.array_equal(beside.positions, main.positions):
            raise FpaError("the fit given as `beside` has other positions or outcomes")
        return replace(self, beside=beside)

    def with_other_model(self, **tuning: Any) -> "Analysis":
        """Fit the paper's model too, with this `tuning`; or ours, if the main fit is that."""
        main = self.main
        model, options = (DEFAULT_MODEL, {}) if main.model == "pooled" else ("pooled", tuning)
        too_long = main.curve["mean"].size > _MOST_CELLS_UNASKED and not options
        if too_long or len(main.outcomes) > MOST_OUTCOMES:
            note = (
                f"With {len(main.positions):,} positions and {len(main.outcomes)} outcomes, the "
                f"{model} model was not fitted for comparison. Choose it as the model to see it."
            )
            return replace(self, notes=(*self.notes, note))
        # Its checks of the data would repeat those of the main fit.
        with warnings.catch_warnings(action="ignore", category=FpaWarning):
            other = fit(main.data, model, seed=int(main.fit.attrs["seed"]), **options)
        return self.with_fit_beside(other)

    @property
    def models(self) -> list[Findings]:
        return [self.main] if self.beside is None else [self.main, self.beside]

    @property
    def tuned(self) -> Findings | None:
        """The first of the fits that was cross-validated."""
        return next((each for each in self.models if "tuning" in each.fit.children), None)

    @cached_property
    def scores(self) -> list[pd.Series]:
        """Each model's score against the reference, if there is one."""
        if self.reference is None:
            return []
        return [score(each.fit, self.reference, level=each.level) for each in self.models]

    @cached_property
    def reference_curve(self) -> xr.DataArray | None:
        """At the fit's positions and outcomes; NaN where the reference has no say."""
        if self.reference is None:
            return None
        curve = reference_curve(self.main.fit, self.reference)[0]
        return curve.reindex(position=self.main.positions, outcome=self.main.outcomes)

    @cached_property
    def reference_noise(self) -> float:
        """About the TVD that the true curve itself would have from the reference."""
        if self.reference is None:
            return np.nan
        variance = reference_curve(self.main.fit, self.reference)[1].to_numpy()
        return float(np.sqrt(2 / np.pi * variance).sum(1).mean() / 2)

    @cached_property
    def expected_tvd(self) -> float:
        """The main fit's TVD from the true curve, by its own account."""
        mean = self.main.curve["mean"].to_numpy()
        return float(np.mean([tvd(draw, mean).mean() for draw in curve_draws(self.main.fit)]))
