"""The exact sweep and its parts, against SciPy and against weighted draws from the prior."""

import numpy as np
import pytest
from scipy.special import gammaln
from scipy.stats import beta, binom, kstest

from fpa_bayes.models.branching.kernels.likelihoods import log, log_rising
from fpa_bayes.models.branching.kernels.lineages import (
    SHORTCUT,
    dirichlet,
    draw_level,
    end_score,
    novelty_score,
    redraw,
    room_for,
    trace,
)
from fpa_bayes.models.branching.kernels.symbols import RETURNING, Concentration, Path, Prior

pytestmark = pytest.mark.slow

BASE, OWN = np.array([[6, 1], [2, 3], [0, 4]]), np.array([[3, 0], [0, 0], [1, 1]])
PROB, D = np.array([0.3, 0.2, 0.5]), np.array([0.9, 0.025, 0.35])
EVEN, A = np.full(2, 0.5), 7.0


def path_of(first_move, base, prob, own):
    def split(counts):
        return counts.sum(1).astype(float), counts / np.maximum(counts.sum(1, keepdims=True), 1)

    return Path(np.array(first_move), *split(base), prob, *split(own))


def alpha_of(each, level=EVEN, pull=(0, 0, 0, 0)):
    at_end, pi = 2 * each * (level if pull[-1] else EVEN), np.stack([EVEN, level, level])
    return Concentration(np.array([2 * each, 2 * each, A]), pi, np.int8(pull), at_end)


def test_the_quick_logarithms_match_the_librarys():
    values = np.geomspace(1e-30, 1e6, 200)
    np.testing.assert_allclose([log(x) for x in values], np.log(values), atol=1e-9, rtol=0)
    for count in (0.01, 1.0, 7.0, 3000.0):
        ours = [log_rising(shape, count) for shape in values[:-20]]
        theirs = gammaln(values[:-20] + count) - gammaln(values[:-20])
        np.testing.assert_allclose(ours, theirs, atol=4e-4, rtol=0)


@pytest.mark.parametrize("shape", [(0.3, 0.6), (0.2, 4.0), (30.0, 1.0)])
def test_dirichlet_draws_have_beta_margins(shape):
    draws, rng = np.tile(shape, (5000, 1)), np.random.default_rng(0)
    for row in draws:
        dirichlet(row, rng)
    assert kstest(draws[:, 0], beta(*shape).cdf).pvalue > 0.01


@pytest.mark.parametrize(("rollouts", "p"), [(12, 0.3), (400, 0.01), (400, 0.6), (30, 0.97)])
def test_the_lineages_that_reach_a_move_are_binomial(rollouts, p):
    path = path_of([0, 0, 1], np.array([[rollouts], [0]]), np.array([p]), np.zeros((1, 1)))
    (values, lineages), rng, arrived = room_for(path), np.random.default_rng(0), []
    values.theta[:] = values.after[:] = 1
    for _ in range(4000):
        trace(
            path,
            np.array([0.1]),
            Concentration(np.ones(1), np.ones((1, 1)), np.zeros(2, np.int8), np.ones(1)),
            values,
            lineages,
            0.0,
            rng,
        )
        arrived.append(lineages.arrived[0, 0])
    seen = np.bincount(np.array(arrived, int), minlength=rollouts + 1).cumsum() / 4000
    np.testing.assert_allclose(seen, binom.cdf(range(rollouts + 1), rollouts, p), atol=0.025)


def test_the_shortcut_passes_on_the_numbers_that_its_formula_gives():
    """Ten base rollouts come to a move of weight 39 with three of its own."""
    path = path_of([0, 0, 1], np.array([[6, 4], [0, 0]]), np.array([0.5]), np.array([[3, 0]]))
    (values, lineages), rng = room_for(path), np.random.default_rng(0)
    values.theta[:] = values.after[:] = 0.5
    trace(path, np.array([0.025]), alpha_of(1.0), values, lineages, SHORTCUT, rng)
    onward = np.array([6, 4]) / (1 + 10 * 0.5**2 / 39) + np.array([3, 0]) * 39 / 42
    np.testing.assert_allclose(lineages.arrived, [[6, 2], onward])
    assert not lineages.seated.any()


def test_the_level_hears_of_every_table_however_small_the_move():
    """Rollout i, from 0, opens a fresh table with the chance ν·π/(w·y + ν·π + i)."""
    path = path_of([0, 1], np.array([[0, 0]]), np.array([0.5]), np.array([[3, 0]]))
    (values, lineages), rng, new = room_for(path), np.random.default_rng(0), []
    values.theta[:] = values.after[:] = 0.001, 0.999
    for _ in range(4000):
        trace(path, np.array([0.025]), alpha_of(1.0, pull=(1, 1)), values, lineages, SHORTCUT, rng)
        new.append(lineages.new[0])
    afresh = 0.5 * 0.5 * 2 * 1.025 * 0.5
    expected = (afresh / (39 * 0.001 + afresh + np.arange(3))).sum()
    assert np.mean(new) == pytest.approx(expected, abs=0.04)


@pytest.mark.parametrize("pull", [(0, 0, 0, 0), (1, 0, 1, 1), (2, 2, 0, 0)])
def test_the_sweep_has_the_posterior_that_brute_force_gives(pull):
    """Two moves at the first node and one at the second, with α either 0.2 or 2."""
    rng = np.random.default_rng(0)
    alpha, level = rng.choice([0.2, 2.0], 400_000), rng.beta(0.7, 0.7, 400_000).clip(1e-9, 1 - 1e-9)
    pi = [level if each else 0.5 for each in pull]

    def move(s, y):
        total = A if pull[s] == RETURNING else 2 * alpha
        weight, new = 1 / D[s] - 1, PROB[s] * total * (1 + D[s]) / 2
        return rng.beta(weight * y + new * pi[s], weight * (1 - y) + new * (1 - pi[s]))

    end = rng.beta(2 * alpha * pi[-1], 2 * alpha * (1 - pi[-1]))
    last = move(2, end)
    y = end + PROB[2] * (last - end)
    shares = np.array([y, end, end, move(0, y), move(1, y), last])
    counts = np.vstack([BASE, OWN])
    weight = (shares ** counts[:, :1] * (1 - shares) ** counts[:, 1:]).prod(0)
    expected = np.vstack([shares, shares**2, alpha == 2, level]) @ weight / weight.sum()

    path, now, kept = path_of([0, 2, 3, 3], BASE, PROB, OWN), 2.0, []
    values, lineages = room_for(path)
    prior = Prior(*[None] * 5, np.ones(2), 2.0, A, 0.7, np.int8(pull), 1.0, np.zeros(2), None)
    level = EVEN.copy()
    values.theta[:] = values.after[:] = 0.5
    for _ in range(15_000):
        trace(path, D, alpha_of(now, level, pull), values, lineages, 0.0, rng)
        low, high = (
            novelty_score(path, D, lineages, 2 * a) + end_score(prior, lineages, level, a)
            for a in (0.2, 2.0)
        )
        now = 2.0 if rng.logistic() < high - low else 0.2
        draw_level(prior, now, lineages, level, rng)
        redraw(path, D, alpha_of(now, level, pull), lineages.arrived, values, rng)
        drawn = np.r_[values.after[:, 0], values.theta[:3, 0]]
        kept.append(np.r_[drawn, drawn**2, now == 2, level[0]])
    np.testing.assert_allclose(np.mean(kept, axis=0), expected, atol=0.012)
