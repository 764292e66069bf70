"""A slow function whose calls get in each other's way ends with no wrong label."""

import json
import threading
import time
from itertools import count

import pytest

import fpa_bayes as fpa
from fpa_bayes.data.named_outcomes import select_outcome
from fpa_bayes.outcomes import overlap
from tests.outcomes.numbered import collect, labels, number, responses


def rare(response):
    return "fail" if number(response) % 14 else "pass"


def is_right(data):
    return labels(data) == list(map(rare, responses(data))) and "pass" in labels(data)


def kinds(folder):
    lines = (folder / "readings.jsonl").read_text().splitlines()
    return [json.loads(line)["kind"] for line in lines]


@pytest.fixture
def flawed(monkeypatch):
    """A slow function whose nth call on a thread gives `spoil(n, label)`, and those texts."""
    monkeypatch.setattr("fpa_bayes.outcomes.functions.definition", lambda _: {"code": "same"})

    def make(spoil):
        numbers, apart = count(), []

        def tests(response):
            time.sleep(0.01)
            if threading.current_thread() is threading.main_thread():
                return rare(response)
            apart.append(response)
            return spoil(next(numbers), rare(response))

        return tests, apart

    return make


def flipped(label):
    return "fail" if label == "pass" else "pass"


@pytest.mark.parametrize("seed", range(2))
def test_a_fixed_file_and_a_rare_outcome(tmp_path, seed):
    def tests(response):
        (tmp_path / "solution").write_text(response)
        time.sleep(0.01)
        return rare((tmp_path / "solution").read_text())

    assert is_right(collect(tests, tmp_path / "run", seed=seed, samples=60))


@pytest.mark.parametrize("when", [40, 70, 110])
def test_a_lone_clash_has_all_that_overlapped_read_again(tmp_path, flawed, when):
    tests, _ = flawed(lambda n, label: flipped(label) if n == when else label)
    data = collect(tests, tmp_path)
    assert is_right(data) and fpa.load(tmp_path).identical(data)
    before, after = "/".join(kinds(tmp_path)).split("clash")
    assert "overlapped" not in after and after.count("reading") > before.count("overlapped")


def test_rare_results_are_still_repeated_when_not_all_are(tmp_path, flawed, monkeypatch):
    monkeypatch.setattr(overlap, "_ALL_TWICE", 0)
    tests, _ = flawed(lambda n, label: "fail" if n > 40 else label)
    assert is_right(fpa.reextract(collect(None, tmp_path, samples=150), tests))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*covers 0 of")
@pytest.mark.parametrize("is_added", [False, True])
def test_a_clash_undoes_an_earlier_pass_and_holds_for_later_ones(tmp_path, flawed, is_added):
    def run(samples, spoil):
        tests, apart = flawed(spoil)
        data = collect(None if is_added else tests, tmp_path, samples=samples)
        if is_added:
            data = select_outcome(fpa.judge(tmp_path, {"tests": tests}), "tests")
        assert is_right(data)
        return apart

    assert run(60, lambda _, label: label) and "clash" not in kinds(tmp_path)
    assert run(130, lambda _, label: flipped(label))
    before, after = "/".join(kinds(tmp_path)).split("clash")
    assert after.count("reading") > before.count("overlapped") > 0
    assert not run(190, lambda _, label: label)


def test_a_kill_just_after_a_clash_leaves_nothing_from_threads(tmp_path, flawed):
    collect(flawed(lambda n, label: flipped(label) if n == 110 else label)[0], tmp_path)
    file = tmp_path / "readings.jsonl"
    lines = list(map(json.loads, file.read_text().splitlines()))
    lines = lines[: kinds(tmp_path).index("clash") + 1]
    assert "overlapped" in kinds(tmp_path)
    for line in lines:
        line |= {"value": "wrong"} if line["kind"] == "overlapped" else {}
    file.write_text("".join(json.dumps(line) + "\n" for line in lines))
    tests, apart = flawed(lambda _, label: label)
    assert is_right(collect(tests, tmp_path)) and not apart


def test_a_clash_that_only_a_later_run_sees_keeps_that_run_off_threads(tmp_path, flawed):
    tests, apart = flawed(lambda _, label: label)
    collect(tests, tmp_path)
    file = tmp_path / "readings.jsonl"
    file.write_text(file.read_text().replace('"fail"', '"pass"'))
    apart.clear()
    assert is_right(collect(tests, tmp_path)) and is_right(collect(tests, tmp_path, samples=140))
    assert not apart


def test_an_adaptive_run_goes_on_after_a_clash(tmp_path, flawed):
    tests, apart = flawed(lambda n, label: flipped(label) if n == 70 else label)
    data = collect(tests, tmp_path, samples=None, positions=None, budget=700)
    assert len(apart) > 70 and is_right(data) and "clash" in kinds(tmp_path)


def test_results_that_never_differ_prove_nothing(tmp_path):
    threads = set()

    def tests(response):
        time.sleep(0.01)
        threads.add(threading.current_thread())
        return "fail"

    fpa.reextract(collect(None, tmp_path, samples=30), tests)
    assert threads == {threading.main_thread()}
