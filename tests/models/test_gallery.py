"""Each script of the gallery recovers a simulated truth."""

import numpy as np
import pytest

import fpa_bayes as fpa
from fpa_bayes.data.building import build_tree
from models import kernel_pooling, logistic_normal_walk, single_change_point, two_prompts

pytestmark = pytest.mark.slow
QUICK = {"chains": 2, "draws": 300, "tune": 300}


def test_single_change_point():
    data, truth = fpa.simulate(positions=40, forks=[17], samples=150, design="per-branch")
    fit = fpa.fit(data, model=single_change_point.build, **QUICK)
    assert fit.attrs["model"] == "single_change_point"
    assert fit["posterior"]["jump_prob"].mean(["chain", "draw"]).idxmax() == 17
    assert fpa.forks(fit)["position"].tolist() == [17]
    assert fpa.score(fit, truth)["tvd"] < 0.03


def test_logistic_normal_walk():
    share = np.linspace(0.2, 0.8, 20)
    data, truth = fpa.simulate(np.column_stack([share, 1 - share]), positions=range(0, 40, 2))
    scored = fpa.score(fpa.fit(data, model=logistic_normal_walk.build, **QUICK), truth)
    assert scored["tvd"] < 0.6 * scored["raw_tvd"]
    assert scored["coverage"] > 0.8


def test_kernel_pooling():
    data, truth = fpa.simulate(positions=24, forks=[11], jump=0.5, samples=150)
    fit = fpa.fit(data, model=kernel_pooling.build, bandwidth=6, **QUICK)
    built_in = fpa.fit(data, "pooled", cost="multinomial", penalty=16, bandwidth=6)
    np.testing.assert_allclose(
        fpa.curve_summary(fit)["mean"], fpa.curve_summary(built_in)["mean"], atol=0.01
    )
    assert fpa.score(fit, truth)["tvd"] < 0.04


def test_two_prompts():
    plain = fpa.simulate(np.tile([0.3, 0.7], (30, 1)), samples=200)[0]
    hinted = fpa.simulate(np.tile([0.6, 0.4], (45, 1)), samples=200, seed=1)[0]
    both = build_tree({"plain": plain, "hinted": hinted})
    fit = fpa.fit(both, model=two_prompts.build, knots=3, **QUICK)
    difference = fit["posterior"]["difference"].sel(outcome="A").mean(["chain", "draw"])
    np.testing.assert_allclose(difference, 0.3, atol=0.08)
    with pytest.raises(fpa.FpaError, match="two questions"):
        fpa.fit(plain, model=two_prompts.build)
