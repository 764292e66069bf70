"""Adding to a run: one writer, settings that never change, and files that only grow."""

import hashlib
import json
import os
import shutil
import sys
import threading
import time
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import AcquireReturnProxy, FileLock, Timeout

from fpa_bayes.data.prices import money
from fpa_bayes.data.schema import FORMAT_VERSION
from fpa_bayes.errors import FpaError
from fpa_bayes.io.folders import TRIALS_FOLDER
from fpa_bayes.io.loading import naming
from fpa_bayes.io.runs.bill import ANSWER, BILL_FILE, EDIT, MODEL, ROLLOUT, Bill
from fpa_bayes.io.runs.journal import (
    JOURNAL_FILE,
    Cell,
    Lot,
    Order,
    Rollout,
    RolloutId,
    fields_of,
    read_journal,
)
from fpa_bayes.io.runs.ledger import Ledger
from fpa_bayes.io.runs.records import QUESTIONS_FILE, Manifest, PreparedQuestion, write_prepared
from fpa_bayes.io.runs.run import Part, Run, Shard
from fpa_bayes.io.runs.scores import SCORES_FILE, Scores

_TRIED_FILE = ".tried.jsonl"
_SYNC_SECONDS = 2.0
_encoded = json.JSONEncoder(separators=(",", ":"), default=list, check_circular=False).encode


class ShardWriter(Shard):
    """Holds the folder's lock until `resources` close. Its ledger `keeps` the rollouts, or not.

    Until its first order a run is a trial, kept in a hidden folder named for its settings. So a
    dry run or a failed preflight loses no rollout, and yet leaves the folder free.
    """

    def __init__(
        self, run: Run, part: Part | None, resources: ExitStack, keeps: bool = True
    ) -> None:
        manifest = run.manifest.model_copy(update={"format_version": FORMAT_VERSION})
        ledger = Ledger(keeps, lambda each: self.questions[each.key.question].goes_on(each))
        super().__init__(manifest, ledger, Scores(self._write_score))
        self.home = run.folder(part)
        # A shard has its own manifest, and shares one with the others in the folder above.
        self._manifests = {
            run.path: manifest.model_copy(update={"shards": part and part.of}),
            self.home: manifest.model_copy(update={"shards": None}),
        }
        self._check()
        resources.enter_context(sole_writer(self.home))
        self._resources = resources.enter_context(ExitStack())
        # Another writer may have come and gone since the first look.
        self._check()
        stored = Run.at(self.home)
        self.is_begun = stored is not None
        self._is_saved = stored is None or stored.manifest.format_version == FORMAT_VERSION
        self.folder = self.home if stored else self.home / TRIALS_FOLDER / _digest(manifest)
        self.questions, self._writing = {}, threading.RLock()
        self._files: dict[str, Appender] = {}
        self._early_scores: list[dict[str, Any]] = []
        # Trials are paid for too, so all share the folder's bill.
        self.bill = Bill(lambda fields: self._bill_file.append(fields)).read(self.home / BILL_FILE)
        if stored or (self.folder / QUESTIONS_FILE).exists():
            with naming(self.folder):
                self.open(self.folder)

    def replay(self) -> Iterator[Rollout]:
        with naming(self.folder):
            yield from super().replay()
        if self.is_begun and self.ledger.mending:
            self._append(JOURNAL_FILE, fields_of(self.ledger.mending))

    @property
    def has_news(self) -> bool:
        """Whether it has paths that are no part of the run until an order, even an empty one."""
        return not self.is_begun or self.paths > self.ledger.paths

    def update(self, questions: Iterable[PreparedQuestion]) -> None:
        """Take these in place of their namesakes. They are written before the next line is."""
        for question in questions:
            self._is_saved &= question is self.questions.get(question.name)
            self.questions[question.name] = question

    def raise_limit(self, limit: int | None) -> bool:
        """Whether this is more than some question's token limit was."""
        if not (limit and (stored := list(self.questions.values()))):
            return False
        if limit < (least := min(question.max_tokens for question in stored)):
            raise FpaError(
                f"{self.folder} holds a run with other settings: max_tokens was {least} and is now "
                f"{limit}. It can be raised but not lowered"
            )
        self.update(each.changed(max_tokens=limit) for each in stored if each.max_tokens < limit)
        return least < limit

    def store(self, rollout: Rollout) -> None:
        """Any thread may, so that a reply never waits to be safe. The ledger is left as it is."""
        self._append(JOURNAL_FILE, fields_of(rollout))

    def announce(self, keys: Sequence[RolloutId]) -> None:
        """A preflight's, beforehand, so that none is later passed over for having been long."""
        self._append(_TRIED_FILE, {"keys": keys})

    def left_over(self) -> Counter[Cell]:
        """How many rollouts of each branch a preflight has tried, and no order includes."""
        tried, path = Counter[Cell](), self.folder / _TRIED_FILE
        for line in path.read_bytes().splitlines() if path.exists() else ():
            with suppress(ValueError, TypeError, LookupError):
                for name, at, slot, index in json.loads(line)["keys"]:
                    if slot < len(self.questions[name].branches[at]):
                        tried[name, at, slot] = max(tried[name, at, slot], index + 1)
        studied = {each.name for each in self.studied().values()}
        return Counter({c: n for c, n in tried.items() if c[0] in studied}) - self.ledger.ordered

    def place(self, lots: Sequence[Lot], plan: Mapping[str, Any] | None) -> None:
        """Write down an order. The first makes a trial the run."""
        trial = None if self.is_begun else self.folder
        if trial:
            self._check()
            self.folder, self.is_begun, self._files, self._is_saved = self.home, True, {}, False
        paths = {"paths": self.paths} if self.paths > 1 else {}
        order = Order(self.ledger.next_order, tuple(lots), dict(plan or {}) | paths)
        self.save()
        self.bill.save()
        for name in (SCORES_FILE, _TRIED_FILE):
            if trial and (trial / name).exists():
                shutil.copyfile(trial / name, self.home / name)
        self._append(JOURNAL_FILE, fields_of(order))
        self.ledger.enter(order)
        if trial:
            for _, entry in read_journal(trial / JOURNAL_FILE):
                if isinstance(entry, Rollout):
                    self._append(JOURNAL_FILE, fields_of(entry))
            shutil.rmtree(trial, ignore_errors=True)

    def set_terms(self, **changes: Any) -> None:
        terms = self.bill.terms.model_copy(update=changes)
        if terms.budget is not None and not terms.prices:
            raise FpaError("a budget in money needs a price, and the run has none; give one")
        if self.is_begun and terms.budget is None and (cap := self.bill.terms.budget) is not None:
            print(f"The run's budget of {money(cap)} no longer holds.", file=sys.stderr)
        self.bill.add(terms)
        if self.is_begun:
            self.bill.save()

    def count_unbilled(self) -> None:
        """Put on the bill the rollouts that came before it was kept, or from this process."""
        if MODEL not in self.bill.terms.prices:
            return
        ledger = self.ledger
        # A search's samples are on the bill as base paths.
        stored = [r for r in (ledger.rollouts | ledger.waiting).values() if not self.is_sample(r)]
        _, *billed = self.bill.total(ROLLOUT, EDIT, ANSWER)
        read = max(sum(each.prompt_length or 0 for each in stored) - billed[0], 0)
        if (written := sum(each.length for each in stored) - billed[1]) > 0:
            cached = sum(each.cached or 0 for each in stored)
            cached -= sum(row["cached"] for row in self.bill.rows() if row["account"] == MODEL)
            self.bill.note(ROLLOUT, read, written, min(max(cached, 0), read))

    def pause(self) -> None:
        """Write down that every rollout that was begun is stored."""
        if self.is_begun and not self.ledger.is_paused:
            order = Order(self.ledger.next_order, (), pauses=True)
            self._append(JOURNAL_FILE, fields_of(order))
            self.ledger.enter(order)

    @cached_property
    def _bill_file(self) -> "Appender":
        return self._resources.enter_context(closing(Appender(self.home / BILL_FILE)))

    def _write_score(self, fields: dict[str, Any]) -> None:
        """A trial leaves nothing behind until it has a rollout."""
        with self._writing:
            if self.is_begun or self._files or (self.folder / JOURNAL_FILE).exists():
                self._append(SCORES_FILE, fields)
            else:
                self._early_scores.append(fields)

    def _append(self, name: str, fields: dict[str, Any]) -> None:
        with self._writing:
            self.save()
            if name not in self._files:
                file = closing(Appender(self.folder / name))
                self._files[name] = self._resources.enter_context(file)
                early, self._early_scores = self._early_scores, []
                for each in early:
                    self._append(SCORES_FILE, each)
            self._files[name].append(fields)

    def save(self) -> None:
        """Put on the disk all that the next line rests on."""
        if not self._is_saved:
            write_prepared(self.folder, self.questions.values())
            for folder, manifest in self._manifests.items() if self.is_begun else ():
                manifest.write(folder)
            self._is_saved = True

    def _check(self) -> None:
        """Refuse a folder that holds anything but this very run."""
        for folder, wanted in self._manifests.items():
            if folder.is_file():
                raise FpaError(f"{folder} is a file; --out names a folder")
            if (stored := Run.at(folder)) is None:
                for other in (path for path in folder.glob("[!.]*") if not _is_false_start(path)):
                    raise FpaError(f"{folder} holds {other.name} but no run; choose another --out")
            elif changes := stored.manifest.differences(wanted):
                raise FpaError(
                    f"{folder} holds a run with other settings: {'; '.join(changes)}. Use the same "
                    "ones to resume it, or choose another --out"
                )


class Appender:
    """A file of JSON lines. Each goes to the system at once, so a killed process loses none."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._mend_last_line()
        self._file = path.open("ab", buffering=0)
        self._synced = time.monotonic()

    def append(self, fields: dict[str, Any]) -> None:
        line = _encoded(fields).encode() + b"\n"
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


def sole_writer(folder: Path) -> AcquireReturnProxy:
    """The system drops the lock when its process dies, so a killed run leaves none behind."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        return FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise FpaError(
            f"another process is collecting into {folder}; wait for it, or choose another --out"
        ) from None


def _digest(manifest: Manifest) -> str:
    """The same in every format since the first that had trials, so that none is left behind."""
    settings = manifest.model_copy(update={"format_version": 2}).model_dump_json()
    return hashlib.sha256(settings.encode()).hexdigest()[:16]


def _is_false_start(path: Path) -> bool:
    """What a run leaves if it dies before its manifest is written."""
    if path.name == QUESTIONS_FILE:
        with path.open("rb") as file:
            return b'"prompt_token_ids":' in file.readline()
    return path.is_dir() and path.name.startswith("shard-") and not Run.at(path)
