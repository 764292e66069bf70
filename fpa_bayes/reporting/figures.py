"""Whole figures, and turning one into an image."""

import base64
import io
from textwrap import fill

from matplotlib.figure import Figure

from fpa_bayes.analysis.comparison import Analysis
from fpa_bayes.reporting.fonts import make_legible
from fpa_bayes.reporting.plots.axes import LITERAL, WIDTH
from fpa_bayes.reporting.plots.curves import draw_curve
from fpa_bayes.reporting.plots.marks import mark_forks
from fpa_bayes.reporting.plots.positions import draw_fork_probability
from fpa_bayes.reporting.text import visible

SIGNATURE = "fpa-bayes"


def new_figure(height: float, width: float = WIDTH) -> Figure:
    """A figure that pyplot doesn't know, so it opens no window and needs no closing."""
    return Figure((width, height), layout="constrained")


def png(figure: Figure, dpi: int = 200) -> bytes:
    image = io.BytesIO()
    make_legible(figure)
    figure.savefig(image, format="png", dpi=dpi, metadata={"Software": SIGNATURE})
    return image.getvalue()


def data_uri(figure: Figure, dpi: int = 150) -> str:
    """The figure as the `src` of an image in a page."""
    return f"data:image/png;base64,{base64.b64encode(png(figure, dpi)).decode()}"


def overview(analysis: Analysis) -> Figure:
    """`curve.png`: the curve, the probability of a fork, and the other model's curve."""
    heights = [2.6, 0.8, 2.6][: len(analysis.models) + 1]
    figure = new_figure(sum(heights) + 0.9, width=9)
    axes = figure.subplots(len(heights), sharex=True, height_ratios=heights)
    for ax, found in zip(axes[::2], analysis.models, strict=True):
        draw_curve(ax, found, analysis.reference_curve)
        mark_forks(ax, found)
        title = f"Model: {visible(analysis.title_of(found))}"
        room = 22 if len(found.forks) else 6
        ax.set_title(title, loc="left", fontsize="medium", weight="bold", pad=room, **LITERAL)
    draw_fork_probability(axes[1], analysis.main)
    if not analysis.main.coverage.is_whole:
        figure.supxlabel(fill(analysis.main.coverage.sentence, 130), fontsize="small")
    for ax in axes[:-1]:
        ax.set_xlabel("")
    figure.align_ylabels()
    return figure
