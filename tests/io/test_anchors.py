import json

import numpy as np
import pytest

import fpa_bayes as fpa
from fpa_bayes.data.facts import position_facts, question_facts
from fpa_bayes.data.response import pieces

SOLUTION = "Add  them.\n\nSo it is 4. Add them.\n</think>\n\\boxed{4}"
CHUNKS = ["Add them.", "So it is 4.", "Add them."]


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    return folder


def problem(folder, **more):
    base = {"prompt": "2+2? <think>\n", "solution": SOLUTION, "answer": "4", "is_correct": True}
    facts = {"problem": "2+2?", "level": "Level 1", "type": "Algebra", "gt_answer": "4"}
    files = {"problem.json": facts, "base_solution.json": base, "chunks.json": {"chunks": CHUNKS}}
    return write(folder, files | more)


def rollout(answer):
    return {"rollout": f"So {answer}.", "answer": answer, "is_correct": answer in ("4", "4.0")}


def test_their_rollout_folders(tmp_path):
    sampled = tmp_path / "some-model/temperature_0.6_top_p_0.95"
    first = [rollout("4"), rollout("4.0"), rollout("5"), rollout(""), {"error": "timed out"}]
    solutions = {"chunk_0/solutions.json": first, "chunk_2/solutions.json": [rollout("5")]}
    problem(sampled / "correct_base_solution/problem_7", **solutions)
    forced = {"chunk_1/solutions.json": [rollout("4")]}
    problem(sampled / "correct_base_solution_forced_answer/problem_7", **forced)

    [data] = (child.to_dataset() for child in fpa.load(tmp_path).children.values())
    assert pieces(data) == ["Add  them.\n\n", "So it is 4. ", "Add them.\n</think>\n\\boxed{4}"]
    assert data["outcome"].values.tolist() == ["4", "5", "Other"]
    assert data["counts"].sel(branch=0).values.tolist() == [[2, 1, 1], [0, 0, 0], [0, 1, 0]]
    assert data["counts"].sel(branch=1, outcome="4").values.tolist() == [0, 1, 0]
    assert data["is_cue"].values.tolist() == [[False, True]] * 3
    assert np.isnan(fpa.outcome_curve(data)[1]).all()
    assert (data.attrs["model"], data.attrs["correct_answer"]) == ("some-model", "4")
    assert json.loads(data.attrs["settings"]) == {"temperature": 0.6, "top_p": 0.95}


def test_their_summaries(tmp_path):
    shares = [31 / 97, 0.5, 1.0]
    labelled = [
        {"chunk": chunk, "accuracy": share, "function_tags": tags}
        for chunk, share, tags in zip(CHUNKS, shares, [["plan"], [], ["sum", "plan"]], strict=True)
    ]
    data = fpa.load(problem(tmp_path, **{"chunks_labeled.json": labelled}))
    assert data["counts"].squeeze("branch").values.tolist() == [[31, 66], [50, 50], [100, 0]]
    assert position_facts(data)["tag"].fillna("none").tolist() == ["plan", "none", "sum"]
    assert question_facts(data) == {"level": "Level 1", "subject": "Algebra", "base_correct": True}


def test_chunks_that_the_response_lacks_stand_in_for_it(tmp_path):
    labelled = [{"chunk": chunk, "accuracy": 1} for chunk in ("One.", "Two.")]
    data = fpa.load(problem(tmp_path, **{"chunks_labeled.json": labelled}))
    assert pieces(data) == ["One. ", "Two."]


@pytest.mark.parametrize(
    ("files", "message"),
    [({}, "neither chunk_N"), ({"problem.json": {"problem": "?"}}, "problem.json .* gt_answer")],
)
def test_what_is_missing_is_named(tmp_path, files, message):
    with pytest.raises(fpa.FpaError, match=message):
        fpa.load(problem(tmp_path, **files))


@pytest.mark.slow
def test_the_public_traces_keep_their_shares(shared, downloads):
    traces = fpa.datasets.traces()
    assert len(traces.children) == len(fpa.load(shared / "data/thought-anchors").children) == 20
    folder = "data/thought-anchors/deepseek-r1-distill-qwen-14b/correct_base_solution/problem_330"
    sentences = json.loads((shared / folder / "chunks_labeled.json").read_text("utf-8"))
    data = traces["qwen-14b-correct-330"].to_dataset()
    curve = fpa.outcome_curve(data).sel(outcome="correct")
    np.testing.assert_allclose(curve, [sentence["accuracy"] for sentence in sentences])
    texts = ["".join(piece.split()) for piece in pieces(data)[:-1]]
    assert texts == ["".join(sentence["chunk"].split()) for sentence in sentences[:-1]]
