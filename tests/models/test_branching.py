import arviz as az
import numpy as np
import pytest

import fpa_bayes as fpa

pytestmark = pytest.mark.filterwarnings("ignore::fpa_bayes.FpaWarning")


@pytest.mark.parametrize("has_probs", [1, 0])
@pytest.mark.parametrize("positions", [80, range(0, 800, 20)], ids=["tokens", "sentences"])
@pytest.mark.parametrize("design", ["mixture", "per-branch", "adaptive"])
def test_it_recovers_a_simulated_curve(design, positions, has_probs):
    data, truth = fpa.simulate(positions=positions, design=design, samples=30, seed=2)
    scored = fpa.score(fpa.fit(data.assign_attrs(has_branch_probs=has_probs), draws=100), truth)
    assert scored["tvd"] < 0.55 * scored["raw_tvd"]


def test_its_intervals_cover_simulated_curves():
    runs = [fpa.simulate(positions=60, seed=seed) for seed in range(25)]
    covered = [fpa.score(fpa.fit(data, draws=60), truth)["coverage"] for data, truth in runs]
    assert 0.86 < np.mean(covered) < 0.98


def test_the_curve_cannot_move_where_the_token_is_certain():
    data = fpa.simulate(positions=40, samples=5)[0]
    draws = fpa.fit(data)["posterior"]["outcome_prob"].values
    certain = data["branch_prob"].values[:, 0] == 1
    steps = abs(np.diff(draws, axis=2)).max((0, 1, 3))
    assert steps[certain[:-1] & certain[1:]].max() < 1e-5 < steps[~certain[:-1]].min()


def test_a_forced_branch_gets_its_own_estimate_and_no_weight():
    data = fpa.simulate(positions=12, forks=0, design="per-branch")[0].drop_dims("rollout")
    row = int(np.flatnonzero(data["branch_prob"].values[:, 0] == 1)[0])
    forced = data.copy(deep=True)
    forced["branch_prob"][row, 1], forced["is_forced"][row, 1] = 0.001, True
    forced["counts"][row, 1] = [0, 0, 30]
    fit = fpa.fit(forced)
    assert fit["posterior"].equals(fpa.fit(data)["posterior"])
    top = fpa.alternatives(fit).iloc[0]
    assert (top["position"], top["is_forced"], top["to_outcome"]) == (row, True, "C")
    assert fpa.branch_outcomes(fit)["low"][row, 1, 2] > 0.8


def test_on_row_39_it_converges_and_finds_token_271(row39):
    seen, rest = fpa.split(fpa.load(row39), samples=20)
    fit = fpa.fit(seen)
    fork = fpa.forks(fit).iloc[0]
    assert (fork["position"], fork["to_outcome"], fork["alternative"]) == (271, "A", "#8187")
    some = fit["posterior"]["outcome_prob"][:, :, ::7]
    assert az.rhat(some).quantile(0.95) <= 1.05
    assert az.ess(some).quantile(0.05) >= 200
    assert fpa.score(fit, rest)["rmse"] < fpa.score(fpa.fit(seen, "pooled"), rest)["rmse"]


def test_a_finished_response_ends_at_its_own_answer():
    summary = fpa.curve_summary(fpa.fit(fpa.datasets.example()))
    assert summary["low"].sel(outcome="B")[-2:].min() > 0.99
    # Stray tokens lead to "Other" until the answer is written, and no longer.
    other = summary.sel(outcome="Other", position=slice(20, 33))
    assert abs((other["mean"] - other["raw"]).mean()) < 0.015
