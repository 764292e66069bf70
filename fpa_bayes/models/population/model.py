"""`Population`: how the chance and the size of a step depend on facts, over many questions.

Each question follows `Branching`, whose steps each have a class of variance. A step is real if its
class is one of the four largest. With x_s the facts of step s, and q its question:

    logit P(s is real) = the default's + x_s·chance + question_chance_q
    P(class c | real) ∝ the default's · exp(c · x_s·size)
    chance, size ~ Normal             question_chance ~ Normal(0, question_sd)

The classes are summed out, against each step's likelihood given the rest of its question. Those
likelihoods come from `Branching`'s sampler, and are worked out again once the prior has moved.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
import xarray as xr
from pydantic import BaseModel, FiniteFloat, ValidationError, model_validator
from scipy.special import logsumexp, softmax

from fpa_bayes.data.named_outcomes import is_numeric
from fpa_bayes.data.schema import questions
from fpa_bayes.errors import FpaError
from fpa_bayes.io.files import atomic_path, require_replaceable
from fpa_bayes.models.base import prepared
from fpa_bayes.models.branching import Branching
from fpa_bayes.models.population.design import Design, terms_of
from fpa_bayes.models.steps.layout import END, Layout
from fpa_bayes.models.steps.prior import class_log_odds

if TYPE_CHECKING:
    import pymc as pm

EFFECTS = ("chance", "size")
_SMALL, _REAL = slice(None, 3), slice(3, None)
_CHANCE_SD, _SIZE_SD = 1.5, 0.5


class Coefficients(BaseModel, frozen=True):
    """What a population learned. It is the prior of `Branching`'s steps, and the saved file."""

    format_version: Literal[2] = 2
    design: Design
    chance: list[FiniteFloat]
    size: list[FiniteFloat]

    @model_validator(mode="after")
    def _one_for_each_term(self) -> Self:
        named = {name for term in self.design.terms for name in term} <= self.design.facts.keys()
        if not (named and len(self.chance) == len(self.size) == len(self.design.names)):
            raise ValueError("the coefficients do not match their terms")
        return self

    def log_odds(self, data: xr.Dataset, layout: Layout) -> np.ndarray:
        """(step, class), to add to the default's."""
        facts, default = self.design.matrix(data)[layout.step_row], class_log_odds(data, layout)
        added = np.zeros_like(default)
        tilt = np.outer(facts @ self.size, np.arange(added[:, _REAL].shape[1]))
        tilt -= logsumexp(tilt, 1, softmax(default[:, _REAL], 1), keepdims=True)
        added[:, _REAL] = (facts @ self.chance)[:, None] + tilt
        return added * (layout.step_slot != END)[:, None]


@dataclass(frozen=True)
class Learned(Branching):
    """`Branching`, with what a population learned as its prior."""

    steps: Coefficients | None = None
    name: ClassVar[str] = "population"

    def save(self, path: str | Path) -> None:
        """Write it as a small JSON file, which `Population.learned` reads."""
        assert self.steps is not None
        require_replaceable(Path(path), _read, "exists and is not a learned prior; write elsewhere")
        with atomic_path(path) as scratch:
            scratch.write_text(self.steps.model_dump_json(indent=1), encoding="utf-8")


@dataclass(frozen=True)
class Evidence:
    """What one question says of each of its steps."""

    facts: np.ndarray  # (step, coefficient)
    default: np.ndarray  # (step, class): log-odds
    likelihood: np.ndarray  # (step, class)

    @classmethod
    def of(cls, data: xr.Dataset, design: Design, model: Branching, seed: Any) -> Self:
        if is_numeric(data):
            raise FpaError("Population is a model of labels, and these outcomes are numbers")
        layout = Layout.of(data)
        likelihood = model.class_likelihoods(data, layout, np.random.default_rng(seed))
        parts = design.matrix(data)[layout.step_row], class_log_odds(data, layout), likelihood
        return cls(*(each[layout.step_slot != END] for each in parts))


@dataclass(frozen=True)
class Population:
    """One hierarchical model over a tree of questions: which kinds of position hold the steps?

    Its fit is a tree with a fit for each question, under the prior that was learned from all. The
    tree's own `posterior` holds the coefficients, which `coefficients` lists.

    Parameters
    ----------
    formula : str
        Facts of the positions or questions, joined by +, : or *. Beside the data's own, there are
        `relative_position`, `entropy` (of the next token), `model` and `condition`.

    Examples
    --------
    >>> import xarray as xr
    >>> tree = xr.DataTree.from_dict({f"q{k}": fpa.simulate(seed=k)[0] for k in range(8)})
    >>> fits = fpa.fit(tree, fpa.Population("~ entropy"))  # doctest: +SKIP
    """

    formula: str = "~ 1"

    def __post_init__(self) -> None:
        terms_of(self.formula)

    def build(self, data: xr.DataTree, seed: int = 0) -> "pm.Model":
        """Write the model of the coefficients in PyMC, with likelihoods under the default prior.

        Parameters
        ----------
        data : DataTree
            Many questions.
        seed : int
            For the sampler that gives each step's likelihood.

        Returns
        -------
        pymc.Model
            With `chance`, `size`, `question_sd` and `question_chance`.
        """
        named = {str(name): prepared(each) for name, each in questions(data).items()}
        design = Design.of(self.formula, named.values())
        return graph(
            design, {q: Evidence.of(d, design, Branching(), seed) for q, d in named.items()}
        )

    @staticmethod
    def learned(source: xr.DataTree | str | Path) -> Learned:
        """Give what a population learned, as a model for new questions.

        Parameters
        ----------
        source : DataTree or path
            The result of fitting a `Population`, or a file from the returned model's `save`.

        Returns
        -------
        Branching
            With the coefficients' posterior means as its prior, and a method `save(path)`.
        """
        if not isinstance(source, xr.DataTree):
            return Learned(steps=_read(Path(source)))
        if "population" not in source.attrs:
            raise FpaError("expected the result of fpa.fit(tree, fpa.Population(…))")
        return Learned(steps=Coefficients.model_validate_json(source.attrs["population"]))


def graph(design: Design, evidence: dict[str, Evidence]) -> "pm.Model":
    import pymc as pm

    facts, default, likelihood = (
        np.concatenate([getattr(each, name) for each in evidence.values()])
        for name in ("facts", "default", "likelihood")
    )
    question = np.repeat(np.arange(len(evidence)), [len(each.facts) for each in evidence.values()])
    likelihood = likelihood / likelihood.max(1, keepdims=True)
    if_small = (softmax(default[:, _SMALL], 1) * likelihood[:, _SMALL]).sum(1)
    real = softmax(default[:, _REAL], 1)
    usual = logsumexp(default[:, _REAL], 1) - logsumexp(default[:, _SMALL], 1)

    with pm.Model(coords={"term": design.names, "question": list(evidence)}) as model:
        chance, size = (
            pm.Deterministic(
                name, sd * design.spread @ pm.Normal(f"{name}_z", dims="term"), dims="term"
            )
            for name, sd in zip(EFFECTS, (_CHANCE_SD, _SIZE_SD), strict=True)
        )
        sd = pm.HalfNormal("question_sd", 1)
        own = pm.Deterministic(
            "question_chance", sd * pm.Normal("question_z", dims="question"), dims="question"
        )
        is_real = pm.math.sigmoid(usual + facts @ chance + own[question])
        tilt = pm.math.exp(facts @ size)
        if_real = _polynomial(real * likelihood[:, _REAL], tilt) / _polynomial(real, tilt)
        pm.Potential("steps", pm.math.log(is_real * if_real + (1 - is_real) * if_small).sum())
    return model


def _polynomial(coefficients: np.ndarray, x: Any) -> Any:
    """Σ_c coefficients[:, c]·x^c. It spares the gradient an exponential for each class."""
    total = 0
    for column in coefficients.T[::-1]:
        total = total * x + column.copy()
    return total


def _read(path: Path) -> Coefficients:
    try:
        return Coefficients.model_validate_json(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise FpaError(f"{path}: {error.strerror}") from error
    except (ValidationError, UnicodeDecodeError):
        raise FpaError(f"{path} is not a learned prior that this fpa-bayes can read") from None
