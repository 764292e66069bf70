"""What further rollouts of one question would cost, and what they would tell."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from fpa_bayes.data.weights import normalise
from fpa_bayes.models.branching import Branching
from fpa_bayes.models.kernels.gains import marginal_gains
from fpa_bayes.models.kernels.messages import Targets, draw_targets
from fpa_bayes.models.lengths import Lengths
from fpa_bayes.models.steps.layout import Layout

_WARMUP, _SWEEPS = 20, 80
# A stretch that looks decided keeps this much doubt, so that it is still looked at now and then.
_LEAST_DOUBT = 0.03
# A branch's own mean length is shrunk to its position's, which counts for this many rollouts.
_LENGTH_PRIOR = 2
# A rollout is charged this on top of its length, since even an empty one is a request.
_OVERHEAD = 3


@dataclass(frozen=True)
class Outlook:
    """The `branching` posterior, cut down to what planning needs."""

    layout: Layout
    curve: Targets
    branches: Targets
    row: np.ndarray  # (branch)
    slot: np.ndarray  # (branch)
    tokens: np.ndarray  # (branch): the expected length of a rollout
    room: np.ndarray  # (branch): how many more rollouts are to be had
    variances: np.ndarray  # (step): the posterior mean of d
    mean: np.ndarray  # (position, outcome)
    variance: np.ndarray  # (position): the curve's, in units of diag v − v vᵀ

    @classmethod
    def of(cls, data: xr.Dataset, room: np.ndarray, rng: np.random.Generator) -> "Outlook":
        layout = Layout.of(data)
        curve, (branches, row, slot) = layout.curve(), layout.branches(np.arange(len(layout.node)))
        variances = Branching().step_variances(data, layout, rng, _WARMUP, _SWEEPS)
        mean, variance, _ = draw_targets(layout.path, variances, curve, rng)
        mean = normalise(np.maximum(mean, 0) + np.minimum(variance, 1)[:, None] / mean.shape[1])
        rollouts = data["counts"].to_numpy().sum(-1)[row, slot] + _LENGTH_PRIOR
        tokens = data["generated_tokens"].to_numpy()[row, slot]
        tokens = (tokens + _LENGTH_PRIOR * Lengths.of(data).expected[row]) / rollouts
        return cls(
            layout, curve, branches, row, slot, tokens, room[row, slot], variances, mean, variance
        )

    @property
    def price(self) -> np.ndarray:
        return self.tokens + _OVERHEAD

    @property
    def doubt(self) -> np.ndarray:
        """(position): 1 − Σv², which turns `variance` into squared error."""
        return 1 - (self.mean**2).sum(1) + _LEAST_DOUBT

    @property
    def is_base(self) -> np.ndarray:
        return self.slot == self.layout.base_slot[self.row]

    def after(self, extra: np.ndarray, importance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """With `extra` rollouts of each branch: the curve's variance, and each branch's gain."""
        layout, path, is_base = self.layout, self.layout.path, self.is_base
        base, steps = path.base_rollouts.copy(), path.rollouts.copy()
        base[layout.node] += extra[is_base]
        steps[layout.step_slot >= 0] += extra[~is_base]
        # Variances don't depend on the outcomes, so one will do.
        planned = path._replace(
            base_rollouts=base,
            rollouts=steps,
            base_share=np.zeros((len(base), 1)),
            share=np.zeros((len(steps), 1)),
        )
        return marginal_gains(planned, self.variances, self.curve, importance, self.branches)
