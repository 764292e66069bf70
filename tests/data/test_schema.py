import numpy as np
import pytest

import fpa_bayes as fpa
from fpa_bayes.data.schema import validate


@pytest.fixture
def data():
    return fpa.simulate(positions=[0, 7, 9], forks=[7], samples=100)[0]


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("counts", -1, "a count is negative"),
        ("counts", 0.5, "not a whole number"),
        ("counts", np.nan, "not a whole number"),
        ("branch_prob", 1.5, "outside 0–1"),
        ("branch_prob", 0.9, "sum to more than 1"),
        ("branch_prob", np.nan, "rollouts but no probability"),
        ("is_base", True, "two base tokens"),
    ],
)
def test_a_wrong_cell_is_named_with_its_position(data, name, value, message):
    data[name] = data[name].where(data["position"] != 7, value)
    with pytest.raises(fpa.FpaError, match=f"position 7: .*{message}"):
        validate(data)


def test_a_wrong_frame_is_named(data):
    cases = {
        "increasing order": data.isel(position=[1, 0]),
        "same label": data.assign_coords(outcome=["A", "A", "B"]),
        "unknown design": data.drop_attrs(),
        "needs a variable 'counts'": data.drop_vars("counts"),
        "no rollouts": data.isel(position=[]),
        "but got str": "run/",
    }
    for message, wrong in cases.items():
        with pytest.raises(fpa.FpaError, match=message):
            validate(wrong)


def test_counts_and_probabilities_are_enough_in_any_order(data):
    bare = data[["counts", "branch_prob"]].transpose("outcome", "branch", "position")
    assert validate(bare)["counts"].equals(data["counts"])
    assert fpa.forks(fpa.fit(bare), min_probability=0.5)["position"].tolist() == [7]
