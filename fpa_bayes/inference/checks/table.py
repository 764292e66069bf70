"""The checks as a group of the fit, and as a table."""

import warnings
from dataclasses import asdict

import numpy as np
import pandas as pd
import xarray as xr

from fpa_bayes.errors import FpaWarning
from fpa_bayes.inference.checks.of_data import data_checks
from fpa_bayes.inference.checks.of_fit import fit_checks
from fpa_bayes.inference.result import require_fit
from fpa_bayes.models.sampling import Groups


def run_checks(data: xr.Dataset, groups: Groups, rng: np.random.Generator) -> xr.Dataset:
    """Every check that applies. A failed one is also raised as a warning, so that it is seen."""
    checks = [*fit_checks(data, groups, rng), *data_checks(data)]
    for check in checks:
        if check.verdict == "fail":
            warnings.warn(f"failed check, {check.name}: {check.advice}", FpaWarning, stacklevel=4)
    records = [asdict(check) for check in checks]
    columns = {name: ("check", [record[name] for record in records]) for name in records[0]}
    return xr.Dataset(columns, {"check": [check.name for check in checks]}).drop_vars("name")


def diagnostics(fit: xr.DataTree) -> pd.DataFrame:
    """List the checks that `fit` ran on the model and on the rollouts.

    Parameters
    ----------
    fit : DataTree
        A result of `fit`.

    Returns
    -------
    DataFrame
        A row for each check: `name`, `verdict` (pass, warn or fail), `figure` and `advice`.

    Examples
    --------
    >>> fpa.diagnostics(fpa.fit(fpa.simulate(positions=20)[0]))
    """
    require_fit(fit)
    table = fit["diagnostics"].to_dataset().to_dataframe().rename_axis("name").reset_index()
    return table[["name", "verdict", "figure", "advice"]]
