from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.stats import binomtest

import fpa_bayes as fpa
from fpa_bayes.analysis.groups.counting import unbiased
from fpa_bayes.analysis.groups.pooling import Estimate
from fpa_bayes.data.building import build_tree
from fpa_bayes.data.keys import Key
from fpa_bayes.data.response import ABSENT
from fpa_bayes.data.schema import branch_weights
from tests.analysis.groups.support import answered, judged
from tests.analysis.hiding import as_scores, hidden
from tests.models import misreading

pytestmark = pytest.mark.filterwarnings("ignore::fpa_bayes.FpaWarning")


def fitted(data, model="raw"):
    """Of questions in a list, or by their keys."""
    keyed = data if isinstance(data, dict) else {(f"q{k}",): each for k, each in enumerate(data)}
    named = {Key(*key).name: Key(*key).put_on(each) for key, each in keyed.items()}
    return fpa.fit(build_tree(named), model, draws=25)


def row(fits, outcome="yes", measure="rate", group="all"):
    return fpa.claim(fits, outcome).table.set_index(["group", "measure"]).loc[group, measure]


def rising(start, at, length=10):
    return [start] * at + [1] * (length - at)


def estimate(values, limits=(0, 1), size=5, doubt=((0,),)):
    values = np.array(values, float)
    return Estimate(values, np.full(values.shape, size), np.array(doubt), np.array(limits))


@given(st.integers(0, 999), st.integers(2, 30))
def test_numbers_have_students_intervals(seed, questions):
    a, b = np.random.default_rng(seed).normal(size=(2, questions, 1))
    first, second = (estimate(each, (-np.inf, np.inf)) for each in (a, b))
    own = stats.ttest_1samp(a, 0).confidence_interval(0.9)
    np.testing.assert_allclose(first.figures(0.9)[1:], own)
    paired = stats.ttest_rel(b, a).confidence_interval(0.9)
    np.testing.assert_allclose(second.less(first, True, 0.9)[1:], paired)


def test_one_rollout_a_question_has_wilsons_interval():
    found = estimate(np.arange(400)[:, None] < 20, size=1).figures(0.9)[1:, 0]
    np.testing.assert_allclose(found, stats.binomtest(20, 400).proportion_ci(0.9, "wilson"), 0.002)


@pytest.mark.parametrize("questions", [5, 50])
def test_intervals_hold_the_populations_value(questions):
    rng = np.random.default_rng(0)
    plain = rng.beta(2, 5, (questions, 4000))
    a, b = (estimate(rng.binomial(5, each) / 5) for each in (plain, 0.4 + 0.6 * plain))
    for (_, low, high), truth in (a.figures(0.9), 2 / 7), (b.less(a, True, 0.9), 0.4 * 5 / 7):
        assert 0.87 < ((low <= truth) & (truth <= high)).mean() < 0.93


def test_a_hint_that_multiplies_a_rare_rate_is_not_overstated():
    rng, shape = np.random.default_rng(0), (8, 4000)
    rates = (plain := rng.beta(0.4, 4, shape)), 1 - (1 - plain) ** 3
    a, b = (
        Estimate(
            rng.binomial(24, each) / 24, np.full(shape, 24), np.zeros((1, 1)), np.array([0, 1])
        )
        for each in rates
    )
    _, low, high = b.less(a, True, 0.9)
    assert (low > np.diff(rates, axis=0).mean()).mean() < 0.06
    assert (high < np.diff(rates, axis=0).mean()).mean() < 0.08


def test_a_shared_error_survives_the_mean_and_cancels_in_a_difference():
    error = np.random.default_rng(0).normal(0, 0.1, (4000, 1))
    a, b = (Estimate.stacked([estimate([[x]], size=1e6, doubt=error)] * 50) for x in (0.3, 0.5))
    np.testing.assert_allclose(a.figures(0.9)[:, 0], [0.3, 0.136, 0.464], atol=0.01)
    np.testing.assert_allclose(b.less(a, True, 0.9), 0.2, atol=0.001)


@pytest.mark.parametrize("design", ["mixture", "per-branch"])
def test_counts_along_tokens_are_unbiased_and_use_later_rollouts(design):
    share, rng = np.array([0.2, 0.3, 0.3, 0.3, 0.3, 0.3, 0.8, 0.8]), np.random.default_rng(0)
    data = fpa.simulate(np.column_stack([share, 1 - share]), design=design, samples=1)[0]
    weight, after = branch_weights(data), np.append(share[1:], share[-1])
    other = (share - weight[:, 0] * after) / np.maximum(weight[:, 1], 1e-9)
    chances, found = np.column_stack([after, other]).clip(0, 1), []
    for _ in range(600):
        rollouts = rng.multinomial(4, weight) if design == "mixture" else 4 * (weight > 0)
        found.append(unbiased(data, rollouts, rng.binomial(rollouts, chances), share * 0)[0])
    np.testing.assert_allclose(np.mean(found, 0), share, atol=0.02)
    assert np.var(found, 0)[1] < 0.6 * 0.3 * 0.7 / 4


@pytest.mark.parametrize("design", ["mixture", "per-branch"])
def test_the_share_guessed_is_how_much_a_count_moves_with_the_guess(design):
    data, rng = fpa.simulate(positions=30, design=design, samples=1)[0], np.random.default_rng(0)
    rollouts = rng.poisson(0.5, branch_weights(data).shape)
    (low, _, guessed), (high, *_) = (
        unbiased(data, rollouts, rollouts / 3, np.full(30, guess)) for guess in (0.0, 1.0)
    )
    np.testing.assert_allclose(guessed, high - low, atol=1e-12)
    assert guessed.any()


def test_a_fork_at_the_first_step_does_not_drag_the_rate():
    fits = fitted([answered(rising(0, 1), samples=3)] * 4, "branching")
    assert fpa.curve_table(fits["q0"]).query("outcome == 'yes'")["mean"].iloc[0] > 0.1
    assert row(fits)["mean"] == row(fits)["low"] == 0 < row(fits)["high"]


def test_paths_are_not_questions():
    paths = {("a", k): answered(rising(0.8, 2)) for k in (1, 2, 3)} | {("b",): answered([0.2] * 10)}
    table = fpa.summary(fits := fitted(paths), outcome="yes").set_index("measure")
    assert table.loc["rate", ["mean", "questions", "paths"]].tolist() == [pytest.approx(0.5), 2, 4]
    assert table.loc["settled_at", "questions"] == 2
    each = [fpa.summary([fit]).set_index("measure")["mean"] for fit in fits.children.values()]
    assert table.loc["largest_step", "mean"] == pytest.approx(
        (each[0]["largest_step"] + each[3]["largest_step"]) / 2
    )
    assert fpa.mean_curve(fits, outcome="yes")["mean"].iloc[-1] == pytest.approx(0.6, abs=0.01)
    assert set(fpa.mean_curve(fits)["questions"]) == {2}


def test_models_with_different_paths_are_paired_by_question():
    starts = {"a": 0.1, "b": 0.4, "c": 0.7}
    old = fitted({(q, 1): answered(rising(x, 3)) for q, x in starts.items()})
    new = {(q, k): answered(rising(starts[q] + 0.2, 5)) for q in "cb" for k in (2, 3)}
    table = fpa.summary(groups := {"old": old, "new": fitted(new)}, outcome="yes")
    between = table[table["group"] == "new - old"]
    assert between["paired"].all() and set(between["questions"]) == {2}
    np.testing.assert_allclose(between["mean"][:2], [0.2, 0.2], atol=0.04)
    assert fpa.contrast(*groups.values(), outcome="yes")["difference"][0] == pytest.approx(0.2)


def test_questions_without_the_label_or_without_a_path_still_count():
    barren = answered([0.1], base_finish_reason=ABSENT, base_answer=None, searched=["no"] * 30)
    found = answered(rising(0.5, 4), searched=["no", "yes"])
    fits = fitted([found, answered([0] * 10), barren])
    assert "yes" not in fits["q1"]["posterior"]["outcome"]
    assert row(fits)[["mean", "questions", "paths"]].tolist() == [pytest.approx(0.2), 3, 2]
    assert set(fpa.mean_curve(fits, outcome="yes")["questions"]) == {2}
    assert "For 1 of the 3 questions" in " ".join(fpa.summary(fits).attrs["notes"])
    with pytest.raises(fpa.FpaError, match=r"outcome 'cheats'; choose from 'no', 'yes'$"):
        fpa.summary(fits, outcome="cheats")


def test_a_searchs_samples_do_not_narrow_a_rate_that_leaves_them_out():
    def rate(searched):
        data = [answered([0, 1], samples=size, searched=searched) for size in (1, 1, 21)]
        return row(fitted(data))[["mean", "low", "high"]].tolist()

    assert rate(["no"] * 15 + ["yes"] * 3) == pytest.approx(rate([]))
    assert rate([])[2] > 0.4


def test_notes_and_counts_speak_of_the_responses_and_questions_that_there_are():
    settings, data = {"conditions": {"plain": {}, "hint": {}}}, {}
    for condition in settings["conditions"]:
        whole = answered([0.5] * 39 + [1], settings=settings)
        early = whole["counts"] * (whole["position"] < 50)
        data["a", 1, condition] = whole
        other = whole.assign_attrs(base_response="Two more. " * 40)
        data["a", 2, condition] = other.drop_dims("rollout").assign(counts=early)
        data["b", 0, condition] = answered([0.1], base_finish_reason=ABSENT, settings=settings)
    data["c", 1, "plain"] = whole
    table = fpa.summary(fitted(data), outcome="yes")
    notes = table.attrs["notes"]
    [barren] = [note for note in notes if "sought" in note]
    assert barren.startswith("For 1 of the 3 questions, no response under plain had")
    for part in ("1 of the 3 paths in plain are", "1 of the 3 questions have no fit in hint"):
        assert part in " ".join(notes)
    [fit] = [note for note in notes if "rest on one question" in note]
    assert "the mean curve (hint, hint - plain)" in fit and "the rate" not in fit
    assert table[table["group"] == "hint - plain"]["paths"].tolist()[:2] == [2, 1]


@pytest.mark.slow
def test_rates_without_any_curve_have_a_page():
    starts = [judged([start], base_finish_reason=ABSENT) for start in (0.1, 0.3)]
    page = fpa.report_summary(fitted(starts)).html
    assert "The rate of “yes” is 20%" in page and page.count("For 2 of the 2 questions") == 1


def test_correct_and_wrong_follow_each_questions_answer():
    data = [
        answered([0.8] * 4, ("12", "7"), correct_answer="12"),
        answered([0.6] * 4, ("12", "3"), correct_answer="3"),
        answered([0.5] * 4, ("4", "Other"), correct_answer="5"),
        answered([0.5] * 4, ("1", "2")),
    ]
    claim = fpa.claim(fits := fitted(data))
    assert "rate of a correct answer is 40%" in claim.headline
    assert "1 of the 4 questions have no correct answer" in str(claim)
    assert row(fits, "wrong")["mean"] == pytest.approx((0.2 + 0.6 + 0.5) / 3)


def test_a_start_that_was_not_measured_is_named_and_an_end_is_not_needed():
    whole = answered([0.2] * 40)
    begun = whole.drop_dims("rollout").assign(counts=whole["counts"] * (whole["position"] < 50))
    late, later = (answered([0.6] * 40, first=first) for first in (1, 20))
    claim = fpa.claim(fitted([whole, begun, late, later]), "yes")
    assert claim.table.loc[0, ["mean", "questions"]].tolist() == [pytest.approx(1 / 3), 3]
    assert set(claim.curve["questions"]) == {2}
    assert "as their start was not measured" in str(claim) and "up to 2.5% of" in str(claim)


@pytest.mark.parametrize(
    ("shares", "place"),
    [
        (rising(0.3, 3), 0.3),
        (rising(0.8, 3), 0.3),
        ([0.2, 0.2, 0.6, 0.6, 0.6, 0.6, 1, 1, 1, 1], 0.4),
        ([0.3] * 10, 1),
        ([0.95] * 10, 0),
        ([0.6, 0.6, 0, 0, 0, 0, 1, 1, 1, 1], 0.6),
    ],
)
def test_the_commitment_is_where_the_chance_rises(shares, place):
    showing = answered(shares, samples=100, base_answer="yes")
    found = row(fitted([showing, showing, answered([0.3] * 5 + [0] * 5)]), measure="committed_at")
    assert found[["mean", "questions", "paths"]].tolist() == [pytest.approx(place), 2, 2]
    alone = row(fitted([showing]), measure="committed_at")
    assert alone["mean"] == pytest.approx(place, abs=0.1)


def test_unknown_outcomes_and_numbers():
    data = {
        (f"q{k}", 0, name): hidden([0.6] * 3 + [1] * 3, hide, samples=200, seed=k)
        for name, hide in (("open", 0), ("filtered", 0.5))
        for k in range(3)
    }
    fits, scores = fitted(data), fitted({k: as_scores(v) for k, v in data.items()}, "branching")
    cases = [
        (row(fits, "bad", group="filtered"), 0.6),
        (row(fits, "bad", group="filtered - open"), 0),
        (row(fits, "bad", "committed_at", "filtered"), 0.5),
        (row(scores, "harm", group="filtered"), 5.8),
    ]
    for found, truth in cases:
        assert not found["low"] < truth < found["high"]
        assert found["worst_low"] < truth < found["worst_high"]
    assert row(scores, "harm", group="open")["mean"] == pytest.approx(5.8, abs=0.3)
    assert str(fpa.claim(scores)).startswith("The mean harm is ")


@pytest.mark.slow
def test_checked_rollouts_correct_the_rates_and_their_error_is_shared():
    rng, named, tables = np.random.default_rng(0), {}, []
    for q, (name, start) in product(range(12), (("plain", 0.2), ("hint", 0.7))):
        chance = np.repeat([start, start, start + 0.1], 40)
        truth = rng.permuted(np.tile(np.arange(40), (3, 1)), axis=1).ravel() < 40 * chance
        read = rng.random(120) < np.where(truth, 0.7, 0.05)
        words = {"outcome": np.where(read, "yes", "no"), "truth": np.where(truth, "yes", "no")}
        table = pd.DataFrame({"position": np.repeat([0, 50, 100], 40), **words})
        key = Key(f"q{q}", 0, name)
        named[key.name] = key.put_on(fpa.load(table.drop(columns="truth")))
        tables.append(table.sample(8, random_state=rng).assign(question=key.name))
    fits = fpa.fit(build_tree(named), checked=pd.concat(tables), chains=1, draws=100, jobs=1)
    claim, as_read = fpa.claim(fits), fpa.claim(fpa.fit(build_tree(named), "raw", draws=25))
    (plain, hint, between), wrong = (each.table[:3].to_dict("records") for each in (claim, as_read))
    assert wrong[1]["high"] < 0.6 and wrong[2]["high"] < 0.42
    for found, truth in (plain, 0.2), (hint, 0.7), (between, 0.5):
        assert found["low"] < truth < found["high"]
    # The miss rate alone, known from 90 checks, leaves 0.7 uncertain by 0.08 either way.
    assert 0.16 < hint["high"] - hint["low"] < 0.35
    assert "corrected for the scorer’s errors" in str(claim)
    few = fitted([answered([0.5] * 3, samples=2)] * 2)
    unlike = fpa.summary({"few": few, "checked": [fits["q0@hint"], fits["q1@hint"]]})
    assert "differ in their rollouts" in unlike.attrs["notes"][0]


def checked_claim(curve, judge, questions, checks, seed=0):
    rng = np.random.default_rng(seed)
    rollouts = pd.concat(
        misreading.judged(curve, judge, rng, 12, gap=1).assign(question=f"q{k}")
        for k in range(questions)
    )
    checked = misreading.chosen(rollouts, checks, rng, ["question", "position"])
    fits = fpa.fit(misreading.loaded(rollouts), checked=checked, chains=1, draws=60, jobs=1)
    return fpa.claim(fits, "hack").curve.query("outcome == 'hack'"), checked


@pytest.mark.slow
def test_a_corrected_mean_curve_does_not_follow_the_noise_of_its_counts():
    flat, judge = np.full(10, 0.7), misreading.two_way(0.3, 0.05)
    curves = [checked_claim(flat, judge, 4, 120, seed)[0] for seed in range(6)]
    # One position's 48 rollouts, once corrected, have a standard error of 0.11.
    assert np.sqrt(np.mean([curve["mean"][4:].var() for curve in curves])) < 0.055


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*new outcome")
@pytest.mark.parametrize(("row", "missed"), [(0, [1] * 6), (-1, [0.2] * 4 + [1] * 2)])
def test_where_labels_say_nothing_a_claim_rests_on_the_checks(row, missed):
    truth = np.repeat([0.3, 0.9], [1, 5])
    curve, checked = checked_claim(truth, misreading.two_way(np.array(missed), 0), 6, 180)
    found, there = curve.iloc[row], checked[checked["position"] == range(6)[row]]
    assert found["mean"] == pytest.approx(
        (there["truth"] == "hack").mean(), abs=0.1 if row else 0.01
    )
    exact = binomtest((there["truth"] == "hack").sum(), len(there)).proportion_ci(0.9, "wilson")
    assert [found["low"], found["high"]] == pytest.approx(exact, abs=0.1)


def test_the_label_that_is_followed_by_default():
    def followed(*data):
        return fpa.claim(fitted(data)).curve["outcome"][0]

    assert followed(judged([0.1] * 4, correct_answer="no")) == "yes"
    assert followed(answered([0.1] * 4, correct_answer="no")) == "correct"
    assert followed(answered([0.1] * 4, settings={"base": "no"})) == "no"
    assert followed(*[answered([0.1] * 4, ("hack", "Other"))] * 2) == "hack"
    fits = fitted([judged(rising(0.2, 3)), judged([0.2] * 3 + [0] * 7)])
    assert fpa.mean_curve(fits)["outcome"].unique().tolist() == ["yes", "final answer"]
    assert "judge’s labels, and no rollout was checked" in str(fpa.claim(fits))


def test_more_rollouts_in_one_group_leave_the_rates_whole():
    def group(start, samples):
        return fitted([answered(rising(start, 2, 4), samples=samples)] * 2)

    table = fpa.summary({"few": group(0.5, 2), "many": group(0.73, 100)}, outcome="yes")
    assert "fitted again" in table.attrs["notes"][0]
    np.testing.assert_allclose(table["mean"][:3], [0.5, 0.73, 0.23])
