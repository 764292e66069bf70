"""Forks go to the token that caused them, are named for what they are, and are never noise."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate

import fpa_bayes as fpa
from fpa_bayes.analysis.findings import Findings
from fpa_bayes.analysis.forks.attribution import chance_to_differ
from fpa_bayes.analysis.forks.branches import REST_NAME
from fpa_bayes.analysis.forks.distance import sizes_between
from fpa_bayes.analysis.kinds.labels import Labels
from tests.analysis.support import from_branches, mixed, one_choice

BEFORE, AFTER = mixed(30, A=0.4, B=0.6), mixed(30, A=1)


@pytest.mark.parametrize("model", ["branching", "pooled", "raw"])
def test_unrecorded_tokens_leave_the_fork_at_their_own_position(quick, model):
    fit = quick(one_choice(21, BEFORE, AFTER, []), model)
    (fork,) = fpa.forks(fit).to_dict("records")
    assert (fork["position"], fork["span_end"], fork["alternative"]) == (21, 21, REST_NAME)
    assert (fork["size"], fork["alternative_prob"]) == pytest.approx((0.6, 0.6), abs=0.07)
    # The other models' curves leave those tokens out, and so move one token sooner.
    moves_at = 21 if model == "branching" else 20
    chance = fpa.curve_summary(fit)["fork_probability"]
    assert np.flatnonzero(chance > 0.05).tolist() == [fork["span_start"]] == [moves_at]
    assert fpa.settled(fit).position == moves_at + 1


def test_a_harmless_alternative_just_before_is_not_blamed(quick):
    data = one_choice(20, BEFORE, BEFORE, [{"prob": 0.6, "ends": BEFORE}]).drop_dims("rollout")
    data["branch_prob"][21, 0], data["counts"][21:, 0] = 0.4, [30, 0]
    assert fpa.forks(quick(data))["position"].tolist() == [21]


def test_harmless_unrecorded_tokens_just_after_are_not_blamed(quick):
    data = one_choice(20, BEFORE, AFTER, [])
    data["branch_prob"][21, 0] = 0.5
    fit = quick(data)
    assert fpa.forks(fit)["position"].tolist() == [20]
    written = fpa.branch_outcomes(fit)["mean"].sel(position=20, branch=0, outcome="A")
    assert written > 0.95


def test_alternatives_are_the_posteriors_own_branches(quick):
    fit = quick(one_choice(21, BEFORE, AFTER, [{"prob": 0.6, "ends": mixed(5, B=1)}]))
    draws = fit["posterior"]["branch_outcome_prob"].sel(outcome="A")
    effect = abs(draws.sel(kept="21:1") - draws.sel(kept="21:0"))
    expected = [effect.mean(), *effect.quantile([0.05, 0.95])]
    table = fpa.alternatives(fit)[["effect", "effect_low", "effect_high"]]
    np.testing.assert_allclose(table.iloc[0], expected, atol=1e-5)


def test_unrecorded_tokens_count_in_what_could_have_been_missed(quick):
    found = Findings.of(quick(one_choice(0, BEFORE, AFTER, [])))
    assert (len(found.forks), found.settled.position) == (0, 1)
    assert found.missing_mass == (0, pytest.approx(0.6))
    assert 0.6 <= found.largest_jump_bound < 0.7
    check = found.checks.set_index("name").loc["branch threshold"]
    assert (check["verdict"], check["figure"]) == ("fail", pytest.approx(0.6))


def test_certain_tokens_never_fork(quick):
    assert fpa.forks(quick(one_choice(21, BEFORE, AFTER, [], base_prob=1), "pooled")).empty


def test_the_rest_branch_is_named(quick):
    rest = {"prob": 0.6, "ends": mixed(30, B=1), "is_rest": True, "token": ""}
    fit = quick(one_choice(21, BEFORE, AFTER, [rest]))
    assert fpa.forks(fit)[["position", "alternative"]].values.tolist() == [[21, REST_NAME]]
    assert fpa.alternatives(fit)[["token", "is_rest"]].values.tolist() == [[REST_NAME, True]]


@pytest.mark.parametrize(
    ("label", "kind"),
    [
        ("B", "answer"),
        ("Cut off", "cut off"),
        ("Other", "unreadable"),
        ("Rare answers", "answer"),
    ],
)
def test_a_jump_is_reported_as_what_it_is(quick, label, kind):
    other = {"prob": 0.6, "ends": mixed(60, A=0.5, **{label: 0.5})}
    fit = quick(one_choice(21, mixed(60, A=0.7, **{label: 0.3}), mixed(60, A=1), [other]))
    assert fpa.forks(fit)["kind"].tolist() == fpa.alternatives(fit)["kind"].tolist() == [kind]


def test_fixed_categories_still_tell_cut_off_from_unreadable(quick):
    other = {"prob": 0.6, "ends": mixed(30, Other=1)}
    data = one_choice(21, mixed(30, A=0.4, Other=0.6), AFTER, [other], closed_outcomes=1)
    reason = np.where(data["rollout_outcome"] == "Other", "length", "stop")
    fit = quick(data.assign(rollout_finish_reason=("rollout", reason)))
    assert fpa.forks(fit)["kind"].tolist() == ["cut off"]
    assert fpa.diagnostics(fit).set_index("name")["figure"]["other outcomes"] == 0


@pytest.mark.parametrize("label", ["Other", "Cut off", "Rare answers"])
def test_a_non_answer_is_never_settled(quick, label):
    def settled(**shares):
        branches = [{"position": index, "ends": mixed(40, **shares)} for index in range(10)]
        return fpa.settled(quick(from_branches(branches, design="mixture", base_answer=label)))

    mostly, wholly = settled(A=0.025, **{label: 0.975}), settled(**{label: 1})
    assert (mostly.outcome, mostly.position) == ("A", None)
    assert (wholly.outcome, wholly.position, wholly.probability) == (None, None, 0)


@pytest.mark.parametrize(("samples", "outcomes"), [(2, 2), (5, 4), (20, 3), (5, 40), (100, 3)])
@pytest.mark.slow
def test_raw_finds_no_forks_in_noise(quick, samples, outcomes):
    flat = {"positions": 200, "forks": 0, "samples": samples, "outcomes": outcomes}
    found = [Findings.of(quick(fpa.simulate(**flat, seed=s)[0], "raw")) for s in range(3)]
    assert [len(each.forks) for each in found] == [0, 0, 0]
    assert sum(len(each.decisive_alternatives) for each in found) <= 2
    assert all(each.largest_jump_bound > 0.1 for each in found)


def test_raw_finds_a_plain_fork(quick):
    data = fpa.simulate(forks=[40], jump=0.6, samples=60)[0]
    assert fpa.forks(quick(data, "raw"))["position"].tolist() == [40]


def test_the_chance_to_differ_is_the_integral():
    def evidence(hits, misses):
        return integrate.quad(lambda p: p**hits * (1 - p) ** misses, 0, 1, epsabs=0)[0]

    odds = 0.1 * evidence(7, 1) * evidence(2, 6) / evidence(9, 7)
    assert chance_to_differ(np.array([7, 1]), np.array([2, 6]), 0.1) == pytest.approx(
        odds / (1 + odds)
    )


def test_doubt_about_hundreds_of_rare_outcomes_is_no_distance():
    rng, rows = np.random.default_rng(0), (np.array([0, 0]), np.array([1, 2]))
    centres = np.full((3, 600), 1 / 600)
    centres[2] = 0.6 * centres[2] + 0.4 * np.eye(600)[7]
    draws = np.stack([rng.dirichlet(1000 * centre, 200) for centre in centres], axis=1)
    assert np.abs(draws[:, 1] - draws[:, 0]).sum(1).mean() / 2 > 0.35
    flat, real = sizes_between(draws, *rows, Labels.change)[0].mean(0)
    assert (flat < 0.02, real) == (True, pytest.approx(0.4, abs=0.02))


@given(st.integers(1, 40), st.integers(0, 1000))
def test_a_size_is_the_tvd_of_few_outcomes_and_never_more(outcomes, seed):
    draws = np.random.default_rng(seed).dirichlet(np.ones(outcomes), (20, 2))
    size = sizes_between(draws, np.array([0]), np.array([1]), Labels.change)[0][:, 0]
    tvd = np.abs(draws[:, 1] - draws[:, 0]).sum(1) / 2
    assert (size <= tvd + 1e-12).all()
    assert outcomes > 9 or size == pytest.approx(tvd)


@pytest.mark.slow
def test_a_flat_curve_of_many_outcomes_claims_no_movement(quick):
    found = Findings.of(quick(fpa.simulate(positions=400, outcomes=300, forks=0, samples=5)[0]))
    assert (len(found.forks), found.movement, len(found.decisive_alternatives)) == (0, 0, 0)


def test_a_shift_between_answers_is_a_fork_beside_a_larger_one_to_no_answer(quick):
    data = fpa.load([[240, 60, 0]] * 5 + [[45, 150, 105]] * 5, outcomes=["A", "B", "Other"])
    assert fpa.forks(quick(data))[["position", "kind"]].values.tolist() == [[4, "answer"]]


@pytest.mark.parametrize("wrong_answers", [40, 10_000])
def test_a_jump_out_of_many_answers_keeps_its_place_and_size(quick, wrong_answers):
    rng, position = np.random.default_rng(0), np.repeat(np.arange(20), 100)
    is_right = rng.random(2000) < np.where(position < 10, 0.17, 0.65)
    outcome = np.where(is_right, "right", rng.integers(wrong_answers, size=2000).astype(str))
    fit = quick(fpa.load(pd.DataFrame({"position": position, "outcome": outcome})))
    (fork,) = fpa.forks(fit).to_dict("records")
    assert (fork["position"], fork["kind"], fork["to_outcome"]) == (9, "answer", "right")
    assert fork["change"] == pytest.approx(0.48, abs=0.06)
