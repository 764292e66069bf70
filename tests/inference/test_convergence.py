import arviz as az
import numpy as np
import xarray as xr
from scipy.signal import lfilter

from fpa_bayes.inference.checks.convergence import rhat_and_ess


def test_it_agrees_with_arviz():
    noise = np.random.default_rng(0).standard_normal((4, 4, 501))
    draws = np.array(
        [lfilter([1], [1, -rho], each) for rho, each in zip([0, 0.5, 0.9, 0], noise, strict=True)]
    )
    draws[3, 0] *= 3
    labelled = xr.DataArray(draws, dims=("quantity", "chain", "draw"), name="x")
    rhat, ess = rhat_and_ess(draws)
    np.testing.assert_allclose(rhat, az.rhat(labelled), rtol=1e-3)
    np.testing.assert_allclose(ess, az.ess(labelled), rtol=0.03)
    assert rhat[3] > 1.05
