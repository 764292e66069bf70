import itertools

import numpy as np
import pytest

from fpa_bayes.models.branching.kernels.regimes import draw_regimes, filter_regimes
from fpa_bayes.models.branching.kernels.symbols import Prior, State

pytestmark = pytest.mark.slow


def test_the_filter_and_its_draws_match_enumeration():
    rng = np.random.default_rng(0)
    odds, factors = rng.dirichlet(np.ones(4), 5), rng.lognormal(0, 1.5, (2, 3, 4))
    kind = np.array([0, 1, 1, 0, 1], np.int8)
    switch, classes = np.array([1, 0.1, 0, 0.6, 0.3]), np.array([3, 3, 0, 1, 2], np.int8)
    every, moves = np.array(list(itertools.product(range(3), repeat=5))), np.arange(5)
    passes = switch / 3 + (1 - switch) * (every == np.roll(every, 1, axis=1))
    tilted = odds * factors[kind, every]
    joint = (passes * tilted[:, moves, classes] / tilted.sum(-1)).prod(1)

    prior, drawn = Prior(odds, kind, switch, *[None] * 10), np.empty((6000, 5), np.int8)
    state = State(None, None, classes, drawn[0], factors, np.empty((5, 3)), None, None)
    filter_regimes(prior, state)
    np.testing.assert_allclose(state.filtered[-1], np.bincount(every[:, -1], joint) / joint.sum())
    for regimes in drawn:
        draw_regimes(prior, state._replace(regimes=regimes), rng)
    seen = np.bincount(drawn @ 3 ** moves[::-1], minlength=len(every)) / len(drawn)
    np.testing.assert_allclose(seen, joint / joint.sum(), atol=0.015)
