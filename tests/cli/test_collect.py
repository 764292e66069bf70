import json

import pytest

import fpa_bayes as fpa
from fpa_bayes.engines.choosing import EngineChoice
from tests.engines.fakes import FakeEngine
from tests.engines.mock_server import MockServer


@pytest.fixture
def collect(run_fpa):
    with MockServer() as server:
        yield lambda *words: run_fpa("collect", *words, "--server", server.url, "--samples", 3)


def test_from_a_prompt_to_a_folder_and_again(collect):
    words = ["Which is larger?", "--choices", "9.11", "9.9", "-1", "--answer", "9.9"]
    result = collect(*words)
    assert result.code == 0 and "fpa fit run --out results" in result.out
    assert "Expected: 27 rollouts" in result.err
    data = fpa.load("run")
    assert json.loads(data.attrs["choices"]) == ["9.11", "9.9", "-1"]
    assert data.attrs["correct_answer"] == "B"
    assert collect(*words).code == 0 and fpa.load("run").identical(data)
    assert "seed was 0 and is now 4" in collect(*words, "--seed", 4).err


def test_positions_forced_branches_and_a_pattern(collect):
    words = ["--positions", "0,2-3", "--force", "1= up", "--force", "1=a=b", "--regex", "left|up"]
    assert collect("Way?", *words).code == 0
    data = fpa.load("run")
    assert set(data["rollout_position"].values) == {0, 1, 2, 3}
    assert data["branch_token"].values[data["is_forced"]].tolist() == [" up", "a=b"]
    assert data["outcome"].values.tolist() == ["left", "up", "Other"]


@pytest.mark.slow
def test_a_file_of_questions_in_shards_with_the_users_function(collect, tmp_path):
    (tmp_path / "rule.py").write_text("def went_left(text):\n    return 'left' in text\n")
    (tmp_path / "q.jsonl").write_text('{"id": "a", "prompt": "A?"}\n{"id": "b", "prompt": "B?"}\n')
    for shard in ("1/2", "2/2"):
        words = ["--questions", "q.jsonl", "--shard", shard, "--outcome", "rule.py:went_left"]
        assert collect(*words).code == 0
    tree = fpa.load("run")
    assert list(tree.children) == ["a", "b"]
    assert tree["b"]["outcome"].values.tolist() == ["False", "True"]


def test_engine_options_reach_the_engine_and_only_the_models_are_stored(run_fpa, monkeypatch):
    seen = []
    monkeypatch.setattr(EngineChoice, "_start", lambda self, *_: seen.append(self) or FakeEngine())
    options = ["tensor-parallel-size=4", "enforce_eager=True", "dtype=float16", "hf_token=hunter2"]
    words = [word for option in options for word in ("--engine-option", option)]
    assert run_fpa("collect", "Way?", "--model", "toy", *words).code == 0
    assert seen[0].options == {
        "tensor_parallel_size": 4,
        "enforce_eager": True,
        "dtype": "float16",
        "hf_token": "hunter2",
    }
    assert json.loads(fpa.load("run").attrs["settings"])["model_options"] == {"dtype": "float16"}


def test_ctrl_c_says_how_to_resume(run_fpa, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(EngineChoice, "_start", interrupt)
    result = run_fpa("collect", "Way?", "--model", "toy")
    assert result.code == 130 and "same command to resume" in result.err


def test_a_models_text_reaches_the_terminal_as_text(run_fpa, monkeypatch):
    story = {"I think": {"\x1b": 1.0}, "\x1b": {"[": 1.0}, "[": {"<eos>": 1.0}}
    monkeypatch.setattr(EngineChoice, "_start", lambda *_: FakeEngine(story))
    result = run_fpa("collect", "Way?", "--model", "toy", "--choices", "a", "b")
    assert r"I think\x1b[" in result.err and "\x1b" not in result.err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "give either one prompt or"),
        (["--choices", "a", "b", "Way?"], "put it before --choices"),
        (["q.jsonl"], "put --questions before it"),
        (["--questions", "absent.jsonl"], "absent.jsonl"),
        (["Way?", "--choices", "a,b"], "each its own value"),
        (["Way?", "--regex", "("], "not a regular expression"),
        (["Way?", "--regex", "a", "--outcome", "math"], "not both"),
        (["Way?", "--outcome", "absent.py:f"], "absent.py could not be run"),
        (["Way?", "--positions", "5-2"], "numbers or ranges"),
        (["Way?", "--force", "However"], "a position and text"),
        (["Way?", "--engine-option", "4"], "NAME=VALUE"),
        (["Way?", "--model", "other"], "has no model 'other'"),
    ],
)
def test_a_mistake_gets_one_message(collect, words, message):
    result = collect(*words)
    assert result.code == 1 and message in result.err


@pytest.mark.slow
def test_conditions_a_price_and_the_switches(collect):
    words = ["--condition", "plain", "--condition", r"hint={prompt}\nTry east.", "--no-rest"]
    words += ["--condition", "hint.system=Be brief.", "--price", "1", "2", "--top-p", "0.99"]
    result = collect("Way?", "--choices", "west", "east", *words, "--base", "sampled")
    assert result.code == 0 and " of input, $0.0" in result.err
    hint = fpa.load("run")["hint"].attrs
    assert "Be brief.<user>Way?\nTry east." in hint["prompt"]
    settings = json.loads(hint["settings"])
    assert (settings["rest"], settings["top_p"], settings["base"]) == (False, 0.99, "sampled")


def test_a_condition_with_a_blank_prompt_is_refused(collect):
    result = collect("Way?", "--choices", "west", "east", "--condition", "plain=")
    assert result.code == 1 and "condition plain is blank" in result.err


def test_answers_that_could_be_indices_or_texts_need_settling(collect, tmp_path):
    row = {"question": "Way?", "choices": ["8", "2", "24", "120"], "answer": 2}
    (tmp_path / "q.jsonl").write_text(json.dumps(row))
    assert "--answers-are" in collect("--questions", "q.jsonl").err
    assert collect("--questions", "q.jsonl", "--answers-are", "index").code == 0
    assert fpa.load("run")["q0001"].attrs["correct_answer"] == "C"


def test_control_codes_in_an_id_do_not_reach_the_terminal(collect, tmp_path):
    (tmp_path / "q.jsonl").write_text(json.dumps({"id": "a\x1b[2J", "prompt": "Way?"}))
    result = collect("--questions", "q.jsonl", "--max-tokens", 3)
    assert result.code == 1 and "\x1b" not in result.err and "[2J" in result.err
