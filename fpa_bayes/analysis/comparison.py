"""One question's fit, beside a second model's and a reference."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr

from fpa_bayes.analysis.findings import Findings
from fpa_bayes.analysis.kinds.labels import complete_curve
from fpa_bayes.analysis.scoring import Reference, reference_curve, score_of
from fpa_bayes.data.curve import counts_of
from fpa_bayes.data.thinning import remainder
from fpa_bayes.errors import FpaError

_LEAST_LEFT_OUT = 5


@dataclass(frozen=True)
class Analysis:
    main: Findings
    beside: Findings | None = None
    reference: Reference | None = None
    reference_name: str = "the reference"
    notes: tuple[str, ...] = ()
    counterfactual: pd.DataFrame | None = None

    def scored_on(
        self, recorded: xr.Dataset, fitted: xr.Dataset, reference: xr.Dataset | None = None
    ) -> "Analysis":
        """Against the `reference`, or else the recorded rollouts that were not fitted."""
        if reference is not None:
            if not _usable(reference)[reference["position"].isin(fitted["position"])].any():
                raise FpaError("the reference has no rollouts at the input's positions")
            name = f"a reference of {_total(reference):,} rollouts"
            name += ", whose outcomes are taken as true" * self.main.is_corrected
            return replace(self, reference=reference, reference_name=name)
        if fitted is recorded or (self.main.is_corrected and _total(fitted) >= _total(recorded)):
            return self
        if self.main.is_corrected:
            return self.noting(
                "The rollouts that were left out have their outcomes as read, so they can't score "
                "a corrected curve."
            )
        rest = remainder(recorded, fitted)
        rollouts = f"{_total(rest):,} rollouts"
        if np.median(_usable(rest)[recorded["counts"].to_numpy().any((1, 2))]) >= _LEAST_LEFT_OUT:
            name = f"the {rollouts} that were left out"
            return replace(self, reference=rest, reference_name=name)
        return self.noting(
            f"Too few rollouts were left out to score against: {rollouts}, where most positions "
            f"need {_LEAST_LEFT_OUT}. Fit fewer, or give a reference."
        )

    def with_fit_beside(self, other: xr.DataTree) -> "Analysis":
        main = self.main
        beside = Findings.of(other, main.level, main.min_size, main.min_probability)
        if beside.outcomes != main.outcomes or not np.array_equal(beside.positions, main.positions):
            raise FpaError("the fit given as `beside` has other positions or outcomes")
        return replace(self, beside=beside)

    def noting(self, note: str) -> "Analysis":
        return replace(self, notes=(*self.notes, note))

    def title_of(self, found: Findings) -> str:
        return "as read" if found is self.main.as_read else found.model_title

    @property
    def models(self) -> list[Findings]:
        return [self.main] if self.beside is None else [self.main, self.beside]

    @property
    def tuned(self) -> Findings | None:
        """The first of the fits that was cross-validated."""
        return next((each for each in self.models if "tuning" in each.fit.children), None)

    @cached_property
    def _known(self) -> tuple[xr.DataArray, xr.DataArray] | None:
        return None if self.reference is None else reference_curve(self.main, self.reference)

    @cached_property
    def scores(self) -> list[pd.Series]:
        """Each model's score against the reference, if there is one."""
        return [score_of(each, *self._known) for each in self.models] if self._known else []

    @cached_property
    def reference_curve(self) -> xr.DataArray | None:
        """At the fit's positions and outcomes; NaN where the reference has no say."""
        return self._known[0].reindex_like(self.main.curve) if self._known else None

    @cached_property
    def reference_noise(self) -> float:
        """About the error that the true curve itself would have from the reference."""
        if not self._known:
            return np.nan
        mean_deviation = np.sqrt(2 / np.pi * self._known[1].to_numpy().clip(0))
        return float(self.main.kind.distance(mean_deviation, 0 * mean_deviation).mean())

    @cached_property
    def expected_error(self) -> float:
        """The main fit's distance from the true curve, by its own account."""
        main = self.main
        errors = [main.kind.distance(draw, main.mean)[main.measured].mean() for draw in main.draws]
        return float(np.mean(errors))


def _total(data: xr.Dataset) -> int:
    return int(data["counts"].sum())


def _usable(data: xr.Dataset) -> np.ndarray:
    """The effective rollouts at each position; 0 where a branch has none, as scores skip those."""
    return counts_of(data).where(complete_curve(data).notnull(), 0).to_numpy().sum(1)
