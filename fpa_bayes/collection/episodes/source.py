"""The episodes that `collect` is given, and the agent that finishes them."""

import json
from collections.abc import Sequence

from fpa_bayes.agents.agent import Agent, Recording
from fpa_bayes.agents.function import FunctionAgent
from fpa_bayes.collection.episodes.transcripts import read_transcripts
from fpa_bayes.collection.options import CollectOptions
from fpa_bayes.data.keys import Key
from fpa_bayes.data.turns import as_json, cut, turn_of
from fpa_bayes.data.units import CHARACTERS_IN_A_TOKEN
from fpa_bayes.errors import FpaError
from fpa_bayes.io.runs.records import Branch, Position, PreparedEpisode, PreparedQuestion
from fpa_bayes.outcomes.returned import values_of

# The options that mean something for episodes. The others are the agent's own business.
OPTIONS = {"transcript", "agent", "out", "outcome", "read_cut_off", "seed", "in_flight", "shard"}
OPTIONS |= {"samples", "every", "positions", "budget", "precision", "price", "yes"}
OPTIONS |= {"top", "min_size", "prior"}
OPTIONS |= {"check", "dry_run", "load", "inspect"}
_PICKING = {"sample_id", "epoch", "score"}
_REPLAYING = {"task", "ignore", "trust_log", "model", "server"}
# A judge in this process gets room for at least so long an episode.
_LEAST_TOKENS = 4096


def episodes_of(given: CollectOptions) -> tuple[list[Recording], Agent] | None:
    """None if it is a prompt that is to be studied."""
    if given.inspect is not None:
        from fpa_bayes.collection.episodes.inspect_logs import logged_episodes

        check_options(given)
        recordings, agent = logged_episodes(given)
        return recordings, agent or agent_of(given, recordings)
    for name in (_PICKING | _REPLAYING) - {"model", "server"}:
        if getattr(given, name):
            raise FpaError(f"{name} is for an Inspect log; give one with --inspect")
    if given.transcript is None and given.agent is None:
        return None
    if given.transcript is None:
        raise FpaError("an agent needs the transcript of the episode to study")
    recordings = read_transcripts(given.transcript)
    return recordings, agent_of(given, recordings)


def agent_of(given: CollectOptions, recordings: Sequence[Recording]) -> Agent:
    if given.agent is None and given.transcript is None and "inspect" in recordings[0].columns:
        from fpa_bayes.collection.episodes.inspect_logs import stored_agent

        return stored_agent(given, recordings)
    if given.agent is None:
        raise FpaError(
            "give the agent too: a function finish(prefix, seed) that finishes an episode, or "
            "--agent FILE.py:NAME"
        )
    shared = [n for n in recordings[0].columns if all(n in each.columns for each in recordings)]
    return FunctionAgent(given.agent, shared, given.in_flight)


def check_options(given: CollectOptions) -> None:
    allowed = OPTIONS | (set() if given.agent else _REPLAYING)
    if given.inspect is not None:
        allowed = (allowed | _PICKING) - {"transcript"}
    for name, field in CollectOptions.model_fields.items():
        value = getattr(given, name)
        if name not in allowed and (
            value is not None if field.default is None else value != field.default
        ):
            raise FpaError(
                f"{name} does not apply to an agent's episodes; the agent has its own model, "
                "prompt and limits"
            )


def prepared(recording: Recording) -> PreparedEpisode:
    messages = json.loads(text := as_json(recording.messages))
    before, *turns = cut(messages[recording.start :])
    before = messages[: recording.start] + before
    asked = (said.text for said in turn_of(before).replies if said.role == "user")
    columns = dict(recording.columns)
    return PreparedEpisode(
        key=Key(recording.id),
        question="\n\n".join(asked),
        prompt=turn_of(before).shown(),
        conversation=tuple(before),
        turns=tuple(map(tuple, turns)),
        columns=columns,
        facts={
            k: v
            for k, v in columns.items()
            if isinstance(v, bool | int | float | str) and len(str(v)) <= 80
        },
        returned=values_of(recording.outcome, recording.outcome),
        max_tokens=max(2 * len(text) // CHARACTERS_IN_A_TOKEN, _LEAST_TOKENS),
        grid=tuple(Position(position=k, branches=(Branch(),)) for k in range(len(turns) + 1)),
        prompt_token_ids=(),
    )


def recording_of(episode: PreparedQuestion) -> Recording:
    assert isinstance(episode, PreparedEpisode)
    messages = episode.messages_before(len(episode.turns))
    return Recording(
        episode.key.question,
        messages,
        episode.returned,
        episode.columns,
        len(episode.conversation or ()),
    )
