"""The PyMC model of a population's coefficients, with the steps' classes summed out.

`Branching`'s sampler gives each step's prior and posterior over its classes, under the coefficients
found so far. Their ratio stands for the step's likelihood. At those coefficients the gradient is
then that of the whole model; away from them, it treats the steps as independent.
"""

from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import softmax

from fpa_bayes.models.population.coefficients import REAL, SMALL
from fpa_bayes.models.population.design import Design

if TYPE_CHECKING:
    import pymc as pm

# The priors' sd for the intercept, then for the facts. Sizes have no intercept: the sampler's
# approximation favours the largest class a little, and an intercept would learn that.
_CHANCE_SD, _SIZE_SD = (3.0, 1.5), (0.0, 0.5)
# About how far the priors of `Branching`'s own tilts let one question stray.
_QUESTION_CHANCE_SD, _QUESTION_SIZE_SD = 2.5, 0.3


@dataclass(frozen=True)
class Evidence:
    """What one question says of its steps. All but `facts` are (step, class)."""

    facts: np.ndarray  # (step, term)
    default: np.ndarray  # log-odds
    added: np.ndarray  # log-odds, by the coefficients so far
    prior: np.ndarray  # with those, and with the question's own tilts and regimes
    posterior: np.ndarray


def graph(design: Design, evidence: dict[str, Evidence]) -> "pm.Model":
    import pymc as pm

    facts, default, added, prior, posterior = (
        np.concatenate([getattr(each, field.name) for each in evidence.values()])
        for field in fields(Evidence)
    )
    question = np.repeat(np.arange(len(evidence)), [len(each.facts) for each in evidence.values()])
    usual = np.array([each.facts.sum(0) / max(len(each.facts), 1) for each in evidence.values()])
    surplus = (posterior - prior)[:, REAL]
    # The question's own tilts are already at their posterior, where their prior balances this pull.
    pulls = [np.bincount(question, surplus @ w, len(evidence)) for w in (np.ones(4), np.arange(4))]

    def coefficients(name: str, sd: tuple[float, float]) -> Any:
        spread = design.spread * np.where(np.arange(len(design.names)), sd[1], sd[0])
        return pm.Deterministic(name, spread @ pm.Normal(f"{name}_z", dims="term"), dims="term")

    with pm.Model(coords={"term": design.names, "question": list(evidence)}) as model:
        chance, size = coefficients("chance", _CHANCE_SD), coefficients("size", _SIZE_SD)
        own_chance = pm.Normal(
            "question_chance", usual @ chance, _QUESTION_CHANCE_SD, dims="question"
        )
        own_size = pm.Normal("question_size", 0, _QUESTION_SIZE_SD, dims="question")
        tilt = pm.math.exp(facts @ size)
        odds = pm.math.exp((facts - usual[question]) @ chance + own_chance[question])
        odds /= _polynomial(softmax(default[:, REAL], 1), tilt)
        tilt *= pm.math.exp(own_size)[question]

        def total(weights: np.ndarray) -> Any:
            weights = weights * np.exp(-added)
            return weights[:, SMALL].sum(1) + odds * _polynomial(weights[:, REAL], tilt)

        pm.Potential("steps", pm.math.log(total(posterior) / total(prior)).sum())
        pm.Potential("balance", -(own_chance - usual @ chance) @ pulls[0] - own_size @ pulls[1])
    return model


def _polynomial(coefficients: np.ndarray, x: Any) -> Any:
    """Σ_c coefficients[:, c]·x^c. It spares the gradient an exponential for each class."""
    total = 0
    for column in coefficients.T[::-1]:
        total = total * x + column.copy()
    return total
