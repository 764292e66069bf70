"""The core of collection: order rollouts, store each as it arrives, and have it scored."""

import sys
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain, islice
from typing import Any, Protocol

from fpa_bayes.collection.rollouts.continuer import Continuer, Job
from fpa_bayes.collection.rollouts.dispatcher import Dispatcher
from fpa_bayes.collection.rollouts.preflight import (
    PREFLIGHT_ROLLOUTS,
    Estimate,
    check_usable,
    estimate,
    spread_sample,
)
from fpa_bayes.collection.setup import Setup
from fpa_bayes.data.schema import OUT_OF_BUDGET, UNSEEN_LABELS
from fpa_bayes.engines.consent import approve
from fpa_bayes.errors import FpaWarning
from fpa_bayes.io.runs.bill import JUDGEMENT, MODEL
from fpa_bayes.io.runs.journal import Cell, Lot, Rollout, RolloutId
from fpa_bayes.io.runs.ledger import cells_of, keys_by_lot
from fpa_bayes.io.runs.records import PreparedQuestion, PreparedStart
from fpa_bayes.io.runs.scores import Reply
from fpa_bayes.io.runs.writing import ShardWriter
from fpa_bayes.outcomes.scorer import Subject
from fpa_bayes.progress import Meter

# A tenth of the texts get a second opinion.
_JUDGEMENTS = 1.1
_FIRST_TRIALS = 4

type Scored = tuple[Rollout, str | float]


class Buyer(Protocol):
    """Decides what to buy while rollouts arrive."""

    def more(self, free_slots: int, /) -> Sequence[Lot]:
        """Nothing means waiting for a rollout, or the end if none is under way."""

    def arrived(self, rollout: Rollout, outcome: str | float, /) -> None: ...


@contextmanager
def _collecting(total: float | None, unit: str) -> Iterator[Meter]:
    """Its last line says how much arrived, however the work ends."""
    try:
        with (meter := Meter("Collecting", total, unit)):
            yield meter
    finally:
        if meter.done:
            print(meter, file=sys.stderr)


class Collector:
    """Adds to a `shard`, whose rollouts come from `continuer_for(a question's name)`."""

    def __init__(
        self,
        shard: ShardWriter,
        setup: Setup,
        continuer_for: Callable[[str], Continuer],
        resources: ExitStack,
    ) -> None:
        self.shard, self.ledger, self._setup = shard, shard.ledger, setup
        self._continuer_for, self._till = continuer_for, setup.till
        subjects = [Subject.of(question) for question in shard.questions.values()]
        setup.outcomes.review(shard.scores, subjects, shard.replies)
        self._scoring = setup.outcomes.scoring(shard.scores, subjects, resources)
        self._tried: dict[RolloutId, Scored] = {}
        # A later line may replace a rollout that is still being scored.
        self._latest: dict[RolloutId, Rollout] = {}
        for rollout in shard.replay():
            self._submit(rollout)
            self._take(self._scoring.poll())
        shard.count_unbilled()
        # Unless the run paused, any rollout that is missing may have been begun, and been long.
        self._doubtful = Counter() if self.ledger.is_paused else self.ledger.ordered.copy()

    def add(self, questions: Sequence[PreparedQuestion]) -> None:
        """Take further base paths of the shard's questions."""
        self.shard.update(questions)
        for question in questions:
            self._scoring.add(Subject.of(question))

    def take_in(self, starts: Sequence[PreparedStart], samples: Iterable[Rollout]) -> None:
        """Store a search's new samples, and see that all of these starts' have their outcomes."""
        for sample in samples:
            self.shard.store(sample)
            self._enter(sample)
        self.shard.update(starts)
        for start in starts:
            self.ledger.include(start)
        self._take(self._scoring.finish())
        self._try([k for each in starts for k in self.ledger.unfinished(each.cell, each.samples)])

    def order(self, lots: Sequence[Lot], plan: Mapping[str, Any] | None = None) -> None:
        """Journal an order for `lots`, and get it and whatever earlier orders still lack.

        It ends sooner if the budget does.
        """
        if lots or (plan and self.shard.has_news):
            self.shard.place(lots, plan)
        while True:
            if (missing := self._missing(self.ledger.ordered)) and not self._till.is_empty:
                with _collecting(sum(missing.values()), "rollouts") as meter:
                    dispatcher = self._dispatcher(meter)
                    for cell in missing:
                        keys = self.ledger.unfinished(cell, self.ledger.ordered[cell])
                        self._queue(dispatcher, cell[0], keys)
                    self._run(dispatcher)
            # The last scores may show that some rollouts still lack an answer.
            self._take(self._scoring.finish())
            if self._till.is_empty or not self._missing(self.ledger.ordered):
                return self._pause()

    def stream(
        self,
        buyer: Buyer,
        plan: Mapping[str, Any],
        total: float | None = None,
        unit: str = "tokens",
    ) -> None:
        """Finish earlier orders, then keep every slot full. Progress is shown out of a `total`."""
        self.order([])

        def refill(free_slots: int, is_idle: bool) -> bool:
            self._take(self._scoring.poll(), dispatcher, buyer)
            while not dispatcher.is_waiting:
                if lots := buyer.more(free_slots):
                    self._place(lots, plan, dispatcher)
                    break
                if not (is_idle and self._scoring.pending):
                    return False
                self._take(self._scoring.poll(wait=True), dispatcher, buyer)
            return True

        with _collecting(total, unit) as meter:
            dispatcher = self._dispatcher(meter, buyer)
            slots = self._continuer_for(next(iter(self.shard.questions))).slots
            self._run(dispatcher, refill, slots)
        self._scoring.finish()

    def preflight(
        self, lots: Sequence[Lot], *, check: bool = True, budget: float | None = None
    ) -> Estimate:
        """Try a few of the rollouts that `order(lots)` would buy, and print what all would cost.

        They count toward that order. With `check`, a new run stops if most gave no outcome.
        With a `budget`, the lots are only its beginning, and the estimate is for all of it.
        """
        ledger, price = self.ledger, self.shard.bill.terms.prices.get(MODEL)
        self._take(self._scoring.finish())
        tried, seconds = [] if budget is None else list(self._tried.values()), 0.0
        if missing := self._missing(wanted := ledger.ordered + Counter(cells_of(lots))):
            tried, seconds = self._try_some(missing, wanted)
        if (self._till.is_empty or self._till.passed_over) and not tried:
            raise self._till.shortage("any rollout")
        left = (budget or 0) - ledger.used()[1]
        is_capped = bool(budget) and self._till.bill.terms.budget is not None
        expected = estimate(tried, sum(missing.values()), seconds, price, self.judging())
        if is_capped:
            expected = expected.scaled(
                (self._till.left + (expected.cost or 0)) / (expected.cost or 1)
            )
        elif budget:
            expected = expected.scaled(left / (expected.tokens or 1))
        print(expected, file=sys.stderr)
        if not self.shard.is_begun:
            self._examine(check)
        return expected

    def approve(self, expected: Estimate, work: str = "these {:,} rollouts") -> None:
        """Stop unless the budget has room for them, or they are cheap, or the user agrees."""
        bill = self.shard.bill
        # What the trials cost has left the budget already.
        rollouts = expected.rollouts - expected.tried * (bill.terms.budget is not None)
        share = rollouts / (expected.rollouts or 1)
        judged: list[Any] = [
            bill.scaled(rollouts, JUDGEMENT, each.account) for each in self._setup.judges
        ]
        own = expected.prompt_tokens, expected.tokens, expected.cached_tokens
        if MODEL in self._till.accounts or bill.terms.budget is not None:
            judged.append((MODEL, *(share * each for each in own)))
        approve(self._till, work.format(rollouts), *judged)

    def lengthening(self) -> Estimate:
        """The most that the cut-off rollouts can take, which a higher limit lets go on."""
        questions = self.shard.questions
        cut = [each for each in self.ledger.waiting.values() if each.limit]
        written = sum(questions[each.key.question].room_after(each) for each in cut)
        read = sum((each.prompt_length or 0) + each.length for each in cut)
        return Estimate(len(cut), written, prompt_tokens=read)

    def judging(self) -> float:
        """What the judges take for one rollout."""
        bill = self.shard.bill
        each = (bill.scaled(_JUDGEMENTS, JUDGEMENT, judge.account) for judge in self._setup.judges)
        return sum(bill.price(account).cost(*tokens) for account, *tokens in each)

    def tell_unfinished(self) -> None:
        ledger = self.ledger
        begun = sum(each.is_partial for each in ledger.waiting.values())
        missing = sum(ledger.missing(ledger.ordered).values())
        if count := begun if ledger.has_ended else missing:
            fate = f'They count as "{UNSEEN_LABELS[OUT_OF_BUDGET]}" until you'
            if not ledger.has_ended:
                fate = "To finish them,"
            note = f"the budget left {count:,} of the rollouts unfinished. {fate} run this again"
            warnings.warn(f"{note} with a higher one", FpaWarning, stacklevel=2)

    def _run(self, dispatcher: Dispatcher, *refilling: Any) -> None:
        try:
            dispatcher.run(*refilling)
        finally:
            if dispatcher.is_drained:
                self._pause()

    def _pause(self) -> None:
        ledger = self.ledger
        if ledger.missing(ledger.ordered) and not ledger.missing(self._doubtful):
            self.shard.pause()

    def _try_some(
        self, missing: Mapping[Cell, int], wanted: Counter[Cell]
    ) -> tuple[list[Scored], float]:
        """On a run under a cap a few go first, and no more if they show that all would not fit."""

        def sample(most: int) -> list[RolloutId]:
            counts = spread_sample(missing, self._setup.settings.seed, most).items()
            return [k for c, n in counts for k in islice(self.ledger.unfinished(c, wanted[c]), n)]

        bill, stages = self.shard.bill, [self._affordable(sample(PREFLIGHT_ROLLOUTS))]
        if self.shard.is_begun and bill.terms.budget is not None:
            stages.insert(0, sample(_FIRST_TRIALS))
        tried: list[Scored] = []
        seconds, left, total = 0.0, self._till.left, sum(missing.values())
        for keys in stages:
            if (estimate(tried, total, 0, bill.price(MODEL), self.judging()).cost or 0) > left:
                break
            self.shard.announce(keys)
            more, taken = self._try(keys)
            tried, seconds = tried + more, seconds + taken
        return tried, seconds

    def _affordable(self, keys: list[RolloutId]) -> list[RolloutId]:
        """Of a dear model, fewer are tried before anyone has been asked."""
        till, asked = self._till, [(self.shard.questions[k.question], k.position) for k in keys]
        if till.bill.terms.budget is not None or MODEL not in till.accounts:
            return keys
        cost = sum(till.worth(MODEL, q.tokens_before(at), q.tokens_after(at)) for q, at in asked)
        return keys[:: 1 + int(2 * cost / max(till.allowance, 1))]

    def _try(self, keys: Sequence[RolloutId]) -> tuple[list[Scored], float]:
        """These rollouts with their outcomes, and the seconds that getting them took."""
        tried, seconds = [], 0.0
        passed = self._till.passed_over
        while keys := [k for k in keys if not (self.ledger.is_finished(k) or k[:2] in passed)]:
            if self._till.is_empty:
                break
            dispatcher = Dispatcher(self._till, self.shard.store, self._enter)
            for key in keys:
                self._queue(dispatcher, key.question, [key])
            started = time.monotonic()
            self._run(dispatcher)
            seconds += time.monotonic() - started
            tried += self._take(self._scoring.finish())
        return tried, seconds

    def _examine(self, check: bool) -> None:
        self._scoring.show_examples()
        if check:
            tightest = min(self.shard.questions.values(), key=lambda each: each.max_tokens)
            can_go_longer = self._continuer_for(tightest.name).can_go_longer(tightest)
            has_rule = bool(self._setup.outcomes.rule)
            limit = None if self._setup.agent else tightest.max_tokens
            check_usable(self._tried.values(), limit, not can_go_longer, has_rule)

    def _place(self, lots: Sequence[Lot], plan: Mapping[str, Any], dispatcher: Dispatcher) -> None:
        """Order and queue these. Some may have been bought by a preflight."""
        before = Counter({cell: self.ledger.ordered[cell] for cell in cells_of(lots)})
        self.shard.place(lots, plan)
        for key in sorted(chain.from_iterable(keys_by_lot(lots, before))):
            if self.ledger.is_finished(key):
                self._submit(self.ledger.rollouts[key])
            else:
                self._queue(dispatcher, key.question, [key])

    def _missing(self, counts: Counter[Cell]) -> dict[Cell, int]:
        """By question and position, so that each prefix extends one that the engine has cached."""
        rank = {name: number for number, name in enumerate(self.shard.questions)}
        passed = self._till.passed_over
        missing = {c: n for c, n in self.ledger.missing(counts).items() if c[:2] not in passed}
        return {cell: missing[cell] for cell in sorted(missing, key=lambda c: (rank[c[0]], *c[1:]))}

    def _dispatcher(self, meter: Meter, buyer: Buyer | None = None) -> Dispatcher:
        def enter(rollout: Rollout) -> None:
            self._enter(rollout)
            self._take(self._scoring.poll(), dispatcher, buyer)
            if self.ledger.is_finished(rollout.key):
                meter.advance(rollout.length if meter.unit == "tokens" else 1, rollout.length)

        dispatcher = Dispatcher(self._till, self.shard.store, enter)
        return dispatcher

    def _queue(
        self, dispatcher: Dispatcher, name: str, keys: Iterable[RolloutId], first: bool = False
    ) -> None:
        jobs = (Job(key, self.ledger.waiting.get(key)) for key in keys)
        dispatcher.add(self._continuer_for(name), jobs, first)

    def _enter(self, rollout: Rollout) -> None:
        if self.ledger.enter(rollout):
            self._submit(rollout)

    def _submit(self, rollout: Rollout) -> None:
        self._latest[rollout.key] = rollout
        self._scoring.submit(self.shard.reply(rollout), rollout)

    def _take(
        self,
        replies: Iterable[tuple[Reply, Rollout]],
        dispatcher: Dispatcher | None = None,
        buyer: Buyer | None = None,
    ) -> list[Scored]:
        """Those that have their outcome. One whose answer is unclear goes back to be asked."""
        scores, scored = self.shard.scores, []
        for reply, rollout in replies:
            if self._latest.get(rollout.key) is not rollout:
                continue
            del self._latest[rollout.key]
            if scores.is_unanswered(reply):
                self.ledger.reopen(rollout)
                if dispatcher:
                    self._queue(dispatcher, reply.question, [rollout.key], first=True)
                continue
            scored.append((rollout, scores.outcome(scores.contents.chosen, reply)))
            if buyer:
                buyer.arrived(*scored[-1])
        if not self.shard.is_begun:
            self._tried |= {each[0].key: each for each in scored}
        return scored
