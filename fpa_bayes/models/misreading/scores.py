"""`Numeric` as a model of the true mean, where a scorer's numbers are biased, squeezed or noisy.

With m_t the mean of the numbers as read at position t, a checked rollout has

    truth − read ~ Normal(level_t + between·(m_t − centre) + within·(read − m_t), score_noise)

This holds however rollouts were chosen by position and number. The last term averages to nothing
over a position, so the true mean is m_t + level_t + between·(m_t − centre). Noise in the scores
makes `within` negative but leaves `between` at 0, which is why they are kept apart.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import xarray as xr

from fpa_bayes.data.checked import base_truth, checked_table
from fpa_bayes.data.keys import Key
from fpa_bayes.data.named_outcomes import VALUE, outcome_info
from fpa_bayes.data.weights import normalise
from fpa_bayes.errors import FpaError
from fpa_bayes.models.branching.layout import modelled_counts
from fpa_bayes.models.misreading.priors import Misscoring
from fpa_bayes.models.misreading.regression import noise_variance
from fpa_bayes.models.misreading.terms import Columns, Design, Learned, Stretches, Terms
from fpa_bayes.models.numeric.model import Numeric
from fpa_bayes.models.sampling import DRAW_DIMS, Groups, Sampling

# The posterior's means as read, and the true ones.
READ_MEANS = {"read_mean": "outcome_mean", "read_branch_mean": "branch_mean"}


@dataclass(frozen=True)
class CheckedNumeric(Numeric):
    name: ClassVar = "numeric"

    def with_shared_errors(self, datasets: list[xr.Dataset], plan: Sampling) -> list[xr.Dataset]:
        tables = [self._checks(data, plan).assign(question=q) for q, data in enumerate(datasets)]
        unit, centre, scale = _units(checks := pd.concat(tables, ignore_index=True))
        read, mean, truth = checks[["outcome", "mean", "truth"]].to_numpy(float).T
        keys = [Key.of(data.attrs) for data in datasets]
        terms, stretches = Terms.of(keys), list(map(Stretches.of, datasets))

        def level(question: int, rows: Any) -> Columns:
            waves = stretches[question].waves[stretches[question].of_row[rows]]
            return terms.columns(keys[question], "level", waves)

        def slope(question: int, name: str, values: np.ndarray) -> Columns:
            return dict.fromkeys(terms.own_level(keys[question], name), values / scale)

        parts = []
        for question, rows in checks.groupby("question"):
            q, own = int(str(question)), rows.index.to_numpy()
            slopes = slope(q, "between", (mean - centre)[own]) | slope(
                q, "within", (read - mean)[own]
            )
            parts.append((own, level(q, rows["row"]) | slopes))
        seen = np.array([(truth - read) / unit, np.ones(len(read)), np.zeros(len(read))])
        learned = Learned.of(
            Design.of(parts), seen, Misscoring.within(self).quantiles(), True, plan
        )
        noise = unit * np.sqrt(noise_variance(learned.values[..., 0], len(read)))

        def given(question: int, data: xr.Dataset) -> xr.Dataset:
            between, within = (
                unit * learned.predicted(slope(question, name, np.ones(1)))
                for name in ("between", "within")
            )
            offset = unit * learned.predicted(level(question, slice(None))) - between * centre
            draws = ("given_chain", "given_draw")
            return data.assign(
                given_offset=((*draws, "position"), offset),
                given_slope=(draws, 1 + between[..., 0]),
                given_within=(draws, 1 + within[..., 0]),
                given_noise=(draws, noise),
                given_values=((*draws, "given_name"), learned.values),
            )

        return [given(question, data) for question, data in enumerate(datasets)]

    def _checks(self, data: xr.Dataset, plan: Sampling) -> pd.DataFrame:
        if (checks := _pairs(data)).empty:
            return checks.assign(mean=np.nan)
        means = self.uncorrected(data, plan)["outcome_mean"].mean(DRAW_DIMS).to_numpy()
        return checks.assign(mean=means[checks["row"]])

    def sample(self, data: xr.Dataset, sampling: Sampling) -> Groups:
        if "given_offset" not in data:
            if len(Misscoring.within(self).tables()) < len(self.scorer_priors):
                return self.sample_with_pymc(data, sampling)
            [data] = self.with_shared_errors([data], sampling)
        return _with_given(data, Numeric(self.priors).sample(data, sampling), sampling)

    def sample_with_pymc(self, data: xr.Dataset, sampling: Sampling) -> Groups:
        if "given_offset" in data:
            return _with_given(
                data, Numeric(self.priors).sample_with_pymc(data, sampling), sampling
            )
        groups = super().sample_with_pymc(data, sampling)
        return groups | {"as_read": self.uncorrected(data, sampling)}

    def uncorrected(self, data: xr.Dataset, sampling: Sampling) -> xr.Dataset:
        return Numeric(self.priors).sample(data, sampling.brief)["posterior"][["outcome_mean"]]

    def reported(self, data: xr.Dataset, means: dict[str, Any]) -> dict[str, Any]:
        import pymc as pm

        checks, stretches = _pairs(data), Stretches.of(data)
        (unit, centre, scale), read = _units(checks), checks["outcome"].to_numpy()
        noise, by_outcome, _, _, along = Misscoring.within(self).hyperparameters()
        level, between, within = unit * by_outcome * pm.Normal("error_level", shape=3)
        walk = unit * along * pm.Normal("error_walk", shape=stretches.waves.shape[1])
        offset = level + stretches.waves[stretches.of_row] @ walk - between * centre / scale
        slope, within = 1 + between / scale, 1 + within / scale
        noise, rows = unit * noise_variance.py_func(noise, len(read)) ** 0.5, checks["row"].values
        mean = means["outcome_mean"][1][rows]
        expected = offset[rows] + slope * mean + within * (read - mean)
        pm.Normal("checked_truth", expected, noise, observed=checks["truth"].to_numpy())
        kept = pm.modelcontext(None).coords["kept"]
        return _true(data, means, kept, offset, slope, within, noise * pm.Normal("base_noise"))

    def predictive(self, data: xr.Dataset, groups: Groups, *arguments: Any) -> Groups:
        posterior = groups["posterior"]
        read = {true: posterior[read] for read, true in READ_MEANS.items() if read in posterior}
        return Numeric(self.priors).predictive(data, {"posterior": xr.Dataset(read)}, *arguments)


def _pairs(data: xr.Dataset) -> pd.DataFrame:
    checks = checked_table(data).dropna()
    return checks.assign(row=data.get_index("position").get_indexer(checks["position"]))


def _units(checks: pd.DataFrame) -> tuple[float, float, float]:
    """That of the errors, and the centre and unit of the numbers as read."""
    if checks.empty:
        raise FpaError("no checked rollout has both a number as read and a true one")
    read, truth = checks[["outcome", "truth"]].to_numpy(float).T
    unit = max(read.std(), truth.std(), np.sqrt(np.mean((truth - read) ** 2))) or 1e-9
    return unit, read.mean(), read.std() or unit


def _with_given(data: xr.Dataset, groups: Groups, sampling: Sampling) -> Groups:
    """A fit of the numbers as read, corrected by the draws that `data` carries."""
    *line, noise, values = (
        data[f"given_{name}"].to_numpy()[:, : sampling.draws]
        for name in ("offset", "slope", "within", "noise", "values")
    )
    posterior = groups["posterior"]
    means = {
        k: (posterior[k].dims[2:], posterior[k].values)
        for k in READ_MEANS.values()
        if k in posterior
    }
    added = _true(
        data, means, posterior.indexes.get("kept"), *line, sampling.rng(8).normal(0, noise)
    )
    added |= {name: ((), values[..., h]) for h, name in enumerate(Misscoring.default_priors)}
    added = {k: ((*DRAW_DIMS, *dims), v) for k, (dims, v) in added.items()}
    as_read = posterior[["outcome_mean"]].isel(chain=[0])
    return groups | {"posterior": posterior.assign(added), "as_read": as_read}


def _true(data: xr.Dataset, means: dict[str, Any], kept: Any, *line: Any) -> dict[str, Any]:
    """The variables of a corrected fit, from arrays of draws or from tensors."""
    (offset, slope, within, base_error), info = line, outcome_info(data)
    # A scale that bounds the numbers as read may not bound the true ones.
    truths, (low, high) = _pairs(data)["truth"].to_numpy(), np.array(info.bounds, float)
    bounds = np.fmax(truths.min(initial=low), -np.inf), np.fmin(truths.max(initial=high), np.inf)
    read = means["outcome_mean"][1]
    true = (offset + slope[..., None] * read).clip(*bounds)
    weights = normalise(modelled_counts(data)[..., data.get_index("outcome").get_loc(VALUE)].sum(1))
    added = {name: means[own] for name, own in READ_MEANS.items() if own in means} | {
        "outcome_mean": (("position",), true),
        "score_offset": (("position",), offset),
        "score_slope": ((), slope),
        "score_bias": ((), (read - true) @ weights),
    }
    if "branch_mean" in means:
        rows = data.get_index("position").get_indexer([int(k.partition(":")[0]) for k in kept])
        own = offset[..., rows] + slope[..., None] * means["branch_mean"][1]
        added["branch_mean"] = ("kept",), own.clip(*bounds)
    if base_truth(data) is not None:
        added["base_value"] = (), base_truth(data) + 0 * slope
    elif isinstance(info.base, float):
        own = true[..., -1] + within * (info.base - read[..., -1]) + base_error
        added["base_value"] = (), own.clip(*bounds)
    return added
