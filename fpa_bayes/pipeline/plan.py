"""The options of `analyse`, checked before any work."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fpa_bayes.collection.budget.goal import Goal
from fpa_bayes.errors import FpaError, require_choice, require_whole
from fpa_bayes.inference.choosing import DEFAULT_MODEL, ModelChoice, chosen_model, model_file
from fpa_bayes.inference.fitting import FitRequest
from fpa_bayes.models.base import Model
from fpa_bayes.models.pooled.pelt import COSTS
from fpa_bayes.models.population.model import Learned, Population

_LEAST = {"samples": 1, "stride": 1, "draws": 4, "jobs": 1, "seed": 0}


@dataclass(frozen=True)
class Plan:
    model: ModelChoice | Population = DEFAULT_MODEL
    outcome: str | None = None
    claim: str | None = None
    samples: int | None = None
    stride: int = 1
    budget: float | None = None
    precision: float | None = None
    top: int | None = None
    price: tuple[float, float] | None = None
    level: float = 0.9
    min_size: float | None = None
    min_probability: float = 0.9
    cost: str | None = None
    penalty: float | None = None
    bandwidth: float | None = None
    sampler: str = "auto"
    draws: int | None = None
    tune: int | None = None
    target_accept: float | None = None
    counterfactual: bool = False
    jobs: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is None:
                continue
            if name in _LEAST:
                require_whole(name, value, _LEAST[name])
            elif name in ("penalty", "bandwidth", "min_size") and not value >= 0:
                raise FpaError(f"{name} is {value}; it must be a positive number")
        if self.cost is not None:
            require_choice("cost", self.cost, COSTS)
        if self.goal and self.samples:
            raise FpaError("give samples for an even run, or a budget or precision, not both")
        if self.stride > 1 and not self.samples:
            raise FpaError("stride needs samples, the rollouts to keep at each position")
        self.request()
        if not self.population:
            self.chosen_model()

    @property
    def goal(self) -> Goal | None:
        """That of an adaptive run, if one is to be replayed."""
        if all(each is None for each in (self.budget, self.precision, self.price, self.top)):
            return None
        min_size = self.min_size if self.top and self.precision else None
        file = model_file(self.model) or Path()
        is_learned = isinstance(self.model, Learned) or file.suffix == ".json"
        prior = self.model if is_learned else None
        return Goal.of(self.budget, self.precision, self.price, self.top, min_size, prior)

    @property
    def tuning(self) -> dict[str, Any]:
        """The settings of the paper's model that were fixed."""
        given = {"cost": self.cost, "penalty": self.penalty, "bandwidth": self.bandwidth}
        return {name: value for name, value in given.items() if value is not None}

    @property
    def population(self) -> Population | None:
        if model_file(self.model):
            return None
        if isinstance(self.model, str) and self.model.lstrip().startswith("~"):
            return Population(self.model)
        return self.model if isinstance(self.model, Population) else None

    def request(self) -> FitRequest:
        names = ("seed", "level", "sampler", "draws", "tune", "target_accept")
        return FitRequest(**{name: getattr(self, name) for name in names})

    def chosen_model(self) -> Model:
        if self.population or isinstance(self.model, Population):
            raise FpaError("a formula is one model over many questions, and this is a single one")
        model = chosen_model(self.model)
        return chosen_model(model, **self.tuning) if hasattr(model, "bandwidth") else model
