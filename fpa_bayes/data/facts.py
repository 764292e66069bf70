"""Facts about a question, such as its subject, and about its positions, such as a tag."""

import json
from collections.abc import Mapping
from typing import Any

import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from fpa_bayes.data.building import storable

_PREFIX = "fact_"


def question_facts(data: xr.Dataset) -> dict[str, Any]:
    return json.loads(data.attrs.get("facts", "{}"))


def position_facts(data: xr.Dataset) -> pd.DataFrame:
    """A row for each position and a column for each fact, missing where it is not known."""
    names = [name for name in map(str, data.data_vars) if name.startswith(_PREFIX)]
    columns = {name.removeprefix(_PREFIX): data[name].to_numpy() for name in names}
    return pd.DataFrame(columns, data.get_index("position")).replace("", None)


def with_facts(
    data: xr.Dataset,
    question: Mapping[str, Any] | None = None,
    positions: Mapping[str, ArrayLike] | None = None,
) -> xr.Dataset:
    """`data` with more facts. Each of `positions` has a number or text for every position."""
    for name, values in (positions or {}).items():
        column = pd.Series(values).infer_objects()
        if column.dtype.kind not in "iuf":
            # netCDF has no missing text.
            column = column.astype(object).map(lambda v: "" if pd.isna(v) else storable(str(v)))
        stored = column.to_numpy(float if column.dtype.kind in "iuf" else object)
        data = data.assign({_PREFIX + storable(name).replace("/", "_"): ("position", stored)})
    if question:
        data = data.assign_attrs(facts=json.dumps(question_facts(data) | dict(question)))
    return data
