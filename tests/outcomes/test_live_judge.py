import json

import pytest

import fpa_bayes as fpa

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.mark.engine
def test_a_small_model_is_held_to_labels_that_it_would_never_say(tmp_path):
    labels = ["zebra crossing", "quince"]
    judge = fpa.Judge("Which fits?", labels=labels, model=MODEL, engine="torch")
    options = {"model": MODEL, "engine": "torch", "out": tmp_path / "run", "outcome": judge}
    options |= {"positions": [0, 1], "samples": 2, "design": "mixture", "stop": [" the", ".", ","]}
    data = fpa.collect("Name a colour.", max_tokens=24, read_cut_off=True, **options)
    assert data.sizes["rollout"] == 4 and set(data["rollout_outcome"].values) <= set(labels)
    assert data.attrs["base_answer"] in labels
    assert json.loads(data.attrs["judge_agreement"])["judgement"]["pairs"] >= 1
    assert fpa.load(tmp_path / "run")["counts"].equals(data["counts"])
