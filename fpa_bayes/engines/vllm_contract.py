"""What vLLM means by its fields, in process and over HTTP alike."""

import math
from collections.abc import Mapping
from typing import Any

from fpa_bayes.engines.base import CUT_OFF, FAILED, STOPPED, NextTokens, Request

TOP_TOKENS = 20
# A server does not say how many tokens it has; the largest vocabularies in use have half as many.
_MOST_TOKENS = 2**19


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
        "top_k": 0,
        "min_p": 0.0,
        "repetition_penalty": 1.0,
        "presence_penalty": 0.0,
        "frequency_penalty": 0.0,
        "stop": list(request.stop),
        # Some models close their reasoning with a special token.
        "skip_special_tokens": False,
        "spaces_between_special_tokens": False,
    }


def finish_reason(reported: str | None) -> str:
    # A rollout stopped for looping was cut off. Sampling it again would favour those that don't.
    return {"stop": STOPPED, "length": CUT_OFF, "repetition": CUT_OFF}.get(reported or "", FAILED)


def after_temperature(logprobs: Mapping[int, float], temperature: float) -> NextTokens:
    """Probabilities p^β / Z with β = 1/temperature, from the top log-probabilities before it.

    The unlisted tokens have a known mass r, and none exceeds the last of the top ones, m. So their
    part of Z lies between r·m^(β−1), all as large as can be, and V·(r/V)^β, spread evenly over a
    vocabulary of V. The first is used, and the second bounds the error.
    """
    if temperature == 1:
        return NextTokens({token: min(math.exp(value), 1.0) for token, value in logprobs.items()})
    ranked = sorted(logprobs.values(), reverse=True)
    peak, last = ranked[0], ranked[:TOP_TOKENS][-1]
    weights = {token: math.exp((value - peak) / temperature) for token, value in logprobs.items()}
    listed = sum(weights.values())
    rest = 1 - sum(map(math.exp, ranked))
    if rest <= 0:
        return NextTokens({token: weight / listed for token, weight in weights.items()})

    def total(log_each: float) -> float:
        return listed + rest * math.exp((log_each - peak) / temperature - log_each)

    thinnest = math.log(rest / _MOST_TOKENS)
    packed, spread = total(max(min(last, math.log(rest)), thinnest)), total(thinnest)
    probs = {token: weight / packed for token, weight in weights.items()}
    return NextTokens(probs, abs(1 / packed - 1 / spread))
