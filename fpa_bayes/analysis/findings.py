"""The numbers that are shown of one fit, each worked out once."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fpa_bayes.analysis.actions import action_table
from fpa_bayes.analysis.curve import Curve
from fpa_bayes.analysis.curve_tables import as_table, correct_in, segments_in, summary_of
from fpa_bayes.analysis.forks.branches import alternative_table, branch_summary, recorded_branches
from fpa_bayes.analysis.forks.distance import gain_in
from fpa_bayes.analysis.forks.rollouts import kept_examples
from fpa_bayes.analysis.forks.settling import settled_in
from fpa_bayes.analysis.forks.table import fork_table
from fpa_bayes.analysis.kinds.extremes import WORST
from fpa_bayes.analysis.kinds.labels import NOT_FORKS
from fpa_bayes.analysis.luck import luck_table
from fpa_bayes.analysis.misreading import read_draws
from fpa_bayes.analysis.scorer_errors import ScorerErrors
from fpa_bayes.analysis.sentences.forced_text import forced_answer_table, intervention_table
from fpa_bayes.analysis.sentences.importance import Ranking
from fpa_bayes.analysis.sentences.missed import Missed, missed_in
from fpa_bayes.data.checked import without_checked
from fpa_bayes.data.coverage import missing_mass
from fpa_bayes.data.schema import NOT_ANSWERS, base_slots, top_of
from fpa_bayes.data.sharing import own_tokens
from fpa_bayes.inference.checks.table import diagnostics
from fpa_bayes.inference.result import interval
from fpa_bayes.models.sampling import DRAW_DIMS

_TRACES = 3
_WITHOUT_DRAWS = ("constant_data", "observed_data", "diagnostics")


class Findings(Curve):
    branch_outcomes = cached_property(branch_summary)
    actions = cached_property(action_table)
    alternatives = cached_property(alternative_table)
    curve = cached_property(summary_of)
    luck = cached_property(luck_table)
    settled = cached_property(settled_in)
    examples = cached_property(kept_examples)

    errors = cached_property(ScorerErrors.of)

    @cached_property
    def as_read(self) -> "Findings | None":
        """Of a corrected fit, the curve that it would have had without its checks."""
        if not self.is_corrected:
            return None
        groups = {name: self.fit[name].to_dataset() for name in _WITHOUT_DRAWS}
        groups["constant_data"] = without_checked(groups["constant_data"])
        groups |= {
            "/": xr.Dataset(attrs=self.fit.attrs),
            "posterior": self.fit["as_read"].to_dataset(),
        }
        fit = xr.DataTree.from_dict(groups)
        return Findings.of(fit, self.level, self.min_size, self.min_probability)

    @property
    def model(self) -> str:
        return str(self.fit.attrs["model"])

    @property
    def model_title(self) -> str:
        if self.is_corrected:
            return f"{self.model}, corrected"
        return "pooled (the paper’s)" if self.model == "pooled" else self.model

    @cached_property
    def curve_table(self) -> pd.DataFrame:
        return as_table(self.curve)

    @cached_property
    def correct(self) -> pd.DataFrame | None:
        return correct_in(self)

    @cached_property
    def forks(self) -> pd.DataFrame:
        return fork_table(self, self.alternatives)

    @property
    def true_forks(self) -> pd.DataFrame:
        """Without the jumps that are only in how often there is no answer."""
        return self.forks[~self.forks["kind"].isin(NOT_FORKS)]

    @property
    def is_of_the_answer(self) -> np.ndarray:
        """For each step, whether it would be a true fork if it were large."""
        rows = np.arange(len(self.positions))
        return ~np.isin(self.kinds(rows[:-1], rows[1:]), list(NOT_FORKS))

    @cached_property
    def decisive_alternatives(self) -> pd.DataFrame:
        """Those that probably change the answer, whether or not they move the curve."""
        return self.alternatives[self.alternatives["probability"] >= self.min_probability]

    @cached_property
    def shown_branches(self) -> pd.DataFrame:
        """Each position's base branch and its `alternatives`, by position and slot."""
        bases = recorded_branches(self, np.arange(len(self.positions)), base_slots(self.data))
        tables = [bases.assign(is_base=True), self.alternatives.assign(is_base=False)]
        return pd.concat(tables).sort_values(["position", "branch"])

    @cached_property
    def checks(self) -> pd.DataFrame:
        return diagnostics(self.fit)

    @property
    def predictive_shares(self) -> tuple[str, xr.DataTree] | None:
        return self.kind.predictive_shares(
            read_draws(self.fit), self.sampled, self.fit.attrs["seed"]
        )

    @cached_property
    def widest_traces(self) -> xr.DataTree | None:
        """For ArviZ, each chain's draws where each third of the curve is least certain."""
        width, posterior = np.ptp(self.bounds, axis=0), self.fit["posterior"]
        parts = np.array_split(np.arange(len(width)), min(_TRACES, len(width)))
        draws = self.draws.reshape(posterior.sizes["chain"], -1, *width.shape)
        traces = {
            f"position {self.positions[row]}": (DRAW_DIMS, draws[:, :, row, width[row].argmax()])
            for row in (part[width[part].max(1).argmax()] for part in parts)
            if width[row].max() > 1e-6
        }
        if not traces or posterior.attrs.get("independent_draws"):
            return None
        coords = {dim: posterior[dim] for dim in DRAW_DIMS}
        return xr.DataTree.from_dict({"posterior": xr.Dataset(traces, coords)})

    def checks_with(self, verdict: str) -> list[str]:
        return self.checks["name"][self.checks["verdict"] == verdict].tolist()

    @property
    def generated_tokens(self) -> int:
        """Without those of rollouts that belong to another path, so that totals are right."""
        return own_tokens(self.data)

    @property
    def without_answer(self) -> dict[str, int]:
        """How many of the curve's rollouts have each label that is no answer."""
        totals = zip(self.data["outcome"].values.tolist(), self.counts.sum(0), strict=True)
        return {label: int(total) for label, total in totals if total and label in NOT_ANSWERS}

    @cached_property
    def missing_mass(self) -> tuple[int, float]:
        """The measured position whose unrecorded tokens have most probability, and how much."""
        mass = missing_mass(self.data) * self.measured
        return int(self.positions[mass.argmax()]), float(mass.max())

    def beside_missing_tokens(self, fork: Mapping[Any, Any]) -> tuple[float, bool]:
        """Their larger probability on its two sides, and whether a fork holds despite them."""
        start, end = self.rows_around(fork)
        mass = missing_mass(self.data)[[start, end]]
        gain = gain_in(self.change(start, end)) - self._reach * mass.sum()
        return float(mass.max()), bool((gain > self.min_size).mean() >= self.min_probability)

    @property
    def _reach(self) -> float:
        return self.kind.reach(self.branch_outcomes["mean"].to_numpy())

    @cached_property
    def largest_jump_bound(self) -> float:
        """With probability `level`, no step in the measured part is larger than this."""
        return self._jump_bound(self.steps)

    @cached_property
    def worst_jump_bound(self) -> float:
        """The same, whatever the unknown outcomes were."""
        return self._jump_bound(self.worst.steps.most) if self.worst else self.largest_jump_bound

    def _jump_bound(self, steps: np.ndarray) -> float:
        steps = np.pad(steps, [(0, 0), (0, 1)])
        largest = (steps + self._reach * missing_mass(self.data) * self.measured).max(1)
        return min(float(np.quantile(largest, self.level)), float(np.ptp(self.kind.limits)))

    @cached_property
    def movement(self) -> float:
        """How far the measured curve moves from start to end; 0 unless surely over `min_size`."""
        first, last = np.flatnonzero(self.measured)[[0, -1]]
        gain = gain_in(self.change(first, last))
        real = self.chance_to_differ(np.array([first]), np.array([last]), odds=1)[0]
        is_sure = real * (gain > self.min_size).mean() >= self.min_probability
        return float(gain.mean()) if is_sure else 0.0

    @property
    def movement_ends(self) -> list[float]:
        """The interval of the `movement`, and then any worst case."""
        first, last = np.flatnonzero(self.measured)[[0, -1]]
        gain = gain_in(self.change(first, last))
        ends = interval(gain, self.level).tolist()
        if self.worst:
            ends += self.worst.size(gain, first, last).limits(self.level).tolist()
        return ends

    @cached_property
    def ranking(self) -> Ranking | None:
        return None if self.default_outcome is None else Ranking(self)

    @property
    def importance(self) -> pd.DataFrame | None:
        return self.ranking.sentences if self.ranking else None

    @cached_property
    def stretches(self) -> list[dict[Any, Any]]:
        return self.ranking.stretches.to_dict("records") if self.ranking else []

    @property
    def top(self) -> int:
        """How many sentences the budget was aimed at; 0 if it was not."""
        return top_of(self.data)

    @cached_property
    def missed(self) -> Missed | None:
        return missed_in(self.ranking) if self.ranking else None

    @cached_property
    def forced_answers(self) -> pd.DataFrame | None:
        return None if self.default_outcome is None else forced_answer_table(self)

    @cached_property
    def interventions(self) -> pd.DataFrame | None:
        return intervention_table(self) if self.edits and self.default_outcome is not None else None

    @cached_property
    def segments(self) -> pd.DataFrame | None:
        return segments_in(self) if "tuning" in self.fit.children else None

    @cached_property
    def cuts(self) -> np.ndarray:
        """The first position of each segment but the first."""
        return self.positions[:0] if self.segments is None else self.segments["start"].values[1:]

    @property
    def opening_row(self) -> int:
        """Where a page opens: the `focus` if it is a sure one, or else the top sentence."""
        if len(self.forks) or len(self.decisive_alternatives):
            return self.focus
        top = [] if self.importance is None else self.importance.query("rank == 1")["position"]
        return next(map(self.row, top), int(self.measured.argmax()))

    @cached_property
    def forced_curve(self) -> xr.Dataset | None:
        """The forced answers, laid out as the curve is."""
        if self.forced_answers is None:
            return None
        table = self.forced_answers.set_index(["position", "outcome"])
        table = table.filter(["mean", "low", "high", *WORST])
        return table.to_xarray().reindex_like(self.curve)

    @cached_property
    def focus(self) -> int:
        """The row to show first: the largest fork, or else the alternative with most effect."""
        tables = (table for table in (self.forks, self.alternatives) if len(table))
        return self.row(next((table["position"].iloc[0] for table in tables), self.positions[0]))
