"""Writing a run folder: one writer, settings that never change, and a journal that only grows."""

import json
import os
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from fpa_bayes.errors import FpaError
from fpa_bayes.io.files import atomic_path
from fpa_bayes.io.loading import naming
from fpa_bayes.io.runs.journal import Entry, to_line
from fpa_bayes.io.runs.records import (
    JOURNAL_FILE,
    MANIFEST_FILE,
    QUESTIONS_FILE,
    Manifest,
    PreparedQuestion,
    read_manifest,
)

_SYNC_SECONDS = 2.0


@contextmanager
def sole_writer(folder: Path) -> Iterator[None]:
    """The system drops the lock when its process dies, so a killed run leaves none behind."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise FpaError(
            f"another process is collecting into {folder}; wait for it, or choose another --out"
        ) from None
    with lock:
        yield


def stored_manifest(folder: Path) -> Manifest | None:
    if not (folder / MANIFEST_FILE).exists():
        return None
    with naming(folder):
        return read_manifest(folder)


def check_folder(folder: Path, wanted: Manifest) -> None:
    """Refuse a folder that holds anything but this very run."""
    if folder.is_file():
        raise FpaError(f"{folder} is a file; --out names a folder")
    stored = stored_manifest(folder)
    if stored is None:
        others = [path for path in folder.glob("[!.]*") if not _is_false_start(path)]
        if others:
            raise FpaError(f"{folder} holds {others[0].name} but no run; choose another --out")
        return
    if changes := stored.differences(wanted):
        raise FpaError(
            f"{folder} holds a run with other settings: {'; '.join(changes)}. Use the same ones to "
            "resume it, or choose another --out"
        )


def _is_false_start(path: Path) -> bool:
    """What a run leaves if it dies before its manifest is written."""
    if path.name == QUESTIONS_FILE:
        with path.open("rb") as file:
            return b'"prompt_token_ids":' in file.readline()
    return path.is_dir() and path.name.startswith("shard-") and not stored_manifest(path)


def write_manifest(folder: Path, manifest: Manifest) -> None:
    with atomic_path(folder / MANIFEST_FILE) as scratch:
        scratch.write_text(manifest.model_dump_json(indent=2) + "\n", encoding="utf-8")


def write_prepared(folder: Path, questions: Sequence[PreparedQuestion]) -> None:
    with atomic_path(folder / QUESTIONS_FILE) as scratch, scratch.open("wb") as file:
        for question in questions:
            file.write(question.model_dump_json(exclude_defaults=True).encode() + b"\n")


class JournalWriter:
    """Hands each line to the system at once, so that a killed process loses none."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / JOURNAL_FILE
        self._mend_last_line()
        self._file = self._path.open("ab", buffering=0)
        self._synced = time.monotonic()

    def append(self, entry: Entry) -> None:
        line = to_line(entry)
        try:
            while line:
                line = line[self._file.write(line) :]
            if time.monotonic() > self._synced + _SYNC_SECONDS:
                os.fsync(self._file.fileno())
                self._synced = time.monotonic()
        except OSError as error:
            raise FpaError(
                f"{self._path} could not be written ({error.strerror}). What it holds is safe: "
                "free some space, and run the same command to resume"
            ) from error

    def close(self) -> None:
        with self._file:
            os.fsync(self._file.fileno())

    def _mend_last_line(self) -> None:
        """Drop a line that was cut short, so that the next does not run into it."""
        with self._path.open("a+b") as file:
            file.seek(0)
            for last in deque(file, maxlen=1):
                try:
                    if not last.endswith(b"\n"):
                        json.loads(last)
                        file.write(b"\n")
                except ValueError:
                    file.truncate(file.tell() - len(last))
