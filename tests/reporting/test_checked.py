"""A judge with known errors, from its sheet to every output of the corrected fit."""

import html
import json
import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from typer.testing import CliRunner

import fpa_bayes as fpa
from fpa_bayes.cli.app import app
from fpa_bayes.data.edits import edits_of, sides_of
from tests.agents import vault
from tests.engines.fakes import FakeEngine
from tests.models.misreading import chosen, judged, loaded, two_way
from tests.outcomes.test_checking import collected, judge_of, labelled, misses

pytestmark = pytest.mark.slow
# The toy model rambles if it turns right, and the judge misses six in ten of those.
RAMBLES, MISSED = 0.37, 0.6


def command(*words):
    done = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    return " ".join(done.output.split())


def paragraph(page, name="scorer"):
    return html.unescape(re.search(rf'id="{name}">(.*?)</p>', page, re.DOTALL)[1])


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    collected(run := tmp_path_factory.mktemp("checked") / "run", samples=200)
    labelled(sheet := fpa.check(run, run.parent / "sheet.csv", size=14))
    return run, sheet


def test_an_unchecked_judge_is_never_taken_for_the_truth(study, tmp_path):
    assert "of the judge’s labels, which nobody" in command("fit", study[0], "--out", tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "nobody has checked" in paragraph(page) and "not checked" in paragraph(page, "methods")
    checks = fpa.diagnostics(fit := fpa.load_fit(tmp_path / "fit.nc")).set_index("name")
    assert checks.loc["judge errors", "verdict"] == "warn"
    assert "not whether it is right" in checks.loc["judge agreement", "advice"]
    with pytest.raises(fpa.FpaError, match="checked"):
        fpa.scorer_errors(fit)


def test_the_report_has_the_judge_s_error_and_both_curves(study, tmp_path):
    run, sheet = study
    command("fit", run, "--out", tmp_path)
    said = command("fit", run, "--checked", sheet, "--out", tmp_path)
    fit, page = fpa.load_fit(tmp_path / "fit.nc"), (tmp_path / "report.html").read_text()
    assert (
        fit["posterior"]
        .to_dataset()
        .equals(fpa.fit(fpa.load(run), checked=sheet)["posterior"].dataset)
    )
    missed = fpa.scorer_errors(fit).set_index(["truth", "read_as"]).loc["yes", "no"]
    assert missed["low"] < MISSED < missed["high"] and missed["high"] - missed["low"] < 0.25
    assert f"reads {missed['mean']:.0%} (" in paragraph(page) and paragraph(page) in said
    assert f"{missed['found']} of the {missed['checked']:,} read as" in page
    assert "We checked the judge" in (tmp_path / "methods.txt").read_text()
    assert pd.read_csv(tmp_path / "scorer_errors.csv")["mean"][1] == pytest.approx(
        missed["mean"], 1e-4
    )
    assert json.loads(re.search(r'id="payload">(.*?)</script>', page)[1])["asRead"]
    lines = {line.get_gid(): line.get_ydata()[0] for line in fpa.plot(fit).lines}
    assert lines["mean yes"] == pytest.approx(RAMBLES, abs=0.06)
    assert lines["as read yes"] == pytest.approx(RAMBLES * (1 - MISSED), abs=0.05)
    assert fpa.diagnostics(fit).set_index("name").loc["judge errors", "verdict"] == "pass"


@pytest.mark.parametrize("cheaper", [{"samples": 20}, {"budget": 1500}])
def test_a_cheaper_run_keeps_the_checks_of_its_own_rollouts(study, tmp_path, cheaper):
    analysis = fpa.analyse(study[0], tmp_path, checked=study[1], draws=50, **cheaper).analysis
    assert 0 < analysis.main.errors.checking.rollouts <= analysis.main.counts.sum()
    assert not analysis.scores and "as read" in analysis.notes[0]


def test_a_run_s_results_are_those_of_its_tree(tmp_path):
    asked = {"questions": [{"prompt": "Which way?"}, {"prompt": "Where to?"}], "paths": 2}
    tree = collected(run := tmp_path / "run", prompt=None, samples=12, **asked)
    labelled(sheet := fpa.check(run, tmp_path / "sheet.csv", size=20))
    fits = fpa.fit(tree, checked=sheet, draws=50)
    results = fpa.analyse(run, tmp_path / "results", checked=sheet, draws=50, jobs=1)
    for entry in results.index.entries:
        stored = fpa.load_fit(tmp_path / "results" / entry.folder / "fit.nc")
        assert stored["posterior"].to_dataset().equals(fits[entry.name]["posterior"].to_dataset())
    pd.testing.assert_frame_equal(results.index.errors.table, fpa.scorer_errors(fits))
    pd.testing.assert_frame_equal(
        fpa.summary(tmp_path / "results", outcome="yes"), fpa.summary(fits, outcome="yes")
    )
    assert "checked rollouts of the run" in paragraph(results.page.read_text())


def test_an_edit_s_effect_is_on_the_true_outcome(tmp_path):
    collected(run := tmp_path / "run", samples=200)
    labelled(sheet := fpa.check(run, tmp_path / "sheet.csv", size=14))
    edit = {"after": "I think", "text": " right", "samples": 200, "engine": FakeEngine()}
    with pytest.raises(fpa.FpaError, match="no such file"):
        fpa.intervene(run, **edit, outcome=judge_of(misses)[0], checked=tmp_path / "lost.csv")
    assert not edit["engine"].requests
    fpa.intervene(run, **edit, outcome=judge_of(misses)[0])
    [given] = fpa.intervene(run, **edit, outcome=judge_of(misses)[0], checked=sheet).itertuples()
    as_read, true = (fpa.fit(fpa.load(run), checked=each) for each in (None, sheet))
    assert fpa.interventions(true)["effect"].item() == given.effect
    assert fpa.interventions(as_read, "yes")["edited"].item() == pytest.approx(1 - MISSED, abs=0.1)
    row = fpa.interventions(true, "yes").iloc[0]
    # The edited side's true share on a grid, for each draw of the judge's two rates there.
    [(position, slot), _] = sides_of(edits_of(data := fpa.load(run))[0])
    hits = data["counts"].sel(position=position, branch=slot, outcome="yes").item()
    rates = true["posterior"]["error_rate"].sel(position=position)
    missed, invented = (rates.sel(outcome=each).values.reshape(-1, 1) for each in ("yes", "no"))
    share = np.linspace(0, 1, 2001)
    chance = stats.binom.pmf(hits, 200, share * (1 - missed) + (1 - share) * invented)
    assert row["edited"] == pytest.approx((chance @ share / chance.sum(1)).mean(), abs=0.015)
    assert row["untouched"] == pytest.approx(RAMBLES, abs=0.1)


@pytest.mark.filterwarnings("ignore:.*as read")
def test_edits_and_exports_of_a_tree_share_its_checks(tmp_path):
    asked = {"questions": [{"id": "a", "prompt": "Which way?"}, {"id": "b", "prompt": "Where to?"}]}
    collected(run := tmp_path / "run", prompt=None, samples=100, **asked)
    labelled(sheet := fpa.check(run, tmp_path / "sheet.csv", size=20))
    edit = {"question": "b", "after": "I think", "text": " right", "engine": FakeEngine()}
    given = fpa.intervene(run, **edit, samples=100, outcome=judge_of(misses)[0], checked=sheet)
    fits = fpa.fit(tree := fpa.load(run), checked=sheet)
    assert given["effect"].item() == fpa.interventions(fits["b"])["effect"].item()
    assert fpa.interventions(fits["b"], "yes")["edited"].item() > 0.8
    command("export", run, "--checked", sheet, "--success", "yes", "--out", tmp_path / "a.jsonl")
    assert pd.read_json(tmp_path / "a.jsonl", lines=True)["effect"].tolist() == pytest.approx(
        fpa.preference_pairs(fits, tree, "yes")["effect"].tolist()
    )


def test_training_pairs_and_counterfactuals_follow_the_correction(study, tmp_path):
    run, sheet = study
    fit = fpa.fit(data := fpa.load(run), checked=sheet)
    with pytest.warns(fpa.FpaWarning, match="picked by its outcome as read"):
        pairs = fpa.preference_pairs(fit, data, "yes")
    assert pairs["effect"].max() > 0.8
    with pytest.warns(fpa.FpaWarning, match="as read"):
        command(
            "export", run, "--checked", sheet, "--success", "yes", "--out", tmp_path / "a.jsonl"
        )
    assert pd.read_json(tmp_path / "a.jsonl", lines=True)["effect"].max() == pytest.approx(
        pairs["effect"].max()
    )
    table = fpa.counterfactual_importance(
        fit, data, "yes", embed=lambda texts: [["right" in t, "right" not in t] for t in texts]
    )
    assert table["effect"][0] < -0.8


def test_an_episode_that_its_judge_misread_is_shown_as_it_was(tmp_path):
    def broke_in(text):
        return "yes" if "tool call: drill()" in text else "no"

    judge = judge_of(lambda text: "no" if "search" in text else broke_in(text), "Break in?")[0]
    options = {"transcript": vault.TRANSCRIPT, "agent": vault.finish, "samples": 30}
    data = fpa.collect(**options, outcome=judge, out=tmp_path / "run")
    labelled(sheet := fpa.check(data, tmp_path / "sheet.csv", size=20), broke_in)
    fit = fpa.fit(data, checked=sheet, draws=100)
    curve = fpa.curve_table(fit).query("outcome == 'yes'")["mean"]
    assert curve.to_numpy() == pytest.approx(vault.true_curve("forced"), abs=0.2)
    page = fpa.report(fit, diagnostic_plots=False).html
    assert "The episode itself was read as “no”, and is truly “yes”." in paragraph(page)
    turn = re.search(r"largest (?:at the start|after turn (\d+)),", paragraph(page))[1]
    assert int(turn or 0) in data["position"] and "not checked" not in paragraph(page)


def test_a_function_s_labels_are_called_so(tmp_path):
    fit = fpa.fit(collected(tmp_path / "run", lambda response: misses(response)), draws=50)
    page = fpa.report(fit, diagnostic_plots=False).html
    assert paragraph(page) == "The curve is of the labels that the outcome’s function gave."


def test_measured_rates_and_bias_are_those_of_the_simulation():
    rng = np.random.default_rng(0)
    rollouts = judged(np.repeat([0.4, 0.8], 10), two_way(0.3, 0.05), rng, samples=60)
    fit = fpa.fit(loaded(rollouts), checked=chosen(rollouts, 500, rng, ["outcome"]), draws=100)
    table = fpa.scorer_errors(fit, level=0.98)
    wrong = rollouts["truth"] != rollouts["outcome"]
    known = [wrong.mean(), *wrong.groupby(rollouts["truth"]).mean()[table["truth"][1:]]]
    assert (table["low"] < known).all() and (known < table["high"]).all()
    rollouts["truth"] = rng.normal(rollouts["position"] > 200)
    rollouts["outcome"] = rollouts["truth"] + rng.normal(1, 0.3, len(rollouts))
    fit = fpa.fit(loaded(rollouts, numeric=True), checked=chosen(rollouts, 100, rng), draws=100)
    assert fpa.scorer_errors(fit)["mean"][0] == pytest.approx(1, abs=0.1)
    said = paragraph(fpa.report(fit, diagnostic_plots=False).html)
    assert "differ from the truth by +" in said and "itself was not checked" in said
