"""The correction of a scorer's errors. `benchmarks/judges.py` measures its coverage."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.special import expit, logit
from scipy.stats import beta, norm

import fpa_bayes as fpa
from fpa_bayes.analysis.misreading import true_counts
from tests.models.misreading import chosen, judged, loaded, two_way, with_checked

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*convergence")]
QUICK = {"chains": 2, "draws": 150}
DRAWS = ("chain", "draw")
JUDGE = two_way(0.3, 0.05)


def draws_of(fit, name="outcome_prob", outcome="hack"):
    values = fit["posterior"][name].sel(outcome=outcome).to_numpy()
    return values.reshape(-1, *values.shape[2:])


def fixed(**values):
    return {name: lambda *_, value=value: value for name, value in values.items()}


def rows_of(**counts):
    """From arguments such as hack_honest=3, for three hacks that were read as honest."""
    pairs = [name.split("_") for name, count in counts.items() for _ in range(count)]
    return pd.DataFrame(pairs, columns=["truth", "outcome"]).assign(position=0)


def test_one_position_matches_the_posterior_on_a_grid():
    checked = rows_of(hack_hack=4, hack_honest=3, honest_hack=1, honest_honest=4)
    data = loaded(pd.concat([checked, rows_of(hack_hack=20, honest_honest=18)]))
    priors = fixed(end_concentration=1.5, usual_error=0.2, outcome_error_spread=1.0)
    fit = fpa.fit(data, checked=checked, priors=priors, draws=1000)

    odds = np.linspace(-5, 5, 101) + logit(0.2)
    p, miss, invent = np.meshgrid(np.arange(0.005, 1, 0.01), expit(odds), expit(odds))
    read = p * (1 - miss) + (1 - p) * invent
    weight = beta.pdf(p, 1.5, 1.5) * read**20 * (1 - read) ** 18
    weight *= norm.pdf(logit(miss) - logit(0.2)) * norm.pdf(logit(invent) - logit(0.2))
    weight *= p**7 * (1 - p) ** 5 * miss**3 * (1 - miss) ** 4 * invent * (1 - invent) ** 4
    drawn = draws_of(fit), draws_of(fit, "error_rate"), draws_of(fit, "error_rate", "honest")
    for exact, sampled in zip((p, miss, invent), drawn, strict=True):
        mean = np.average(exact, weights=weight)
        assert sampled.mean() == pytest.approx(mean, abs=0.01)
        assert sampled.std() == pytest.approx(
            np.average((exact - mean) ** 2, weights=weight) ** 0.5, abs=0.01
        )


def assert_alike(fits, name, within):
    quick, other = (fit["posterior"][name] for fit in fits)
    for measure in (xr.DataArray.mean, xr.DataArray.std):
        assert abs(measure(quick, DRAWS) - measure(other, DRAWS)).max() < within


def test_pymc_draws_the_same_rates_with_branches_and_three_labels():
    import pymc as pm

    data = fpa.simulate(positions=3, outcomes=3, forks=[0], samples=20, seed=5)[0]
    checked = pd.DataFrame({k: data[f"rollout_{k}"].values for k in ("position", "outcome")})[:36]
    checked["truth"] = checked["outcome"].mask(checked.index < 9, "A")
    model = fpa.to_pymc(data.assign_attrs(base_answer="B"), checked=checked)
    trace = pm.sample(500, tune=150, chains=1, model=model, random_seed=0, progressbar=False)
    fits = fpa.fit(data.assign_attrs(base_answer="B"), checked=checked), fpa.as_fit(trace)
    for name in ("outcome_prob", "error_rate", "confusion"):
        assert_alike(fits, name, 0.035)
    assert_alike(fits, "base_outcome_prob", 0.1)
    assert fits[1]["as_read"]["outcome_prob"].sizes["position"] == 3


@pytest.mark.parametrize("by", [(), ("position", "outcome")])
@pytest.mark.parametrize("number", [170, 900])
def test_a_judge_that_misses_is_undone(by, number):
    rng, truth = np.random.default_rng(0), np.repeat([0.3, 0.9], 15)
    rollouts = judged(truth, JUDGE, rng, samples=100)
    fit = fpa.fit(loaded(rollouts), checked=chosen(rollouts, number, rng, by), **QUICK)
    assert np.abs(draws_of(fit).mean(0) - truth).mean() < 0.07
    assert draws_of(fit, "confusion").mean(0)[1] == pytest.approx(0.3, abs=0.08)
    assert fit["as_read"]["outcome_prob"][..., 15:, 0].mean() == pytest.approx(0.635, abs=0.04)
    assert fit["diagnostics"]["verdict"].sel(check="predictive fit") == "pass"


def misread_ending(rng):
    rollouts = judged(np.full(30, 0.9), two_way(np.repeat([0.3, 1], [26, 4]), 0.0), rng)
    return rollouts, loaded(rollouts).assign_attrs(base_answer="honest")


@pytest.mark.parametrize("check", ["late rollouts", "base path", "neither"])
def test_an_ending_that_is_all_misread_makes_no_fork(check):
    rollouts, data = misread_ending(rng := np.random.default_rng(1))
    assert len(fpa.forks(fpa.fit(data, **QUICK)))
    checked = chosen(rollouts if check == "late rollouts" else rollouts[:520], 150, rng)
    if check == "base path":
        base = pd.DataFrame({"position": ["base"], "outcome": "honest", "truth": "hack"})
        checked = pd.concat([checked, base])
    fit = fpa.fit(data, checked=checked, **QUICK)
    assert fpa.forks(fit).empty
    assert fpa.importance(fit, "hack").query("effect < 0")["probability"].max() < 0.6
    assert fpa.settled(fit).outcome == "hack"
    verdicts = fpa.diagnostics(fit).set_index("name")["verdict"]
    assert verdicts.get("base path unchecked") == (None if check == "base path" else "warn")
    if check != "neither":
        errors, wrong = fpa.scorer_errors(fit)["mean"], rollouts["truth"] != rollouts["outcome"]
        known = wrong.mean(), wrong[rollouts["truth"] == "hack"].mean()
        assert errors[:2].tolist() == pytest.approx(known, abs=0.05)


def test_pymc_counts_a_misread_ending_among_the_errors():
    rollouts, data = misread_ending(rng := np.random.default_rng(1))
    model = fpa.to_pymc(data, checked=chosen(rollouts, 150, rng))
    curve, rates = model["outcome_prob"], model["error_rate"].owner.inputs[0]
    given = {each: np.full((30, 2), v, each.dtype) for each, v in ((curve, 0.5), (rates, 0.1))}
    for is_misread, missed in (0, 0.1), (1, (26 * 0.1 + 4) / 30):
        found = model["confusion"].eval(
            given | {model["end_misread"]: is_misread}, mode="FAST_COMPILE"
        )
        assert found[0, 1] == pytest.approx(missed, abs=1e-4)


def test_a_scorer_that_never_gives_the_behaviour_leaves_it_to_the_checks():
    rollouts = judged(np.repeat([0.3, 0.9], 4), two_way(1, 0), rng := np.random.default_rng(0), 200)
    checked = chosen(rollouts, 200, rng, ["position"])
    with pytest.warns(fpa.FpaWarning, match="new outcome"):
        fit = fpa.fit(loaded(rollouts), checked=checked, **QUICK)
    assert fpa.scorer_errors(fit)["mean"][1] > 0.97
    found = (checked.query("position < 100")["truth"] == "hack").mean()
    assert draws_of(fit)[:, 0].mean() == pytest.approx(found, abs=0.08)


def test_an_ending_that_checks_confirm_keeps_its_fork():
    rollouts = judged(
        np.repeat([0.9, 0], [26, 4]), two_way(0.3, 0), rng := np.random.default_rng(1)
    )
    fit = fpa.fit(loaded(rollouts), checked=chosen(rollouts, 150, rng), **QUICK)
    assert fpa.forks(fit)["position"].tolist() == [625]


@pytest.mark.parametrize("read", ["A", "B"])
def test_the_last_token_leads_to_the_base_path_s_true_outcome(read):
    data = fpa.simulate(np.tile([0.97, 0.03], (12, 1)), samples=40)[0]
    data = data.assign_attrs(base_answer=read, base_finish_reason="stop")
    base = pd.DataFrame({"position": ["base"], "outcome": read, "truth": "A"})
    fit = fpa.fit(data, checked=base, **QUICK)
    assert draws_of(fit, "end_prob", "A").min() > 0.99
    assert fpa.forks(fit).empty


def test_questions_share_their_rates_draw_by_draw_and_conditions_may_differ():
    rng, misses = np.random.default_rng(2), {"plain": 0.05, "hint": 0.4}
    rollouts = pd.concat(
        judged(np.full(4, 0.7), two_way(miss, 0.02), rng, 150).assign(question=f"q{k}", condition=c)
        for k in range(4)
        for c, miss in misses.items()
    )
    checked = chosen(rollouts.query("question != 'q3'"), 600, rng, ["outcome"])
    fits = fpa.fit(loaded(rollouts), checked=checked, **QUICK)
    for condition in misses:
        assert draws_of(fits[f"q3@{condition}"]).mean() == pytest.approx(0.7, abs=0.09)
    first, second = (draws_of(fits[f"q{k}@hint"]).mean(1) for k in (0, 3))
    assert np.corrcoef(first, second)[0, 1] > 0.15
    assert fits["q0@hint/posterior/usual_error"].equals(fits["q3@plain/posterior/usual_error"])
    again = fpa.fit(loaded(rollouts), checked=checked, jobs=2, **QUICK)
    assert np.array_equal(draws_of(again["q3@hint"]), draws_of(fits["q3@hint"]))


def test_a_truth_that_was_never_read_is_an_outcome_and_unchecked_unknowns_stay():
    rollouts = rows_of(hack_honest=100, honest_honest=100, Other_Other=50)
    checked = chosen(rollouts[:200], 100, np.random.default_rng(0))
    fit = fpa.fit(with_checked(loaded(rollouts), checked), **QUICK)
    assert draws_of(fit).mean() == pytest.approx(0.4, abs=0.07)
    assert draws_of(fit, outcome="Other").mean() == pytest.approx(0.2, abs=0.02)
    assert not draws_of(fit, "error_rate", "Other").any()


def test_unknown_outcomes_that_were_checked_get_their_truths():
    rollouts = rows_of(hack_hack=50, honest_honest=100, hack_Other=50)
    checked = chosen(rollouts, 90, np.random.default_rng(0), ["outcome"])
    fit = fpa.fit(loaded(rollouts), checked=checked, **QUICK)
    assert draws_of(fit).mean() == pytest.approx(0.5, abs=0.04)
    counts = true_counts(fit, np.array([0]), np.array([[10, 0, 10]]), np.random.default_rng(0))
    # Some of the ten may truly have no outcome. A chain 25 times as long gives 18.1.
    assert counts.mean(0)[0, 0] == pytest.approx(18.1, abs=0.5)


def test_squeezed_and_noisy_scores_are_undone():
    rng, mean = np.random.default_rng(3), np.repeat([3.0, 7.0], 15)
    truth = rng.normal(np.repeat(mean, 20), 1.5)
    rollouts = pd.DataFrame({"position": np.arange(600) // 20 * 25, "truth": truth})
    rollouts["outcome"] = rng.normal(4 + 0.5 * truth, 1)
    data, checked = loaded(rollouts, numeric=True), chosen(rollouts, 150, rng)
    fit = fpa.fit(data, checked=checked, posterior_predictive=True)
    drawn = fit["posterior"]["outcome_mean"].mean(("chain", "draw")).values
    assert np.abs(drawn - mean).mean() < 0.35
    assert fit["posterior"]["score_slope"].mean() == pytest.approx(2, abs=0.35)
    assert fit["posterior_predictive"]["sample_mean"].mean() == pytest.approx(6.5, abs=0.15)
    assert fit["diagnostics"]["verdict"].sel(check="predictive fit") == "pass"


def test_nuts_corrects_scores_as_the_quick_sampler_does():
    data = fpa.simulate(positions=4, forks=[1], jump=0.6, samples=40, numeric=True)[0]
    read, rng = data["rollout_value"].values[:40], np.random.default_rng(0)
    checked = pd.DataFrame({"position": data["rollout_position"][:40], "outcome": read})
    checked["truth"] = rng.normal(1 + 0.7 * read, 0.3)
    nuts = fpa.fit(data, checked=checked, sampler="nuts", chains=1, tune=200, draws=400)
    for name in ("outcome_mean", "branch_mean", "score_bias", "score_slope"):
        assert_alike((fpa.fit(data, checked=checked), nuts), name, 0.06)


def test_a_corrected_fit_has_arviz_s_groups_and_is_saved(tmp_path):
    rollouts = judged(np.full(5, 0.9), JUDGE, rng := np.random.default_rng(0), 60)
    groups = dict.fromkeys(("log_likelihood", "posterior_predictive"), True)
    fit = fpa.fit(loaded(rollouts), checked=chosen(rollouts, 90, rng), **QUICK, **groups)
    replicated = fit["posterior_predictive"]["counts"].sel(outcome="hack").mean() / 60
    assert replicated == pytest.approx((rollouts["outcome"] == "hack").mean(), abs=0.02)
    fpa.save_fit(fit, tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(
        fpa.importance(fpa.load_fit(tmp_path / "fit.nc")), fpa.importance(fit)
    )


@pytest.mark.parametrize(
    "call",
    [
        *(lambda data, name=name: fpa.fit(data, name) for name in ("raw", "pooled", "segments")),
        lambda data: fpa.fit(data, lambda own: fpa.Raw().build(own)),
        lambda data: fpa.fit(xr.DataTree.from_dict({"a": data, "b": data}), fpa.Population()),
        lambda data: fpa.fit(xr.DataTree.from_dict({"a": data, "b": data}), sampler="nuts"),
        lambda data: fpa.Branching().build(data),
        fpa.compare,
    ],
)
def test_what_cannot_use_the_checks_says_so(call):
    rollouts = rows_of(hack_hack=5, hack_honest=5)
    with pytest.raises(fpa.FpaError, match="check"):
        call(with_checked(loaded(rollouts), rollouts))
