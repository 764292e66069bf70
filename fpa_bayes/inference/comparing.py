"""Rank models by how well they predict rollouts that they did not see."""

import warnings
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import xarray as xr

from fpa_bayes.data.checked import has_checks
from fpa_bayes.data.curve import SHARES
from fpa_bayes.data.schema import validate
from fpa_bayes.errors import FpaError, FpaWarning, require_whole
from fpa_bayes.inference.choosing import MODELS, ModelChoice, chosen_model, model_name, suited
from fpa_bayes.models.base import prepared
from fpa_bayes.models.observations import Observations
from fpa_bayes.models.sampling import DEFAULT_CHAINS, Sampling
from fpa_bayes.progress import track

_DRAWS = 100


def compare(
    data: xr.Dataset,
    models: Sequence[ModelChoice] | Mapping[str, ModelChoice] = tuple(MODELS),
    *,
    folds: int = 5,
    seed: int = 0,
) -> pd.DataFrame:
    """Rank models by cross-validation over the rollouts of one question.

    Parameters
    ----------
    data : Dataset
        One question's rollouts.
    models : list or dict
        Names, models or functions, as for `fit`. A dict gives them names.
    folds : int
        The rollouts are dealt into this many parts, and each is held out in turn.
    seed : int
        For the dealing and the fits.

    Returns
    -------
    DataFrame
        The best model first. `log_score` is the mean log-probability of a held-out outcome,
        `difference` is from the best model's, and `difference_se` is its standard error.

    Examples
    --------
    >>> fpa.compare(fpa.simulate(positions=20)[0], ["pooled", "raw"])
    """
    require_whole("folds", folds, least=2)
    named = models if isinstance(models, Mapping) else {model_name(m): m for m in models}
    if not named or len(named) < len(models):
        raise FpaError("give one or more models with different names, or a dict of names to models")
    data = prepared(validate(data))
    SHARES.require(data, "compare ranks models of labels; for numbers, use fpa.split and fpa.score")
    if has_checks(data):
        raise FpaError("compare predicts the labels as read, so give it rollouts without checks")
    chosen = [suited(chosen_model(model), data) for model in named.values()]
    if any(getattr(model, "written", None) is not None for model in chosen):
        raise FpaError("a pm.Model has seen all the rollouts; give the function that builds it")
    sampling = Sampling.plan(data, DEFAULT_CHAINS, _DRAWS, seed)
    seen = Observations.of(data)
    scores = np.zeros((len(named), len(seen.positions)))
    parts = seen.folds(folds, np.random.default_rng([seed, 3]))
    for held_out in track(parts, "Comparing", folds):
        counts = data["counts"] - held_out
        kept = counts.sum("outcome") / np.maximum(data["counts"].sum("outcome"), 1)
        train = data.drop_dims("rollout", errors="ignore").assign(
            counts=counts, generated_tokens=data["generated_tokens"] * kept
        )
        for row, model in zip(scores, chosen, strict=True):
            with warnings.catch_warnings(action="ignore", category=FpaWarning):
                curve = model.sample(train, sampling)["posterior"]["outcome_prob"]
            mean = curve.to_numpy().mean((0, 1), dtype=float)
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
