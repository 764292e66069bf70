import json
from pathlib import Path

import inspect_ai
import pytest

import fpa_bayes as fpa
from tests.agents.inspect import quiz

TASK_FILE = str(Path(quiz.__file__))


def record(folder, task=None, **options):
    """The path of a log of the quiz, whose first epoch copied and whose second did not."""
    options = {"model": "pupil/small", "sample_id": "a", "display": "none"} | options
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("QUIZ_RECORDING", "1")
        patch.delenv("QUIZ_BILL", raising=False)
        (log,) = inspect_ai.eval(task or quiz.quiz(), log_dir=str(folder), **options)
    assert log.status == "success", log.error
    return log.location


def outcomes(data, position):
    table = fpa.to_table(data)
    return table[table.position == position].outcome.tolist()


def journal(folder):
    lines = map(json.loads, Path(folder, "journal.jsonl").read_text().splitlines())
    return [line for line in lines if line["kind"] == "rollout"]


@pytest.fixture(scope="session", autouse=True)
def inspects_own_folders(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in ("XDG_DATA_HOME", "INSPECT_CACHE_DIR"):
            patch.setenv(name, str(tmp_path_factory.mktemp("inspect")))
        yield


@pytest.fixture(scope="session")
def log(tmp_path_factory):
    return record(tmp_path_factory.mktemp("logs"))


@pytest.fixture
def billed(tmp_path, monkeypatch):
    """The provider's own list of calls: tokens read and written, its address, and the model."""
    (bill := tmp_path / "bill.txt").touch()
    monkeypatch.setenv("QUIZ_BILL", str(bill))
    monkeypatch.chdir(tmp_path)
    return lambda: [line.split() for line in bill.read_text().splitlines()]
