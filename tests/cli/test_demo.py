import subprocess
import sys

import pandas as pd
import pytest

import fpa_bayes as fpa


@pytest.mark.slow
def test_the_demo_analyses_the_shipped_example(run_fpa, tmp_path):
    result = run_fpa("demo")
    assert result.code == 0
    fork = fpa.forks(fpa.fit(fpa.datasets.example())).iloc[0]
    assert pd.read_csv(tmp_path / "fpa-demo" / "forks.csv")["position"][0] == fork.position
    assert f"at token {fork.position}, “{fork.token}”" in result.out
    assert "Titanic" in (tmp_path / "fpa-demo" / "report.html").read_text("utf-8")


def test_the_commands_import_nothing_heavy_until_they_run():
    heavy = "{'pymc', 'arviz', 'numba', 'matplotlib', 'xarray'}"
    code = f"import sys, fpa_bayes.cli.demo, fpa_bayes.cli.fit; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
