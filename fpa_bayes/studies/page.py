"""A study's page of figures."""

import json
from pathlib import Path

import pandas as pd
import xarray as xr
from jinja2 import PackageLoader

from fpa_bayes.reporting.figures import data_uri, png
from fpa_bayes.reporting.templating import environment
from fpa_bayes.reporting.text import TableRow, counted, decimal, visible, with_interval
from fpa_bayes.studies import plots
from fpa_bayes.studies.aggregating import LEAST_QUESTIONS, figure_table

_COLUMNS = {
    "tvd_paper": ("TVD, all rollouts", 4),
    "tvd": ("TVD, left out", 4),
    "rmse": ("rmse", 4),
    "coverage": ("coverage", 2),
    "width": ("width", 3),
    "saving": ("token saving", 1),
}

# The title and the caption of each plot, by the name of its file.
_CAPTIONS = {
    "error": (
        "Error against tokens",
        "Lines are the densest grid, and dots the sparser ones. A token saving is the horizontal "
        "distance to the paper's line. Bands overlap because questions differ, so compare methods "
        "by the saving.",
    ),
    "coverage": ("Coverage", "On the densest grid, where the reference lies between .05 and .95."),
    "tvd_paper": ("TVD against all rollouts", "As in the paper: the reference holds the sample."),
    "tvd": ("TVD against left-out rollouts", "The reference's own noise is a floor under these."),
    "noise": (
        "The noise law",
        "Between disjoint samples of S rollouts at each position. Theory's slope is −0.5.",
    ),
    "ablations": (
        "Ablations",
        "At S=20. Near a fork is within 8 tokens of a step of the reference above .2 and "
        "4 standard errors.",
    ),
    "showcase": (
        "One question",
        "{showcase_question}, with 90% intervals. TVD is from the top panel.",
    ),
}


def write_page(results: xr.Dataset, out: Path) -> None:
    (out / "figures").mkdir()
    pictures = []
    for name, figure in plots.figures_of(results):
        (out / "figures" / f"{name}.png").write_bytes(png(figure, dpi=150))
        title, caption = _CAPTIONS[name]
        pictures.append((data_uri(figure), title, caption.format_map(results.attrs)))
    template = environment(PackageLoader("fpa_bayes.studies")).get_template("study.html")
    groups = figure_table(results).groupby("group", sort=False)
    page = template.render(
        headlines=headlines(results),
        left_out=json.loads(results.attrs["left_out"]),
        least_questions=LEAST_QUESTIONS,
        pictures=pictures,
        header=["estimator", "S", "N", "questions", "tokens", *(h for h, _ in _COLUMNS.values())],
        tables={group: _cells(rows) for group, rows in groups},
    )
    (out / "study.html").write_text(page, encoding="utf-8")


def headlines(results: xr.Dataset) -> list[str]:
    """For each group, the best methods in its table, and the noise law's slope."""
    lines = []
    for group, rows in figure_table(results).groupby("group", sort=False):
        lines.append(f"{visible(str(group))}, {counted(rows['questions'].max(), 'question')}:")
        best = (
            rows.dropna(subset="rmse").sort_values(["samples", "rmse"]).groupby("samples").head(1)
        )
        lines += [
            f"  least rmse at S={row['samples']}: {_run(row)}" for row in best.to_dict("records")
        ]
        # A run that beats all of the paper's has no saving, and a worse one must not stand for it.
        measured = rows[~rows["samples"].isin(best["samples"][best["saving"].isna()])]
        for row in measured.dropna(subset="saving").nlargest(1, "saving").to_dict("records"):
            lines.append(f"  largest token saving, at S={row['samples']}: {_run(row)}")
        if "noise_slope" in results and results["noise_slope"].sel(group=group).notnull().any():
            slope, low, high = results["noise_slope"].sel(group=group).values
            lines.append(f"  noise slope {_figure(slope, low, high, 2)}; theory says -0.5")
    return lines


def _run(row: TableRow) -> str:
    stride = f" with N={row['stride']}" * (row["stride"] > 1)
    saving = "" if pd.isna(row["saving"]) else f", token saving {_cell(row, 'saving')}"
    return f"{row['estimator']}{stride}, rmse {row['rmse']:.4f}{saving}"


def _cell(row: TableRow, name: str) -> str:
    return _figure(row[name], row[f"{name}_low"], row[f"{name}_high"], _COLUMNS[name][1])


def _figure(value: float, low: float, high: float, digits: int) -> str:
    """With its interval, if it has one that these digits can show."""
    is_shown = decimal(low, digits) != decimal(high, digits)
    return with_interval(value, low, high, digits) if is_shown else decimal(value, digits)


def _cells(rows: pd.DataFrame) -> list[list[str]]:
    return [
        [
            *(str(row[name]) for name in ("estimator", "samples", "stride", "questions")),
            "–" if pd.isna(row["tokens"]) else f"{row['tokens']:,.0f}",
            *(_cell(row, name) for name in _COLUMNS),
        ]
        for row in rows.to_dict("records")
    ]
