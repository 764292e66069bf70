import pytest

from fpa_bayes.collection.api import collect
from fpa_bayes.engines import connection
from tests.engines.fakes import CHOICES, FakeEngine


@pytest.fixture
def out(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def toy(out):
    """`collect` on the toy model, into `out`."""

    def run(prompt="Which way?", **changes):
        defaults = {"choices": CHOICES, "samples": 5, "out": out}
        if "server" not in changes:
            defaults["engine"] = FakeEngine()
        return collect(None if "questions" in changes else prompt, **defaults | changes)

    return run


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(connection, "FIRST_WAIT_SECONDS", 0.0005)
