import itertools

import numpy as np
import pytest
from scipy.special import betaln, logsumexp
from scipy.stats import norm

import fpa_bayes as fpa

COUNTS = np.array([[8, 2], [7, 3], [3, 7], [2, 8], [5, 5], [9, 1]])


def enumerated():
    """The probability of every segmentation of COUNTS, with α integrated on a grid."""
    z = np.linspace(-5, 5, 81)
    a, b = np.meshgrid(np.exp(1.5 * z), np.exp(1.5 * z))
    weight = np.outer(norm.pdf(z), norm.pdf(z))
    every = np.array(list(itertools.product([0, 1], repeat=5)))
    scores = []
    for cuts in every:
        parts = [part.sum(0) for part in np.split(COUNTS, np.flatnonzero(cuts) + 1)]
        evidence = sum(betaln(a + x, b + y) - betaln(a, b) for x, y in parts)
        scores.append(logsumexp(evidence, b=weight) + betaln(1 + cuts.sum(), 7.5 - cuts.sum()))
    return every, np.exp(scores - logsumexp(scores))


@pytest.mark.parametrize("sampler", ["auto", pytest.param("nuts", marks=pytest.mark.slow)])
def test_the_cuts_match_exact_enumeration(sampler):
    every, probability = enumerated()
    fit = fpa.fit(fpa.load(COUNTS), "segments", sampler=sampler, chains=2, draws=3000)
    np.testing.assert_allclose(fit["cuts"]["cut_probability"], [*probability @ every, 0], atol=0.04)
    number = np.bincount(every.sum(1), probability)
    np.testing.assert_allclose(fit["cuts"]["n_cuts_probability"], number, atol=0.04)


@pytest.mark.slow
def test_the_pymc_model_pools_inside_its_cuts():
    model = fpa.to_pymc(fpa.load(COUNTS), "segments", bandwidth=1e6)
    curve = model["outcome_prob"].eval({model["cut"]: [0, 1, 0, 0, 0]}, mode="FAST_COMPILE")
    np.testing.assert_allclose(curve[:, 0], [15.5 / 21] * 2 + [19.5 / 41] * 4)


def test_it_finds_simulated_jumps_on_a_sparse_grid():
    data, truth = fpa.simulate(positions=120, forks=[41, 85], jump=0.5, samples=30)
    fit = fpa.fit(fpa.thin(data, 30, stride=4), "segments")
    likely = fit["cuts"]["cut_probability"] > 0.5
    assert truth["position"][likely].values.tolist() == [40, 84]
    assert fit["cuts"]["n_cuts_probability"].idxmax() == 2


@pytest.mark.slow
def test_its_priors_can_be_replaced():
    import pymc as pm

    priors = {
        "cut_rate": lambda name, dims: 0.3,
        "concentration": lambda name, dims: pm.Gamma(name, 1e4, 1e4, dims=dims),
    }
    assert priors.keys() == fpa.Segments.default_priors.keys()
    fit = fpa.fit(fpa.load(COUNTS), fpa.Segments(priors=priors), chains=2, draws=1500, tune=200)
    every = np.array(list(itertools.product([0, 1], repeat=5)))
    scores = np.log(0.3 / 0.7) * every.sum(1) + [
        sum(betaln(*1 + part.sum(0)) for part in np.split(COUNTS, np.flatnonzero(cuts) + 1))
        for cuts in every
    ]
    expected = np.exp(scores - logsumexp(scores)) @ every
    np.testing.assert_allclose(fit["cuts"]["cut_probability"][:-1], expected, atol=0.04)
