import json
from collections import Counter

import pytest
import xarray as xr

import fpa_bayes as fpa
from fpa_bayes.analysis.actions import pooled_actions
from tests.agents import vault
from tests.reporting.support import quick_fit


def collect(folder, agent=vault.finish, **options):
    return fpa.collect(transcript=vault.TRANSCRIPT, agent=agent, out=folder / "run", **options)


def test_every_rollout_is_counted_under_its_first_action(tmp_path):
    data = collect(tmp_path, samples=30)
    names = ("rollout_position", "rollout_text", "rollout_outcome")
    expected = Counter(
        (position + 1, done[0][0] + "()" if done else "(no further turn)", outcome)
        for position, text, outcome in zip(*(data[name].values for name in names), strict=True)
        for done in [vault.done_in(json.loads(text))]
    )
    fpa.save_fit(quick_fit(data), tmp_path / "fit.nc")
    table = fpa.actions(fpa.load_fit(tmp_path / "fit.nc"))
    assert table.set_index(["turn", "action", "outcome"])["rollouts"].to_dict() == expected
    recorded = table[table["is_recorded"]].groupby("turn")["tools"].first()
    assert recorded.tolist()[:4] == [action for action, _ in vault.DONE]
    example = table.query("turn == 4 and action == 'drill()'")["example"].item()
    assert example == "drill() → ok"


def test_rare_actions_are_pooled_by_tool_and_long_ones_stay_apart(tmp_path):
    scores = []

    def finish(prefix, seed):
        call = {"id": "c", "function": {"name": "bash", "arguments": "x" * 500 + str(seed)}}
        turn = [{"content": f"Hello {seed}"}, {"tool_calls": [call]}, {"content": "Bye"}][seed % 3]
        scores.append((len(prefix), seed % 3, seed % 7 / 2))
        return fpa.Episode(seed % 7 / 2, [{"role": "assistant"} | turn])

    table = fpa.actions(quick_fit(collect(tmp_path, finish, samples=30))).query("turn == 2")
    own = [[score for at, kind, score in scores if (at, kind) == (4, k)] for k in range(3)]
    assert (table["tools"] == "bash").sum() == len(own[1])
    names = [f"{len(own[0])} different messages", f"{len(own[1])} different calls of bash", "Bye"]
    pooled = pooled_actions(table).set_index("action").loc[names]
    assert pooled["rollouts"].tolist() == list(map(len, own))
    assert pooled["mean"].tolist() == pytest.approx([sum(each) / len(each) for each in own])


def test_an_agent_that_returns_no_messages_and_a_response_are_told_so(tmp_path):
    table = fpa.actions(quick_fit(collect(tmp_path, vault.bare, samples=5)))
    assert set(table["action"]) == {"(no messages were kept)"} and not table["is_recorded"].any()
    with pytest.raises(fpa.FpaError, match="agent's episode"):
        fpa.actions(quick_fit(fpa.simulate(positions=5)[0]))


def test_one_long_result_does_not_pad_the_other_turns_in_a_file(tmp_path):
    done = [("look", "é" * 20_000)] + [("look", "ok")] * 9
    transcript = vault.OPENING + vault.messages_of(done)
    data = fpa.collect(transcript=transcript, agent=lambda *_: "A", out=tmp_path / "run", samples=2)
    fpa.save(data, tmp_path / "data.nc")
    fpa.save_fit(quick_fit(data), tmp_path / "fit.nc")
    for name in ("data.nc", "fit.nc"):
        assert xr.load_datatree(tmp_path / name).nbytes < 100_000
    for read in fpa.load(tmp_path / "data.nc"), fpa.load_fit(tmp_path / "fit.nc")["constant_data"]:
        assert read["base_turn"].values.tolist() == data["base_turn"].values.tolist()
