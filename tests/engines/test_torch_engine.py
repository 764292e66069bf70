"""The torch engine on tiny random networks of several architectures."""

from collections import Counter
from contextlib import ExitStack
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from fpa_bayes.engines.base import Request
from fpa_bayes.engines.choosing import EngineChoice
from fpa_bayes.errors import FpaError

pytestmark = pytest.mark.engine

SMALL = {
    "vocab_size": 24,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 64,
    "initializer_range": 0.2,
    "eos_token_id": 23,
    "bos_token_id": 1,
    "pad_token_id": 0,
}
GROUPED = {"num_key_value_heads": 2}
ARCHITECTURES = {
    "llama": GROUPED,
    "gpt2": {},
    "mistral": GROUPED | {"sliding_window": 5},
    "gemma2": GROUPED | {"sliding_window": 5, "head_dim": 8},
    "lfm2": GROUPED | {"layer_types": ["conv", "full_attention"]},
}


def make(kind, in_flight):
    """The engine, and the probabilities of an untouched copy of its network."""
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    from fpa_bayes.engines.torch_engine import TorchEngine

    def network():
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(kind, **SMALL, **ARCHITECTURES[kind])
        return transformers.AutoModelForCausalLM.from_config(config).eval()

    def probs(tokens, temperature):
        with torch.no_grad():
            return (plain(torch.tensor([tokens])).logits[0] / temperature).softmax(-1).numpy()

    plain, sampled = network(), network()
    sampled.generation_config.top_k = 1
    tokenizer = SimpleNamespace(eos_token_id=None, decode=lambda ids, **_: "x" * len(ids))
    return TorchEngine(kind, sampled, tokenizer, in_flight), probs


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_batching_and_cache_reuse_change_no_probability(kind):
    engine, probs = make(kind, in_flight=7)
    paths = np.random.default_rng(0).integers(1, 23, (2, 20)).tolist()
    prefixes = [(*path[:at], branch) for path in paths for at in (0, 3, 19, 8) for branch in (4, 5)]
    requests = [Request(p, 64 - len(p), 0.8, seed) for seed, p in enumerate(prefixes * 2)]
    completions = list(engine.generate(requests))
    assert sorted(done.request.seed for done in completions) == list(range(32))
    for done in completions:
        prefix, ids = done.request.prefix, done.token_ids
        truth = probs((*prefix, *ids), 0.8)[len(prefix) - 1 : -1][range(len(ids)), ids]
        assert done.logprob == pytest.approx(np.log(truth).sum(), abs=1e-3)
    [alone] = engine.generate([completions[-1].request])
    assert alone.token_ids == completions[-1].token_ids


def test_pairs_of_tokens_come_as_often_as_their_probability():
    engine, probs = make("llama", in_flight=512)
    count, prefix = 20_000, (3, 4, 5)
    requests = (Request(prefix, 2, 1.3, seed) for seed in range(count))
    seen = Counter(tuple(done.token_ids) for done in engine.generate(requests))
    first = probs(prefix, 1.3)[-1].astype(float)
    truth = {(23,): first[23]}
    for token in range(23):
        second = probs((*prefix, token), 1.3)[-1]
        truth |= {(token, other): first[token] * second[other] for other in range(24)}
    expected = np.array(list(truth.values()))
    observed = [seen[pair] for pair in truth]
    assert sum(observed) == count
    assert stats.chisquare(observed, expected * count / expected.sum()).pvalue > 0.001


def test_a_model_that_cannot_be_loaded_is_named(tmp_path):
    pytest.importorskip("torch")
    with pytest.raises(FpaError, match="could not load"):
        EngineChoice("torch").start(str(tmp_path), ExitStack())
