"""One question, from its rollouts to its files."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import xarray as xr

from fpa_bayes.analysis.comparison import Analysis
from fpa_bayes.analysis.findings import Findings
from fpa_bayes.analysis.scoring import complete_curve
from fpa_bayes.cli.fitting.plan import Plan
from fpa_bayes.collection.budget.replaying import replay
from fpa_bayes.data.building import build_tree
from fpa_bayes.data.curve import position_counts
from fpa_bayes.data.schema import questions
from fpa_bayes.data.thinning import left_out, thin
from fpa_bayes.errors import FpaError
from fpa_bayes.inference.fitting import fit
from fpa_bayes.io.files import write_csv
from fpa_bayes.io.fits import save_fit
from fpa_bayes.reporting.figures import overview, png
from fpa_bayes.reporting.page import render
from fpa_bayes.reporting.text import counted

_TUNED_MODELS = ("pooled", "segments")
_LEAST_LEFT_OUT = 5


@dataclass(frozen=True)
class Question:
    recorded: xr.Dataset
    reference: xr.Dataset | None = None
    replayed: xr.Dataset | None = None


def with_replays(named: Mapping[str, Question], plan: Plan) -> dict[str, Question]:
    """The questions with what an adaptive run would have seen, all sharing one budget."""
    if not plan.is_adaptive or not named:
        return dict(named)
    recorded = {name: question.recorded for name, question in named.items()}
    kept = replay(build_tree(recorded), plan.budget, precision=plan.precision, seed=plan.seed)
    pairs = zip(named.items(), questions(kept).values(), strict=True)
    return {name: replace(question, replayed=seen) for (name, question), seen in pairs}


def analyse(question: Question, plan: Plan) -> Analysis:
    data = question.recorded if question.replayed is None else question.replayed
    if plan.samples:
        data = thin(data, plan.samples, plan.stride, plan.seed)
    reference, name, notes = _reference(question, data)
    print("Fitting. A model's first run compiles it, which can take a minute.", file=sys.stderr)
    result = fit(
        data,
        plan.resolved_model(),
        seed=plan.seed,
        level=plan.level,
        sampler=plan.sampler,
        draws=plan.draws,
        **(plan.tuning if plan.model in _TUNED_MODELS else {}),  # type: ignore[arg-type]
    )
    found = Findings.of(result, plan.level, plan.min_size, plan.min_probability)
    return Analysis(found, None, reference, name, notes).with_other_model(**plan.tuning)


def write_results(analysis: Analysis, folder: Path, name: str = "") -> None:
    print("Writing the report.", file=sys.stderr)
    found = analysis.main
    save_fit(found.fit, folder / "fit.nc")
    write_csv(found.curve_table, folder / "curve.csv")
    write_csv(found.forks, folder / "forks.csv")
    write_csv(found.alternatives, folder / "alternatives.csv")
    (folder / "curve.png").write_bytes(png(overview(analysis)))
    (folder / "report.html").write_text(render(analysis, name), encoding="utf-8")


def _reference(
    question: Question, fitted: xr.Dataset
) -> tuple[xr.Dataset | None, str, tuple[str, ...]]:
    """What to score against, what to call it, and any note on why there is nothing."""
    if question.reference is not None:
        shared = question.reference["position"].isin(fitted["position"]).to_numpy()
        if not _usable_rollouts(question.reference)[shared].any():
            raise FpaError("--reference has no rollouts at the input's positions")
        rollouts = counted(int(question.reference["counts"].sum()), "rollout")
        return question.reference, f"a reference of {rollouts}", ()
    if fitted is question.recorded:
        return None, "", ()
    rest = left_out(question.recorded, fitted)
    rollouts = counted(int(rest["counts"].sum()), "rollout")
    was_sampled = question.recorded["counts"].to_numpy().any((1, 2))
    if np.median(_usable_rollouts(rest)[was_sampled]) >= _LEAST_LEFT_OUT:
        return rest, f"the {rollouts} that were left out", ()
    note = (
        f"Too few rollouts were left out to score against: {rollouts}, where most positions need "
        f"{_LEAST_LEFT_OUT}. Fit fewer, or give --reference."
    )
    return None, "", (note,)


def _usable_rollouts(data: xr.Dataset) -> np.ndarray:
    """The effective number at each position; 0 where a branch lacks any, as `score` skips those."""
    return position_counts(data).where(complete_curve(data).notnull(), 0).to_numpy().sum(1)
