"""Several base paths of one question, whose common prefixes are bought once."""

import json
from collections import Counter

import numpy as np
import pytest

import fpa_bayes as fpa
from fpa_bayes.data.keys import Key
from fpa_bayes.data.sharing import own_tokens
from fpa_bayes.io.runs.bill import ANSWER, BASE_PATH, ROLLOUT
from tests.engines.fakes import FakeEngine, FakeTextEngine, rollout_table

KINDS = [FakeEngine, FakeTextEngine]
QUESTIONS = [{"id": name, "prompt": f"Which way, {name}?"} for name in "ab"]


def paths_of(tree):
    return {name: child.to_dataset() for name, child in tree.children.items()}


def asked(*engines, purpose=ROLLOUT):
    """By the engines' own logs, how many rollouts were begun from each prompt and prefix."""
    requests = (each for engine in engines for each in engine.requests)
    return Counter(
        (each.prompt.text, each.prefix, each.banned)
        for each in requests
        if each.purpose == purpose and not each.so_far
    )


def generated(*engines):
    pairs = ((engine, each) for engine in engines for each in engine.requests)
    return sum(engine.complete(each).length for engine, each in pairs if each.purpose == ROLLOUT)


@pytest.mark.parametrize("kind", KINDS)
def test_each_path_is_whole_and_no_prefix_is_bought_twice(toy, out, kind):
    tree = toy(paths=8, engine=(engine := kind()))
    paths = paths_of(tree)
    assert [Key.of(data.attrs) for data in paths.values()] == [Key("", n) for n in range(1, 9)]
    responses = [data.attrs["base_response"] for data in paths.values()]
    assert 1 < len(set(responses)) < 8
    assert set(asked(engine).values()) == {5}
    assert sum(asked(engine, purpose=BASE_PATH).values()) == 8
    for data in paths.values():
        assert (data["counts"].sum("outcome") == 5 * data["is_branch"]).all()
    assert sum(map(own_tokens, paths.values())) == generated(engine)
    assert fpa.to_table(tree)["length"].sum() == generated(engine)
    assert fpa.load(out).identical(tree)


def test_a_rare_first_token_keeps_its_own_rest(toy):
    rare = dict.fromkeys([" left", " right", " and on", ". The answer is", *"abcdef"], 0.04)
    engine = FakeEngine({"<assistant>": {"I think": 0.6} | rare})
    paths = paths_of(toy(paths=6, engine=engine)).values()
    assert len({frozenset(data["branch_token"].values[0]) for data in paths}) > 1
    assert set(asked(engine).values()) == {5}
    assert all((data["counts"].sum("outcome") == 5 * data["is_branch"]).all() for data in paths)


def test_a_mixture_has_its_samples_at_each_position(toy):
    for data in paths_of(toy(paths=6, design="mixture", samples=12)).values():
        assert (data["counts"].sum(["branch", "outcome"]) == 12).all()


@pytest.mark.parametrize("first", [{"base": "sampled"}, {"paths": 2}])
def test_raising_the_number_buys_only_what_is_new(toy, tmp_path, first):
    engines = FakeEngine(), FakeEngine(), FakeEngine()
    toy(engine=engines[0], **first)
    raised = toy(paths=6, engine=engines[1])
    assert set(asked(*engines).values()) == {5}
    assert sum(asked(*engines, purpose=BASE_PATH).values()) == 6
    assert raised.identical(toy(paths=3, engine=engines[2])) and not engines[2].requests
    at_once = paths_of(toy(paths=6, out=tmp_path / "at once"))
    assert {n: rollout_table(d) for n, d in paths_of(raised).items()} == {
        n: rollout_table(d) for n, d in at_once.items()
    }


def test_a_dry_run_adds_no_path_to_a_run(toy, out):
    before, engines = toy(base="sampled"), (FakeEngine(), FakeEngine())
    assert toy(paths=6, dry_run=True, engine=engines[0]).rollouts > 0
    assert fpa.load(out).identical(before)
    assert len(toy(paths=6, engine=engines[1]).children) == 6
    assert sum(asked(*engines, purpose=BASE_PATH).values()) == 5


def test_conditions_share_paths_but_not_rollouts(toy):
    conditions = {"plain": None, "hint": "{prompt} Go east."}
    tree = toy(questions=QUESTIONS, paths=2, conditions=conditions, engine=(engine := FakeEngine()))
    names = [f"{q}#{n}@{c}" for q in "ab" for n in (1, 2) for c in conditions]
    assert list(tree.children) == names
    assert tree["a#2@hint"].attrs["base_response"] == tree["a#2@plain"].attrs["base_response"]
    assert set(asked(engine).values()) == {5}
    assert len({prompt for prompt, _, _ in asked(engine)}) == 4


def test_forced_answers_are_shared_too(toy):
    paths = paths_of(toy(paths=5, forced_answers=True, engine=(engine := FakeEngine())))
    assert set(asked(engine, purpose=ANSWER).values()) == {5}
    assert all(
        (data["counts"].sum("outcome") == 5 * data["is_branch"]).all() for data in paths.values()
    )


@pytest.mark.parametrize("stop_at", [2, 30, 70])
def test_an_interrupted_run_loses_and_repeats_nothing(toy, tmp_path, stop_at):
    def interrupt(done):
        if len(first.requests) >= stop_at and not stops:
            stops.append(done)
            raise KeyboardInterrupt
        return done

    first, second, stops = FakeEngine(slots=1, tamper=interrupt), FakeEngine(), []
    with pytest.raises(KeyboardInterrupt):
        toy(paths=4, base="B", engine=first)
    resumed = toy(paths=4, base="B", engine=second)
    whole = toy(paths=4, base="B", engine=(third := FakeEngine()), out=tmp_path / "whole")
    assert resumed.identical(whole)
    assert len(first.requests) + len(second.requests) == len(third.requests) + 1


@pytest.mark.slow
@pytest.mark.parametrize("base", ["sampled", "B"])
def test_paths_share_one_budget(toy, tmp_path, base):
    engine = FakeEngine()
    tree = toy(questions=QUESTIONS, paths=4, base=base, samples=None, budget=4000, engine=engine)
    spent = sum(map(own_tokens, paths_of(tree).values()))
    assert 0.93 * 4000 < spent < 1.06 * 4000
    searched = sum(engine.complete(r).length for r in engine.requests if r.purpose == BASE_PATH)
    assert spent == generated(engine) + searched * (base == "B")
    assert len({tuple(tree[f"a#{n}"]["counts"][0].sum("branch").values) for n in (1, 2, 3, 4)}) == 1
    assert fpa.forecast(tree, precision=0.05).spent == spent
    fpa.save(tree, tmp_path / "saved.nc")
    assert sum(map(own_tokens, paths_of(fpa.load(tmp_path / "saved.nc")).values())) == spent


@pytest.mark.slow
def test_a_precision_holds_on_every_path(toy):
    tree = toy(paths=4, base="B", samples=None, precision=0.12)
    assert tree.attrs["stopped_by"] == "precision"
    for fit in fpa.fit(tree).children.values():
        low, high = fit["posterior"]["outcome_prob"].quantile([0.05, 0.95], ["chain", "draw"])
        assert (high - low).max() / 2 < 1.1 * 0.12


@pytest.mark.slow
def test_a_replay_pays_once_for_a_shared_rollout(toy):
    bought = fpa.replay(toy(paths=4, samples=150), budget=1500)
    assert 0.93 * 1500 < fpa.to_table(bought)["length"].sum() < 1.06 * 1500
    starts = [data["counts"][0].sum("branch").values for data in paths_of(bought).values()]
    assert np.ptp(starts, axis=0).max() == 0 and starts[0].sum() > 0


@pytest.mark.slow
def test_an_edit_names_its_path_and_uses_the_shared_rollouts(toy, out):
    toy(paths=3, engine=(first := FakeEngine()))
    edit = {"after": "I think", "text": " up", "samples": 20}
    with pytest.raises(fpa.FpaError, match="one of #1, #2, #3"):
        fpa.intervene(out, engine=FakeEngine(), **edit)
    engines = FakeEngine(), FakeEngine()
    for path, engine in zip(("#2", "#1"), engines, strict=True):
        assert len(fpa.intervene(out, question=path, engine=engine, **edit)) == 1
    assert asked(first).keys() & asked(engines[0]).keys()
    assert not asked(first).keys() & asked(engines[1]).keys()
    edited = [
        name for name, data in paths_of(fpa.load(out)).items() if "interventions" in data.attrs
    ]
    assert edited == ["#1", "#2"]


def test_an_added_outcome_reaches_the_borrowed_rollouts(toy, out):
    toy(paths=3, base="B")
    tree = fpa.judge(out, {"left": lambda response: "left" in response})
    for data in paths_of(tree).values():
        at_start = data["rollout_position"] == 0
        texts, read = (data[f"rollout_{n}"][at_start].values for n in ("text", "named_left"))
        assert [str("left" in text) for text in texts] == list(read)


def test_all_paths_have_one_token_limit(toy):
    replies = iter(["Go on. " * count + "The answer is (A)." for count in (2, 1500, 3)])
    engine = FakeTextEngine(reply=lambda r: next(replies) if r.purpose == BASE_PATH else " (A).")
    paths = paths_of(toy(paths=3, engine=engine, samples=1, every=10_000, check=False)).values()
    assert {json.loads(data.attrs["settings"])["max_tokens"] for data in paths} == {4 * 3005}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"base": "greedy"}, "only one greedy response"),
        ({"base_path": "I think left"}, "a supplied response is one path"),
        ({"force": {1: " up"}}, "belongs to one response"),
        ({"temperature": 0}, "temperature is 0"),
        ({"paths": 0}, "paths is 0"),
        ({"questions": [{"id": id, "prompt": "Way?"} for id in ("a", "a#2")]}, "drop its #"),
    ],
)
def test_choices_that_make_no_sense_are_refused_before_spending(toy, options, message):
    with pytest.raises(fpa.FpaError, match=message):
        toy(engine=(engine := FakeEngine()), **{"paths": 3} | options)
    assert not engine.requests


def test_an_episode_is_one_path(out):
    messages = [{"role": "user", "content": "Go."}, {"role": "assistant", "content": "Gone."}]
    with pytest.raises(fpa.FpaError, match="paths does not apply to an agent"):
        fpa.collect(transcript=messages, agent=lambda prefix, seed: "done", paths=2, out=out)
