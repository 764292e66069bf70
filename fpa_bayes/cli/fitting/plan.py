"""The options of `fpa fit`, checked before any work."""

from dataclasses import dataclass
from pathlib import Path

from fpa_bayes.analysis.findings import MIN_PROBABILITY, MIN_SIZE
from fpa_bayes.cli.fitting.own_model import load_builder
from fpa_bayes.errors import FpaError, require_choice, require_fraction, require_whole
from fpa_bayes.inference.fitting import DEFAULT_MODEL, MODELS, SAMPLERS, Builder
from fpa_bayes.models.kernels.pelt import COSTS

_LEAST = {"samples": 1, "stride": 1, "budget": 1, "draws": 4, "jobs": 1, "seed": 0}


@dataclass(frozen=True)
class Plan:
    model: str = DEFAULT_MODEL
    samples: int | None = None
    stride: int = 1
    budget: int | None = None
    precision: float | None = None
    level: float = 0.9
    min_size: float = MIN_SIZE
    min_probability: float = MIN_PROBABILITY
    cost: str | None = None
    penalty: float | None = None
    bandwidth: float | None = None
    sampler: str = "auto"
    draws: int | None = None
    jobs: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        for name, least in _LEAST.items():
            if getattr(self, name) is not None:
                require_whole(f"--{name}", getattr(self, name), least)
        for name in ("level", "min_size", "precision"):
            if getattr(self, name) is not None:
                require_fraction(f"--{name.replace('_', '-')}", getattr(self, name))
        if not 0 <= self.min_probability <= 1:
            raise FpaError(f"--min-probability is {self.min_probability}; it must be from 0 to 1")
        if self.penalty is not None and not self.penalty >= 0:
            raise FpaError(f"--penalty is {self.penalty}; it must be 0 or more")
        if self.bandwidth is not None and not self.bandwidth > 0:
            raise FpaError(f"--bandwidth is {self.bandwidth}; it must be more than 0")
        if self.cost is not None:
            require_choice("cost", self.cost, COSTS)
        require_choice("sampler", self.sampler, SAMPLERS)
        if self.samples and self.is_adaptive:
            raise FpaError("give --samples for an even run, or --budget or --precision, not both")
        if self.stride > 1 and not self.samples:
            raise FpaError("--stride needs --samples, the rollouts to keep at each position")
        self.resolved_model()

    @property
    def is_adaptive(self) -> bool:
        return self.budget is not None or self.precision is not None

    @property
    def tuning(self) -> dict[str, str | float]:
        """The settings of the paper's model that were fixed."""
        given = {"cost": self.cost, "penalty": self.penalty, "bandwidth": self.bandwidth}
        return {name: value for name, value in given.items() if value is not None}

    def resolved_model(self) -> str | Builder:
        if self.model.endswith(".py"):
            return load_builder(Path(self.model).expanduser())
        if self.model not in MODELS:
            raise FpaError(
                f"unknown model {self.model!r}; choose from {', '.join(MODELS)}, or give a .py "
                "file with build(data)"
            )
        return self.model
