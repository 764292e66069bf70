"""A plain array of counts, (position, outcome), as a tidy table."""

from collections.abc import Sequence
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from fpa_bayes.data.limits import check_limit, check_shape
from fpa_bayes.errors import FpaError
from fpa_bayes.io.tables.cells import as_text


def open_npy(path: Path) -> np.ndarray:
    """The array, mapped and not read, so that its shape can be checked first."""
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except (ValueError, OverflowError, SyntaxError, TokenError) as error:
        raise FpaError(f"it is cut off, or not a .npy file of plain numbers ({error})") from None


def counts_table(source: Any, outcomes: Sequence[Any]) -> pd.DataFrame:
    """The rows of the table keep the numbers of the array's rows."""
    positions = None
    if isinstance(source, xr.DataArray) and set(source.dims) == {"position", "outcome"}:
        source = source.transpose("position", "outcome")
        positions, outcomes = source["position"].values, outcomes or list(source["outcome"].values)
    counts = _checked(source)
    labels = [as_text(label) for label in outcomes or range(counts.shape[1])]
    if not len(labels) == len(set(labels)) == counts.shape[1]:
        raise FpaError(f"outcomes must give each of the {counts.shape[1]} columns its own label")
    listed = counts != 0
    # Rows of count 0 keep the positions and outcomes that have no rollouts.
    listed[0] = listed[:, 0] = True
    check_limit("lines or rows", int(listed.sum()))
    row, column = np.nonzero(listed)
    table = {
        "position": row if positions is None else positions[row],
        "outcome": pd.Categorical.from_codes(column, pd.Index(labels, object), ordered=True),
        "count": counts[row, column].astype(float),
    }
    return pd.DataFrame(table, index=row)


def _checked(source: Any) -> np.ndarray:
    try:
        counts = np.ma.filled(source, 0)
    except ValueError:
        raise FpaError("the rows of the array of counts differ in length") from None
    if counts.ndim != 2 or counts.dtype.kind not in "iuf":
        raise FpaError(
            "expected a path, a DataFrame or an array of counts (position, outcome), but got "
            f"{type(source).__name__} of shape {counts.shape} and type {counts.dtype}"
        )
    if not counts.size:
        raise FpaError("there are no rollouts at all")
    check_shape(len(counts), 1, counts.shape[1])
    return counts
