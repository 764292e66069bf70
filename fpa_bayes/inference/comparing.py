"""Rank models by how well they predict rollouts that they did not see."""

import warnings
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import xarray as xr

from fpa_bayes.errors import FpaError, FpaWarning, require_whole
from fpa_bayes.inference.fitting import MODELS, Builder, fit, model_name, prepared
from fpa_bayes.inference.result import curve_draws
from fpa_bayes.models.observations import Observations
from fpa_bayes.progress import track

_DRAWS = 100


def compare(
    data: xr.Dataset,
    models: Sequence[str | Builder] | Mapping[str, str | Builder] = tuple(MODELS),
    *,
    folds: int = 5,
    seed: int = 0,
) -> pd.DataFrame:
    """Cross-validate `models` over the rollouts of one question; the best comes first.

    `log_score` is the mean log-probability of a held-out rollout's outcome. `difference` is from
    the best model's, and `difference_se` its standard error over positions.
    """
    require_whole("folds", folds, least=2)
    named = models if isinstance(models, Mapping) else {model_name(m): m for m in models}
    if not named or len(named) < len(models):
        raise FpaError("give one or more models with different names, or a dict of names to models")
    data = prepared(data)
    seen = Observations.of(data)
    scores = np.zeros((len(named), len(seen.positions)))
    parts = seen.folds(folds, np.random.default_rng([seed, 3]))
    for held_out in track(parts, "Comparing", folds):
        counts = data["counts"] - held_out
        kept = counts.sum("outcome") / np.maximum(data["counts"].sum("outcome"), 1)
        train = data.drop_dims("rollout", errors="ignore").assign(
            counts=counts, generated_tokens=data["generated_tokens"] * kept
        )
        for row, model in zip(scores, named.values(), strict=True):
            with warnings.catch_warnings(action="ignore", category=FpaWarning):
                mean = curve_draws(fit(train, model, seed=seed, draws=_DRAWS)).mean(0, dtype=float)
            row += (seen.combine(held_out) * np.log(np.maximum(mean, 1e-12))).sum(1)

    scores = scores[:, seen.sampled] / seen.counts.sum()
    difference = scores - scores[scores.sum(1).argmax()]
    table = {
        "log_score": scores.sum(1),
        "difference": difference.sum(1),
        "difference_se": difference.std(1) * np.sqrt(difference.shape[1]),
    }
    index = pd.Index(list(named), name="model")
    return pd.DataFrame(table, index).sort_values("log_score", ascending=False)
