"""Functions of one fit that return a table, made to take a tree of fits too."""

from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, cast

import pandas as pd
import xarray as xr

from fpa_bayes.errors import FpaError
from fpa_bayes.inference.result import fits_of
from fpa_bayes.progress import track


def for_each_question[F: Callable[..., Any]](table_of: F) -> F:
    """Given a tree, call `table_of` for each fit. Other trees are matched to it by name."""

    @wraps(table_of)
    def stacked(fit: xr.DataTree, *arguments: Any, **options: Any) -> Any:
        fits, tables = fits_of(fit), {}
        if None in fits:
            return table_of(fits[None], *arguments, **options)
        for name, each in track(fits.items(), "Reading fits", len(fits)):
            try:
                own = {key: _part(value, str(name)) for key, value in options.items()}
                tables[name] = table_of(each, *(_part(a, str(name)) for a in arguments), **own)
            except FpaError as error:
                raise FpaError(f"{name}: {error}") from error
        return with_questions(tables)

    return cast(F, stacked)


def with_questions(tables: Mapping[Any, pd.DataFrame | pd.Series]) -> pd.DataFrame:
    """One table with `question` as its first column. A Series is a row."""
    frames = {
        name: table.to_frame().T if isinstance(table, pd.Series) else table
        for name, table in tables.items()
    }
    joined = pd.concat(frames, names=["question"])
    named = [name for name in joined.index.names if name]
    return joined.reset_index(named).reset_index(drop=True)


def _part(value: Any, name: str) -> Any:
    if not isinstance(value, xr.DataTree):
        return value
    if name not in value.children:
        raise FpaError("the other tree has no such question")
    child = value.children[name]
    return child if child.children else child.to_dataset()
