import numpy as np
import pytest
import xarray as xr

import fpa_bayes as fpa


@pytest.mark.parametrize("design", ["mixture", "per-branch"])
def test_many_rollouts_approach_the_truth(design):
    given = [[0.2, 0.8, 0], [0.5, 0.3, 0.2], [0, 0, 1], [0, 0, 1]]
    data, truth = fpa.simulate(given, positions=[0, 1, 5, 6], samples=20_000, design=design)
    np.testing.assert_allclose(truth, given)
    np.testing.assert_allclose(fpa.outcome_curve(data), given, atol=0.015)


def test_a_base_branch_leads_to_the_next_position():
    data, truth = fpa.simulate(
        positions=6, forks=[2], jump=0.3, samples=20_000, design="per-branch"
    )
    np.testing.assert_allclose(data["counts"][:-1, 0] / 20_000, truth[1:], atol=0.015)
    np.testing.assert_allclose(abs(truth.diff("position")).sum("outcome") / 2, [0, 0, 0.3, 0, 0])


def test_no_base_token_is_impossible():
    data, _ = fpa.simulate([[1, 0], [0.98, 0.02], [0, 1]], design="per-branch")
    assert (data["branch_prob"][:, 0] > 0).all() and data["counts"][:, 0].any("outcome").all()


def test_the_seed_decides():
    xr.testing.assert_identical(fpa.simulate(seed=3)[0], fpa.simulate(seed=3)[0])
    assert not fpa.simulate(seed=3)[1].equals(fpa.simulate(seed=4)[1])


@pytest.mark.parametrize(
    "wrong", [{"curve": [[0.5, 0.2]]}, {"forks": [99]}, {"design": "even"}, {"positions": [3, 1]}]
)
def test_wrong_arguments_are_refused(wrong):
    with pytest.raises(fpa.FpaError):
        fpa.simulate(**wrong)
