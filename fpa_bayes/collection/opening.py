"""Opening a run so that engines, or an agent, can add to it."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from fpa_bayes.agents.agent import Recording
from fpa_bayes.collection.budget.goal import Goal
from fpa_bayes.collection.episodes.continuer import AgentContinuer
from fpa_bayes.collection.episodes.source import prepared
from fpa_bayes.collection.episodes.tries import tell_of_tries
from fpa_bayes.collection.paths.examining import review
from fpa_bayes.collection.paths.grids import written_branch
from fpa_bayes.collection.paths.preparing import Preparation
from fpa_bayes.collection.paths.search import Search
from fpa_bayes.collection.questions.question import Question
from fpa_bayes.collection.rollouts.collector import Collector
from fpa_bayes.collection.rollouts.engine_pool import EnginePool
from fpa_bayes.collection.rollouts.forced_answer import cue_after
from fpa_bayes.collection.setup import Setup
from fpa_bayes.data.prices import Price
from fpa_bayes.data.schema import DIVERGED, ERROR
from fpa_bayes.io.runs.bill import MODEL
from fpa_bayes.io.runs.records import Branch, PreparedQuestion
from fpa_bayes.io.runs.run import Part
from fpa_bayes.io.runs.writing import ShardWriter
from fpa_bayes.outcomes.judges.joining import priced


@contextmanager
def opened(
    setup: Setup,
    part: Part | None,
    questions: Sequence[Question] = (),
    keeps: bool = True,
    cap: float | None = None,
    goal: Goal | None = None,
) -> Iterator[tuple[Collector, EnginePool]]:
    """Lock the shard, and prepare what it lacks of the `questions`. It `keeps` rollouts in memory.

    The shard's bill, earlier work included, stays within the money of the `cap`. A search for base
    paths leaves room for the `goal`.
    """
    with ExitStack() as resources:
        shard = _locked(setup, part, resources, keeps, cap)
        engines = EnginePool(setup, shard.questions, resources)
        preparation = Preparation(questions, setup, engines, shard)
        shard.asked_paths, is_new = setup.settings.paths or 1, not shard.questions
        if shard.raise_limit(setup.settings.max_tokens):
            # A limit can't be lowered again, so it must fit the engines before it is stored.
            for name in shard.questions:
                engines.continuer(name)
        if questions and not is_new and (setup.settings.dry_run or not shard.is_begun):
            review(list(shard.questions.values()), questions, setup, engines)
        preparation.prepare()
        answers = {question.id: question.answer for question in questions}
        given = {question.id: question for question in questions}
        for name, question in list(shard.questions.items()):
            # Columns don't make a run what it is, and a function must see them as they now are.
            now = given.get(question.key.question)
            if now and question.columns and now.columns != question.columns:
                question = question.changed(columns=now.columns, facts=now.facts)
            # Format 1 kept only the correct answer's label, as the rules then spelled it.
            answer = question.answer or answers.get(name) or question.correct_answer
            form = setup.outcomes.form(question.choices, answer)
            if answer != question.answer:
                correct = form.correct_label(answer)
                question = question.changed(answer=answer, correct_answer=correct)
            shard.update([question])
        collector = Collector(shard, setup, engines.continuer, resources)
        if preparation.wanted:
            Search(preparation, collector, setup, goal).run()
        if setup.settings.forced_answers:
            paths = [each for each in shard.studied().values() if each.has_base_path]
            shard.update([_with_cues(each, setup, engines) for each in paths])
        yield collector, engines


@contextmanager
def opened_episodes(
    setup: Setup, part: Part | None, recordings: Sequence[Recording] = (), cap: float | None = None
) -> Iterator[tuple[Collector, AgentContinuer]]:
    """As `opened`. The rollouts that ended in an error or diverged wait to be tried again."""
    with ExitStack() as resources:
        shard = _locked(setup, part, resources, True, cap)
        for new in map(prepared, recordings):
            old = shard.questions.get(new.name, new)
            is_same = old.columns == new.columns
            shard.update([old if is_same else old.changed(columns=new.columns, facts=new.facts)])
        if MODEL in shard.bill.terms.prices:
            setup.till.accounts.add(MODEL)
        continuer = AgentContinuer(shard, setup, resources)
        collector = Collector(shard, setup, lambda _: continuer, resources)
        for rollout in (shard.ledger.rollouts | shard.ledger.waiting).values():
            continuer.spending.add(rollout)
            if rollout.finish_reason in (DIVERGED, ERROR):
                shard.ledger.reopen(rollout)
        yield collector, continuer
        tell_of_tries(shard.ledger.bought())


def _locked(
    setup: Setup, part: Part | None, resources: ExitStack, keeps: bool, cap: float | None
) -> ShardWriter:
    shard = ShardWriter(setup.run, part, resources, keeps)
    price = Price.of(setup.settings.price)
    prices = priced(shard.bill.terms.prices | ({MODEL: price} if price else {}), setup.judges)
    shard.set_terms(budget=cap, prices=prices, keyed=setup.keyed)
    resources.enter_context(setup.till.serving(shard.bill))
    return shard


def _with_cues(question: PreparedQuestion, setup: Setup, engines: EnginePool) -> PreparedQuestion:
    cue = setup.outcomes.form(question.choices).cue

    def branch(position: int) -> Branch:
        engine, text = engines.continuer(question.name).engine, question.before(position)
        return written_branch(cue_after(text, cue), question, engine, is_cue=True)

    lacking = (at for at, own in question.branches.items() if not any(b.is_cue for b in own))
    return question.with_branches({position: [branch(position)] for position in lacking})
