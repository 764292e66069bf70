"""The budget policy on a live engine."""

import itertools

import numpy as np
import pytest

import fpa_bayes as fpa
from tests.engines.fakes import CHOICES, TRUE_SHARE_OF_A, FakeEngine, rollout_table


def tokens(data):
    return int(data["generated_tokens"].sum())


@pytest.fixture
def adaptive(toy):
    return lambda **changes: toy(**{"samples": None, "max_tokens": 40} | changes)


def test_a_budget_is_spent_and_finds_the_curve(adaptive, out):
    data = adaptive(budget=3000)
    assert (data.attrs["design"], data.attrs["stopped_by"]) == ("adaptive", "budget")
    assert 2950 <= tokens(data) <= 3090
    assert fpa.load(out).attrs["design"] == "adaptive"
    mean = fpa.curve_summary(fpa.fit(data))["mean"].sel(outcome="A")
    np.testing.assert_allclose(mean, TRUE_SHARE_OF_A, atol=0.06)


def test_live_it_buys_what_replay_does(adaptive, toy, tmp_path):
    recorded = toy(samples=1500, max_tokens=40, out=tmp_path / "even")
    replayed = fpa.replay(recorded, budget=1000)
    assert sorted(rollout_table(adaptive(budget=1000))) == sorted(rollout_table(replayed))


@pytest.mark.filterwarnings("error:.*is unfinished")
@pytest.mark.parametrize("goal", [{"budget": 1500}, {"precision": 0.07}])
@pytest.mark.parametrize("share", [0.2, 0.55, 0.9])
def test_resuming_in_the_middle_of_a_round_reaches_the_goal(adaptive, tmp_path, goal, share):
    engine = FakeEngine()
    whole = adaptive(out=tmp_path / "whole", engine=engine, **goal)
    arrived = itertools.count()

    def interrupt(completion):
        if next(arrived) == int(share * len(engine.requests)):
            raise KeyboardInterrupt
        return completion

    with pytest.raises(KeyboardInterrupt):
        adaptive(engine=FakeEngine(tamper=interrupt), **goal)
    resumed = adaptive(**goal)
    assert resumed.attrs["stopped_by"] == whole.attrs["stopped_by"]
    assert tokens(resumed) == pytest.approx(tokens(whole), rel=0.05 if "budget" in goal else 0.5)

    idle = FakeEngine()
    adaptive(engine=idle, **goal)
    assert idle.requests == []


def test_a_pilot_goes_on_to_a_precision(adaptive, toy):
    pilot = toy(samples=5, max_tokens=40)
    data = adaptive(precision=0.05)
    assert data.attrs["stopped_by"] == "precision"
    assert rollout_table(data)[: pilot.sizes["rollout"]] == rollout_table(pilot)
    summary = fpa.curve_summary(fpa.fit(data))
    assert (summary["high"] - summary["low"]).max() / 2 <= 0.05


def test_raising_a_budget_buys_the_difference(adaptive):
    first, second = adaptive(budget=800), adaptive(budget=2000)
    assert rollout_table(second)[: first.sizes["rollout"]] == rollout_table(first)
    assert tokens(second) == pytest.approx(2000, rel=0.03)


def test_questions_and_shards_share_one_budget(adaptive, out):
    questions = [{"id": name, "prompt": name, "choices": CHOICES} for name in "abc"]
    for shard in ("1/2", "2/2"):
        adaptive(questions=questions, budget=3000, shard=shard)
    spent = [tokens(child) for child in fpa.load(out).children.values()]
    assert len(spent) == 3
    assert sum(spent) == pytest.approx(3000, rel=0.03)


def test_a_dry_run_prices_the_budget_and_stores_nothing(adaptive, out):
    assert adaptive(budget=5000, dry_run=True).tokens == 5000
    assert not (out / "journal.jsonl").exists()


@pytest.mark.parametrize(
    ("wrong", "message"),
    [({"budget": 10}, "least that would do"), ({"budget": 900, "samples": 5}, "can't go with")],
)
def test_what_cannot_be_done_is_refused_before_any_rollout(adaptive, wrong, message):
    engine = FakeEngine()
    with pytest.raises(fpa.FpaError, match=message):
        adaptive(engine=engine, **wrong)
    assert engine.rollout_requests == []
