"""The paper's first figure: one question from all of its rollouts, and from a few."""

import warnings
from contextlib import suppress

import numpy as np
import xarray as xr

from fpa_bayes.analysis.curve_tables import curve_summary
from fpa_bayes.collection.budget.replaying import replay
from fpa_bayes.data.curve import curve_of
from fpa_bayes.data.response import unit_of
from fpa_bayes.data.thinning import thinned
from fpa_bayes.data.weights import tvd
from fpa_bayes.errors import FpaError, FpaWarning
from fpa_bayes.inference.fitting import fit
from fpa_bayes.models.base import prepared

_SAMPLES, _STRIDE = 20, 2


def showcase(name: str, data: xr.Dataset, seed: int) -> xr.Dataset:
    """Each panel's curve, tokens and TVD from the first; empty if there are too few rollouts."""
    with warnings.catch_warnings(action="ignore", category=FpaWarning):
        try:
            data = prepared(data)
            few = thinned(data, _SAMPLES, _STRIDE, seed)
        except FpaError:
            return xr.Dataset()
        design = f"S={_SAMPLES}, N={_STRIDE}"
        panels = {
            "All recorded rollouts": (data, _raw(data)),
            f"{design}, raw": (few, _raw(few)),
            f"{design}, the paper's model": (few, _fitted(few, "pooled", seed)),
            f"{design}, branching": (few, _fitted(few, "branching", seed)),
        }
        # Rollouts without lengths can't be replayed.
        with suppress(FpaError):
            bought = replay(data, int(few["generated_tokens"].sum()), seed=seed)
            panels["The same tokens, adaptive"] = (bought, _fitted(bought, "branching", seed))
    curves = np.array([curve for _, curve in panels.values()])
    tokens = [int(seen["generated_tokens"].sum()) for seen, _ in panels.values()]
    return xr.Dataset(
        {
            "showcase": (("panel", "position", "outcome", "statistic"), curves),
            "showcase_tokens": ("panel", tokens),
            "showcase_tvd": ("panel", np.nanmean(tvd(curves[..., 0], curves[0, ..., 0]), axis=1)),
        },
        {"panel": list(panels), "position": data["position"], "outcome": data["outcome"]},
        {"showcase_question": name, "position_unit": unit_of(data).value},
    )


def _raw(data: xr.Dataset) -> np.ndarray:
    return curve_of(data).to_numpy()[..., None] * [1, np.nan, np.nan]


def _fitted(data: xr.Dataset, model: str, seed: int) -> np.ndarray:
    summary = curve_summary(fit(data, model, seed=seed))
    return np.stack([summary[name] for name in ("mean", "low", "high")], axis=-1)
