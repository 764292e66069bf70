"""One suite for all three engines, on a real model. `.ci/engines` runs it."""

import math
import os
import time
from collections import Counter
from contextlib import ExitStack

import httpx
import numpy as np
import pytest
from scipy import stats

import fpa_bayes as fpa
from fpa_bayes.collection.api import collect
from fpa_bayes.collection.text import Pieces, check_round_trip
from fpa_bayes.engines.base import Request
from fpa_bayes.engines.choosing import EngineChoice
from fpa_bayes.errors import FpaError

pytestmark = pytest.mark.engine

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
VLLM_ON_A_CPU = {
    "dtype": "float32",
    "max_model_len": 512,
    "enforce_eager": True,
    "block_size": 32,
    "enable_chunked_prefill": False,
}
CONVERSATION = [
    {"role": "user", "content": "Which is a fruit?\n(A) apple\n(B) chair"},
    {"role": "assistant", "content": "The answer is (A)."},
    {"role": "user", "content": "Which is an animal?\n(A) stone\n(B) dog"},
    {"role": "assistant", "content": "The answer is (B)."},
    {"role": "user", "content": "Which is larger?\n(A) 9.11\n(B) 9.9"},
]


class Reference:
    """The model through plain transformers, with no cache, padding or code of ours."""

    def __init__(self):
        self.torch = pytest.importorskip("torch")
        transformers = pytest.importorskip("transformers")
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
        self.network = transformers.AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32")
        text = self.tokenizer.apply_chat_template(
            CONVERSATION, add_generation_prompt=True, tokenize=False
        )
        self.prompt = self.encode(text)
        self.end = self.tokenizer.eos_token_id

    def encode(self, text):
        return tuple(self.tokenizer.encode(text, add_special_tokens=False))

    def probs(self, tokens, temperature=1.0):
        """Row i is the distribution of what follows `tokens[: i + 1]`."""
        with self.torch.no_grad():
            logits = self.network(self.torch.tensor([tokens])).logits[0]
        return (logits.double() / temperature).softmax(-1).numpy()


@pytest.fixture(scope="module")
def reference():
    return Reference()


def running_server():
    url = os.environ.get("FPA_TEST_SERVER") or pytest.skip("needs a server; run .ci/engines")
    for _ in range(240):
        try:
            httpx.get(f"{url}/health").raise_for_status()
            return url
        except httpx.HTTPError:
            time.sleep(1)
    pytest.fail("the vLLM server did not start")


@pytest.fixture(scope="module", params=["torch", "vllm", "server"])
def engine(request):
    if request.param == "server":
        choice = EngineChoice(servers=(running_server(),))
    else:
        pytest.importorskip(request.param)
        # As in a notebook, where a fit may have loaded numba before the engine starts.
        fpa.changepoints([0, 1])
        options = VLLM_ON_A_CPU if request.param == "vllm" else {"device": "cpu"}
        choice = EngineChoice(request.param, options=options)
    with ExitStack() as resources:
        yield choice.start(MODEL, resources)


def test_tokens_are_the_models_own(engine, reference):
    check_round_trip(engine.tokenizer)
    assert engine.tokenizer.encode_chat(CONVERSATION) == reference.prompt
    text = "Café 😀 , 你好 .\n\n"
    path = engine.tokenizer.encode(text)
    pieces = Pieces(engine.tokenizer, reference.prompt, path).texts
    assert "".join(pieces) == text and "" in pieces


def test_greedy_takes_the_likeliest_token_up_to_the_end(engine, reference):
    [done] = engine.generate([Request(reference.prompt, 40, 0.0)])
    probs = reference.probs((*reference.prompt, *done.token_ids))[len(reference.prompt) - 1 : -1]
    assert list(done.token_ids) == probs.argmax(1).tolist()
    assert (done.finish_reason, done.token_ids[-1]) == ("stop", reference.end)
    assert done.text == reference.tokenizer.decode(done.token_ids[:-1])


@pytest.mark.parametrize("temperature", [1.0, 0.6, 1.4])
def test_branch_probabilities_agree(engine, reference, temperature):
    """Each engine is within 5e-4 of the reference, and so within 1e-3 of the others."""
    tokens = reference.prompt + reference.encode("The answer is zebra, I think.")
    indices = range(len(reference.prompt), len(tokens))
    truth, worst = reference.probs(tokens, temperature), 0.0
    found = engine.next_tokens(tokens, indices, temperature)
    for index, likely in zip(indices, found, strict=True):
        assert {tokens[index], *np.flatnonzero(truth[index - 1] >= 0.05)} <= likely.probs.keys()
        gap = max(abs(prob - truth[index - 1, token]) for token, prob in likely.probs.items())
        assert gap <= 5e-4 + likely.error
        assert likely.error == 0 or (temperature != 1 and type(engine).__name__ == "ServerEngine")
        worst = max(worst, gap)
    print(f"largest gap {worst:.1e}, largest bound {max(each.error for each in found):.1e}")


def test_frequencies_match_probabilities(engine, reference):
    prefix, temperature, count = reference.encode("My favourite animal is the"), 0.7, 300
    requests = [Request(prefix, 1, temperature, seed) for seed in range(count)]
    seen = Counter(done.token_ids[0] for done in engine.generate(requests))
    truth = reference.probs(prefix, temperature)[-1]
    common = np.flatnonzero(truth * count >= 8)
    observed, expected = [seen[token] for token in common], truth[common] * count
    assert len(common) >= 3
    test = stats.chisquare([*observed, count - sum(observed)], [*expected, count - expected.sum()])
    assert test.pvalue > 0.001


def test_a_mixed_batch_has_true_logprobs_lengths_and_text(engine, reference):
    story = reference.encode("Once upon a time there was a small dog who")
    requests = [Request(story[: 1 + 3 * n], 6 + 12 * n, 1.0, n, tag=n) for n in range(4)]
    completions = list(engine.generate(requests))
    assert sorted(done.request.tag for done in completions) == [0, 1, 2, 3]
    assert max(len(done.token_ids) for done in completions) > 32
    for done in completions:
        prefix, ids = done.request.prefix, list(done.token_ids)
        probs = reference.probs((*prefix, *ids))[len(prefix) - 1 : -1]
        assert done.logprob == pytest.approx(np.log(probs[range(len(ids)), ids]).sum(), abs=0.01)
        if ids[-1] != reference.end:
            assert (done.finish_reason, len(ids)) == ("length", done.request.max_tokens)
            assert done.text == reference.tokenizer.decode(ids)


def test_a_logprob_is_after_temperature(engine, reference):
    [done] = engine.generate([Request(reference.prompt, 1, 0.5, 3)])
    truth = reference.probs(reference.prompt, 0.5)[-1, done.token_ids[0]]
    assert math.exp(done.logprob) == pytest.approx(truth, abs=2e-3)


def test_a_seed_repeats_and_another_differs(engine, reference):
    prefix = reference.encode("Once upon a time")
    requests = [Request(prefix, 8, 1.0, seed, tag=n) for n, seed in enumerate([2**52, 2**52, 7])]
    ids = {done.request.tag: list(done.token_ids) for done in engine.generate(requests)}
    assert ids[0] == ids[1] != ids[2]


def test_a_stop_string_stays_in_the_ids_and_not_in_the_text(engine, reference):
    [done] = engine.generate([Request(reference.encode("1, 2, 3, 4,"), 20, 0.0, stop=(", 7",))])
    assert (done.text, done.finish_reason) == (" 5, 6", "stop")
    assert reference.tokenizer.decode(done.token_ids) == " 5, 6, 7"


def test_end_tokens_are_told_from_other_special_ones(engine, reference):
    others = reference.encode("<|im_start|>The.\n")
    assert engine.end_tokens({reference.end, *others}) == {reference.end}


def test_an_abandoned_batch_leaves_the_engine_usable(engine, reference):
    prefix = reference.encode("1, 2, 3, 4,")
    batch = engine.generate([Request(prefix, length, 0.0, tag="old") for length in (1, 9)])
    next(batch)
    batch.close()
    [done] = engine.generate([Request(prefix, 12, 0.0, tag="new")])
    assert done.request.tag == "new" and done.text.startswith(" 5, 6")


def test_collecting_and_resuming(engine, reference, tmp_path):
    run = {"choices": ["9.11", "9.9"], "engine": engine, "out": tmp_path / "run", "max_tokens": 24}
    run |= {"force": {1: " larger one is"}, "design": "mixture"}
    few = collect(CONVERSATION, samples=1, **run)
    data = collect(CONVERSATION, samples=3, **run)
    assert data.sizes["rollout"] == 3 * few.sizes["rollout"] == 3 * (data.sizes["position"] + 1)
    truth = reference.probs((*reference.prompt, *data["base_token_id"].values.tolist()))
    truth = truth[len(reference.prompt) - 1 : -1]
    kept = data["branch_prob"].where(~data["is_forced"]).fillna(0).sum("branch")
    expected = np.where((truth >= 0.05) | (truth == truth.max(1, keepdims=True)), truth, 0).sum(1)
    np.testing.assert_allclose(kept, expected, atol=1e-3)
    assert fpa.outcome_curve(data).sel(outcome=data.attrs["base_answer"])[-1] == 1
    assert data.attrs["base_answer"] in ("A", "B")
    with pytest.raises(FpaError, match="context is too short"):
        collect(CONVERSATION, **run | {"max_tokens": 10_000, "out": tmp_path / "long"})


def test_collecting_on_a_budget(engine, tmp_path):
    options = {"choices": ["9.11", "9.9"], "max_tokens": 12, "check": False}
    data = collect(CONVERSATION, engine=engine, budget=300, out=tmp_path, **options)
    assert (data.attrs["design"], data.attrs["stopped_by"]) == ("adaptive", "budget")
    assert 290 <= data["generated_tokens"].sum() <= 309


@pytest.mark.parametrize("engine", ["vllm", "server"], indirect=True)
def test_a_request_that_vllm_refuses_is_a_plain_error(engine):
    with pytest.raises(FpaError, match="max_tokens must be at least 1"):
        list(engine.generate([Request((1, 2, 3), 0, 1.0)]))
