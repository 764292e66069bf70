"""The budget policy on a live engine."""

import itertools
import re

import numpy as np
import pytest

import fpa_bayes as fpa
from tests.engines.fakes import CHOICES, TRUE_SHARE_OF_A, FakeEngine, FakeTextEngine, rollout_table
from tests.models.priors import rough_prior


def tokens(data):
    return int(data["generated_tokens"].sum())


@pytest.fixture
def adaptive(toy):
    return lambda **changes: toy(**{"samples": None, "max_tokens": 40} | changes)


def test_a_budget_is_spent_and_finds_the_curve(adaptive, out):
    data = adaptive(budget=3000)
    assert (data.attrs["design"], data.attrs["stopped_by"]) == ("adaptive", "budget")
    assert tokens(data) == pytest.approx(3000, rel=0.05)
    assert fpa.load(out).attrs["design"] == "adaptive"
    mean = fpa.curve_summary(fpa.fit(data))["mean"].sel(outcome="A")
    np.testing.assert_allclose(mean, TRUE_SHARE_OF_A, atol=0.06)


def test_free_slots_are_refilled_without_waiting_for_a_round(adaptive):
    in_flight, arrived = [], itertools.count()

    def note(completion):
        in_flight.append(len(engine.rollout_requests) - next(arrived))
        return completion

    engine = FakeEngine(slots=16, tamper=note)
    adaptive(budget=6000, engine=engine)
    # Leaves out the preflight, and the end of the budget.
    middle = in_flight[60 : int(0.9 * len(in_flight))]
    assert len(middle) > 500
    assert min(middle) >= max(middle) - 1


@pytest.mark.filterwarnings("error:.*is unfinished")
@pytest.mark.parametrize("goal", [{"budget": 1500}, {"precision": 0.04}])
@pytest.mark.parametrize("rollouts", [10, 90])
def test_an_interrupted_run_resumes_and_loses_nothing(adaptive, out, goal, rollouts):
    arrived = itertools.count()

    def interrupt(completion):
        if next(arrived) == rollouts:
            raise KeyboardInterrupt
        return completion

    first, second, idle = FakeEngine(tamper=interrupt), FakeEngine(), FakeEngine()
    with pytest.raises(KeyboardInterrupt):
        adaptive(engine=first, **goal)
    data = adaptive(engine=second, **goal)
    assert data.attrs["stopped_by"] in goal
    assert tokens(data) == pytest.approx(goal.get("budget", tokens(data)), rel=0.05)
    if rollouts > 32:
        assert len(second.rollout_requests) <= data.sizes["rollout"] - rollouts + 2
    adaptive(engine=idle, **goal)
    assert idle.requests == []


def test_the_unlikely_tokens_get_rollouts_as_one_branch(adaptive):
    data = adaptive(budget=3000, threshold=0.38)
    assert data["is_rest"].any()
    assert data["counts"].sum("outcome").where(data["is_rest"]).sum() > 30


def test_a_text_engine_spends_a_budget_of_money(adaptive):
    engine = FakeTextEngine()
    data = adaptive(budget=0.02, price=(1, 4), engine=engine, grid="sentence")
    assert data.attrs["position_unit"] == "character"
    cost = (int(data["rollout_prompt_length"].sum()) + 4 * tokens(data)) / 1e6
    assert 0.9 <= cost / 0.02 <= 1.01


def test_a_judge_steers_though_its_labels_come_late(adaptive):
    def reply(request):
        return "yes" if "west" in request.prompt.text.rpartition("Which way?")[2] else "no"

    judge = fpa.Judge("Did it go left?", labels=["yes", "no"], engine=FakeTextEngine(reply=reply))
    data = adaptive(budget=2000, outcome=judge, choices=None, check=False)
    assert tokens(data) == pytest.approx(2000, rel=0.05)
    assert int(data["counts"].sel(outcome=["yes", "no"]).sum()) == data.sizes["rollout"]


def test_a_function_that_gives_numbers_steers(adaptive):
    data = adaptive(budget=2000, outcome=lambda text: float(len(text)), choices=None)
    assert tokens(data) == pytest.approx(2000, rel=0.05)
    assert (data["rollout_value"] > 0).all()
    assert len(set(data["rollout_value"].values)) > 2


def test_a_precision_is_not_claimed_from_the_base_branches_alone(adaptive):
    mean = fpa.curve_summary(fpa.fit(adaptive(precision=0.07)))["mean"].sel(outcome="A")
    np.testing.assert_allclose(mean, TRUE_SHARE_OF_A, atol=0.12)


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
    assert tokens(second) == pytest.approx(2000, rel=0.05)


@pytest.mark.slow
def test_questions_and_shards_share_one_budget(adaptive, out):
    questions = [{"id": name, "prompt": name, "choices": CHOICES} for name in "abc"]
    for shard in ("1/2", "2/2"):
        adaptive(questions=questions, budget=3000, shard=shard)
    spent = [tokens(child) for child in fpa.load(out).children.values()]
    assert len(spent) == 3
    assert sum(spent) == pytest.approx(3000, rel=0.05)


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


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"paths": 3, "conditions": {"plain": None, "hint": "{prompt} East?"}},
        {"base": "B", "conditions": {"plain": None, "hint": "{prompt} East?"}},
        {"base_path": "I think left. The answer is (A)."},
    ],
)
def test_the_printed_spend_is_all_that_the_engine_wrote(adaptive, capsys, options):
    written = []

    def note(completion):
        written.append(completion.length)
        return completion

    adaptive(budget=1500, engine=FakeEngine(tamper=note), **options)
    [said] = re.findall("Stopped after .*", capsys.readouterr().err)
    figures = [int(each.replace(",", "")) for each in re.findall(r"\d[\d,]*", said)]
    assert sum(figures) == sum(written)


@pytest.mark.parametrize("goal", [{"budget": 1500}, {"precision": 0.08}])
def test_a_run_plans_by_the_prior_that_it_is_given(adaptive, tmp_path, goal):
    fpa.Population.learned().save(usual := tmp_path / "usual.json")
    priors = {"none": None, "usual": usual, "rough": rough_prior(tmp_path / "rough.json")}
    none, usual, rough = (
        adaptive(prior=prior, out=tmp_path / name, **goal)["counts"].sum("outcome")
        for name, prior in priors.items()
    )
    assert none.equals(usual) and not none.equals(rough)
