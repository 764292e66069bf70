"""Sampling a `pm.Model` with PyMC itself."""

import sys
import warnings
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from fpa_bayes.errors import FpaError
from fpa_bayes.models.sampling import CURVE_DIMS, Groups, Sampling

_TUNING_STEPS = 1000
_TARGET_ACCEPT = 0.9


def sample_posterior(model: pm.Model, data: xr.Dataset, sampling: Sampling) -> Groups:
    _require_curve(model, data)
    if model.free_RVs:
        groups = run_pymc(model, sampling)
    else:
        only = model["outcome_prob"].eval()
        shape = (sampling.chains, sampling.draws, *only.shape)
        groups = {"posterior": xr.Dataset({"outcome_prob": (CURVE_DIMS, np.full(shape, only))})}
    posterior = groups["posterior"]
    posterior["outcome_prob"] = posterior["outcome_prob"].astype(np.float32)
    return groups


def run_pymc(model: pm.Model, sampling: Sampling, **options: Any) -> Groups:
    if model.continuous_value_vars:
        options["nuts"] = {"target_accept": sampling.target_accept or _TARGET_ACCEPT}
    trace = pm.sample(
        sampling.draws,
        tune=_TUNING_STEPS if sampling.tune is None else sampling.tune,
        chains=sampling.chains,
        cores=1,
        random_seed=sampling.seed,
        model=model,
        compute_convergence_checks=False,
        progressbar=sys.stderr.isatty() or "ipykernel" in sys.modules,
        **options,
    )
    return {name: trace[name].to_dataset() for name in ("posterior", "sample_stats")}


def sample_prior(model: pm.Model, sampling: Sampling) -> xr.Dataset:
    names = [variable.name for variable in model.free_RVs + model.deterministics]
    with warnings.catch_warnings():
        # The only potential of a built-in model is its likelihood, which a prior leaves out anyway.
        if [potential.name for potential in model.potentials] == ["counts"]:
            warnings.filterwarnings("ignore", "The effect of Potentials")
        trace = pm.sample_prior_predictive(
            sampling.chains * sampling.draws, model, names, random_seed=sampling.seed
        )
    return trace["prior"].to_dataset()


def _require_curve(model: object, data: xr.Dataset) -> None:
    if not isinstance(model, pm.Model):
        raise FpaError(f"the model function must return a pm.Model, not {type(model).__name__}")
    dims = CURVE_DIMS[2:]
    has_curve = tuple(model.named_vars_to_dims.get("outcome_prob", ())) == dims
    if not has_curve or any(
        list(model.coords[dim] or ()) != list(data[dim].values) for dim in dims
    ):
        raise FpaError(
            f"the model needs a variable 'outcome_prob' with dims {dims} over all of the data's "
            "positions and outcomes; use pm.Model(coords=fpa.coords(data))"
        )
