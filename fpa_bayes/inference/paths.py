"""The paths of one question are fitted one at a time, and then joined where they are the same."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import xarray as xr

from fpa_bayes.data.modelled import modelled_alike
from fpa_bayes.data.prefixes import common_starts, shared_positions
from fpa_bayes.data.questions import ByQuestion, Datasets
from fpa_bayes.data.sharing import with_shared_rollouts
from fpa_bayes.inference.assembling import curve_in
from fpa_bayes.inference.result import data_of, keys_of
from fpa_bayes.models.joining import Draws, agreed, gains

_BRANCH_VARIABLES = ("branch_outcome_prob", "branch_mean")
# Their draws go with the posterior's, one for one.
_BY_DRAW = ("posterior", "sample_stats", "log_likelihood", "posterior_predictive")


def families(named: Mapping[str, xr.Dataset]) -> list[list[str]]:
    """The names that are fitted together: a question's paths under one condition, or one alone."""
    together = {name: start.names for start in common_starts(named) for name in start.names}
    return [list(names) for names in dict.fromkeys(together.get(name, (name,)) for name in named)]


def ready_together(named: Datasets) -> Datasets:
    """Each path with all the rollouts that are samples of it, and the outcomes of its family."""
    named = with_shared_rollouts(named)
    for start in common_starts(named):
        named |= zip(start.names, modelled_alike([named[k] for k in start.names]), strict=True)
    return named


def joined(fits: Mapping[str, xr.DataTree]) -> ByQuestion[xr.DataTree]:
    """These fits of data that were `ready_together`, with the same draws wherever paths share."""
    result, keys = ByQuestion(fits), keys_of(fits)
    paths = Counter(key.family for key in keys.values())
    named = {k: data_of(fits[k]) for k, key in keys.items() if paths[key.family] > 1}
    for start in common_starts(named):
        if shared := shared_positions({name: named[name] for name in start.names}):
            result |= _joined({name: fits[name] for name in shared}, shared)
    return result


class Stretch(NamedTuple):
    """Shared positions that follow each other in all the paths that have them."""

    names: tuple[str, ...]
    positions: list[int]


def stretches(shared: Mapping[str, Mapping[int, tuple[str, ...]]]) -> list[Stretch]:
    """Of what `shared_positions` gives. Each comes after those that lead to it."""
    latest: dict[str, Stretch] = {}
    places: defaultdict[int, dict[str, tuple[str, ...]]] = defaultdict(dict)
    found = []
    for own in shared.values():
        for position, names in own.items():
            places[position][names[0]] = names
    for position in sorted(places):
        for names in places[position].values():
            stretch = latest.get(names[0])
            if (
                not stretch
                or stretch.names != names
                or any(latest[k] is not stretch for k in names)
            ):
                found.append(stretch := Stretch(names, []))
                latest |= dict.fromkeys(names, stretch)
            stretch.positions.append(position)
    return found


def _joined(
    fits: Mapping[str, xr.DataTree], shared: Mapping[str, Mapping[int, tuple[str, ...]]]
) -> dict[str, xr.DataTree]:
    # A long response has fewer draws by default.
    draws = min(fit["posterior"].sizes["draw"] for fit in fits.values())
    own = {name: _draws_of(fit, draws) for name, fit in fits.items()}
    fixed: dict[str, dict[int, np.ndarray]] = {name: {} for name in fits}
    for names, positions in stretches(shared):
        before = _last_in_common([fixed[name] for name in names])
        common = agreed([own[name].at([*before, *positions]) for name in names])
        values = common.through(before)[0].values[:, :, len(before) :]
        for name in names:
            fixed[name] |= zip(positions, np.moveaxis(values, 2, 0), strict=True)
    return {
        name: _with_curve(fit, own[name], *own[name].through(fixed[name]), shared[name])
        for name, fit in fits.items()
    }


def _last_in_common(fixed: list[dict[int, np.ndarray]]) -> dict[int, np.ndarray]:
    for position, values in reversed(fixed[0].items()):
        if all(position in each for each in fixed):
            return {position: values}
    return {}


def _draws_of(fit: xr.DataTree, draws: int) -> Draws:
    posterior = fit["posterior"].to_dataset()
    # Draws that allow for a scorer's errors go with those of every other question.
    is_lined_up = "as_read" in fit.children
    return Draws(
        curve_in(posterior)[:, :draws],
        posterior["position"].to_numpy(),
        "outcome_prob" in posterior,
        is_lined_up,
    )


def _with_curve(
    fit: xr.DataTree,
    old: Draws,
    new: Draws,
    order: np.ndarray,
    shared: Mapping[int, tuple[str, ...]],
) -> xr.DataTree:
    """`fit` with its draws in the new `order`, the `new` curve, and branches that move with it."""
    groups = {name: group.to_dataset() for name, group in fit.children.items()}
    groups |= {name: _reordered(groups[name], order) for name in _BY_DRAW if name in groups}
    posterior, before = groups["posterior"], old.values[np.arange(len(order))[:, None], order]
    name = "outcome_prob" if new.are_shares else "outcome_mean"
    dims = ("chain", "draw", "position", "outcome")[: posterior[name].ndim]
    posterior[name] = dims, new.values.reshape(new.values.shape[: len(dims)])
    for name in filter(posterior.__contains__, _BRANCH_VARIABLES):
        at = np.array([int(label.split(":")[0]) for label in posterior["kept"].values], int)
        # The base branch leads to the next token's value, where the grid has it.
        rows = np.searchsorted(new.positions, at + np.isin(at + 1, new.positions))
        branches = posterior[name].to_numpy()
        branches = branches.reshape(*branches.shape[:3], -1)
        gain = gains(branches, before[:, :, rows])[:, None]
        moved = new.bounded(branches + gain * (new.values - before)[:, :, rows], branches)
        posterior[name] = posterior[name].copy(data=moved.reshape(posterior[name].shape))
    paths = [len(shared.get(position, ())) or 1 for position in new.positions.tolist()]
    groups["constant_data"]["shared_by"] = "position", paths
    return xr.DataTree.from_dict({"/": fit.to_dataset(), **groups})


def _reordered(group: xr.Dataset, order: np.ndarray) -> xr.Dataset:
    dims = ("chain", "draw")
    index = {
        "chain": xr.Variable(dims, np.indices(order.shape)[0]),
        "draw": xr.Variable(dims, order),
    }
    moved = {k: v.variable.isel(index) for k, v in group.items() if set(dims) <= set(v.dims)}
    return group.isel(draw=slice(order.shape[1])).assign(moved)
