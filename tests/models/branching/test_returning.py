"""Curves that keep returning to a level, all along or over a stretch."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import beta

import fpa_bayes as fpa
from fpa_bayes.data.curve import position_counts
from fpa_bayes.inference.result import curve_draws, interval
from fpa_bayes.models.branching.kernels.symbols import RETURNING
from fpa_bayes.models.branching.prior import DEFAULT_PRIOR, VARIANCES
from fpa_bayes.models.branching.returning import _pooled, drawn_stretches
from fpa_bayes.models.priors import LogNormal, Normal
from fpa_bayes.models.sampling import Sampling
from tests.models.branching.tables import sentences

pytestmark = pytest.mark.filterwarnings("ignore::fpa_bayes.FpaWarning")


def test_a_curve_that_goes_up_and_down_is_covered_and_a_flat_one_stays_narrower():
    share, covered, widths = 0.3 + 0.3 * (np.arange(100) // 5 % 2), [], []
    for seed in range(8):
        rough, flat = (
            interval(curve_draws(fpa.fit(sentences(each, 5, seed), draws=50))[..., 0], 0.9)
            for each in (share, np.full(100, 0.45))
        )
        covered.append((rough[0] <= share) & (share <= rough[1]))
        widths.append(np.ptp(flat, axis=0))
    assert np.mean(covered) > 0.8 and np.mean(widths) < 0.3


def test_a_curve_that_goes_up_and_down_and_then_settles_is_covered_in_both_parts():
    share = np.append(0.35 + 0.3 * (np.arange(45) // 3 % 2), np.ones(30))
    covered, returns, least = [], [], []
    for seed in range(6):
        fit = fpa.fit(sentences(share, 30, seed), draws=50)
        low, high = interval(curve_draws(fit)[..., 0], 0.9)
        covered.append(((low <= share) & (share <= high))[:45])
        returns.append(fit["posterior"]["returns"].mean(["chain", "draw"]))
        least.append(low[50:].min())
    assert np.mean(covered) > 0.8 and min(least) > 0.97
    assert np.mean(returns, 0)[10:35].min() > 0.6 and np.max(returns, 0)[50:].max() == 0


@pytest.mark.slow
@pytest.mark.parametrize("nodes", [(0, 0), (0, 78), (0, 40), (26, 58)])
@pytest.mark.parametrize("rise", [0, 0.3])
def test_the_evidence_is_near_that_of_an_exact_filter_on_a_grid(nodes, rise):
    """The level is held at even shares."""
    data = sentences(0.35 + rise * (np.arange(40) // 4 % 2), 5, 1)
    fixed = {name: Normal(0, 0) for name in ("step_tilt", "jump_tilt", "clustering")}
    prior = DEFAULT_PRIOR.changed(returning=dict(DEFAULT_PRIOR.returning) | {"evenness": 1e6})
    chain = fpa.Branching(fixed | {"concentration": LogNormal(-1, 0)}, prior).chain(data)
    stretches, edges = chain.stretches, np.linspace(0, 1, 401)
    (number, *_) = np.flatnonzero((stretches.start == nodes[0]) & (stretches.end == nodes[1]))
    own, value, usual = chain.given(number).prior, (edges[1:] + edges[:-1]) / 2, np.exp(-1)

    def moves(half):
        shapes = [np.c_[value, 1 - value] * (1 / d - 1) + half * (1 + d) / 2 for d in VARIANCES]
        return np.array([np.diff(beta.cdf(edges, *each.T[..., None])) for each in shapes])

    kinds, score = [moves(usual), moves(own.returning / 2)], 0
    chance = np.diff(beta.cdf(edges, usual, usual))
    for row, (first, second) in reversed(list(enumerate(data["counts"].values[:, 0]))):
        chance *= value**first * (1 - value) ** second
        score += np.log(chance.sum())
        kind = kinds[int(own.pull[row - 1] == RETURNING)]
        chance = own.odds[row - 1] @ (chance / chance.sum() @ kind)
    ours = stretches.log_evidence(chain.layout.path, chain.prior)[number]
    assert ours == pytest.approx(score, abs=1)


def test_the_evidence_reads_a_positions_branches_as_the_papers_models_do():
    data = fpa.simulate(positions=range(0, 200, 10), design="per-branch", seed=3)[0]
    layout = fpa.Branching().chain(data).layout
    path = _pooled(layout.path)
    assert layout.path.rollouts.sum() > 100
    ours = (path.base_rollouts[:, None] * path.base_share)[layout.node]
    np.testing.assert_allclose(ours, position_counts(data), rtol=1e-6)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(st.floats(0, 1), min_size=2, max_size=9).filter(lambda each: sum(each) > 0.01))
def test_the_few_stretches_that_are_drawn_have_their_chances_on_average(weights):
    chances = np.array(weights) / sum(weights)
    drawn = np.array([drawn_stretches(chances, Sampling(2, 60, seed)) for seed in range(200)])
    shares = np.bincount(drawn.ravel(), minlength=len(chances)) / drawn.size
    np.testing.assert_allclose(shares, chances, atol=0.025)
    assert not shares[chances == 0].any()
    assert np.ptp((drawn > 0).sum(2), axis=1).max() <= 1
