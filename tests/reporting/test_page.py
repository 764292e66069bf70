import json
import re
from html import unescape

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import fpa_bayes as fpa
from fpa_bayes.analysis.findings import Findings
from fpa_bayes.data.building import build_tree
from tests.reporting.support import quick_report as quick


def payload_of(report):
    return json.loads(re.search(r'id="payload">(.*?)</script>', report.html)[1])


@pytest.mark.slow
def test_a_stored_fit_gives_the_same_page(tmp_path):
    fit = fpa.fit(fpa.datasets.example())
    fpa.save_fit(fit, tmp_path / "fit.nc")
    report = fpa.report(fpa.load_fit(tmp_path / "fit.nc"), tmp_path / "deep" / "report.html")
    assert report.path.read_text("utf-8") == report.html == fpa.report(fit).html
    titles = re.findall(r'<img src="data:image/png[^"]+" alt="([^"]+)"', report.html)
    assert titles == ["Predictive fit", "Convergence", "Cross-validation"]
    assert len(payload_of(report)["models"]) == 2
    assert not plt.get_fignums() and len(repr(report)) < 300


@pytest.mark.slow
def test_one_level_reaches_the_whole_page(fit, simulated):
    html = fpa.report(fit, level=0.66, reference=simulated[1]).html
    assert set(re.findall(r"(\d+)% (?:credible|interval|predictive)", html)) == {"66"}
    assert set(re.findall(r"<th[^>]*>[^<]*\((\d+)%\)", html)) == {"66"}
    fork, score = fpa.forks(fit, level=0.66).iloc[0], fpa.score(fit, simulated[1], level=0.66)
    assert f"{fork.size_low:.2f}–{fork.size_high:.2f}" in html
    assert f'"TVD">{score.tvd:.3f}<' in html and f'"Coverage">{score.coverage:.0%}<' in html


def test_the_papers_model_has_ours_beside_it(pooled):
    html = unescape(quick(pooled, beside=True).html)
    assert re.findall(r'data-model="\d"[^>]*>([^<]*)', html) == [
        "pooled (the paper’s)",
        "branching",
    ]


def test_a_failed_check_comes_before_the_curve():
    with pytest.warns(fpa.FpaWarning):
        fit = fpa.fit(fpa.load([[5, 5]] * 3, outcomes=["A", "Other"]), "raw")
    html = quick(fit).html
    assert 0 < html.index("Failed check, other outcomes") < html.index('id="response"')


def test_forced_branches_are_marked():
    table = pd.DataFrame(
        [
            (0, "a", 0.9, False, "A", 30),
            (0, "Wait", 0.001, True, "B", 30),
            (1, "b", 1, False, "A", 30),
        ],
        columns=["position", "token", "token_prob", "is_forced", "outcome", "count"],
    )
    fit = fpa.fit(fpa.load(table))
    report = quick(fit)
    branches = payload_of(report)["branches"]
    assert [branches["token"][index] for index in branches["forced"]] == ["“Wait”"]
    assert ">forced</td>" in report.html
    assert "forced" in fpa.plot_branches(fit).get_xticklabels()[1].get_text()


def test_the_predictive_plot_compares_like_with_like(fit, simulated):
    outcome, tree = Findings.of(fit).predictive_shares
    raw = fpa.outcome_curve(simulated[0]).sel(outcome=outcome).values
    assert tree["observed_data"]["share"].values == pytest.approx(raw)
    replicated = tree["posterior_predictive"]["share"].mean(("chain", "draw")).values
    mean = fpa.curve_summary(fit)["mean"].sel(outcome=outcome).values
    assert np.abs(replicated - mean).max() < 0.03


@pytest.mark.slow
def test_a_tree_gets_an_index_reports_and_the_token_table(tmp_path):
    data = build_tree({name: fpa.simulate(positions=12)[0] for name in ("a b", "A?b", "..", "nul")})
    report = quick(fpa.fit(data, "raw"), tmp_path / "out", reference=data)
    links = re.findall(r'href="([^"]*report.html)"', report.html)
    assert len({link.lower() for link in links}) == 4
    assert sorted(links) == sorted(
        path.relative_to(tmp_path / "out").as_posix() for path in tmp_path.rglob("report.html")
    )
    assert len(pd.read_csv(tmp_path / "out" / "tokens.csv")) == 48


@pytest.mark.slow
def test_an_index_says_what_was_not_measured_and_summarises_none_of_it(unfinished, tmp_path):
    html = quick(build_tree({}).assign({"a": unfinished, "b": unfinished}), tmp_path).html
    assert html.count("32% measured") == 2 and "2 of the 2 questions are left out" in html
    assert "Share of questions" not in html


def test_mistakes_are_named_and_overwrite_nothing(fit, flat, simulated, tmp_path):
    rollouts, fits = tmp_path / "tokens.csv", build_tree({})
    rollouts.write_text("position,outcome\n0,A\n")
    (page := tmp_path / "mine.html").write_text("<p>mine")
    fits["q"] = fit
    assert "forks in 2 places" in quick(fits).html
    fits["r"] = flat
    for call, message in [
        (lambda: quick(fit, rollouts), "must end in .html"),
        (lambda: quick(fit, page), "is not a report"),
        (lambda: quick(fits, tmp_path), "not an earlier result"),
        (lambda: quick(fits), "give report a folder"),
        (lambda: quick(fits, tmp_path / "out", reference=simulated[0]), "lacks 'q'"),
        (lambda: quick(fit, beside=flat), "other positions"),
        (lambda: quick(simulated[0]), "result from fpa.fit"),
    ]:
        with pytest.raises(fpa.FpaError, match=message):
            call()
    assert set(tmp_path.iterdir()) == {rollouts, page} and page.read_text() == "<p>mine"
    assert rollouts.read_text() == "position,outcome\n0,A\n"


@pytest.mark.slow
def test_deepseeks_text_reads_normally(shared):
    data = fpa.load(shared / "data/forking-fast/deepseek/row004.json.gz")
    text = "".join(payload_of(quick(fpa.fit(data, "raw")))["pieces"])
    assert "The least common multiple of 14 and 6" in text and not {"Ġ", "Ċ"} & set(text)
