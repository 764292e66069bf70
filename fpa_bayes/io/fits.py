"""Fits in netCDF files."""

from pathlib import Path

import xarray as xr

from fpa_bayes.errors import FpaError
from fpa_bayes.io.files import atomic_path, require_replaceable
from fpa_bayes.io.loading import naming
from fpa_bayes.io.netcdf import read_tree


def save_fit(fit: xr.DataTree, path: str | Path) -> None:
    """Write a fit to a netCDF file, completely or not at all.

    Parameters
    ----------
    fit : DataTree
        A result of `fit`, for one question or many.
    path : str or Path
        An existing file is replaced only if it is a fit, so never a file of rollouts.

    Returns
    -------
    None

    Examples
    --------
    >>> fpa.save_fit(fpa.fit(fpa.simulate(positions=20)[0]), "fit.nc")
    """
    path = Path(path).expanduser()
    problem = "exists and is not a fit; it may hold rollouts, so write elsewhere"
    require_replaceable(path, lambda path: load_fit(path) is not None, problem)
    with atomic_path(path) as scratch:
        fit.to_netcdf(scratch, engine="h5netcdf")


def load_fit(path: str | Path) -> xr.DataTree:
    """Read a fit that `save_fit` or `fpa fit` wrote.

    Parameters
    ----------
    path : str or Path
        The netCDF file.

    Returns
    -------
    DataTree
        The fit, or the tree of fits, as it was saved.

    Examples
    --------
    >>> fpa.save_fit(fpa.fit(fpa.simulate(positions=20)[0]), "fit.nc")
    >>> fpa.forks(fpa.load_fit("fit.nc"))
    """
    path = Path(path).expanduser()
    with naming(path):
        tree = read_tree(path)
        if not any(node.name == "posterior" and "branch_prob" not in node for node in tree.subtree):
            raise FpaError("this is not a fit; open rollouts with fpa.load")
    return tree
