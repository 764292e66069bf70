"""The example that ships with the package."""

from importlib import resources
from typing import cast

import xarray as xr

from fpa_bayes.io.netcdf import read_netcdf


def example() -> xr.Dataset:
    """Real rollouts of SmolLM2-360M-Instruct on whether the Titanic or the Eiffel Tower came first.

    Returns
    -------
    Dataset
        Every branch of every token has the same number of rollouts, each with its text.

    Examples
    --------
    >>> data = fpa.datasets.example()
    """
    with resources.as_file(resources.files("fpa_bayes.datasets") / "example.nc") as path:
        return cast(xr.Dataset, read_netcdf(path))
