"""`Numeric`: the mean of an outcome that is a number.

With x_t the mean of the base branch at position t, and n a branch's number of rollouts:

    base branch's mean ~ Normal(x_t, σ_t²/n)
    branch w's mean    ~ Normal(x_t + δ_{t,w}, σ_{t,w}²/n)
    x_{t−1} = x_t + Σ_w p_w·δ_{t,w} + p_rest·δ_{t,rest} + δ_{t,free} − drift·(share of the path)
    curve   = x_t + Σ_w p̃_w·δ_{t,w}
    δ ~ (1 − jump_rate)·Normals(step_scale·σ_t²) + jump_rate·Normals(variance of all values)

Only means are modelled, so the values may have any shape. σ is measured beforehand, in `values.py`.
"""

from dataclasses import dataclass
from itertools import islice
from types import MappingProxyType
from typing import Any, ClassVar

import numpy as np
import xarray as xr

from fpa_bayes.data.curve import MEANS
from fpa_bayes.models.base import Model
from fpa_bayes.models.branches import branch_labels
from fpa_bayes.models.misreading.priors import Misscoring
from fpa_bayes.models.numeric.gaussian_path import END_VARIANCE
from fpa_bayes.models.numeric.moves import DRIFT, KINDS, RATE, SCALE, Moves
from fpa_bayes.models.numeric.sampler import VARIABLES, run_chain
from fpa_bayes.models.nuts import PyMCModel
from fpa_bayes.models.priors import FRACTION, POSITIVE, WithPriors
from fpa_bayes.models.sampling import DRAW_DIMS, Groups, Sampling
from fpa_bayes.models.trace_data import carry

_WARMUP = 50
_LEAST_SCALE = 1e-12  # a replaced prior may fix it at 0


@dataclass(frozen=True)
class Numeric(WithPriors, Model):
    """The model of a mean, which `fit` chooses by itself when the outcomes are numbers.

    Its fit has `posterior/outcome_mean` (chain, draw, position), and the mean of each branch.

    Parameters
    ----------
    priors : dict, optional
        Replaces any of `Numeric.default_priors`: "step_scale", "jump_rate" and "drift". Each is a
        function of (name, dims) that returns a PyMC variable.

    Examples
    --------
    >>> data, truth = fpa.simulate(positions=20, numeric=True)
    >>> fit = fpa.fit(data, fpa.Numeric())
    >>> import pymc as pm
    >>> jumpy = {"jump_rate": lambda name, dims: pm.Beta(name, 2, 10, dims=dims)}
    >>> fit = fpa.fit(data, fpa.Numeric(priors=jumpy))
    """

    default_priors: ClassVar = MappingProxyType(
        {"step_scale": SCALE, "jump_rate": RATE, "drift": DRIFT}
    )
    scorer_priors: ClassVar = Misscoring.default_priors
    prior_bounds: ClassVar = {"step_scale": POSITIVE, "jump_rate": FRACTION}
    prior_dims: ClassVar = {"step_scale": "kind", "jump_rate": "kind"}

    def require_suited(self, data: xr.Dataset) -> None:
        MEANS.require(data, "these outcomes are labels; for numbers, use fpa.load(…, numeric=True)")

    def sample(self, data: xr.Dataset, sampling: Sampling) -> Groups:
        tables = None if self.all_priors == self.default_priors else self.tables(kind=KINDS)
        if tables is not None and len(tables) < len(self.default_priors):
            return self.sample_with_pymc(data, sampling)
        moves, warmup = Moves.of(data), sampling.warmup(_WARMUP)
        end = warmup + sampling.draws
        chains = [
            zip(*islice(run_chain(moves, tables, rng), warmup, end), strict=True)
            for rng in sampling.chain_rngs()
        ]
        variables = {
            name: ((*DRAW_DIMS, *dims), np.array(drawn))
            for (name, dims), *drawn in zip(VARIABLES.items(), *chains, strict=True)
        }
        posterior = xr.Dataset(variables, _coords(data, moves))
        return {"posterior": posterior if len(moves.kept.row) else posterior.drop_dims("kept")}

    def graph(self, data: xr.Dataset, seed: int) -> PyMCModel:
        import pymc as pm
        import pytensor.tensor as pt

        moves = Moves.of(data)
        path, values, (row, _, move) = moves.path, moves.values, moves.kept
        positions = data["position"].to_numpy()
        sampled, mean, error = _observed(moves)
        coords = {"position": positions, **_coords(data, moves)}
        coords |= {"steps": range(len(moves.row)), "sampled": range(len(sampled))}
        with pm.Model(coords=coords) as model:
            carry(data)
            scale, rate, drift = self.hyperparameters()
            end = pm.Normal("end", 0, np.sqrt(END_VARIANCE))
            sd = pt.sqrt(moves.variances(scale + _LEAST_SCALE if self.priors else scale))
            # In units of its usual size, a move no longer narrows with the scale, which NUTS needs.
            usual = sd[:, 1]
            size = pm.NormalMixture(
                "step", moves.class_weights(rate), 0, sd / usual[:, None], dims="steps"
            )
            delta = usual * size

            def by_row(weight: np.ndarray) -> Any:
                return pt.zeros(len(positions))[moves.row].inc(weight * delta)

            back = by_row(path.prob) - drift * path.share
            nodes = end + back.sum() - back.cumsum()
            curve = nodes + by_row(moves.weight)
            branches = nodes[row] + pt.concatenate([delta, [0.0]])[move]
            means = {"outcome_mean": (("position",), values.in_unit(curve))}
            means |= {"branch_mean": (("kept",), values.in_unit(branches))} if len(row) else {}
            for name, (dims, value) in self.reported(data, means).items():
                pm.Deterministic(name, pt.as_tensor(value), dims=dims)
            expected = values.centre + values.spread * pt.concatenate([curve, branches])[sampled]
            pm.Normal("sample_mean", expected, error, observed=mean, dims="sampled")
        return model

    def reported(self, data: xr.Dataset, means: dict[str, Any]) -> dict[str, Any]:
        """The dims and value of each variable that the enclosing model derives from its `means`."""
        return means

    def predictive(self, data: xr.Dataset, *arguments: Any) -> Groups:
        observed = xr.Dataset({"sample_mean": ("sampled", _observed(Moves.of(data))[1])})
        return super().predictive(data, *arguments) | {"observed_data": observed}

    def log_likelihood(self, data: xr.Dataset, draws: xr.Dataset) -> xr.Dataset:
        sampled, mean, error = _observed(Moves.of(data))
        square = ((mean - _expected(draws, sampled)) / error) ** 2
        return _by_sample(-(square + np.log(2 * np.pi * error**2)) / 2)

    def replicate(self, data: xr.Dataset, draws: xr.Dataset, sampling: Sampling) -> xr.Dataset:
        sampled, _, error = _observed(Moves.of(data))
        return _by_sample(sampling.rng(1).normal(_expected(draws, sampled), error))


def _coords(data: xr.Dataset, moves: Moves) -> dict[str, Any]:
    row, slot, _ = moves.kept
    return {"kind": list(KINDS), "kept": branch_labels(data["position"].values[row], slot)}


def _observed(moves: Moves) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The sampled branches, as indices of the positions and then the kept branches, with their
    means and standard errors. A branch without a rival has the curve as its mean."""
    values, (row, slot, _) = moves.values, moves.kept
    rows = np.arange(len(values.mean))
    cells = np.append(rows, row), np.append(values.base_slot, slot)
    rollouts = values.rollouts[cells] * np.append(~np.isin(rows, row), np.ones(len(row)))
    sampled = np.flatnonzero(rollouts)
    error = values.spread * np.sqrt(values.variance[cells][sampled] / rollouts[sampled])
    return sampled, values.centre + values.spread * values.mean[cells][sampled], error


def _expected(draws: xr.Dataset, sampled: np.ndarray) -> np.ndarray:
    means = [draws[name].to_numpy() for name in ("outcome_mean", "branch_mean") if name in draws]
    return np.concatenate(means, -1)[..., sampled]


def _by_sample(values: np.ndarray) -> xr.Dataset:
    return xr.Dataset({"sample_mean": ((*DRAW_DIMS, "sampled"), values)})
