import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from scipy.stats import dirichlet_multinomial

import fpa_bayes as fpa
from fpa_bayes.data.building import build_tree

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::fpa_bayes.FpaWarning")]
QUICK = {"chains": 2, "draws": 150, "tune": 150}
CURVE = ("position", "outcome")


def flat(share, positions=6):
    return fpa.simulate(np.tile([share, 1 - share], (positions, 1)), samples=100)[0]


def level(data, name="level"):
    return pt.tile(pm.Dirichlet(name, np.ones(2)), (data.sizes["position"], 1))


def constant(data):
    with pm.Model(coords=fpa.coords(data)) as model:
        fpa.observe(data, pm.Deterministic("outcome_prob", level(data), dims=CURVE))
    return model


def share_of(fit):
    return fit["posterior"]["outcome_prob"][..., 0].mean().item()


def test_a_model_of_one_question_fits_each_of_a_tree():
    fits = fpa.fit(build_tree({"low": flat(0.2), "high": flat(0.8, 9)}), constant, **QUICK)
    assert [share_of(fits[name]) for name in fits] == pytest.approx([0.2, 0.8], abs=0.05)


def test_a_model_of_a_tree_keeps_every_question(tmp_path):
    def both(tree):
        low, high = (child.to_dataset() for child in tree.children.values())
        with constant(low) as model:
            fpa.observe(high, level(high, "other_level"), name="other_counts")
        return model

    fits = fpa.fit(build_tree({"low": flat(0.2), "high": flat(0.8, 9)}), both, **QUICK)
    fpa.save_fit(fits, tmp_path / "fits.nc")
    fits = fpa.load_fit(tmp_path / "fits.nc")
    assert "other_level" in fits["posterior"]
    shares = [share_of(each) for each in (fits, fits["low"], fits["high"])]
    assert shares == pytest.approx([0.2, 0.2, 0.8], abs=0.05)
    assert fpa.curve_table(fits)["question"].value_counts().to_dict() == {"low": 12, "high": 18}


def test_a_written_model_gives_its_own_groups_and_takes_sampler_settings(monkeypatch):
    data, asked, sample = flat(0.3), {}, pm.sample
    monkeypatch.setattr(pm, "sample", lambda *a, **k: asked.update(k) or sample(*a, **k))
    counts = fpa.position_counts(data).values.astype(int)
    with pm.Model(coords=fpa.coords(data)) as model:
        curve = pm.Deterministic("outcome_prob", level(data), dims=CURVE)
        pm.DirichletMultinomial("seen", 100, 4 * curve, observed=counts, dims=CURVE)
    groups = {"log_likelihood": True, "posterior_predictive": True, "prior": True}
    fit = fpa.fit(data, model, target_accept=0.7, **QUICK, **groups)
    assert (asked["tune"], asked["nuts"]) == (150, {"target_accept": 0.7})
    drawn = fit["posterior"]["level"].values[1, 5]
    expected = dirichlet_multinomial.logpmf(counts, 4 * drawn, 100)
    np.testing.assert_allclose(fit["log_likelihood"]["seen"][1, 5], expected)
    # Multinomial counts would have a spread of about 5.
    assert fit["posterior_predictive"]["seen"][..., 0].std() > 15
    assert fit["observed_data"]["seen"].dims == fit["prior_predictive"]["seen"].dims[2:]
    with pytest.raises(fpa.FpaError, match="has seen all the rollouts"):
        fpa.compare(data, [model])


def test_a_trace_of_your_own_is_read_like_a_fit(tmp_path):
    data = flat(0.3)
    trace = pm.sample(model=constant(data), cores=1, random_seed=0, progressbar=False, **QUICK)
    trace.to_netcdf(tmp_path / "trace.nc")
    table = fpa.curve_table(xr.open_datatree(tmp_path / "trace.nc").load())
    pd.testing.assert_frame_equal(table, fpa.curve_table(fpa.as_fit(trace, data)))
    assert table["token"][2] == " word1"
    assert table["mean"][0] == pytest.approx(share_of(trace))
    assert fpa.forks(trace).empty
    assert "convergence" in fpa.diagnostics(trace)["name"].values
    with pytest.raises(fpa.FpaError, match=r"use fpa.as_fit\(trace, data\)"):
        fpa.forks(trace.drop_nodes("constant_data"))


@pytest.mark.parametrize(
    ("build", "message"),
    [(lambda data: None, "must return a pm.Model"), (lambda data: pm.Model(), "needs a variable")],
)
def test_what_is_no_model_of_the_curve_is_named(build, message):
    with pytest.raises(fpa.FpaError, match=message):
        fpa.fit(flat(0.5), build)
