"""From the recorded rollouts to what is fitted, and to what it is scored against."""

import xarray as xr

from fpa_bayes.analysis.comparison import Analysis
from fpa_bayes.analysis.counterfactual import counterfactual_importance
from fpa_bayes.analysis.findings import Findings
from fpa_bayes.collection.budget.replaying import replayed
from fpa_bayes.data.schema import Named
from fpa_bayes.data.thinning import thinned
from fpa_bayes.inference.fitting import fit_prepared
from fpa_bayes.models.base import prepared
from fpa_bayes.pipeline.plan import Plan


def why_unusable(data: xr.Dataset, plan: Plan) -> str | None:
    """What would stop a budget that the question shares with others."""
    if not data["counts"].any():
        return "there are no rollouts at all"
    if plan.goal and not data["generated_tokens"].any():
        return "a budget counts tokens, and these rollouts have no lengths"
    return None


def seen_by(plan: Plan, named: Named) -> Named:
    """What an adaptive run would have seen, if the plan asks for one. All share one budget."""
    return replayed(named, plan.goal, plan.seed) if plan.goal and named else named


def analysis_of(
    recorded: xr.Dataset, seen: xr.Dataset, reference: xr.Dataset | None, plan: Plan
) -> Analysis:
    if plan.samples:
        seen = thinned(seen, plan.samples, plan.stride, plan.seed)
    fit = fit_prepared(prepared(seen), plan.chosen_model(), plan.request())
    found = Findings.of(fit, plan.level, plan.min_size, plan.min_probability)
    counterfactual = None
    if plan.counterfactual:
        counterfactual = counterfactual_importance(fit, seen, min_size=plan.min_size)
    analysis = Analysis(found, counterfactual=counterfactual)
    return analysis.scored_on(recorded, seen, reference).with_other_model(**plan.tuning)
