"""The model of `labels.py` in PyMC, written around that of `Branching`."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr

from fpa_bayes.data.schema import COUNT_DIMS
from fpa_bayes.data.weights import normalise
from fpa_bayes.models.branching.graph import branching_model
from fpa_bayes.models.branching.layout import modelled_counts
from fpa_bayes.models.branching.quick import Chain
from fpa_bayes.models.misreading.checks import checks_of, confused_labels, is_read
from fpa_bayes.models.misreading.priors import Misreading
from fpa_bayes.models.misreading.terms import Stretches
from fpa_bayes.models.misreading.truths import PULL_SHAPE
from fpa_bayes.models.priors import WithPriors


def checked_model(data: xr.Dataset, chain: Chain, priors: WithPriors) -> pm.Model:
    counts, checks = modelled_counts(data), checks_of(data)

    def observe(true: Any) -> None:
        rates, misread_as = _errors(data, Misreading.within(priors))
        eye = np.eye(counts.shape[2])
        reads_as = (1 - rates[..., None]) * eye + rates[..., None] * misread_as
        weights = counts.sum((1, 2))[:, None] * pm.modelcontext(None)["outcome_prob"]
        overall = (weights[..., None] * reads_as).sum(0) / weights.sum(0)[:, None]
        pm.Deterministic("confusion", overall, dims=("outcome", "read_as"))
        read = true @ reads_as
        pm.Multinomial("branch_counts", counts.sum(-1), read, observed=counts, dims=COUNT_DIMS)
        if len(checks):
            row, slot, label, truth, is_known = checks.to_numpy(int).T
            # A rollout whose branch is not known is any of those that were read like it.
            own = np.eye(counts.shape[1])[slot]
            share = np.where(is_known[:, None], own, normalise(counts[row, :, label]))
            chance = true[row] * reads_as[row, :, label][:, None] / read[row, :, label][..., None]
            pm.Categorical("checked_truth", (share[..., None] * chance).sum(1), observed=truth)

    return branching_model(data.drop_dims("rollout", errors="ignore"), chain, priors, observe)


def _errors(data: xr.Dataset, priors: Misreading) -> tuple[Any, Any]:
    """e (position, outcome) and w (outcome, read as)."""
    takes_part, stretches = is_read(data, confused_labels(data)), Stretches.of(data)
    waves, labels = stretches.waves[stretches.of_row], max(takes_part.sum(), 1)
    coords = {"read_as": data["outcome"].values.tolist(), "wave": range(waves.shape[1])}
    pm.modelcontext(None).add_coords(coords)
    usual, by_outcome, _, _, along = priors.hyperparameters()
    level = pm.Normal("error_level", pm.math.logit(usual), by_outcome, dims="outcome")
    walk = pm.Normal("error_walk", 0, along, dims=("wave", "outcome"))
    rates = pt.sigmoid(level + waves @ walk) * takes_part
    rate = pm.Exponential("pull_rate", 4 / labels)
    pull = pm.Gamma("pull", PULL_SHAPE, rate, dims="read_as")
    weight = pm.Gamma("misread_weight", pt.maximum(pull, 1e-9), 1, dims=("outcome", "read_as"))
    weight = (weight + 1e-30) * np.outer(takes_part, takes_part) * (1 - np.eye(len(takes_part)))
    misread_as = weight / pt.maximum(weight.sum(1, keepdims=True), 1e-30)
    return (
        pm.Deterministic("error_rate", rates, dims=("position", "outcome")),
        pm.Deterministic("misread_as", misread_as, dims=("outcome", "read_as")),
    )
