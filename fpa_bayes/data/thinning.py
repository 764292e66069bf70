"""What a cheaper run would have seen."""

import json

import numpy as np
import xarray as xr

from fpa_bayes.data.checked import checked_among
from fpa_bayes.data.prefixes import shared_positions
from fpa_bayes.data.questions import ByQuestion, Datasets
from fpa_bayes.data.rollouts import Queues, Rollouts, rank_within, rollouts_of, with_rollouts
from fpa_bayes.data.schema import branch_weights, is_mixture, settings, validate
from fpa_bayes.data.sharing import with_shared_rollouts
from fpa_bayes.errors import FpaError, require_whole


def thin(data: xr.Dataset, samples: int, stride: int = 1, seed: int = 0) -> xr.Dataset:
    """Keep the rollouts that a cheaper, even run would have seen.

    Each time, a branch is picked by its probability and gives its next unused rollout. Data that
    are a mixture already give their first rollouts.

    Parameters
    ----------
    data : Dataset
        One question's rollouts.
    samples : int
        How many to keep at a position. For one seed, fewer are a prefix of more.
    stride : int
        Keep them at every `stride`-th sampled position.
    seed : int
        Of the picks.

    Returns
    -------
    Dataset
        A mixture, with every position and branch probability of `data`.

    Examples
    --------
    >>> cheap = fpa.thin(fpa.datasets.example(), samples=5, stride=2)
    """
    return thinned(validate(data), samples, stride, seed)


def split(
    data: xr.Dataset, samples: int, stride: int = 1, seed: int = 0
) -> tuple[xr.Dataset, xr.Dataset]:
    """Thin the rollouts, and keep the others to score a fit against.

    Parameters
    ----------
    data, samples, stride, seed
        As in `thin`.

    Returns
    -------
    tuple of Dataset
        What `thin` keeps, and what it leaves out.

    Examples
    --------
    >>> cheap, rest = fpa.split(fpa.datasets.example(), samples=5)
    """
    kept = thinned(data := validate(data), samples, stride, seed)
    return kept, remainder(data, kept)


def left_out(data: xr.Dataset, kept: xr.Dataset) -> xr.Dataset:
    """The rollouts that `thin` or `replay` did not take.

    Parameters
    ----------
    data : Dataset
        All of one question's rollouts.
    kept : Dataset
        Those that were taken.

    Returns
    -------
    Dataset
        Each branch's later rollouts.

    Examples
    --------
    >>> data = fpa.datasets.example()
    >>> rest = fpa.left_out(data, fpa.thin(data, samples=5))
    """
    return remainder(validate(data), validate(kept))


def thinned(data: xr.Dataset, samples: int, stride: int = 1, seed: int = 0) -> xr.Dataset:
    rollouts = rollouts_of(data)
    picked = _pick(data, rollouts, samples, stride, seed)
    data, kept = checked_among(data, rollouts, picked), rollouts.take(picked)
    record = settings(data) | {"thinned": {"samples": int(samples), "stride": int(stride)}}
    return with_rollouts(data, kept, "mixture").assign_attrs(settings=json.dumps(record))


def thinned_alike(named: Datasets) -> Datasets:
    """Of paths that were thinned one by one. At a shared position, the first one's picks stand."""
    done, sampled = ByQuestion(named, named.left_out), set()
    for name, shared in shared_positions(named).items():
        data, rollouts = named[name], rollouts_of(named[name])
        positions = data["position"].to_numpy()[rollouts.row]
        is_kept = ~np.isin(positions, [place[0] for place in shared.items() if place in sampled])
        sampled |= {place for place in shared.items() if place[0] in positions}
        done[name] = with_rollouts(checked_among(data, rollouts, is_kept), rollouts.take(is_kept))
    return with_shared_rollouts(done)


def remainder(data: xr.Dataset, kept: xr.Dataset) -> xr.Dataset:
    rollouts, taken = rollouts_of(data), kept["counts"].to_numpy().sum(-1)
    rank = rank_within(rollouts.row * taken.shape[1] + rollouts.slot)
    is_left = rank >= taken[rollouts.row, rollouts.slot]
    return with_rollouts(checked_among(data, rollouts, is_left), rollouts.take(is_left))


def draw_branches(weight: np.ndarray, samples: int, rng: np.random.Generator) -> np.ndarray:
    """Slots (sample, position), drawn by `weight` (position, branch). More samples extend fewer."""
    cumulative = weight.cumsum(1)
    uniform = rng.random((samples, len(weight))) * cumulative[:, -1]
    return (uniform[..., None] >= cumulative[:, :-1]).sum(-1)


def _pick(data: xr.Dataset, rollouts: Rollouts, samples: int, stride: int, seed: int) -> np.ndarray:
    require_whole("samples", samples)
    require_whole("stride", stride)
    require_whole("seed", seed, least=0)
    weight = branch_weights(data)
    recorded = (data["counts"].to_numpy().sum(-1) * (weight > 0)).sum(1)
    rows = np.flatnonzero(recorded)[::stride]
    if not len(rows):
        raise FpaError("there are no rollouts at all")
    fewest = rows[np.argmin(recorded[rows])]
    if samples > recorded[fewest]:
        raise _too_many(data, samples, fewest, f"has {recorded[fewest]}")

    width = weight.shape[1]
    wanted = np.tile(rows * width, samples)
    if is_mixture(data):
        # One queue for the whole position; forced branches wait in a queue that nobody reads.
        in_curve = weight[rollouts.row, rollouts.slot] > 0
        groups = np.where(in_curve, rollouts.row * width, weight.size)
    else:
        groups = rollouts.row * width + rollouts.slot
        wanted += draw_branches(weight, samples, np.random.default_rng(seed))[:, rows].ravel()
    queues = Queues(groups, weight.size + 1)
    rank = rank_within(wanted)
    short = wanted[rank >= queues.sizes[wanted]]
    if len(short):
        has = f"has a branch with only {queues.sizes[short[0]]}"
        raise _too_many(data, samples, short[0] // width, has)
    return queues.index(wanted, rank)


def _too_many(data: xr.Dataset, samples: int, row: int, has: str) -> FpaError:
    return FpaError(
        f"{samples} samples are more than were recorded: position {data['position'].values[row]} "
        f"{has} rollouts; ask for fewer"
    )
