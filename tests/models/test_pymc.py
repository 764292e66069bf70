"""The quick samplers, against PyMC sampling the same models."""

import numpy as np
import pymc as pm
import pytest
from scipy.special import logsumexp
from scipy.stats import dirichlet, gamma, multinomial

import fpa_bayes as fpa
from fpa_bayes.inference.result import curve_draws, interval
from fpa_bayes.models.steps.layout import Layout
from fpa_bayes.models.steps.prior import VARIANCES, step_prior

pytestmark = pytest.mark.filterwarnings("ignore::fpa_bayes.FpaWarning")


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
    sampled = fpa.fit(data, model, sampler="nuts", chains=2, draws=1500, prior=True)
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


def test_the_exact_branching_model_has_the_density_of_its_equations():
    """Two positions with a gap: an alternative, then a free step, then the end."""
    data = fpa.simulate([[0.5, 0.5], [0.7, 0.3]], positions=[0, 4], design="per-branch", seed=1)[0]
    assert data["branch_prob"].count("branch").values.tolist() == [2, 1]
    p, counts = data["branch_prob"].values[0, 1], data["counts"].values
    alternative, free, end = theta = np.array([[0.3, 0.7], [0.6, 0.4], [0.65, 0.35]])
    factor = np.linspace(0.5, 2, 7)

    expected = dirichlet.logpdf(end, [0.5, 0.5]) + gamma.logpdf(factor, 3, scale=1 / 3).sum()
    for value, after, odds in zip(
        theta, [free, end], step_prior(data, Layout.of(data)) * factor, strict=False
    ):
        densities = [
            dirichlet.logpdf(value, (0.99 * after + 0.005) * (1 / d - 1)) for d in VARIANCES
        ]
        expected += logsumexp(densities, b=odds / odds.sum())
    for seen, value in [(counts[0, 0], free), (counts[0, 1], alternative), (counts[1, 0], end)]:
        expected += multinomial.logpmf(seen, 20, value)

    model = fpa.to_pymc(data)
    logs = np.log(theta)
    point = {
        "class_factor_log__": np.log(factor),
        "step_prob_simplex__": (logs - logs.mean(1, keepdims=True))[:, :1],
    }
    assert model.compile_logp(jacobian=False, mode="FAST_COMPILE")(point) == pytest.approx(expected)
    curve = model["outcome_prob"].eval({model["step_prob"]: theta}, mode="FAST_COMPILE")
    np.testing.assert_allclose(curve, [(1 - p) * free + p * alternative, end])


def test_the_quick_branching_sampler_comes_close_to_nuts():
    data = fpa.simulate(positions=6, forks=[2], outcomes=2, jump=0.3, samples=40, seed=1)[0]
    exact = fpa.fit(data, sampler="nuts", chains=2, draws=1000, prior=True)
    means, widths = gaps(fpa.fit(data, draws=1000), exact)
    assert means.max() < 0.02
    assert abs(widths[3:] - 1).max() < 0.2
    # The alternative behind this jump always ends one way. Gaussian steps don't know that this
    # makes it less noisy, so before the jump their intervals are the wider ones.
    assert ((widths[:3] > 1) & (widths[:3] < 1.35)).all()
    np.testing.assert_allclose(
        exact["prior"]["outcome_prob"].mean(["chain", "draw"]), 0.5, atol=0.05
    )


def test_a_users_model_needs_the_curve():
    def build(data):
        with pm.Model() as model:
            pm.Normal("x")
        return model

    with pytest.raises(fpa.FpaError, match="needs a variable 'outcome_prob'"):
        fpa.fit(fpa.simulate(positions=3)[0], build)
