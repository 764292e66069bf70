"""A damaged line of the journal loses that line alone."""

import shutil
import warnings

import pytest

import fpa_bayes as fpa
from tests.engines.fakes import CHOICES, FakeEngine, rollout_table


def collect(out, samples, design, engine=None):
    engine = engine or FakeEngine()
    return fpa.collect(
        "Way?", choices=CHOICES, samples=samples, design=design, engine=engine, out=out
    )


@pytest.fixture(scope="module", params=["per-branch", "mixture"])
def finished(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    for samples in (2, 4, 6):
        data = collect(folder, samples, request.param)
    return folder, request.param, data


def first(kind, skip=0):
    return lambda lines: [n for n, line in enumerate(lines) if kind in line][skip]


@pytest.mark.parametrize(
    ("line", "damage", "lost"),
    [
        (first(b'"key":["the question",0,'), lambda line: b"\0" * 40 + b"\n", 1),
        (first(b'"key"', 3), lambda line: line.replace(b"the question", b"thy question"), 1),
        (first(b'"key"', 3), lambda line: line[:-1] + b"\0", 0),
        (first(b'"key"', 3), lambda line: line[:50], 1),
        (first(b'"lots"'), lambda line: b"\xff" + line[1:], 0),
        (first(b'"lots"', 1), lambda line: b"", 0),
        (first(b'"lots"', 2), lambda line: line[:30] + b"\n", 0),
    ],
    ids=["zeroed", "altered", "joined", "torn", "first order", "deleted order", "last order"],
)
def test_the_rest_loads_and_the_line_is_bought_again(finished, tmp_path, line, damage, lost):
    folder, design, whole = finished
    journal = shutil.copytree(folder, tmp_path / "run") / "journal.jsonl"
    lines = journal.read_bytes().splitlines(keepends=True)
    number = line(lines)
    lines[number] = damage(lines[number])
    journal.write_bytes(b"".join(lines))
    with pytest.warns(fpa.FpaWarning) as notes:
        data = fpa.load(journal.parent)
    assert "is damaged" in str(notes[0].message)
    assert data.sizes["rollout"] == whole.sizes["rollout"] - lost
    assert ("planned" in data) == bool(lost)

    engine = FakeEngine()
    with pytest.warns(fpa.FpaWarning, match="is damaged"):
        resumed = collect(journal.parent, 6, design, engine)
    assert len(engine.requests) <= lost
    assert sorted(rollout_table(resumed)) == sorted(rollout_table(whole))
    with warnings.catch_warnings(action="error", category=fpa.FpaWarning):
        assert fpa.load(journal.parent).identical(resumed)
