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
from fpa_bayes.errors import FpaError
from fpa_bayes.models.branching.layout import modelled_counts
from fpa_bayes.models.misreading.priors import Misscoring
from fpa_bayes.models.misreading.regression import noise_variance
from fpa_bayes.models.misreading.terms import Columns, Design, Learned, Stretches, Terms
from fpa_bayes.models.numeric.model import Numeric
from fpa_bayes.models.nuts import PyMCModel
from fpa_bayes.models.sampling import DRAW_DIMS, Groups, Sampling

# The posterior's means as read, and the true ones.
READ_MEANS = {"read_mean": "outcome_mean", "read_branch_mean": "branch_mean"}


@dataclass(frozen=True)
class CheckedNumeric(Numeric):
    name: ClassVar = "numeric"

    def with_shared_errors(self, datasets: list[xr.Dataset], plan: Sampling) -> list[xr.Dataset]:
        tables = [self._checks(data, plan).assign(question=q) for q, data in enumerate(datasets)]
        if (checks := pd.concat(tables, ignore_index=True)).empty:
            raise FpaError("no checked rollout has both a number as read and a true one")
        read, mean, truth = checks[["outcome", "mean", "truth"]].to_numpy(float).T
        unit = max(read.std(), truth.std(), np.sqrt(np.mean((truth - read) ** 2))) or 1e-9
        centre, scale = mean.mean(), read.std() or unit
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
        checks = checked_table(data).dropna()
        rows = data.get_index("position").get_indexer(checks["position"])
        if not len(rows):
            return checks.assign(row=rows, mean=np.nan)
        means = Numeric(self.priors).sample(data, plan.brief)["posterior"]["outcome_mean"]
        return checks.assign(row=rows, mean=means.mean(DRAW_DIMS).to_numpy()[rows])

    def sample(self, data: xr.Dataset, sampling: Sampling) -> Groups:
        return self._corrected(data, Numeric(self.priors).sample(data, sampling), sampling)

    def sample_with_pymc(self, data: xr.Dataset, sampling: Sampling) -> Groups:
        groups = Numeric(self.priors).sample_with_pymc(data, sampling)
        return self._corrected(data, groups, sampling)

    def _corrected(self, data: xr.Dataset, groups: Groups, sampling: Sampling) -> Groups:
        if "given_offset" not in data:
            [data] = self.with_shared_errors([data], sampling)
        offset, slope, within, noise, values = (
            data[f"given_{name}"].to_numpy()[:, : sampling.draws]
            for name in ("offset", "slope", "within", "noise", "values")
        )
        posterior, info = groups["posterior"], outcome_info(data)
        # A scale that is known to bound the numbers as read may not bound the true ones.
        truths = checked_table(data)["truth"].dropna().to_numpy()
        low, high = np.array(info.bounds, float)
        bounds = (
            np.fmax(truths.min(initial=low), -np.inf),
            np.fmin(truths.max(initial=high), np.inf),
        )
        read = posterior["outcome_mean"].to_numpy()
        true = (offset + slope[..., None] * read).clip(*bounds)
        weights = modelled_counts(data)[..., data.get_index("outcome").get_loc(VALUE)].sum(1)
        added = {
            "outcome_mean": (posterior["outcome_mean"].dims, true),
            "score_offset": (posterior["outcome_mean"].dims, offset),
            "score_slope": (DRAW_DIMS, slope),
            "score_bias": (DRAW_DIMS, np.average(read - true, -1, weights)),
            **{k: (DRAW_DIMS, values[..., h]) for h, k in enumerate(Misscoring.default_priors)},
        }
        if "branch_mean" in posterior:
            positions = [int(label.partition(":")[0]) for label in posterior["kept"].values]
            own = offset[..., data.get_index("position").get_indexer(positions)]
            own = (own + slope[..., None] * posterior["branch_mean"].to_numpy()).clip(*bounds)
            added["branch_mean"] = posterior["branch_mean"].dims, own
        if base_truth(data) is not None:
            added["base_value"] = DRAW_DIMS, np.full(sampling.shape, base_truth(data))
        elif isinstance(info.base, float):
            own = sampling.rng(8).normal(
                true[..., -1] + within * (info.base - read[..., -1]), noise
            )
            added["base_value"] = DRAW_DIMS, own.clip(*bounds)
        kept = {read: true for read, true in READ_MEANS.items() if true in posterior}
        posterior = posterior.assign({read: posterior[true] for read, true in kept.items()})
        as_read = groups["posterior"][["outcome_mean"]].isel(chain=[0])
        return groups | {"posterior": posterior.assign(added), "as_read": as_read}

    def graph(self, data: xr.Dataset, seed: int) -> PyMCModel:
        raise FpaError(
            "checked numbers are corrected after their mean as read is fitted, so they have no "
            "single PyMC model; leave out `checked` to get the model of that mean"
        )

    def predictive(self, data: xr.Dataset, groups: Groups, *arguments: Any) -> Groups:
        posterior = groups["posterior"]
        read = {true: posterior[read] for read, true in READ_MEANS.items() if read in posterior}
        return Numeric(self.priors).predictive(data, {"posterior": xr.Dataset(read)}, *arguments)
