import gzip
import json

import pandas as pd
import pytest
from pydantic import BaseModel

import fpa_bayes as fpa
from fpa_bayes.collection.episodes.transcripts import read_transcripts
from fpa_bayes.data.turns import base_turns
from tests.agents.test_turns import ANTHROPIC, CHAT, RESPONSES, TURNS

RECORDS = [{"task_id": 7, "traj": CHAT}, {"task_id": 9, "traj": ANTHROPIC}]


def read(source):
    return {each.id: each.messages for each in read_transcripts(source)}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (CHAT, {"": CHAT}),
        ({"system": "Be good.", "messages": ANTHROPIC}, {"": ANTHROPIC}),
        ([CHAT, RESPONSES], {"1": CHAT, "2": RESPONSES}),
        ({"a": CHAT, "b": {"messages": CHAT}}, {"a": CHAT, "b": CHAT}),
        (RECORDS, {"7": CHAT, "9": ANTHROPIC}),
        ({"version": 2, "runs": RECORDS}, {"7": CHAT, "9": ANTHROPIC}),
        ([RECORDS[0], RECORDS[0]], {"1": CHAT, "2": CHAT}),
    ],
)
def test_each_layout_is_read_from_memory_and_from_files(source, expected, tmp_path):
    assert read(source) == expected
    text = json.dumps(source, indent=2).replace("\n", "\r\n")
    files = {"a.json": text.encode("utf-8-sig")}
    files["c.json.gz"] = gzip.compress(text.encode())
    if isinstance(source, list):
        files["d.jsonl"] = "\n\n".join(map(json.dumps, source)).encode()
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
        assert read(tmp_path / name) == expected


def test_a_table_of_records_is_read():
    assert read(pd.DataFrame(RECORDS)) == read(RECORDS)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "there is no transcript"),
        (json.dumps(CHAT)[:-9], "cut off, damaged or not JSON"),
        (json.dumps(CHAT[:1]), "has no turn"),
        (json.dumps([*CHAT, {"text": "hi"}]), 'message 7 is .* needs a "role"'),
        (json.dumps([{"turns": 3}]), "must be a list of messages"),
    ],
)
def test_a_fault_is_named(text, cause, tmp_path):
    (path := tmp_path / "episode.json").write_text(text)
    with pytest.raises(fpa.FpaError, match=f"episode.json: .*{cause}"):
        read(path)


@pytest.mark.parametrize("messages", [CHAT, ANTHROPIC, RESPONSES])
def test_the_prefix_comes_back_unchanged_whatever_the_agent_does_to_it(messages, collect):
    original, seen = json.dumps(messages), []

    def spoil(prefix, seed):
        seen.append(json.dumps(prefix))
        prefix[0]["content"] = "spoilt"
        prefix.append({"role": "assistant", "content": "New."})
        return fpa.Episode("done", prefix)

    data = collect(spoil, messages, samples=3)
    kept = [messages[:1], messages[:-1], messages]
    assert sorted(seen) == sorted(map(json.dumps, kept * 3))
    assert json.dumps(messages) == original and base_turns(data) == TURNS
    assert set(data["rollout_text"].values) == {'[{"role": "assistant", "content": "New."}]'}


def test_an_sdks_objects_come_back_as_objects(collect):
    class Message(BaseModel):
        role: str
        content: str
        refusal: str | None = None

    messages = [CHAT[0], Message(role="assistant", content="Hello."), CHAT[0]]
    data = collect(lambda prefix, _: str(prefix == messages), messages, samples=1)
    assert data["rollout_outcome"].values.tolist() == ["False", "True"]
    assert base_turns(data)[0].text == "Hello."


def test_real_transcripts_have_a_position_for_each_turn(shared, collect):
    path = shared / "data/transcripts/tau-bench-airline.json"
    records = {str(each["task_id"]): each for each in json.loads(path.read_text())}

    def finish(prefix, seed, task_id):
        whole = records[str(task_id)]["traj"]
        following = [each["role"] for each in whole[len(prefix) :]]
        return prefix == whole[: len(prefix)] and following[:1] in ([], ["assistant"])

    tree = collect(finish, path, samples=1)
    for name, record in records.items():
        data, roles = tree[name].to_dataset(), [each["role"] for each in record["traj"]]
        assert data["rollout_outcome"].values.tolist() == ["True"] * (roles.count("assistant") + 1)
        results = [call.result for turn in base_turns(data) for call in turn.calls]
        assert results == [each["content"] for each in record["traj"] if each["role"] == "tool"]
