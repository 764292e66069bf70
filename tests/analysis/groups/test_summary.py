import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import fpa_bayes as fpa
from fpa_bayes.analysis.groups.digests import DRAWS, Digest
from fpa_bayes.analysis.groups.summary import Summary, survival_median
from fpa_bayes.data.building import build_tree
from fpa_bayes.data.facts import with_facts
from fpa_bayes.data.keys import Key

pytestmark = pytest.mark.filterwarnings("ignore::fpa_bayes.FpaWarning")


def digest(**measures):
    measures = {name: np.broadcast_to(each, DRAWS) for name, each in measures.items()}
    return Digest(measures, np.zeros(DRAWS), {}, 5, 1, "mixture", True)


def table_of(groups):
    keyed = {group: {Key(q): each for q, each in own.items()} for group, own in groups.items()}
    return Summary.of(keyed).table.set_index(["group", "measure"])


def settling(at, seed, positions=20, samples=100):
    share = np.where(np.arange(positions) < at, 0.5, 0.995)
    data = fpa.simulate(np.column_stack([share, 1 - share]), samples=samples, seed=seed)[0]
    return data.assign_attrs(base_answer="A")


@given(st.lists(st.tuples(st.integers(0, 6), st.booleans()), min_size=1, max_size=12))
def test_the_median_is_kaplan_and_meiers(records):
    times, happened = map(np.array, zip(*records, strict=True))
    curve = stats.ecdf(stats.CensoredData.right_censored(times, ~happened)).sf
    expected = min(curve.quantiles[curve.probabilities <= 0.5 + 1e-9], default=np.inf)
    assert survival_median(times[:, None], happened[:, None], np.ones((len(times), 1))) == expected


def test_intervals_carry_both_uncertainties():
    rng = np.random.default_rng(0)
    sure = {f"q{k}": digest(has_fork=float(k < 10)) for k in range(40)}
    unsure = {f"q{k}": digest(largest_step=rng.normal(size=DRAWS)) for k in range(40)}
    table = table_of({"sure": sure, "unsure": unsure})
    jeffreys = stats.beta(10.5, 30.5).ppf([0.05, 0.95])
    np.testing.assert_allclose(
        table.loc[("sure", "has_fork"), ["low", "high"]].astype(float), jeffreys, atol=0.02
    )
    assert table.loc[("unsure", "largest_step"), "high"] > 1.5 / np.sqrt(40)


def test_shared_questions_are_paired():
    sizes = np.random.default_rng(0).random(20)
    a = {f"q{k}": digest(largest_step=size) for k, size in enumerate(sizes)}
    b = {f"q{k}": digest(largest_step=size + 0.05) for k, size in enumerate(sizes[:15])}
    paired = table_of({"a": a, "b": b}).loc["b - a", "largest_step"]
    assert paired.tolist() == [*[pytest.approx(0.05)] * 3, 15, True]
    apart = table_of({"a": a, "b": {f"other {q}": d for q, d in b.items()}}).loc[
        "b - a", "largest_step"
    ]
    assert apart["low"] < 0 < apart["high"]
    assert not apart["paired"]


@pytest.mark.slow
def test_answers_that_never_settle_still_count():
    times = {"early": [4, 4, 4], "late": [10, 15, 20]}
    named = {
        f"{kind}{k}": with_facts(settling(at, k), question={"kind": kind})
        for kind, each in times.items()
        for k, at in enumerate(each)
    }
    fits = fpa.fit(build_tree(named), draws=50)
    means = fpa.summary(fits, by="kind").pivot(index="measure", columns="group", values="mean")
    measures = ["settles", "settled_at", "median_settled_token"]
    np.testing.assert_allclose(
        means.loc[measures, ["early", "late"]], [[1, 2 / 3], [0.2, 0.75], [4, 15]], atol=0.03
    )
    curve = fpa.mean_curve(fits, by="kind").query("group == 'late' and outcome == 'final answer'")
    np.testing.assert_allclose(curve["mean"].iloc[[0, 24, 40]], [0.5, 2 / 3, 5 / 6], atol=0.05)
    with pytest.raises(fpa.FpaError, match=r"has no fact 'subject'.* kind"):
        fpa.summary(fits, by="subject")


@pytest.mark.slow
@pytest.mark.parametrize("forks", [0, 2])
def test_the_number_of_rollouts_does_not_change_a_comparison_of_forks(forks):
    named = {
        f"q{k}": fpa.simulate(positions=30, forks=forks, jump=0.2, samples=60, seed=k)[0]
        for k in range(16)
    }
    groups = {
        name: fpa.fit(build_tree({q: fpa.thin(d, samples) for q, d in named.items()}), draws=50)
        for name, samples in (("few", 2), ("many", 60))
    }
    with pytest.warns(fpa.FpaWarning, match="many was fitted again with about 2 rollouts"):
        table = fpa.summary(groups).set_index(["group", "measure"])
    assert abs(table.loc[("many - few", "has_fork"), "mean"]) < 0.15
    few, many = (table.loc[(name, "has_fork"), "mean"] for name in groups)
    assert many == fpa.forks(groups["many"])["question"].nunique() / 16
    # Left as they were, groups with forks would have failed the check above.
    assert many - few > 0.2 if forks else many == few == 0


def test_unlike_groups_and_unfinished_runs_are_named():
    whole = fpa.simulate(positions=40)[0]
    begun = whole.drop_dims("rollout").assign(counts=whole["counts"] * (whole["position"] < 10))
    coarse = fpa.simulate(positions=range(0, 40, 4), design="per-branch", samples=15)[0]
    groups = {"a": [whole, begun], "b": [coarse]}
    fits = {
        name: [fpa.fit(data, "raw", draws=10) for data in each] for name, each in groups.items()
    }
    notes = " ".join(fpa.summary(fits).attrs["notes"])
    assert "1 of the 2 questions in a are left out" in notes
    assert "tokens between positions (a 1, b 4)" in notes
    assert "differ in design (a: mixture, b: per-branch)" in notes


def test_conditions_of_one_question_are_paired_and_no_fit_is_lost():
    data = fpa.simulate(positions=8)[0]
    named = {f"{q}@{c}": data.assign_attrs(condition=c) for q in "xy" for c in ("plain", "hint")}
    fits = fpa.fit(build_tree(named), "raw", draws=10)
    row = fpa.summary(fits, by="condition").iloc[-1]
    assert row[["group", "questions", "paired"]].tolist() == ["hint - plain", 2, True]
    assert fpa.summary(fits).equals(fpa.summary(fits, by="condition"))
    twice = fpa.summary([fits, fits]).query("group in ('plain', 'hint')")
    assert set(twice["questions"]) == {4}


def test_a_fact_does_not_pool_conditions():
    data = fpa.simulate(positions=8)[0]
    named = {
        f"{q}@{c}": with_facts(data.assign_attrs(condition=c), question={"subject": q[0]})
        for q in ("x1", "x2", "y1")
        for c in ("plain", "hint")
    }
    table = fpa.summary(fpa.fit(build_tree(named), "raw", draws=10), by="subject")
    assert table.drop_duplicates("group")[["group", "questions"]].values.tolist() == [
        ["x, plain", 2],
        ["x, hint", 2],
        ["y, plain", 1],
        ["y, hint", 1],
        ["x, hint - x, plain", 2],
        ["y, hint - y, plain", 1],
    ]


def test_a_mean_curve_says_how_many_questions_it_is_of():
    data = [fpa.simulate(positions=8, seed=seed)[0] for seed in range(4)]
    data[0].attrs["correct_answer"] = "B"
    with pytest.warns(fpa.FpaWarning, match="correct answer is of 1 of the 4 questions"):
        curve = fpa.mean_curve([fpa.fit(each, "raw", draws=10) for each in data])
    counts = curve.groupby("outcome")["questions"].first()
    assert counts.to_dict() == {"correct answer": 1, "final answer": 4}
