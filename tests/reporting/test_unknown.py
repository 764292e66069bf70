import re

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import fpa_bayes as fpa
from fpa_bayes.analysis.findings import Findings
from fpa_bayes.data.named_outcomes import select_outcome
from fpa_bayes.data.non_answers import NON_ANSWERS
from fpa_bayes.reporting import prose
from fpa_bayes.reporting.outcomes import PALETTE, outcome_colours
from tests.analysis.hiding import as_scores, hidden
from tests.reporting.support import drawn, legend, quick_fit, quick_report

STOPPED = {"content_filter": "Filtered", "budget": "Out of budget", "length": "Cut off"}


def told(data):
    found = Findings.of(quick_fit(data))
    return " ".join([prose.headline(found), *prose.explanation(found)])


def table_with(reason, answers=("bad", "fine", "fine", "fine")):
    """A fifth of the rollouts have no outcome, and only their finish reason says why."""
    ends = [(answer, "stop") for answer in answers] + [("", reason)] * (len(answers) // 4)
    rows = [(position, *end, 9) for position in range(6) for end in ends * 8]
    table = pd.DataFrame(rows, columns=["position", "outcome", "finish_reason", "length"])
    with pytest.warns(fpa.FpaWarning, match="empty outcomes"):
        return fpa.load(table)


def test_a_judge_s_declines_show_in_the_claim():
    said = told(hidden([0.8] * 10, 0.15, "Other"))
    assert re.search(r"The outcome of 1\d% of the rollouts is unknown \(“Other”\)", said)
    high, most = re.search(r"probability \d+% \(\d+–(\d+)%; worst case \d+–(\d+)%\)", said).groups()
    assert int(high) < 80 < int(most)


def test_what_rounding_would_hide_is_not_said():
    data = hidden([0.5] * 10, 0.002, "Other", samples=1000)
    assert data["counts"].sel(outcome="Other").sum() > 0
    assert "worst" not in told(data) and "unknown" not in told(data)


def test_the_headline_doubts_a_fork_that_may_be_none():
    shares = {0: [0.38, 0.32, 0.3], 1: [0.18, 0.52, 0.3]}
    data = fpa.simulate([shares[row > 4] for row in range(10)], samples=600)[0]
    data = data.drop_dims("rollout").assign_coords(outcome=["A", "B", "Filtered"])
    assert "unless the unknown outcomes account for it." in told(data)


def test_a_number_is_bounded_or_is_about_the_rest():
    data = hidden([0.5] * 8, 0.4)
    assert "worst case" in told(as_scores(data))
    said = told(unbounded := as_scores(data, (None, None)))
    assert re.search(r"no number for [12]\d% of the rollouts", said) and "worst" not in said
    fits = [quick_fit(unbounded, seed=seed) for seed in (0, 1)]
    assert "% have none" in fpa.contrast(*fits).attrs["summary"]
    with pytest.warns(fpa.FpaWarning, match="about the rest"):
        fpa.summary(fits)


@pytest.mark.parametrize(("reason", "label"), STOPPED.items())
def test_each_kind_is_told_apart_by_its_finish_reason(reason, label):
    many = [f"answer {k}" for k in range(60)]
    fit = quick_fit(data := table_with(reason, many), "raw")
    counts = fit["observed_data"]["counts"].sum("position").to_series()
    assert counts[label] == counts.sum() / 5 and counts["Other"] == 0
    assert fpa.score(fit, data)["raw_tvd"] == pytest.approx(0)
    page = quick_report(fit)
    assert f"“{label}” is no answer: it counts {NON_ANSWERS[label].meaning}" in page.html
    assert f"“{label}” counts the {NON_ANSWERS[label].meaning}, 720 in all" in page.methods


@pytest.mark.parametrize(
    ("reason", "check", "remedy"),
    [
        ("content_filter", "filtered rollouts", "a server without the filter"),
        ("budget", "unfinished rollouts", "a higher --budget"),
    ],
)
@pytest.mark.parametrize("outcome", ["answer", "length"])
def test_a_check_fails_with_the_cause_and_the_remedy(reason, check, remedy, outcome):
    with pytest.warns(fpa.FpaWarning) as heard:
        fit = fpa.fit(select_outcome(table_with(reason), outcome))
    assert any(re.search(f"check, {check}.*20.0%.*{remedy}", str(w.message)) for w in heard)
    assert fpa.diagnostics(fit).set_index("name").loc["other outcomes", "figure"] == 0


def test_a_jump_in_what_is_filtered_could_hide_a_fork():
    said = told(hidden([0.8] * 10, np.repeat([0, 0.9], 5), samples=100))
    assert said.startswith("No fork was found.") and "but it could hide one." in said


@pytest.mark.slow
def test_the_page_shows_the_worst_case_of_the_selection(visit, tmp_path):
    fit = quick_fit(hidden(np.repeat([0.2, 0.8], 4), 0.5))
    page = visit(quick_report(fit, tmp_path / "report.html").path)
    page.click('#response [data-row="5"]')
    row = page.locator("#values tbody tr", has_text="bad").locator("td").nth(2).inner_text()
    own = fpa.correct_probability(fit).iloc[5]
    assert list(map(float, re.findall(r"\d+", row))) == pytest.approx(100 * own.values, abs=0.51)
    drawing = "document.getElementById('plot').toDataURL()"
    shown = page.evaluate(drawing)
    page.click('[data-layer="worst"]')
    assert page.evaluate(drawing) != shown


def test_each_kind_has_a_colour_of_its_own():
    data = fpa.simulate(positions=5)[0][["counts"]].reindex(outcome=list(NON_ANSWERS))
    assert len(set(outcome_colours(data).values()) - set(PALETTE)) == len(NON_ANSWERS)


def test_plots_draw_the_worst_case():
    fit = quick_fit(hidden(np.repeat([0.2, 0.8], 4), 0.5))
    ax, table = fpa.plot(fit), fpa.curve_table(fit).query("outcome == 'bad'")
    [band] = drawn(ax, "worst bad")
    assert band.get_paths()[0].vertices[:, 1].max() == pytest.approx(table["worst_high"].max())
    assert {"worst case", "Filtered (text withheld)"} <= set(legend(ax))
    assert not drawn(ax, "worst Filtered") and drawn(fpa.plot_importance(fit), "worst")
    assert "worst case" in legend(fpa.plot_branches(fit))
    assert drawn(fpa.plot_contrast(fit, fit), "worst bad")
    assert drawn(fpa.plot_summary([fit, fit]), "worst all")
    plt.close("all")
