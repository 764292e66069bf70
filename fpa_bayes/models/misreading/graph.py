"""The model of `labels.py` in PyMC, written around that of `Branching`, and its step method."""

from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pymc.step_methods.compound import Competence

from fpa_bayes.data.schema import COUNT_DIMS
from fpa_bayes.data.weights import normalise
from fpa_bayes.models.branching.graph import BranchingStep, branching_model
from fpa_bayes.models.branching.layout import Layout, modelled_counts
from fpa_bayes.models.branching.quick import Chain
from fpa_bayes.models.graphs import reader
from fpa_bayes.models.misreading.checks import checks_of, confused_labels, ending_of, is_read
from fpa_bayes.models.misreading.priors import Misreading
from fpa_bayes.models.misreading.sampler import Sampler, with_true_end
from fpa_bayes.models.misreading.terms import Stretches
from fpa_bayes.models.misreading.truths import PULL_SHAPE
from fpa_bayes.models.priors import WithPriors

# Beside those of the path, the step method draws these.
_DRAWN = ("end_misread", "base_outcome", "pull_rate", "pull", "misread_weight")
_MATRIX = ("outcome", "read_as")


def checked_model(data: xr.Dataset, chain: Chain, priors: WithPriors) -> pm.Model:
    data = data.drop_dims("rollout", errors="ignore")
    counts, checks = modelled_counts(data), checks_of(data)

    def observe(true: Any) -> None:
        curve = pm.modelcontext(None)["outcome_prob"]
        reads_as = _with_ending(data, curve, _errors(data, Misreading.within(priors)))
        weights = counts.sum((1, 2))[:, None] * curve
        overall = (weights[..., None] * reads_as).sum(0) / weights.sum(0)[:, None]
        pm.Deterministic("confusion", overall, dims=_MATRIX)
        read = _shares((true[..., None] * reads_as[:, None]).sum(2))
        pm.Multinomial("branch_counts", counts.sum(-1), read, observed=counts, dims=COUNT_DIMS)
        if len(checks):
            row, slot, label, truth, is_known = checks.to_numpy(int).T
            # A rollout whose branch is not known is any of those that were read like it.
            own = np.eye(counts.shape[1])[slot]
            share = np.where(is_known[:, None], own, normalise(counts[row, :, label]))
            chance = true[row] * reads_as[row, :, label][:, None] / read[row, :, label][..., None]
            pm.Categorical(
                "checked_truth", _shares((share[..., None] * chance).sum(1)), observed=truth
            )

    model = branching_model(data, chain, priors, observe)
    if CheckedStep not in pm.step_methods.STEP_METHODS:
        pm.step_methods.STEP_METHODS.insert(0, CheckedStep)
    for each in model.basic_RVs + model.deterministics:
        if each.name in _DRAWN or hasattr(each.tag, "branching"):
            each.tag.branching, each.tag.checked = (data, chain), True
    return model


def _shares(weights: Any) -> Any:
    """Chances that rounding leaves above 0 and at most 1, as PyMC's distributions demand."""
    weights = pt.maximum(weights, 1e-100)
    return weights / (weights.sum(-1, keepdims=True) * (1 + 1e-12))


def _errors(data: xr.Dataset, priors: Misreading) -> Any:
    """C (position, outcome, read as)."""
    takes_part, stretches = is_read(data, confused_labels(data)), Stretches.of(data)
    waves, eye = stretches.waves[stretches.of_row], np.eye(len(takes_part))
    coords = {"read_as": data["outcome"].values.tolist(), "wave": range(waves.shape[1])}
    pm.modelcontext(None).add_coords(coords)
    usual, by_outcome, _, _, along = priors.hyperparameters()
    level = pm.math.logit(usual) + by_outcome * pm.Normal("error_level", dims="outcome")
    walk = along * pm.Normal("error_walk", dims=("wave", "outcome"))
    rates = pt.sigmoid(level + waves @ walk) * takes_part
    rate = pm.Exponential("pull_rate", 4 / max(takes_part.sum(), 1), default_transform=None)
    pull = pm.Gamma("pull", PULL_SHAPE, rate, dims="read_as", default_transform=None)
    shape = pt.maximum(pull, 1e-9)
    weight = pm.Gamma("misread_weight", shape, 1, dims=_MATRIX, default_transform=None)
    weight = (weight + 1e-30) * np.outer(takes_part, takes_part) * (1 - eye)
    misread_as = weight / pt.maximum(weight.sum(1, keepdims=True), 1e-30)
    pm.Deterministic("error_rate", rates, dims=("position", "outcome"))
    pm.Deterministic("misread_as", misread_as, dims=_MATRIX)
    return (1 - rates[..., None]) * eye + rates[..., None] * misread_as


def _with_ending(data: xr.Dataset, curve: Any, reads_as: Any) -> Any:
    """C where the ending may be one misread text. This adds the base path's true outcome too."""
    ending, counts = ending_of(data), modelled_counts(data)
    is_late, eye = np.arange(len(counts)) >= ending.row, np.eye(counts.shape[2])
    if max(ending.base_read, ending.base_truth) >= 0:
        chance = curve[-1] * reads_as[-1, :, ending.base_read]
        chance = eye[ending.base_truth] if ending.base_truth >= 0 else chance
        # The step method draws it with the ending, and so not by these chances alone.
        own = pm.Categorical("base_outcome", _shares(chance))
        pm.Deterministic("base_outcome_prob", pt.as_tensor(eye)[own], dims="outcome")
    chance = _shares(curve[ending.row - 1] * reads_as[-1, :, ending.read])
    is_misread = pm.Bernoulli("end_misread", is_late.any() * (1 - chance[ending.read]))
    alike = normalise(counts[is_late].sum((0, 1)) + 1e-30)
    return pt.where(is_misread * is_late[:, None, None], alike, reads_as)


class CheckedStep(BranchingStep):
    """It draws the rollouts' truths, and then the path given those. NUTS takes the error rates."""

    name = "checked_branching"
    known = ("branch_counts", "checked_truth", *_DRAWN)

    def __init__(self, vars: list[Any], model: pm.Model, rng: Any = None, **_: Any) -> None:
        super().__init__(vars, model, rng)
        self.chain = deepcopy(replace(self.chain, layout=Layout.of(with_true_end(self.data))))
        self.sampler = Sampler.of(self.data, self.chain)
        self.state, self.no_rates = self.sampler.state(), self.sampler.regression(None)
        self.rows = np.unique(Stretches.of(self.data).of_row, return_index=True)[1]
        curves = [
            name for name in ("outcome_prob", "branch_outcome_prob") if name in model.named_vars
        ]
        self.present = reader(model, ["error_rate", "misread_as", *curves])

    def step(self, point: dict[str, np.ndarray]) -> tuple[dict[str, np.ndarray], list[Any]]:
        state, (rates, misread_as, *curves) = self.state, self.present(point)
        state.rates[:], state.misread_as[:] = rates[self.rows], misread_as
        state.pull[:] = np.append(point["pull"], point["pull_rate"])
        chances = np.concatenate(curves).astype(np.float32).clip(1e-30)
        self.sampler.advance(self.chain, state, chances, self.no_rates, self.rng)
        drawn = *state.end, state.pull[-1], state.pull[:-1], state.misread_as + 1e-30
        new = {
            k: np.array(v, point[k].dtype) for k, v in zip(_DRAWN, drawn, strict=True) if k in point
        }
        return super().step(point | new)

    @staticmethod
    def competence(var: Any, has_grad: bool) -> Competence:
        return Competence.IDEAL if hasattr(var.tag, "checked") else Competence.INCOMPATIBLE
