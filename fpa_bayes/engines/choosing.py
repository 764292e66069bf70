"""Pick an engine, and import it only when it starts."""

from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any

from fpa_bayes.engines.base import Engine
from fpa_bayes.errors import FpaError, require_choice, require_whole

_NEEDS = {"vllm": ("vllm",), "torch": ("torch", "transformers")}
# Of an engine's options, only these change what the model says. No other is stored.
_MODEL_OPTIONS = ("dtype", "kv_cache_dtype", "quantization", "revision", "tokenizer")


@dataclass(frozen=True)
class EngineChoice:
    """`engine` is "vllm", "torch", an engine that is running already, or None for the best."""

    engine: str | Engine | None = None
    servers: tuple[str, ...] = field(default=(), repr=False)
    options: Mapping[str, Any] = field(default_factory=dict, repr=False)
    in_flight: int | None = None
    timeout: float = 3600.0

    def __post_init__(self) -> None:
        if self.in_flight is not None:
            require_whole("in_flight", self.in_flight)
        if not self.timeout > 0:
            raise FpaError(f"timeout is {self.timeout!r}; it must be a number of seconds above 0")
        if self.servers and (self.engine not in (None, "server") or self.options):
            raise FpaError("a server has its own engine and options; give them where it starts")
        if isinstance(self.engine, str) and not self.servers:
            require_choice("engine", self.engine, _NEEDS)

    def model_options(self) -> dict[str, str]:
        return {name: str(self.options[name]) for name in _MODEL_OPTIONS if name in self.options}

    def default_model(self, stored: str | None) -> str:
        """The model if none is named. `stored` is that of the run being resumed."""
        if self.engine is not None and not isinstance(self.engine, str):
            return self.engine.model
        if stored:
            return stored
        if self.servers:
            from fpa_bayes.engines.server import only_model

            return only_model(self.servers)
        raise FpaError("name a --model, on Hugging Face or in a folder, or give a --server")

    def start(self, model: str, resources: ExitStack, context: int | None = None) -> Engine:
        """The engine, to be closed with `resources` unless it was running already."""
        if self.engine is not None and not isinstance(self.engine, str):
            return self.engine
        return resources.enter_context(closing(self._start(model, self.engine)))

    def _start(self, model: str, name: str | None) -> Engine:
        if self.servers:
            from fpa_bayes.engines.server import ServerEngine

            return ServerEngine(self.servers, model, self.in_flight, self.timeout)
        if _installed(name) == "vllm":
            from fpa_bayes.engines.vllm_engine import VllmEngine

            return VllmEngine.load(model, self.options, self.in_flight)
        from fpa_bayes.engines.torch_engine import TorchEngine

        return TorchEngine.load(model, self.options, self.in_flight)


def _installed(name: str | None) -> str:
    present = [extra for extra, modules in _NEEDS.items() if all(map(find_spec, modules))]
    if name in present:
        return str(name)
    if name:
        raise FpaError(f'the {name} engine is not installed; run: pip install "fpa-bayes[{name}]"')
    if not present:
        raise FpaError(
            'no engine is installed; run: pip install "fpa-bayes[vllm]" for a GPU, or pip install '
            '"fpa-bayes[torch]" for any machine. A --server needs neither'
        )
    return "torch" if "torch" in present and ("vllm" not in present or not _has_gpu()) else "vllm"


def _has_gpu() -> bool:
    import torch

    return bool(torch.cuda.is_available())
