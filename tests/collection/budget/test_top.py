"""A budget that is aimed at the sentences that matter most, on curves that are known."""

import random

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import fpa_bayes as fpa
from fpa_bayes.collection.budget.chain import Branches, Chain
from fpa_bayes.data.building import build_tree
from fpa_bayes.data.rollouts import Rollouts, rank_within, rollouts_of, with_rollouts
from fpa_bayes.data.schema import settings
from tests.engines.fakes import FakeEngine, FakeTextEngine, rollout_table

SENTENCES, TOKENS = 40, 20
EVEN_COST = TOKENS * SENTENCES * (SENTENCES + 1) // 2


def curve(start=0.5, **effects):
    """`curve(0.2, s7=0.3)` rises by 0.3 over the sentence at row 7."""
    rows = np.arange(SENTENCES)
    return start + sum(
        (size * (rows > int(name[1:])) for name, size in effects.items()), 0.0 * rows
    )


def recorded(truth, seed=0, rollouts=1500, numeric=False):
    rng, rows = np.random.default_rng(seed), np.repeat(np.arange(len(truth)), rollouts)
    outcome = np.where(rng.random(len(rows)) < truth[rows], "correct", "wrong")
    table = {"position": TOKENS * rows, "length": TOKENS * (len(truth) - rows)}
    table["outcome"] = rng.normal(truth[rows], 10) if numeric else outcome
    return fpa.load(pd.DataFrame(table), numeric=numeric)


def named(data, top):
    table = fpa.importance(fpa.fit(data)).nsmallest(top, "rank").sort_values("sentence")
    return table.assign(row=table["sentence"] - 1, half_width=(table["high"] - table["low"]) / 2)


def cost(data):
    """In rollouts a sentence."""
    return int(data["generated_tokens"].sum()) / EVEN_COST


def test_the_chain_agrees_with_a_dense_normal_update():
    rng, size = np.random.default_rng(0), 7
    # A jump at an unsure place is a Markov chain to second order. Branches are parts of a step.
    x = (np.arange(size) > rng.permutation(np.arange(6000) % (size + 1) - 1)[:, None]) * 0.4
    row = np.array([0, 1, 2, 2, 3, 4, 5])
    theta = x[:, row] + np.array([0, 0, 0, 3, 1, 0, 0]) * (x[:, row + 1] - x[:, row])
    noise, extra, weight = rng.uniform(0.1, 0.25, 7), rng.uniform(0, 30, 7), np.array([1, 2, 3.0])
    start, end = np.array([0, 2, 6]), np.array([2, 3, 7])
    chain = Chain.of(x, Branches(row, 0 * row, row >= 0, theta, noise), start, end)
    effects = np.pad(x, [(0, 0), (0, 1)])[:, end] - x[:, start]

    def variance(extra):
        whole = np.cov(effects.T, theta.T, bias=True)
        told = np.linalg.solve(whole[3:, 3:] + np.diag(noise / extra), whole[3:, :3])
        return np.diag(whole[:3, :3] - whole[:3, 3:] @ told)

    left, gain = chain.after(extra, weight)
    falls = [weight @ (variance(extra) - variance(extra + step)) for step in 1e-5 * np.eye(7)]
    np.testing.assert_allclose(chain.variance, effects.var(0), rtol=1e-3)
    np.testing.assert_allclose(left, variance(extra), rtol=1e-3)
    np.testing.assert_allclose(gain, np.array(falls) / 1e-5, rtol=1e-2, atol=1e-9)


@pytest.mark.slow
def test_it_sizes_the_largest_effects_better_than_a_budget_for_the_curve():
    data = recorded(truth := curve(0.2, s7=0.5, s18=-0.4, s30=0.45))
    aimed, plain = (fpa.replay(data, 30 * EVEN_COST, top=top) for top in (3, None))
    table = named(aimed, 3)
    assert cost(aimed) == pytest.approx(30, rel=0.05)
    assert table["row"].tolist() == [7, 18, 30]
    assert table["half_width"].mean() < 0.8 * named(plain, 3)["half_width"].mean()
    others = (fpa.replay(recorded(truth, seed), 30 * EVEN_COST, top=3) for seed in (1, 2, 3))
    effects = [table["effect"], *(named(each, 3)["effect"] for each in others)]
    # That of errors which are within 0.1 nine times in ten.
    assert np.sqrt(np.mean((np.array(effects) - [0.5, -0.4, 0.45]) ** 2)) < 0.1 / 1.645
    assert settings(aimed)["replayed"]["top"] == 3


@pytest.mark.slow
@pytest.mark.parametrize("goal", [{"budget": 8 * EVEN_COST}, {"precision": 0.12}])
def test_changing_the_rollouts_it_did_not_buy_changes_nothing(goal):
    data, rng = recorded(curve(0.2, s7=0.5), rollouts=400), np.random.default_rng(0)
    bought, all_ = fpa.replay(data, top=1, **goal), rollouts_of(data)
    unseen = rank_within(all_.row) >= bought["counts"].sum(("branch", "outcome")).values[all_.row]
    outcome = np.where(unseen, rng.integers(2, size=len(unseen)), all_.outcome)
    changed = with_rollouts(data, Rollouts(all_.row, all_.slot, outcome, all_.length))
    xr.testing.assert_identical(fpa.replay(changed, top=1, **goal), bought)


@pytest.mark.slow
def test_a_tie_for_the_last_place_does_not_run_to_the_cap():
    bought = fpa.replay(recorded(curve(0.2, s7=0.3, s18=0.3, s30=-0.3)), precision=0.08, top=2)
    table = named(bought, 2)
    assert bought.attrs["stopped_by"] == "precision"
    assert set(table["row"]) < {7, 18, 30}
    assert table["half_width"].max() <= 0.08
    assert cost(bought) < 100


@pytest.mark.slow
def test_effects_that_are_too_small_are_not_chased():
    data = recorded(curve(0.02, s12=0.96, s20=-0.15, s30=-0.15))
    bought = fpa.replay(data, precision=0.03, top=3, min_size=0.4)
    table = fpa.importance(fpa.fit(bought))
    half_width = (table["high"] - table["low"]) / 2
    assert bought.attrs["stopped_by"] == "precision"
    assert half_width[12] <= 0.03 < 0.06 < half_width[20:].max()


@pytest.mark.slow
@pytest.mark.parametrize("precision", [0.01, 0.25])
def test_it_stops_when_sure_that_nothing_passes_min_size(precision):
    bought = fpa.replay(recorded(curve()), precision=precision, top=3, min_size=0.2)
    assert bought.attrs["stopped_by"] == "min_size"
    assert cost(bought) < 50


@pytest.mark.slow
def test_it_says_when_the_cap_or_the_recorded_rollouts_came_first():
    truth = curve(0.3, s7=0.4)
    capped = fpa.replay(recorded(truth), 5 * EVEN_COST, precision=0.02, top=1)
    short = fpa.replay(recorded(truth, rollouts=60), precision=0.02, top=1)
    assert (capped.attrs["stopped_by"], short.attrs["stopped_by"]) == ("cap", "rollouts")


def test_rollouts_without_an_answer_end_a_run_at_its_pilot():
    table = pd.DataFrame({"position": [0, 20, 40], "outcome": "Other", "count": 500, "length": 9})
    bought = fpa.replay(fpa.load(table), precision=0.05, top=1)
    assert bought.attrs["stopped_by"] == "outcomes"
    assert bought["counts"].sum() < 100


@pytest.mark.slow
def test_the_cap_has_room_to_size_the_effects_of_a_few_sentences():
    bought = fpa.replay(recorded(np.array([0.3, 0.7, 0.4, 0.6])), precision=0.05, top=3)
    assert bought.attrs["stopped_by"] == "precision"


@pytest.mark.slow
def test_a_number_is_sized_in_its_own_unit():
    bought = fpa.replay(recorded(curve(50, s9=20, s25=-15), numeric=True), precision=2, top=2)
    table = named(bought, 2)
    assert bought.attrs["stopped_by"] == "precision"
    assert table["row"].tolist() == [9, 25]
    assert table["half_width"].max() <= 2
    np.testing.assert_allclose(table["effect"], [20, -15], atol=4)


@pytest.mark.slow
def test_the_last_sentence_ends_in_the_responses_own_outcome():
    data = recorded(curve(0.4)).assign_attrs(base_answer="correct")
    table = named(bought := fpa.replay(data, precision=0.03, top=1), 1)
    assert (bought.attrs["stopped_by"], table["row"].item()) == ("precision", SENTENCES - 1)
    assert table["half_width"].item() <= 0.03
    assert table["effect"].item() == pytest.approx(0.6, abs=0.06)


@pytest.mark.slow
def test_a_shared_budget_goes_to_the_question_with_effects():
    tree = build_tree({"forks": recorded(curve(0.2, s7=0.5)), "sure": recorded(curve(0.99))})
    bought = fpa.replay(tree, 30 * EVEN_COST, top=1)
    assert cost(bought["forks"]) > 2 * cost(bought["sure"]) > 0


@pytest.mark.slow
def test_the_report_says_the_aim_and_shows_that_many(tmp_path):
    data = recorded(curve(0.2, s7=0.5), rollouts=100)
    page = fpa.analyse(data, tmp_path, budget=5 * EVEN_COST, top=12).page.read_text("utf-8")
    assert "aiming to name and size the 12 sentences with the largest effects" in page
    assert "They were aimed at the 12 sentences with most effect" in page


def test_a_forecast_says_that_it_is_not_for_top():
    pilot = fpa.replay(recorded(curve(), rollouts=20), 2 * EVEN_COST, top=2)
    assert "whole curve, without top" in str(fpa.forecast(pilot))


@pytest.fixture
def adaptive(toy):
    return lambda **changes: toy(**{"samples": None, "max_tokens": 40} | changes)


@pytest.mark.slow
def test_a_grid_of_tokens_is_read_by_sentences(adaptive, capsys):
    data = adaptive(precision=0.04, top=1)
    assert data.attrs["stopped_by"] == "precision"
    assert "named and sized" in capsys.readouterr().err
    assert named(data, 1)["half_width"].item() <= 0.04
    adaptive(precision=0.04, top=1, engine=(idle := FakeEngine()))
    assert idle.requests == []


@pytest.mark.slow
def test_a_run_can_change_its_aim_either_way(adaptive, out):
    runs = [adaptive(budget=800), adaptive(budget=1600, top=2), adaptive(budget=2400)]
    aims = [(settings(each).get("top"), settings(each).get("earlier_top")) for each in runs]
    assert aims == [(None, None), (2, [0]), (None, [2])]
    assert rollout_table(runs[2])[: runs[1].sizes["rollout"]] == rollout_table(runs[1])
    assert int(fpa.load(out)["generated_tokens"].sum()) == pytest.approx(2400, rel=0.05)


def test_a_text_engine_aims_a_budget_of_money_and_resumes_with_that_aim(adaptive):
    options = {"engine": FakeTextEngine(), "grid": "sentence"}
    data = adaptive(budget=0.02, price=(1, 4), top=1, **options)
    assert 0.9 <= data.attrs["cost"] / 0.02 <= 1
    again = adaptive(**options)
    assert settings(again)["top"] == 1
    assert again.attrs["cost"] <= 0.02


@pytest.mark.slow
def test_an_agents_turns(out):
    chance = [0.2, 0.2, 0.2, 0.8, 0.8, 0.8, 1.0]
    said = [{"role": role, "content": "go on"} for role in ("user", "assistant") * 6]

    def finish(prefix, seed):
        kept = sum(each["role"] == "assistant" for each in prefix)
        return "correct" if random.Random(seed).random() < chance[kept] else "wrong"

    data = fpa.collect(transcript=said, agent=finish, precision=0.08, top=1, out=out)
    table = named(data, 1)
    assert (data.attrs["stopped_by"], table["row"].item()) == ("precision", 2)
    assert table["half_width"].item() <= 0.08


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"top": 3}, "top says what to spend on"),
        ({"top": 3, "samples": 5}, "can't go with samples"),
        ({"top": 0, "budget": 900}, "top is 0"),
        ({"min_size": 0.2, "precision": 0.1}, "min_size tells a run with top"),
        ({"top": 1, "min_size": 2, "precision": 0.1}, "min_size is 2"),
    ],
)
def test_a_wrong_aim_is_refused_before_any_rollout(adaptive, wrong, message):
    engine = FakeEngine()
    with pytest.raises(fpa.FpaError, match=message):
        adaptive(engine=engine, **wrong)
    assert not engine.rollout_requests
