"""`fpa summary` and `fpa contrast`, on what `fpa fit` wrote."""

from pathlib import Path

import pandas as pd
import pytest

import fpa_bayes as fpa
from fpa_bayes.data.building import build_tree
from tests.reporting.support import conditions, quick_fit

pytestmark = pytest.mark.slow


def test_a_run_with_conditions_gets_contrasts_and_a_paired_summary(run_fpa, monkeypatch):
    monkeypatch.setattr("fpa_bayes.reporting.page.diagnostic_pictures", lambda analysis: [])
    monkeypatch.setattr("fpa_bayes.reporting.folder.overview", lambda analysis: None)
    monkeypatch.setattr("fpa_bayes.reporting.folder.png", lambda figure: b"")
    named = {f"q{n}\x1b@{k}": data for n in (0, 2) for k, data in conditions(n).items()}
    fpa.save(build_tree(named), "run.nc")
    result = run_fpa("fit", "run.nc", "--jobs", 1, "--draws", 60)
    assert result.code == 0 and result.out.count("The curves part at token 10") == 2
    assert "\x1b" not in result.out + result.err
    index = Path("results/index.html").read_text("utf-8")
    pages = [path.relative_to("results") for path in Path("results").rglob("contrast.html")]
    assert len(pages) == 2 and all(f'href="{page.as_posix()}"' in index for page in pages)
    assert index.index("Share of questions with a fork") < index.index('id="questions"')

    assert run_fpa("summary", "results").code == 0
    own, again = (pd.read_csv(f"{folder}/summary.csv") for folder in ("results", "summary"))
    pd.testing.assert_frame_equal(own, again)
    difference = own.query("paired and measure == 'has_fork'").iloc[0]
    assert abs(difference["mean"]) == 1 and difference["questions"] == 2


def test_stored_fits_are_named_after_their_files(run_fpa):
    fits = [
        quick_fit(data.drop_attrs().assign_attrs(design="mixture"))
        for data in conditions().values()
    ]
    for name, fit in zip(("base", "tuned"), fits, strict=True):
        fpa.save_fit(fit, f"{name}/fit.nc")
    result = run_fpa("contrast", "base", "tuned/fit.nc", "--names", "x", "y")
    assert "under y than under x" in " ".join(result.out.split())
    result = run_fpa("contrast", "base/fit.nc", "tuned/fit.nc")
    assert "under tuned than under base" in " ".join(result.out.split())
    written = pd.read_csv("contrast/contrast.csv")["difference"]
    assert written.values == pytest.approx(fpa.contrast(*fits)["difference"].values, abs=1e-5)

    Path("empty").mkdir()
    assert "has no fits" in run_fpa("summary", "empty").err
    assert "given twice" in run_fpa("summary", "base", "base").err
    assert "needs two fits" in run_fpa("contrast", "base").err
