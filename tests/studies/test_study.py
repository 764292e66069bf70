import json
import re
import shutil
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import fpa_bayes as fpa
from fpa_bayes.data.building import build_tree
from fpa_bayes.studies import plots, running
from fpa_bayes.studies.aggregating import token_saving
from fpa_bayes.studies.halves import Halves
from fpa_bayes.studies.page import headlines
from fpa_bayes.studies.plots import figures_of

pytestmark = pytest.mark.slow

SMALL = {"samples": [5, 20, 50], "strides": [1, 4], "budgets": [5]}


@pytest.fixture(scope="module")
def questions():
    named = {
        f"q{s}": fpa.simulate(positions=30, samples=80, design="per-branch", seed=s)[0]
        for s in range(5)
    }
    return {"</script>$x$": build_tree(named)}


@pytest.fixture(scope="module")
def done(questions, tmp_path_factory):
    out = tmp_path_factory.mktemp("study")
    return fpa.study(questions, out, jobs=1, **SMALL), out


def test_it_writes_a_dataset_a_table_and_a_page(done):
    results, out = done
    xr.testing.assert_equal(xr.load_dataset(out / "study.nc"), results)
    table = pd.read_csv(out / "study.csv").set_index(["estimator", "samples", "stride"])
    assert table.loc[("raw", 5, 1), "rmse"] > 2 * table.loc[("branching", 5, 1), "rmse"]
    assert (table["rmse_low"] < table["rmse"]).all()
    assert (table["rmse"] < table["rmse_high"]).all()
    # Fifty samples are more than half of what was recorded.
    assert 50 not in table.index.unique("samples")
    near = table.xs((20, 1), level=["samples", "stride"])["rmse_near_forks"]
    assert near["no segmentation"] > near["pooled"]
    page = (out / "study.html").read_text(encoding="utf-8")
    assert page.count("<img") == len(list((out / "figures").iterdir())) == 7
    assert "&lt;/script&gt;$x$" in page
    assert "</script>" not in page
    assert not re.search(r"\((\S+)–\1\)", page)


def test_no_ticks_overlap_and_no_legend_covers_a_plot(done):
    for _, figure in figures_of(done[0]):
        figure.draw_without_rendering()
        axes = figure.axes
        for legend in filter(None, [*figure.legends, *(ax.get_legend() for ax in axes)]):
            assert not legend.get_window_extent().count_overlaps([ax.bbox for ax in axes])
        for ax in axes:
            boxes = [each.get_window_extent() for each in ax.get_xticklabels() if each.get_text()]
            assert not any(first.overlaps(second) for first, second in pairwise(boxes))


def test_unknown_lengths_are_not_zero_and_a_bad_file_costs_only_itself(tmp_path):
    (folder := tmp_path / "group").mkdir()
    data = fpa.simulate(positions=12, samples=20)[0]
    fpa.save(data, folder / "known.nc")
    np.save(folder / "unknown.npy", data["counts"].sum("branch").values)
    (folder / "bad.csv").write_text("a,b\n")
    (folder / "row097.gz").write_bytes(b"")
    with pytest.warns(fpa.FpaWarning, match="left out.*(bad.csv|row097.gz)"):
        results = fpa.study(folder, tmp_path / "out", samples=[5], strides=[1], budgets=[5], jobs=1)
    even = results.sel(estimator="pooled", samples=5, stride=1).squeeze()
    assert even["questions"] == 2
    assert even["tokens"][0] == fpa.thin(Halves.of(data).first, 5)["generated_tokens"].sum()
    # Two questions are too few for an interval.
    assert even["rmse"].isnull().values.tolist() == [False, True, True]
    page = (tmp_path / "out/study.html").read_text(encoding="utf-8")
    assert "bad.csv" in page and "row097.gz" in page and str(tmp_path) not in page
    assert "nan" not in plots.noise_law(results).axes[1].get_legend().get_texts()[0].get_text()


@pytest.mark.parametrize("best", ["raw", "branching", "adaptive"])
def test_the_headline_names_the_best_method_of_the_table(done, best):
    results = done[0].copy(deep=True)
    results["rmse"].loc[{"estimator": best, "samples": 5, "stride": 1}] = 0
    results["saving"].loc[{"samples": 5}] = 100
    results["saving"].loc[{"estimator": best, "samples": 5}] = np.nan
    assert not any("saving, at S=5" in line for line in headlines(results))
    assert any(f"least rmse at S=5: {best}, rmse 0.0000" in line for line in headlines(results))


def test_a_rerun_removes_stale_plots_and_keeps_an_edited_table(tmp_path):
    data, options = fpa.simulate(positions=8, samples=40)[0], {"budgets": [], "jobs": 1}
    fpa.study(data, tmp_path, samples=[20], strides=[1], **options)
    assert (tmp_path / "figures/ablations.png").exists()
    fpa.study(data, tmp_path, samples=[5], strides=[1], **options)
    assert not (tmp_path / "figures/ablations.png").exists()
    (tmp_path / "study.csv").write_text("my notes")
    with pytest.raises(fpa.FpaError, match="has been changed"):
        fpa.study(data, tmp_path, samples=[5], strides=[1], **options)
    assert (tmp_path / "study.csv").read_text() == "my notes"


def test_a_study_of_format_1_opens_and_is_kept_when_the_call_is_run_again(tmp_path):
    stored = Path(__file__).parents[1] / "stored/study-v1"
    out = shutil.copytree(stored, tmp_path / "study")
    earlier = xr.load_dataset(out / "study.nc")
    assert earlier.attrs["format_version"] == 1
    with pytest.warns(fpa.FpaWarning, match="earlier-1"):
        results = fpa.study(out / "rollouts.nc", out, samples=[5], strides=[1], budgets=[], jobs=1)
    assert (out / "earlier-1/study.nc").read_bytes() == (stored / "study.nc").read_bytes()
    where = {"estimator": "raw", "statistic": "value"}
    assert results["tokens"].sel(where).item() == earlier["tokens"].sel(where).item()


@pytest.mark.filterwarnings("ignore::fpa_bayes.FpaWarning")
def test_the_parts_of_an_earlier_model_are_kept_and_not_mixed_in(tmp_path, monkeypatch):
    stored = Path(__file__).parents[1] / "stored"
    sources = [stored / name for name in ("study-v2/rollouts.csv", "questions-v1.nc", "run-v2")]
    sources.append(stored / "run-v1-sharded")
    options = {"samples": [1], "strides": [1], "budgets": [], "jobs": 1}
    monkeypatch.setattr(running, "write_page", lambda *_: None)
    parts = shutil.copytree(stored / "study-v2/parts", tmp_path / "resumed/parts")
    before = {part: part.read_bytes() for part in parts.iterdir()}
    resumed = fpa.study(sources, parts.parent, **options)
    assert all(part.read_bytes() == content for part, content in before.items())
    assert len(list(parts.iterdir())) == 2 * len(before)
    xr.testing.assert_allclose(resumed, fpa.study(sources, tmp_path / "afresh", **options))


def test_the_noise_law_holds_in_simulation(done):
    results = done[0].sel(statistic="value")
    assert results["noise_slope"].item() == pytest.approx(-0.5, abs=0.1)
    np.testing.assert_allclose(results["variance_ratio"].sel(samples=[5, 20]), 1, atol=0.08)


def test_a_saving_is_read_between_the_papers_runs():
    paper = np.array([100.0, 400, np.nan, 1600]), np.array([0.4, 0.2, np.nan, 0.1])
    saving = token_saving(np.array([100.0, 200, 50]), np.array([0.2, 0.2 / 2**0.5, 0.05]), *paper)
    np.testing.assert_allclose(saving, [4, 4, np.nan])


def test_it_resumes_after_an_interruption(questions, done, tmp_path, monkeypatch):
    calls, trials = [], running.run_trials

    def interrupted_once(*arguments):
        calls.append(1)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return trials(*arguments)

    monkeypatch.setattr(running, "run_trials", interrupted_once)
    monkeypatch.setattr(running, "write_page", lambda *_: None)
    with pytest.raises(KeyboardInterrupt):
        fpa.study(questions, tmp_path, jobs=1, **SMALL)
    xr.testing.assert_identical(fpa.study(questions, tmp_path, jobs=1, **SMALL), done[0])
    assert len(calls) == 6
    fpa.study(questions, tmp_path, jobs=1, samples=[5], strides=[4], budgets=[])
    assert len(calls) == 11


def test_a_dask_cluster_gives_the_same_numbers(questions, done, tmp_path):
    from distributed import Client, LocalCluster

    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, Client(cluster) as client, joblib.parallel_config(backend="dask"):
        results = fpa.study(questions, tmp_path, **SMALL)
        assert any(client.run(lambda: "fpa_bayes.studies.trials" in sys.modules).values())
    xr.testing.assert_identical(results, done[0])


def test_what_it_cannot_do_is_named(questions, tmp_path):
    with pytest.raises(fpa.FpaError, match="too few rollouts"):
        fpa.study(questions, tmp_path / "few", samples=[90], budgets=[], jobs=1)
    fpa.save(fpa.simulate(positions=3)[0], tmp_path / "study.nc")
    with pytest.raises(fpa.FpaError, match="not an earlier result"):
        fpa.study(questions, tmp_path, jobs=1)


def test_a_slice_of_the_release_agrees_with_the_outside_scorer(shared, run_fpa, tmp_path):
    stores = [shared / f"data/forking-fast/llama/row00{row}.json.gz" for row in (2, 3)]
    options = ["--samples", "5,20", "--strides", "1", "--budgets", "5", "--jobs", "2"]
    run = run_fpa("study", *stores, "--out", "study", *options)
    assert run.code == 0, run.err
    assert "llama, 2 questions" in run.out
    table = pd.read_csv(tmp_path / "study/study.csv").set_index(["estimator", "samples"])
    for key, arguments in {
        ("pooled", 20): ["--model", "pooled", "--samples", "20"],
        ("adaptive", 5): ["--model", "branching", "--budget-of", "5"],
    }.items():
        command = [sys.executable, shared / "bench/score.py", *stores, *arguments]
        theirs = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
        for name in ("tokens", "tvd", "rmse", "coverage", "width"):
            assert table.loc[key, name] == pytest.approx(theirs[name], rel=0.03), name
