"""The default model, with the tools that PyMC and ArviZ users have."""

import arviz as az
import numpy as np
import pymc as pm
import pytest
from scipy import stats
from scipy.special import softmax

import fpa_bayes as fpa
from fpa_bayes.inference.result import curve_draws, interval
from fpa_bayes.models.branching.layout import Layout
from fpa_bayes.models.branching.prior import (
    DEFAULT_PRIOR,
    DEFAULT_PRIORS,
    LOADINGS,
    VARIANCES,
)
from fpa_bayes.models.priors import SCORES

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::fpa_bayes.FpaWarning")]
UNCOMPILED = {"compile_kwargs": {"mode": "FAST_COMPILE"}}
HYPERPARAMETERS = list(fpa.Branching.default_priors)


@pytest.fixture(scope="module")
def data():
    return fpa.simulate(positions=14, forks=[6], samples=30, design="per-branch", seed=1)[0]


@pytest.fixture(scope="module")
def model(data):
    return fpa.Branching().build(data)


@pytest.fixture(scope="module")
def trace(model):
    return pm.sample(model=model, tune=200, cores=1, random_seed=0, progressbar=False)


@pytest.fixture(scope="module")
def fit(data):
    return fpa.fit(data, draws=50, log_likelihood=True, posterior_predictive=True)


@pytest.mark.parametrize("returns", [0, 1])
def test_it_has_the_density_of_its_equations(returns):
    """Two positions with a gap: an alternative, then a free move, then the end."""
    data = fpa.simulate([[0.5, 0.5], [0.7, 0.3]], positions=[0, 4], design="per-branch", seed=1)[0]
    assert data["branch_prob"].count("branch").values.tolist() == [2, 1]
    p, counts = data["branch_prob"].values[0, 1], data["counts"].values
    alternative, free, end = np.array([[0.3, 0.7], [0.6, 0.4], [0.65, 0.35]])
    tilts, alpha, classes = np.array([0.4, 1.1, 0.7]), 0.8, [5, 2]

    returning = dict(DEFAULT_PRIOR.returning) | {"least_positions": 1, "concentrations": [6]}
    prior, level = DEFAULT_PRIOR.changed(returning=returning), np.array([0.8, 0.2])
    odds = softmax(prior.log_odds(data, Layout.of(data)) + tilts @ LOADINGS[:, 1, 2], axis=1)
    pi, total = np.full(2, 0.5), 2 * alpha
    if returns:
        # A stretch's last sentence always draws the value afresh.
        classes[1], odds[1, 6], pi, total = 6, 1, level, 6

    # Both moves are at one position, so they share a regime.
    expected = stats.dirichlet.logpdf(end, [0.3, 0.3]) + np.log(1 / 3)
    expected += stats.bernoulli.logpmf(returns, prior.returning.chance)
    expected += stats.dirichlet.logpdf(
        level, [(prior.returning if returns else prior).evenness] * 2
    )
    for s, (value, after, prob) in enumerate([(alternative, free, p), (free, end, 1)]):
        d = VARIANCES[classes[s]]
        shape = (1 / d - 1) * after + prob * total * pi * (1 + d) / 2
        expected += stats.dirichlet.logpdf(value, shape) + np.log(odds[s, classes[s]])
    for seen, value in [(counts[0, 0], free), (counts[0, 1], alternative), (counts[1, 0], end)]:
        expected += stats.multinomial.logpmf(seen, 20, value)

    fixed = dict(zip(HYPERPARAMETERS, [*tilts, alpha, 0.3], strict=True))
    model = pm.do(fpa.Branching(steps=prior).build(data), fixed)
    point = {"regime": [2, 2], "step_class": classes, "step_prob": [alternative, free]}
    point |= {"end_prob": end, "returning_stretch": returns, "level_prob": level}
    logp = model.compile_logp(mode="FAST_COMPILE")(point)
    assert logp == pytest.approx(expected)
    given = {"step_prob": [alternative, free], "end_prob": end}
    curve = model["outcome_prob"].eval(given, mode="FAST_COMPILE")
    np.testing.assert_allclose(curve, [(1 - p) * free + p * alternative, end])


@pytest.mark.parametrize("name", HYPERPARAMETERS)
def test_a_default_prior_has_the_same_quantiles_in_pymc(name):
    with pm.Model():
        variable = DEFAULT_PRIORS[name](name, None)
    below = pm.logcdf(variable, DEFAULT_PRIORS[name].quantiles(SCORES)).eval(mode="FAST_COMPILE")
    np.testing.assert_allclose(np.exp(below), stats.norm.cdf(SCORES), atol=1e-6)


def test_plain_sampling_agrees_with_the_quick_sampler(data, trace):
    assert (
        az.rhat(trace, var_names=["outcome_prob", *HYPERPARAMETERS])
        .to_dataset()
        .to_dataarray()
        .max()
        <= 1.05
    )
    quick = fpa.fit(data, draws=2000)
    ours, theirs = curve_draws(quick), curve_draws(trace)
    assert abs(ours.mean(0) - theirs.mean(0)).max() < 0.01
    widths = [np.ptp(interval(draws, 0.9), axis=0) for draws in (ours, theirs)]
    assert abs(widths[0] / widths[1] - 1).max() < 0.15
    assert set(quick["posterior"].data_vars) == set(trace["posterior"].data_vars)
    assert fpa.forks(trace)["position"].tolist() == [6]
    assert fpa.alternatives(trace)["position"][0] == 6


def test_plain_sampling_weighs_a_returning_curve_as_the_quick_sampler_does():
    share = np.resize([0.25, 0.25, 0.6, 0.6], 16)
    curve = np.c_[share, 1 - share]
    data = fpa.simulate(curve, positions=range(0, 320, 20), samples=10)[0]
    quick = fpa.fit(data.assign_attrs(has_branch_probs=0), draws=1000)
    model = fpa.to_pymc(data.assign_attrs(has_branch_probs=0))
    trace = pm.sample(500, tune=50, model=model, chains=2, cores=1, random_seed=0, **UNCOMPILED)
    ours, theirs = (
        each["posterior"].to_dataset().mean(["chain", "draw"]) for each in (quick, trace)
    )
    middle = [each["returns"][8] for each in (ours, theirs)]
    assert 0.1 < middle[0] < 0.95 and abs(middle[0] - middle[1]) < 0.05
    assert abs(ours["outcome_prob"] - theirs["outcome_prob"]).max() < 0.02
    assert set(ours.data_vars) == set(theirs.data_vars)


def test_the_prior_predictive_has_each_branchs_rollouts(data, model):
    prior = pm.sample_prior_predictive(300, model, random_seed=0, **UNCOMPILED)
    counts = prior["prior_predictive"]["branch_counts"]
    assert (counts.sum("outcome") == data["counts"].sum("outcome")).all()
    curve = prior["prior"]["outcome_prob"]
    np.testing.assert_allclose(curve.mean(["chain", "draw"]), 1 / 3, atol=0.06)
    np.testing.assert_allclose(curve.sum("outcome"), 1)


def test_pymcs_predictive_and_likelihood_are_those_of_a_quick_fit(model, fit):
    given = {"model": model, "progressbar": False, "extend_inferencedata": False, **UNCOMPILED}
    theirs = pm.compute_log_likelihood(fit, **given)["branch_counts"].sum("branch")
    np.testing.assert_allclose(theirs, fit["log_likelihood"]["counts"], atol=2e-3)
    theirs = pm.sample_posterior_predictive(fit, random_seed=0, **given)["posterior_predictive"]
    for measure in (np.mean, np.std):
        ours, other = (
            measure(each["branch_counts"].values, axis=(0, 1))
            for each in (fit["posterior_predictive"], theirs)
        )
        np.testing.assert_allclose(ours, other, atol=1)


def test_do_fixes_a_variable(data, model):
    calm = pm.do(model, {"step_class": np.zeros(len(model.coords["step"]), int)})
    curve = pm.sample_prior_predictive(50, calm, random_seed=0, **UNCOMPILED)["prior"]
    assert abs(curve["outcome_prob"].diff("position")).max() < 0.03
    with pytest.raises(fpa.FpaError, match="to simulate with them fixed"):
        pm.sample(model=calm, **UNCOMPILED)

    stiff = pm.do(model, {"step_tilt": -90.0, "jump_tilt": 0.0, "clustering": 0.0})
    drawn = pm.sample(20, tune=5, model=stiff, chains=1, progressbar=False, **UNCOMPILED)
    # Only the move at the fork has the evidence to overcome such a prior.
    assert not drawn["posterior"]["step_class"].drop_sel(step="6:1").any()


def test_a_term_that_the_step_method_would_ignore_is_refused(data):
    with fpa.Branching().build(data) as model:
        pm.Potential("more", model["outcome_prob"][0, 0])
        with pytest.raises(fpa.FpaError, match="no further distribution or potential"):
            pm.sample(**UNCOMPILED)


def test_graphviz_draws_it(model):
    source = pm.model_to_graphviz(model).source
    assert "clustering -> step_class" in source
    assert "step_prob -> branch_counts" in source


def test_arviz_summarises_and_plots_it(fit):
    summary = az.summary(fit)
    assert {*HYPERPARAMETERS, "outcome_prob[0, A]"} <= set(summary.index)
    drawn = az.plot_trace(fit, var_names=HYPERPARAMETERS, backend="none")
    assert list(drawn.data.data_vars) == HYPERPARAMETERS
    drawn = az.plot_ppc_dist(fit, num_samples=5, backend="none")
    assert set(drawn.data.data_vars) == {"counts", "branch_counts"}


def test_arviz_finds_that_the_rollouts_say_little_of_the_clustering(model, trace):
    given = {"model": model, "progressbar": False, **UNCOMPILED}
    pm.compute_log_likelihood(trace, **given)
    pm.stats.compute_log_prior(trace, var_names=HYPERPARAMETERS, **given)
    sensitivity = az.psense_summary(trace, var_names=HYPERPARAMETERS).loc["clustering"]
    assert sensitivity["prior"] > 2 * sensitivity["likelihood"]


@pytest.mark.parametrize("name", HYPERPARAMETERS)
def test_a_users_prior_is_used(data, name):
    narrow = fpa.Branching(priors={name: lambda name, dims: pm.Uniform(name, 2, 2.1, dims=dims)})
    drawn = fpa.fit(data, narrow, draws=100)["posterior"][name]
    assert 2 <= drawn.min() < 2.02 < 2.08 < drawn.max() <= 2.1
    assert narrow.build(data)[name].owner.op.name == "uniform"


def test_a_hierarchical_prior_goes_to_pymc(data):
    priors = {"step_tilt": lambda name, dims: pm.Normal(name, pm.Normal("centre", 3, 0.1), 0.1)}
    fit = fpa.fit(data, fpa.Branching(priors=priors), chains=1, draws=60, tune=100)
    assert abs(fit["posterior"]["centre"].mean() - 3) < 0.1
    assert fpa.alternatives(fit)["position"][0] == 6


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({"tilt": lambda name, dims: 1}, "no prior 'tilt'; there are step_tilt"),
        ({"clustering": 2}, "must be a function"),
        ({"concentration": lambda name, dims: pm.Normal(name)}, "must stay between 0 and inf"),
        ({"clustering": lambda name, dims: pm.Normal(name, shape=2)}, "must have the dims"),
    ],
)
def test_a_bad_prior_is_named(data, priors, message):
    with pytest.raises(fpa.FpaError, match=message):
        fpa.fit(data, fpa.Branching(priors=priors))
