"""The user's edits of a base path, and which rollouts test each."""

import json
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from fpa_bayes.data.schema import branch_weights, is_mixture
from fpa_bayes.data.weights import rollout_weights


class Side(NamedTuple):
    """What an edit compares: a forced branch or, without a `slot`, the curve's own rollouts."""

    position: int
    slot: int | None

    def worth(self, data: xr.Dataset) -> np.ndarray:
        """(position, branch): what one rollout counts for on this side."""
        rollouts = data["counts"].to_numpy().sum(-1)
        if self.slot is None:
            worth = rollout_weights(rollouts, branch_weights(data), is_mixture(data))
        else:
            worth = np.arange(rollouts.shape[1]) == self.slot
        return worth * (data["position"].to_numpy() == self.position)[:, None] * (rollouts > 0)


def sides_of(edit: Mapping[str, Any]) -> tuple[Side, Side]:
    """The edited side, and the untouched one. Before format 3 they had one position."""
    at = edit.get("control_position")
    control = Side(edit["position"] if at is None else at, edit["control_branch"])
    return Side(edit["position"], edit["branch"]), control


def edits_of(data: xr.Dataset) -> list[dict[str, Any]]:
    return json.loads(data.attrs.get("interventions", "[]"))


def with_edits(data: xr.Dataset, edits: Iterable[Mapping[str, Any]]) -> xr.Dataset:
    """`data` with those of the edits that have rollouts on both sides."""
    tried = [edit for edit in edits if all(side.worth(data).any() for side in sides_of(edit))]
    attrs = {name: value for name, value in data.attrs.items() if name != "interventions"}
    attrs |= {"interventions": json.dumps(tried)} if tried else {}
    return data.drop_attrs(deep=False).assign_attrs(attrs)
