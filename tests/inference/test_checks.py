import numpy as np
import pandas as pd
import pytest

import fpa_bayes as fpa
from fpa_bayes.inference.checks.of_fit import fit_checks


def verdicts(data, model="branching", **options):
    return fpa.diagnostics(fpa.fit(data, model, **options)).set_index("name")


@pytest.fixture
def data():
    return fpa.simulate(positions=200, samples=20)[0]


@pytest.mark.filterwarnings("error::fpa_bayes.FpaWarning")
@pytest.mark.parametrize("design", ["mixture", "per-branch"])
def test_sound_data_pass_everything(design):
    table = verdicts(fpa.simulate(positions=1500, design=design)[0], draws=150)
    assert list(table.columns) == ["verdict", "figure", "advice"]
    assert set(table["verdict"]) == {"pass"}
    assert table.loc["overdispersion", "figure"] == pytest.approx(1, abs=0.1)


def test_repeated_rollouts_fail_aloud(data):
    once = verdicts(data).loc["overdispersion", "figure"]
    tripled = data.drop_dims("rollout").assign(counts=3 * data["counts"])
    with pytest.warns(fpa.FpaWarning) as heard:
        table = verdicts(tripled)
    assert table.loc["overdispersion", "figure"] == pytest.approx(3 * once, rel=0.05)
    assert any("failed check, overdispersion" in str(each.message) for each in heard)


def test_on_a_sentence_grid_the_halves_of_a_branch_are_compared():
    data = fpa.simulate(positions=range(0, 500, 5), design="per-branch")[0]
    assert verdicts(data).loc["overdispersion", "verdict"] == "pass"
    with pytest.warns(fpa.FpaWarning, match="overdispersion"):
        fpa.fit(data.sortby("rollout_outcome"))


def test_too_smooth_a_curve_fails_the_predictive_check(data):
    with pytest.warns(fpa.FpaWarning, match="predictive fit"):
        fpa.fit(data, "pooled", penalty=1e9, bandwidth=1e4)


def test_other_and_cut_off_shares(data):
    data = fpa.simulate(np.tile([0.6, 0.4], (50, 1)))[0].assign_coords(outcome=["A", "Other"])
    outcome = data["rollout_outcome"].where(data["rollout_outcome"] == "A", "Other")
    reason = np.where(np.arange(1000) < 100, "length", "stop")
    with pytest.warns(fpa.FpaWarning, match="other outcomes"):
        table = verdicts(
            data.assign(rollout_outcome=outcome, rollout_finish_reason=("rollout", reason))
        )
    assert table.loc["other outcomes", "figure"] == pytest.approx(
        float((outcome == "Other").mean())
    )
    assert table.loc["cut-off rollouts", ["verdict", "figure"]].tolist() == ["warn", 0.1]


def test_probability_mass_left_out():
    data = fpa.simulate(design="per-branch", forks=0)[0].drop_dims("rollout")
    data["counts"][:, 1] = 0
    table = verdicts(data.assign(branch_prob=0.8 * data["branch_prob"]))
    assert table.loc["branch threshold", ["verdict", "figure"]].tolist() == [
        "warn",
        pytest.approx(0.2),
    ]
    missed = data["branch_prob"][:, 1].fillna(0).mean().item()
    assert table.loc["unsampled branches", "figure"] == pytest.approx(missed)


def test_tuning_at_the_edge_of_its_grid(data):
    check = verdicts(data, "pooled", bandwidth=[0.5, 1]).loc["tuning"]
    assert check["verdict"] == "warn"
    assert "bandwidth 1 " in check["advice"]


def test_chains_that_disagree_fail(data):
    posterior = fpa.fit(data)["posterior"].to_dataset()
    posterior["outcome_prob"][0] = 0.9 * posterior["outcome_prob"][0] + 0.1 / 3
    convergence = next(fit_checks(data, {"posterior": posterior}, np.random.default_rng(0)))
    assert convergence.verdict == "fail"


def test_compare_ranks_models_on_held_out_rollouts(data):
    table = fpa.compare(data, ["raw", "branching"])
    assert table.index.tolist() == ["branching", "raw"]
    assert table.loc["raw", "difference"] < -4 * table.loc["raw", "difference_se"] < 0
    truth = fpa.simulate(positions=200, samples=20)[1]
    best = (fpa.position_counts(data) * np.log(truth)).sum() / 4000
    assert table.loc["branching", "log_score"] == pytest.approx(best.item(), abs=0.01)


def test_score_is_the_stated_arithmetic(data):
    fit, truth = fpa.fit(data), fpa.simulate(positions=200, samples=20)[1]
    draws = fit["posterior"]["outcome_prob"].stack(sample=["chain", "draw"])
    low, high = draws.quantile([0.1, 0.9], "sample").values
    undecided = ((truth > 0.05) & (truth < 0.95)).values
    expected = {
        "tvd": abs(draws.mean("sample") - truth).sum("outcome").mean() / 2,
        "draws_tvd": (abs(draws - truth).sum("outcome").mean("position") / 2).median(),
        "coverage": ((low <= truth.values) & (truth.values <= high))[undecided].mean(),
        "width": (high - low)[undecided].mean(),
    }
    scored = fpa.score(fit, truth, level=0.8)
    pd.testing.assert_series_equal(
        scored[list(expected)], pd.Series(expected).astype(float), atol=1e-5
    )
    assert scored["draws_tvd"] > scored["tvd"]


def test_a_noisy_reference_is_allowed_for():
    data, truth = fpa.simulate(positions=600, samples=110, design="per-branch")
    seen, rest = fpa.split(data, 10)
    fit = fpa.fit(seen, "raw", draws=100)
    noisy, exact = fpa.score(fit, rest), fpa.score(fit, truth)
    assert noisy["rmse"] == pytest.approx(exact["rmse"], rel=0.04)
    assert noisy["coverage"] == pytest.approx(exact["coverage"], abs=0.03)
    with pytest.raises(fpa.FpaError, match="covers none"):
        fpa.score(fit, fpa.left_out(data, data))
