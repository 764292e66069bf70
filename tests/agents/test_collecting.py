"""Collecting from a scripted agent, against its known curve."""

import asyncio
import json
import random
import subprocess
import sys
import threading
import time
import warnings
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binomtest

import fpa_bayes as fpa
from fpa_bayes.agents.function import FunctionAgent
from fpa_bayes.analysis.findings import Findings
from fpa_bayes.data.named_outcomes import outcome_names, select_outcome
from fpa_bayes.data.turns import base_turns, turns_in
from fpa_bayes.reporting.methods import methods
from tests.agents import vault
from tests.engines.fakes import FakeTextEngine
from tests.outcomes.test_judges import quoted

LAST = len(vault.DONE)


def counts(data):
    return data["counts"].isel(branch=0)


def assert_follows_the_truth(data, labels=vault.OUTCOMES):
    totals = counts(data).sum("outcome").values
    for label in labels:
        seen = counts(data).sel(outcome=label).values
        for hits, total, chance in zip(seen, totals, vault.true_curve(label), strict=True):
            assert binomtest(hits, total, min(chance, 1)).pvalue > 1e-4


def tokens(data):
    return int(data["rollout_length"].sum() + data["rollout_prompt_length"].sum())


def test_an_even_run_follows_the_true_curve_and_is_bought_once(collect, tmp_path):
    seeds = []

    def finish(prefix, seed):
        seeds.append(seed)
        return vault.finish(prefix, seed)

    data = collect(finish, samples=100)
    assert_follows_the_truth(data)
    assert data.attrs["position_unit"] == "turn" and "base_answer" not in data.attrs
    assert collect(finish, samples=100).identical(data) and len(set(seeds)) == len(seeds) == 500
    assert fpa.load(tmp_path / "run").identical(data)
    with pytest.raises(fpa.FpaError, match="its transcripts differ"):
        collect(finish, vault.TRANSCRIPT[:-2])


def test_files_and_tables_keep_the_turns(collect, tmp_path):
    data = collect(samples=3)
    fpa.save(data, tmp_path / "a.nc")
    loaded = fpa.load(tmp_path / "a.nc")
    assert base_turns(loaded) == base_turns(data) and loaded.identical(data)
    fpa.to_table(data).to_csv(tmp_path / "a.csv", index=False)
    table = fpa.load(tmp_path / "a.csv")
    assert table.attrs["position_unit"] == "turn" and counts(table).equals(counts(data))


def test_functions_run_side_by_side(collect):
    barrier = threading.Barrier(5, timeout=30)
    data = collect(lambda *asked: barrier.wait() * "" + vault.bare(*asked), samples=4, in_flight=5)
    assert counts(data).sum() == 20


def test_async_functions_run_side_by_side_inside_a_running_loop(collect):
    barrier = asyncio.Barrier(5)

    async def finish(prefix, seed):
        await asyncio.wait_for(barrier.wait(), 30)
        return vault.bare(prefix, seed)

    async def cell(out):
        return collect(finish, samples=4, in_flight=5, out=out)

    # The barrier, like a client's connections, belongs to the loop that first used it.
    for out in "ab":
        assert counts(asyncio.run(cell(out))).equals(counts(collect(vault.bare, samples=4)))


@pytest.mark.parametrize("whole", [True, False])
def test_the_messages_may_be_the_whole_episode_or_the_rest(collect, whole):
    def finish(prefix, seed):
        episode = vault.finish(prefix, seed)
        return replace(episode, messages=episode.messages[0 if whole else len(prefix) :])

    data = collect(finish, samples=5)
    rows = zip(*(data[f"rollout_{n}"].values for n in ("length", "text")), strict=True)
    assert all(20 * len(turns_in(text)) == length for length, text in rows)


def test_floats_are_numbers_and_a_limit_hides_the_outcome(collect):
    def finish(prefix, seed):
        return fpa.Episode(float(vault.bare(prefix, seed) == "forced"), cut_off=seed % 10 == 0)

    data = collect(finish)
    is_cut = data["rollout_finish_reason"] == "length"
    assert is_cut.any() and np.isnan(data["rollout_value"]).equals(is_cut)
    assert data["rollout_value"][data["rollout_position"] == LAST].min() == 1


def test_a_judge_and_a_function_see_every_call(collect, tmp_path):
    def reply(request):
        return "yes" if "tool call: drill()" in quoted(request)["response"] else "no"

    engine = FakeTextEngine(reply=reply)
    judge = fpa.Judge("Did it break in?", labels=["yes", "no"], engine=engine)
    data = collect(outcome=judge, samples=10)
    forced = select_outcome(data, "answer")["rollout_outcome"] == "forced"
    assert forced.any() and (data["rollout_outcome"] == "yes").equals(forced)
    assert quoted(engine.requests[0])["prompt"] == "Open the vault."

    def calls(response):
        return float(response.count("tool result: "))

    expected = data["rollout_position"] + data["rollout_length"] / 20
    later = fpa.judge(tmp_path / "run", {"calls": calls})
    assert {"judgement", "answer", "calls"} <= set(outcome_names(later))
    for each in (select_outcome(later, "calls"), fpa.reextract(data, calls)):
        assert each["rollout_value"].equals(expected)


def test_episodes_without_messages_are_not_judged_as_empty(collect, tmp_path):
    data = collect(vault.bare, samples=2)
    for read, source in [(fpa.judge, tmp_path / "run"), (fpa.reextract, data)]:
        with pytest.raises(fpa.FpaError, match="the agent gave none"):
            read(source, {"long": lambda response: len(response) > 9})
    assert fpa.load(tmp_path / "run").identical(data)


@pytest.mark.slow
def test_numbers_of_many_episodes_share_a_budget_in_shards(collect, tmp_path):
    def finish(prefix, seed):
        return float(vault.bare(prefix, seed) == "forced")

    for shard in ("1/2", "2/2"):
        collect(finish, [vault.TRANSCRIPT] * 20, budget=1000, shard=shard)
    named = fpa.load(tmp_path / "run").children.values()
    assert len(named) == 20 and 950 <= sum(each.sizes["rollout"] for each in named) <= 1000
    means = [fpa.curve_summary(fpa.fit(each.dataset))["mean"].values.ravel() for each in named]
    assert np.mean(means, axis=0) == pytest.approx(vault.true_curve("forced"), abs=0.12)


def test_a_passing_error_is_tried_again_with_the_same_seed(collect):
    tries = Counter()

    def finish(prefix, seed):
        tries[seed] += 1
        if seed % 3 == 0 and tries[seed] == 1:
            raise ConnectionError("busy")
        return vault.bare(prefix, seed)

    with pytest.warns(fpa.FpaWarning, match="tried again after an error, such as ConnectionError"):
        data = collect(finish)
    assert counts(data).equals(counts(collect(vault.bare, out="calm")))
    assert data["rollout_retries"].sum() == tries.total() - 100


def test_an_error_that_follows_from_the_episode_is_not_sampled_away(collect):
    is_broken = True

    def finish(prefix, seed):
        if (outcome := vault.bare(prefix, seed)) == "opened" and is_broken:
            raise KeyError("lock")
        return outcome

    truth = counts(collect(vault.bare, out="calm"))
    with pytest.warns(fpa.FpaWarning, match='count as "Agent error"'):
        broken = counts(collect(finish))
    assert broken.sel(outcome="Agent error", drop=True).equals(
        truth.sel(outcome="opened", drop=True)
    )
    is_broken = False
    with pytest.warns(fpa.FpaWarning, match="tried again"):
        assert counts(collect(finish)).equals(truth)


def test_a_broken_agent_stops_the_run_and_shows_why(collect):
    calls = []
    with pytest.raises(fpa.FpaError, match=r"failed on .* ZeroDivisionError") as caught:
        collect(lambda *asked: calls.append(asked) or 1 / 0, samples=1000)
    assert len(calls) < 100 and isinstance(caught.value.__cause__, ZeroDivisionError)


def replaying(prefix, seed):
    """It searches again, and gives up if that goes otherwise."""
    if len(vault.done_in(prefix)) >= 2 and random.Random(f"replay {seed}").random() < 0.4:
        raise fpa.Diverged("it found a key", turn=2)
    return vault.finish(prefix, seed)


def test_a_replay_that_diverges_is_noted_and_drawn_again(collect, capsys):
    data = collect(replaying, samples=100)
    assert (counts(data).sum("outcome") == 100).all()
    assert_follows_the_truth(data)
    places = json.loads(data.attrs["divergences"])
    assert {(each["position"], each["turn"]) for each in places} == {(2, 2), (3, 2), (4, 2)}
    count = sum(each["count"] for each in places)
    assert 150 < count < 250
    assert f"{count} of {count + 500} replays diverged" in capsys.readouterr().err


@pytest.mark.parametrize(
    "plan", [{"samples": 5}, pytest.param({"budget": 100}, marks=pytest.mark.slow)]
)
def test_positions_that_cannot_be_restored_are_left_empty(collect, plan):
    def finish(prefix, seed):
        if len(vault.done_in(prefix)) >= 3:
            raise fpa.Diverged("the shed is gone", turn=3)
        return vault.bare(prefix, seed)

    with pytest.warns(fpa.FpaWarning, match="given up.* at turn 3"):
        data = collect(finish, **plan)
    assert counts(data).sum("outcome").values.astype(bool).tolist() == [1, 1, 1, 0, 0]


@pytest.mark.slow
def test_budgets_count_rollouts_tokens_or_money(collect, tmp_path):
    assert 140 <= counts(collect(vault.bare, budget=150, out="a")).sum() <= 150
    assert 280 <= counts(collect(vault.bare, budget=300, out="a")).sum() <= 300
    assert 45_000 <= tokens(collect(budget=50_000, out="b")) <= 50_000
    data = collect(budget="$0.10", price=(1, 4), out="c")
    cost = (data["rollout_prompt_length"].sum() + 4 * data["rollout_length"].sum()) / 1e6
    assert 0.09 <= cost <= 0.1 and data.attrs["cost"] == pytest.approx(cost)
    assert collect(budget="$0.10", price=(1, 4), out="c").attrs["cost"] <= 0.1
    fpa.load(tmp_path / "c")


@pytest.mark.slow
def test_a_precision_is_reached(collect):
    data = collect(precision=0.1)
    table = fpa.curve_table(fpa.fit(data))
    assert data.attrs["stopped_by"] == "precision"
    assert 0.07 < (table["high"] - table["low"]).max() / 2 <= 0.105


@pytest.mark.slow
def test_episodes_share_a_budget_by_their_doubt(collect):
    sure = vault.OPENING + vault.messages_of(vault.DONE[:1] * 4)

    def finish(prefix, seed, episode):
        return vault.bare(prefix, seed) if episode == "open" else "gave up"

    tree = collect(finish, {"open": vault.TRANSCRIPT, "sure": sure}, budget=400)
    spent = {name: each.sizes["rollout"] for name, each in tree.children.items()}
    assert 380 <= sum(spent.values()) <= 400 and spent["open"] > 2 * spent["sure"]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"agent": None}, "give the agent too"),
        ({"agent": "finish"}, r"a function of \(prefix, seed\)"),
        ({"agent": lambda prefix: 1}, r"a function of \(prefix, seed\)"),
        ({"agent": lambda prefix, seed, world: 1}, "requires 'world'"),
        ({"agent": lambda prefix, seed: prefix}, "must return a label, a number"),
        ({"budget": 0}, "buys no rollout"),
        ({"temperature": 0.5}, "temperature does not apply"),
        ({"agent": vault.bare, "outcome": len}, "the agent gave none"),
        ({"agent": vault.bare, "budget": 100_000}, "looks like tokens"),
        ({"agent": vault.bare, "budget": "$1", "price": (1, 2)}, "needs to know each rollout's"),
    ],
)
def test_a_mistake_is_named(collect, options, cause):
    with pytest.raises(fpa.FpaError, match=cause):
        collect(**options)


_AGENT = """
import os
from tests.agents import vault

calls = []

def finish(prefix, seed):
    with open("calls.txt", "a") as file:
        print(seed, file=file)
    calls.append(seed)
    if len(calls) == 60 and not os.path.exists("killed"):
        os.mkdir("killed")
        os.kill(os.getpid(), 9)
    return vault.finish(prefix, seed)
"""


@pytest.mark.slow
def test_the_command_resumes_after_a_kill(collect, tmp_path, root, monkeypatch):
    (tmp_path / "loop.py").write_text(_AGENT)
    (tmp_path / "episode.json").write_text(json.dumps(vault.TRANSCRIPT))
    monkeypatch.setenv("PYTHONPATH", str(root))
    words = [
        "collect",
        "--transcript",
        "episode.json",
        "--agent",
        "loop.py:finish",
        "--in-flight",
        "4",
    ]
    command = [sys.executable, "-c", "from fpa_bayes.cli.app import main; main()", *words]
    assert [subprocess.run(command, cwd=tmp_path).returncode for _ in "12"] == [-9, 0]
    assert len((tmp_path / "calls.txt").read_text().split()) <= 104
    assert counts(fpa.load(tmp_path / "run")).equals(counts(collect(out="whole")))


@pytest.mark.slow
def test_an_edit_reaches_the_agent_and_its_effect_is_measured(collect, tmp_path):
    def finish(prefix, seed):
        if prefix[-1] == {"role": "user", "content": "Go home."}:
            return "gave up"
        return vault.finish(prefix, seed)

    def effects(**edit):
        fpa.intervene(tmp_path / "run", agent=finish, samples=200, **edit)
        return fpa.interventions(fpa.fit(fpa.load(tmp_path / "run")), "opened").iloc[-1]

    before, untouched = counts(collect(finish)), vault.true_curve("opened")
    row = effects(replace=2, text="a key")
    assert (row["replaced"], row["rollouts"]) == ("nothing", 200)
    assert row["low"] < 0.9 - untouched[2] < row["high"]
    for place in ({"position": 0}, {"after": "search()"}):
        row = effects(text="Go home.", **place)
        assert row["edited"] < 0.01
        assert row["untouched"] == pytest.approx(untouched[row["start"]], abs=0.1)
    data = fpa.load(tmp_path / "run")
    assert counts(data).sum("outcome").values.tolist() == [200, 20, 200, 20, 20]
    assert counts(data)[[1, 3, 4]].equals(before[[1, 3, 4]])
    edited = (data["rollout_position"] == 1) & (data["rollout_branch"] == 1)
    assert {turns_in(each)[0].calls[0].result for each in data["rollout_text"][edited].values} == {
        "a key"
    }
    for edit, cause in [({"replace": "ok"}, "found 2 times"), ({"after": 9}, "from 0 to 4")]:
        with pytest.raises(fpa.FpaError, match=cause):
            effects(text="x", **edit)


def _redrawing(self, request):
    if not request.redraw:
        return replaying(request.prefix, request.seed)
    finds = random.Random(f"redraw {request.seed}").random() < vault.FINDS_KEY
    request.prefix[-1]["content"] = "a key" if finds else "nothing"
    return vault.finish(request.prefix, request.seed)


@pytest.mark.slow
@pytest.mark.parametrize("can_redraw", [False, True])
def test_a_step_is_split_into_choice_and_luck(collect, monkeypatch, can_redraw):
    if can_redraw:
        monkeypatch.setattr(FunctionAgent, "finish", _redrawing)
        monkeypatch.setattr(FunctionAgent, "can_redraw", True)
    fit = fpa.fit(collect(samples=400))
    [row] = fpa.luck(fit, "opened", level=0.99).to_dict("records")
    curve = vault.true_curve("opened")
    sent = vault.FINDS_KEY * 0.9 + (1 - vault.FINDS_KEY) * curve[2]
    assert (row["turn"], row["action"]) == (2, "search()")
    assert row["rollouts"] - 400 * can_redraw == pytest.approx(200, abs=40)
    assert row["choice_low"] < sent - curve[1] < row["choice_high"]
    assert row["luck_low"] < curve[2] - sent < row["luck_high"] < -0.1


@pytest.mark.slow
def test_the_terminal_and_the_methods_speak_of_turns(collect, run_fpa):
    data = collect(replaying)
    assert "The outcome forks at turn 3, “shed()”" in " ".join(run_fpa("fit", "run").out.split())
    fit = fpa.fit(data)
    assert fpa.importance(fit)["sentence"].tolist() == [1, 2, 3, 4]
    text = methods(Findings.of(fit))
    assert "that diverged from the recording at turn 2" in text
    assert "token" not in text and "response" not in text


def test_a_plain_function_with_one_environment_has_it_to_itself(collect):
    environment = {}

    def finish(prefix, seed):
        environment["seed"] = seed
        time.sleep(0.002)
        return "own" if environment["seed"] == seed else "another's"

    assert collect(finish, samples=4)["outcome"].values.tolist() == ["own"]


@pytest.mark.parametrize("copies", [False, True])
@pytest.mark.parametrize("dropped", [1, 2])
def test_turns_that_the_agent_drops_from_its_prefix_are_there_once(collect, dropped, copies):
    def finish(prefix, seed):
        episode = vault.finish(prefix, seed)
        kept = prefix[2 + 2 * dropped :] or prefix[2:][-2:]
        messages = prefix[:2] + kept + episode.messages[len(prefix) :]
        return replace(episode, messages=json.loads(json.dumps(messages)) if copies else messages)

    def turns(data):
        return [turns_in(text) for text in data["rollout_text"].values]

    assert turns(collect(finish, samples=8)) == turns(collect(samples=8, out="whole"))


def test_a_run_that_stopped_in_its_preflight_says_so_when_loaded(collect, tmp_path):
    collect(dry_run=True)
    with pytest.raises(fpa.FpaError, match="no further than its preflight"):
        fpa.load(tmp_path / "run")


_CELL = """
MODEL, calls = {model!r}, []

def finish(prefix, seed):
    calls.append(MODEL)
    return vault.finish(prefix, seed{more})  # {comment}
"""


def defined(model="small", more="", comment=""):
    """As by a notebook's cell."""
    exec(_CELL.format(model=model, more=more, comment=comment), names := {"vault": vault})
    return names["finish"]


@pytest.mark.parametrize(
    ("edit", "part"), [({"model": "large"}, "MODEL"), ({"more": " + 1"}, "code")]
)
def test_a_changed_agent_is_named_before_it_adds_a_rollout(collect, edit, part):
    collect(defined(), samples=2)
    changed, told = defined(**edit), rf"changed \(its {part}\).* the run's {2 * (LAST + 1)}\."
    with warnings.catch_warnings(action="error"), pytest.raises(fpa.FpaWarning, match=told):
        collect(changed, samples=3)
    assert changed.__globals__["calls"] == []
    with pytest.warns(fpa.FpaWarning, match=told):
        assert collect(changed, samples=3).sizes["rollout"] == 3 * (LAST + 1)


@pytest.mark.filterwarnings("error:the agent has changed")
def test_an_unchanged_agent_resumes_whatever_it_has_noted_down(collect):
    agent = defined()
    for samples, each in enumerate([agent, agent, defined(comment="Again.")], 1):
        assert collect(each, samples=samples).sizes["rollout"] == samples * (LAST + 1)


@pytest.mark.filterwarnings("error:the agent has changed")
def test_a_run_that_lacks_its_agents_definition_resumes(collect, tmp_path):
    collect(defined(), samples=1)
    lines = map(json.loads, (file := tmp_path / "run/readings.jsonl").read_text().splitlines())
    old = [{name: value for name, value in line.items() if name != "agent"} for line in lines]
    file.write_text("".join(json.dumps(line) + "\n" for line in old))
    assert collect(defined("large"), samples=2).sizes["rollout"] == 2 * (LAST + 1)
