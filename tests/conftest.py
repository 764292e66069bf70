import sys
from pathlib import Path
from types import SimpleNamespace

import matplotlib
import pytest
from hypothesis import HealthCheck, settings

matplotlib.use("Agg")
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="count a skipped test as a failure")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A test of many generated cases, of recorded rollouts or of an engine is never quick."""
    for item in items:
        is_generated = getattr(getattr(item, "obj", None), "is_hypothesis_test", False)
        if is_generated or "shared" in item.fixturenames or item.get_closest_marker("engine"):
            item.add_marker(pytest.mark.slow)


def _fail_if_skipped(report, config):
    if report.skipped and config.getoption("--no-skips"):
        report.outcome = "failed"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _fail_if_skipped((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _fail_if_skipped((yield), collector.config)


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture(scope="session")
def shared():
    """The folder of other people's data, which lies beside the project and not in it."""
    folder = ROOT.parent / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("needs the recorded rollouts in ../shared")
    return folder


@pytest.fixture(scope="session")
def download_cache(shared, tmp_path_factory):
    """A folder laid out as `fpa.datasets` keeps its downloads, so that it needs no network."""
    cache, data = tmp_path_factory.mktemp("downloads"), shared / "data"
    (cache / "s200").mkdir()
    (cache / "s1000").mkdir()
    (cache / "s1000/llama").symlink_to(data / "forking-fast/llama-s1000")
    for model in ("llama", "deepseek"):
        (cache / "s200" / model).symlink_to(data / "forking-fast" / model)
    for model in data.glob("thought-anchors/deepseek-*"):
        (cache / model.name).symlink_to(model)
    return cache


@pytest.fixture
def downloads(download_cache, monkeypatch):
    monkeypatch.setenv("FPA_BAYES_CACHE", str(download_cache))


@pytest.fixture(scope="session")
def row39(shared):
    return shared / "data/forking-fast/llama/row039.json.gz"


@pytest.fixture
def run_fpa(monkeypatch, capsys, tmp_path):
    """Run the command in this process, in a scratch folder."""
    from fpa_bayes.cli.app import main

    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["fpa", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        code = stop.value.code
        if isinstance(code, str):
            code, err = 1, err + code
        return SimpleNamespace(code=code or 0, out=out, err=err)

    return run
