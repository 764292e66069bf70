"""The cross-validation surface."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import SymLogNorm

from fpa_bayes.errors import FpaError, require_choice
from fpa_bayes.inference.result import one_fit
from fpa_bayes.reporting.plots.axes import axes_or_new

_LEAST_RANGE = 10.0


def plot_tuning(fit: xr.DataTree, *, ax: Axes | None = None, cost: str | None = None) -> Axes:
    """Draw the cross-validation of a `pooled` or `segments` fit. A star marks the chosen setting.

    Parameters
    ----------
    fit, ax
        As in `plot`.
    cost : {"multinomial", "l2"}, optional
        Show this cost instead of the chosen one.

    Returns
    -------
    Axes

    Examples
    --------
    >>> fpa.plot_tuning(fpa.fit(fpa.simulate(positions=20)[0], "pooled"))
    """
    fit = one_fit(fit)
    if "tuning" not in fit.children:
        raise FpaError(f"the model {fit.attrs['model']!r} is not tuned; 'pooled' is")
    tuning = fit["tuning"].to_dataset()
    scores, chosen = tuning["held_out_log_likelihood"], tuning.attrs
    cost = chosen["cost"] if cost is None else cost
    require_choice("cost", cost, scores["cost"].values.tolist())
    loss = (scores.max() - scores).sel(cost=cost).transpose("bandwidth", "penalty")

    ax = axes_or_new(ax, 2.9)
    norm = SymLogNorm(1, vmin=0, vmax=max(float(np.ptp(scores.values)), _LEAST_RANGE))
    image = ax.imshow(loss, origin="lower", aspect="auto", cmap="viridis_r", norm=norm)
    ax.figure.colorbar(image, ax=ax, label="Log-likelihood below the best", format="%g", pad=0.02)
    for axis, name in ((ax.xaxis, "penalty"), (ax.yaxis, "bandwidth")):
        axis.set_ticks(range(loss.sizes[name]), [f"{value:g}" for value in loss[name].values])
    ax.tick_params(labelsize="small")
    if cost == chosen["cost"]:
        x, y = (np.argmax(loss[name].values == chosen[name]) for name in ("penalty", "bandwidth"))
        ax.plot(x, y, "*", color="black", mec="white", mew=0.6, ms=12, gid="chosen")
    ax.set(xlabel=f"Penalty ({cost} cost)", ylabel="Bandwidth (tokens)")
    return ax
