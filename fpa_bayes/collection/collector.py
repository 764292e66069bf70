"""The core of collection: prepare the questions once, then buy rollouts in orders."""

import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from itertools import chain
from typing import Any

import xarray as xr

from fpa_bayes.collection.ledger import Ledger
from fpa_bayes.collection.meter import Meter
from fpa_bayes.collection.preflight import Estimate, check_usable, estimate, spread_sample
from fpa_bayes.collection.preparing import prepare, room
from fpa_bayes.collection.questions import Question
from fpa_bayes.collection.run import Run
from fpa_bayes.collection.sampling import Sampler
from fpa_bayes.engines.base import Engine
from fpa_bayes.errors import FpaError
from fpa_bayes.io.loading import naming
from fpa_bayes.io.runs import writing as storage
from fpa_bayes.io.runs.journal import Entry, Key, Lot, Order, Rollout, keys_by_lot, read_journal
from fpa_bayes.io.runs.reading import question_dataset, run_datasets
from fpa_bayes.io.runs.records import JOURNAL_FILE, read_prepared
from fpa_bayes.outcomes.reader import Outcome, Reader, make_reader


@contextmanager
def open_collector(run: Run, start_engine: Callable[[ExitStack], Engine]) -> Iterator["Collector"]:
    """Check and lock the folder, then read its questions or prepare them."""
    readers = {question.id: _reader(question, run.outcome) for question in run.own_questions}
    with ExitStack() as resources:
        _check(run)
        resources.enter_context(storage.sole_writer(run.folder))
        # Another writer may have come and gone since the first look.
        _check(run)
        yield Collector(run, readers, lambda: start_engine(resources), resources)


def _check(run: Run) -> None:
    for folder, manifest in run.manifests().items():
        storage.check_folder(folder, manifest)


def _reader(question: Question, outcome: Outcome) -> Reader:
    try:
        reader = make_reader(outcome, question.choices)
        reader.correct_label(question.answer)
    except FpaError as error:
        raise FpaError(f"{question.id}: {error}") from None
    return reader


class Collector:
    """Nothing is stored before the first order, so a folder that failed its preflight stays free.

    `questions` are the prepared questions. `ledger` has the `plans` of the orders so far, the
    rollouts `ordered` of each (question, position, branch), and the `tokens` spent.
    """

    def __init__(
        self,
        run: Run,
        readers: Mapping[str, Reader],
        start_engine: Callable[[], Engine],
        resources: ExitStack,
    ) -> None:
        self._run, self._readers = run, readers
        self._start_engine, self._resources = start_engine, resources
        self._is_stored = storage.stored_manifest(run.folder) is not None
        self._tried: list[Rollout] = []
        with naming(run.folder):
            self.ledger = Ledger(read_journal(run.folder / JOURNAL_FILE))
            self.questions = read_prepared(run.folder) if self._is_stored else []
        if not self._is_stored:
            self.questions = prepare(run.own_questions, readers, run.settings, self._engine)

    def order(self, lots: Sequence[Lot], plan: Mapping[str, Any] | None = None) -> None:
        """Finish any order that was interrupted, then journal one for `lots` and generate it."""
        self._generate_owed()
        if lots:
            self._write(Order(len(self.ledger.plans), tuple(lots), dict(plan or {})))
            while self._tried:
                self._write(self._tried.pop(0))
            self._generate_owed()

    def preflight(
        self, lots: Sequence[Lot], *, check: bool = True, budget: int | None = None
    ) -> Estimate:
        """Try a few of the rollouts that `order(lots)` would buy, and print what all would cost.

        They count toward that order. With `check`, a new run stops if most gave no outcome.
        With a `budget`, the lots are only its beginning, and the estimate is for all of it.
        """

        def wanted() -> Iterator[Key]:
            new = chain.from_iterable(keys_by_lot(lots, self.ledger.ordered.copy()))
            unfinished = (key for key in new if not self.ledger.is_finished(key))
            return chain(self.ledger.outstanding(), unfinished)

        if not (total := sum(1 for _ in wanted())):
            return Estimate()
        arrived: list[Rollout] = []

        def keep(rollout: Rollout) -> None:
            arrived.append(rollout)
            (self._write if self._is_stored else self._tried.append)(rollout)

        keys = spread_sample(wanted(), total, self._run.settings.seed)
        sampler, started = self._sampler(self._engine, keep), time.monotonic()
        sampler.sample(keys, self.ledger.unread)
        tried = [rollout for rollout in arrived if rollout.outcome is not None]
        expected = estimate(tried, total, time.monotonic() - started)
        if budget is not None:
            expected = expected.scaled_to(budget - self.ledger.tokens)
        print(expected, file=sys.stderr)
        if check and not self._is_stored:
            tightest = min(self.questions, key=lambda question: question.max_tokens)
            free = room(tightest.prompt_token_ids, self._run.settings, self._engine)
            check_usable(tried, tightest.max_tokens, fills_context=tightest.max_tokens == free)
        return expected

    def datasets(self) -> dict[str, xr.Dataset]:
        """Each question's dataset, by name. Before the first order they have no rollouts."""
        if self._is_stored:
            return run_datasets(self._run.folder)
        manifest = self._run.manifests()[self._run.folder]
        return {each.name: question_dataset(manifest, each, [], {}) for each in self.questions}

    def _generate_owed(self) -> None:
        if not (owed := self.ledger.owed()):
            return
        engine = self._engine
        with Meter("Collecting", owed) as meter:

            def keep(rollout: Rollout) -> None:
                self._write(rollout)
                if rollout.outcome is not None:
                    meter.add(rollout.length)

            self._sampler(engine, keep).sample(self.ledger.outstanding(), self.ledger.unread)

    def _sampler(self, engine: Engine, keep: Callable[[Rollout], None]) -> Sampler:
        return Sampler(self.questions, self._readers, self._run.settings, engine, keep)

    def _write(self, entry: Entry) -> None:
        self._journal.append(entry)
        self.ledger.enter(entry)

    @cached_property
    def _journal(self) -> storage.JournalWriter:
        if not self._is_stored:
            _check(self._run)
            storage.write_prepared(self._run.folder, self.questions)
            for folder, manifest in self._run.manifests().items():
                storage.write_manifest(folder, manifest)
            self._is_stored = True
        return self._resources.enter_context(closing(storage.JournalWriter(self._run.folder)))

    @cached_property
    def _engine(self) -> Engine:
        """Started only when needed, and checked against what an earlier engine prepared."""
        engine, settings = self._start_engine(), self._run.settings
        for stored in self.questions:
            if room(stored.prompt_token_ids, settings, engine) < stored.max_tokens:
                raise FpaError(
                    f"the context is too short: this run's responses have up to "
                    f"{stored.max_tokens:,} tokens, and the engine holds {engine.context_length:,} "
                    "with the prompt; raise vLLM's max_model_len"
                )
            if engine.tokenizer.decode([stored.base_token_ids]) != [stored.base_decoded]:
                raise FpaError(
                    f"the model's tokenizer is not the one that {self._run.folder} was begun with; "
                    "use that model, or choose another --out"
                )
        return engine
