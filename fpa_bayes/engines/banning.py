"""Banned tokens on an engine that takes a bias for each token.

A bias acts before top-p, and would let in tokens from outside the nucleus. So under top-p a banned
token is drawn again. That also keeps the result right on a server that ignores a bias.
"""

import random
from dataclasses import replace

from fpa_bayes.engines.base import Completion, Request
from fpa_bayes.errors import FpaError

BIAS = 100.0
# Tokens that have 1% of the probability are missed this often in a row once in 500 million times.
_MOST_DRAWS = 2000


def bias_against(request: Request) -> dict[int, float]:
    return dict.fromkeys(request.banned, -BIAS) if request.top_p == 1 else {}


def redraw(done: Completion, draws: int) -> Request | None:
    """The request to send next if the last of so many `draws` began with a banned token."""
    request = done.request
    if not done.token_ids or done.token_ids[0] not in request.banned:
        return None
    if draws == _MOST_DRAWS:
        raise FpaError("the engine samples only tokens that it gave a probability below 1")
    return replace(request, seed=random.Random(f"{request.seed} {draws}").getrandbits(31))
