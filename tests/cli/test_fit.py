import contextlib
import csv
import gzip
import html
import os
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest

import fpa_bayes as fpa
from fpa_bayes.data.building import build_tree
from fpa_bayes.io.results import RECORD
from tests.reporting.support import OUTCOMES, hostile_data, trace_data

FORK = 12
WRITTEN = ["report.html", "curve.png", "fit.nc", "methods.txt"]
WRITTEN += [f"{name}.csv" for name in ("curve", "forks", "alternatives", "importance")]
OWN_MODEL = """
import numpy as np
import pymc as pm

import fpa_bayes as fpa


def build(data):
    with pm.Model(coords=fpa.coords(data)) as model:
        shares = pm.Dirichlet("shares", np.ones(data.sizes["outcome"]))
        curve = shares * np.ones((data.sizes["position"], 1))
        fpa.observe(data, pm.Deterministic("outcome_prob", curve, dims=("position", "outcome")))
    return model
"""


@pytest.fixture
def data(run_fpa):
    """Saved as rollouts.nc, in the folder where the command runs."""
    data, _ = fpa.simulate(positions=30, forks=[FORK], samples=60, design="per-branch")
    fpa.save(data, "rollouts.nc")
    return data


@pytest.fixture
def no_pictures(monkeypatch):
    """They take most of a run's time, and other tests look at them."""
    monkeypatch.setattr("fpa_bayes.reporting.page.diagnostic_pictures", lambda analysis: [])


def contents(folder="."):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


def unwrapped(text):
    return " ".join(text.split())


def page_text():
    page = Path("results/report.html").read_text("utf-8").partition("<script")[0]
    return unwrapped(html.unescape(re.sub("<[^>]*>", " ", page)))


@pytest.mark.slow
def test_it_prints_and_writes_what_the_library_finds(run_fpa, data):
    result = run_fpa("fit", "rollouts.nc", "--samples", 20, "--seed", 3, "--level", 0.8)
    assert result.code == 0
    assert {path.name for path in Path("results").iterdir()} == {RECORD, *WRITTEN}
    kept, rest = fpa.split(data, 20, seed=3)
    fit, pooled = (fpa.fit(kept, model, seed=3, level=0.8) for model in ("branching", "pooled"))
    assert fpa.load_fit("results/fit.nc")["posterior"].equals(fit["posterior"])
    curve = pd.read_csv("results/curve.csv")
    assert curve["low"].values == pytest.approx(fpa.curve_table(fit)["low"].values, abs=1e-5)
    assert pd.read_csv("results/forks.csv")["position"].tolist() == [FORK]

    said, tuning = unwrapped(result.out), pooled["tuning"].attrs
    assert f"The answer forks at token {FORK}" in said
    score = fpa.score(fit, rest)
    assert f"off by a TVD of {score.tvd:.3f}" in said
    assert f"80% intervals hold {score.coverage:.0%}" in said
    assert not {"penalty", "bandwidth", "PELT"} & set(said.split())
    assert len(result.out.splitlines()) <= 22
    page, methods = page_text(), Path("results/methods.txt").read_text("utf-8")
    assert unwrapped(methods) in page and "thinned the rollouts to 20" in methods
    assert "cost {cost}, penalty {penalty:g} and bandwidth {bandwidth:g}".format(**tuning) in page
    assert f"0–{fpa.segment_table(pooled)['end'][0]}" in page
    assert f"raw shares {score.raw_tvd:.3f}" in page and f"branching {score.tvd:.3f}" in page
    assert f"paper’s) {fpa.score(pooled, rest).tvd:.3f}" in page
    assert max(map(len, result.out.splitlines())) <= 80


@pytest.mark.slow
def test_row_39(run_fpa, row39):
    result = run_fpa("fit", row39, "--samples", 20, "--out", "results/")
    assert "at token 271" in result.out and "cut-off rollouts" in unwrapped(result.out)
    assert Path("results/report.html").stat().st_size < 6e6


@pytest.mark.slow
def test_a_file_of_one_named_question_gets_a_report(run_fpa, no_pictures):
    data = fpa.simulate(positions=12, forks=[5], jump=0.7, samples=40)[0]
    Path("many").mkdir()
    fpa.save(build_tree({"only": data}), "many/one.nc")
    assert "forks at token 5" in run_fpa("fit", "many/one.nc").out
    assert "forks at token 5" in page_text() and not Path("results/index.html").exists()

    Path("many/bad.csv").write_text("a,b\n")
    assert "forks at token 5" in run_fpa("fit", Path("many").absolute(), "--out", "all").out
    index = Path("all/index.html").read_text(encoding="utf-8")
    assert "forks at token 5" in index and "bad.csv" in index and str(Path.cwd()) not in index


def test_a_2024_table(run_fpa, shared, no_pictures):
    assert run_fpa("fit", shared / "data/forking-paths-2024/AQuA-116.csv.gz").code == 0
    assert "5,670 rollouts at 102 positions" in page_text()


@pytest.mark.slow
def test_options_reach_the_fit(run_fpa, data, no_pictures):
    fpa.to_table(data).rename(columns={"position": "step"}).to_csv("table.csv", index=False)
    options = "--model pooled --cost l2 --penalty 64 --bandwidth 3 --draws 30 --min-size 0.8"
    table = "table.csv --column position=step --design adaptive --reference rollouts.nc"
    result = run_fpa("fit", *table.split(), *options.split())
    fit = fpa.load_fit("results/fit.nc")
    assert fit["tuning"].attrs == {"cost": "l2", "penalty": 64, "bandwidth": 3}
    assert fit["posterior"].sizes["draw"] == 30
    assert fit["constant_data"].attrs["design"] == "adaptive"
    assert "No fork was found" in result.out
    assert pd.read_csv("results/curve.csv")["fork_probability"].max() == 0
    assert f"a reference of {int(data['counts'].sum()):,} rollouts" in unwrapped(result.out)


@pytest.mark.slow
def test_a_budget_is_replayed(run_fpa, data, no_pictures):
    result = run_fpa("fit", "rollouts.nc", "--budget", 6000)
    counts = fpa.load_fit("results/fit.nc")["observed_data"]["branch_counts"]
    assert (counts.values == fpa.replay(data, 6000)["counts"].values).all()
    assert "the budget was spent" in page_text() and "left out" in unwrapped(result.out)


@pytest.mark.slow
def test_a_named_outcome_and_a_table_of_numbers(run_fpa, no_pictures):
    data, _ = fpa.simulate(positions=12, forks=[5], numeric=True, samples=40)
    fpa.to_table(data).to_csv("scores.csv", index=False)
    result = run_fpa("fit", "scores.csv", "--numeric", "--draws", 50, "--tune", 20)
    assert "forks at token 5" in result.out and "TVD" not in result.out
    result = run_fpa("fit", "scores.csv", "--outcome", "length", "--draws", 50)
    assert "The curve is the mean length" in unwrapped(result.out)
    assert "The mean length is" in page_text()
    assert "unknown outcome 'tone'" in run_fpa("fit", "scores.csv", "--outcome", "tone").err


@pytest.mark.slow
def test_a_number_is_scored_on_what_thinning_left_out(run_fpa, no_pictures):
    data, _ = fpa.simulate(positions=12, forks=[5], numeric=True, samples=40)
    fpa.save(data, "scores.nc")
    said = unwrapped(run_fpa("fit", "scores.nc", "--samples", 10, "--draws", 50).out)
    score = fpa.score(fpa.load_fit("results/fit.nc"), fpa.split(data, 10)[1])
    error = float(re.search(r"360 rollouts that were left out, the curve is off by (\S+)", said)[1])
    assert error == pytest.approx(score.error, abs=0.005) and "TVD" not in said
    assert f"intervals hold {score.coverage:.0%} of the reference’s values: " in said


@pytest.mark.slow
@pytest.mark.parametrize("width", [40, 80])
def test_a_narrow_terminal_loses_no_digit_of_an_edit(run_fpa, no_pictures, monkeypatch, width):
    def words(columns):
        monkeypatch.setenv("COLUMNS", str(columns))
        printed = run_fpa("fit", "trace.nc", "--draws", 50).out
        return sorted(printed.partition("Interventions")[2].split())

    fpa.save(trace_data(sentences=34), "trace.nc")
    assert words(width) == (wide := words(100)) and "Untouched" in wide


@pytest.mark.slow
def test_sentences_edits_and_forced_answers_reach_the_files(run_fpa, no_pictures, monkeypatch):
    def embed(texts):
        return [[text.startswith("Step"), text.startswith("Perhaps")] for text in texts]

    monkeypatch.setattr(
        "fpa_bayes.analysis.sentences.counterfactual._pretrained", lambda name: embed
    )
    fpa.save(trace_data(sentences=34), "trace.nc")
    result = run_fpa("fit", "trace.nc", "--counterfactual", "--draws", 50)
    assert "sentence 30" in result.out
    assert "Interventions" in page_text() and "Counterfactual" in page_text()
    fit = fpa.load_fit("results/fit.nc")
    for name in ("importance", "interventions", "forced_answers"):
        written = pd.read_csv(f"results/{name}.csv")["low"].values
        expected = getattr(fpa, name)(fit)["low"].values
        assert written == pytest.approx(expected, abs=1e-5, nan_ok=True)
    assert pd.read_csv("results/counterfactual.csv")["effect"].idxmax() == 29


@pytest.mark.slow
def test_too_few_left_out_are_not_scored_against(run_fpa, no_pictures):
    fpa.save(fpa.simulate(positions=10, samples=20)[0], "rollouts.nc")
    result = run_fpa("fit", "rollouts.nc", "--samples", 18)
    assert result.code == 0 and "Too few rollouts were left out" in unwrapped(result.out)
    assert "coverage" not in result.out


@pytest.mark.slow
def test_a_formula_is_learned_from_all_and_serves_a_new_question(run_fpa, no_pictures):
    named = {f"q{seed}": fpa.simulate(positions=12, seed=seed)[0] for seed in range(2)}
    fpa.save(build_tree(named | {"few": fpa.thin(named["q0"], 2)}), "many.nc")
    options = ["--draws", 30, "--tune", 30, "--jobs", 1, "--samples", 10]
    result = run_fpa("fit", "many.nc", "--model", "~ entropy", *options)
    assert "1 of 3 could not be fitted" in result.err and "Where the steps are" in result.out
    table = fpa.coefficients(fpa.load_fit("results/population.nc"))
    assert pd.read_csv("results/coefficients.csv")["mean"].values == pytest.approx(
        table["mean"].values, 1e-4
    )
    assert 'id="coefficients"' in Path("results/index.html").read_text("utf-8")
    fpa.save(named["q1"], "one.nc")
    assert run_fpa("fit", "one.nc", "--model", "results/population.json", *options).code == 0
    alone, among = (fpa.load_fit(f"results/{place}fit.nc") for place in ("", "questions/q1/"))
    assert alone.attrs["model"] == "population" and alone["posterior"].equals(among["posterior"])
    run_fpa("fit", "many.nc", "--model", "results/population.json", *options)
    assert Path("results/population.json").exists()
    assert "many questions" in run_fpa("fit", "one.nc", "--model", "~ entropy").err


@pytest.mark.slow
def test_your_own_model(run_fpa, data, no_pictures):
    Path("constant.py").write_text(OWN_MODEL)
    assert run_fpa("fit", "rollouts.nc", "--model", "constant.py", "--draws", 50).code == 0
    fit = fpa.load_fit("results/fit.nc")
    assert fit.attrs["model"] == "constant.py" and "shares" in fit["posterior"]
    assert "constant.py</button>" in Path("results/report.html").read_text("utf-8")


@pytest.mark.slow
def test_text_stays_text(run_fpa, no_pictures):
    fpa.save(hostile_data(), "rollouts.nc")
    result = run_fpa("fit", "rollouts.nc")
    assert "\x1b" not in result.out
    assert "[red]a[/red]" in result.out and "[/b]" in result.out
    for path in Path("results").glob("*.csv"):
        with path.open(encoding="utf-8-sig", newline="") as file:
            cells = [cell for row in csv.reader(file) for cell in row]
        assert f"'{OUTCOMES[0]}" in cells or path.name == "importance.csv"
        assert not [cell for cell in cells if cell.lstrip().startswith(("=", "+", "@"))]


@pytest.mark.slow
def test_a_failed_checks_advice_is_given_once(run_fpa, no_pictures):
    Path("table.csv").write_text("position,outcome,count\n0,A,5\n0,Other,5\n")
    result = run_fpa("fit", "table.csv")
    assert "Failed check: other outcomes." in result.out
    assert unwrapped(result.out + result.err).count("mend the prompt") == 1


@pytest.fixture(scope="module")
def bad_inputs(tmp_path_factory):
    with contextlib.chdir(folder := tmp_path_factory.mktemp("bad")):
        data, _ = fpa.simulate(positions=8)
        fpa.save(data, "rollouts.nc")
        fit = fpa.fit(data, "raw", draws=4)
        fpa.save_fit(fit, "results/fit.nc")
        fpa.curve_table(fit).to_csv("results/curve.csv", index=False)
        fpa.save(data, "mine/fit.nc")
        Path("bad").mkdir()
        Path("bad/empty.csv").touch()
        Path("cut.json.gz").write_bytes(gzip.compress(b"{}" * 999)[:20])
        Path("none.csv").write_text("position,outcome,count\n0,A,0\n")
        Path("far.csv").write_text("position,outcome\n900,A\n")
        Path("empty.py").touch()
        Path("broken.py").write_text("def build(data):\n    return {}['x']\n")
    return folder


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("missing.json.gz", "missing.json.gz: no such file"),
        ("cut.json.gz", "cut off"),
        ("none.csv", "no rollouts"),
        ("results/fit.nc --out other", "this is a fit"),
        ("results/curve.csv", "is a result in results"),
        ("rollouts.nc --model smooth", "unknown model 'smooth'"),
        ("rollouts.nc --model missing.py", "no such file"),
        ("rollouts.nc --model empty.py", "must define build"),
        ("rollouts.nc --model broken.py", "broken.py, line 2: KeyError"),
        ("rollouts.nc --samples 5000 --out new/folder", "more than were recorded"),
        ("rollouts.nc --samples 0", "samples is 0"),
        ("rollouts.nc --stride 2", "needs samples"),
        ("rollouts.nc --samples 5 --budget 99", "not both"),
        ("rollouts.nc --level 90", "level is 90"),
        ("rollouts.nc --bandwidth nan", "bandwidth is nan"),
        ("rollouts.nc --cost l1", "unknown cost"),
        ("rollouts.nc --column step", "OURS=THEIRS"),
        ("rollouts.nc --reference far.csv", "no rollouts at the input's positions"),
        ("rollouts.nc --out rollouts.nc", "is a file"),
        ("rollouts.nc --out mine", "not an earlier result"),
        ("mine --out mine", "is the folder of rollouts"),
        ("bad", "no question could be fitted"),
    ],
)
def test_bad_input_gets_one_message_and_changes_nothing(run_fpa, bad_inputs, arguments, message):
    shutil.copytree(bad_inputs, ".", dirs_exist_ok=True)
    before = contents()
    result = run_fpa("fit", *arguments.split())
    assert result.code == 1 and message in result.err
    assert result.err.count("Error: ") == 1 + ("KeyError" in message)
    assert contents() == before


@pytest.mark.slow
def test_a_bad_file_does_not_stop_the_rest_of_a_folder(run_fpa, data):
    fpa.save(data, "in/good.nc")
    fpa.save(build_tree({"..": data, "few": fpa.thin(data, 3)}), "in/pair.nc")
    Path("in/cut.json").write_text('{"meta": ')
    Path(os.fsdecode(b"in/caf\xe9\x1b[2J.csv")).write_text("position,outcome\n0,A\n")
    result = run_fpa("fit", "in", "--samples", 20, "--jobs", 2)
    assert result.code == 1 and "3 of 5 could not be fitted" in result.err
    assert "\x1b" not in result.out + result.err
    assert "cut.json: the JSON is cut off" in result.err and "pair_few: 20 samples" in result.err
    assert sorted(path.name for path in Path("results/questions").iterdir()) == ["good", "pair"]
    in_parallel = fpa.load_fit("results/questions/good/fit.nc")["posterior"]
    assert in_parallel.equals(fpa.fit(fpa.thin(data, 20))["posterior"])
    assert pd.read_csv("results/tokens.csv").value_counts("question").tolist() == [30, 30]
    assert "pair_few could not be fitted" in Path("results/index.html").read_text("utf-8")


@pytest.mark.slow
def test_a_budget_is_shared_by_the_files_that_can_use_it(run_fpa, data, no_pictures):
    fpa.save(build_tree({"a": data, "b": data}), "in/many.nc")
    Path("in/bare.csv").write_text("position,outcome\n0,A\n1,B\n")
    result = run_fpa("fit", "in", "--budget", 9000, "--jobs", 1)
    assert result.code == 1 and "bare: a budget counts tokens" in result.err
    fits = map(fpa.load_fit, Path("results").rglob("fit.nc"))
    spent = sum(int(fit["constant_data"]["generated_tokens"].sum()) for fit in fits)
    assert spent == pytest.approx(9000, rel=0.1)


@pytest.mark.slow
def test_a_rerun_replaces_only_its_own_unchanged_results(run_fpa, no_pictures):
    for seed, name in enumerate(["one/a.nc", "two/b.nc", "c.nc", "d.nc"]):
        fpa.save(fpa.simulate(positions=8, seed=seed)[0], name)
    written = set()
    for source in ("one", "two", "c.nc", "d.nc"):
        assert run_fpa("fit", source, "--model", "raw", "--jobs", 1).code == 0
        written |= {each for path, each in contents("results").items() if path.name != RECORD}
        assert written <= set(contents("results").values())
    names = set(contents("results"))
    assert run_fpa("fit", "d.nc").code == 0
    assert set(contents("results")) == names
    assert fpa.load_fit("results/fit.nc").attrs["model"] == "branching"

    Path("results/forks.csv").write_text(Path("results/forks.csv").read_text() + "my note")
    before = contents()
    assert "forks.csv has been changed" in run_fpa("fit", "d.nc").err
    assert contents() == before


@pytest.mark.slow
def test_long_names_can_be_told_apart_in_the_terminal(run_fpa, data):
    start = "a-model-with-a-rather-long-name-and-problem"
    fpa.save(build_tree({f"{start}-330": data, f"{start}-6596": data}), "long.nc")
    printed = run_fpa("fit", "long.nc", "--jobs", 1).out
    assert "-330" in printed and "-6596" in printed
