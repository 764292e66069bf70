"""Servers with token ids, as mocks that have their traps."""

import math
from collections import Counter
from contextlib import ExitStack
from functools import partial

import numpy as np
import pytest
from scipy import stats

from fpa_bayes.collection.api import collect
from fpa_bayes.engines.base import CUT_OFF, FAILED, STOPPED, Request, TokenEngine
from fpa_bayes.engines.choosing import EngineChoice
from fpa_bayes.errors import FpaError
from tests.engines.fakes import ASSISTANT, CHOICES, EOS, FakeEngine, ask, rollout_table, token_id
from tests.engines.mock_server import MockServer, MockSglang

LEFT, RIGHT, UP, THINK = map(token_id, [" left", " right", " up", "I think"])
KINDS = {
    "vllm": MockServer,
    "vllm 0.8": partial(MockServer, old=True),
    "vllm with processed log-probabilities": partial(MockServer, processed=True),
    "vllm with speculative decoding": partial(MockServer, speculative=True),
    "sglang": MockSglang,
}


@pytest.fixture(params=KINDS)
def kind(request):
    return KINDS[request.param]


@pytest.mark.parametrize(("temperature", "top_p"), [(1.0, 1.0), (0.5, 1.0), (1.0, 0.9)])
def test_a_server_gives_what_the_model_gives(start, kind, temperature, top_p):
    model = FakeEngine()
    requests = [ask([ASSISTANT], 6, temperature, seed, top_p=top_p) for seed in range(8)]
    with kind() as server:
        engine = start(server.url + "/v1/")
        assert isinstance(engine, TokenEngine)
        for done in engine.generate(requests):
            truth = model.complete(done.request)
            for name in ("finish_reason", "text", "length", "prompt_length", "token_ids"):
                assert getattr(done, name) == getattr(truth, name)
            is_known = temperature == top_p == 1
            assert done.logprob == (pytest.approx(truth.logprob) if is_known else None)
        [likely] = engine.next_tokens((THINK, UP), [1], temperature, top_p)
    truth = {UP: 0} | model.distribution(THINK, temperature, top_p)
    assert (likely.probs, likely.error) == (pytest.approx(truth), 0)
    assert not any(b.get("logprobs") or b.get("top_logprobs_num") for b in server.rollout_bodies)


def test_a_run_on_a_server_equals_one_on_the_model(tmp_path):
    run = partial(collect, "Which way?", choices=CHOICES, samples=5)
    with MockServer() as server:
        data = run(server=server.url, out=tmp_path / "served")
    direct = run(engine=FakeEngine(), out=tmp_path / "direct")
    assert rollout_table(data) == rollout_table(direct) and data.attrs["model"] == "toy"
    np.testing.assert_allclose(data["branch_prob"], direct["branch_prob"], atol=1e-6)


def test_every_request_sets_every_sampler_and_no_watermark(start):
    with MockServer() as server:
        list(start(server).generate([ask([ASSISTANT], 9, 0.7)]))
    neutral = {"n": 1, "top_p": 1, "top_k": -1, "min_p": 0, "repetition_penalty": 1}
    neutral |= {"presence_penalty": 0, "frequency_penalty": 0, "watermarking": False}
    assert server.bodies[0].items() >= neutral.items()


def test_prompts_come_from_the_servers_template(start, kind):
    model = FakeEngine()
    model.tokenizer.template_tail = "<think>\n"
    turns = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "<think>\nSo\n"}]
    with kind(model) as server:
        engine = start(server)
        prompt, quiet = engine.prompt(turns), engine.prompt(turns[:1], thinking=False)
    assert (prompt.text, prompt.opening) == (
        "<bos><user>Hi<assistant><think>\nSo\n",
        "<think>\nSo\n",
    )
    assert prompt.token_ids == model.tokenizer.encode(prompt.text)
    assert (quiet.text, quiet.opening) == ("<bos><user>Hi<assistant><think></think>", "")


def test_a_token_outside_the_top_is_priced_and_no_other_request_is_disturbed(start, kind):
    letters = {chr(ord("A") + n): 0.7**n for n in range(25)}
    model = FakeEngine({"?": {k: v / sum(letters.values()) for k, v in letters.items()}})
    with kind(model) as server:
        [likely] = start(server).next_tokens(tuple(b"?Y"), [1], 1.0)
    assert likely.probs[ord("Y")] == pytest.approx(model.distribution(ord("?"))[ord("Y")])
    assert len(server.bodies) <= 3 and not any("logprob_token_ids" in b for b in server.bodies)


def test_end_tokens_are_found(start, kind):
    with kind() as server:
        assert start(server).end_tokens([EOS, ASSISTANT, LEFT, ord(".")]) == {EOS}


@pytest.mark.parametrize(("top_p", "ignored"), [(1.0, ()), (0.85, ()), (1.0, ["logit_bias"])])
def test_banned_tokens_are_removed_after_top_p(start, top_p, ignored):
    """Removed before, they would let "d" into the nucleus."""
    model = FakeEngine({"?": {"a": 0.5, "b": 0.24, "c": 0.14, "d": 0.12}})
    requests = [ask(b"?", 1, 1.0, seed, top_p=top_p, banned=(ord("a"),)) for seed in range(60)]
    with MockServer(model, ignored=ignored) as server:
        done = list(start(server).generate(requests))
    assert sorted(each.request.seed for each in done) == list(range(60))
    seen = Counter(each.text for each in done)
    truth = {"b": 24, "c": 14} | ({"d": 12} if top_p == 1 else {})
    expected = 60 * np.array(list(truth.values())) / sum(truth.values())
    assert seen.keys() == truth.keys()
    assert stats.chisquare([seen[text] for text in truth], expected).pvalue > 0.001


@pytest.mark.parametrize("text", [None, ""])
def test_missing_text_is_decoded_from_the_ids(start, text):
    with MockServer(fault=lambda _, reply: reply["choices"][0].update(text=text)) as server:
        [done] = start(server).generate([ask([ASSISTANT], 20, 1.0, 3)])
    assert (done.text, done.token_ids[-1]) == (FakeEngine().complete(done.request).text, EOS)
    assert done.text.startswith("I think")


@pytest.mark.parametrize(
    ("reported", "reason"),
    [("abort", FAILED), ("error", FAILED), (None, FAILED), ("repetition", CUT_OFF)],
)
def test_only_a_known_ending_makes_a_rollout(start, reported, reason):
    with MockServer(fault=lambda _, r: r["choices"][0].update(finish_reason=reported)) as server:
        [done] = start(server).generate([ask([ASSISTANT], 20, 1.0)])
    assert done.finish_reason == reason and bool(done.text) == (reason != FAILED)


def test_a_reply_without_a_choice_is_a_failure(start):
    with MockServer(fault=lambda _, reply: reply.update(choices=[])) as server:
        assert next(start(server).generate([ask([ASSISTANT], 20, 1.0)])).finish_reason == FAILED


def test_a_cap_can_be_told_from_the_limit_and_from_a_full_context(start, kind):
    endless = {"?": {"?": 1.0}}
    with kind(FakeEngine(endless, cap=5)) as server:
        limited, capped = (next(start(server).generate([ask(b"?", n, 1.0)])) for n in (5, 9))
    assert (limited.is_capped, capped.is_capped, capped.length) == (False, True, 5)
    with kind(FakeEngine(endless, context_length=40)) as server:
        engine = start(server)
        prompt = engine.prompt("?")
        requests = [Request(prompt, "?" * n, max_tokens=64, temperature=1.0) for n in (9, 38)]
        shortened, full = (next(engine.generate([request])) for request in requests)
    assert (shortened.is_capped, shortened.length) == (True, 16)
    assert (full.finish_reason, full.length, full.is_capped) == (CUT_OFF, 0, False)


def test_any_number_of_stop_strings(start):
    with MockServer() as server:
        [done] = start(server).generate([ask([LEFT], 9, 0.0, stop=(*"vxyz", " answer"))])
    assert (done.text, done.finish_reason) == (". The", STOPPED)


def test_a_temperature_that_vllm_lacks_is_refused_before_any_request():
    with MockServer() as server, ExitStack() as stack, pytest.raises(FpaError, match="at most 2"):
        EngineChoice(servers=(server.url,)).start("toy", stack, temperature=2.5)
    assert not server.bodies


def test_a_field_that_is_silently_ignored_is_noticed(start):
    with MockServer(ignored=["return_tokens_as_token_ids", "logit_bias"]) as server:
        engine = start(server)
        with pytest.raises(FpaError, match="lacks token ids"):
            engine.next_tokens((THINK, UP), [1], 1.0)
        with pytest.raises(FpaError, match="ignores logit_bias"):
            engine.end_tokens([EOS])


def test_half_precision_on_a_server_is_noticed(start):
    weights = {chr(ord("a") + n): math.exp(-0.125 * n * n) for n in range(8)}
    model = FakeEngine({"?": {k: v / sum(weights.values()) for k, v in weights.items()}})
    with MockServer(model) as server:
        assert start(server).next_tokens(tuple(b"?a"), [1], 1.0)[0].error == pytest.approx(0.05)
