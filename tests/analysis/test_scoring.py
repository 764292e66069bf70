import pandas as pd
import pytest

import fpa_bayes as fpa


def test_score_is_the_stated_arithmetic():
    data, truth = fpa.simulate(positions=60, samples=20)
    fit = fpa.fit(data)
    draws = fit["posterior"]["outcome_prob"].stack(sample=["chain", "draw"])
    low, high = draws.quantile([0.1, 0.9], "sample").values
    undecided = ((truth > 0.05) & (truth < 0.95)).values
    expected = {
        "tvd": abs(draws.mean("sample") - truth).sum("outcome").mean() / 2,
        "draws_tvd": (abs(draws - truth).sum("outcome").mean("position") / 2).median(),
        "coverage": ((low <= truth.values) & (truth.values <= high))[undecided].mean(),
        "width": (high - low)[undecided].mean(),
    }
    scored = fpa.score(fit, truth, level=0.8)
    pd.testing.assert_series_equal(
        scored[list(expected)], pd.Series(expected).astype(float), atol=1e-5
    )
    assert scored["draws_tvd"] > scored["tvd"]


@pytest.mark.slow
def test_a_noisy_reference_is_allowed_for():
    data, truth = fpa.simulate(positions=600, samples=110, design="per-branch")
    seen, rest = fpa.split(data, 10)
    fit = fpa.fit(seen, "raw", draws=100)
    noisy, exact = fpa.score(fit, rest), fpa.score(fit, truth)
    assert noisy["rmse"] == pytest.approx(exact["rmse"], rel=0.04)
    assert noisy["coverage"] == pytest.approx(exact["coverage"], abs=0.03)
    with pytest.raises(fpa.FpaError, match="covers none"):
        fpa.score(fit, fpa.left_out(data, data))
