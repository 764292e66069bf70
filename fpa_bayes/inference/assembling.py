"""Putting together the DataTree that `fit` returns."""

import json
import warnings
from importlib.metadata import version
from typing import Any

import numpy as np
import xarray as xr

from fpa_bayes.data.actions import action_tallies, outlined
from fpa_bayes.data.building import storable
from fpa_bayes.data.curve import counts_of, kind_of
from fpa_bayes.data.rollouts import rank_within, rollouts_of, with_rollouts
from fpa_bayes.data.same_action import same_action
from fpa_bayes.data.schema import BRANCH_DIMS, FORMAT_VERSION, branch_weights, is_mixture
from fpa_bayes.errors import FpaError, FpaWarning
from fpa_bayes.inference.checks.of_data import data_checks
from fpa_bayes.inference.checks.of_fit import fit_checks
from fpa_bayes.models.base import Model
from fpa_bayes.models.sampling import CURVE_DIMS, DRAW_DIMS, Groups, Sampling

_LIBRARIES = ("fpa-bayes", "numpy", "numba", "xarray", "pymc", "arviz")
_CHECK_COLUMNS = ("verdict", "figure", "advice")
_VERSIONS = json.dumps({library: version(library) for library in _LIBRARIES})
# Of the rollouts whose text a fit keeps.
_A_BRANCH, _MOST, _ENDS = 3, 3000, (240, 240)
# Around the largest steps there are more and longer ones, to tell why the curve moves there.
_LARGEST_STEPS, _A_BRANCH_THERE, _MOST_THERE, _ENDS_THERE = 12, 40, 2000, (1200, 300)


def assemble(
    data: xr.Dataset, groups: Groups, source: Model | None, sampling: Sampling, **attrs: Any
) -> xr.DataTree:
    """A model's groups with their labels and checks, beside all that is read from a fit."""
    posterior = _label(groups["posterior"], data)
    name = kind_of(data).variable
    require_curve(data, posterior[name].dims[2:] if name in posterior else (), posterior.coords)
    curve, own = curve_in(posterior), data_groups(data)
    if "observed_data" in groups:
        theirs = groups["observed_data"].drop_vars(own["observed_data"].variables, errors="ignore")
        own["observed_data"] = theirs.assign(own["observed_data"])
    checks = [*fit_checks(data, groups, curve, source, sampling)]
    checks += data_checks(data, models_branches="kept" in posterior.dims)
    for check in checks:
        if check.verdict == "fail":
            warnings.warn(f"failed check, {check.name}: {check.advice}", FpaWarning, stacklevel=4)
    columns = {name: ("check", [getattr(c, name) for c in checks]) for name in _CHECK_COLUMNS}
    own["diagnostics"] = xr.Dataset(columns, {"check": [check.name for check in checks]})
    if "rollout_text" in data:
        if "base_turn" in data:
            own["actions"] = action_tallies(data := outlined(data))
        own["examples"] = _examples(data, curve.mean((0, 1)))
    labelled = {name: _label(group, data) for name, group in (groups | own).items()}
    return xr.DataTree.from_dict({"/": root_of(sampling, **attrs), **labelled})


def root_of(sampling: Sampling, **attrs: Any) -> xr.Dataset:
    record = {"format_version": FORMAT_VERSION, "versions": _VERSIONS, "seed": sampling.seed}
    return xr.Dataset(attrs=record | attrs)


def require_curve(data: xr.Dataset, found: Any, coords: Any) -> None:
    name, dims, *_ = kind_of(data)
    if tuple(found) != dims or not all(np.array_equal(coords[dim], data[dim]) for dim in dims):
        raise FpaError(
            f"the model needs a variable {name!r} with dims {dims} over all of the data's "
            f"{'s and '.join(dims)}s; use pm.Model(coords=fpa.coords(data))"
        )


def curve_in(posterior: xr.Dataset) -> np.ndarray:
    """(chain, draw, position, outcome), where a number is a single outcome."""
    if "outcome_prob" in posterior:
        return posterior["outcome_prob"].transpose(*CURVE_DIMS).to_numpy()
    return posterior["outcome_mean"].transpose(*CURVE_DIMS[:3]).to_numpy()[..., None]


def data_groups(data: xr.Dataset) -> Groups:
    counts = counts_of(data)
    counts = counts.astype(np.int64) if is_mixture(data) else counts
    observed = xr.Dataset({"counts": counts.variable, "branch_counts": data["counts"].variable})
    constant = data.drop_dims("rollout", errors="ignore").drop_vars("counts").drop_encoding()
    if "rollout_finish_reason" in data or "rollout_value" in data:
        rollouts, shape = rollouts_of(data), data["is_branch"].shape

        def summed(values: np.ndarray) -> tuple[tuple[str, ...], np.ndarray]:
            cells = np.ravel_multi_index((rollouts.row, rollouts.slot), shape)
            total = np.bincount(cells, values, np.prod(shape)).reshape(shape)
            return BRANCH_DIMS, total.astype(np.result_type(values, np.int32))

        if "finish_reason" in rollouts.extras:
            constant["cut_off"] = summed(rollouts.extras["finish_reason"] == "length")
        if (value := rollouts.extras.get("value")) is not None:
            constant["value_square_sum"] = summed(np.nan_to_num(value) ** 2)
            in_curve = branch_weights(data)[rollouts.row, rollouts.slot] > 0
            constant = constant.assign_attrs(value_sd=float(np.nanstd(value[in_curve])))
    if "rollout_searched" in data:
        rollouts = rollouts_of(data)
        searched = with_rollouts(data, rollouts.take(rollouts.extras["searched"].astype(bool)))
        for name in {"counts", "value_sum"} & set(searched):
            constant[f"searched_{name}"] = searched[name].variable
    if "base_turn" in data and "rollout_prompt_length" in data:
        constant = constant.assign_attrs(read_tokens=int(data["rollout_prompt_length"].sum()))
    if "base_turn" in data and "rollout_text" in data:
        constant["same_action"] = ("position", "result", "tally"), same_action(data)
    return {"observed_data": _label(observed, data), "constant_data": constant}


def _label(group: xr.Dataset, data: xr.Dataset) -> xr.Dataset:
    bare = [dim for dim in group.dims if dim not in group.coords]
    if not bare:
        return group
    coords = {dim: data.variables[dim] for dim in bare if dim in data.coords}
    coords |= {
        dim: xr.Variable(dim, np.arange(group.sizes[dim])) for dim in DRAW_DIMS if dim in bare
    }
    return group.assign_coords(coords)


def _examples(data: xr.Dataset, mean_curve: np.ndarray) -> xr.Dataset:
    """A few rollouts of each branch, of different outcomes where it has them."""
    rollouts = rollouts_of(data)
    _, branches, outcomes = data["counts"].shape
    branch = rollouts.row * branches + rollouts.slot
    order = np.argsort(rank_within(branch * outcomes + rollouts.outcome), kind="stable")
    row, rank = rollouts.row[order], rank_within(branch[order])

    largest = np.argsort(-np.abs(np.diff(mean_curve, axis=0)).sum(1))[:_LARGEST_STEPS]
    is_there = np.isin(row, largest[:, None] + [-1, 0, 1]) & (rank < _A_BRANCH_THERE)
    there = order[is_there][np.argsort(rank[is_there], kind="stable")[:_MOST_THERE]]
    # Where there are too many, positions with a choice of token keep theirs.
    wanted = np.lexsort((rank, (data["is_branch"].to_numpy().sum(1) < 2)[row]))
    kept = np.union1d(there, order[wanted[rank[wanted] < _A_BRANCH][:_MOST]])
    chosen, ends = rollouts.take(kept), np.where(np.isin(kept, there)[:, None], _ENDS_THERE, _ENDS)
    columns = {
        "position": data["position"].to_numpy()[chosen.row],
        "branch": chosen.slot,
        "outcome": data["outcome"].to_numpy()[chosen.outcome].astype(str),
        "text": np.array(list(map(_shortened, chosen.extras["text"], *ends.T)), object),
    }
    if "value" in chosen.extras:
        columns["value"] = chosen.extras["value"]
    return xr.Dataset({f"example_{name}": ("example", each) for name, each in columns.items()})


def _shortened(text: str, head: int, tail: int) -> str:
    return storable(text if len(text) <= head + tail else f"{text[:head]} […] {text[-tail:]}")
