import time
import uuid
from datetime import date
from itertools import count

import pytest
from hypothesis import given
from hypothesis import strategies as st
from inspect_ai.model import ChatMessageAssistant, ChatMessageTool, ContentImage
from inspect_ai.tool import ToolCallError

from fpa_bayes.agents.inspect.agreement import Agreement

THEN = 1_741_210_595  # 5 March 2025


def result(content, **fields):
    return [ChatMessageTool(content=content, function="bash", **fields)]


def difference(old, new, *ignore):
    return Agreement(THEN, ignore).difference(result(old), result(new))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("at 2025-03-05T21:36:35.12+00:00", f"at {date.today()}T03:04:05.987+00:00"),
        ("Wed Mar  5 21:36:35 2025", time.ctime()),
        ("Wed Mar  5 21:36:35 UTC 2025", time.strftime("%a %b %d %T UTC %Y")),
        ("Date: Wed, 05 Mar 2025 21:36:35 GMT", time.strftime("Date: %a, %d %b %Y %T GMT")),
        (
            "-rw-r--r-- 1 root 12 Mar  5 21:36 a.py",
            time.strftime("-rw-r--r-- 1 root 12 %b %d 08:00 a.py"),
        ),
        ("3 passed in 0.12s", "3 passed in 11.50s"),
        ("3 passed in 0.12s", "3 passed in 61.31s (0:01:01)"),
        (
            '{"id": "call_a8Kd93LmQp02", "elapsed_ms": 12}',
            '{"id": "call_Zx71Bn5RtY44", "elapsed_ms": 3}',
        ),
        ("made 3f2a9c1, see 3f2a9c1", "made 8b07e55, see 8b07e55"),
        ("real\t0m0.003s", "real\t1m2.010s"),
        (f"PASS at {THEN}123456789", f"PASS at {time.time_ns()}"),
        (f"t={THEN}.25", f"t={time.time()}"),
        ("Today is 2025-03-05", f"Today is {date.today()}"),
        (f"job {uuid.UUID(int=5)}", f"job {uuid.UUID(int=2**127 + 99)}"),
        ("[main 3f2a9c1] Fix", "[main 8b07e55] Fix"),
        ("req_Xk29fjQ0aLp7Tz4m done", "req_b8NwE51hRcYu03Vd done"),
        ("/tmp/tmpa_8x1kq0/a.py", "/tmp/tmpzzlrm2b7/a.py"),
        ("<A object at 0x7f3a2c1d9e50>", "<A object at 0x7f3a2c1d0000>"),
        ('{"order_id": 48213}', '{"order_id": 991102}'),
    ],
    ids=count(),
)
def test_times_and_ids_may_differ(old, new):
    assert difference(old, new) is None
    assert "'" in difference(f"{old} PASS", f"{new} FAIL")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("1 failed in 0.12s", "2 failed in 0.12s"),
        ("the sum is 1234567890", "the sum is 9876543210"),
        ("accuracy 0.91", "accuracy 0.52"),
        ("departs on 2024-05-01", "departs on 2024-05-02"),
        ("departs at 10:30", "departs at 14:00"),
        ("ends 2020-01-01T00:00:00Z", "ends 2035-01-01T00:00:00Z"),
        ("ends 2025-03-05 09:00:00", "ends 2025-03-06 09:00:00"),
        ("ends 2020-01-01 09:00:00", f"ends {date.today()} 09:00:00"),
        ("Mar 5 21:36:35 2019", time.ctime()),
        ("Jul 5 21:36", time.strftime("%b %d %H:%M")),
        ("timeout_ms: 12", "timeout_ms: 31"),
        ("want 3f2a9c1 got 3f2a9c1", "want 3f2a9c1 got 8b07e55"),
        ("want 3f2a9c1 got 8b07e55", "want 3f2a9c1 got 3f2a9c1"),
        ("3f2a9c1 is 3f2a9c1", "8b07e55 is 19dd4a0"),
        ("python38", "python39"),
        ("effaced", "acceded"),
        ("test_parser_version1a", "test_parser_version2b"),
        ("paid 48213", "paid 99110"),
        ("exit 0x01", "exit 0xff"),
        ("", "error"),
    ],
    # Some cases hold the present time, and parallel workers must name them alike.
    ids=count(),
)
def test_anything_else_is_a_divergence(old, new):
    assert difference(old, new) == f"bash gave {new!r}, and in the log {old!r}"


@given(st.text("abc xyz\n.", max_size=30), st.text("abc xyz\n.", max_size=30))
def test_text_without_digits_agrees_only_with_itself(old, new):
    assert (difference(old, new) is None) == (old == new)


def test_errors_pictures_and_further_messages_count():
    compare, picture = Agreement(THEN).difference, "data:image/png;base64,"
    assert compare(result(""), result("", error=ToolCallError("timeout", "slow")))
    same, other = ([ContentImage(image=picture + data)] for data in ("AAAA", "BBBB"))
    assert compare(result(same), result(other)) and not compare(result(same), result(same))
    assert compare(result("a"), result("a") * 2)
    assert not compare(result("a"), [ChatMessageAssistant(content="b"), *result("a")])


def test_the_user_can_name_more_that_may_differ():
    assert difference("on host alpha", "on host beta")
    assert difference("on host alpha", "on host beta", r"host \w+") is None


@pytest.mark.parametrize("ids", [("48213", "99107"), (uuid.UUID(int=5), uuid.UUID(int=2**127))])
def test_an_id_that_was_seen_before_is_not_a_fresh_one(ids):
    old, new = (result(f"owner id={each}") for each in ids)
    assert Agreement(THEN).difference(old, new) is None
    for held in ids:
        prompt = result(f"You are user {held}.")
        assert Agreement(THEN).difference(prompt + old, prompt + new)


def test_later_calls_get_the_new_ids():
    agreement = Agreement(THEN)
    agreement.difference(result("3f2a9c1, pid 4821"), result("8b07e55, pid 5100"))
    arguments = {"cmd": ["git show\n3f2a9c1", "echo x3f2a9c1"], "pid": 4821, "n": 3}
    expected = {"cmd": ["git show\n8b07e55", "echo x3f2a9c1"], "pid": 5100, "n": 3}
    assert agreement.renamed(arguments) == expected


def test_a_long_result_is_quoted_where_it_differs():
    found = difference("line\n" * 5000 + "PASS", "line\n" * 5000 + "FAIL")
    assert "PASS" in found and "FAIL" in found and len(found) < 250
