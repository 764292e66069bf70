import json
from dataclasses import replace

import pytest

import fpa_bayes as fpa
from fpa_bayes.data.response import has_base_path
from fpa_bayes.engines.choosing import EngineChoice
from tests.engines.fakes import FakeEngine, FakeTextEngine

ONCE = {"samples": 1, "every": 10_000, "check": False}


def limit(data):
    return json.loads(data.attrs["settings"])["max_tokens"]


def test_a_sampled_base_path_follows_the_seed(toy, tmp_path):
    def response(seed, name):
        return toy(base="sampled", seed=seed, out=tmp_path / name, **ONCE).attrs["base_response"]

    assert len({response(seed, str(seed)) for seed in range(6)}) > 1
    assert response(3, "again") == response(3, "3")


@pytest.mark.parametrize("kind", [FakeEngine, FakeTextEngine])
@pytest.mark.parametrize(("base", "expected"), [("correct", "B"), ("wrong", "A")])
def test_the_first_correct_or_wrong_response(toy, kind, base, expected):
    story = {"I think": {" left": 0.3, " right": 0.2, " up": 0.5}}
    questions = [{"prompt": f"Way {number}?", "answer": "east"} for number in range(6)]
    tree = toy(questions=questions, base=base, engine=kind(story), **ONCE)
    assert [each.attrs["base_answer"] for each in tree.children.values()] == [expected] * 6


def test_a_question_that_is_never_answered_wrongly_keeps_its_start(toy, tmp_path):
    sure = FakeEngine({"I think": {" left": 1.0}, ". The answer is": {" (A)": 1.0}})
    questions = [{"id": answer, "prompt": "Way?", "answer": answer} for answer in "AB"]
    with pytest.warns(fpa.FpaWarning, match="none of 32 responses was wrong for A"):
        tree = toy(questions=questions, base="wrong", engine=sure, **ONCE)
    assert [has_base_path(tree[name]) for name in "AB"] == [False, True]
    assert tree["A"]["rollout_outcome"].values.tolist() == ["A"] * 32
    with pytest.raises(fpa.FpaError, match="none of 32 responses was wrong"):
        toy(answer="A", base="wrong", engine=sure, out=tmp_path / "one")


def test_a_cut_off_base_path_stops_the_run_and_is_continued_next_time(toy):
    first, second = FakeEngine(), FakeEngine()
    with pytest.raises(fpa.FpaError, match="base path of the question was cut off at 4 tokens"):
        toy(max_tokens=4, engine=first)
    assert not first.rollout_requests
    data = toy(max_tokens=40, engine=second)
    assert len(second.requests[0].prefix_ids) == 4
    assert data.attrs["base_response"] == "I think left. The answer is (A)."


@pytest.mark.parametrize(
    ("base_path", "expected"),
    [
        ("I think left", 4096),
        ("<think>I think left", 16_384),
        ("Go on. " * 3000, 4 * 7000),
        ("Go on. " * 9000, 2 * 21_000),
    ],
    ids=["short", "reasoning", "long", "very long"],
)
def test_the_default_limit_follows_the_base_path(toy, base_path, expected):
    assert limit(toy(engine=FakeTextEngine(), base_path=base_path, **ONCE)) == expected


def test_a_long_response_gets_the_sentence_grid(toy, tmp_path):
    run = {"engine": FakeEngine(context_length=9000), "base_path": "Go up, then down. " * 80}
    data = toy(**run, **ONCE)
    assert data.sizes["token"] > 1000 and data.sizes["position"] == 80
    assert json.loads(data.attrs["settings"])["grid"] == "sentence"
    by_token = toy(grid="token", out=tmp_path / "tokens", **run, **ONCE)
    assert by_token.sizes["position"] == data.sizes["token"]


def test_the_thinking_switch_reaches_the_template(toy):
    assert toy(thinking=False).attrs["prompt"].endswith("<assistant><think></think>")


def test_a_supplied_think_tag_is_not_doubled(toy):
    engine = FakeEngine()
    engine.tokenizer.template_tail = "<think>\n"
    data = toy(engine=engine, base_path="<think>\nI think left", **ONCE)
    assert (data.attrs["prompt"] + data.attrs["base_response"]).count("<think>") == 1


def test_an_engine_is_told_the_context_that_the_run_needs(toy, monkeypatch):
    asked = []
    monkeypatch.setattr(
        EngineChoice, "start", lambda *given: asked.append(given[3]) or FakeEngine()
    )
    prompt = toy(max_tokens=300).attrs["prompt"]
    toy(max_tokens=300, samples=6)
    needed = len(FakeEngine().tokenizer.encode(prompt)) + 300
    assert len(asked) == 2 and all(needed <= context < needed + 600 for context in asked)


def test_a_dry_runs_base_path_serves_only_the_same_messages(toy):
    class ChatApi(FakeTextEngine):
        def prompt(self, asked, **options):
            return replace(super().prompt(asked, **options), messages=tuple(asked))

    def bought(name):
        engine = ChatApi()
        toy(
            [{"role": "user", "content": "Way?", "name": name}],
            engine=engine,
            dry_run=True,
            check=False,
        )
        return sum(request.temperature == 0 for request in engine.requests)

    assert [bought("first"), bought("first"), bought("second")] == [1, 0, 1]
