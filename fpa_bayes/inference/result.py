"""The DataTree that `fit` returns: putting it together, and reading it."""

import json
from importlib.metadata import version
from typing import Any

import numpy as np
import xarray as xr

from fpa_bayes.data.building import storable
from fpa_bayes.data.curve import counts_of
from fpa_bayes.data.rollouts import rank_within, rollouts_of
from fpa_bayes.data.schema import BRANCH_DIMS, FORMAT_VERSION, completed, is_mixture
from fpa_bayes.errors import FpaError, require_fraction
from fpa_bayes.models.sampling import CURVE_DIMS, DRAW_DIMS, Groups

_LIBRARIES = ("fpa-bayes", "numpy", "numba", "xarray", "pymc", "arviz")
_VERSIONS = json.dumps({library: version(library) for library in _LIBRARIES})
_EXAMPLES_A_BRANCH = 3
_EXAMPLE_CHARACTERS = 480
_MOST_EXAMPLES = 3000


def assemble(data: xr.Dataset, groups: Groups, attrs: dict[str, Any]) -> xr.DataTree:
    """A model's groups with their labels, beside all that later steps need of the data."""
    labelled = {name: _label(group, data) for name, group in (groups | _data_groups(data)).items()}
    root = xr.Dataset(attrs={"format_version": FORMAT_VERSION, "versions": _VERSIONS, **attrs})
    return xr.DataTree.from_dict({"/": root, **labelled})


def _label(group: xr.Dataset, data: xr.Dataset) -> xr.Dataset:
    bare = [dim for dim in group.dims if dim not in group.coords]
    coords = {dim: data[dim].variable for dim in bare if dim in data.coords}
    coords |= {
        dim: xr.Variable(dim, np.arange(group.sizes[dim])) for dim in DRAW_DIMS if dim in bare
    }
    return group.assign_coords(coords)


def _data_groups(data: xr.Dataset) -> Groups:
    counts = counts_of(data)
    counts = counts.astype(np.int64) if is_mixture(data) else counts
    constant = data.drop_dims("rollout", errors="ignore").drop_vars("counts")
    groups = {
        "observed_data": xr.Dataset({"counts": counts, "branch_counts": data["counts"]}),
        "constant_data": constant.drop_encoding(),
    }
    if "rollout_finish_reason" in data:
        rollouts = rollouts_of(data)
        cut_off = rollouts.take(rollouts.extras["finish_reason"] == "length")
        groups["constant_data"]["cut_off"] = (
            BRANCH_DIMS,
            cut_off.counts(data["counts"].shape).sum(-1),
        )
    if "rollout_text" in data:
        groups["examples"] = _examples(data)
    return groups


def _examples(data: xr.Dataset) -> xr.Dataset:
    """A few rollouts of each branch, of different outcomes where it has them."""
    rollouts = rollouts_of(data)
    _, branches, outcomes = data["counts"].shape
    branch = rollouts.row * branches + rollouts.slot
    order = np.argsort(rank_within(branch * outcomes + rollouts.outcome), kind="stable")
    rank = rank_within(branch[order])
    # Where there are too many, positions with a choice of token keep theirs.
    has_choice = (data["is_branch"].sum("branch") > 1).to_numpy()[rollouts.row[order]]
    wanted = np.lexsort((rank, ~has_choice))
    chosen = rollouts.take(
        np.sort(order[wanted[rank[wanted] < _EXAMPLES_A_BRANCH][:_MOST_EXAMPLES]])
    )
    columns = {
        "example_position": data["position"].to_numpy()[chosen.row],
        "example_branch": chosen.slot,
        "example_outcome": data["outcome"].to_numpy()[chosen.outcome].astype(str),
        "example_text": np.array([_shortened(text) for text in chosen.extras["text"]], str),
    }
    return xr.Dataset({name: ("example", values) for name, values in columns.items()})


def _shortened(text: str) -> str:
    half = _EXAMPLE_CHARACTERS // 2
    return storable(text if len(text) <= 2 * half else f"{text[:half]} […] {text[-half:]}")


def require_fit(fit: xr.DataTree) -> None:
    if not isinstance(fit, xr.DataTree) or "posterior" not in fit.children:
        raise FpaError("expected one question's result from fpa.fit")


def one_fit(fit: xr.DataTree) -> xr.DataTree:
    require_fit(fit)
    return fit


def fits_of(tree: xr.DataTree) -> dict[str | None, xr.DataTree]:
    """The fits in a tree by question, or a lone fit under None."""
    children = tree.children if isinstance(tree, xr.DataTree) else {}
    fits = {name: child for name, child in children.items() if "posterior" in child.children}
    return {name: one_fit(fit) for name, fit in (fits.items() or [(None, tree)])}


def data_of(fit: xr.DataTree) -> xr.Dataset:
    """The data that were fitted, without the table of single rollouts."""
    require_fit(fit)
    data = fit["constant_data"].to_dataset().assign(counts=fit["observed_data"]["branch_counts"])
    return data if data.attrs.get("format_version") == FORMAT_VERSION else completed(data)


def curve_draws(fit: xr.DataTree) -> np.ndarray:
    """Draws of the curve from all chains: (draw, position, outcome)."""
    require_fit(fit)
    draws = fit["posterior"]["outcome_prob"].transpose(*CURVE_DIMS).to_numpy()
    return draws.reshape(-1, *draws.shape[2:])


def level_of(fit: xr.DataTree, level: float | None) -> float:
    """The interval level asked for, or else the fit's own."""
    require_fit(fit)
    level = float(fit.attrs["level"] if level is None else level)
    require_fraction("level", level)
    return level


def interval(draws: np.ndarray, level: float) -> np.ndarray:
    """The equal-tailed interval along the first axis, as (2, ...)."""
    # NumPy's selection is twice as quick on rows that are contiguous and in order.
    ordered = np.array(np.moveaxis(draws, 0, -1), order="C")
    ordered.sort()
    return np.quantile(ordered, [(1 - level) / 2, (1 + level) / 2], axis=-1, overwrite_input=True)
