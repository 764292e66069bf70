"""The quick samplers, against PyMC sampling the same models."""

import numpy as np
import pymc as pm
import pytest
from scipy.special import gammaln

import fpa_bayes as fpa
from fpa_bayes.inference.result import curve_draws, interval

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::fpa_bayes.FpaWarning")]


def gaps(first, second):
    """The differences of two fits' means, and the ratios of their intervals' widths."""
    ours, theirs = curve_draws(first), curve_draws(second)
    widths = [np.ptp(interval(draws, 0.9), axis=0) for draws in (ours, theirs)]
    return abs(ours.mean(0) - theirs.mean(0)), widths[0] / widths[1]


@pytest.mark.parametrize(("model", "design"), [("pooled", "mixture"), ("raw", "per-branch")])
def test_nuts_agrees_with_the_exact_posterior(model, design):
    data = fpa.simulate(np.repeat([[0.6, 0.25, 0.15], [0.2, 0.4, 0.4]], 3, axis=0), design=design)[
        0
    ]
    sampled = fpa.fit(data, model, sampler="nuts", chains=2, draws=1500, tune=300, prior=True)
    means, widths = gaps(fpa.fit(data, model, draws=2000), sampled)
    assert means.max() < 0.012
    assert abs(widths - 1).max() < 0.12
    assert sampled["prior_predictive"]["counts"].sizes["position"] == 6


def test_pymcs_own_tools_work_on_exact_draws():
    data = fpa.simulate(positions=6)[0]
    fit, model = fpa.fit(data, "pooled", draws=10, log_likelihood=True), fpa.to_pymc(data, "pooled")
    assert model.named_vars_to_dims["counts"] == ("position", "outcome")
    theirs = pm.compute_log_likelihood(
        fit, model=model, extend_inferencedata=False, progressbar=False
    )
    np.testing.assert_allclose(theirs["counts"], fit["log_likelihood"]["counts"], atol=1e-3)


def test_a_users_model_needs_the_curve():
    def build(data):
        with pm.Model() as model:
            pm.Normal("x")
        return model

    with pytest.raises(fpa.FpaError, match="needs a variable 'outcome_prob'"):
        fpa.fit(fpa.simulate(positions=3)[0], build)


def test_observe_gives_an_observed_variable_where_counts_are_fractional():
    data = fpa.simulate(positions=8, design="per-branch")[0]
    counts, level = fpa.position_counts(data).values, np.array([0.5, 0.3, 0.2])
    assert (counts != counts.round()).any()
    with pm.Model(coords=fpa.coords(data)) as model:
        observed = fpa.observe(data, np.tile(level, (8, 1)))
    assert model.observed_RVs == [observed]
    ways = gammaln(counts.sum(1) + 1) - gammaln(counts + 1).sum(1)
    by_position = model.logp(sum=False)[0].eval(mode="FAST_COMPILE")
    np.testing.assert_allclose(by_position, ways + counts @ np.log(level))
    drawn = pm.draw(observed, 300, random_seed=0, mode="FAST_COMPILE")
    np.testing.assert_allclose(drawn.sum(-1), np.tile(counts.sum(1), (300, 1)))
    np.testing.assert_allclose(drawn.sum((0, 1)) / drawn.sum(), level, atol=0.01)
