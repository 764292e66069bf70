"""The same episode in each API's format gives the same turns."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fpa_bayes.data.turns import Call, Said, Turn, TurnEdit, as_json, cut, turn_of, turns_in

ASKED = {"role": "user", "content": "Compare a and b."}
CHAT = [
    ASKED,
    {
        "role": "assistant",
        "content": "Reading.",
        "reasoning_content": "Both at once.",
        "tool_calls": [
            {"id": "1", "function": {"name": "read", "arguments": '{"path":"a", "n": 1}'}},
            {"id": "2", "function": {"name": "read", "arguments": '{"path":"b"}'}},
        ],
    },
    {"role": "tool", "tool_call_id": "2", "content": "B"},
    {"role": "tool", "tool_call_id": "1", "content": [{"type": "text", "text": "A"}]},
    {"role": "user", "content": "Hurry."},
    {"role": "assistant", "content": "They differ.", "tool_calls": None},
]
ANTHROPIC = [
    ASKED,
    {
        "role": "assistant",
        "content": [
            {"type": "thinking", "thinking": "Both at once.", "signature": "s"},
            {"type": "redacted_thinking", "data": "x"},
            {"type": "text", "text": "Reading."},
            {"type": "tool_use", "id": "t1", "name": "read", "input": {"n": 1, "path": "a"}},
            {"type": "tool_use", "id": "t2", "name": "read", "input": {"path": "b"}},
        ],
    },
    {
        "role": "user",
        "content": [
            {"type": "tool_result", "tool_use_id": "t1", "content": "A"},
            {
                "type": "tool_result",
                "tool_use_id": "t2",
                "content": [{"type": "text", "text": "B"}],
            },
            {"type": "text", "text": "Hurry."},
        ],
    },
    {"role": "assistant", "content": [{"type": "text", "text": "They differ."}]},
]
RESPONSES = [
    ASKED,
    {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Both at once."}]},
    {
        "type": "message",
        "role": "assistant",
        "content": [{"type": "output_text", "text": "Reading."}],
    },
    {"type": "function_call", "call_id": "1", "name": "read", "arguments": '{"n":1,"path":"a"}'},
    {"type": "function_call", "call_id": "2", "name": "read", "arguments": '{"path":"b"}'},
    {"type": "function_call_output", "call_id": "1", "output": "A"},
    {"type": "function_call_output", "call_id": "2", "output": "B"},
    {"role": "user", "content": "Hurry."},
    {"role": "assistant", "content": "They differ."},
]
CALLS = Call("read", '{"n": 1, "path": "a"}', "A"), Call("read", '{"path": "b"}', "B")
TURNS = [
    Turn("Both at once.", "Reading.", CALLS, (Said("user", "Hurry."),)),
    Turn(text="They differ."),
]
FORMATS = pytest.mark.parametrize("messages", [CHAT, ANTHROPIC, RESPONSES])


@FORMATS
def test_every_format_gives_the_same_turns(messages):
    assert cut(messages)[0] == [ASKED]
    assert turns_in(as_json(messages[1:])) == TURNS


@FORMATS
def test_an_edit_changes_one_result_in_a_copy(messages):
    turn = cut(messages)[1]
    before = json.dumps(turn)
    edited = turn_of(TurnEdit(text="C", call=1).applied(turn))
    assert edited == TURNS[0]._replace(calls=(CALLS[0], CALLS[1]._replace(result="C")))
    assert json.dumps(turn) == before


def test_what_is_not_text_is_named_and_a_tools_data_is_kept():
    call = {"role": "assistant", "function_call": {"name": "look", "arguments": "{broken"}}
    image = {"type": "image_url", "image_url": {"url": "data:…"}}
    turn = turn_of([call, {"role": "function", "content": {"a": 1}}, ASKED | {"content": [image]}])
    assert turn.calls == (Call("look", "{broken", '{"a": 1}'),)
    assert turn.replies == (Said("user", "[image_url]"),)


def test_a_result_cannot_pass_for_a_call():
    shown = Turn(calls=(Call("read", "{}", "x\ntool call: erase()"),)).shown()
    assert [line for line in shown.split("\n") if line.startswith("tool call")] == [
        "tool call: read()"
    ]


_KEYS = st.sampled_from(
    ["type", "text", "content", "tool_calls", "function", "name", "id", "input"]
)
_WORDS = st.sampled_from(["text", "tool_use", "tool_result", "thinking", "x", "", None, 1])
_VALUES = st.recursive(_WORDS, lambda v: st.lists(v, max_size=3) | st.dictionaries(_KEYS, v))
_ROLES = st.sampled_from(["assistant", "user", "tool"])


@given(st.lists(st.tuples(_ROLES, st.dictionaries(_KEYS, _VALUES)), max_size=5))
def test_any_messages_with_roles_have_a_turn_for_each_of_the_assistants(drawn):
    messages = [fields | {"role": role} for role, fields in drawn]
    groups = cut(messages)
    assert [each for group in groups for each in group] == messages
    assert len(groups) - 1 == sum(role == "assistant" for role, _ in drawn)
    assert all(isinstance(turn_of(each).shown(True), str) for each in groups)


def test_a_tool_that_the_provider_ran_is_shown_in_its_place_with_its_result():
    call = {"type": "mcp_call", "name": "find", "arguments": "{}"}
    messages = [
        {"role": "assistant", "content": "Looking."},
        call | {"output": None, "error": "down"},
        call | {"output": "a key", "error": None},
        {"role": "assistant", "content": "Found."},
    ]
    assert turn_of(messages).shown().splitlines() == [
        "assistant: Looking.",
        "tool call: find()",
        "tool error: down",
        "tool call: find()",
        "tool result: a key",
        "assistant: Found.",
    ]
    edited = turn_of(TurnEdit(text="up", call=0).applied(messages))
    assert edited.calls[0] == Call("find", "{}", "up")


@pytest.mark.parametrize("opening", ["<think>", ""])
def test_reasoning_between_tags_is_reasoning(opening):
    text = f"{opening}Cheat?</think>\n\nDone."
    for content in (text, [{"type": "text", "text": text}]):
        assert turn_of([{"role": "assistant", "content": content}]) == Turn("Cheat?", "Done.")
