"""Collecting from an engine that has no token ids."""

import numpy as np
import pytest

import fpa_bayes as fpa
from tests.engines.fakes import FakeEngine, FakeTextEngine

PATH = "I think left. The answer is (A).\n\nI think right and on"


def test_positions_are_characters_and_rollouts_start_at_them(toy, out):
    engine = FakeTextEngine()
    data = toy(engine=engine, samples=500, every=100)
    assert (data.attrs["position_unit"], data.attrs["design"]) == ("character", "mixture")
    assert data.attrs["base_response"] == "I think left. The answer is (A)."
    assert data["position"].values.tolist() == [0, len("I think left.")]
    assert np.isnan(data["branch_prob"]).all() and "base_token" not in data
    share = fpa.outcome_curve(data).sel(position=0, outcome="A")
    assert share == pytest.approx(0.6 * 0.9 + 0.37 * 0.2, abs=0.06)
    assert fpa.load(out).identical(data)


def test_prefixes_are_the_responses_own_text(toy):
    engine = FakeTextEngine()
    data = toy(engine=engine, base_path=PATH, force={0: "I think up"}, check=False)
    prefixes = {request.prefix for request in engine.rollout_requests if request.tag}
    assert prefixes == {"I think up", *(PATH[:at] for at in data["position"].values)}
    assert data["counts"].sel(position=0, branch=1, outcome="Other") == 5


@pytest.mark.parametrize("engine", [FakeEngine, FakeTextEngine])
def test_the_whole_prompt_the_dtype_and_facts_are_kept(toy, engine):
    questions = [{"id": "a", "prompt": "Way?", "subject": "maps"}]
    attrs = toy(questions=questions, engine=engine(), instruct=False, check=False)["a"].attrs
    assert attrs["prompt"] == "<bos><user>Way?<assistant>"
    assert (attrs.get("dtype"), attrs["facts"]) == (engine.dtype, '{"subject": "maps"}')


@pytest.mark.parametrize(
    ("first", "second"), [(FakeEngine, FakeTextEngine), (FakeTextEngine, FakeEngine)]
)
def test_a_run_stays_on_its_kind_of_engine(toy, first, second):
    toy(engine=first(), check=False)
    with pytest.raises(fpa.FpaError, match="was begun on an engine that takes"):
        toy(engine=second(), samples=6)


def test_token_ids_are_refused(toy):
    with pytest.raises(fpa.FpaError, match="takes no token ids"):
        toy(engine=FakeTextEngine(), base_path=[1, 2])
