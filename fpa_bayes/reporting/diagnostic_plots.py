"""The pictures behind the checks: ArviZ's, and the cross-validation surface."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any

import xarray as xr
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from fpa_bayes.analysis.comparison import Analysis
from fpa_bayes.analysis.findings import Findings
from fpa_bayes.reporting import prose
from fpa_bayes.reporting.figures import data_uri, new_figure
from fpa_bayes.reporting.outcomes import INK, outcome_colours
from fpa_bayes.reporting.plots.tuning import plot_tuning
from fpa_bayes.reporting.text import level_name, quoted

_WIDTH = 10
# Shades that no outcome has, since these lines are chains.
_CHAIN_COLOURS = ["#1f2a44", "#5d7299", "#b08968", "#a9b4c2"]

type Picture = tuple[str, str, str]  # the image's source, its title and its caption


def diagnostic_pictures(analysis: Analysis) -> Iterator[Picture]:
    found = analysis.main
    if shares := found.predictive_shares:
        yield _predictive(found, *shares)
    if found.widest_traces is not None:
        yield _chains(found.widest_traces)
    if analysis.tuned is not None:
        yield _surface(analysis.tuned)


def _predictive(found: Findings, outcome: str, tree: xr.DataTree) -> Picture:
    import arviz as az

    colour = outcome_colours(found.data)[outcome]
    positions = tree["observed_data"]["position"].to_numpy()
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
    ax.set(xlabel=found.axis_name, ylabel="Share of rollouts")
    caption = (
        f"The share of rollouts that ended in {quoted(outcome)} (dots) at {len(positions)} of the "
        f"positions, with the model’s {level_name(found.level / 2)} and {level_name(found.level)} "
        "predictive intervals. Runs of dots outside the bars mean that the curve is too smooth."
    )
    return data_uri(figure), "Predictive fit", caption


def _chains(tree: xr.DataTree) -> Picture:
    import arviz as az

    visuals = {"trace": {"width": 0.7, "alpha": 0.85}}
    figure = _drawn_by(az.plot_trace, tree, 2.2, color=_CHAIN_COLOURS, visuals=visuals)
    caption = (
        "Each chain’s draws where the curve is least certain, in the early, middle and late part "
        "of the response. Chains that have converged overlap, and show no trend."
    )
    return data_uri(figure), "Convergence", caption


def _drawn_by(plot: Callable[..., Any], tree: xr.DataTree, height: float, **options: Any) -> Figure:
    """ArviZ draws through pyplot, which must neither show the figure nor keep it."""
    import matplotlib.pyplot as plt

    size = {"figsize": (_WIDTH, height), "layout": "constrained"}
    with plt.ioff(), warnings.catch_warnings(action="ignore", category=UserWarning):
        drawn = plot(tree, backend="matplotlib", figure_kwargs=size, **options)
    figure = drawn.viz["figure"].item()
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
    return data_uri(figure), "Cross-validation", caption
