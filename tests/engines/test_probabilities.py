import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fpa_bayes.engines.probabilities import after_temperature, after_top_p, rounding_error_seen


def test_temperature_on_two_logits():
    raw = {0: math.log(0.7311), 1: math.log(0.2689)}
    assert after_temperature(raw, 0.5, 20).probs == pytest.approx({0: 0.881, 1: 0.119}, abs=1e-3)


@given(
    seed=st.integers(0, 10**6),
    spread=st.floats(0.1, 6),
    temperature=st.floats(0.05, 3) | st.just(1.0),
    top_p=st.floats(0.3, 0.99) | st.just(1.0),
    extra=st.integers(0, 400),
)
def test_the_error_from_the_top_twenty_is_within_its_bound(seed, spread, temperature, top_p, extra):
    logits = np.sort(np.random.default_rng(seed).normal(0, spread, 500))[::-1]
    logprobs = logits - np.logaddexp.reduce(logits)
    truth = np.exp(logits / temperature - np.logaddexp.reduce(logits / temperature))
    truth[np.searchsorted(truth.cumsum(), top_p) + 1 :] = 0
    truth /= truth.sum()
    found = after_temperature({i: logprobs[i] for i in [extra, *range(20)]}, temperature, 20)
    found = after_top_p(found, top_p, 20)
    assert max(abs(prob - truth[i]) for i, prob in found.probs.items()) <= found.error + 1e-9


def test_rounding_is_seen_only_where_logits_lie_on_a_grid():
    logits = np.random.default_rng(0).normal(12, 1, 20)

    def seen(values):
        return rounding_error_seen(dict(enumerate(values - np.logaddexp.reduce(values))), 1.0)

    assert seen(logits.astype("float32").astype(float)) == 0
    assert seen(logits.astype("float16").astype(float)) == pytest.approx(0.4 / 128)
    assert seen(np.round(logits * 16) / 16) == pytest.approx(0.4 / 16)
