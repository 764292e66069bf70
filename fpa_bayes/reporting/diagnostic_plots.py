"""The pictures behind the checks: ArviZ's, and the cross-validation surface."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from fpa_bayes.analysis.comparison import Analysis
from fpa_bayes.analysis.findings import Findings
from fpa_bayes.inference.result import curve_draws
from fpa_bayes.models.observations import Observations
from fpa_bayes.models.predictive import replicate
from fpa_bayes.models.sampling import CURVE_DIMS, DRAW_DIMS
from fpa_bayes.reporting import prose
from fpa_bayes.reporting.figures import data_uri, new_figure
from fpa_bayes.reporting.outcomes import INK, outcome_colours
from fpa_bayes.reporting.plots.tuning import plot_tuning
from fpa_bayes.reporting.text import level_name, quoted

_WIDTH = 10
_TRACES = 3
_MOST_POSITIONS = 90
_REPLICATES = 200
# Shades that no outcome has, since these lines are chains.
_CHAIN_COLOURS = ["#1f2a44", "#5d7299", "#b08968", "#a9b4c2"]


@dataclass(frozen=True)
class Picture:
    title: str
    caption: str
    source: str


def diagnostic_pictures(analysis: Analysis) -> Iterator[Picture]:
    found = analysis.main
    yield _predictive(found)
    if not found.fit["posterior"].attrs.get("independent_draws"):
        yield from _chains(found)
    if analysis.tuned is not None:
        yield _surface(analysis.tuned)


def predictive_shares(found: Findings) -> tuple[str, xr.DataTree]:
    """The least certain outcome, and its observed and replicated shares at some positions."""
    seen, mean = Observations.of(found.data), found.curve["mean"].to_numpy()
    outcome = int((mean * (1 - mean)).sum(0).argmax())
    rows = seen.sampled[:: -(-len(seen.sampled) // _MOST_POSITIONS)]
    seen = Observations.of(found.data.isel(position=rows))
    draws = curve_draws(found.fit)
    draws = draws[:: -(-len(draws) // _REPLICATES)][:, rows]
    counts = replicate(seen, draws, np.random.default_rng(found.fit.attrs["seed"]))
    totals, coords = seen.counts.sum(1), {"position": found.positions[rows]}
    groups = {
        "observed_data": ("position", seen.counts[:, outcome] / totals),
        "posterior_predictive": (CURVE_DIMS[:3], counts[None, ..., outcome] / totals),
    }
    tree = {name: xr.Dataset({"share": values}, coords) for name, values in groups.items()}
    return found.outcomes[outcome], xr.DataTree.from_dict(tree)


def _predictive(found: Findings) -> Picture:
    import arviz as az

    outcome, tree = predictive_shares(found)
    colour, positions = (
        outcome_colours(found.data)[outcome],
        tree["observed_data"]["position"].to_numpy(),
    )
    visuals = {
        "trunk": {"color": colour, "alpha": 0.3},
        "twig": {"color": colour, "alpha": 0.6},
        "prediction_markers": False,
        "observed_markers": {"color": INK, "marker": "C0", "size": 10},
    }
    options = {"ci_kind": "eti", "ci_probs": (found.level / 2, found.level), "visuals": visuals}
    figure = _drawn_by(az.plot_ppc_interval, tree, 2.6, **options)
    (ax,) = figure.axes
    ax.xaxis.set_major_locator(MaxNLocator(10, integer=True, min_n_ticks=1))
    names = dict(enumerate(positions))
    ax.xaxis.set_major_formatter(FuncFormatter(lambda x, _: str(names.get(round(x), ""))))
    ax.set(xlabel="Position in the response (tokens)", ylabel="Share of rollouts")
    caption = (
        f"The share of rollouts that ended in {quoted(outcome)} (dots) at {len(positions)} of the "
        f"positions, with the model’s {level_name(found.level / 2)} and {level_name(found.level)} "
        "predictive intervals. Runs of dots outside the bars mean that the curve is too smooth."
    )
    return Picture("Predictive fit", caption, data_uri(figure))


def _chains(found: Findings) -> Iterator[Picture]:
    import arviz as az

    width = (found.curve["high"] - found.curve["low"]).to_numpy()
    parts = np.array_split(np.arange(len(width)), min(_TRACES, len(width)))
    rows = [part[width[part].max(1).argmax()] for part in parts]
    draws = found.fit["posterior"]["outcome_prob"].transpose(*CURVE_DIMS).to_numpy()
    traces = {
        f"position {found.positions[row]}": (DRAW_DIMS, draws[:, :, row, width[row].argmax()])
        for row in rows
        if width[row].max() > 1e-6
    }
    if not traces:
        return
    coords = {dim: np.arange(size) for dim, size in zip(DRAW_DIMS, draws.shape, strict=False)}
    tree = xr.DataTree.from_dict({"posterior": xr.Dataset(traces, coords)})
    visuals = {"trace": {"width": 0.7, "alpha": 0.85}}
    figure = _drawn_by(az.plot_trace, tree, 2.2, color=_CHAIN_COLOURS, visuals=visuals)
    caption = (
        "Each chain’s draws where the curve is least certain, in the early, middle and late part "
        "of the response. Chains that have converged overlap, and show no trend."
    )
    yield Picture("Convergence", caption, data_uri(figure))


def _drawn_by(plot: Callable[..., Any], tree: xr.DataTree, height: float, **options: Any) -> Figure:
    """ArviZ draws through pyplot, which must neither show the figure nor keep it."""
    import matplotlib.pyplot as plt

    size = {"figsize": (_WIDTH, height), "layout": "constrained"}
    with plt.ioff(), warnings.catch_warnings(action="ignore", category=UserWarning):
        figure = (
            plot(tree, backend="matplotlib", figure_kwargs=size, **options).viz["figure"].item()
        )
    plt.close(figure)
    for ax in figure.axes:
        ax.spines[["top", "right"]].set_visible(False)
        ax.title.set_fontsize("medium")
    return figure


def _surface(found: Findings) -> Picture:
    costs = found.fit["tuning"]["cost"].to_numpy().tolist()
    figure = new_figure(2.8, _WIDTH)
    for ax, cost in zip(figure.subplots(1, len(costs), squeeze=False)[0], costs, strict=True):
        plot_tuning(found.fit, ax=ax, cost=cost).tick_params(labelsize="x-small")
    caption = f"Held-out log-likelihood; the star marks the chosen setting. {prose.tuning(found)}"
    return Picture("Cross-validation", caption, data_uri(figure))
