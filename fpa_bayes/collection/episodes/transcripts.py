"""Transcripts as people have them: one or many, bare or in records, in memory or in a file."""

import gzip
import json
import re
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import BaseModel

from fpa_bayes.agents.agent import Recording
from fpa_bayes.data.limits import check_limit
from fpa_bayes.data.turns import as_json, check_messages, cut, is_message
from fpa_bayes.errors import FpaError
from fpa_bayes.io.tables.streams import read_text

_MESSAGES = ("messages", "traj", "trajectory", "transcript", "conversation", "history", "input")
_IDS = ("id", "episode_id", "sample_id", "instance_id", "task_id")
_SPACE = re.compile(r"\s*")


def read_transcripts(source: Any) -> list[Recording]:
    if isinstance(source, str | Path):
        try:
            return _recordings(_values(Path(source).expanduser()))
        except FpaError as error:
            raise FpaError(f"{source}: {error}") from None
    return _recordings(source.to_dict("records") if isinstance(source, pd.DataFrame) else source)


def _values(path: Path) -> Any:
    """A file's one JSON value, or a list of the several that it has."""
    decoder, values = json.JSONDecoder(), []
    try:
        text, at = read_text(path, by_line=False).rstrip(), 0
        while at < len(text):
            value, at = decoder.raw_decode(text, _SPACE.match(text, at).end())  # type: ignore[union-attr]
            values.append(value)
    except FpaError:
        raise
    except (ValueError, RecursionError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise FpaError(f"it is cut off, damaged or not JSON ({error})") from None
    return values[0] if len(values) == 1 else values


def _recordings(source: Any) -> list[Recording]:
    if isinstance(source, Iterable) and not isinstance(source, Mapping):
        source = list(source)
    if _is_transcript(source) or _field(source):
        return [_recording("", source)]
    if not (source and isinstance(source, Mapping | list)):
        raise FpaError("there is no transcript; give a list of messages, or a list of such lists")
    check_limit("questions", len(source))
    if isinstance(source, Mapping):
        many = [v for v in source.values() if isinstance(v, list) and v and _holds_one(v[0])]
        if len(many) != 1:
            return [_recording(str(name), each) for name, each in source.items()]
        [source] = many
    # Ids that repeat, as a task's does over its trials, name no episode.
    records = [each if isinstance(each, Mapping) else {} for each in source]
    ids = ([str(each[name]) for each in records if each.get(name) is not None] for name in _IDS)
    numbers = list(map(str, range(1, len(source) + 1)))
    names = next((each for each in ids if len(set(each) - {""}) == len(source)), numbers)
    return [_recording(name, each) for name, each in zip(names, source, strict=True)]


def _is_transcript(value: Any) -> bool:
    first = value[0] if isinstance(value, list | tuple) and value else None
    return isinstance(first, BaseModel) or is_message(first)


def _field(record: Any) -> str | None:
    """The one that holds a record's messages."""
    fields = record if isinstance(record, Mapping) else {}
    return next((name for name in _MESSAGES if _is_transcript(fields.get(name))), None)


def _holds_one(value: Any) -> bool:
    return _is_transcript(value) or _field(value) is not None


def _recording(name: str, given: Any) -> Recording:
    columns, where = {}, f"the transcript {name}".strip()
    if field := _field(given):
        given, columns = given[field], {str(k): v for k, v in given.items() if k != field}
    elif not isinstance(given, list | tuple):
        raise FpaError(
            f'{where} is {given!r:.60}; it must be a list of messages, or hold one as "messages"'
        )
    messages, columns = json.loads(as_json([given, columns]))
    try:
        check_messages(messages)
    except FpaError as error:
        raise FpaError(f"{where}: {error}") from None
    if len(cut(messages)) == 1:
        raise FpaError(f'{where} has no turn: no message has the role "assistant"')
    return Recording(name, list(given), columns=columns)
