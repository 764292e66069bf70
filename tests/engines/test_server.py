"""The server engine against a local mock that has vLLM's traps, and injected faults."""

import math
import threading
import time
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fpa_bayes.engines import connection
from fpa_bayes.engines.vllm_contract import after_temperature
from fpa_bayes.errors import FpaError
from tests.engines.fakes import EOS, FakeEngine, rollout_table
from tests.engines.mock_server import MockServer


@pytest.fixture
def expected(toy, tmp_path):
    return lambda **settings: toy(out=tmp_path / "expected", **settings)


def first_tries(action):
    """A fault that strikes each request once."""
    seen = set()

    def fault(body, reply):
        if body["seed"] in seen:
            return None
        seen.add(body["seed"])
        return action(reply)

    return fault


@pytest.mark.parametrize("temperature", [1.0, 0.5])
def test_a_server_gives_what_the_model_gives(toy, expected, temperature):
    with MockServer(ignored=["n"]) as server:
        data = toy(server=server.url + "/v1/", temperature=temperature)
    direct = expected(temperature=temperature)
    assert rollout_table(data) == rollout_table(direct)
    for name in ("branch_prob", "rollout_logprob"):
        np.testing.assert_allclose(data[name], direct[name], atol=1e-6)
    assert data.attrs["model"] == "toy"
    assert all(body["prompt"][-1] != EOS for body in server.rollout_bodies)


def test_every_request_has_token_ids_and_all_sampling_fields(toy):
    with MockServer() as server:
        toy(server=server.url, max_tokens=100)
    neutral = {"n": 1, "top_p": 1, "top_k": 0, "min_p": 0, "repetition_penalty": 1}
    neutral |= {"presence_penalty": 0, "frequency_penalty": 0}
    for body in server.bodies:
        assert body.items() >= neutral.items() and {"temperature", "max_tokens"} <= body.keys()
        assert all(isinstance(token, int) for token in body["prompt"])
    assert min(body["max_tokens"] for body in server.rollout_bodies) > 90


def test_no_request_reaches_past_the_context(toy):
    with MockServer(FakeEngine(context_length=150)) as server:
        with pytest.raises(FpaError, match="context is too short: it holds 150"):
            toy(server=server.url, max_tokens=140)
        assert not server.bodies
        toy(server=server.url)
    assert {len(body["prompt"]) + body["max_tokens"] for body in server.rollout_bodies} == {150}


def test_a_base_token_outside_the_top_is_looked_up(toy):
    with MockServer() as server:
        data = toy(server=server.url, base_path="I think!", check=False)
    assert data["branch_token"].values[1].tolist() == ["!", " left", " right"]
    np.testing.assert_allclose(data["branch_prob"][1], [0, 0.6, 0.37])


@pytest.mark.parametrize("reply", [500, 503, 429, "drop", b'{"choices": [{"te'])
def test_a_server_error_is_retried_with_the_same_seed(toy, expected, reply):
    with MockServer(fault=first_tries(lambda _: reply)) as server:
        assert rollout_table(toy(server=server.url)) == rollout_table(expected())
    assert set(Counter(body["seed"] for body in server.rollout_bodies).values()) == {2}


def test_a_timeout_is_retried_so_long_rollouts_are_not_dropped(toy, expected):
    def stall_if_long(reply):
        time.sleep(3 * (len(reply["choices"][0]["token_ids"]) > 4))

    with MockServer(fault=first_tries(stall_if_long)) as server:
        data = toy(server=server.url, timeout=0.5, positions=[1])
    assert rollout_table(data) == rollout_table(expected(positions=[1]))
    assert len(server.rollout_bodies) > 10


@pytest.mark.parametrize("fault", ["abort", "error", None, "short"])
def test_an_aborted_or_short_reply_is_topped_up_with_fresh_seeds(toy, fault):
    def spoil(body, reply):
        if len(server.rollout_bodies) <= 3:
            spoilt = reply["choices"][0] | {"finish_reason": fault, "text": " The answer is (B)."}
            reply["choices"] = [] if fault == "short" else [spoilt]

    with MockServer(fault=spoil) as server:
        data = toy(server=server.url, positions=[4], in_flight=1)
    assert data["counts"].sum(["position", "branch"]).values.tolist() == [10, 0, 0]
    assert len({body["seed"] for body in server.rollout_bodies}) == 8


def test_a_rollout_stopped_for_looping_counts_as_cut_off(toy):
    def looping(body, reply):
        reply["choices"][0]["finish_reason"] = "repetition"

    with MockServer(fault=looping) as server:
        data = toy(server=server.url, positions=[2], check=False)
    assert {row[2::2] for row in rollout_table(data)} == {("Other", "length")}


def test_waits_grow_and_then_the_run_stops(toy, monkeypatch):
    monkeypatch.setattr(connection, "FIRST_WAIT_SECONDS", 0.5)
    waits = []
    monkeypatch.setattr("tenacity.nap.time.sleep", waits.append)
    with MockServer(fault=lambda *_: 503) as server, pytest.raises(FpaError, match=r"503.*9 tries"):
        toy(server=server.url, in_flight=1)
    assert 0.5 <= waits[0] <= 1
    assert np.floor(waits[1:]).tolist() == [1, 2, 4, 8, 16, 30, 30]


def test_a_refusal_is_not_retried_and_what_was_in_flight_is_kept(toy, out):
    refused = threading.Event()

    def refuse_one(body, reply):
        if len(server.rollout_bodies) > 45 and not refused.is_set():
            refused.set()
            return 400
        return None

    with MockServer(fault=refuse_one) as server:
        with pytest.raises(FpaError, match="400"):
            toy(server=server.url, samples=40, in_flight=8)
        toy(server=server.url, samples=40)
    repeats = Counter(Counter(body["seed"] for body in server.rollout_bodies).values())
    assert repeats == {1: 7 * 40 - 1, 2: 1}


def test_requests_in_flight_reach_the_cap_and_no_more(toy):
    with MockServer(fault=lambda *_: time.sleep(0.05)) as server:
        toy(server=server.url, in_flight=6)
    assert server.most_at_once == 6


def test_servers_share_the_work_and_cover_for_each_other(toy, expected):
    with MockServer() as one, MockServer() as two, MockServer(fault=lambda *_: "drop") as broken:
        data = toy(server=[one.url, two.url, broken.url], samples=10)
    assert rollout_table(data) == rollout_table(expected(samples=10))
    assert min(len(server.rollout_bodies) for server in (one, two, broken)) > 3


def test_servers_must_have_the_model(toy):
    other = FakeEngine()
    other.model = "other"
    with MockServer() as one, MockServer(other) as two, pytest.raises(FpaError) as caught:
        toy(server=[one.url, two.url])
    assert f"{two.url} has no model 'toy'" in str(caught.value)


@pytest.mark.parametrize(
    "field", ["return_token_ids", "return_tokens_as_token_ids", "allowed_token_ids"]
)
def test_a_field_that_is_silently_ignored_is_noticed(toy, field):
    with MockServer(ignored=[field]) as server, pytest.raises(FpaError, match="must be vLLM"):
        toy(server=server.url)


def test_the_key_is_sent_and_never_stored_or_shown(toy, out, monkeypatch, capsys):
    monkeypatch.setenv("VLLM_API_KEY", "hunter1")
    with MockServer(key="hunter2") as server:
        with pytest.raises(FpaError, match="set VLLM_API_KEY"):
            toy(server=server.url)
        monkeypatch.setenv("VLLM_API_KEY", "hunter2\n")
        toy(server=f"{server.url}?token=hunter3")
        server.fault = lambda *_: 500
        with pytest.raises(FpaError) as echoed:
            toy(server=f"{server.url}?token=hunter3", samples=6)
    with MockServer(fault=lambda *_: "drop") as server, pytest.raises(FpaError) as dropped:
        toy(server=server.url.replace("//", "//me:hunter4@"), samples=6)
    assert "Bearer …" in str(echoed.value)
    stored = "".join(path.read_text() for path in out.iterdir())
    assert "hunter" not in f"{stored}{echoed.value}{dropped.value}{capsys.readouterr()}"


def test_an_address_that_is_no_url_is_not_repeated(toy):
    with pytest.raises(FpaError, match="not a URL") as caught:
        toy(server="ftp://me:hunter2@")
    assert "hunter2" not in str(caught.value)


def test_temperature_on_two_logits():
    raw = {0: math.log(0.7311), 1: math.log(0.2689)}
    assert after_temperature(raw, 0.5).probs == pytest.approx({0: 0.881, 1: 0.119}, abs=1e-3)


@given(
    seed=st.integers(0, 10**6),
    spread=st.floats(0.1, 6),
    temperature=st.floats(0.05, 3),
    extra=st.integers(0, 400),
)
def test_the_error_from_the_top_twenty_is_within_its_bound(seed, spread, temperature, extra):
    logits = np.sort(np.random.default_rng(seed).normal(0, spread, 500))[::-1]
    logprobs = logits - np.logaddexp.reduce(logits)
    truth = np.exp(logits / temperature - np.logaddexp.reduce(logits / temperature))
    found = after_temperature({i: logprobs[i] for i in [extra, *range(20)]}, temperature)
    assert max(abs(prob - truth[i]) for i, prob in found.probs.items()) <= found.error + 1e-9
