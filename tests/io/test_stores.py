import gzip
import json

import numpy as np
import pytest
import xarray as xr

import fpa_bayes as fpa
from fpa_bayes.io import stores


def read_store(content):
    return stores.read_store(json.loads(content))


def store(**changes):
    branch = {"t": 1, "tok_id": 6, "tok_p": 0.3, "is_base": True}
    other = {"t": 1, "tok_id": 8187, "tok_p": 0.6, "is_base": False}
    content = {
        "meta": {"question": "Why?", "choices": ["so", "no"], "answer_letter": "B", "model": "m"},
        "config": {"cont_max_tokens": 9},
        "categories": ["A", "B", "Other"],
        "base": {"gen_ids": [5, 6], "token_texts": ["It", " is"]},
        "branches": [
            other | {"answers": ["B", "B"], "cont_lens": [0, 9]},
            branch | {"answers": ["B", "A"], "cont_lens": [3, 4]} | changes.pop("branch", {}),
        ],
    }
    return json.dumps(content | changes).encode()


def test_a_store():
    data = read_store(store())
    assert data["counts"].values.tolist() == [[[1, 1, 0], [0, 2, 0]]]
    assert data["branch_token"].values.tolist() == [[" is", "#8187"]]
    assert data["branch_prob"].values.tolist() == [[0.3, 0.6]]
    assert data["generated_tokens"].values.tolist() == [[7, 9]]
    assert data["rollout_outcome"].values.tolist() == ["B", "B", "B", "A"]
    assert data["rollout_finish_reason"].values.tolist() == ["stop", "length", "stop", "stop"]
    assert (data.attrs["design"], data.attrs["correct_answer"]) == ("per-branch", "B")


@pytest.mark.parametrize(
    ("name", "content"),
    [("s.json.gz", gzip.compress(store())), ("s.json", b"\xef\xbb\xbf" + store())],
    ids=["gzip", "bom"],
)
def test_gzipped_or_with_a_byte_order_mark(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    xr.testing.assert_identical(fpa.load(tmp_path / name), read_store(store()))


def test_byte_level_text_is_made_readable():
    base = {"gen_ids": [1, 2, 3, 4], "token_texts": ["Ġcaf", "Ã", "©Ċ", "<｜end｜>"]}
    pieces = read_store(store(base=base))["base_token"].values.tolist()
    assert pieces == [" caf", "", "é\n", "<｜end｜>"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"branches": []}, "no rollouts at all"),
        ({"categories": None}, "not a Forking Fast store: categories"),
        ({"base": {"gen_ids": [1], "token_texts": []}}, "differ in length"),
        ({"branch": {"t": 2}}, "position 2 lies past the end"),
        ({"branch": {"cont_lens": [3]}}, "answers and cont_lens differ in length"),
        ({"branch": {"cont_lens": [3, -1]}}, r"branches\.1\.cont_lens\.1"),
        ({"branch": {"tok_id": 10**30}}, r"branches\.1\.tok_id"),
        ({"branch": {"tok_p": -0.1}}, "position 1: a branch probability is outside"),
    ],
)
def test_faults_are_named(changes, message):
    with pytest.raises(fpa.FpaError, match=message):
        read_store(store(**changes))


@pytest.mark.parametrize("name", ["llama/row039", "deepseek/row000", "llama-s1000/row012_stride4"])
def test_the_released_stores_keep_every_rollout(shared, name):
    path = shared / f"data/forking-fast/{name}.json.gz"
    raw, data = json.loads(gzip.decompress(path.read_bytes())), fpa.load(path)
    assert data["position"].values.tolist() == raw["idxs"]
    answers = np.concatenate([branch["answers"] for branch in raw["branches"]])
    np.testing.assert_array_equal(data["rollout_outcome"], answers)
    assert "Ġ" not in "".join(data["base_token"].values)
