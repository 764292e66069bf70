"""What vLLM means by its fields, in process and over HTTP alike."""

from typing import Any

from fpa_bayes.engines.base import Request
from fpa_bayes.errors import FpaError

TOP_TOKENS = 20


def check_temperature(temperature: float) -> None:
    if temperature > 2:
        raise FpaError(f"vLLM takes a temperature of at most 2, not {temperature}; use torch")


def sampling_fields(request: Request) -> dict[str, Any]:
    """Every field that shapes sampling: a model's own config fills in any that is left out.

    Each rollout is a request of its own, so it has its own seed and is stored when it ends.
    """
    return {
        "n": 1,
        "seed": request.seed,
        "max_tokens": request.max_tokens,
        "temperature": request.temperature,
        "top_p": request.top_p,
        "top_k": -1,
        "min_p": 0.0,
        "repetition_penalty": 1.0,
        "presence_penalty": 0.0,
        "frequency_penalty": 0.0,
        "watermarking": False,
        "stop": list(request.stop),
        # Some models close their reasoning with a special token.
        "skip_special_tokens": False,
        "spaces_between_special_tokens": False,
    }
