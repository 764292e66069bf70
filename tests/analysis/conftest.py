import warnings

import pytest

import fpa_bayes as fpa


@pytest.fixture(scope="session")
def quick():
    """`fpa.fit` with few draws, and without warnings about them."""

    def fit(data, *model, **options):
        with warnings.catch_warnings(action="ignore", category=fpa.FpaWarning):
            return fpa.fit(data, *model, **{"chains": 2, "draws": 120} | options)

    return fit
