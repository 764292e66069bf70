import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fpa_bayes as fpa
from benchmarks.response_trees import TUNING, Tree
from fpa_bayes.data.building import build_dataset
from fpa_bayes.data.prefixes import shared_positions
from fpa_bayes.data.questions import ByQuestion, questions
from fpa_bayes.data.schema import validate
from fpa_bayes.data.sharing import counted_once, own_tokens, with_shared_rollouts
from fpa_bayes.data.thinning import thinned_alike


def by_text(path, text, grid, **attrs):
    """Two rollouts a position, whose texts say where they are from."""
    rollouts = [
        {"branch": row, "outcome": f"L{(path + k) % 3}", "length": 3, "text": f"{path} {at} {k}"}
        for row, at in enumerate(grid)
        for k in range(2)
    ]
    attrs = {"question_id": "q", "path_id": path, "base_response": text} | attrs
    branches = pd.DataFrame({"position": grid})
    return build_dataset(
        branches, pd.DataFrame(rollouts), design="mixture", position_unit="character", **attrs
    )


def by_token(path, base, probs, rest=0.0, forced=False):
    """One position, and a rollout of each branch whose text is that branch's token."""
    branches = [{"token": k, "prob": p, "is_base": k == base} for k, p in probs.items()]
    branches += [{"token": "rest", "prob": rest, "is_rest": True}] * (rest > 0)
    branches += [{"token": "edit", "is_forced": True}] * forced
    table = pd.DataFrame(branches).assign(position=0)
    table = table.assign(**{k: table[k].eq(True) for k in table if k.startswith("is_")})
    rollouts = pd.DataFrame({"branch": table.index, "outcome": "A", "text": table["token"]})
    return build_dataset(table, rollouts, design="mixture", question_id="q", path_id=path)


def named(*paths):
    return ByQuestion({f"q#{data.attrs['path_id']}": data for data in paths})


def held(data):
    tokens = data["branch_token"].values[0][data["rollout_branch"].values]
    assert tokens.tolist() == data["rollout_text"].values.tolist()
    return pd.Series(tokens).value_counts().to_dict()


texts_and_grids = st.tuples(
    st.text("ab", min_size=4, max_size=4), st.sets(st.integers(0, 3), min_size=1)
)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(texts_and_grids, min_size=2, max_size=5))
def test_a_path_holds_once_each_rollout_that_began_with_its_own_text(paths):
    paths = dict(enumerate(paths, 1))
    alone = named(*(by_text(k, text, sorted(grid)) for k, (text, grid) in paths.items()))
    pooled = with_shared_rollouts(alone)
    for (k, (text, grid)), data in zip(paths.items(), pooled.values(), strict=True):
        expected = [
            f"{other} {at} {n}"
            for other, (its_text, its_grid) in paths.items()
            for at in (grid | {0}) & its_grid
            for n in range(2)
            if text[:at] == its_text[:at]
        ]
        assert sorted(data["rollout_text"].values) == sorted(expected)
        assert validate(data)["counts"].sum() == len(expected)
        assert own_tokens(pooled[f"q#{k}"]) == 6 * len(grid)
    again = with_shared_rollouts(pooled)
    assert all(again[name] is pooled[name] for name in pooled)
    # Those that remain both hold the first path's rollouts.
    fewer = ByQuestion(dict(list(pooled.items())[1:]))
    assert all(data is pooled[name] for name, data in with_shared_rollouts(fewer).items())
    for some in (pooled, fewer):
        distinct = {text for data in some.values() for text in data["rollout_text"].values}
        once = [
            text for data in counted_once(some).values() for text in data["rollout_text"].values
        ]
        assert sorted(once) == sorted(distinct)


@pytest.mark.parametrize("attrs", [{"prompt": "another"}, {"model": "m"}, {"condition": "hint"}])
def test_another_prompt_model_or_condition_shares_nothing(attrs):
    other = by_text(2, "ab", [0, 1], **attrs)
    paths = {"q#1": by_text(1, "ab", [0, 1]), "q#2" + "@hint" * ("condition" in attrs): other}
    assert shared_positions(paths) == {}


def test_paths_that_part_at_a_token_share_its_branches_but_not_their_edits():
    probs = {"x": 0.6, "y": 0.3}
    paths = named(by_token(1, "x", probs, 0.1, forced=True), by_token(2, "y", probs, 0.1))
    first, second = with_shared_rollouts(paths).values()
    assert held(first) == {"x": 2, "y": 2, "rest": 2, "edit": 1}
    assert held(second) == {"x": 2, "y": 2, "rest": 2}
    assert second["branch_token"].values[0, 0] == "y"
    assert second.attrs["design"] == "mixture"


def test_the_unlikely_tokens_are_pooled_only_if_they_are_the_same_ones():
    rare = by_token(2, "z", {"x": 0.9, "z": 0.01}, 0.09)
    first, second = with_shared_rollouts(named(by_token(1, "x", {"x": 0.9}, 0.1), rare)).values()
    assert (held(first), held(second)) == ({"x": 2, "rest": 1}, {"x": 2, "z": 1, "rest": 1})
    assert first.attrs["design"] == second.attrs["design"] == "adaptive"


def test_a_token_that_a_path_lacks_gets_a_branch():
    paths = named(by_token(1, "x", {"x": 0.6}), by_token(2, "y", {"y": 0.3}))
    first = validate(with_shared_rollouts(paths).first)
    assert held(first) == {"x": 1, "y": 1}
    assert first["branch_prob"].values.tolist() == [[0.6, 0.3]]
    assert first["is_base"].values.tolist() == [[True, False]]


def test_a_table_of_numbers_without_texts_shares_only_its_start():
    rows = {"question": "q", "path_id": [1, 1, 2, 2], "position": [0, 5] * 2}
    tree = fpa.load(pd.DataFrame(rows | {"outcome": [0.5, 1.5, 2.25, 3.5]}), numeric=True)
    pooled = with_shared_rollouts(questions(tree))
    sums = [data["value_sum"].values.ravel().tolist() for data in pooled.values()]
    assert sums == [[2.75, 1.5], [2.75, 3.5]]
    assert sorted(fpa.to_table(pooled.gathered())["outcome"]) == [0.5, 1.5, 2.25, 3.5]


def test_base_tokens_that_are_only_guessed_make_no_common_prefix():
    rows = [(path, at, token) for path in (0, 1) for at in (0, 1) for token in "aab"]
    table = pd.DataFrame(rows, columns=["path_id", "position", "token"]).assign(
        question="q", outcome="A"
    )
    with pytest.warns(fpa.FpaWarning, match="no token_prob"):
        guessed, known = fpa.load(table), fpa.load(table.assign(is_base=table["token"] == "a"))
    assert list(shared_positions(questions(guessed))["q"]) == [0]
    assert list(shared_positions(questions(known))["q"]) == [0, 1]


def test_a_table_may_list_the_start_under_one_path_or_with_its_texts_under_all():
    start = [(0, "AB"[k % 2], f"text {k}") for k in range(6)]
    rows = [(path, *row) for path in (1, 2) for row in start]
    rows += [(path, 7, "A", "later") for path in (1, 2, 3)]
    table = pd.DataFrame(rows, columns=["path_id", "position", "outcome", "text"])
    pooled = with_shared_rollouts(
        questions(fpa.load(table.assign(question="q", tag=table["position"])))
    )
    for data in pooled.values():
        assert validate(data)["counts"].sum(["branch", "outcome"]).values.tolist() == [6, 1]
    assert [data.sizes["rollout"] for data in counted_once(pooled).values()] == [7, 1, 1]


def test_thinned_paths_keep_the_same_shared_rollouts():
    pooled = with_shared_rollouts(named(*(by_text(k, "ab", [0]) for k in (1, 2, 3))))
    kept = with_shared_rollouts(pooled.map(lambda data: fpa.thin(data, 3)))
    for data in kept.values():
        assert data["rollout_text"].values.tolist() == ["1 0 0", "1 0 1", "2 0 0"]


def test_paths_that_are_thinned_by_their_branches_keep_no_more_than_was_asked():
    named = with_shared_rollouts(
        questions(Tree(1, **TUNING["tokens"] | {"depth": 3}).paths(5, 90)[0])
    )
    apart = named.map(
        lambda d: fpa.thin(d.assign_attrs(design="adaptive"), 4, seed=d.attrs["path_id"])
    )
    assert with_shared_rollouts(apart).first["counts"][0].sum() > 4
    for data in thinned_alike(apart).values():
        assert data["counts"].sum(["branch", "outcome"]).values.tolist() == [4, 4, 4]


def test_datasets_of_counts_alone_are_pooled():
    paths = named(*(by_text(k, "ab", [0]).drop_dims("rollout") for k in (1, 2)))
    counts = with_shared_rollouts(paths).first["counts"].sum(["position", "branch"])
    assert counts.to_series().to_dict() == {"L1": 1, "L2": 2, "L0": 1}
    assert np.all(with_shared_rollouts(paths).first["borrowed_rollouts"] == 2)
