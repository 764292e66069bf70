"""Fits in netCDF files."""

from collections.abc import Callable
from pathlib import Path

import xarray as xr

from fpa_bayes.errors import FpaError
from fpa_bayes.io.files import atomic_path, require_replaceable
from fpa_bayes.io.loading import naming
from fpa_bayes.io.netcdf import read_tree, with_packed_texts, with_unpacked_texts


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
        _with_data(fit, with_packed_texts).to_netcdf(scratch, engine="h5netcdf")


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
        return _with_data(tree, with_unpacked_texts)


def _with_data(fit: xr.DataTree, change: Callable[[xr.Dataset], xr.Dataset]) -> xr.DataTree:
    fit = fit.copy()
    for node in fit.subtree:
        if node.name == "constant_data" and "turn" in node.dims:
            node.dataset = change(node.to_dataset(inherit=False))
    return fit
