import json

import pytest

import fpa_bayes as fpa
from tests.engines.live import MODEL, llama_cpp_url  # noqa: F401


@pytest.mark.engine
def test_a_small_model_is_held_to_labels_that_it_would_never_say(tmp_path, llama_cpp_url):  # noqa: F811
    labels = ["zebra crossing", "quince"]
    judge = fpa.Judge("Which fits?", labels=labels, server=llama_cpp_url)
    options = {"server": llama_cpp_url, "out": tmp_path / "run", "outcome": judge}
    options |= {"positions": [0, 1], "samples": 2, "design": "mixture", "stop": [" the", ".", ","]}
    data = fpa.collect("Name a colour.", max_tokens=24, read_cut_off=True, **options)
    assert data.sizes["rollout"] == 4 and set(data["rollout_outcome"].values) <= set(labels)
    assert data.attrs["base_answer"] in labels and MODEL in data.attrs["settings"]
    assert json.loads(data.attrs["judge_agreement"])["judgement"]["pairs"] >= 1
    assert fpa.load(tmp_path / "run")["counts"].equals(data["counts"])
