"""A function that raises, hangs or returns something odd costs that label alone."""

import asyncio
import math
import re
import signal
import socket
import sqlite3
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import fpa_bayes as fpa
from fpa_bayes.data.named_outcomes import outcome_info
from fpa_bayes.outcomes import limits
from tests.engines.fakes import CHOICES, FakeEngine
from tests.outcomes.numbered import collect, labels, number, parity, responses


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return collect(None, tmp_path_factory.mktemp("run"), samples=40)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(limits, "_FIRST_LIMIT", 1.0)
    monkeypatch.setattr(limits, "_LEAST_LIMIT", 1.0)


def parities_but(data, *bad):
    return ["Other" if each in bad else parity(each) for each in responses(data)]


def raises():
    raise KeyError("oops")


@pytest.mark.parametrize("fault", [raises, sys.exit, object, lambda: (each for each in "ab")])
@pytest.mark.parametrize("form", ["plain", "batch", "async"])
def test_one_bad_text_costs_one_label(data, fault, form):
    bad = responses(data)[17]

    def plain(response):
        return fault() if response == bad else parity(response)

    async def awaited(response):
        return plain(response)

    forms = {"plain": plain, "batch": lambda responses: [*map(plain, responses)], "async": awaited}
    with pytest.warns(fpa.FpaWarning, match="not be read for 1 rollout") as notes:
        assert labels(fpa.reextract(data, forms[form])) == parities_but(data, bad)
    position = data["rollout_position"].item(17)
    assert f"at position {position}, which ends {bad[-50:]!r}" in str(notes[0].message)
    assert notes[0].filename == __file__


def test_a_batch_that_leaves_a_text_out_gives_no_other_its_label(data):
    bad = responses(data)[3]
    with pytest.warns(fpa.FpaWarning, match="0 results for a list of 1"):
        read = fpa.reextract(data, lambda responses: [parity(r) for r in responses if r != bad])
    assert labels(read) == parities_but(data, bad)


def test_a_run_goes_on_and_tells_once_and_a_mend_buys_nothing(tmp_path):
    def read(response):
        return raises() if number(response) % 7 in broken else parity(response)

    broken = {1}
    with pytest.warns(fpa.FpaWarning) as notes:
        data = collect(read, tmp_path)
    bad = [each for each in responses(data) if number(each) % 7 == 1]
    assert labels(data) == labels(fpa.load(tmp_path)) == parities_but(data, *bad)
    assert len(notes) == 1
    assert f"{len(bad)} because it raised KeyError('oops')" in str(notes[0].message)
    broken, engine = (), FakeEngine()
    assert labels(collect(read, tmp_path, engine=engine)) == parities_but(data)
    assert not engine.requests


@pytest.mark.parametrize("check", [True, False])
def test_a_function_that_never_works_stops_a_run_at_its_preflight(tmp_path, check):
    engine = FakeEngine()
    with pytest.raises(fpa.FpaError, match=r"raised KeyError.*fails on every text") as stop:
        fpa.collect("Way?", outcome=lambda _: raises(), engine=engine, out=tmp_path, check=check)
    assert isinstance(stop.value.__cause__, KeyError) and len(engine.rollout_requests) <= 32


def test_a_function_that_never_works_reads_no_stored_run(tmp_path):
    data = collect(None, tmp_path, samples=5)
    for read in (fpa.reextract, lambda _, outcome: fpa.judge(tmp_path, {"own": outcome})):
        with pytest.raises(fpa.FpaError, match=r"raised KeyError.*fails on every text"):
            read(data, lambda _: raises())


def test_a_function_that_stops_working_stops_the_run(tmp_path):
    calls = iter(range(100))

    def read(response):
        next(calls)
        return parity(response)

    with pytest.raises(fpa.FpaError, match=r"StopIteration.*fails on every text"):
        collect(read, tmp_path, samples=1000)
    assert len((tmp_path / "journal.jsonl").read_text().splitlines()) < 200


def test_a_function_that_fails_on_all_of_one_question_does_not(tmp_path):
    questions = [{"id": name, "prompt": "Way?"} for name in "abcd"]
    with pytest.warns(fpa.FpaWarning, match=r"100 rollouts and 1 base path(?s:.*)position 0 of b"):
        tree = collect(
            lambda text, id: raises() if id == "b" else parity(text), tmp_path, questions=questions
        )
    assert labels(tree["d"]) == parities_but(tree["d"]) and set(labels(tree["b"])) == {"Other"}


def test_the_model_is_not_asked_because_a_function_failed(tmp_path):
    def read(response):
        return raises() if "left" in response and "(B)" in response else "fine"

    engine = FakeEngine()
    options = {"choices": CHOICES, "samples": 30, "ask_model": True, "out": tmp_path}
    with pytest.warns(fpa.FpaWarning, match="not be read"):
        fpa.collect("Way?", outcome=read, engine=engine, **options)
    assert "forced_answer" not in (tmp_path / "journal.jsonl").read_text()


def test_ctrl_c_in_a_function_is_no_fault(data):
    def read(response):
        raise KeyboardInterrupt

    async def awaited(response):
        read(response)

    for function in (read, awaited):
        with pytest.raises(KeyboardInterrupt):
            fpa.reextract(data, function)


def sleeps():
    time.sleep(3600)


def spins():
    while True:
        pass


def backtracks():
    re.match(r"(a+)+$", "a" * 80 + "b")


def listens():
    one, other = socket.socketpair()
    with one, other:
        one.recv(1)


def retries():
    signal.alarm(0)
    while True:
        try:
            sleeps()
        except Exception:
            continue


def swallows():
    try:
        sleeps()
    except BaseException:
        return


@pytest.mark.slow
@pytest.mark.parametrize(
    ("form", "hang"),
    [
        *(("quick", each) for each in (sleeps, spins, backtracks, listens, retries, swallows)),
        *((form, each) for form in ("slow", "async", "aside") for each in (sleeps, spins)),
        ("first", sleeps),
        ("batch", listens),
        ("async", lambda: asyncio.sleep(3600)),
    ],
)
def test_a_hang_costs_one_label(data, impatient, form, hang):
    bad = data.attrs["base_response"] if form == "first" else responses(data)[30]

    def read(response):
        time.sleep(0.02 * (form == "slow"))
        return hang() if response == bad else parity(response)

    async def awaited(response):
        await asyncio.sleep(0.01)
        return result if isinstance(result := read(response), str) else await result

    function = {"async": awaited, "batch": lambda responses: map(read, responses)}.get(form, read)
    with pytest.warns(fpa.FpaWarning, match="1 because it ran past"), ThreadPoolExecutor() as pool:
        if form == "aside":
            found = pool.submit(fpa.reextract, data, function).result()
        else:
            found = fpa.reextract(data, function)
    assert labels(found) == parities_but(data, bad)


@pytest.mark.slow
def test_a_function_that_always_hangs_is_given_up_and_one_that_is_slow_is_not(data, impatient):
    def slow(responses):
        time.sleep(next(seconds, 0))
        return list(map(parity, responses))

    with pytest.raises(fpa.FpaError, match=r"every text.*time_limit"):
        fpa.reextract(data, lambda _: sleeps())
    seconds = iter([0.3, 1.5])
    assert labels(fpa.reextract(data, slow)) == parities_but(data)
    seconds, slow.time_limit = iter([1.5]), 60
    assert labels(fpa.reextract(data, slow)) == parities_but(data) and not next(seconds, None)


def test_a_function_that_is_tied_to_a_thread_other_than_the_main_one_runs_there(data):
    def run():
        def looked_up(response):
            try:
                return database.execute("select ?", [parity(response)]).fetchone()[0]
            except sqlite3.Error:
                return "bad query"

        with closing(sqlite3.connect(":memory:")) as database:
            found.extend(labels(fpa.reextract(data, looked_up)))

    found, thread = [], threading.Thread(target=run)
    thread.start()
    thread.join()
    assert found == parities_but(data)


@pytest.mark.parametrize("declared", [False, True])
@pytest.mark.parametrize(
    ("odd", "value"),
    [
        *((each, math.nan) for each in (pd.NA, pd.NaT, np.ma.masked, Decimal("NaN"), [None])),
        (np.datetime64("NaT"), math.nan),
        (np.ma.array([2.0], mask=True), math.nan),
        (pd.Series([None], dtype="Float64"), math.nan),
        *((each, 0.25) for each in (Decimal("0.25"), Fraction(1, 4), np.float32(0.25))),
        *((each, 0.25) for each in ([0.25], (0.25,), np.array([[0.25]]), np.longdouble(0.25))),
        (pd.Series([0.25], index=["score"]), 0.25),
        (pd.DataFrame([[0.25]]), 0.25),
        (xr.DataArray([0.25]), 0.25),
        (np.int64(3), 3),
        (False, 0),
    ],
)
def test_a_number_in_another_form_is_a_number(data, odd, value, declared):
    def read(response):
        return 0.5 if number(response) % 4 else odd

    found = fpa.reextract(data, fpa.Measure(read) if declared else read)
    expected = [0.5 if number(each) % 4 else value for each in responses(data)]
    np.testing.assert_array_equal(found["rollout_value"], expected)


def test_a_stray_text_among_numbers_is_named_and_is_no_number(data):
    bad = responses(data)[0]
    with pytest.warns(fpa.FpaWarning, match="such as 'n/a'.*no number"):
        found = fpa.reextract(data, lambda text: "n/a" if text == bad else 0.5)
    np.testing.assert_array_equal(found["rollout_value"], [math.nan] + [0.5] * 39)
    with pytest.warns(fpa.FpaWarning, match="all count as labels"):
        found = fpa.reextract(data, lambda text: 0.5 if text == bad else "n/a")
    assert outcome_info(found).kind == "label"


def test_a_fraction_that_is_an_answer_is_spelled_as_one(tmp_path):
    data = collect(lambda _: Fraction(1, 2), tmp_path, samples=2, answer="1/2")
    assert set(labels(data)) == {"1/2"} == {data.attrs["correct_answer"]}
