import pandas as pd
import pytest

import fpa_bayes as fpa
from fpa_bayes.data.building import build_dataset, build_tree, storable


def build(outcome=("b", "Other", "a"), **options):
    branches = pd.DataFrame(
        {
            "position": [9, 2, 2, 2, 2],
            "token": ["last", "forced", "rare", "likely", "base"],
            "prob": [1, 0.9, 0.1, 0.5, 0.3],
            "is_base": [True, False, False, False, True],
            "is_forced": [False, True, False, False, False],
        }
    )
    rollouts = pd.DataFrame({"branch": [2, 4, 2], "outcome": outcome, "length": [1, 2, 4]})
    return build_dataset(branches, rollouts, design="adaptive", **options)


def test_slots_hold_the_base_then_the_probable_then_the_forced():
    data = build()
    assert data["branch_token"].values.tolist() == [
        ["base", "likely", "rare", "forced"],
        ["last", "", "", ""],
    ]
    assert data["rollout_branch"].values.tolist() == [2, 0, 2]
    assert data["generated_tokens"].values.tolist() == [[2, 0, 5, 0], [0, 0, 0, 0]]


def test_given_outcomes_come_first_and_other_last():
    assert build(outcomes=["z", "b"])["outcome"].values.tolist() == ["z", "b", "a", "Other"]


def test_attributes_that_are_none_are_left_out():
    attrs = build(model=None, question="a\0b").attrs
    assert "model" not in attrs
    assert attrs["question"] == "a␀b"


def test_a_rollout_needs_an_outcome():
    with pytest.raises(fpa.FpaError, match="rollout 1 has no outcome"):
        build(["a", None, "a"])


def test_half_a_surrogate_pair_is_replaced():
    assert storable("a\ud83d") == "a\ufffd"


def test_names_in_a_tree_are_never_paths():
    assert list(build_tree({"a/b": build(), "..": build()}).children) == ["a_b", "_"]
    with pytest.raises(fpa.FpaError, match="rename one"):
        build_tree({"a/b": build(), "a_b": build()})
