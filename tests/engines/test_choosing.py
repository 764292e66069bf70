import os
import sys
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from fpa_bayes.engines import choosing
from fpa_bayes.engines.choosing import EngineChoice
from fpa_bayes.errors import FpaError
from tests.engines.live import MODEL


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({"engine": "llama"}, "choose from vllm, torch, openai, openrouter"),
        ({"engine": "torch", "servers": ("127.0.0.1:1",)}, "leave out --engine"),
        ({"options": {"data_parallel_size": 2}}, "gpus=all"),
        ({"options": {"gpus": "many"}}, "gpus is 'many'"),
    ],
)
def test_a_choice_that_cannot_work_is_refused_before_anything_starts(choice, message):
    with pytest.raises(FpaError, match=message):
        EngineChoice(**choice)


def test_looking_for_a_gpu_leaves_cuda_alone_and_a_bad_temperature_loads_nothing(monkeypatch):
    monkeypatch.setenv("PYTORCH_NVML_BASED_CUDA_CHECK", "0")
    cuda = SimpleNamespace(is_available=lambda: os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] == "1")
    monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(cuda=cuda))
    monkeypatch.setattr(choosing, "find_spec", lambda _: True)
    with pytest.raises(FpaError, match="vLLM takes a temperature of at most 2"):
        EngineChoice().start("any", ExitStack(), temperature=3)


@pytest.mark.engine
@pytest.mark.parametrize(("gpus", "layout"), [(1, (1, 1)), (3, (3, 1)), (6, (3, 2)), (8, (1, 8))])
def test_vllm_is_given_a_context_that_fits_and_a_layout_for_its_gpus(monkeypatch, gpus, layout):
    """The model has 9 attention heads."""
    pytest.importorskip("vllm")
    from fpa_bayes.engines import vllm_engine

    def refuse(**options):
        asked.update(options)
        raise RuntimeError("no GPU")

    asked = {}
    monkeypatch.setattr(vllm_engine, "LLM", refuse)
    with pytest.raises(FpaError, match="could not load"):
        EngineChoice("vllm", options={"gpus": gpus}).start(MODEL, ExitStack())
    assert (asked["tensor_parallel_size"], asked["pipeline_parallel_size"]) == layout
    assert asked["max_model_len"] == -1
