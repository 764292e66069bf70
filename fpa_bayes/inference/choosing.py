"""From what a user gives as `model` to a `Model`."""

import dataclasses
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import xarray as xr

from fpa_bayes.data.checked import has_checks
from fpa_bayes.data.curve import MEANS, SHARES, kind_of
from fpa_bayes.errors import FpaError, require_choice
from fpa_bayes.inference.own_model import UsersModel, load_builder
from fpa_bayes.models.base import Model
from fpa_bayes.models.branching.model import Branching
from fpa_bayes.models.misreading.labels import CheckedBranching
from fpa_bayes.models.misreading.scores import CheckedNumeric
from fpa_bayes.models.numeric.model import Numeric
from fpa_bayes.models.nuts import PyMCModel
from fpa_bayes.models.pooled.model import Pooled
from fpa_bayes.models.population.model import Learned, Population
from fpa_bayes.models.priors import WithPriors
from fpa_bayes.models.raw import Raw
from fpa_bayes.models.segments.model import Segments

type Builder = Callable[..., PyMCModel]
type ModelChoice = str | Path | Model | Population | Builder | PyMCModel

MODELS: dict[str, Any] = {
    kind.__name__.lower(): kind for kind in (Branching, Segments, Pooled, Raw)
}
DEFAULT_MODEL = "branching"
_DEFAULTS = {SHARES: Branching(), MEANS: Numeric()}


def model_file(model: ModelChoice) -> Path | None:
    is_file = isinstance(model, str | Path) and str(model).endswith((".py", ".json"))
    return Path(str(model)).expanduser() if is_file else None


def chosen_model(model: ModelChoice, **options: Any) -> Model:
    if file := model_file(model):
        model = load_builder(file) if file.suffix == ".py" else Population.learned(file)
    # Nobody has a pm.Model until PyMC is imported, which the quick path never does.
    if "pymc" in sys.modules and isinstance(model, sys.modules["pymc"].Model):
        if options:
            raise FpaError(f"a pm.Model is already written, so it can't take {min(options)!r}")
        return UsersModel(model_name(model), lambda _: model, model)
    if isinstance(model, Population):
        raise FpaError("a Population is fitted to a tree of questions, with no further options")
    # The names of its priors tell which default model is meant.
    named = set(priors) if isinstance(priors := options.get("priors"), Mapping) else set()
    if model == "numeric" or (
        model == DEFAULT_MODEL and named & {*Numeric.default_priors, "score_noise"}
    ):
        model = Numeric()
    if callable(model) and not isinstance(model, type):
        return UsersModel(model_name(model), lambda data: model(data, **options))
    if not isinstance(model, Model):
        require_choice("model", model, MODELS)
    chosen: Any = model if isinstance(model, Model) else MODELS[str(model)]()
    known = [field.name for field in dataclasses.fields(chosen)]
    if unknown := sorted(options.keys() - known):
        name, takes = model_name(model), ", ".join(known) or "none"
        raise FpaError(f"the model {name!r} has no option {unknown[0]!r}; it takes {takes}")
    return dataclasses.replace(chosen, **options)


def suited(model: Model, data: xr.Dataset) -> Model:
    """The default model becomes the one for these outcomes. Any other must suit them."""
    if has_checks(data):
        return correcting(model, data)
    model = _DEFAULTS[kind_of(data)] if model == Branching() else model
    model.require_suited(data)
    if isinstance(model, WithPriors) and (idle := model.priors.keys() & model.scorer_priors.keys()):
        raise FpaError(f"the prior {min(idle)!r} is of a scorer's errors, so it needs `checked`")
    return model


def correcting(choice: ModelChoice, data: xr.Dataset) -> CheckedBranching | CheckedNumeric:
    """The model of the true outcome, for rollouts that were checked."""
    model: Any = choice if isinstance(choice, Population) else chosen_model(choice)
    if type(model) not in (Branching, Learned, Numeric, CheckedBranching, CheckedNumeric):
        raise FpaError(
            f"the model {'population' if isinstance(model, Population) else model_name(model)!r} "
            "can't allow for a scorer's errors; use the default model, or leave out the checks"
        )
    if kind_of(data) is MEANS and getattr(model, "steps", None) is None:
        return CheckedNumeric(model.priors)
    model.require_suited(data)
    return CheckedBranching(model.priors, model.steps)


def model_name(model: ModelChoice) -> str:
    """A user's function goes by its name or, if that is just `build`, by its module's."""
    if isinstance(model, str | Path):
        return str(model)
    if isinstance(model, Model):
        return model.recorded_name
    name = getattr(model, "__name__", "custom")
    return model.__module__.rpartition(".")[2].strip("_") if name == "build" else name
