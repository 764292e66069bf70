"""One outcome never holds the readings of two versions of a function."""

import json
import os
import random
import re
import shutil
import time
import warnings
from types import SimpleNamespace

import numpy as np
import pytest

import fpa_bayes as fpa
from fpa_bayes.data.named_outcomes import select_outcome
from fpa_bayes.outcomes.definition import definition
from tests.engines.fakes import CHOICES, FakeEngine
from tests.outcomes.numbered import collect, labels, number, parity, responses

AGAIN = "reads every rollout again"


@pytest.fixture
def mark(monkeypatch):
    """Edits `marked` in a way that nothing but its results can show."""
    monkeypatch.setenv("MARKS", "{}")
    return lambda marks: monkeypatch.setenv("MARKS", json.dumps(marks))


def marked(response):
    return json.loads(os.environ["MARKS"]).get(response) or parity(response)


def slowly(function, calls):
    def slow(response):
        calls.append(response)
        time.sleep(0.01)
        return function(response)

    return slow


def is_by(function, data):
    base = function(data.attrs["base_response"]) == data.attrs["base_answer"]
    return base and labels(data) == list(map(function, responses(data)))


@pytest.mark.parametrize("which", ["rollout", "base path"])
@pytest.mark.parametrize("dry_run", [False, True])
def test_a_quick_function_is_held_to_every_text(tmp_path, mark, capsys, which, dry_run):
    collect(marked, tmp_path, samples=300, dry_run=dry_run)
    [journal] = tmp_path.rglob("journal.jsonl")
    text = json.loads(journal.read_text().splitlines()[-1])["text"]
    collect(marked, tmp_path, samples=300, dry_run=dry_run)
    assert AGAIN not in capsys.readouterr().err
    mark({text if which == "rollout" else "So it is 0.": "rare"})
    assert is_by(marked, collect(marked, tmp_path, samples=310))
    assert re.search(f"other values for 1 of .*'rare' in place.*{AGAIN}", capsys.readouterr().err)


def test_a_slow_function_is_held_to_a_sample_and_to_its_rare_labels(tmp_path, mark):
    rare, calls = responses(collect(None, tmp_path / "plain", samples=200))[77], []
    mark({rare: "rare"})
    collect(slowly(marked, calls), tmp_path / "run", samples=200)
    before = len(calls)
    collect(slowly(marked, calls), tmp_path / "run", samples=200)
    assert len(calls) - before < 40
    mark({})
    assert is_by(parity, collect(slowly(marked, calls), tmp_path / "run", samples=200))


def test_a_slow_function_whose_pattern_was_mended_reads_all_again(tmp_path, capsys):
    def read(response):
        return "rare" if pattern.search(response) else parity(response)

    pattern = re.compile("never")
    data = collect(slowly(read, []), tmp_path, samples=200)
    pattern = re.compile(responses(data)[77])
    assert is_by(read, collect(slowly(read, []), tmp_path, samples=200))
    assert AGAIN in capsys.readouterr().err


def test_an_edit_that_mends_a_slow_functions_fault_may_change_more(tmp_path):
    def read(response):
        if number(response) % 50 == broken:
            raise KeyError("oops")
        return "rare" if response == rare else parity(response)

    broken, rare = 1, None
    with pytest.warns(fpa.FpaWarning, match="KeyError"):
        data = collect(slowly(read, []), tmp_path, samples=200)
    broken, rare = None, next(each for each in responses(data)[77:] if number(each) % 50 != 1)
    assert is_by(read, collect(slowly(read, []), tmp_path, samples=200))


def test_a_services_passing_faults_are_no_edit(tmp_path, capsys):
    async def read(response):
        return 1 / 0 if rng.random() < chance[0] else parity(response)

    rng, chance = random.Random(0), [0.0]
    collect(read, tmp_path)
    chance[0] = 0.3
    assert is_by(parity, collect(read, tmp_path)) and AGAIN not in capsys.readouterr().err


@pytest.mark.parametrize("kind", ["label", "number", "seldom"])
def test_a_random_function_is_read_again_only_for_an_edit(tmp_path, monkeypatch, capsys, kind):
    def read(response):
        level = float(os.environ["LEVEL"])
        chance = level / 5 if kind == "seldom" else level
        return rng.gauss(level, 0.3) if kind == "number" else rng.random() < chance

    rng = random.Random(0)
    monkeypatch.setenv("LEVEL", "0.1")
    before = collect(read, tmp_path, samples=400)
    for _ in range(3):
        with pytest.warns(fpa.FpaWarning, match="does not always give"):
            assert collect(read, tmp_path, samples=400).equals(before)
    monkeypatch.setenv("LEVEL", "0.9")
    assert not collect(read, tmp_path, samples=400).equals(before)
    assert capsys.readouterr().err.count(AGAIN) == 1


def test_a_kill_while_reading_again_leaves_one_versions_labels(tmp_path, mark):
    questions = [{"id": name, "prompt": "Way?"} for name in "ab"]
    for shard in ("1/2", "2/2"):
        collect(None, tmp_path / "run", questions=questions, shard=shard, samples=10)
    tree = fpa.judge(tmp_path / "run", {"own": marked})
    texts = [text for name in "ab" for text in responses(tree[name])]
    mark(dict.fromkeys([*texts, "So it is 0."], "new"))

    def stopped(response):
        if not next(calls, None):
            raise KeyboardInterrupt
        return marked(response)

    stopped.__name__ = "marked"
    for count in range(1, 54, 13):
        out, calls = shutil.copytree(tmp_path / "run", tmp_path / str(count)), iter([1] * count)
        with warnings.catch_warnings(action="ignore"):
            with pytest.raises(KeyboardInterrupt):
                fpa.judge(out, {"own": stopped})
            left = fpa.load(out)
        found = {each for n in "ab" for each in labels(select_outcome(left[n].to_dataset(), "own"))}
        assert found <= {"new"} or "new" not in found
        tree = fpa.judge(out, {"own": marked})
        assert set(labels(select_outcome(tree["b"].to_dataset(), "own"))) == {"new"}


@pytest.mark.parametrize("extra", [0, 1])
def test_the_readings_of_format_2_are_held_to_the_function_too(root, tmp_path, capsys, extra):
    def size(response):
        return len(response) + extra

    size.__name__ = "len"
    out = shutil.copytree(root / "tests/stored/run-v2-asked", tmp_path / "run")
    options = {"instruct": False, "base_path": "I think up", "positions": [1], "samples": 16}
    options |= {"ask_model": True, "forced_answers": True, "choices": CHOICES, "out": out}
    data = fpa.collect(
        "Way?", outcome={"answer": "choice", "size": size}, engine=FakeEngine(), **options
    )
    assert labels(select_outcome(data, "size")) == [
        str(size("I think" + each)) for each in responses(data)
    ]
    assert (AGAIN in capsys.readouterr().err) == bool(extra)


@pytest.mark.slow
def test_an_edit_of_the_response_is_not_measured_by_two_versions(tmp_path, monkeypatch):
    def said(response):
        return os.environ["WORD"] in response

    monkeypatch.setenv("WORD", "left")
    fpa.collect("Way?", outcome=said, samples=5, engine=FakeEngine(), out=tmp_path)
    monkeypatch.setenv("WORD", "right")
    edit = {"after": "I think", "text": "right", "samples": 5, "engine": FakeEngine()}
    fpa.intervene(tmp_path, outcome=said, **edit)
    data = fpa.load(tmp_path)
    assert labels(data) == [str("right" in each) for each in responses(data)]


def test_a_base_path_does_not_keep_an_earlier_versions_label(tmp_path):
    def read(response):
        return None if number(response) == unread else parity(response)

    for unread, label in ((None, "even"), (0, "Other")):  # noqa: B007
        assert collect(read, tmp_path, ask_model=True).attrs["base_answer"] == label


SOURCE = """
import re
PATTERN, WORDS = re.compile("a+"), {"b", "c"}
def helper(text, least=1):
    return [word for word in WORDS if text.count(word) >= least]
class Reader:
    def __init__(self):
        self.share = 0.5
    def __call__(self, response):
        # Looks.
        return PATTERN.search(response) or helper(response) or open(FILE).read() or self.share
"""


@pytest.mark.parametrize("holding", [np.array, lambda values: SimpleNamespace(p=values)])
def test_a_definition_shows_what_an_array_or_a_namespace_holds(holding):
    def defined(values):
        held = holding(values)
        return definition(lambda response: held)

    assert defined([0.1, 0.2]) == defined([0.1, 0.2]) != defined([0.1, 0.3])


def test_a_definition_shows_each_kind_of_edit_but_not_a_comment(tmp_path):
    def defined(source):
        exec(source, names := {"FILE": tmp_path / "words.txt", "__name__": "rule"})
        return definition(names["Reader"]())

    before = defined(SOURCE)
    assert defined("\n" + SOURCE.replace("# Looks.", "\n\n")) == before
    for old, new in [("a+", "a*"), ('"c"', '"d"'), ("=1", "=2"), (">=", ">"), ("0.5", "0.6")]:
        assert defined(SOURCE.replace(old, new)) != before
    (tmp_path / "words.txt").write_text("e")
    assert defined(SOURCE) != before
