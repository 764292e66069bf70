import re

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import fpa_bayes as fpa
from fpa_bayes.collection.budget.allocation import costing, whole
from fpa_bayes.data.building import build_tree
from fpa_bayes.data.rollouts import Rollouts, rank_within, rollouts_of, with_rollouts

pytestmark = pytest.mark.filterwarnings("ignore::fpa_bayes.FpaWarning")


def recorded(seed=0, **options):
    return fpa.simulate(
        **{"positions": 50, "samples": 150, "design": "per-branch", "seed": seed} | options
    )


def tokens(data):
    return int(data["generated_tokens"].sum())


def widest(data):
    summary = fpa.curve_summary(fpa.fit(data))
    return float((summary["high"] - summary["low"]).max() / 2)


@pytest.mark.parametrize("goal", [{"budget": 9000}, {"precision": 0.12}])
def test_changing_the_rollouts_it_did_not_buy_changes_nothing(goal):
    data = recorded()[0]
    bought, rollouts, rng = fpa.replay(data, **goal), rollouts_of(data), np.random.default_rng(0)
    taken = bought["counts"].sum("outcome").values[rollouts.row, rollouts.slot]
    unseen = rank_within(2 * rollouts.row + rollouts.slot) >= taken
    outcome = np.where(unseen, rng.integers(3, size=len(unseen)), rollouts.outcome)
    length = np.where(unseen, rng.integers(9999, size=len(unseen)), rollouts.length)
    changed = with_rollouts(data, Rollouts(rollouts.row, rollouts.slot, outcome, length))
    xr.testing.assert_identical(fpa.replay(changed, **goal), bought)


@settings(max_examples=15)
@given(budget=st.integers(1000, 40_000), long_share=st.floats(0, 1), seed=st.integers(0, 99))
def test_the_budget_holds_whatever_the_lengths(budget, long_share, seed):
    data = recorded(positions=20)[0].assign_attrs(settings='{"max_tokens": 800}')
    rollouts = rollouts_of(data)
    length = np.where(np.random.default_rng(seed).random(len(rollouts)) < long_share, 800, 20)
    data = with_rollouts(data, Rollouts(rollouts.row, rollouts.slot, rollouts.outcome, length))
    bought = fpa.replay(data, budget, seed=seed)
    assert min(0.98 * budget, 1.03 * budget - 800) <= tokens(bought) <= 1.03 * budget
    assert bought.attrs["design"] == "adaptive"


def test_it_beats_even_sampling_at_the_same_cost():
    even, adaptive = [], []
    for seed in range(12):
        data, truth = recorded(seed, positions=80, forks=[15, 50])
        thinned = fpa.thin(data, 4, seed=seed)
        for errors, seen in [(even, thinned), (adaptive, fpa.replay(data, tokens(thinned)))]:
            errors.append(fpa.score(fpa.fit(seen, draws=50), truth)["rmse"] ** 2)
    assert np.mean(adaptive) < 0.9 * np.mean(even)


def test_too_small_a_budget_names_the_least_that_would_do():
    data = recorded()[0]
    with pytest.raises(fpa.FpaError, match="too small for a first pass") as refusal:
        fpa.replay(data, 20)
    least = int(re.search(r"([\d,]+)$", str(refusal.value))[1].replace(",", ""))
    assert 0 < tokens(fpa.replay(data, least)) <= 1.03 * least
    with pytest.raises(fpa.FpaError):
        fpa.replay(data, least - 1)


def test_it_says_why_it_stopped():
    data = recorded(samples=400)[0]
    precise = fpa.replay(data, precision=0.08)
    assert precise.attrs["stopped_by"] == "precision"
    assert 0.05 < widest(precise) <= 0.08

    capped = fpa.replay(data, budget=3000, precision=0.08)
    assert capped.attrs["stopped_by"] == "cap"
    assert tokens(capped) <= 3090

    few = recorded(samples=3)[0]
    assert fpa.replay(few, precision=0.02).attrs["stopped_by"] == "rollouts"
    everything = fpa.replay(few, budget=10**9)
    assert everything.attrs["stopped_by"] == "rollouts"
    assert everything["counts"].equals(few["counts"])


def test_a_shared_budget_goes_where_the_doubt_is():
    decided = recorded(curve=np.tile([1.0, 0.0], (50, 1)))[0]
    bought = fpa.replay(build_tree({"decided": decided, "open": recorded()[0]}), 30_000)
    spent = {name: tokens(child) for name, child in bought.children.items()}
    assert spent["open"] > 3 * spent["decided"] > 0
    assert sum(spent.values()) == pytest.approx(30_000, rel=0.03)


def test_a_table_without_probabilities_is_replayed_by_position():
    data = recorded(design="mixture")[0].assign_attrs(has_branch_probs=0)
    bought = fpa.replay(data, 9000)
    assert bought.attrs["design"] == "mixture"
    assert bought["counts"].isel(branch=1).any()
    assert tokens(bought) == pytest.approx(9000, rel=0.03)


def test_the_forecast_comes_close_to_the_replay():
    data = recorded(samples=600)[0]
    forecast = fpa.forecast(fpa.replay(data, 6000), precision=0.07)
    assert forecast.low <= tokens(fpa.replay(data, precision=0.07)) <= forecast.high
    assert f"{forecast.tokens:,}" in str(forecast)
    assert fpa.forecast(data, 0.07).tokens == tokens(data)


@pytest.mark.parametrize(
    ("goal", "message"),
    [({}, "give a budget"), ({"precision": 5}, "half-width"), ({"budget": -4}, "budget is -4")],
)
def test_a_wrong_goal_is_refused(goal, message):
    with pytest.raises(fpa.FpaError, match=message):
        fpa.replay(recorded()[0], **goal)


def test_rollouts_without_lengths_are_refused():
    with pytest.raises(fpa.FpaError, match="no lengths"):
        fpa.replay(fpa.load(np.array([[3, 1], [2, 2]])), 100)


@given(seed=st.integers(0, 999), budget=st.floats(1, 3000))
def test_a_plan_costs_what_was_asked_and_fits_the_room(seed, budget):
    rng = np.random.default_rng(seed)
    shape, price, room = rng.random(12) ** 6, rng.uniform(1, 30, 12), rng.integers(0, 20, 12)
    extra = costing(shape, price, room, budget)
    assert (extra <= room).all()
    assert extra @ price == pytest.approx(min(budget, room @ price))
    assert abs(whole(extra, room, rng).cumsum() - extra.cumsum()).max() < 1
