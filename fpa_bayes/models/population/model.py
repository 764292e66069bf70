"""`Population`: how the chance and the size of a move depend on facts, over many questions.

Each question follows `Branching`, whose moves each have a class of variance. A move is real if its
class is one of the four largest. With x_s the facts of move s, and q its question:

    logit P(s is real) = the default's + x_s·chance + question q's own
    P(class c | real) ∝ the default's · exp(c · (x_s·size + question q's own))

`coefficients.py` has the prior that this gives, `evidence.py` what a question says of it, and
`graph.py` the PyMC model that learns it.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np
import xarray as xr
from pydantic import ValidationError

from fpa_bayes.data.questions import questions
from fpa_bayes.errors import FpaError
from fpa_bayes.io.files import atomic_path, require_replaceable
from fpa_bayes.models.base import prepared
from fpa_bayes.models.branching.model import Branching
from fpa_bayes.models.branching.prior import DEFAULT_PRIOR, MovePrior
from fpa_bayes.models.nuts import PyMCModel
from fpa_bayes.models.population.coefficients import EFFECTS, Coefficients
from fpa_bayes.models.population.design import Design, terms_of
from fpa_bayes.models.population.evidence import QuestionMoves
from fpa_bayes.models.population.graph import graph


@dataclass(frozen=True)
class Learned(Branching):
    """`Branching`, with a prior that was learned from a population, or read from a file."""

    name: ClassVar[str] = "population"

    @property
    def recorded_name(self) -> str:
        return self.name if self.move_prior.facts else "branching"

    @property
    def replaced(self) -> list[str]:
        """Its name already says what was learned."""
        learned = {"facts", *self.move_prior.sizes} if self.move_prior.facts else set()
        return [name for name in super().replaced if name not in learned]

    def save(self, path: str | Path) -> None:
        """Write it as a small JSON file, which `Population.learned` reads."""
        require_replaceable(Path(path), _read, "exists and is not a learned prior; write elsewhere")
        with atomic_path(path) as scratch:
            scratch.write_text(self.move_prior.model_dump_json(indent=1), encoding="utf-8")


@dataclass(frozen=True)
class Population:
    """One hierarchical model over a tree of questions: which kinds of position hold the moves?

    Its fit is a tree with a fit for each question, under the whole prior as fitted to all. The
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

    def build(self, data: xr.DataTree, seed: int = 0) -> PyMCModel:
        """Write the model of the coefficients in PyMC, with likelihoods under the default prior.

        Parameters
        ----------
        data : DataTree
            Many questions.
        seed : int
            For the sampler that gives each move's likelihood.

        Returns
        -------
        pymc.Model
            With `chance` and `size` for each term. `question_z` is each question's own shift of
            both, in standard deviations.
        """
        named = {str(name): prepared(each) for name, each in questions(data).items()}
        design = Design.of(self.formula, named.values())
        none = Coefficients.of(design, np.zeros((len(EFFECTS), len(design.names))))
        weighed = {q: QuestionMoves.of(d, design).evidence(none, seed) for q, d in named.items()}
        return graph(design, weighed)

    @staticmethod
    def learned(source: xr.DataTree | str | Path | None = None) -> Learned:
        """Give what a population learned, as a model for new questions.

        Parameters
        ----------
        source : DataTree or path, optional
            The result of fitting a `Population`, or a file from the returned model's `save`.
            Without it, the default prior.

        Returns
        -------
        Branching
            With that whole prior, and a method `save(path)`.
        """
        if source is None:
            return Learned(steps=DEFAULT_PRIOR)
        if not isinstance(source, xr.DataTree):
            return Learned(steps=_read(Path(source).expanduser()))
        if "population" not in source.attrs:
            raise FpaError("expected the result of fpa.fit(tree, fpa.Population(…))")
        return Learned(steps=MovePrior.model_validate_json(source.attrs["population"]))


def prior_of(given: Branching | xr.DataTree | str | Path | None) -> MovePrior | None:
    """From what a user gives as `prior`."""
    if isinstance(given, Branching):
        if given.priors:
            raise FpaError("a run can't plan by replaced priors; set them in the prior's file")
        return given.steps
    if given is not None and not isinstance(given, xr.DataTree | str | Path):
        raise FpaError("prior must be a learned prior's file, or what Population.learned gives")
    return None if given is None else Population.learned(given).steps


def _read(path: Path) -> MovePrior:
    try:
        return MovePrior.model_validate_json(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise FpaError(f"{path}: {error.strerror}") from error
    except (ValidationError, UnicodeDecodeError) as error:
        why = "save it as UTF-8"
        if isinstance(error, ValidationError):
            why = "; ".join(
                f"{'.'.join(map(str, fault['loc'])) or 'file'}: {fault['msg']}"
                for fault in sorted(error.errors(), key=lambda each: each["type"] == "missing")[:2]
            )
        raise FpaError(f"{path} is not a learned prior that fpa-bayes can read ({why})") from None
