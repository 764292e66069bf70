"""The base path's text, whatever its positions count."""

import numpy as np
import xarray as xr

from fpa_bayes.data.schema import base_slots
from fpa_bayes.data.turns import actions
from fpa_bayes.data.units import Unit

END_OF_REASONING = "</think>"
# The finish reason of a base path that was sought and not found.
ABSENT = "absent"


def has_base_path(data: xr.Dataset) -> bool:
    """A question for which no response was found has only its start, where its rate is measured."""
    return data.attrs.get("base_finish_reason") != ABSENT


def unit_of(data: xr.Dataset) -> Unit:
    return Unit(data.attrs["position_unit"])


def response_length(data: xr.Dataset) -> int:
    """In the unit of positions. If it is not known, the response ends with the last position."""
    known = max(len(_units(data) or ()), int(data.attrs.get("base_length", 0)))
    return max(known, int(data["position"].values[-1]) + 1)


def token_positions(data: xr.Dataset) -> np.ndarray:
    """About how many tokens precede each position: whole numbers that increase."""
    positions = data["position"].to_numpy().astype(np.int64)
    gaps = (np.diff(positions, prepend=0) * unit_of(data).tokens).astype(np.int64)
    return np.append(gaps[0], np.maximum(gaps[1:], 1)).cumsum()


def text_between(data: xr.Dataset, start: int, stop: int) -> str:
    """The text from position `start` up to, and without, `stop`, as far as it is known."""
    if (units := _units(data)) is not None:
        return unit_of(data).joint.join(units[start:stop])
    return "".join(_base_texts(data)[slice(*np.searchsorted(data["position"], [start, stop]))])


def pieces(data: xr.Dataset) -> list[str]:
    """The text from each position to the next. An ellipsis stands for tokens that are not known."""
    starts, units = data["position"].values.tolist(), _units(data)
    spans = list(zip(starts, [*starts[1:], response_length(data)], strict=True))
    if units is not None:
        return [unit_of(data).joint.join(units[start:stop]) for start, stop in spans]
    return [
        f"{text} … " if text and stop - start > 1 else text
        for text, (start, stop) in zip(_base_texts(data), spans, strict=True)
    ]


def _units(data: xr.Dataset) -> str | list[str] | None:
    if "base_turn" in data:
        return list(actions(tuple(data["base_turn"].values)))
    if unit_of(data).is_character:
        return data.attrs.get("base_response")
    return data["base_token"].values.tolist() if "base_token" in data else None


def _base_texts(data: xr.Dataset) -> list[str]:
    return data["branch_token"].values[np.arange(data.sizes["position"]), base_slots(data)].tolist()
