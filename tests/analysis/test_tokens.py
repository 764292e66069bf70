import pytest

import fpa_bayes as fpa
from fpa_bayes.data.building import build_tree


def test_every_token_has_its_id_curve_and_fork_probability():
    data = fpa.simulate(positions=30, forks=[12], jump=0.6, samples=40)[0]
    fit = fpa.fit(data.assign_attrs(correct_answer="B"))
    table, curve = fpa.token_table(fit, level=0.5), fpa.curve_summary(fit, level=0.5)
    assert table["token_id"].tolist() == data["base_token_id"].values.tolist()
    assert table["token_index"][table["in_fork"]].tolist() == [12]
    for name in ("mean", "low", "high"):
        assert table[f"{name}_B"].values == pytest.approx(curve[name].sel(outcome="B").values)
    assert table["correct_probability"].equals(table["mean_B"])
    assert table["fork_probability"].values == pytest.approx(curve["fork_probability"], nan_ok=True)


def test_tokens_between_positions_take_the_one_before():
    fit = fpa.fit(fpa.simulate(positions=[2, 5, 6], forks=0)[0], "raw")
    table, mean = fpa.token_table(fit), fpa.curve_summary(fit)["mean"].values[:, 0]
    assert table["position"].fillna(-1).tolist() == [-1, -1, 2, 2, 2, 5, 6]
    assert table["mean_A"].fillna(-1).tolist() == [-1, -1, *mean[[0, 0, 0, 1, 2]]]


def test_questions_with_different_outcomes_get_numbered_columns():
    data = {"p": fpa.load([[9, 1]], outcomes=["x", "y"]), "q": fpa.load([[5]] * 2, outcomes=["z"])}
    table = fpa.token_table(fpa.fit(build_tree(data), "raw"))
    assert table["question"].tolist() == ["p", "q", "q"]
    assert table["outcome_1"].tolist() == ["x", "z", "z"]
    assert table["mean_1"].values == pytest.approx([9.5 / 11, 1, 1], abs=0.02)
    assert table["mean_2"].isna().tolist() == [False, True, True]
