import json
import random
import re
import shutil

import numpy as np
import pytest

import fpa_bayes as fpa
from fpa_bayes.collection.paths.edits import Edit
from fpa_bayes.data.edits import sides_of
from fpa_bayes.io.runs.records import Branch
from fpa_bayes.io.runs.run import Run
from fpa_bayes.pipeline.intervening import intervene
from tests.engines.fakes import CHOICES, TRUE_SHARE_OF_A, FakeEngine, FakeTextEngine, rollout_table
from tests.engines.mock_server import MockServer

PATH = "Look around. Then go on.\n\nI think left"


@pytest.fixture(scope="module", params=[FakeEngine, FakeTextEngine])
def prepared(request, tmp_path_factory):
    out, engine = tmp_path_factory.mktemp("run"), request.param()
    fpa.collect("Way?", base_path=PATH, samples=1, engine=engine, out=out, check=False, load=False)
    return Run.at(out).shard(None).questions["the question"], engine


@pytest.mark.parametrize(
    ("edit", "edited", "untouched"),
    [
        (Edit("Wait.", after="around."), "Look around. Wait.", "Look around."),
        (Edit("Wait.", after=2), "Look around. Then go on. Wait.", "Look around. Then go on."),
        (
            Edit(", slowly", after="Then  go"),
            "Look around. Then go, slowly",
            "Look around. Then go",
        ),
        (Edit("Wait.", position=0), "Wait.", ""),
        (Edit("Wait.", after=0), "Wait.", ""),
        (Edit("Stop.", replace=2), "Look around. Stop.", "Look around. Then go on."),
        (Edit("right", replace="left"), PATH.replace("left", "right"), PATH),
        (Edit(delete=2), "Look around.", "Look around. Then go on."),
        (Edit(delete="Look around."), "", "Look around."),
        (Edit(delete=3), "Look around. Then go on.\n\n", PATH),
    ],
)
def test_the_two_texts_that_are_continued(prepared, edit, edited, untouched):
    question, made = edit.applied(*prepared)
    for (at, slot), expected in zip(sides_of(made.model_dump()), (edited, untouched), strict=True):
        branch = Branch() if slot is None else question.branches[at][slot]
        # On the grid, a sentence ends after its line break.
        has_break = expected.endswith(("go on.", "Stop.")) and not question.base_tokens
        assert question.said(at) + branch.text == expected + "\n\n" * has_break
        if question.base_tokens:
            ids = question.base_token_ids[:at] + branch.token_ids
            assert prepared[1].tokenizer.decode([ids]) == [question.said(at) + branch.text]
    assert edit.applied(question, prepared[1]) == (question, made)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"text": "x"}, "one of after, position"),
        ({"text": "x", "after": 1, "replace": 2}, "one of after, position"),
        ({"after": 1}, "give the text"),
        ({"delete": 1, "text": "x"}, "takes no text"),
        ({"text": "x", "after": "north"}, "does not contain 'north'"),
        ({"text": "x", "after": "o"}, "times; quote more"),
        ({"text": "x", "after": 4}, "from 1 to 3"),
        ({"text": "x", "position": 99}, "the position is 99"),
        ({"text": "left", "replace": "left"}, "the same as what it replaces"),
        ({"text": "x" * 20_000, "after": 1}, "no room"),
    ],
)
def test_a_mistake_is_named(prepared, edit, message):
    with pytest.raises(fpa.FpaError, match=message):
        Edit(**edit).applied(*prepared)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [FakeEngine, FakeTextEngine])
def test_the_effect_is_the_models_true_one(toy, out, kind):
    before = toy(engine=kind(), answer="A", check=False)
    run = {"replace": "left", "text": "right", "engine": kind()}
    intervene(out, samples=100, **run)
    [effect] = intervene(out, samples=600, **run).itertuples()
    assert effect.low < 0.2 - 0.9 < effect.high < effect.low + 0.1
    assert effect.rollouts == effect.untouched_rollouts == 600
    # A grid of tokens has the untouched text, with five rollouts. One of sentences does not.
    reused, data = 5 * (kind is FakeEngine), fpa.load(out)
    assert len(run["engine"].requests) == 1200 - reused
    is_changed = (fpa.outcome_curve(data) != fpa.outcome_curve(before)).any("outcome")
    assert np.flatnonzero(is_changed).tolist() == [2] * bool(reused)
    assert rollout_table(data)[: before.sizes["rollout"]] == rollout_table(before)
    assert toy(engine="vllm", answer="A").identical(data)


def coin(request):
    """The chance of A is 0.62 until the second sentence is written, and 0.22 after it."""
    is_a = random.Random(request.seed).random() < (0.22 if "go on" in request.prefix else 0.62)
    return f" The answer is ({'A' if is_a else 'B'})."


@pytest.mark.slow
@pytest.mark.parametrize("plan", [{"samples": 8}, {"samples": None, "budget": 400}])
def test_a_deletion_and_the_curve_share_their_rollouts(toy, out, plan):
    engine = FakeTextEngine(reply=coin)
    before = toy(engine=engine, base_path=PATH + ". The answer is (B).", answer="A", **plan)
    had, sent = before["counts"].sum(["branch", "outcome"]).values[1:3], len(engine.requests)
    [edit] = intervene(out, delete=2, samples=300, engine=engine).itertuples()
    assert len(engine.requests) - sent == 600 - had.sum()
    fit = fpa.fit(data := fpa.load(out))
    assert not data["is_forced"].any() and edit.rollouts == edit.untouched_rollouts == 300
    for prefix, share in (("Look around.", edit.edited), (PATH[:26], edit.untouched)):
        replies = [coin(each) for each in engine.requests if each.prefix == prefix]
        assert len(replies) == 300
        assert share == pytest.approx(np.mean(["(A)" in each for each in replies]), abs=0.004)
    sentence = fpa.importance(fit).iloc[1]
    assert [edit.edited, edit.untouched] == pytest.approx(sentence[["before", "after"]], abs=0.015)
    assert f"rests on {before.sizes['rollout'] + 600 - had.sum():,} r" in fpa.report(fit).methods


@pytest.mark.slow
@pytest.mark.parametrize("design", ["mixture", "per-branch"])
def test_an_untouched_side_weighs_its_branches_by_their_probability(toy, out, design):
    toy(answer="A", samples=200, design=design, check=False)
    run = {"after": "I think", "text": " right", "engine": FakeEngine()}
    [edit] = intervene(out, samples=1500, **run).itertuples()
    assert edit.untouched == pytest.approx(TRUE_SHARE_OF_A[1], abs=0.025)
    assert len(run["engine"].requests) <= 3001 - 200


def test_a_position_that_leaves_out_likely_tokens_is_no_untouched_side(toy, out):
    toy(threshold=0.4, rest=False, check=False)
    question = Run.at(out).shard(None).questions["the question"]
    assert Edit(" right", after="I think").applied(question, FakeEngine())[1].control_branch == 2


@pytest.mark.slow
def test_an_edit_of_format_2_goes_on_with_the_rollouts_that_it_has(root):
    questions = Run.at(root / "tests/stored/run-v2").shard(None).questions.values()
    question = next(each for each in questions if each.interventions)
    made = question.interventions[0]
    what = made.model_dump(include={"kind", "start", "end", "text", "replaced"})
    assert question.with_edit(0, [0, 1], **what) == (question, made)
    assert sides_of(made.model_dump())[1] == (made.position, made.control_branch)


@pytest.mark.slow
def test_a_shard_of_version_1_takes_an_edit(root, out):
    shutil.copytree(root / "tests/stored/run-v1-sharded", out)
    run = {"after": "I think", "text": " right", "samples": 9, "engine": FakeEngine()}
    with pytest.raises(fpa.FpaError, match="one of a, b"):
        intervene(out, **run)
    assert intervene(out, question="a", **run)["rollouts"].tolist() == [9]
    with pytest.warns(fpa.FpaWarning, match="shard-2-of-2 is unfinished"):
        assert fpa.load(out)["a"].sizes["rollout"] == 12 + 9 + 7


@pytest.mark.slow
def test_an_edit_is_tried_under_each_condition_with_the_same_function(toy, out):
    def went_left(text):
        return "left" in text

    toy(conditions={"hint": "{prompt} East?"}, outcome=went_left)
    run = {"after": "I think", "text": "right", "samples": 50, "engine": FakeEngine()}
    with pytest.raises(fpa.FpaError, match="pass the same outcome"):
        intervene(out, **run)
    with pytest.raises(fpa.FpaError, match="outcome was"):
        intervene(out, outcome=re.compile("left"), **run)
    effects = intervene(out, outcome=went_left, **run)
    assert effects["question"].tolist() == ["original", "hint"] and (effects["high"] < -0.3).all()


@pytest.mark.slow
def test_what_is_not_a_run_is_refused(toy, tmp_path):
    for wrong in (tmp_path, toy()):
        with pytest.raises(fpa.FpaError, match="is not a run"):
            intervene(wrong, after=1, text="x")


@pytest.mark.slow
def test_the_command(run_fpa):
    with MockServer() as server:
        run_fpa("collect", "Way?", "--choices", *CHOICES, "--samples", 2, "--server", server.url)
        result = run_fpa("intervene", "run", "--delete", 2, "--samples", 5, "--server", server.url)
    assert result.code == 0 and "The answer is (A)." in result.out and "effect" in result.out
    [edit] = json.loads(fpa.load("run").attrs["interventions"])
    assert (edit["kind"], edit["replaced"]) == ("delete", "The answer is (A).")


@pytest.mark.engine
def test_an_edit_moves_a_real_model(out):
    pytest.importorskip("torch")
    outcome = {"dog": lambda text: "dog" in text.rpartition(";")[2]}
    run = {"engine": "torch", "engine_options": {"device": "cpu"}}
    fpa.collect(
        "Copy the word:",
        chat=False,
        base_path=" dog dog dog dog; dog",
        outcome=outcome,
        read_cut_off=True,
        max_tokens=9,
        grid="sentence",
        samples=2,
        model="HuggingFaceTB/SmolLM2-135M-Instruct",
        out=out,
        **run,
    )
    edit = {"replace": "dog dog dog dog; dog", "text": "cat cat cat cat; cat", "samples": 40}
    [effect] = intervene(out, outcome=outcome, **edit, **run).itertuples()
    assert effect.rollouts == 40 and effect.outcome == "True" and effect.high < -0.3
