"""A user's own function: what it can ask for, and how it is called."""

import asyncio
import contextlib
import io
import json
import multiprocessing
import signal
import sqlite3
import sys
import threading
import time

import pandas as pd
import pytest

import fpa_bayes as fpa
from fpa_bayes.data.named_outcomes import select_outcome
from tests.engines.fakes import CHOICES, FakeEngine

QUESTIONS = [
    {"id": "w", "prompt": "West?", "wanted": "left", "level": 1},
    {"id": "e", "prompt": "East?", "wanted": "right", "level": 2},
]


def responses(data):
    tokens = data["base_token"].values.tolist()
    rows = zip(data["rollout_position"].values, data["rollout_text"].values, strict=True)
    return ["".join(tokens[:position]) + text for position, text in rows]


def labels(data):
    return data["rollout_outcome"].values.tolist()


def way(response):
    return "left" if "left" in response else "elsewhere"


def is_right(data):
    return labels(data) == list(map(way, responses(data))) and len(set(labels(data))) == 2


@pytest.fixture
def toy(tmp_path):
    def run(outcome, prompt="Which way?", **changes):
        options = {"choices": CHOICES, "samples": 30, "out": tmp_path, "engine": FakeEngine()}
        prompt = None if "questions" in changes else prompt
        return fpa.collect(prompt, outcome=outcome, **options | changes)

    return run


async def way_awaited(response):
    await asyncio.sleep(0)
    return way(response)


async def ways_awaited(responses):
    return await asyncio.gather(*map(way_awaited, responses))


class Awaited:
    async def __call__(self, response):
        return way(response)


@pytest.mark.parametrize(
    "function", [way_awaited, ways_awaited, Awaited(), lambda text: way_awaited(text)]
)
def test_an_async_function_gives_its_result(toy, tmp_path, function):
    data = toy(function)
    assert is_right(data) and data.attrs["base_answer"] == "left"
    assert fpa.load(tmp_path).identical(data) and is_right(fpa.reextract(data, function))


def test_an_async_function_works_inside_a_running_loop_and_keeps_its_own(toy):
    loops = set()

    async def size(response):
        loops.add(asyncio.get_running_loop())
        return len(response)

    async def as_in_a_notebook():
        return fpa.reextract(toy(way), fpa.Measure(size))

    for _ in range(2):
        data = asyncio.run(as_in_a_notebook())
        assert data["rollout_value"].values.tolist() == list(map(len, responses(data)))
    assert len(loops) == 1


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_an_async_function_works_in_a_forked_child(toy):
    data = toy(way_awaited)

    def child():
        assert is_right(fpa.reextract(data, way_awaited))

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0


def test_async_calls_overlap(toy):
    begun = []

    async def waits_for_others(response):
        begun.append(response)
        async with asyncio.timeout(30):
            while len(begun) < 5:
                await asyncio.sleep(0.001)
        return way(response)

    assert is_right(fpa.reextract(toy(way), waits_for_others))
    assert len(begun) == len(set(begun))


def test_slow_calls_overlap_and_few_are_repeated(toy, capsys, monkeypatch):
    monkeypatch.setattr("fpa_bayes.outcomes.overlap._ALL_TWICE", 2)
    monkeypatch.setattr("fpa_bayes.outcomes.calls._THREADS", 6)
    begun, under_way, most = [], set(), []

    def slow(response):
        begun.append(response)
        under_way.add(threading.get_ident())
        time.sleep(0.05)
        most.append(len(under_way))
        under_way.remove(threading.get_ident())
        return way(response)

    data = fpa.reextract(toy(way, samples=200), slow)
    assert is_right(data) and max(most) > 2
    assert 24 + 2 <= len(begun) - len(set(begun)) <= 24 + 2 + len(set(begun)) // 8
    assert "calls now run at once" in capsys.readouterr().err


def with_an_alarm(response):
    try:
        signal.signal(signal.SIGALRM, signal.getsignal(signal.SIGALRM))
        time.sleep(0.01)
        return way(response)
    except Exception:
        return "timed out"


def with_what_it_printed(response):
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        time.sleep(0.01)
        print(way(response))
    return printed.getvalue()


def with_a_timer(response):
    """Its handler would have been installed once, beforehand."""
    signal.setitimer(signal.ITIMER_REAL, 0)
    time.sleep(0.01)
    return way(response) if threading.current_thread() is threading.main_thread() else "late"


def with_its_own_stdout(response):
    before, sys.stdout = sys.stdout, (printed := io.StringIO())
    try:
        time.sleep(0.05)
        print(way(response))
        return printed.getvalue()
    finally:
        sys.stdout = before


@pytest.mark.parametrize(
    "function", [with_an_alarm, with_a_timer, with_what_it_printed, with_its_own_stdout]
)
def test_a_function_that_acts_on_the_whole_process_runs_alone(toy, capsys, function):
    before = signal.signal, sys.stdout
    assert is_right(toy(function, samples=200)) and (signal.signal, sys.stdout) == before
    assert "one text at a time" in capsys.readouterr().err


@pytest.mark.parametrize("caught", [(), sqlite3.Error])
def test_a_function_that_is_tied_to_its_thread_runs_there(toy, caught):
    with contextlib.closing(sqlite3.connect(":memory:")) as database:

        def looked_up(response):
            time.sleep(0.01)
            try:
                return database.execute("select ?", [way(response)]).fetchone()[0]
            except caught:
                return "bad query"

        assert is_right(toy(looked_up, samples=200))


def test_a_function_with_one_scratch_file_runs_alone(toy, tmp_path):
    def run_from_a_file(response):
        (tmp_path / ".scratch").write_text(response)
        time.sleep(0.05)
        return way((tmp_path / ".scratch").read_text())

    assert is_right(toy(run_from_a_file, samples=200))


def test_a_signal_that_only_some_texts_need_gives_no_wrong_label(toy):
    def sometimes(response):
        time.sleep(0.01)
        return with_an_alarm(response) if response.count("and on") > 2 else way(response)

    assert is_right(toy(sometimes, samples=200))


def test_an_async_function_that_uses_a_signal_is_refused(toy):
    async def with_a_signal(response):
        return with_an_alarm(response)

    with pytest.raises(fpa.FpaError, match="async function can't use signals"):
        toy(with_a_signal)


def test_a_column_that_was_mended_after_a_dry_run_counts(toy):
    def as_wanted(response, wanted):
        return wanted in response

    toy(as_wanted, questions=[{"prompt": "Way?", "wanted": "lfet"}], dry_run=True)
    data = toy(as_wanted, questions=[{"prompt": "Way?", "wanted": "left"}])["q0001"]
    assert labels(data) == [str("left" in each) for each in responses(data)]
    assert json.loads(data.attrs["facts"]) == {"wanted": "left"}


@pytest.mark.parametrize("is_async", [False, True])
def test_an_error_in_a_parallel_call_is_named_and_loses_no_label(toy, tmp_path, is_async):
    def slow(response):
        time.sleep(0.01)
        if response.count("and on") == 2:
            raise KeyError("oops")
        return way(response)

    async def awaited(response):
        return slow(response)

    toy(None)
    with pytest.warns(fpa.FpaWarning, match=r"raised KeyError.*\n.*and on and on"):
        data = fpa.judge(tmp_path, {"way": awaited if is_async else slow})
    assert labels(select_outcome(data, "way")) == [
        "Other" if each.count("and on") == 2 else way(each) for each in responses(data)
    ]


def test_a_function_can_ask_for_columns_by_name_or_all_at_once(toy, tmp_path):
    def as_wanted(response, wanted):
        return wanted in response

    def levels(responses, levels, columns):
        assert [each["level"] for each in columns] == levels
        return [f"{each['id']} {each['level']} {each['choices'][0]}" for each in columns]

    toy({"as_wanted": as_wanted, "levels": levels}, questions=QUESTIONS)
    fpa.save(fpa.load(tmp_path), tmp_path / "saved.nc")
    tree = fpa.load(tmp_path / "saved.nc")
    again = fpa.reextract(tree, as_wanted)
    for row in QUESTIONS:
        data = tree[row["id"]].to_dataset()
        truth = [str(row["wanted"] in each) for each in responses(data)]
        assert labels(data) == labels(again[row["id"]]) == truth
        assert set(labels(select_outcome(data, "levels"))) == {f"{row['id']} {row['level']} west"}


def test_a_parameter_that_defaults_to_none_gets_its_column_and_no_other_does(toy, capsys):
    def one(response, wanted=None, level=0, absent=None, prompt=None):
        return f"{wanted} {level} {absent} {prompt}"

    def many(responses, levels=None):
        return levels

    tree = toy({"one": one, "many": many}, questions=QUESTIONS, samples=2)
    for row in QUESTIONS:
        data = tree[row["id"]].to_dataset()
        assert set(labels(data)) == {f"{row['wanted']} 0 None None"}
        assert set(labels(select_outcome(data, "many"))) == {str(row["level"])}
    assert "is not given the prompt" in capsys.readouterr().err


@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet"])
def test_a_column_keeps_its_type_in_any_file(toy, tmp_path, kind):
    table = pd.DataFrame({"prompt": ["A?", "B?"], "N": [3, 4], "share": [0.5, 1.5], "word": "007"})
    table["tests"], table["solution"], file = [["x"], ["y", "z"]], "So.", tmp_path / f".q.{kind}"
    match kind:
        case "csv":
            table.to_csv(file, index=False)
        case "jsonl":
            table.to_json(file, orient="records", lines=True)
        case "parquet":
            table.to_parquet(file)

    def shown(response, n, share, word, tests, solution):
        return repr([n, share, word, tests, solution])

    tests = str(["y", "z"]) if kind == "csv" else ["y", "z"]
    tree = toy(shown, questions=file, samples=1)
    assert set(labels(tree["q0002"])) == {repr([4, 1.5, "007", tests, "So."])}


def test_a_column_that_no_question_has_is_refused_before_any_spending(toy):
    engine = FakeEngine()
    with pytest.raises(fpa.FpaError, match=r"requires 'wished'.*conversation.*wanted"):
        toy(lambda response, wished: wished, questions=QUESTIONS, engine=engine)
    assert not engine.requests


def test_a_function_gets_its_own_copy_of_the_conversation_as_it_was_sent(toy):
    turns = [
        {"role": "user", "content": "Hello", "name": "first"},
        {"role": "assistant", "content": "Hi"},
        {"role": "user", "content": "Which way?"},
    ]

    def same(response, conversation):
        seen = json.dumps(conversation)
        conversation.pop()["content"] = response
        return seen

    tree = toy(same, turns, conditions={"plain": None, "hint": "{prompt} East?"})
    hinted = [*turns[:2], {"role": "user", "content": "Which way? East?"}]
    for each in (tree, fpa.reextract(tree, same)):
        assert set(labels(each["plain"])) == {json.dumps(turns)}
        assert set(labels(each["hint"])) == {json.dumps(hinted)}


def test_rollouts_that_were_stored_without_their_conversation_say_so(root):
    with pytest.raises(fpa.FpaError, match="conversation, which was not stored"):
        fpa.reextract(fpa.load(root / "tests/stored/run-v2"), lambda text, conversation: text)


def test_the_model_is_asked_where_an_async_function_finds_no_answer(toy, tmp_path):
    def letter(response):
        return "B" if "(B" in response or "isI think" in response else None

    async def awaited(response):
        await asyncio.sleep(0.001)
        return letter(response)

    for name, plan in {"even": {"samples": 20}, "budget": {"samples": None, "budget": 900}}.items():
        data = toy(awaited, ask_model=True, out=tmp_path / name, **plan)
        assert set(labels(data)) == {"B"} and "planned" not in data
        assert fpa.load(tmp_path / name)["counts"].equals(data["counts"])


def test_a_mended_function_does_not_have_the_model_asked_again(toy):
    def letter(response):
        return "B" if "(B" in response or "isI think" in response else None

    def mended(responses):
        return list(map(letter, responses))

    # Functions of one name are taken to be versions of one outcome.
    mended.__name__ = letter.__name__
    before, engine = toy(letter, ask_model=True), FakeEngine()
    assert toy(mended, ask_model=True, engine=engine).equals(before)
    assert not engine.requests


def test_a_resumed_run_asks_once_for_each_answer_that_is_unclear(toy, tmp_path):
    def letters(responses):
        return ["B" if "isI think" in each or "isI " in each else None for each in responses]

    def stop(done):
        if len(stopped.requests) > 100:
            raise KeyboardInterrupt
        return done

    stopped, engine = FakeEngine(tamper=stop), FakeEngine()
    options = {"ask_model": True, "samples": 300, "positions": [0], "check": False}
    with pytest.raises(KeyboardInterrupt):
        toy(letters, engine=stopped, **options)
    (tmp_path / "readings.jsonl").unlink()
    toy(letters, engine=engine, **options)
    lines = map(json.loads, (tmp_path / "journal.jsonl").read_text().splitlines())
    asked = [tuple(line["key"]) for line in lines if "forced_answer" in line]
    assert len(asked) == len(set(asked)) == 300


def test_a_column_that_was_mended_is_read_again(toy, tmp_path):
    def passes(response, tests):
        return tests[0] in response

    for wanted in ("left", "right"):
        questions = [{"id": "q", "prompt": "West?", "tests": [wanted]}]
        data = toy(passes, questions=questions)["q"].to_dataset()
        assert labels(data) == [str(wanted in each) for each in responses(data)]
    before = (tmp_path / "readings.jsonl").read_bytes()
    assert toy(passes, questions=questions).identical(fpa.load(tmp_path))
    assert (tmp_path / "readings.jsonl").read_bytes() == before
