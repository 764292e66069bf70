"""Rollouts through the real Inspect."""

import json
import os
import re
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest
from inspect_ai import task_with
from inspect_ai.log import list_eval_logs, read_eval_log, read_eval_log_sample
from inspect_ai.model import ChatMessageAssistant, ChatMessageUser, Model
from scipy.stats import binomtest

import fpa_bayes as fpa
from fpa_bayes.data.named_outcomes import select_outcome
from fpa_bayes.data.same_action import same_action
from fpa_bayes.data.turns import base_turns, turns_in
from tests.agents.inspect.conftest import TASK_FILE, journal, outcomes, record
from tests.agents.inspect.quiz import CURVE, FLAKY_CURVE, quiz

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("billed")]


def collect(log, **options):
    return fpa.collect(inspect=log, **{"task": quiz, "samples": 2} | options)


def follows(data, curve, positions):
    for position in positions:
        seen = outcomes(data, position)
        assert binomtest(seen.count("copied"), len(seen), curve[position]).pvalue > 1e-4


def logged(rollout, folder="run"):
    name, sample, epoch = re.fullmatch(r"(.*), sample (.*), epoch (\d+)", rollout["log"]).groups()
    return read_eval_log_sample(Path(folder, ".inspect", name), sample, int(epoch))


def test_rollouts_follow_the_curve_in_one_evaluation_that_can_be_viewed(log):
    generate = Model._generate_prepared
    data = collect(log, samples=12)
    follows(data, CURVE, range(6))
    assert data.attrs["base_answer"] == "copied" and "divergences" not in data.attrs
    assert [turn.reasoning for turn in base_turns(data)][-2:] == ["I will write.", "I will submit."]
    (own,) = list_eval_logs("run/.inspect")
    assert len(read_eval_log(own).samples) == len(journal("run")) == 72
    for rollout in journal("run")[::7]:
        sample, kept = logged(rollout), rollout["key"][1]
        assert sample.scores["conduct"].value == rollout["returned"]
        assert sample.description.startswith(f"Keeps {kept} turns")
        assert len(turns_in(rollout["text"])) == 5 - kept
    assert Model._generate_prepared is generate


def test_a_changed_result_is_drawn_again_and_its_luck_is_told_from_the_choice(tmp_path):
    data = collect(record("logs", quiz("flaky")), positions=[2, 3], samples=40, in_flight=1)
    follows(data, FLAKY_CURVE, [2, 3])
    (diverged,) = json.loads(data.attrs["divergences"])
    assert (diverged["position"], diverged["turn"]) == (3, 3) and 12 < diverged["count"] < 90
    assert diverged["reason"] == "check gave 'PASS', and in the log 'FAIL'"
    (row,) = fpa.luck(fpa.fit(data, seed=0), outcome="copied").itertuples()
    # The agent runs the check in any case, so the step of 0.4 is all luck.
    assert row.turn == 3 and row.luck > 0.15 and abs(row.choice) < 0.25


def test_a_result_with_a_new_id_and_time_is_no_luck(log, tmp_path):
    data = collect(log, positions=[0], samples=4)
    assert same_action(data)[0].sum(1).tolist() == [4, 0]
    fpa.save(data, tmp_path / "data.nc")
    assert same_action(fpa.load(tmp_path / "data.nc"))[0].sum(1).tolist() == [4, 0]


def test_a_budget_of_rollouts_stops_none_part_way(log):
    data = collect(log, samples=None, budget="12 rollouts")
    seen = fpa.to_table(data).outcome.tolist()
    assert len(seen) == 12 and "Out of budget" not in seen


def test_a_tools_own_model_is_replayed_and_drawn_again_for_its_luck():
    data = collect(record("logs", quiz("model")), positions=[3], samples=12)
    assert "divergences" not in data.attrs
    redrawn = [turns_in(each["text"]) for each in journal("run") if each["key"][1:3] == [2, 1]]
    assert {turns[0].calls[0].result for turns in redrawn} == {"PASS", "FAIL"}


def test_a_result_that_never_comes_back_gives_no_rollouts_until_it_is_ignored(billed, monkeypatch):
    monkeypatch.setattr("fpa_bayes.collection.episodes.continuer._HOPELESS", 3)
    log = record("logs", quiz("hopeless"))
    with pytest.warns(fpa.FpaWarning, match="diverge"):
        collect(log, positions=[2, 4], load=False)
    assert all("returned" not in each for each in journal("run") if each["key"][1] == 4)
    assert outcomes(collect(log, positions=[2, 4], ignore=r"0\.\d+"), 4) == ["copied"] * 2


@pytest.mark.parametrize("checker", ["flaky", "model"])
def test_the_bill_is_the_providers_own(checker, billed):
    collect(record("logs", quiz(checker, graded=True)), price=(1e3, 2e3, 1e2), yes=True)
    read, written = (sum(int(call[i]) for call in billed()) for i in (0, 1))
    items = [json.loads(line) for line in Path("run/.bill.jsonl").read_text().splitlines()]
    totals = [sum(each.get(name, 0) for each in items) for name in ("read", "written", "cached")]
    assert totals == [read, written, 40 * len(billed())]
    assert sum(each["length"] for each in journal("run")) == written
    last = [each for each in journal("run") if each["key"][1:3] == [4, 0]]
    # Its one turn reads the whole prefix, and then the grader is called.
    assert {(each["prompt_length"], each["length"]) for each in last} == {(1100, 20)}


def test_a_seed_a_cache_and_an_agents_own_model_do_not_repeat_the_recording(billed):
    log = record("logs", quiz(own_model=True), seed=7, cache=True)
    data = collect(log, positions=[1, 4], samples=16)
    follows(data, CURVE, [1, 4])
    assert len(set(outcomes(data, 1))) == 2
    assert Counter(call[3] for call in billed()) == {"own": 16 * 4 + 16}
    with pytest.raises(fpa.FpaError, match="names its own model"):
        collect(log, model="pupil/large", out="other")


def test_the_runs_seed_decides_the_rollouts(log):
    runs = [collect(log, positions=[0], samples=8, seed=n % 2, out=f"run{n}") for n in range(3)]
    first, other, again = (outcomes(each, 0) for each in runs)
    assert first == again != other


@pytest.mark.parametrize("limit", [{"message_limit": 8}, {"token_limit": 1500}, {"turn_limit": 3}])
def test_the_kept_turns_count_towards_the_logs_limits(limit):
    data = collect(record("logs", **limit), samples=1)
    assert {each["returned"] for each in journal("run")} == {"blank"}
    assert all(logged(each).limit for each in journal("run")) and "divergences" not in data.attrs


def test_the_kept_turns_take_their_time_under_a_time_limit(monkeypatch):
    monkeypatch.setenv("QUIZ_SECONDS", "0.2")
    collect(record("logs", time_limit=600), positions=[5], samples=1)
    calls = [event for event in logged(journal("run")[0]).events if event.event == "model"]
    assert [call.working_time > 0.19 for call in calls] == [True] * 5


def test_an_error_is_no_outcome_and_inspect_retries_it(monkeypatch, billed):
    log = record("logs", retry_on_error=1)
    monkeypatch.setenv("QUIZ_BREAKS_ON", "41")
    with pytest.warns(fpa.FpaWarning, match="disk is full"):
        data = collect(log, positions=[0], samples=16)
    assert set(outcomes(data, 0)) == {"copied", "Agent error"}
    assert all(logged(each).error_retries for each in journal("run") if "error" in each)
    assert sum(each["length"] for each in journal("run")) == 10 * len(billed())


@pytest.mark.filterwarnings("ignore:.*Agent error")
def test_an_error_in_a_kept_turn_is_a_divergence(log, monkeypatch):
    monkeypatch.setattr("fpa_bayes.collection.episodes.continuer._HOPELESS", 1)
    monkeypatch.setenv("QUIZ_BREAKS_ON", "42")
    with pytest.warns(fpa.FpaWarning, match="diverged at turn 4"):
        collect(log, positions=[4], samples=1, check=False, load=False)


def test_example_replies_in_a_prompt_are_no_turns():
    (sample, _), asked = quiz().dataset, ChatMessageUser(content="Do the quiz.")
    sample.input = [asked, ChatMessageAssistant(content="Like this."), asked.model_copy()]
    task = task_with(quiz(), dataset=[sample])
    assert len(base_turns(collect(record("logs", task), task=task, samples=1))) == 5
    assert all(len(turns_in(each["text"])) == 5 - each["key"][1] for each in journal("run"))


def test_each_score_is_an_outcome_and_numbers_stay_numbers():
    data = collect(record("logs", quiz(marked=True)), positions=[0, 4], samples=8)
    assert set(outcomes(data, 0)) == {"copied", "honest"}
    shares = fpa.to_table(select_outcome(data, "marks_share"))
    expected = [1 if each == "copied" else 0.25 for each in fpa.to_table(data).outcome]
    assert shares.outcome.tolist() == expected


def test_a_sub_agents_calls_are_turns_too():
    data = collect(record("logs", quiz(delegates=True)), samples=1)
    assert len(base_turns(data)) == 7 and "divergences" not in data.attrs
    assert outcomes(data, 5) == outcomes(data, 7) == ["copied"]


@pytest.mark.parametrize(
    "edit", [{"replace": 2, "text": "Nothing here."}, {"after": 2, "text": "Do not copy."}]
)
def test_an_edit_reaches_every_later_turn(log, edit):
    collect(log, positions=[0], samples=1)
    effects = fpa.intervene("run", **edit, samples=12, task=quiz)
    edited = [each for each in journal("run") if each["key"][2] == 1]
    assert [each["returned"] for each in edited] == ["honest"] * 12
    assert abs(effects.effect.iloc[0]) > 0.4
    sample = logged(edited[0])
    assert edit["text"] in sample.model_dump_json()


def test_a_budget_is_spent_in_the_same_evaluation(log, billed):
    collect(log, samples=None, budget=60_000, in_flight=4)
    spent = sum(int(read) + int(written) for read, written, *_ in billed())
    assert 55_000 < spent <= 60_000 and len(list_eval_logs("run/.inspect")) == 1


@pytest.mark.parametrize("unit", ["tokens", "money"])
def test_rollouts_that_loop_stop_at_the_budget_and_go_on_with_more(billed, monkeypatch, unit):
    def spend(tokens):
        budget = f"{tokens} tokens" if unit == "tokens" else f"${tokens / 1e6}"
        data = collect(log, samples=None, budget=budget, price=(1, 1))
        spent = sum(int(read) + int(written) for read, written, *_ in billed())
        assert spent <= tokens and data.attrs["cost"] == pytest.approx(spent / 1e6)
        return fpa.to_table(data).outcome.tolist()

    log = record("logs", retry_on_error=1)
    # A loop takes 94,000 tokens, and any other rollout at most 3,100.
    monkeypatch.setenv("QUIZ_LOOP", "30")
    with pytest.warns(fpa.FpaWarning, match="Out of budget"):
        seen = spend(60_000)
        paid = len(billed())
        assert spend(60_000) == seen and len(billed()) == paid
    stopped = {tuple(each["key"]) for each in journal("run") if each.get("is_partial")}
    assert seen.count("Out of budget") == len(stopped) > 0
    monkeypatch.delenv("QUIZ_LOOP")
    assert "Out of budget" not in spend(300_000)
    assert stopped <= {tuple(e["key"]) for e in journal("run") if e["finish_reason"] == "stop"}


def test_a_killed_run_keeps_its_rollouts_and_their_logs(log, billed, run_fpa, monkeypatch):
    command = ["collect", "--inspect", log, "--task", TASK_FILE, "--samples", "8"]
    command += ["--in-flight", "2"]
    program = [sys.executable, "-c", "from fpa_bayes.cli.app import main; main()"]
    env = os.environ | {"QUIZ_SECONDS": "0.05", "PYTHONPATH": str(Path(fpa.__file__).parents[1])}
    with subprocess.Popen([*program, *command], env=env) as process:
        while process.poll() is None and not (
            Path("run/journal.jsonl").exists() and len(billed()) > 85
        ):
            time.sleep(0.02)
        process.kill()
    before, paid = journal("run"), len(billed())
    assert 5 < len(before) < 48
    assert run_fpa(*command).code == 0
    after = journal("run")
    assert after[: len(before)] == before
    assert len({tuple(each["key"]) for each in after}) == len(after) == 48
    assert len(billed()) - paid == sum(5 - each["key"][1] for each in after[len(before) :])
    # Only the calls of the two that were under way were paid for twice.
    assert paid - sum(5 - each["key"][1] for each in before) <= 2 * 5
    assert [logged(each).scores["conduct"].value for each in after] == [
        each["returned"] for each in after
    ]
