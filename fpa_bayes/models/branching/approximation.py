"""A normal approximation to `Branching`'s posterior, to weigh rollouts before taking them."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from fpa_bayes.data.weights import normalise
from fpa_bayes.models.branching.kernels.gaussian import draw_targets, marginal_gains
from fpa_bayes.models.branching.kernels.symbols import Targets
from fpa_bayes.models.branching.layout import Layout
from fpa_bayes.models.branching.model import Branching
from fpa_bayes.models.branching.prior import VARIANCES, MovePrior

# Rare large moves dominate a mean size, so a shorter chain would scatter rollouts at random.
_WARMUP, _DRAWS = 15, 60


@dataclass(frozen=True)
class Approximation:
    """The path of `kernels/gaussian.py`, with each move's size held at its posterior mean."""

    mean: np.ndarray  # (position, outcome): the curve
    variance: np.ndarray  # (position): the curve's, in units of one rollout's
    row: np.ndarray  # (branch)
    slot: np.ndarray  # (branch)
    is_base: np.ndarray  # (branch)
    _layout: Layout
    _sizes: np.ndarray  # (move)
    _branches: Targets

    def after(self, extra: np.ndarray, importance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """With `extra` rollouts of each branch: the curve's variance, and each branch's gain.

        A gain is how fast Σ importance·variance, over positions, falls with one more rollout.
        """
        layout, path = self._layout, self._layout.path
        base, others = path.base_rollouts.copy(), path.rollouts.copy()
        base[layout.node] += extra[self.is_base]
        others[layout.move_slot >= 0] += extra[~self.is_base]
        # Variances don't depend on the outcomes, so one will do.
        planned = path._replace(
            base_rollouts=base,
            rollouts=others,
            base_share=np.zeros((len(base), 1)),
            share=np.zeros((len(others), 1)),
        )
        return marginal_gains(planned, self._sizes, layout.curve, importance, self._branches)


def approximate(
    data: xr.Dataset, rng: np.random.Generator, prior: MovePrior | None = None
) -> Approximation:
    chain = Branching(steps=prior).chain(data)
    if (chances := chain.stretch_chances())[0] < 0.5:
        chain = chain.given(1 + int(chances[1:].argmax()))
    layout = chain.layout
    sizes = chain.run(_WARMUP, chain.room(_DRAWS, False), rng).chances @ VARIANCES / _DRAWS
    mean, variance, _ = draw_targets(layout.path, sizes, layout.curve, rng)
    mean = normalise(np.maximum(mean, 0) + np.minimum(variance, 1)[:, None] / mean.shape[1])
    row, slot, move = every = layout.branches_at(np.arange(len(layout.node)))
    return Approximation(
        mean, variance, row, slot, move < 0, layout, sizes, layout.targets_of(every)
    )
