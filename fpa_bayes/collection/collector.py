"""The core of collection: prepare the questions once, then buy rollouts in orders."""

import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from itertools import chain, islice
from typing import Any, Protocol, Self

import xarray as xr

from fpa_bayes.collection.preflight import Estimate, check_usable, estimate, spread_sample
from fpa_bayes.collection.preparing import prepare, room
from fpa_bayes.collection.run import Run
from fpa_bayes.collection.sampling import Sampler
from fpa_bayes.data.schema import Data
from fpa_bayes.engines.base import Engine, TokenEngine
from fpa_bayes.errors import FpaError
from fpa_bayes.io.loading import naming
from fpa_bayes.io.runs import writing as storage
from fpa_bayes.io.runs.journal import Entry, Key, Lot, Order, Rollout, read_journal
from fpa_bayes.io.runs.ledger import Cell, Ledger, keys_by_lot
from fpa_bayes.io.runs.reading import as_loaded, datasets
from fpa_bayes.io.runs.records import JOURNAL_FILE, read_prepared
from fpa_bayes.outcomes.reader import Reader
from fpa_bayes.progress import Meter


class Source(Protocol):
    """Decides what to buy while rollouts arrive."""

    def more(self, free_slots: int, /) -> Sequence[Lot]:
        """Nothing means waiting for a rollout, or the end if none is under way."""

    def arrived(self, key: Key, outcome: Any, length: int, prompt_length: int, /) -> None: ...


class Collector:
    """Nothing is stored before the first order, so a failed preflight leaves the folder free."""

    @classmethod
    @contextmanager
    def opened(cls, run: Run, keeps: bool = True) -> Iterator[Self]:
        """Check and lock the folder, then read or prepare. It `keeps` rollouts for `datasets`."""
        readers = _readers(run)
        with ExitStack() as resources:
            _check(run)
            resources.enter_context(storage.sole_writer(run.folder))
            # Another writer may have come and gone since the first look.
            _check(run)
            yield cls(run, readers, Ledger(keeps), resources)

    def __init__(
        self, run: Run, readers: Mapping[str, Reader], ledger: Ledger, resources: ExitStack
    ) -> None:
        self.run, self.ledger, self._readers, self._resources = run, ledger, readers, resources
        self._is_stored = storage.stored_manifest(run.folder) is not None
        self._tried: list[Rollout] = []
        with naming(run.folder):
            self.questions = list(read_prepared(run.folder)) if self._is_stored else []
        if not self._is_stored:
            self.questions = prepare(run, readers, self._engine)
        self._reading = resources.enter_context(run.outcomes.reading(run.folder, self.questions))
        with naming(run.folder):
            for entry in read_journal(run.folder / JOURNAL_FILE):
                self._enter(entry)
                self._reading.poll()

    @property
    def slots(self) -> int:
        return self._engine.slots

    def order(self, lots: Sequence[Lot], plan: Mapping[str, Any] | None = None) -> None:
        """Journal an order for `lots`, and generate it and whatever earlier orders still lack."""
        if lots:
            self._place(lots, plan)
        if missing := self._missing(self.ledger.ordered):
            keys = (self.ledger.unfinished(cell, self.ledger.ordered[cell]) for cell in missing)
            with self._sampling(sum(missing.values()), lambda _: self._reading.poll()) as sampler:
                sampler.add(chain.from_iterable(keys), self.ledger.waiting)
                sampler.run()
        self._reading.finish()

    def stream(self, source: Source, plan: Mapping[str, Any] | None = None) -> None:
        """Finish earlier orders, then keep the engine full with what `source` asks for."""
        self.order([])

        def report(wait: bool = False) -> None:
            for rollout, value in self._reading.poll(wait):
                source.arrived(rollout.key, value, rollout.length, rollout.prompt_length or 0)

        def refill(free_slots: int, is_idle: bool) -> bool:
            report()
            while not (lots := source.more(free_slots)):
                if not (is_idle and self._reading.pending):
                    return False
                report(wait=True)
            cells = {(name, at, branch) for name, at, branches in lots for branch in branches}
            before = Counter({cell: self.ledger.ordered[cell] for cell in cells})
            self._place(lots, plan)
            keys = sorted(chain.from_iterable(keys_by_lot(lots, before)))
            for key in filter(self.ledger.is_finished, keys):
                self._reading.submit(self.ledger.rollouts[key])
            sampler.add([k for k in keys if not self.ledger.is_finished(k)], self.ledger.waiting)
            return True

        with self._sampling(None, lambda _: report()) as sampler:
            sampler.run(refill)
        self._reading.finish()

    def preflight(
        self, lots: Sequence[Lot], *, check: bool = True, budget: float | None = None
    ) -> Estimate:
        """Try a few of the rollouts that `order(lots)` would buy, and print what all would cost.

        They count toward that order. With `check`, a new run stops if most gave no outcome.
        With a `budget`, the lots are only its beginning, and the estimate is for all of it.
        """
        wanted = self.ledger.ordered.copy()
        wanted.update((name, at, branch) for name, at, branches in lots for branch in branches)
        if not (missing := self._missing(wanted)):
            return Estimate()
        tried: list[Rollout] = []
        sampler = self._sampler(tried.append)
        for cell, count in spread_sample(missing, self.run.settings.seed).items():
            sampler.add(
                islice(self.ledger.unfinished(cell, wanted[cell]), count), self.ledger.waiting
            )
        started = time.monotonic()
        sampler.run()
        expected = estimate(tried, sum(missing.values()), time.monotonic() - started)
        self._reading.finish()
        if budget is not None:
            expected = expected.scaled_to(int(budget) - self.ledger.tokens)
        print(expected, file=sys.stderr)
        if check and not self._is_stored:
            tightest = min(self.questions, key=lambda question: question.max_tokens)
            free = room(tightest.prompt_token_ids, self.run.settings, self._engine)
            check_usable(tried, tightest.max_tokens, fills_context=tightest.max_tokens == free)
        return expected

    def datasets(self) -> dict[str, xr.Dataset]:
        """Each question's dataset, by name. Before the first order they have no rollouts."""
        return datasets(self.run.folder, self.run.manifest, self.questions, self.ledger)

    def loaded(self) -> Data:
        return as_loaded(self.datasets(), self.run.manifest)

    def _missing(self, counts: Counter[Cell]) -> dict[Cell, int]:
        """By question and position, so that each prefix extends one that the engine has cached."""
        rank = {question.name: number for number, question in enumerate(self.questions)}
        missing = self.ledger.missing(counts)
        return {cell: missing[cell] for cell in sorted(missing, key=lambda c: (rank[c[0]], *c[1:]))}

    @contextmanager
    def _sampling(self, total: int | None, then: Callable[[Rollout], object]) -> Iterator[Sampler]:
        def count(rollout: Rollout) -> None:
            meter.advance(1, rollout.length)
            then(rollout)

        sampler = self._sampler(count)
        with Meter("Collecting", total, "rollouts") as meter:
            yield sampler
        print(meter, file=sys.stderr)

    def _sampler(self, finished: Callable[[Rollout], None]) -> Sampler:
        def keep(rollout: Rollout) -> None:
            (self._journal.append if self._is_stored else self._tried.append)(rollout)
            if self._enter(rollout):
                finished(rollout)

        return Sampler(self.run, self.questions, self._readers, self._engine, keep)

    def _place(self, lots: Iterable[Lot], plan: Mapping[str, Any] | None) -> None:
        order = Order(len(self.ledger.plans), tuple(lots), dict(plan or {}))
        self._journal.append(order)
        self._enter(order)
        while self._tried:
            self._journal.append(self._tried.pop(0))

    def _enter(self, entry: Entry) -> bool:
        if (is_finished := self.ledger.enter(entry)) and isinstance(entry, Rollout):
            self._reading.submit(entry)
        return is_finished

    @cached_property
    def _journal(self) -> storage.JournalWriter:
        _check(self.run)
        if not self._is_stored:
            storage.write_prepared(self.run.folder, self.questions)
        # This also moves a run of an earlier format on to the present one.
        for folder, manifest in self.run.manifests().items():
            storage.write_manifest(folder, manifest)
        self._is_stored = True
        return self._resources.enter_context(closing(storage.JournalWriter(self.run.folder)))

    @cached_property
    def _engine(self) -> Engine:
        """Started only when needed, and checked against what an earlier engine prepared."""
        run = self.run
        engine = run.engine.start(str(run.settings.model), self._resources)
        for stored in self.questions:
            if isinstance(engine, TokenEngine) != bool(stored.prompt_token_ids):
                kind = "token ids" if stored.prompt_token_ids else "text alone"
                raise FpaError(f"{run.folder} was begun on an engine that takes {kind}; use one")
            if (
                isinstance(engine, TokenEngine)
                and stored.base_tokens
                and (engine.tokenizer.decode([stored.base_token_ids]) != [stored.base_decoded])
            ):
                raise FpaError(
                    f"the model's tokenizer is not the one that {run.folder} was begun with; "
                    "use that model, or choose another --out"
                )
            if room(stored.prompt_token_ids, run.settings, engine) < stored.max_tokens:
                raise FpaError(
                    f"the context is too short: this run's responses have up to "
                    f"{stored.max_tokens:,} tokens, and the engine holds {engine.context_length:,} "
                    "with the prompt; raise vLLM's max_model_len"
                )
        return engine


def _check(run: Run) -> None:
    for folder, manifest in run.manifests().items():
        storage.check_folder(folder, manifest)


def _readers(run: Run) -> dict[str, Reader]:
    readers = {}
    for question in run.own_questions:
        try:
            readers[question.id] = run.outcomes.reader(question.choices, question.answer)
            readers[question.id].correct_label(question.answer)
        except FpaError as error:
            raise FpaError(f"{question.id}: {error}") from None
    return readers
