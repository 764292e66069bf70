from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import multinomial

import fpa_bayes as fpa
from fpa_bayes.data.building import build_dataset, build_tree
from fpa_bayes.data.named_outcomes import with_outcome
from fpa_bayes.models.sampling import Sampling
from tests.models.priors import rough_prior

MODELS = ["raw", "pooled", "segments", "branching"]
pytestmark = pytest.mark.filterwarnings(
    "ignore::fpa_bayes.FpaWarning", "error::RuntimeWarning:fpa_bayes"
)


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS)
@settings(max_examples=15)
@given(
    gaps=st.lists(st.integers(1, 30), min_size=1, max_size=12),
    outcomes=st.sampled_from([1, 2, 5, 50]),
    samples=st.integers(1, 7),
    design=st.sampled_from(["mixture", "per-branch", "adaptive"]),
    has_probs=st.integers(0, 1),
    seed=st.integers(0, 999),
)
def test_any_question_gives_a_whole_result(model, gaps, outcomes, samples, design, has_probs, seed):
    options = {"outcomes": outcomes, "samples": samples, "design": design, "seed": seed}
    data = fpa.simulate(positions=np.cumsum(gaps), **options)[0]
    if not data["counts"].any():
        return
    fit = fpa.fit(data.assign_attrs(has_branch_probs=has_probs), model, draws=10)
    draws = fit["posterior"]["outcome_prob"]
    assert draws.sizes == {"chain": 4, "draw": 10, "position": len(gaps), "outcome": outcomes}
    assert draws.dtype == np.float32
    assert (draws > 0).all()
    np.testing.assert_allclose(draws.sum("outcome"), 1, atol=1e-5)
    assert fpa.forks(fit, min_probability=0.3)["probability"].between(0.3, 1).all()
    assert fpa.alternatives(fit)["effect"].between(0, 1.0001).all()
    assert len(fpa.curve_table(fit)) == len(gaps) * outcomes
    assert fpa.branch_outcomes(fit)["mean"].isel(branch=0).notnull().all()
    assert fpa.settled(fit).outcome in data["outcome"]


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS)
def test_the_result_is_plain_arviz_and_follows_the_seed(model, tmp_path):
    data = fpa.simulate(positions=6)[0]
    fit = fpa.fit(data, model, log_likelihood=True, posterior_predictive=True)
    assert type(fit) is xr.DataTree
    assert len(az.summary(fit, var_names=["outcome_prob"])) == 18
    assert az.hdi(fit, prob=0.9)["outcome_prob"].shape == (6, 3, 2)
    assert (fit["posterior_predictive"]["counts"].sum("outcome") == 20).all()
    # With one branch, every model has the same likelihood.
    row = data["is_branch"].values.sum(1).argmin()
    draw = fit["posterior"]["outcome_prob"][1, 7, row].values.astype(float)
    expected = multinomial.logpmf(fit["observed_data"]["counts"][row], 20, draw / draw.sum())
    assert fit["log_likelihood"]["counts"][1, 7, row] == pytest.approx(expected, abs=1e-4)

    fit.to_netcdf(tmp_path / "fit.nc")
    xr.testing.assert_equal(az.from_netcdf(tmp_path / "fit.nc"), fit)
    pd.testing.assert_frame_equal(fpa.forks(fpa.load_fit(tmp_path / "fit.nc")), fpa.forks(fit))
    assert fpa.fit(data, model)["posterior"].equals(fit["posterior"])
    assert not fpa.fit(data, model, seed=1)["posterior"].equals(fit["posterior"])


def test_predictive_counts_of_other_designs_come_from_whole_branches():
    data = fpa.simulate(positions=8, design="adaptive")[0]
    fit = fpa.fit(data, "pooled", posterior_predictive=True)
    totals = fit["posterior_predictive"]["counts"].sum("outcome") - fpa.position_counts(data).sum(
        "outcome"
    )
    assert abs(totals).max() < 1e-9


def test_draws_are_fewer_past_256_megabytes():
    def draws(positions, outcomes):
        sizes = xr.Dataset(coords={"position": range(positions), "outcome": range(outcomes)})
        return 4 * Sampling.plan(sizes, 4, None, 0).draws

    assert (draws(350, 5), draws(35_000, 5), draws(4000, 50)) == (1000, 364, 320)


def test_rare_outcomes_are_pooled_but_never_a_leader():
    common = [f"common {k}" for k in range(60)]
    outcomes = [*common * 3, "late", "late", "once"]
    rollouts = pd.DataFrame({"branch": [0] * 180 + [1] * 3, "outcome": outcomes})
    data = build_dataset(
        pd.DataFrame({"position": [0, 1], "prob": 1.0}), rollouts, design="mixture"
    )
    with pytest.warns(fpa.FpaWarning, match="62 distinct outcomes: modelling 49 .* other 13"):
        fit = fpa.fit(data)
    counts = fit["observed_data"]["counts"]
    assert counts.sizes["outcome"] == 50
    assert counts.sel(outcome=["late", "Rare answers"]).values.tolist() == [[0, 36], [2, 1]]
    assert data.sizes["outcome"] == 62
    assert fpa.score(fit, data)["raw_tvd"] == 0
    assert fpa.score(fit, fpa.outcome_curve(data))["raw_tvd"] == pytest.approx(0)


def test_a_tree_of_questions_gives_a_tree_of_fits(tmp_path):
    named = {"one": fpa.simulate(positions=5)[0], "two": fpa.simulate(positions=9, outcomes=2)[0]}
    fpa.save_fit(fpa.fit(build_tree(named), "raw", level=0.5), tmp_path / "fits.nc")
    fits = fpa.load_fit(tmp_path / "fits.nc")
    pd.testing.assert_frame_equal(
        fpa.curve_table(fits["two"]), fpa.curve_table(fpa.fit(named["two"], "raw"), level=0.5)
    )


def test_a_fit_never_replaces_rollouts(tmp_path):
    data, path = fpa.simulate(positions=5)[0], tmp_path / "fit.nc"
    fpa.save(data, path)
    with pytest.raises(fpa.FpaError, match="may hold rollouts"):
        fpa.save_fit(fpa.fit(data, "raw"), path)
    assert fpa.load(path).equals(data)


def test_a_fit_of_format_version_1_opens(root):
    fit = fpa.load_fit(root / "tests/stored/fit-v1.nc")
    assert fit.attrs["format_version"] == 1
    assert fpa.forks(fit)[["position", "alternative"]].values.tolist() == [[2, " instead"]]
    assert fpa.diagnostics(fit)["name"][0] == "convergence"


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"model": "smooth"}, "unknown model 'smooth'; choose from branching"),
        ({"sampler": "gibbs"}, "unknown sampler"),
        ({"penalty": 3}, "'branching' has no option 'penalty'"),
        ({"model": "pooled", "bandwidth": 0}, "bandwidth is 0"),
        ({"model": "pooled", "cost": "l1"}, "unknown cost"),
        ({"level": 90}, "level is 90"),
        ({"seed": -1}, "seed is -1"),
        ({"prior": {"step": 1}}, "prior must be True or False, not a dict; to change a prior"),
        ({"tune": -1}, "tune is -1"),
        ({"target_accept": 90}, "target_accept is 90"),
        ({"model": fpa.Numeric()}, "these outcomes are labels"),
        ({"model": "raw", "outcome": "length"}, "these outcomes are numbers"),
    ],
)
def test_wrong_arguments_are_named(wrong, message):
    with pytest.raises(fpa.FpaError, match=message):
        fpa.fit(fpa.simulate(positions=5)[0], **wrong)


def test_no_rollouts_at_all_is_an_error():
    data = fpa.simulate(positions=5)[0]
    with pytest.raises(fpa.FpaError, match="no rollouts at all"):
        fpa.fit(fpa.left_out(data, data))


def test_a_model_object_is_its_string_with_settings():
    data = fpa.simulate(positions=20)[0]
    by_name = fpa.fit(data, "pooled", cost="l2", bandwidth=4)
    xr.testing.assert_identical(fpa.fit(data, fpa.Pooled(cost="l2"), bandwidth=4), by_name)
    assert by_name.attrs["model"] == "pooled"


@pytest.mark.slow
def test_jobs_change_no_draw():
    tree = build_tree({f"q{seed}": fpa.simulate(positions=9, seed=seed)[0] for seed in range(3)})
    xr.testing.assert_identical(fpa.fit(tree, "raw", jobs=2), fpa.fit(tree, "raw", jobs=1))


def test_a_named_outcome_is_fitted():
    data = fpa.simulate(positions=5)[0]
    late = np.where(data["rollout_position"] > 2, "yes", "no")
    fit = fpa.fit(with_outcome(data, "late", late), "raw", outcome="late")
    assert fit["observed_data"]["counts"].sel(outcome="yes").values.tolist() == [0, 0, 0, 20, 20]
    with pytest.raises(fpa.FpaError, match="unknown outcome 'early'; choose from answer"):
        fpa.fit(data, outcome="early")


def test_data_are_validated_once(monkeypatch):
    data, calls = fpa.simulate(positions=9)[0], []
    monkeypatch.setattr("fpa_bayes.data.schema._check_cells", calls.append)
    fpa.fit(data)
    fpa.compare(data, folds=2)
    assert len(calls) == 2


def test_one_empty_question_costs_a_tree_nothing():
    data = fpa.simulate(positions=5)[0]
    with pytest.warns(fpa.FpaWarning, match="none is left out: there are no rollouts"):
        fits = fpa.fit(build_tree({"some": data, "none": fpa.left_out(data, data)}), "raw")
    assert list(fits.children) == ["some"]


def test_more_text_is_kept_around_the_largest_steps():
    data = fpa.simulate(positions=300, forks=[150], jump=0.6)[0]
    text = np.full(data.sizes["rollout"], "x" * 2000, object)
    examples = fpa.fit(data.assign(rollout_text=("rollout", text)), "pooled")["examples"]
    lengths = examples["example_text"].str.len().groupby(examples["example_position"])
    assert (lengths.count().sel(example_position=[150, 151]) == 20).all()
    assert set(lengths.max().values) == {485, 1505}


@pytest.mark.parametrize("spelled", [str, Path])
def test_a_priors_file_is_a_model(tmp_path, spelled):
    data, file = fpa.simulate(positions=12)[0], rough_prior(tmp_path / "prior.json")
    named, read, default = (
        fpa.fit(data, model, draws=10)["posterior"]["outcome_prob"]
        for model in (spelled(file), fpa.Population.learned(file), "branching")
    )
    assert named.equals(read) and not named.equals(default)
    with pytest.raises(fpa.FpaError, match=r"absent\.py: no such file"):
        fpa.fit(data, spelled(tmp_path / "absent.py"))
