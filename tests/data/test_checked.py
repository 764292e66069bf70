import pandas as pd
import pytest

import fpa_bayes as fpa
from fpa_bayes.data.checked import base_truth, checked_table, has_checks
from fpa_bayes.data.named_outcomes import select_outcome
from tests.models.misreading import with_checked

DATA = fpa.simulate(positions=6, outcomes=2, samples=10)[0]


def all_checked(data):
    columns = {name: data[f"rollout_{name}"].values for name in ("position", "branch", "outcome")}
    return pd.DataFrame(columns).assign(truth="C")


def test_checks_are_saved_with_the_rollouts(tmp_path):
    base = pd.DataFrame({"position": ["base"], "outcome": "A", "truth": "B"})
    data = with_checked(DATA, pd.concat([all_checked(DATA)[:7], base]))
    fpa.save(data, tmp_path / "checked.nc")
    loaded = fpa.load(tmp_path / "checked.nc")
    assert checked_table(loaded).values.tolist() == all_checked(DATA)[:7].values.tolist()
    assert base_truth(loaded) == "B"
    assert not has_checks(select_outcome(loaded, "length"))


def test_a_split_deals_each_check_to_the_side_that_has_its_rollout():
    for side in fpa.split(with_checked(DATA, all_checked(DATA)), 3):
        assert sorted(checked_table(side).values.tolist()) == sorted(
            all_checked(side).values.tolist()
        )


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"position": 99}, "position 99, which the data lack"),
        ({"position": 0, "outcome": "A"}, "position 0, 60 checked rollouts were read as 'A'"),
        ({"outcome": "Z"}, "read as 'Z', but the data have 0"),
        ({"truth": None}, "has no truth"),
    ],
)
def test_rows_that_are_no_rollouts_of_the_data_are_refused(change, cause):
    with pytest.raises(fpa.FpaError, match=cause):
        with_checked(DATA, all_checked(DATA).drop(columns="branch").assign(**change))


def test_a_row_names_its_question_or_the_parts_of_its_key():
    rows = {"question": "q7", "condition": ["plain", "hint"], "position": 0, "outcome": "A"}
    tree, row = fpa.load(pd.DataFrame(rows)), {"position": [0], "outcome": "A", "truth": "B"}
    for key in ({"question": "q7@hint"}, {"question": "q7", "condition": "hint"}):
        checked = with_checked(tree, pd.DataFrame(row | key))
        assert [name for name, each in checked.items() if "checked" in each.dims] == ["q7@hint"]
    with pytest.raises(fpa.FpaError, match="could be any of"):
        with_checked(tree, pd.DataFrame(row | {"question": "q7"}))
