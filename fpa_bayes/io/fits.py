"""Fits in netCDF files."""

from pathlib import Path

import xarray as xr

from fpa_bayes.errors import FpaError
from fpa_bayes.io.files import atomic_path
from fpa_bayes.io.loading import naming
from fpa_bayes.io.netcdf import read_tree


def save_fit(fit: xr.DataTree, path: str | Path) -> None:
    """Write a fit to netCDF, completely or not at all, and never over a file of rollouts."""
    refuse_to_replace_rollouts(Path(path))
    with atomic_path(path) as scratch:
        fit.to_netcdf(scratch, engine="h5netcdf")


def refuse_to_replace_rollouts(path: Path) -> None:
    if path.exists() and path.stat().st_size:
        try:
            load_fit(path)
        except FpaError:
            raise FpaError(
                f"{path} exists and is not a fit; it may hold rollouts, so write elsewhere"
            ) from None


def load_fit(path: str | Path) -> xr.DataTree:
    """Read a fit that `save_fit` or `fpa fit` wrote."""
    with naming(Path(path)):
        tree = read_tree(Path(path))
        if not any("outcome_prob" in node for node in tree.subtree):
            raise FpaError("this is not a fit; open rollouts with fpa.load")
    return tree
