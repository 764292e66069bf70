"""The linear-time recursions, against the same Gaussian written out as one matrix."""

import itertools

import numpy as np
import pytest
from scipy.stats import beta, gamma, kstest, multivariate_normal, norm

from fpa_bayes.models.kernels.averages import decayed_sums
from fpa_bayes.models.kernels.copula import draw_paths, gamma_quantile, quantile_table
from fpa_bayes.models.kernels.gains import marginal_gains
from fpa_bayes.models.kernels.gibbs import sample_classes
from fpa_bayes.models.kernels.messages import DIFFUSE, Path, Targets, draw_targets


def random_path(seed, nodes=6):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(0, 3, nodes)
    steps = sizes.sum()
    path = Path(
        np.concatenate([[0], sizes.cumsum()]),
        rng.integers(0, 9, nodes).astype(float),
        rng.dirichlet([2, 2], nodes),
        rng.uniform(0.05, 0.45, steps),
        rng.integers(0, 6, steps).astype(float),
        rng.dirichlet([2, 2], steps),
    )
    weight = rng.uniform(0, 0.5, (nodes, 2)) * (np.arange(2) < sizes[:, None])
    return path, rng.uniform(0.001, 0.8, steps), Targets(np.arange(nodes), weight)


def dense(path, d, *targets):
    """Each target as a row over the unknowns: the end's value and every δ. Then conditioning."""
    nodes, steps = len(path.base_rollouts), len(d)
    step_node = np.repeat(np.arange(nodes), np.diff(path.first_step))
    after = np.column_stack([np.ones(nodes), (step_node > np.arange(nodes)[:, None]) * path.prob])
    seen = np.vstack([after, after[step_node] + np.eye(steps + 1)[1:]])
    precision = np.concatenate([path.base_rollouts, path.rollouts / (1 - d)])
    residual = np.vstack([path.base_share, path.share]) - 0.5
    covariance = np.linalg.inv(np.diag(1 / np.r_[DIFFUSE, d]) + seen.T * precision @ seen)
    mean = covariance @ (seen.T * precision) @ residual
    rows = []
    for each in targets:
        for node, weight in zip(*each, strict=True):
            row = after[node].copy()
            row[1:][step_node == node] += weight[: (step_node == node).sum()]
            rows.append(row)
    return 0.5 + np.array(rows) @ mean, np.array(rows) @ covariance @ np.array(rows).T


@pytest.mark.parametrize("seed", range(6))
def test_means_and_variances_are_those_of_the_dense_gaussian(seed):
    path, d, curve = random_path(seed)
    mean, variance, _ = draw_targets(path, d, curve, np.random.default_rng(0))
    true_mean, covariance = dense(path, d, curve)
    np.testing.assert_allclose(mean, true_mean, atol=1e-8)
    np.testing.assert_allclose(variance, covariance.diagonal(), rtol=1e-7)


def test_draws_have_the_correlations_of_the_whole_path():
    path, d, curve = random_path(1)
    rng = np.random.default_rng(0)
    z = np.hstack([draw_targets(path, d, curve, rng)[2] for _ in range(4000)])
    covariance = dense(path, d, curve)[1]
    sd = np.sqrt(covariance.diagonal())
    np.testing.assert_allclose(np.cov(z), covariance / np.outer(sd, sd), atol=0.06)


@pytest.mark.parametrize("seed", range(6))
def test_a_gain_sums_the_squared_covariances_with_the_curve(seed):
    path, d, curve = random_path(seed)
    sizes, importance = np.diff(path.first_step), np.random.default_rng(seed).random(6)
    node = np.repeat(np.arange(6), sizes + 1)
    branches = Targets(node, np.vstack([np.eye(3)[: size + 1, 1:] for size in sizes]))
    covariance = dense(path, d, curve, branches)[1]
    variance, gain = marginal_gains(path, d, curve, importance, branches)
    np.testing.assert_allclose(variance, covariance.diagonal()[:6], rtol=1e-7)
    np.testing.assert_allclose(gain, importance @ covariance[:6, 6:] ** 2, rtol=1e-6)


def test_gibbs_finds_the_classes_that_enumeration_does():
    """With many rollouts near one half, the whitening is a constant and the Gaussian exact."""
    base, own = np.array([0.56, 0.5, 0.51, 0.43]), np.array([0.68, 0.47, 0.6])
    path = Path(
        np.array([0, 1, 2, 3, 3]),
        np.full(4, 300.0),
        np.column_stack([base, 1 - base]),
        np.array([0.4, 0.3, 0.45]),
        np.array([40.0, 0.0, 25.0]),
        np.column_stack([own, 1 - own]),
    )
    variances, prior = np.array([0.002, 0.05, 0.4]), np.tile([0.6, 0.3, 0.1], (3, 1))
    after = np.column_stack([np.ones(4), (np.arange(3) > np.arange(4)[:, None]) * path.prob])
    seen = np.vstack([after, (after[:3] + np.eye(4)[1:])[[0, 2]]])
    exact = np.zeros((3, 3))
    for classes in itertools.product(range(3), repeat=3):
        d = variances[list(classes)]
        noise = np.r_[1 / path.base_rollouts, (1 - d[[0, 2]]) / path.rollouts[[0, 2]]]
        covariance = (seen * np.r_[DIFFUSE, d] @ seen.T + np.diag(noise)) / 4
        likelihood = multivariate_normal.pdf(np.r_[base, own[[0, 2]]] - 0.5, cov=covariance)
        exact[range(3), classes] += likelihood * prior[range(3), classes].prod()
    drawn = sample_classes(path, variances, prior, 1e7, 50, 20_000, np.random.default_rng(0))
    expected = exact / exact.sum(1, keepdims=True)
    np.testing.assert_allclose(np.eye(3)[drawn].mean(0), expected, atol=0.025)


@pytest.mark.parametrize("shape", [0.01, 0.2, 1, 5.9, 6.1, 400])
def test_gamma_quantiles_match_scipy(shape):
    z, table = np.linspace(-2.6, 2.6, 23), quantile_table()
    ours = [gamma_quantile(shape, each, table) for each in z]
    np.testing.assert_allclose(
        ours, gamma.ppf(norm.cdf(z), shape), rtol=0.025 if shape > 0.1 else 0.07, atol=0.008
    )


def test_one_position_has_the_beta_posterior():
    none, share = np.empty(0), np.array([[0.75, 0.25]])
    path = Path(np.array([0, 0]), np.array([4.0]), share, none, none, np.empty((0, 2)))
    curve, classes = Targets(np.array([0]), np.zeros((1, 1))), np.empty((4000, 0), np.int8)
    draws = draw_paths(path, np.ones(1), quantile_table(), np.random.default_rng(0), curve, classes)
    assert kstest(draws[:, 0, 0], beta(3.25, 1.25).cdf).pvalue > 0.01


def test_decayed_sums_match_the_direct_ones():
    positions, values = np.array([0.0, 1, 4, 5, 11]), np.arange(10.0).reshape(5, 2)
    distance = positions[:, None] - positions
    up_to, after = decayed_sums(positions, values, 3.0)
    np.testing.assert_allclose(up_to, np.exp(-abs(distance) / 3) * (distance >= 0) @ values)
    np.testing.assert_allclose(after, np.exp(-abs(distance) / 3) * (distance < 0) @ values)


def test_a_branch_far_from_its_node_is_as_sure_as_its_own_rollouts():
    base, own = np.array([[0.9, 0.1]]), np.array([[0.4, 0.6]])
    path = Path(np.array([0, 1]), np.array([1e4]), base, np.array([0.3]), np.array([40.0]), own)
    branch, classes = Targets(np.array([0]), np.ones((1, 1))), np.zeros((4000, 1), np.int8)
    rng = np.random.default_rng(0)
    draws = draw_paths(path, np.array([0.9]), quantile_table(), rng, branch, classes)
    assert kstest(draws[:, 0, 0], beta(16.35, 24.26).cdf).pvalue > 0.01
