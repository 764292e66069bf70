"""The numbers that are shown of one fit, each worked out once."""

from functools import cached_property

import numpy as np
import pandas as pd

from fpa_bayes.analysis import checking, summaries
from fpa_bayes.analysis.branches import alternative_table, branch_summary
from fpa_bayes.analysis.curve import MIN_PROBABILITY, MIN_SIZE, Curve  # noqa: F401
from fpa_bayes.analysis.forking import fork_table
from fpa_bayes.data.response import pieces
from fpa_bayes.data.weights import tvd
from fpa_bayes.inference.checks.table import diagnostics


class Findings(Curve):
    branch_outcomes = cached_property(branch_summary)
    alternatives = cached_property(alternative_table)
    curve = cached_property(summaries.summary_of)
    settled = cached_property(summaries.settled_in)
    predictive_shares = cached_property(checking.predictive_shares)
    widest_traces = cached_property(checking.widest_traces)

    @property
    def model(self) -> str:
        return str(self.fit.attrs["model"])

    @property
    def model_title(self) -> str:
        return "pooled (the paper’s)" if self.model == "pooled" else self.model

    @cached_property
    def curve_table(self) -> pd.DataFrame:
        return summaries.as_table(self.curve)

    @cached_property
    def correct(self) -> pd.DataFrame | None:
        return summaries.correct_in(self.curve, self.data.attrs)

    @cached_property
    def forks(self) -> pd.DataFrame:
        return fork_table(self, self.alternatives)

    @cached_property
    def decisive_alternatives(self) -> pd.DataFrame:
        """Those that probably change the answer, whether or not they move the curve."""
        return self.alternatives[self.alternatives["probability"] >= self.min_probability]

    @cached_property
    def checks(self) -> pd.DataFrame:
        return diagnostics(self.fit)

    @cached_property
    def largest_jump_bound(self) -> float:
        """With probability `level`, no step of the curve is larger than this."""
        return float(np.quantile(self.steps.max(1, initial=0), self.level))

    @cached_property
    def movement(self) -> float:
        """How far the curve moves from start to end."""
        return float(tvd(self.mean[0], self.mean[-1]))

    def before_and_after(self, fork: pd.Series) -> tuple[pd.Series, pd.Series]:
        """The curve on each side of a row of `forks`, by outcome."""
        before, after = self.mean[[self.row(fork["span_start"]), self.row(fork["span_end"]) + 1]]
        return pd.Series(before, self.outcomes), pd.Series(after, self.outcomes)

    @cached_property
    def segments(self) -> pd.DataFrame | None:
        return summaries.segment_table(self.fit) if "tuning" in self.fit.children else None

    @cached_property
    def cuts(self) -> np.ndarray:
        """The first position of each segment but the first."""
        return self.positions[:0] if self.segments is None else self.segments["start"].values[1:]

    @cached_property
    def pieces(self) -> list[str]:
        return pieces(self.data)

    @cached_property
    def examples(self) -> pd.DataFrame:
        """The rollouts that the fit keeps: `position`, `branch`, `outcome` and `text`."""
        if "examples" not in self.fit.children:
            return pd.DataFrame(columns=["position", "branch", "outcome", "text"])
        table = self.fit["examples"].to_dataset().to_dataframe()
        return table.rename(columns=lambda name: name.removeprefix("example_"))

    @cached_property
    def focus(self) -> int:
        """The row to show first: the largest fork, or else the alternative with most effect."""
        tables = (table for table in (self.forks, self.alternatives) if len(table))
        return self.row(next((table["position"].iloc[0] for table in tables), self.positions[0]))
