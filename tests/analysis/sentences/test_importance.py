import json

import numpy as np
import pytest
from scipy import stats

import fpa_bayes as fpa
from fpa_bayes.analysis.findings import Findings
from fpa_bayes.data.building import build_tree
from fpa_bayes.data.facts import with_facts
from tests.analysis.support import from_branches, mixed, one_choice, trace

CHANCES = np.repeat([0.5, 0.9, 0.1], [8, 8, 8])


@pytest.fixture(scope="module")
def traced(quick):
    data = trace(CHANCES, 100, base_answer="wrong")
    return quick(with_facts(data, positions={"tag": ["plan", "sum"] * 12}))


def test_effects_are_the_signed_steps_of_the_curve(traced):
    table = fpa.importance(traced, level=0.8)
    assert list(table.columns[:5]) == ["position", "text", "effect", "low", "high"]
    assert "".join(table["text"]) == traced["constant_data"].attrs["base_response"]
    draws = traced["posterior"]["outcome_prob"].sel(outcome="right").values.reshape(-1, 24)
    steps = np.diff(draws, append=0)
    np.testing.assert_allclose(table["effect"], steps.mean(0), atol=1e-6)
    np.testing.assert_allclose(
        table[["low", "high"]].T, np.quantile(steps, [0.1, 0.9], 0), atol=1e-6
    )
    top = table.nsmallest(2, "rank")
    assert top[["sentence", "tag"]].values.tolist() == [[16, "sum"], [8, "sum"]]
    np.testing.assert_allclose(top["effect"], [-0.8, 0.4], atol=0.1)
    np.testing.assert_allclose(
        fpa.importance(traced, "wrong")["effect"], -table["effect"], atol=1e-6
    )


def test_a_fork_names_its_sentence(traced):
    fork = fpa.forks(traced).iloc[0]
    assert (fork["sentence"], fork["sentence_text"]) == (16, "Step 15 is here. ")
    assert fork["token"] == fpa.curve_table(traced)["token"][30] == fork["sentence_text"]


@pytest.mark.parametrize(
    ("attrs", "outcome", "last_is_known"),
    [
        ({"base_answer": "wrong"}, "right", True),
        ({"base_answer": "one of its own"}, "right", True),
        ({"base_answer": "wrong", "base_finish_reason": "length"}, "right", False),
        ({"base_answer": "right", "correct_answer": None}, "right", True),
        ({"base_answer": "right", "correct_answer": "never reached"}, "right", True),
        ({"correct_answer": None}, "wrong", False),
    ],
)
def test_the_outcome_followed_and_the_last_sentence(quick, attrs, outcome, last_is_known):
    table = fpa.importance(quick(trace(CHANCES, 20, **attrs), "raw"))
    assert set(table["outcome"]) == {outcome}
    assert table["measured"].tolist() == [True] * 23 + [last_is_known]


def test_an_unknown_outcome_is_refused(traced):
    with pytest.raises(fpa.FpaError, match="choose from right, wrong"):
        fpa.importance(traced, "Right")


def test_a_fit_on_tokens_is_read_by_sentences(quick):
    data = one_choice(
        12, mixed(40, A=0.4, B=0.6), mixed(40, A=1), [{"prob": 0.6, "ends": ["B"] * 40}]
    )
    data["base_token"][:] = [" We", " add", " the", " numbers", "."] * 8
    fit = quick(data)
    table = fpa.importance(fit)
    assert table["position"].tolist() == list(range(0, 40, 5))
    assert set(table["text"]) == {" We add the numbers."}
    np.testing.assert_allclose(table["effect"], 0.6 * np.eye(8)[2], atol=0.05)
    columns = ["span_start", "span_end", "sentence", "alternative"]
    assert fpa.forks(fit)[columns].values.tolist() == [[12, 12, 3, " else"]]
    assert fpa.forks(fit, by="sentence")[columns].values.tolist() == [[10, 14, 3, " else"]]
    curve = fpa.curve_table(fit, by="sentence").query("outcome == 'A'")
    np.testing.assert_allclose(curve["mean"], table["before"], atol=1e-6)


@pytest.mark.parametrize(
    "name",
    ["forks", "alternatives", "curve_table", "correct_probability", "importance", "segment_table"],
)
def test_tables_take_a_tree(quick, name):
    data = {f"q{i}": fpa.simulate(positions=20, jump=0.6, samples=60, seed=i)[0] for i in (1, 2)}
    tree = build_tree({key: each.assign_attrs(correct_answer="A") for key, each in data.items()})
    fits, table_of = (
        quick(tree, "pooled", penalty=8, bandwidth=4, cost="multinomial"),
        getattr(fpa, name),
    )
    table, alone = (
        table_of(fits, level=0.5) if name == "forks" else table_of(fits),
        table_of(fits["q2"]),
    )
    assert table.columns[0] == "question"
    assert table["question"].unique().tolist() == ["q1", "q2"]
    column = alone.columns[0]
    assert table.query("question == 'q2'")[column].tolist() == alone[column].tolist()


def test_a_second_tree_is_matched_by_name(quick):
    data = {f"q{seed}": fpa.simulate(positions=20, seed=seed)[0] for seed in (1, 2)}
    fits = quick(build_tree(data), "raw")
    table = fpa.score(fits, build_tree(dict(reversed(data.items()))))
    assert table["raw_tvd"].tolist() == [0, 0]
    with pytest.warns(fpa.FpaWarning, match="1 of 2 questions, such as q2: the other tree has no"):
        assert fpa.score(fits, build_tree({"q1": data["q1"]}))["question"].tolist() == ["q1"]
    with pytest.raises(fpa.FpaError, match="q1: the correct answer is not known"):
        fpa.correct_probability(fits)
    assert fpa.settled(fits)["outcome"].tolist() == [fpa.settled(fits[q]).outcome for q in data]


def with_forced(*forced, **attrs):
    plain = [{"position": p, "is_base": True, "ends": mixed(10, A=0.5, B=0.5)} for p in (0, 10, 20)]
    branches = plain + [{"is_forced": True} | each for each in forced]
    return from_branches(branches, design="mixture", correct_answer="A", **attrs)


def test_forced_answers_have_jeffreys_intervals(quick):
    ends = {0: mixed(20, B=1), 20: mixed(20, A=0.75, B=0.25)}
    fit = quick(with_forced(*({"position": p, "is_cue": True, "ends": e} for p, e in ends.items())))
    table = fpa.forced_answers(fit)
    assert table[["position", "rollouts"]].values.tolist() == [[0, 20], [20, 20]]
    expected = [[0, stats.beta.ppf(0.95, 0.5, 20.5)], stats.beta.ppf([0.05, 0.95], 15.5, 5.5)]
    np.testing.assert_allclose(table[["low", "high"]], expected, atol=0.012)
    np.testing.assert_allclose(table["effect"], [15 / 21, np.nan], atol=0.01)
    assert fpa.alternatives(fit).empty
    assert Findings.of(quick(with_forced())).forced_answers is None


def test_an_edit_is_set_against_its_own_control(quick):
    edit = {
        "kind": "insert",
        "start": 14,
        "end": 14,
        "text": "Wait.",
        "replaced": "",
        "position": 10,
    }
    edits = [edit | {"branch": 1, "control_branch": 2}, edit | {"branch": 3, "control_branch": 2}]
    sides = [mixed(40, A=0.25, B=0.75), mixed(40, A=0.9, B=0.1), []]
    data = with_forced(
        *({"position": 10, "ends": e} for e in sides), interventions=json.dumps(edits)
    )
    tested, unsampled = fpa.interventions(fit := quick(data)).to_dict("records")
    edited, control = stats.beta(10.5, 30.5), stats.beta(36.5, 4.5)
    effect, spread = edited.mean() - control.mean(), np.hypot(edited.std(), control.std())
    assert [tested[name] for name in ("effect", "low", "high", "probability")] == pytest.approx(
        [effect, effect - 1.645 * spread, effect + 1.645 * spread, 1], abs=0.015
    )
    assert (np.isnan(unsampled["effect"]), unsampled["rollouts"]) == (True, 0)
    assert fpa.alternatives(fit).empty
    assert fpa.interventions(quick(with_forced())).empty


def test_an_edits_row_is_its_own_and_its_probability_is_of_a_large_effect(quick):
    """Only the second edit reaches the correct answer, C."""
    edit = {"kind": "insert", "start": 14, "end": 14, "text": "Wait.", "replaced": ""}
    edits = [edit | {"position": 10, "branch": k, "control_branch": 1} for k in (2, 3)]
    sides = [mixed(400, A=0.5, B=0.5), mixed(400, A=0.58, B=0.42), mixed(40, C=1)]

    def table(count):
        forced = [{"position": 10, "ends": ends} for ends in sides[: count + 1]]
        data = with_forced(*forced, interventions=json.dumps(edits[:count]), base_answer="A")
        return fpa.interventions(quick(data.assign_attrs(correct_answer="C")))

    one, two = table(1), table(2)
    assert two.iloc[:1].equals(one)
    assert two[["outcome_name", "outcome"]].values.tolist() == [["answer", "A"], ["answer", "C"]]
    effect = stats.norm(0.08, np.hypot(stats.beta(232.5, 168.5).std(), 0.025))
    expected = effect.sf([0.1, 0])
    np.testing.assert_allclose(
        one.loc[0, ["probability", "sign_probability"]].tolist(), expected, atol=0.02
    )


@pytest.mark.parametrize(
    ("before", "after", "followed"),
    [
        ([2, 78, 20], [1, 9, 90], "C"),
        ([20, 60, 20], [1, 9, 90], "A"),
        ([2, 8, 90], [2, 8, 90], "A"),
    ],
)
def test_a_correct_answer_that_is_hardly_reached_gives_way_to_one_that_moves(
    quick, before, after, followed
):
    data = fpa.load(10 * np.array([before] * 4 + [after] * 4), outcomes=list("ABC"))
    fit = quick(data.assign_attrs(correct_answer="A", base_answer="C"))
    assert fpa.importance(fit).attrs["outcome"] == followed
