"""Numbers, further outcomes, facts and conditions in tables."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import fpa_bayes as fpa
from fpa_bayes.data.facts import position_facts, question_facts
from fpa_bayes.data.named_outcomes import outcome_names, select_outcome
from tests.io.tables.support import totals

pytestmark = pytest.mark.filterwarnings("error")

TABLE = """question,position,outcome,subject,tag,entropy,seed,outcome_reward,Outcome: tone
a,0,A,law,plan,0.5,1,1.5,calm
a,0,B,,plan,0.5,2,2.5,rude
a,4,A,law,sum,2,3,,calm
a,5,A,law,,2,3,,calm
b,0,A,art,sum,1,4,7,
"""


def test_other_columns_become_facts_and_outcomes(load_text):
    a, b = (child.to_dataset() for child in load_text(TABLE).children.values())
    assert (question_facts(a), question_facts(b)) == ({"subject": "law"}, {"subject": "art"})
    assert position_facts(a).fillna("?").to_dict("list") == {
        "tag": ["plan", "sum", "?"],
        "entropy": [0.5, 2, 2],
    }
    assert outcome_names(a) == ["answer", "reward", "tone", "length"]
    np.testing.assert_equal(
        fpa.outcome_curve(select_outcome(a, "reward")).values, [2, np.nan, np.nan]
    )
    assert totals(select_outcome(a, "tone")) == {"calm": 3, "rude": 1}
    pairs = set(zip(a["rollout_outcome"].values, a["rollout_named_tone"].values, strict=True))
    assert pairs == {("A", "calm"), ("B", "rude")}


def test_they_survive_a_table_and_a_file(load_text, tmp_path):
    tree = load_text(TABLE)
    fpa.save(tree, tmp_path / "r.nc")
    xr.testing.assert_identical(fpa.load(tmp_path / "r.nc"), tree)
    again = fpa.load(fpa.to_table(tree))["a"].to_dataset()
    xr.testing.assert_identical(again, tree["a"].to_dataset())


def test_conditions_are_not_mixed(load_text):
    tree = load_text("condition,position,outcome\nplain,0,A\nhint,0,B\nhint,0,B\n")
    assert {name: totals(child) for name, child in tree.children.items()} == {
        "hint": {"B": 2},
        "plain": {"A": 1},
    }
    tree = load_text("question,condition,position,outcome\nq,plain,0,A\nq,hint,0,B\n")
    assert tree["q@hint"].attrs.items() >= {"question_id": "q", "condition": "hint"}.items()
    assert list(fpa.load(fpa.to_table(tree)).children) == ["q@plain", "q@hint"]


@pytest.mark.parametrize(
    "content",
    ["position,outcome\n0,1.250\n0,-2.5\n3,1e1\n", "position;outcome\n0;1,250\n0;-2,5\n3;10\n"],
)
def test_numbers(load_text, content):
    data = load_text(content, numeric=True)
    assert fpa.outcome_curve(data).to_series().to_dict() == {0: -0.625, 3: 10}
    xr.testing.assert_identical(fpa.load(fpa.to_table(data), numeric=True), data)


def test_every_decimal_score_is_kept():
    scores = np.random.default_rng(0).random(300)
    data = fpa.load(pd.DataFrame({"position": 0, "outcome": scores}), numeric=True)
    assert sorted(data["rollout_value"].values) == sorted(scores)


def test_a_missing_number_is_not_zero(load_text):
    with pytest.warns(fpa.FpaWarning, match="2 empty outcomes"):
        data = load_text("position,outcome\n0,4\n0,NaN\n0,\n", numeric=True)
    assert fpa.outcome_curve(data).item() == 4


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("0,4\n0,good\n", "row 3: outcome is 'good'; it must be a plain number"),
        ('0,4\n0,"1,200"\n', "row 3: outcome is 1,200; that may be a thousands separator"),
        ('0,"4,5"\n0,1.200\n', "row 3: outcome is 1.200; that may be a thousands separator"),
    ],
)
def test_what_is_not_clearly_a_number_is_named(complaint, rows, message):
    assert message in complaint("position,outcome\n" + rows, numeric=True)


def test_a_table_with_fewer_rows_does_not_get_the_unsampled_branches_back():
    data = fpa.thin(fpa.simulate(positions=8)[0], samples=1, stride=2)
    table = fpa.to_table(data)
    assert len(table) == 4
    assert fpa.load(table).sizes["position"] == 8
    assert fpa.load(table[:2])["position"].values.tolist() == [0, 2]


def test_two_columns_for_one_further_outcome_are_refused():
    table = pd.DataFrame({"position": [0], "outcome": "A", "outcome_a": 1, "Outcome a": 2})
    with pytest.raises(fpa.FpaError, match="several columns hold the outcome 'a'"):
        fpa.load(table)
