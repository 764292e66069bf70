"""Conversations with tools, in our own templates and on mocks."""

import json

import pytest

from fpa_bayes.data.conversation import Conversation
from fpa_bayes.engines.base import CUT_OFF, STOPPED
from fpa_bayes.errors import FpaError, FpaWarning
from tests.engines.conversations import FORMATS, OPENAI, QUESTION, THOUGHT, TOOLS, parts
from tests.engines.fakes import FakeEngine
from tests.engines.live import TEMPLATE
from tests.engines.mock_server import MockApi, MockServer, MockSglang, refusal
from tests.engines.test_text_servers import complete

ASKED = {"role": "user", "content": QUESTION}
WRITTEN = '{"least": 0.5, "till": "café <1>"}'
CALL = f'<tool_call>\n{{"name": "count_coins", "arguments": {WRITTEN}}}\n</tool_call>'


class ToolApi(MockApi):
    """A chat API that counts the tokens of all that it reads. It does not read `unread` fields."""

    def __init__(self, unread=(), counts=True, **more):
        super().__init__(**more)
        self.unread, self.counts = unread, counts

    def _complete(self, body):
        turns = [{k: v for k, v in t.items() if k not in self.unread} for t in body["messages"]]
        read = len(json.dumps([turns, body.get("tools")])) // 4
        usage = {"prompt_tokens": read, "completion_tokens": 9} if self.counts else None
        return super()._complete(body) | {"usage": usage}


@pytest.fixture
def rendered(start, tmp_path):
    def render(conversation, template=None):
        path = tmp_path / f"{hash(template)}.jinja"
        path.write_text(template or TEMPLATE.read_text())
        with MockApi() as server:
            return start(server, template=str(path)).prompt(conversation)

    return render


@pytest.mark.parametrize("name", FORMATS)
def test_a_template_is_given_mappings_and_text_in_every_format(rendered, name):
    assert rendered(FORMATS[name]).text.endswith(
        f"You can call {json.dumps(TOOLS[0])}<|im_end|>\n<|im_start|>user\n{QUESTION}<|im_end|>\n"
        f"<|im_start|>assistant\n<think>\n{THOUGHT}\n</think>\n\n{CALL}<|im_end|>\n"
        "<|im_start|>tool\n12 coins<|im_end|>\n<|im_start|>assistant\n"
    )


def test_a_template_that_wants_null_content_and_arguments_as_text_gets_them(rendered):
    template = (
        "{% for turn in messages %}{{ turn.thinking }}{% if turn.content is none %}"
        "{% for call in turn.tool_calls %}{{ call.function.name + call.function.arguments }}"
        "{% endfor %}{% else %}{{ turn.content }}{% endif %}{% endfor %}"
    )
    text = rendered(Conversation(FORMATS["transformers"]), template).text
    assert text == f'{QUESTION}{THOUGHT}count_coins{{"least": 0.5, "till": "café <1>"}}12 coins'


@pytest.mark.parametrize(
    ("old", "new", "kind"),
    [
        ("tools or []", "[]", "tools"),
        ("turn.tool_calls or []", "[]", "tool calls"),
        ("turn.tool_calls or []", "(turn.tool_calls or [])[:1]", "tool calls"),
        ("turn in messages", "turn in messages if turn.role != 'tool'", "tool results"),
    ],
)
def test_a_template_that_leaves_something_out_is_refused(rendered, old, new, kind):
    twice = OPENAI[1] | {"tool_calls": OPENAI[1]["tool_calls"] * 2}
    with pytest.raises(FpaError, match=f"template leaves out {kind}, so"):
        rendered(
            Conversation([ASKED, twice, OPENAI[2]], TOOLS), TEMPLATE.read_text().replace(old, new)
        )


def test_reasoning_that_a_template_leaves_out_is_noted_unless_it_is_to_be_continued(rendered):
    template = TEMPLATE.read_text().replace("if turn.reasoning_content", "if false")
    with pytest.warns(FpaWarning, match="leaves out some reasoning"):
        assert CALL in rendered(OPENAI, template).text
    with pytest.raises(FpaError, match="can't continue the reasoning"):
        rendered([ASKED, {"role": "assistant", "content": "So", "reasoning": "Hm."}], template)


@pytest.mark.parametrize(
    ("turn", "opening"),
    [
        ({"content": parts("Well:\n")}, "Well:\n"),
        ({"content": None, "reasoning": "Hm,\n"}, "<think>\nHm,\n"),
        ({"content": "So ", "reasoning_content": "Hm."}, "<think>\nHm.\n</think>\n\nSo "),
    ],
)
def test_a_last_turn_stays_open_with_its_reasoning_or_parts(rendered, start, turn, opening):
    messages = [ASKED, {"role": "assistant", **turn}]
    prompt = rendered(messages)
    assert prompt.opening == opening and prompt.text.endswith(f"assistant\n{opening}")
    with MockApi() as server:
        engine = start(server)
        complete(engine, engine.prompt(messages), "x")
    assert server.bodies[-1]["messages"] == [ASKED, {"role": "assistant", "content": opening + "x"}]


@pytest.mark.parametrize("kind", [MockServer, MockSglang])
def test_a_token_server_gets_openais_format_with_the_reasoning_under_its_name(start, kind):
    model = FakeEngine()
    with kind(model) as server:
        with pytest.raises(FpaError, match="leaves out tool calls and tools"):
            start(server).prompt(OPENAI)
        model.tokenizer.encode_chat = lambda sent, _: model.tokenizer.encode(
            json.dumps([sent.messages, sent.tools])
        )
        text = start(server).prompt(FORMATS["anthropic"]).text
    (_, calling, result), tools = json.loads(text.removeprefix("<bos>"))
    assert calling["tool_calls"] == OPENAI[1]["tool_calls"] and tools == TOOLS
    assert calling["reasoning"] == calling["reasoning_content"] == THOUGHT
    assert result == OPENAI[2]


def test_a_chat_api_gets_every_field_and_is_tried_only_once(start):
    with ToolApi() as server:
        engine = start(server)
        prompt, trials = engine.prompt(OPENAI), len(server.bodies)
        complete(engine, engine.prompt(OPENAI))
    assert len(server.bodies) == trials + 1 and CALL in prompt.text
    sent = [OPENAI[0], OPENAI[1] | {"reasoning_content": THOUGHT}, OPENAI[2]]
    assert (server.bodies[-1]["messages"], server.bodies[-1]["tools"]) == (sent, TOOLS)


@pytest.mark.parametrize(
    ("habit", "kind"),
    [({"ignored": ["tools"]}, "tools"), ({"unread": ["tool_calls"]}, "tool calls")],
)
def test_a_chat_api_that_ignores_tools_or_calls_is_refused(start, habit, kind):
    with ToolApi(**habit) as server, pytest.raises(FpaError, match=f"leaves out {kind}, so"):
        start(server).prompt(OPENAI)
    assert not server.rollout_bodies


def test_a_chat_api_that_takes_no_prefill_beside_tools_is_refused(start):
    class Fussy(ToolApi):
        def _complete(self, body):
            if "tools" in body and body["messages"][-1]["role"] == "assistant":
                return refusal("Tools can't be used with a prefix")
            return super()._complete(body)

    with Fussy() as server:
        engine = start(server)
        with pytest.raises(FpaError, match="does not continue a prefix"):
            engine.check_continues(engine.prompt(OPENAI))


def test_a_chat_api_that_cannot_be_checked_is_noted(start):
    with ToolApi(counts=False) as server, pytest.warns(FpaWarning, match="counts no prompt tokens"):
        start(server).prompt(OPENAI)


@pytest.mark.parametrize(
    ("message", "end", "expected"),
    [
        ({"tool_calls": OPENAI[1]["tool_calls"]}, "tool_calls", (STOPPED, CALL)),
        (
            {"content": "Wait.", "reasoning": "Hm.", "tool_calls": OPENAI[1]["tool_calls"]},
            "stop",
            (STOPPED, f"<think>\nHm.\n</think>\n\nWait.\n{CALL}"),
        ),
        ({}, "length", (CUT_OFF, "")),
        (
            {"content": [{"type": "thinking", "thinking": parts("Hm.")}, *parts("Yes")]},
            "stop",
            (STOPPED, "<think>\nHm.\n</think>\n\nYes"),
        ),
    ],
)
def test_a_reply_with_a_call_or_parts_is_a_rollout(start, message, end, expected):
    def answer(_, reply):
        reply["choices"] = [{"finish_reason": end, "message": {"content": None} | message}]

    with ToolApi(fault=answer) as server:
        engine = start(server)
        done = complete(engine, engine.prompt(Conversation([ASKED], TOOLS)))
    assert (done.finish_reason, done.text) == expected


def test_a_prefix_inside_a_call_is_noted_on_a_chat_api(start):
    with ToolApi() as server:
        engine = start(server)
        prompt = engine.prompt(OPENAI)
        with pytest.warns(FpaWarning, match="start of a tool call as text"):
            complete(engine, prompt, CALL[:30])


def test_raw_completions_keep_special_tokens(start):
    with MockApi() as server:
        engine = start(server, template=str(TEMPLATE))
        for conversation in (OPENAI, [ASKED]):
            complete(engine, engine.prompt(conversation))
    assert [body.get("skip_special_tokens") for body in server.bodies] == [False, False]


@pytest.mark.parametrize("is_raw", [False, True])
@pytest.mark.parametrize(
    "tool",
    [
        *(each.tools[0] for each in FORMATS.values()),
        TOOLS[0]["function"],
        TOOLS[0]["function"] | {"type": "function"},
    ],
)
def test_every_form_of_a_tool_gives_one_prompt_that_passes_its_checks(start, tool, is_raw):
    with MockApi() if is_raw else ToolApi() as server:
        engine = start(server, **{"template": str(TEMPLATE)} if is_raw else {})
        prompt = engine.prompt(Conversation([ASKED], [tool]))
        assert prompt == engine.prompt(Conversation([ASKED], TOOLS))
        engine.check_continues(prompt)
