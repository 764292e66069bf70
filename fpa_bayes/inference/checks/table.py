"""A fit's checks as a table."""

import pandas as pd
import xarray as xr

from fpa_bayes.inference.trees import for_each_question


@for_each_question
def diagnostics(fit: xr.DataTree) -> pd.DataFrame:
    """List the checks that `fit` ran on the model and on the rollouts.

    Parameters
    ----------
    fit : DataTree
        One fit, or a tree of them.

    Returns
    -------
    DataFrame
        A row for each check: `name`, `verdict` (pass, warn or fail), `figure` and `advice`.

    Examples
    --------
    >>> fpa.diagnostics(fpa.fit(fpa.simulate(positions=20)[0]))
    """
    table = fit["diagnostics"].to_dataset().to_dataframe().rename_axis("name").reset_index()
    return table[["name", "verdict", "figure", "advice"]]
