"""Stretches and the chance of a miss: on draws made by hand, and on known truths."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import fpa_bayes as fpa
from fpa_bayes.analysis.curve import Curve
from fpa_bayes.analysis.findings import Findings
from fpa_bayes.analysis.sentences.importance import Ranking
from fpa_bayes.analysis.sentences.missed import missed_in
from fpa_bayes.data.building import build_dataset, build_tree
from fpa_bayes.reporting import prose
from tests.analysis.hiding import as_scores, hidden
from tests.analysis.support import from_branches, mixed, trace

LENGTH, DRAWS = 12, 2000
SHARE = np.arange(DRAWS) / DRAWS


@pytest.fixture(scope="module")
def with_effects(quick):
    """A fit whose draws have these effects, by the sentence's number."""
    fit = quick(trace([0.5] * LENGTH, 5), chains=1, draws=DRAWS)

    def made(effects, start=0.5):
        steps, copy = np.zeros((DRAWS, LENGTH)), fit.copy(deep=True)
        for sentence, effect in effects.items():
            steps[:, sentence] = effect
        chance = start + steps.cumsum(1)
        copy["posterior"]["outcome_prob"].values[0] = np.dstack([chance, 1 - chance])
        return copy

    return made


def ranges(fit, **options):
    return fpa.stretches(fit, **options)[["first", "last"]].values.tolist()


def told(fit):
    found = Findings.of(fit)
    return " ".join([prose.headline(found), *prose.finding(found)])


def test_a_change_of_uncertain_place_is_named_with_its_joint_effect(with_effects):
    place = np.searchsorted([0.3, 0.75], SHARE, side="right")
    fit = with_effects({4 + k: -0.4 * (place == k) for k in range(3)})
    (row,) = fpa.stretches(fit).to_dict("records")
    assert [row[name] for name in ("first", "last", "likeliest")] == [4, 6, 5]
    assert [row[name] for name in ("effect", "low", "high")] == pytest.approx([-0.4] * 3)
    assert row["text"] == "Step 3 is here. Step 4 is here. Step 5 is here. "
    table = fpa.importance(fit)
    assert table.query("stretch == 1")["sentence"].tolist() == [4, 5, 6]
    assert table["effect"][3:6].tolist() == pytest.approx([-0.12, -0.18, -0.1])
    assert "forks within sentences 4–6." in told(fit)
    assert "by −0.40 (−0.40 to −0.40) at sentences 4 to 6 together. " in told(fit)


@pytest.mark.parametrize(
    ("chance", "expected"), [(0.07, [[5, 6], [4, 4]]), (0.03, [[5, 5], [4, 4]])]
)
def test_a_neighbour_is_taken_in_unless_its_interval_rules_it_out(with_effects, chance, expected):
    its_part = -0.26 * (chance > SHARE)
    fit = with_effects({4: -0.3, 5: -0.55 - its_part, 6: its_part}, start=0.95)
    assert ranges(fit) == expected
    assert ("5 to 6 together (chiefly sentence 5)" in told(fit)) == (chance > 0.05)


def test_a_neighbours_own_doubt_is_a_possible_miss_and_widens_nothing(with_effects):
    fit = with_effects({5: 0.2, 6: 0.25 * (SHARE < 0.3), 9: -0.15 * (SHARE >= 0.8)})
    missed = fpa.missed(fit)
    assert ranges(fit) == [[5, 5]]
    assert (missed.size, missed.probability, missed.any_probability) == pytest.approx(
        (0.2, 0.3, 0.5)
    )
    assert (missed.named, missed.sentence, missed.unmeasured) == (1, 6, 1)
    assert "than that, 0.20, is 30%; the likeliest is sentence 6, at 30%." in told(fit)
    assert "leaves out 1 sentence that could not be measured" in told(fit)


def test_a_drift_is_named_though_it_has_no_fork(with_effects):
    fit = with_effects({3: 0.06, 4: 0.06})
    assert told(fit).startswith("No fork was found, but sentences 3 to 4 together move the answer.")


def test_with_none_named_the_chance_is_that_one_passes_the_least_size(with_effects):
    rng = np.random.default_rng(0)
    fit = with_effects({k: rng.normal(0, 0.045, DRAWS) for k in range(1, LENGTH)})
    missed, each = fpa.missed(fit), 2 * stats.norm(0, 0.045).sf(0.1)
    assert (missed.named, missed.size) == (0, 0.1) and fpa.importance(fit)["stretch"].isna().all()
    assert missed.probability == pytest.approx(1 - (1 - each) ** (LENGTH - 1), abs=0.03)
    assert missed.probability == missed.any_probability == missed.worst_probability


def test_top_counts_the_smaller_stretches_as_missed(with_effects):
    fit = with_effects({2: 0.3, 8: np.where(SHARE < 0.25, -0.4, -0.2)})
    assert fpa.missed(fit).probability == 0
    assert (fpa.missed(fit, top=1).probability, fpa.missed(fit, top=1).sentence) == (0.25, 8)
    with pytest.raises(fpa.FpaError, match="top"):
        fpa.missed(fit, top=0)


@settings(max_examples=15)
@given(st.integers(0, 999), st.sampled_from([5, 20, 80]), st.sampled_from(["branching", "raw"]))
def test_stretches_are_sure_and_apart_and_divide_no_fork(quick, seed, samples, model):
    rng = np.random.default_rng(seed)
    chances = rng.random(5).repeat(rng.integers(1, 6, 5))
    fit = quick(trace(chances, samples, seed, base_answer="right"), model)
    named = fpa.stretches(fit).sort_values("position")
    assert (named["probability"] >= 0.9).all()
    assert (named["first"].values[1:] > named["last"].values[:-1]).all()
    assert named["likeliest"].between(named["first"], named["last"]).all()
    for fork in fpa.forks(fit).itertuples():
        met = named[(named["position"] <= fork.span_end) & (fork.span_start < named["end"])]
        assert ((met["position"] <= fork.span_start) & (fork.span_end < met["end"])).all()


def test_three_neighbours_are_all_named_and_their_joint_effects_covered(quick):
    truth, inside, covered = np.repeat([0.93, 0.65, 0.37, 0.09], [8, 1, 1, 8]), [], []
    for seed in range(15):
        table = fpa.importance(quick(trace(truth, 20, seed)))
        inside += table["stretch"][7:10].notna().tolist()
        for row in table.dropna(subset="stretch").drop_duplicates("stretch").itertuples():
            real = truth[row.stretch_last] - truth[row.stretch_first - 1]
            covered.append(row.stretch_low <= real <= row.stretch_high)
    assert np.mean(inside) > 0.9 and np.mean(covered) > 0.7


@pytest.mark.slow
def test_the_chance_of_a_miss_is_calibrated_under_the_models_own_prior(quick):
    data, rng, runs = trace([0.5] * LENGTH, 10).drop_dims("rollout"), np.random.default_rng(0), []
    prior = pm.sample_prior_predictive(
        120,
        fpa.Branching().build(data),
        var_names=["outcome_prob"],
        random_seed=rng,
        compile_kwargs={"mode": "FAST_COMPILE"},
    )
    for seed, truth in enumerate(prior["prior"]["outcome_prob"].values[0]):
        counts = rng.multinomial(10, truth / truth.sum(1, keepdims=True))[:, None]
        fit = quick(data.assign(counts=data["counts"].copy(data=counts)), seed=seed)
        missed = missed_in(ranking := Ranking(Curve.of(fit), "right"))
        outside = np.diff(truth[:, 0])[ranking.sentences["stretch"].isna()[:-1]]
        is_over = abs(outside).max(initial=0) > np.array([missed.size, 0.1])
        runs.append([[missed.probability, missed.any_probability], is_over])
    for said, was in np.transpose(runs):
        for half in np.array_split(np.argsort(said), 2):
            error = np.sqrt((said * (1 - said))[half].sum())
            assert abs(was[half].sum() - said[half].sum()) < 3 * error + 1


def test_the_raw_models_noise_is_not_named(quick):
    assert ranges(quick(trace([0.5] * 80, 20), "raw")) == []


def test_a_gap_is_named_as_a_whole_or_counted_as_unmeasured(quick):
    def fitted(after):
        ends = [mixed(40, A=0.9, B=0.1)] * 10 + [[]] * 20 + [mixed(40, A=after, B=1 - after)] * 10
        branches = [{"position": k, "is_base": True, "ends": e} for k, e in enumerate(ends)]
        attrs = {"position_unit": "sentence", "correct_answer": "A", "base_answer": "A"}
        return quick(from_branches(branches, design="mixture", **attrs))

    row = fpa.stretches(fit := fitted(0.3)).query("effect < 0").iloc[0]
    assert row["first"] <= 10 and row["last"] >= 30 and row["low"] < -0.6 < row["high"]
    assert fpa.missed(fit).unmeasured == 0
    assert fpa.missed(fitted(0.9)).unmeasured == 21


def test_a_row_of_a_sparse_grid_is_named_as_all_its_turns(quick):
    branches = [
        {"position": position, "is_base": True, "ends": mixed(100, A=share, B=1 - share)}
        for position, share in {0: 0.2, 3: 0.2, 6: 0.9, 9: 0.9}.items()
    ]
    fit = quick(from_branches(branches, design="mixture", position_unit="turn"))
    assert ranges(fit) == [[4, 6]] and "at turns 4 to 6 together. " in told(fit)


def test_a_gap_in_a_table_of_sentences_is_not_credited_to_its_first(quick):
    position = np.repeat([0, 1, 2, 3, 26, 27, 28, 29], 2)
    count = np.where((position < 15) == (np.arange(16) % 2 == 0), 180, 20)
    table = pd.DataFrame({"position": position, "outcome": ["A", "B"] * 8, "count": count})
    fit = quick(fpa.load(table, columns={"position_unit": "sentence"}))
    rows = fpa.importance(fit).set_index("sentence")
    assert len(rows) == 30 and not rows.loc[4:26, "measured"].any()
    assert ranges(fit) == [[4, 26]]


def test_unknown_outcomes_may_hide_a_sentence(quick):
    """The bad rollouts that sentence 6 brings about are all withheld."""
    data = hidden(np.repeat([0.3, 0.8], 6), np.repeat([0, 0.625], 6), samples=200)
    missed = fpa.missed(fit := quick(data))
    assert missed.named == 0 and missed.probability < 0.5 and "(worst case >99%)" in told(fit)
    assert np.isnan(fpa.missed(quick(as_scores(data, (None, None)))).worst_probability)


def test_nothing_measured_gives_no_chance(quick):
    rollouts = pd.DataFrame({"branch": 0, "outcome": list("AB" * 5)})
    fit = quick(build_dataset(pd.DataFrame({"position": [0]}), rollouts, design="mixture"))
    assert fpa.stretches(fit).empty and np.isnan(fpa.missed(fit).probability)


def test_nothing_measured_is_missed_if_all_of_it_is_named(quick):
    missed = fpa.missed(quick(trace([0.1, 0.9], 100)))
    assert (missed.named, missed.probability, missed.unmeasured) == (1, 0, 1)


def test_they_take_a_tree(quick):
    curves = {"flat": [0.5] * 10, "steep": np.repeat([0.1, 0.9], 5)}
    fits = quick(build_tree({name: trace(each, 200) for name, each in curves.items()}))
    assert fpa.stretches(fits)[["question", "first", "last"]].values.tolist() == [["steep", 5, 5]]
    assert fpa.missed(fits)[["question", "named"]].values.tolist() == [["flat", 0], ["steep", 1]]
    assert fpa.importance(fits)["stretch"].count() == 1
