"""Contrasts, summaries and numbers, as plots and pages."""

import re
from html import unescape

import numpy as np
import pytest

import fpa_bayes as fpa
from tests.reporting.support import conditions, drawn, legend, quick_fit, quick_report


@pytest.fixture(scope="module")
def sides():
    return [quick_fit(data) for data in conditions().values()]


@pytest.fixture(scope="module")
def numeric():
    return quick_fit(fpa.simulate(positions=20, forks=[9], numeric=True, samples=60)[0])


def text_of(report):
    main = re.search("<main>(.*)</main>", report.html, re.DOTALL)[1]
    return " ".join(unescape(re.sub("<[^>]*>", " ", main)).split())


def test_a_contrast_is_drawn_under_its_conditions_names(sides):
    ax, table = fpa.plot_contrast(*sides), fpa.contrast(*sides)
    assert ax.get_ylabel() == "$hint{$<b> − plain"
    difference = table.query("outcome == 'B'")["difference"].values
    assert drawn(ax, "difference B")[0].get_ydata()[::2] == pytest.approx(difference)
    assert drawn(ax, "parting")[0].get_xdata()[0] + 0.5 == table.attrs["parts_at"] == 10
    ax.figure.canvas.draw()


@pytest.mark.slow
def test_a_contrasts_page_says_where_they_part(sides):
    report = fpa.report_contrast(*sides)
    assert fpa.contrast(*sides).attrs["summary"] in text_of(report)
    assert "<mark> word10</mark>" in report.html and "$<b>" not in report.html


def test_groups_are_drawn_as_their_mean_curves(fit, flat):
    groups = {"forked": [fit, fit], "flat": [flat, flat]}
    ax = fpa.plot_summary(groups, level=0.9)
    rows = fpa.mean_curve(groups, level=0.9).query("group == 'flat' and outcome == 'final answer'")
    assert drawn(ax, "flat")[0].get_ydata() == pytest.approx(rows["mean"].values)
    assert legend(ax) == ["forked", "flat", "90% interval"]


@pytest.mark.slow
def test_a_summarys_page_has_its_figures(fit, flat):
    fits = [fit, fit, flat, flat, flat]
    row = fpa.summary(fits).set_index("measure").loc["has_fork"]
    text = text_of(fpa.report_summary(fits))
    assert f"with a fork {row['mean']:.0%} {row.low:.0%} to {row.high:.0%} 5" in text
    assert not re.search(r"\b(nan|inf)\b", text)


def test_a_number_is_drawn_in_its_own_unit(numeric):
    ax, curve = fpa.plot(numeric), fpa.curve_summary(numeric)
    assert ax.get_ylabel() == "Mean score"
    assert drawn(ax, "mean score")[0].get_ydata()[::2] == pytest.approx(np.ravel(curve["mean"]))
    assert ax.get_ylim()[0] < curve["low"].min() < curve["high"].max() < ax.get_ylim()[1]
    with pytest.raises(fpa.FpaError, match="no shares to stack"):
        fpa.plot_stacked(numeric)


def test_a_numbers_report_speaks_of_its_mean(numeric):
    text = text_of(quick_report(numeric, beside=True))
    assert "The mean score forks at token 9" in text
    assert not re.search(r"TVD|settled|\bnan\b", text)
