import gzip
import json

import numpy as np
import pandas as pd
import pytest

import fpa_bayes as fpa
from fpa_bayes.data.building import build_dataset


def small(design):
    """Position 0 has a base branch (A A A B), an alternative (B B) and a forced one (A)."""
    branches = pd.DataFrame(
        {
            "position": [0, 0, 0, 1],
            "prob": [0.6, 0.2, 0.01, 1.0],
            "is_base": [True, False, False, True],
            "is_forced": [False, False, True, False],
        }
    )
    rollouts = pd.DataFrame(
        {
            "branch": [0, 0, 0, 0, 1, 1, 2],
            "outcome": list("AAABBBA"),
            "logprob": np.log([1, 1, 1, 3, 5, 1, 9]) - 2000,
        }
    )
    return build_dataset(branches, rollouts, design=design)


def test_branches_are_weighted_by_their_renormalised_probabilities():
    data = small("per-branch")
    np.testing.assert_allclose(fpa.outcome_curve(data), [[0.5625, 0.4375], [np.nan, np.nan]])
    assert fpa.outcome_variance(data)[0, 0] == pytest.approx(0.75**2 * 0.75 * 0.25 / 4)
    assert fpa.outcome_variance(data, ddof=1)[0, 0] == pytest.approx(0.75**2 * 0.75 * 0.25 / 3)
    effective = 1 / (0.75**2 / 4 + 0.25**2 / 2)
    np.testing.assert_allclose(
        fpa.position_counts(data), [[0.5625 * effective, 0.4375 * effective], [0, 0]]
    )


def test_a_mixture_is_summed_without_its_forced_branch():
    data = small("mixture")
    np.testing.assert_allclose(fpa.outcome_curve(data)[0], [0.5, 0.5])
    assert fpa.outcome_variance(data)[0, 0] == pytest.approx(0.25 / 6)
    assert fpa.position_counts(data)[0].values.tolist() == [3, 3]


def test_weighting_by_log_probability_survives_very_unlikely_rollouts():
    curve = fpa.outcome_curve(small("per-branch"), weight_by_logprob=True)
    np.testing.assert_allclose(curve[0], [0.375, 0.625])
    with pytest.raises(fpa.FpaError, match="log-probability"):
        fpa.outcome_curve(fpa.simulate()[0], weight_by_logprob=True)


@pytest.mark.parametrize("design", ["mixture", "per-branch"])
def test_the_variance_is_that_of_the_errors(design):
    data, truth = fpa.simulate(positions=1500, samples=10, design=design)
    squared = ((fpa.outcome_curve(data) - truth) ** 2).mean()
    assert squared / fpa.outcome_variance(data, ddof=1).mean() == pytest.approx(1, abs=0.08)


@pytest.mark.slow
def test_it_matches_the_authors_curve_in_every_store(shared):
    paths = sorted((shared / "data/forking-fast").glob("*/*.json.gz"))
    assert len(paths) == 102
    for path in paths:
        theirs = json.loads(gzip.decompress(path.read_bytes()))["o_t_full"]
        np.testing.assert_allclose(fpa.outcome_curve(fpa.load(path)), theirs, atol=1e-5, rtol=0)
