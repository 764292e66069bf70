import warnings

import numpy as np
import pytest
import xarray as xr

import fpa_bayes as fpa
from fpa_bayes.inference.parallel import map_questions


def verdicts(data, model="branching", **options):
    return fpa.diagnostics(fpa.fit(data, model, **options)).set_index("name")


@pytest.fixture
def data():
    return fpa.simulate(positions=200, samples=20)[0]


@pytest.mark.slow
@pytest.mark.filterwarnings("error::fpa_bayes.FpaWarning")
@pytest.mark.parametrize("design", ["mixture", "per-branch"])
def test_sound_data_pass_everything(design):
    table = verdicts(fpa.simulate(positions=1500, design=design)[0])
    assert list(table.columns) == ["verdict", "figure", "advice"]
    assert set(table["verdict"]) == {"pass"}
    assert table.loc["overdispersion", "figure"] == pytest.approx(1, abs=0.1)


def test_too_smooth_a_curve_fails_the_predictive_check(data):
    with pytest.warns(fpa.FpaWarning, match="predictive fit"):
        fpa.fit(data, "pooled", penalty=1e9, bandwidth=1e4)


def test_tuning_at_the_edge_of_its_grid(data):
    check = verdicts(data, "pooled", bandwidth=[0.5, 1]).loc["tuning"]
    assert check["verdict"] == "warn"
    assert "bandwidth 1 " in check["advice"]


def test_chains_that_disagree_fail(data):
    posterior = fpa.fit(data)["posterior"].to_dataset()
    posterior["outcome_prob"][0] = 0.9 * posterior["outcome_prob"][0] + 0.1 / 3
    with pytest.warns(fpa.FpaWarning, match="failed check, convergence"):
        fpa.as_fit(xr.DataTree.from_dict({"posterior": posterior}), data)


def test_a_lone_chain_is_compared_with_itself(data):
    assert verdicts(data, chains=1).loc["convergence", "figure"] == pytest.approx(1, abs=0.05)


def test_compare_ranks_models_on_held_out_rollouts(data):
    table = fpa.compare(data, ["raw", "branching"])
    assert table.index.tolist() == ["branching", "raw"]
    assert table.loc["raw", "difference"] < -4 * table.loc["raw", "difference_se"] < 0
    truth = fpa.simulate(positions=200, samples=20)[1]
    best = (fpa.position_counts(data) * np.log(truth)).sum() / 4000
    assert table.loc["branching", "log_score"] == pytest.approx(best.item(), abs=0.01)


def test_a_check_that_fails_for_many_questions_is_told_once():
    sound = fpa.simulate(positions=30, samples=20)[0]
    zigzag = np.tile([[0.9, 0.1], [0.1, 0.9]], (15, 1))
    rough = {f"q{n}": fpa.simulate(zigzag, samples=20, seed=n)[0] for n in range(13)}
    tree = xr.DataTree.from_dict({"sound": sound, **rough})
    with pytest.warns(fpa.FpaWarning) as heard:
        fpa.fit(tree, fpa.Pooled(cost="l2", penalty=1e6, bandwidth=8), draws=20)
    [said] = [str(each.message) for each in heard if "predictive fit" in str(each.message)]
    others = ", ".join(list(rough)[1:11])
    assert said.startswith(f"q0 (and likewise {others} and 2 more): failed check, predictive fit")


def test_warnings_are_gathered_over_groups_of_questions():
    def work(name, _):
        warnings.warn(f"{len(name)} things failed: in {name}", fpa.FpaWarning, stacklevel=1)

    groups = {"first": dict.fromkeys(["a", "bb"]), "second": dict.fromkeys(["c"])}
    with pytest.warns(fpa.FpaWarning) as heard:
        map_questions(lambda _, group: map_questions(work, group, 1), groups, 1)
    assert [str(each.message) for each in heard] == [
        "a (and likewise bb, c): 1 things failed: in a"
    ]
