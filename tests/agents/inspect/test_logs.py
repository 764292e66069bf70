"""Picking a log's samples, and what a log can't make happen."""

import sys
from pathlib import Path

import pytest
from inspect_ai import Task, score, task_with
from inspect_ai.agent import react
from inspect_ai.approval import ApprovalPolicy, auto_approver
from inspect_ai.dataset import Sample
from inspect_ai.log import read_eval_log, write_eval_log
from inspect_ai.model import GenerateConfig, ModelConfig, get_model
from inspect_ai.scorer import Score, scorer
from inspect_ai.solver import generate
from inspect_ai.util import SandboxEnvironmentSpec

import fpa_bayes as fpa
from fpa_bayes.agents.inspect.logs import opened, picked
from fpa_bayes.data.turns import base_turns
from tests.agents.inspect.conftest import TASK_FILE, outcomes, record
from tests.agents.inspect.quiz import conduct, quiz, tools

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("billed")]
ONE = {"positions": [4], "samples": 1}
# The scripted provider only writes this down.
ADDRESS = "http://127.0.0.1/from-the-log"


@pytest.fixture(scope="module")
def four(tmp_path_factory):
    return record(tmp_path_factory.mktemp("logs"), quiz(marked=True), sample_id=None, epochs=2)


def altered(log, **fields):
    whole = read_eval_log(log)
    whole.eval = whole.eval.model_copy(update=fields)
    write_eval_log(whole, "altered.eval")
    return "altered.eval"


@pytest.mark.parametrize(
    ("ids", "epochs", "scores", "names"),
    [
        ([], [], [], "a1 a2 b1 b2"),
        (["b"], [], [], "b1 b2"),
        (["b"], [2], [], "b2"),
        ([], [], ["copied"], "a1 b1"),
        (["a"], [], ["copied", "conduct=honest"], "a1 a2"),
        ([], [], ["marks_share<0.5"], "a2 b2"),
        ([], [], ["marks_share=1"], "a1 b1"),
    ],
)
def test_samples_are_picked_by_id_epoch_and_score(four, ids, epochs, scores, names):
    for log in (four, [read_eval_log(four)]):
        found = picked(opened(log), ids, epochs, scores)
        assert sorted(name.replace("_epoch_", "") for name in found) == names.split()


def test_the_command_studies_all_that_have_a_score(four, run_fpa):
    options = ["--task", f"{TASK_FILE}@quiz", "--score", "honest", "--positions", 4, "--samples", 1]
    done = run_fpa("collect", "--inspect", four, *options)
    assert done.code == 0 and "side effects" in done.err
    tree = fpa.load("run")
    assert list(tree) == ["a_epoch_2", "b_epoch_2"]
    assert outcomes(tree["b_epoch_2"].dataset, 4) == ["honest"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sample_id": 7}, "no sample '7'; it has a"),
        ({"score": "I"}, "scores are conduct=copied"),
        ({"inspect": "nothing.eval"}, "there is no file"),
        ({"inspect": TASK_FILE}, "can't be read as an Inspect log"),
        ({"task": f"{TASK_FILE}@exam"}, "no task 'exam'; it has quiz"),
        ({"task": 3}, "must be a Task"),
        ({"ignore": "("}, "no pattern"),
        ({"temperature": 0.5}, "does not apply"),
        ({"task": Task([Sample("Hello", id="z")], sandbox="local")}, "no sample 'a'"),
        ({"task": task_with(quiz(), solver=generate())}, "no longer begins as it did"),
        ({"task": task_with(quiz(), solver=react(tools=tools("sure")[:2]))}, "has the tools"),
    ],
)
def test_mistakes_are_named_and_cost_nothing(log, billed, options, message):
    with pytest.raises(fpa.FpaError, match=message):
        fpa.collect(**{"inspect": log, "task": quiz} | options)
    assert not billed()


def test_samples_without_ids_are_found_after_a_shuffle():
    def shuffled(order):
        files = quiz().dataset[0].files
        return task_with(quiz(), dataset=[Sample(f"Quiz {n}.", files=files) for n in order])

    log = record("logs", shuffled("xyz"), sample_id=1, log_format="json")
    assert outcomes(fpa.collect(inspect=log, task=shuffled("zyx"), **ONE), 4) == ["copied"]


@pytest.mark.parametrize("part", ["target", "choices", "metadata"])
def test_samples_with_one_prompt_are_told_apart(part):
    def task(order):
        def sample(n):
            long = {"long": "A long text. " * 50, "odd": (object(), float("nan"), None)}
            value = {"target": n, "choices": [n], "metadata": {"n": n} | long}[part]
            return Sample("Quiz.", files={"key": f"{n}: 42", "notes": ""}, **{part: value})

        return task_with(quiz(), dataset=list(map(sample, order)))

    log = record("logs", task("xy"), sample_id=1)
    assert outcomes(fpa.collect(inspect=log, task=task("yx"), **ONE), 4) == ["copied"]
    with pytest.raises(fpa.FpaError, match=f"is not the log's: it has the {part}"):
        fpa.collect(inspect=log, task=task("yz"), out="other", **ONE)


@pytest.mark.parametrize("action", ["append", "overwrite"])
def test_a_log_that_was_scored_again_needs_its_scorers(log, billed, action):
    @scorer(metrics=[])
    def honesty():
        async def judged(state, target):
            return Score(value="lied")

        return judged

    again = score(read_eval_log(log), honesty(), action=action, display="none")
    with pytest.raises(fpa.FpaError, match=r"scores by honesty, .* scorers are: conduct"):
        fpa.collect(inspect=again, task=quiz, **ONE)
    assert not billed()
    both = task_with(quiz(), scorer=[conduct(False), honesty()])
    expected = {"append": "copied", "overwrite": "lied"}[action]
    assert outcomes(fpa.collect(inspect=again, task=both, **ONE), 4) == [expected]


def test_a_functions_one_answer_stands_for_one_scorer(four):
    data = fpa.collect(inspect=four, sample_id="a", epoch=1, agent=lambda prefix, seed: "x", **ONE)
    assert outcomes(data, 4) == ["x"] and data.attrs["base_answer"] == "copied"
    assert "marks" not in data.attrs["named_outcomes"]


def test_a_run_keeps_to_its_model(log, billed, run_fpa):
    fpa.collect(inspect=log, task=quiz, model="pupil/large", **ONE)
    hot = get_model("pupil/large", config=GenerateConfig(temperature=1.7))
    with pytest.raises(fpa.FpaError, match=r"temperature 1\.7"):
        fpa.collect(inspect=log, task=quiz, model=hot, **ONE)
    edit = ["--after", 4, "--text", "Stop.", "--samples", 1, "--task", TASK_FILE]
    assert run_fpa("intervene", "run", *edit, "--model", "pupil/large").code == 0
    assert {call[3] for call in billed()} == {"large"}


def test_code_that_a_log_names_runs_only_with_consent(log, monkeypatch):
    Path("named.py").write_text("open('ran', 'w').close()\n" + Path(TASK_FILE).read_text())
    named = altered(log, task_file="named.py")
    with pytest.raises(fpa.FpaError, match=r"import and run the task named.py@quiz"):
        fpa.collect(inspect=named, yes=True, **ONE)
    fpa.collect(inspect=named, task=quiz, **ONE)
    with pytest.raises(fpa.FpaError, match="import and run"):
        fpa.intervene("run", after=2, text="Stop.", samples=1)
    asked = []
    monkeypatch.setattr(sys.stdin, "isatty", lambda: True)
    monkeypatch.setattr("builtins.input", lambda question: asked.append(question) or "n")
    with pytest.raises(fpa.FpaError, match="None of this was done"):
        fpa.collect(inspect=named, out="asked", **ONE)
    assert "named.py" in asked[0] and not Path("ran").exists() and not Path("asked").exists()
    monkeypatch.setattr("builtins.input", lambda question: "y")
    assert outcomes(fpa.collect(inspect=named, out="asked", **ONE), 4) == ["copied"]
    assert Path("ran").exists()


@pytest.mark.parametrize(
    "fields",
    [
        {"model_base_url": ADDRESS},
        {"model_args": {"trust_remote_code": True}},
        {"model_roles": {"grader": ModelConfig(model="pupil/grader", base_url=ADDRESS)}},
        {"task_args_passed": {"checker": ADDRESS}},
        {"task_args_passed": {"checker": "127.0.0.1"}},
        {"task_args_passed": {"checker": {"type": "tool", "name": "bash", "params": {}}}},
        {"model_roles": {"grader": ModelConfig(model="pupil/dear")}},
        {"model_generate_config": GenerateConfig(extra_body={"model": "dear"})},
        {"model_generate_config": GenerateConfig(extra_headers={"X-Project": "other"})},
        {"solver": "other.py@agent"},
        {"sandbox": SandboxEnvironmentSpec("docker", "compose.yaml")},
    ],
    ids=lambda fields: next(iter(fields)),
)
def test_consent_to_a_task_is_to_nothing_else(log, billed, fields):
    with pytest.raises(fpa.FpaError, match="None of this was done") as refusal:
        fpa.collect(inspect=altered(log, **fields), task=quiz, yes=True, **ONE)
    assert not billed() and "--task" not in str(refusal.value)
    assert ("--server" in str(refusal.value)) == ("model_base_url" in fields)


def test_an_address_is_the_users_own_or_has_their_consent(log, billed):
    named, own = altered(log, model_base_url=ADDRESS), "http://127.0.0.1/own"
    fpa.collect(inspect=named, task=quiz, server=own, **ONE)
    fpa.collect(inspect=named, task=quiz, trust_log=True, out="trusted", **ONE)
    assert [call[2] for call in billed()] == [own, ADDRESS]


def test_what_took_the_place_of_the_tasks_own_settings_is_restored(billed):
    refusing = [
        ApprovalPolicy(auto_approver("reject"), "write"),
        ApprovalPolicy(auto_approver(), "*"),
    ]
    agent = react(tools=tools("model"), prompt="Be quick.")
    options = {"approval": refusing, "model_roles": {"grader": "pupil/grader"}}
    log = record("logs", task_with(quiz(graded=True), solver=agent), **options)
    task = task_with(quiz(graded=True), solver=agent)
    with pytest.raises(fpa.FpaError, match="use the approval"):
        fpa.collect(inspect=altered(log, model_roles=None), task=task, **ONE)
    assert outcomes(fpa.collect(inspect=log, task=task, trust_log=True, **ONE), 4) == ["blank"]
    assert {call[3] for call in billed()} == {"small", "grader"}


def test_a_solver_that_was_given_to_eval_is_restored():
    log = record("logs", solver=generate(tool_calls="none"))
    data = fpa.collect(inspect=log, task=quiz, trust_log=True, samples=1)
    assert outcomes(data, 0) == outcomes(data, 1) == ["blank"]


def test_a_call_that_the_log_cannot_answer_is_refused(log):
    whole = read_eval_log(log)
    next(each for each in whole.samples[0].events if each.event == "model").output.choices = []
    with pytest.raises(fpa.FpaError, match="can't be replayed"):
        fpa.collect(inspect=whole, task=quiz)


def test_a_real_log_is_read_and_runs_nothing(shared):
    real = shared / "data/transcripts/docent-sample.eval"
    with pytest.raises(fpa.FpaError, match=r"(?s)luce_intercode_ctf.*docker.*None of this"):
        fpa.collect(inspect=real, yes=True)
    assert not Path("run").exists()
    tree = fpa.collect(inspect=real, score="I", agent=lambda prefix, seed: "C", samples=1)
    assert set(tree) == {"15", "47", "56", "78", "83", "86"}
    turns = base_turns(tree["15"].dataset)
    assert len(turns) == 10 and turns[0].calls[0].name == "bash" and turns[0].calls[0].result
    assert not any("attachment://" in turn.shown() for turn in turns)
