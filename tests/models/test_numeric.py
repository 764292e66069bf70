import itertools

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax
from scipy.stats import beta, multivariate_normal

import fpa_bayes as fpa
from fpa_bayes.data.named_outcomes import OutcomeInfo, with_outcome
from fpa_bayes.models.numeric import gaussian_path
from fpa_bayes.models.numeric.moves import Moves
from fpa_bayes.models.numeric.values import Values

pytestmark = pytest.mark.filterwarnings(
    "ignore::fpa_bayes.FpaWarning", "error::RuntimeWarning:fpa_bayes"
)
PATH = gaussian_path.GaussianPath(
    first_move=np.array([0, 1, 3, 4]),
    base_precision=np.array([4.0, 0, 9]),
    base_mean=np.array([1.0, 0, -0.5]),
    share=np.array([0, 0.25, 0.75]),
    prob=np.array([0.3, 0.4, 1, 1]),
    precision=np.array([2.0, 5, 0, 0]),
    mean=np.array([0.2, 1.5, 0, 0]),
)
DRIFT = 0.6
SMALL, DRAWS = [0.55, 0.35, 0.1], ["chain", "draw"]


def dense(variances):
    """The evidence, and the mean and covariance of (last node, moves), as one Gaussian."""
    nodes = np.array([[1, 0, 0.4, 1, 1], [1, 0, 0, 0, 1], [1, 0, 0, 0, 0]])
    design = np.array([nodes[0], nodes[2], nodes[0] + np.eye(5)[1], nodes[1] + np.eye(5)[2]])
    seen = np.array([1, -0.5, 0.2, 1.5]) + DRIFT * np.array([1, 0, 1, 0.75])
    prior = np.diag([gaussian_path.END_VARIANCE, *variances])
    total = design @ prior @ design.T + np.diag(1 / np.array([4, 9, 2, 5]))
    gain = prior @ design.T @ np.linalg.inv(total)
    return multivariate_normal.logpdf(seen, cov=total), gain @ seen, prior - gain @ design @ prior


@pytest.mark.slow
def test_the_kernel_agrees_with_brute_force():
    rng, choices, prior = np.random.default_rng(0), np.array([0.05, 3]), np.array([0.7, 0.3])
    every = np.array(list(itertools.product([0, 1], repeat=4)))
    evidence = np.array([dense(choices[each])[0] for each in every])
    ours = np.array([gaussian_path.log_evidence(PATH, choices[each], DRIFT) for each in every])
    np.testing.assert_allclose(ours - ours[0], evidence - evidence[0], atol=1e-9)

    classes, drawn, paths = np.zeros(4, np.int64), [], []
    tables, variances = (np.tile(choices, (4, 1)), np.tile(prior, (4, 1))), choices[[1, 1, 0, 1]]
    for _ in range(8000):
        gaussian_path.draw_classes(PATH, classes, *tables, DRIFT, rng)
        nodes, moves = gaussian_path.draw_path(PATH, variances, DRIFT, rng)
        drawn.append(classes.copy())
        paths.append([nodes[-1], *moves])
    expected = softmax(evidence + np.log(prior[every]).sum(1)) @ every
    np.testing.assert_allclose(np.mean(drawn, 0), expected, atol=0.02)
    np.testing.assert_allclose(np.mean(paths, 0), dense(variances)[1], atol=0.03)
    np.testing.assert_allclose(np.cov(np.transpose(paths)), dense(variances)[2], atol=0.04)


def scores(truth, draw, samples=5, seed=0):
    position = np.tile(np.arange(len(truth)), samples)
    values = draw(np.random.default_rng(seed), truth[position])
    return fpa.load(pd.DataFrame({"position": position, "outcome": values}), numeric=True)


def test_a_fork_is_sized_in_the_outcomes_unit():
    for start in (1, 4):
        data = scores(np.repeat([start, 9.0], 20), lambda rng, mean: rng.normal(mean, 1))
        fit = fpa.fit(data)
        assert fit["posterior"]["outcome_mean"].dims == ("chain", "draw", "position")
        assert fpa.forks(fit)[["position", "size"]].values.tolist() == [
            [19, pytest.approx(9 - start, abs=0.5)]
        ]


def test_forced_text_has_its_own_mean_and_leaves_the_curve_alone():
    table = pd.DataFrame({"position": np.repeat([*range(10), 4], 20), "token": "so"})
    table.loc[200:, "token"], table["is_forced"] = "Wait", table.index >= 200
    table["outcome"] = np.random.default_rng(0).normal(np.where(table["is_forced"], 30, 5))
    fit = fpa.fit(fpa.load(table, numeric=True), draws=50)
    np.testing.assert_allclose(fpa.curve_table(fit)["mean"], 5, atol=0.3)
    forced = fit["posterior"]["branch_mean"].sel(kept="4:1")
    assert forced.mean() == pytest.approx(30, abs=0.6)


def test_the_unit_and_origin_change_nothing():
    data = fpa.simulate(positions=30, numeric=True)[0]
    moved = with_outcome(
        data, "score", 1e6 + data["rollout_value"].values / 8, OutcomeInfo(kind="number")
    )
    first, second = (fpa.fit(each, draws=20)["posterior"]["outcome_mean"] for each in (data, moved))
    np.testing.assert_allclose(first, 8 * (second - 1e6), atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, mean: mean * rng.lognormal(-0.72, 1.2, len(mean)),
        lambda rng, mean: 50.0 * (rng.random(len(mean)) < mean / 50),
    ],
    ids=["skewed", "rare and huge"],
)
def test_skewed_values_give_their_mean_and_no_forks(draw):
    fits = [fpa.fit(scores(np.ones(150), draw, seed=seed), draws=60) for seed in range(12)]
    tables = pd.concat(map(fpa.curve_table, fits))
    assert tables["mean"].mean() == pytest.approx(tables["raw"].mean(), rel=0.08)
    assert ((tables["low"] < 1) & (tables["high"] > 1)).mean() > 0.8
    assert tables["low"].min() >= 0
    assert all(fpa.forks(fit).empty for fit in fits)


@pytest.mark.parametrize("ones", [0, 1, 3, 8])
@pytest.mark.parametrize("is_flipped", [False, True])
def test_a_rare_one_among_zeros_reaches_as_far_as_jeffreys_interval(ones, is_flipped):
    values = np.zeros(1000)
    values[np.linspace(0, 999, ones + 2).astype(int)[1:-1]] = 1
    table = pd.DataFrame({"position": np.arange(1000) // 20, "outcome": abs(is_flipped - values)})
    curve = fpa.curve_table(fpa.fit(fpa.load(table, numeric=True)))
    near, far = np.sort(abs(is_flipped - curve[["low", "high"]].to_numpy())).mean(0)
    low, high = beta(ones + 0.5, 1000.5 - ones).ppf([0.05, 0.95])
    # The curve may also move, so it is less sure than one share would be.
    assert 0 <= near <= low and high < far < 2.5 * high


def test_scores_that_all_agree_leave_doubt_on_a_known_scale():
    data = fpa.simulate(positions=10, samples=5, numeric=True)[0]
    data = with_outcome(data, "score", np.zeros(50), OutcomeInfo(kind="number", bounds=(0, 10)))
    table = fpa.curve_table(fpa.fit(data))
    assert (table["low"] == 0).all()
    assert table["high"].between(0.1, 1.5).all()


@pytest.mark.slow
@settings(max_examples=20)
@given(
    gaps=st.lists(st.integers(1, 30), min_size=1, max_size=12),
    samples=st.integers(1, 7),
    design=st.sampled_from(["mixture", "per-branch", "adaptive"]),
    has_probs=st.integers(0, 1),
    seed=st.integers(0, 999),
)
def test_any_question_gives_a_whole_result(gaps, samples, design, has_probs, seed):
    options = {"samples": samples, "design": design, "seed": seed, "numeric": True}
    data = fpa.simulate(positions=np.cumsum(gaps), **options)[0]
    if data["counts"].sum() > 1:
        data = data.assign_attrs(has_branch_probs=has_probs)
        fit = fpa.fit(data, draws=10, log_likelihood=True, posterior_predictive=True)
        assert np.isfinite(fit["posterior"]["outcome_mean"]).all()
        assert np.isfinite(fit["log_likelihood"]["sample_mean"]).all()
        assert (fpa.alternatives(fit)["effect"] >= 0).all()


@pytest.mark.slow
def test_pymc_samples_the_same_model():
    data = fpa.simulate(positions=[0, 1, 2, 9, 10, 11], forks=[1], numeric=True)[0]
    quick, model = fpa.fit(data, draws=1000, log_likelihood=True), fpa.Numeric().build(data)
    trace = pm.sample(
        700, tune=500, chains=2, cores=1, model=model, random_seed=0, progressbar=False
    )
    for table in (fpa.curve_table, lambda fit: fpa.branch_outcomes(fit).to_dataframe()):
        ours, theirs = (table(each)[["mean", "low", "high"]] for each in (quick, trace))
        np.testing.assert_allclose(ours, theirs, atol=0.08)
    expected = pm.compute_log_likelihood(trace, model=model, progressbar=False)["log_likelihood"]
    ours = fpa.Numeric().log_likelihood(data, trace["posterior"].to_dataset())
    # A mean that strays past the values' range is stored at its end, which the graph doesn't see.
    stored = [trace["posterior"][name] for name in ("outcome_mean", "branch_mean")]
    ends = Moves.of(data).values.bounds
    is_inside = ~np.isin(np.concatenate(stored, -1), ends).any(-1)
    assert is_inside.mean() > 0.98
    np.testing.assert_allclose(
        *(each["sample_mean"].values[is_inside] for each in (ours, expected))
    )


def one_of(kind, *parameters):
    return lambda name, dims: getattr(pm, kind)(name, *parameters, dims=dims)


@pytest.mark.slow
def test_replaced_priors_have_the_posterior_that_brute_force_gives():
    """Draws from the priors, weighted by the density of the three means as one Gaussian."""
    data = scores(np.array([0, 0.3, 3]), lambda rng, mean: rng.normal(mean, 1), samples=8)
    data, rng, size = data.assign_attrs(has_branch_probs=0), np.random.default_rng(0), 200_000
    scale, rate, drift = rng.uniform(0, 1, size), rng.beta(2, 3, size), rng.laplace(0, 0.7, size)
    values = Values.of(data)
    small = scale[:, None] * values.local_variance[:2] * rng.choice([0.1, 1, 8], (size, 2), p=SMALL)
    jumps = rng.choice([0.2, 4], (size, 2), p=[0.7, 0.3])
    variances = np.where(rng.random((size, 2)) < rate[:, None], jumps, small)
    reaches = np.array([[1, 1], [0, 1], [0, 0]])
    cov = 9 + np.einsum("im,nm,jm->nij", reaches, variances, reaches)
    cov += np.diag(values.local_variance / 8)
    error = values.mean[:, 0] + drift[:, None] * [1, 0.5, 0]
    square = np.einsum("ni,nij,nj->n", error, np.linalg.inv(cov), error)
    weight = np.exp(-square / 2) / np.sqrt(np.linalg.det(cov))

    priors = {"step_scale": one_of("Uniform", 0, 1), "jump_rate": one_of("Beta", 2, 3)}
    model = fpa.Numeric(priors | {"drift": one_of("Laplace", 0, 0.7)})
    drawn = fpa.fit(data, model, draws=10_000)["posterior"].sel(kind="free")
    for name, prior in {"step_scale": scale, "jump_rate": rate, "drift": drift}.items():
        for power in (1, 2):
            expected = np.average(prior**power, weights=weight)
            assert (drawn[name] ** power).mean() == pytest.approx(expected, rel=0.05)
    assert np.average(drift, weights=weight) > 0.4


@pytest.mark.slow
def test_pymc_honours_replaced_priors_too():
    data = fpa.simulate(positions=[0, 1, 2, 9, 10, 11], forks=[1], numeric=True)[0]
    priors = {"jump_rate": one_of("Beta", [8, 2], 8), "drift": one_of("Normal", 1, 0.3)}
    quick = fpa.fit(data, priors=priors, draws=2000, prior=True)
    nuts = fpa.fit(data, priors=priors, sampler="nuts", chains=2, draws=3000)
    for name, error in {"outcome_mean": 0.02, "jump_rate": 0.02, "drift": 0.04}.items():
        for measure in (np.mean, np.std):
            ours, theirs = (measure(f["posterior"][name].values, (0, 1)) for f in (quick, nuts))
            np.testing.assert_allclose(ours, theirs, atol=error)
    np.testing.assert_allclose(quick["prior"]["jump_rate"].mean(DRAWS), [0.5, 0.2], atol=0.01)
    # A drift of 1 raises the mean by one standard deviation from end to end; the default's is 0.
    means = quick["prior_predictive"]["sample_mean"].mean(DRAWS)
    assert np.ptp(means.values) > 0.2 * data["rollout_value"].std()


def test_a_number_fixes_a_hyperparameter_and_the_defaults_change_nothing():
    data = scores(np.repeat([0, 1000.0], 10), lambda rng, mean: rng.normal(mean, 1))
    fixed = {"step_scale": lambda *_: [1, 1e-9], "jump_rate": lambda *_: 0, "drift": lambda *_: 0}
    drawn = fpa.fit(data, fpa.Numeric(fixed), draws=20)["posterior"]
    assert (drawn["step_scale"] == [1, 1e-9]).all()
    assert abs(drawn["outcome_mean"].diff("position")).max() < 1
    plain, same = (fpa.fit(data, fpa.Numeric(p), draws=5) for p in ({}, fpa.Numeric.default_priors))
    assert plain["posterior"].equals(same["posterior"])


@pytest.mark.slow
def test_a_file_gives_replaced_priors_to_the_command_line(run_fpa, tmp_path):
    fpa.save(fpa.simulate(positions=4, numeric=True)[0], tmp_path / "scores.nc")
    (tmp_path / "steady.py").write_text(
        "import fpa_bayes as fpa\n"
        "build = fpa.Numeric({'drift': lambda *_: 3, 'step_scale': lambda *_: 0}).build\n"
    )
    run_fpa("fit", "scores.nc", "--model", "steady.py", "--draws", 10, "--tune", 10)
    assert (fpa.load_fit("results/fit.nc")["posterior"]["drift"] == 3).all()


@pytest.mark.slow
def test_priors_that_depend_on_each_other_go_to_pymc():
    data = fpa.simulate(positions=4, numeric=True)[0]
    priors = {"jump_rate": one_of("Dirichlet", [5, 5])}
    fit = fpa.fit(data, fpa.Numeric(priors), chains=1, draws=20, tune=20)
    np.testing.assert_allclose(fit["posterior"]["jump_rate"].sum("kind"), 1)


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({"step_tilt": lambda name, dims: 1}, "no prior 'step_tilt'; there are step_scale"),
        ({"drift": 2}, "must be a function"),
        ({"jump_rate": one_of("HalfNormal", 1)}, "must stay between 0 and 1"),
        ({"step_scale": lambda name, dims: pm.HalfNormal(name)}, "must have the dims"),
        ({"step_scale": lambda name, dims: [1, 2, 3]}, "must have the dims"),
    ],
)
def test_a_bad_prior_is_named(priors, message):
    with pytest.raises(fpa.FpaError, match=message):
        fpa.fit(fpa.simulate(positions=4, numeric=True)[0], fpa.Numeric(priors))
