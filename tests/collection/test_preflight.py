import re
from types import SimpleNamespace

import pytest

from fpa_bayes.collection import collector
from fpa_bayes.collection.preflight import spread_sample
from fpa_bayes.errors import FpaError
from tests.engines.fakes import FakeEngine

RAMBLING = {" and on": {" and on": 1.0}, "I think": {" right": 1.0}}
pytestmark = pytest.mark.filterwarnings("ignore:the base path")


def test_a_dry_run_forecasts_the_real_one_and_stores_nothing(toy, out, capsys):
    engine = FakeEngine()
    expected = toy(samples=200, dry_run=True, engine=engine)
    assert len(engine.rollout_requests) <= 32 and not list(out.glob("[!.]*"))
    assert f"1,800 rollouts, {expected.tokens:,} tokens" in capsys.readouterr().err
    data = toy(samples=200)
    assert expected.tokens == pytest.approx(int(data["generated_tokens"].sum()), rel=0.2)
    assert "tokens/s" in capsys.readouterr().err
    assert toy(samples=200, dry_run=True).rollouts == 0
    assert toy(samples=210, dry_run=True).rollouts == 90


def test_the_expected_time_counts_generating_alone(toy, monkeypatch):
    engine, picked = FakeEngine(), []

    def slow_sample(*arguments):
        picked.append(1000)
        return spread_sample(*arguments)

    clock = SimpleNamespace(monotonic=lambda: sum(picked) + len(engine.requests))
    monkeypatch.setattr(collector, "time", clock)
    monkeypatch.setattr(collector, "spread_sample", slow_sample)
    assert toy(samples=64, positions=[0], dry_run=True, engine=engine).seconds == 64


def test_the_preflights_rollouts_count_toward_the_run(toy):
    engine = FakeEngine()
    assert toy(samples=50, positions=[0], engine=engine).sizes["rollout"] == 50
    assert len(engine.rollout_requests) == 50


def test_the_shares_are_those_of_the_rollouts(toy):
    one_branch_in_three = {"base_path": "I think up", "positions": [1], "samples": 10}
    expected = toy(dry_run=True, **one_branch_in_three)
    assert (expected.unparseable, expected.cut_off) == (1 / 3, 0)
    expected = toy(dry_run=True, check=False, max_tokens=3, **one_branch_in_three)
    assert (expected.unparseable, expected.cut_off) == (1 / 3, 2 / 3)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"outcome": re.compile("north")}, "were unparseable, such as one that ends '.*answer is"),
        ({"engine": FakeEngine(RAMBLING), "max_tokens": 20}, "cut off at 20 tokens. Raise --max"),
        ({"engine": FakeEngine(RAMBLING, context_length=130)}, "The context is too short"),
        ({"engine": FakeEngine(context_length=50)}, "the context is too short: it holds 50"),
    ],
)
def test_it_stops_with_the_cause_and_leaves_the_folder_free(toy, settings, message):
    with pytest.raises(FpaError, match=message):
        toy(**settings)
    assert toy().sizes["rollout"] == 45
