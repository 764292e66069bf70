"""Matplotlib plots of a fit. Each draws on `ax`, or on a new figure, and returns the Axes."""

from fpa_bayes.reporting.plots.branches import plot_branches
from fpa_bayes.reporting.plots.curves import plot, plot_stacked
from fpa_bayes.reporting.plots.positions import plot_forks, plot_tokens
from fpa_bayes.reporting.plots.tuning import plot_tuning

__all__ = ["plot", "plot_branches", "plot_forks", "plot_stacked", "plot_tokens", "plot_tuning"]
