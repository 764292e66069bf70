import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from arviz_stats.base import array_stats
from scipy.special import softmax
from scipy.stats import beta, kstest

import fpa_bayes as fpa
from fpa_bayes.inference.result import curve_draws, interval
from fpa_bayes.models.branching.layout import FREE, Layout
from fpa_bayes.models.branching.prior import (
    DEFAULT_PRIOR,
    DEFAULT_PRIORS,
    LOADINGS,
    VARIANCES,
)
from fpa_bayes.models.priors import LogNormal, Normal

pytestmark = pytest.mark.filterwarnings("ignore::fpa_bayes.FpaWarning")


@pytest.mark.parametrize("has_probs", [1, 0])
@pytest.mark.parametrize("positions", [80, range(0, 800, 20)], ids=["tokens", "sentences"])
@pytest.mark.parametrize("design", ["mixture", "per-branch", "adaptive"])
def test_it_recovers_a_simulated_curve(design, positions, has_probs):
    data, truth = fpa.simulate(positions=positions, design=design, samples=30, seed=2)
    scored = fpa.score(fpa.fit(data.assign_attrs(has_branch_probs=has_probs), draws=100), truth)
    assert scored["tvd"] < 0.55 * scored["raw_tvd"]


@pytest.mark.slow
def test_its_intervals_cover_simulated_curves():
    runs = [fpa.simulate(positions=60, seed=seed) for seed in range(25)]
    covered = [fpa.score(fpa.fit(data, draws=60), truth)["coverage"] for data, truth in runs]
    assert 0.86 < np.mean(covered) < 0.98


def test_the_curve_cannot_move_where_the_token_is_certain():
    data = fpa.simulate(positions=40, samples=5)[0]
    draws = fpa.fit(data)["posterior"]["outcome_prob"].values
    certain = data["branch_prob"].values[:, 0] == 1
    moves = abs(np.diff(draws, axis=2)).max((0, 1, 3))
    assert moves[certain[:-1]].max() < 1e-6 < 1e-3 < moves[~certain[:-1]].min()


def test_unsampled_tokens_move_the_curve_at_their_own_position():
    """Token 21 leads to A with probability 0.4, and tokens without a branch lead to B."""
    rows = [
        (position, 0.4 if position == 21 else 1.0, outcome, count)
        for position in range(40)
        for outcome, count in zip("AB", (8, 12) if position < 21 else (20, 0), strict=True)
    ]
    table = pd.DataFrame(rows, columns=["position", "token_prob", "outcome", "count"])
    fit = fpa.fit(fpa.load(table.assign(token="x", is_base=True)))
    share = fpa.curve_summary(fit)["mean"].sel(outcome="A")
    np.testing.assert_allclose(share, [0.4] * 22 + [1] * 18, atol=0.03)
    assert fpa.forks(fit)["position"].tolist() == [21]


def test_the_prior_reads_no_outcome():
    data = fpa.datasets.example().drop_dims("rollout")
    counts = data["counts"].values
    evenly = np.ones(counts.shape[2]) / counts.shape[2]
    noise = np.random.default_rng(0).multinomial(counts.sum(-1), evenly)
    other = data.assign(counts=data["counts"].copy(data=noise))
    ours, theirs = (fpa.Branching().chain(d).prior for d in (data, other))
    np.testing.assert_equal(ours, theirs)


def test_the_predictive_keeps_the_branches_apart():
    table = {"position": 0, "token": ["x", "y"], "token_prob": 0.5, "outcome": ["A", "B"]}
    data = fpa.load(pd.DataFrame(table | {"count": 40}), design="per-branch")
    drawn = fpa.fit(data, posterior_predictive=True)["posterior_predictive"]
    assert (drawn["counts"].sel(outcome="A") / 80).std() < 0.02
    assert (
        drawn["branch_counts"]
        .sel(position=0)
        .median(["chain", "draw"])
        .equals(data["counts"].sel(position=0).astype(float))
    )


def test_the_quick_sampler_comes_close_to_brute_force():
    """Draws from the prior, written out again here, weighted by their likelihood."""
    share = np.array([0.3, 0.3, 0.35, 0.7, 0.7, 0.65])
    data = fpa.simulate(np.c_[share, 1 - share], samples=8, design="per-branch", seed=3)[0]
    layout, rng, size = Layout.of(data), np.random.default_rng(0), 200_000
    *tilts, alpha, at_end = (p.quantiles(rng.normal(size=size)) for p in DEFAULT_PRIORS.values())
    value, regime = rng.beta(at_end, at_end), rng.integers(3, size=size)
    curve, weight, later = np.empty((6, size)), np.ones(size), 5
    for t in reversed(range(6)):
        counts, p = data["counts"].values[t], data["branch_prob"].values[t, 1]
        weight *= value ** counts[0, 0] * (1 - value) ** counts[0, 1]
        if p > 0:
            is_new = rng.random(size) > np.exp((t - later) / DEFAULT_PRIOR.regime_tokens)
            regime, later = np.where(is_new, rng.integers(3, size=size), regime), t
            log_odds = DEFAULT_PRIOR.log_odds(data, layout)[layout.move_row == t]
            log_odds = log_odds + np.einsum("hn,hnc->nc", tilts, LOADINGS[:, 0, regime])
            d = VARIANCES[(log_odds + rng.gumbel(size=log_odds.shape)).argmax(1)]
            new = p * alpha * (1 + d) / 2
            theta = rng.beta((1 / d - 1) * value + new, (1 / d - 1) * (1 - value) + new)
            weight *= theta ** counts[1, 0] * (1 - theta) ** counts[1, 1]
            value = value + p * (theta - value)
        curve[t] = value
    mean = np.average(curve, axis=1, weights=weight)
    sd = np.sqrt(np.average((curve - mean[:, None]) ** 2, axis=1, weights=weight))
    drawn = fpa.fit(data, draws=3000)["posterior"]["outcome_prob"].sel(outcome="A")
    np.testing.assert_allclose(drawn.mean(["chain", "draw"]), mean, atol=0.01)
    np.testing.assert_allclose(drawn.std(["chain", "draw"]), sd, rtol=0.1)


@pytest.mark.parametrize("positions", [1, 3])
def test_a_path_without_moves_has_the_posterior_of_its_pooled_counts(positions):
    table = pd.DataFrame(
        {"position": np.repeat(range(positions), 2), "token": "x", "token_prob": 1}
    )
    data = fpa.load(table.assign(outcome=["A", "B"] * positions, count=[3, 1] * positions))
    model = fpa.Branching(priors={"end_concentration": LogNormal(0, 0)})
    drawn = fpa.fit(data, model)["posterior"]["outcome_prob"].values[..., 0, 0].ravel()
    assert kstest(drawn, beta(1 + 3 * positions, 1 + positions).cdf).pvalue > 0.01


@pytest.mark.slow
def test_hundreds_of_rare_outcomes_make_no_jump():
    data = fpa.simulate(positions=600, outcomes=1000, forks=0, samples=5)[0]
    draws = fpa.fit(data, draws=15)["posterior"]["outcome_prob"].values
    assert (abs(np.diff(draws, axis=2)).sum(-1) / 2 > 0.1).mean((0, 1)).max() < 0.5


@pytest.mark.slow
def test_a_default_fit_imports_neither_pymc_nor_its_compiler():
    code = (
        "import sys, fpa_bayes as fpa; fpa.fit(fpa.simulate(positions=5)[0]); "
        "print({'pymc', 'pytensor'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_a_forced_branch_gets_its_own_estimate_and_no_weight():
    data = fpa.simulate(positions=12, forks=0, design="per-branch")[0].drop_dims("rollout")
    row = int(np.flatnonzero(data["branch_prob"].values[:, 0] == 1)[0])
    forced = data.copy(deep=True)
    forced["branch_prob"][row, 1], forced["is_forced"][row, 1] = 0.001, True
    forced["is_branch"][row, 1] = True
    forced["counts"][row, 1] = [0, 0, 30]
    fit = fpa.fit(forced)
    assert fit["posterior"].equals(fpa.fit(data)["posterior"])
    top = fpa.alternatives(fit).iloc[0]
    assert (top["position"], top["is_forced"], top["to_outcome"]) == (row, True, "C")
    assert fpa.branch_outcomes(fit)["low"][row, 1, 2] > 0.8


def test_on_row_39_it_converges_and_finds_token_271(row39):
    seen, rest = fpa.split(fpa.load(row39), samples=20)
    fit = fpa.fit(seen)
    fork = fpa.forks(fit).iloc[0]
    assert (fork["position"], fork["to_outcome"], fork["alternative"]) == (271, "A", " minimum")
    some = fit["posterior"]["outcome_prob"].values[:, :, ::7]
    assert np.quantile(array_stats.rhat(some, 0, 1), 0.95) <= 1.05
    assert np.quantile(array_stats.ess(some, 0, 1), 0.05) >= 200
    assert fpa.score(fit, rest)["rmse"] < fpa.score(fpa.fit(seen, "pooled"), rest)["rmse"]


def test_a_finished_response_ends_at_its_own_answer():
    summary = fpa.curve_summary(fpa.fit(fpa.datasets.example()))
    assert summary["low"].sel(outcome="B")[-2:].min() > 0.99
    # Stray tokens lead to "Other" until the answer is written, and no longer.
    other = summary.sel(outcome="Other", position=slice(20, 33))
    assert abs((other["mean"] - other["raw"]).mean()) < 0.015


def test_no_tilt_frees_a_finished_response_from_its_answer():
    rough = fpa.Branching({"jump_tilt": Normal(200, 0), "step_tilt": Normal(200, 0)})
    summary = fpa.curve_summary(fpa.fit(fpa.datasets.example(), rough, draws=100))
    assert summary["low"].sel(outcome="B")[-1] > 0.99


def test_a_finished_response_ends_at_one_outcome_though_its_answer_is_unknown():
    data = fpa.simulate(np.tile([0.98, 0.01, 0.01], (3, 1)), samples=2, seed=1)[0]
    ends = [
        fpa.fit(data.assign_attrs(base_finish_reason=reason))["posterior"]["end_prob"].max(
            "outcome"
        )
        for reason in ("stop", "length")
    ]
    assert ends[0].median() > 0.999 > 0.95 > ends[1].median()


def test_the_curve_keeps_its_level_far_from_the_only_sampled_sentence():
    table = pd.DataFrame({"position": np.repeat(20 * np.arange(25), 2), "outcome": ["A", "B"] * 25})
    data = fpa.load(table.assign(count=[40, 10] + [0] * 48), outcomes=list("ABCDE"))
    share = curve_draws(fpa.fit(data))[..., 0].mean(0)
    assert share[0] == pytest.approx(0.78, abs=0.02)
    assert share[12] > 0.65


def test_with_one_or_two_sampled_sentences_it_stays_near_the_papers_model(shared):
    errors = []
    for path in sorted((shared / "data/forking-fast/deepseek").glob("*.json.gz"))[1::2]:
        data = fpa.load(path)
        seen, truth = fpa.thin(data, samples=20, stride=32), fpa.outcome_curve(data).values
        means = (curve_draws(fpa.fit(seen, each)).mean(0) for each in ("branching", "pooled"))
        errors.append([((mean - truth) ** 2).mean() for mean in means])
    ours, papers = np.sqrt(np.mean(errors, axis=0))
    assert ours < 1.05 * papers


@pytest.mark.parametrize("size", range(3, 7))
def test_moves_of_any_size_leave_the_concentration_about_as_it_is(size):
    """A Dirichlet(α) with two outcomes has the variance 1 / 4(2α + 1)."""
    table = pd.DataFrame({"position": 20 * np.arange(400), "outcome": ["A", "B"] * 200})
    chain = fpa.Branching().chain(fpa.load(table))
    classes, rng = np.full(399, size), np.random.default_rng(0)
    level, end = np.array([[0.5, 0.5], [1, 0]])
    first = [chain.prior_moves(classes, 0.75, level, end, rng)[0, 0] for _ in range(1000)]
    assert np.var(first) == pytest.approx(0.1, rel=0.12)


@pytest.mark.slow
def test_an_outcome_that_comes_and_goes_at_two_percent_is_covered():
    rare = 0.02 * (np.arange(90) // 30 == 1)
    curve, covered = np.c_[rare, 0.7 - rare, np.full(90, 0.3)], []
    for seed in range(30):
        data = fpa.simulate(curve, samples=20, design="per-branch", seed=seed)[0]
        low, high = interval(curve_draws(fpa.fit(data, draws=75))[:, 30:60, 0], 0.9)
        covered.append((low <= 0.02) & (high >= 0.02))
    assert np.mean(covered) > 0.8


def test_a_move_is_larger_where_reasoning_ends():
    data = fpa.simulate(positions=range(0, 200, 20), forks=[100], seed=1)[0].drop_dims("rollout")
    changed, layout = data.copy(deep=True), Layout.of(data)
    changed["base_token"] = data["base_token"].where(data["token"] != 45, "</think>")
    before, after = (
        softmax(DEFAULT_PRIOR.log_odds(d, layout), 1) @ VARIANCES for d in (data, changed)
    )
    rows = np.flatnonzero(after != before)
    assert list(zip(layout.move_row[rows], layout.move_slot[rows], strict=True)) == [(2, FREE)]
    assert (after[rows] > 2 * before[rows]).all()


def test_rollouts_at_the_last_token_overrule_a_misread_answer():
    data = fpa.datasets.example().assign_attrs(base_answer="A")
    assert fpa.curve_summary(fpa.fit(data, draws=100))["mean"].sel(outcome="B")[-1] > 0.9
