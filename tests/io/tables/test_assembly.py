import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import fpa_bayes as fpa
from tests.io.tables.support import totals

pytestmark = pytest.mark.filterwarnings("error")

BRANCHES = "position,token,token_prob,outcome,count\n"


def outcomes_of(*cells, **options):
    return totals(fpa.load(pd.DataFrame({"position": 0, "outcome": list(cells)}), **options))


def test_without_tokens_there_is_one_slot(load_text):
    data = load_text("position,outcome\n8,B\n2,A\n2,B\n")
    assert data["counts"].values.tolist() == [[[1, 1]], [[0, 1]]]
    assert data["branch_prob"].isnull().all() and data["is_branch"].all()
    assert not data["is_base"].any()
    assert (data.attrs["design"], data.attrs["has_branch_probs"]) == ("mixture", 0)


@pytest.mark.parametrize("unit", ["sentence", "turn"])
@pytest.mark.parametrize("columns", [{}, {"token": "a", "token_prob": 1.0}])
def test_numbered_positions_between_the_sampled_ones_are_on_the_grid(unit, columns):
    table = pd.DataFrame({"position": [5, 2], "outcome": ["A", "B"], "tag": ["x", "y"], **columns})
    data = fpa.load(table.assign(rank=[1, 2], plan=[True, False]), columns={"position_unit": unit})
    assert data["position"].values.tolist() == [2, 3, 4, 5]
    assert data["counts"].values[:, 0].tolist() == [[0, 1], [0, 0], [0, 0], [1, 0]]
    assert fpa.to_table(data)[["position", "tag"]].values.tolist() == [[2, "y"], [5, "x"]]
    with pytest.raises(fpa.FpaError, match="positions"):
        fpa.load(table.assign(position=[0, 10**6]), columns={"position_unit": unit})


def test_a_misspelt_unit_is_told_the_right_ones():
    table = pd.DataFrame({"position": [0], "outcome": ["A"]})
    with pytest.raises(fpa.FpaError, match=r"position_unit=NAME, or give one of .*sentence,"):
        fpa.load(table, columns={"position_unit": "sentences"})


def test_tokens_without_probabilities_go_by_their_shares(load_text, complaint):
    content = "position,token,outcome,count\n0,a,A,1\n0,b,B,3\n1,c,A,0\n1,d,A,0\n"
    with pytest.warns(fpa.FpaWarning, match="no token_prob column"):
        data = load_text(content)
    assert data["branch_token"].values.tolist() == [["b", "a"], ["c", "d"]]
    assert data["branch_prob"].isnull().all()
    assert (data.attrs["design"], data.attrs["has_branch_probs"]) == ("mixture", 0)
    assert "needs a token_prob column" in complaint(content, design="per-branch")


@pytest.mark.parametrize(
    ("second", "given", "design", "share"),
    [
        (10, None, "per-branch", 0.75),
        (30, None, "adaptive", 0.75),
        (30, "mixture", "mixture", 0.25),
    ],
)
def test_the_design_decides_the_curve(load_text, second, given, design, share):
    data = load_text(f"{BRANCHES}0,a,0.6,A,10\n0,b,0.2,B,{second}\n", design=given)
    assert data.attrs["design"] == design
    assert fpa.outcome_curve(data).sel(outcome="A").item() == pytest.approx(share)


def test_the_base_token_is_the_flagged_one_or_else_the_most_probable(load_text):
    data = load_text(f"{BRANCHES}0,a,0.2,A,1\n0, a,0.6,B,1\n1,c,1,A,1\n")
    assert data["base_token"].values.tolist() == [" a", "c"]
    data = load_text("position,token,token_prob,outcome,is_base\n0,a,0.2,A,yes\n0, a,0.6,B,\n")
    assert data["base_token"].values.tolist() == ["a"]


def test_no_base_text_is_made_up_between_positions(load_text):
    assert "base_token" not in load_text(f"{BRANCHES}0,a,1,A,1\n2,c,1,A,1\n")


def test_what_tells_branches_apart(load_text):
    assert load_text(f"{BRANCHES}0,a,0.6,A,1\n0,a,0.6001,B,1\n").sizes["branch"] == 1
    assert load_text(f"{BRANCHES}0,\ufffd,0.6,A,1\n0,\ufffd,0.2,B,1\n").sizes["branch"] == 2
    data = load_text("position,token_id,token_prob,outcome\n0,8187,0.4,A\n0,5,0.4,B\n")
    assert data["branch_token"].values.tolist() == [["#5", "#8187"]]
    with pytest.warns(fpa.FpaWarning, match="told apart by token_prob"):
        data = load_text("position,token_prob,outcome\n0,0.6,A\n0,0.2,B\n")
    np.testing.assert_allclose(fpa.outcome_curve(data), [[0.75, 0.25]])


def test_rollouts_without_weight_are_counted_aloud(load_text):
    with pytest.warns(fpa.FpaWarning, match="4 rollouts have a token_prob of 0"):
        load_text(f"{BRANCHES}0,a,1,A,1\n0,b,0.00,B,4\n")


def test_outcomes_are_labels(load_text):
    data = load_text("position,outcome\n0,None\n0,NA\n0,007\n0,7\n0, NA \n0,nan\n0,e\u0301\n0,é\n")
    assert totals(data) == {"007": 1, "7": 1, "NA": 2, "None": 1, "nan": 1, "é": 2}


def test_a_number_is_one_outcome_however_it_is_spelled():
    found = outcomes_of("45.0", "45", "4.5e1", "100", "007", "7", "-0.0", "None")
    assert found == {"0": 1, "007": 1, "7": 1, "45": 3, "100": 1, "None": 1}
    assert outcomes_of(45.0, 45, 0.1) == {"0.1": 1, "45": 2}
    assert len(outcomes_of("12345678901234567890", "12345678901234567891")) == 2
    assert outcomes_of(True, 1, "1") == {"1": 2, "True": 1}


@pytest.mark.parametrize("separator", [";", "\t"])
def test_decimal_commas_in_outcomes(load_text, separator):
    content = "position;outcome\n0;45,5\n0;45,50\n0;45,0\n0;1.200\n0;1,200\n"
    with pytest.warns(fpa.FpaWarning, match="'1,200' were kept as written"):
        data = load_text(content.replace(";", separator))
    assert totals(data) == {"45": 1, "45.5": 2, "1.200": 1, "1,200": 1}


def test_a_no_break_space_in_an_outcome_is_a_space():
    assert outcomes_of("New York", "New\xa0York") == {"New York": 2}


def test_numbers_among_words_stay_as_written():
    with pytest.warns(fpa.FpaWarning, match=r"3\.1 and 3\.10 were kept apart"):
        assert len(outcomes_of("3.1", "3.10", "latest", "none")) == 4


def test_empty_outcomes_are_other_and_counted_aloud(load_text):
    with pytest.warns(fpa.FpaWarning, match="counts.csv: 3 empty outcomes were counted as Other"):
        data = load_text("position,outcome,count\n0,,2\n0, ,1\n0,Other,1\n0,Z,1\n")
    assert list(totals(data).items()) == [("Z", 1), ("Other", 4)]
    assert totals(load_text("position,outcome,count\n0,A,1\n1,,0\n")) == {"A": 1}


def test_given_outcomes_come_first_and_keep_their_spelling():
    found = outcomes_of("1", "5", "2.00", outcomes=["2.0", "3", 1])
    assert list(found.items()) == [("2.0", 1), ("3", 0), ("1", 1), ("5", 1)]


def test_hundreds_of_outcomes_are_all_kept():
    assert len(outcomes_of(*(f"answer {number}" for number in range(700)))) == 700


def test_several_questions_make_a_tree(load_text):
    tree = load_text("question,position,outcome\nb/1,0,yes\n a,3,1.0\na,3,1\n")
    assert {name: totals(node) for name, node in tree.children.items()} == {
        "a": {"1": 2},
        "b_1": {"yes": 1},
    }
    assert tree["b_1"].attrs["question"] == "b/1"
    one = load_text("question,position,outcome\nWhy?,0,A\n")
    assert isinstance(one, xr.Dataset)
    assert one.attrs["question"] == "Why?"


def test_a_column_with_no_values_is_left_out(load_text):
    with pytest.warns(fpa.FpaWarning, match="no row has a value for token_prob"):
        data = load_text("position,outcome,token_prob,length\n0,A,,\n")
    assert data.attrs["has_branch_probs"] == 0


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("0,a,0.5,A,-3", "row 3: count is -3; counts can't be negative"),
        ("0,a,0.5,A,2.5", "row 3: count is 2.5; counts must be whole numbers"),
        ("0,a,0.5,A,1.000", "row 3: count is 1.000; counts must be whole numbers, with no"),
        ('0,a,0.5,A,"1,200"', "thousands separator"),
        ("0,a,0.5,A,", "row 3: count is empty"),
        ("0,a,0.5,A,1000000000000", "row 3: count is 1000000000000; the limit is 20,000,000"),
        ("1000000000000000,a,0.5,A,1", "row 3: position is 1000000000000000; the limit is"),
        (",a,0.5,A,1", "row 3: position is empty"),
        ("1_0,a,0.5,A,1", "row 3: position is '1_0'; it must be a plain number"),
        ("1,a,1.5,A,1", "row 3: token_prob is 1.5; a probability must lie between 0 and 1"),
        ("1,a,-0.1,A,1", "row 3: token_prob is -0.1; a probability must lie between 0 and 1"),
        ("1,a,NaN,A,1", "row 3: token_prob is 'NaN'"),
        ("1,a,,A,1", "row 3: token_prob is empty"),
        ("0,a,0.3,A,1", "row 3: token_prob differs from row 2"),
        ("0,b,0.9,A,1", "position 0: the branch probabilities sum to more than 1"),
    ],
)
def test_a_wrong_cell_is_named_with_its_row(complaint, row, message):
    assert message in complaint(f"{BRANCHES}0,a,0.5,A,1\n{row}\n")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("token,is_base\n0,A,b,1\n0,A,a,1", "row 3: position 0 has two base tokens; the other is"),
        ("token,is_base\n0,A,a,1\n0,A,a,0", "row 3: is_base differs from row 2"),
        ("is_base\n0,A,maybe", "row 2: is_base is 'maybe'; it must be true or false"),
        ("question\n0,A,q\n0,A, ", "row 3: question is empty"),
        ("length\n0,A,4\n0,A,", "row 3: length is empty"),
        ("design\n0,A,mixture\n0,A,blue", "row 3: design is 'blue'"),
        ("design\n0,A,mixture\n0,A,adaptive", "row 3: design differs"),
        ("count\n0,A,0", "no rollouts at all"),
    ],
)
def test_rows_that_do_not_fit_together_are_named(complaint, content, message):
    assert message in complaint("position,outcome," + content)


@settings(max_examples=20)
@given(st.data())
def test_neither_the_order_of_rows_nor_counting_them_changes_the_dataset(source):
    row = st.tuples(st.integers(0, 2), st.sampled_from("ab"), st.sampled_from("AB"), st.booleans())
    rows = source.draw(st.lists(row, min_size=1, max_size=20))
    names = ["position", "token", "outcome", "length"]
    first, second = (
        pd.DataFrame(each, columns=names).astype({"length": int}).assign(token_prob=0.4)
        for each in (rows, source.draw(st.permutations(rows)))
    )
    data = fpa.load(first)
    assert totals(data) == first["outcome"].value_counts().to_dict()
    xr.testing.assert_identical(fpa.load(second), data)
    xr.testing.assert_identical(fpa.load(second.value_counts().reset_index()), data)


def test_thinning_a_table_sorted_by_outcome_is_fair():
    thinned = totals(fpa.thin(fpa.load(np.full((200, 2), 50)), samples=10))
    # The standard deviation of a fair count is 21.
    assert abs(thinned["0"] - 1000) < 80


@pytest.mark.parametrize(
    ("name", "rollouts", "positions", "label", "total"),
    [
        ("AQuA-116", 5670, 102, "D", 2889),
        ("CoinFlip-10971", 3120, 60, "Yes", 2920),
        ("GSM8k-1", 10020, 210, "45", 5697),
        ("HotpotQA-12511", 11640, 207, "CGI animation", 952),
        ("LastLetter-110", 9240, 201, "alna", 6795),
        ("MMLU-1", 17370, 324, "C", 17333),
        ("StoryCloze_2Choice-1081", 5130, 73, "2", 208),
    ],
)
def test_the_files_of_2024(shared, name, rollouts, positions, label, total):
    path = shared / f"data/forking-paths-2024/{name}.csv.gz"
    data = fpa.load(path)
    assert (data.sizes["rollout"], data.sizes["position"]) == (rollouts, positions)
    assert (data.attrs["design"], totals(data)[label]) == ("per-branch", total)
    table = pd.read_csv(path, keep_default_na=False)
    hit = table["ans"].astype(str).str.strip().str.removesuffix(".0") == label
    weight = table["tok_p"] / table.groupby("idx")["tok_p"].transform("sum")
    expected = (hit * weight).groupby(table["idx"]).sum()
    np.testing.assert_allclose(fpa.outcome_curve(data).sel(outcome=label), expected, atol=1e-12)
    assert data["rollout_logprob"].sum() == pytest.approx(table["ext_lp_raw"].sum())
    assert data["generated_tokens"].sum() == table["ext_len"].sum()


def test_tables_of_one_shape_do_not_share_their_luck():
    rng, shares = np.random.default_rng(0), []
    for _ in range(40):
        table = pd.DataFrame({"position": np.repeat(range(6), 200)})
        data = fpa.load(table.assign(outcome=rng.choice(["A", "B"], len(table))))
        shares.append(fpa.outcome_curve(fpa.thin(data, 10)).sel(outcome="A"))
    # Three standard errors of 400 fair flips.
    assert np.mean(shares, 0) == pytest.approx(np.full(6, 0.5), abs=0.075)


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_a_unit_or_design_may_be_given_in_place_of_its_column(tmp_path, suffix):
    table = pd.DataFrame({"sentence": [0, 1], "outcome": ["A", "B"], "unit": "turn"})
    table.to_csv(tmp_path / "t.csv", index=False)
    table.to_json(tmp_path / "t.jsonl", orient="records", lines=True)
    table.to_parquet(tmp_path / "t.parquet")
    for said, unit in (("sentence", "sentence"), ("unit", "turn")):
        columns = {"position": "sentence", "position_unit": said, "design": "adaptive"}
        data = fpa.load(tmp_path / f"t.{suffix}", columns=columns)
        assert (data.attrs["position_unit"], data.attrs["design"]) == (unit, "adaptive")
