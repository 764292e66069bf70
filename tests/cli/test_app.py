import re
import subprocess
import sys
from importlib.metadata import version
from itertools import chain

from typer.main import get_command

import fpa_bayes as fpa
from fpa_bayes.cli.app import app


def test_help_imports_nothing_heavy():
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-c",
        "from fpa_bayes.cli.app import main; main()",
    ]
    run = subprocess.run([*command, "--help"], capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"pymc", "arviz", "numba", "xarray", "torch", "vllm", "matplotlib"}
    assert all(name in run.stdout for name in ("demo", "collect", "forecast", "fit", "study"))


def test_every_public_name_resolves_to_something_documented():
    assert {"load", "fit", "collect", "report", "study", "datasets"} <= set(fpa.__all__)
    assert [name for name in fpa.__all__ if not getattr(fpa, name).__doc__] == []


def test_forecast_gives_a_line_for_each_precision(run_fpa):
    fpa.save(fpa.simulate(samples=3)[0], "pilot.nc")
    run = run_fpa("forecast", "pilot.nc", "--precision", "0.4", "--precision", "0.05")
    assert run.code == 0
    first, second = run.out.splitlines()
    assert "within ±0.4" in first
    assert "±0.05 should take about" in second


def test_the_version_is_the_installed_one(run_fpa):
    assert run_fpa("--version").out == f"fpa-bayes {version('fpa-bayes')}\n"
    assert fpa.__version__ == version("fpa-bayes")


def test_collects_help_opens_with_what_most_runs_need_and_has_every_option_once(run_fpa):
    shown = run_fpa("collect", "--help").out
    groups = re.split(r"(?m)^\w.*:\n", shown)[2:]
    first, *others = (re.findall(r"(?m)^  (--[a-z-]+)", group) for group in groups)
    assert len(first) == 13 and {"--model", "--budget", "--top", "--out"} <= set(first)
    declared = [each.opts[0] for each in get_command(app).commands["collect"].params[1:]]
    assert sorted(chain(first, *others)) == sorted([*declared, "--help"])
