"""From what a user gives as `model` to a `Model`."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import xarray as xr

from fpa_bayes.errors import FpaError, require_choice
from fpa_bayes.models.base import Model
from fpa_bayes.models.branching import Branching
from fpa_bayes.models.pooled import Pooled
from fpa_bayes.models.raw import Raw
from fpa_bayes.models.sampling import Groups, Sampling
from fpa_bayes.models.segments import Segments

if TYPE_CHECKING:
    import pymc as pm

type Builder = Callable[..., "pm.Model"]
type ModelChoice = str | Model | Builder

MODELS: dict[str, Any] = {
    kind.__name__.lower(): kind for kind in (Branching, Segments, Pooled, Raw)
}
DEFAULT_MODEL = "branching"


@dataclasses.dataclass(frozen=True)
class UsersModel(Model):
    name: str
    write: Builder

    def graph(self, data: xr.Dataset, seed: int) -> "pm.Model":
        return self.write(data)

    def sample(self, data: xr.Dataset, sampling: Sampling) -> Groups:
        return self.sample_with_pymc(data, sampling)


def chosen_model(model: ModelChoice, **options: Any) -> Model:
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


def model_name(model: ModelChoice) -> str:
    """A user's function goes by its name or, if that is just `build`, by its module's."""
    if isinstance(model, str | Model):
        return (
            model
            if isinstance(model, str)
            else getattr(model, "name", type(model).__name__.lower())
        )
    name = getattr(model, "__name__", "custom")
    return model.__module__.rpartition(".")[2].strip("_") if name == "build" else name
