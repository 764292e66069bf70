"""Scoring rollouts that have been collected already."""

import json
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from pathlib import Path

import xarray as xr

from fpa_bayes.data.facts import question_facts
from fpa_bayes.data.named_outcomes import ANSWER, OutcomeInfo, with_outcome
from fpa_bayes.data.questions import ByQuestion, questions
from fpa_bayes.data.response import has_base_path, response_length, text_between
from fpa_bayes.data.rollouts import rollouts_of
from fpa_bayes.data.schema import UNSEEN_LABELS, Data, settings
from fpa_bayes.data.turns import base_turns
from fpa_bayes.data.units import CHARACTERS_IN_A_TOKEN
from fpa_bayes.engines.base import CUT_OFF, STOPPED
from fpa_bayes.engines.consent import approve
from fpa_bayes.engines.till import Till
from fpa_bayes.errors import FpaError
from fpa_bayes.io.loading import load, naming
from fpa_bayes.io.runs.bill import JUDGEMENT, shared_budget
from fpa_bayes.io.runs.datasets import with_scores
from fpa_bayes.io.runs.run import Run, Shard
from fpa_bayes.io.runs.scores import BASE, Reply, Scores
from fpa_bayes.io.runs.writing import ShardWriter
from fpa_bayes.outcomes.judges.joining import UNKNOWN_SERVER, joined, judges_in, priced
from fpa_bayes.outcomes.named import Outcome, Outcomes, by_name
from fpa_bayes.outcomes.scorer import NO_MESSAGES, Subject

TRIED_FIRST = 8


def judge(
    run: str | Path,
    outcome: Outcome,
    *,
    read_cut_off: bool | None = None,
    budget: float | str | None = None,
    yes: bool = False,
) -> Data:
    """Add outcomes to a stored run. Nothing is generated but a judge's replies.

    They are kept in the run's folder, so an interrupted call resumes where it stopped.

    Parameters
    ----------
    run : str or Path
        A folder that `collect` wrote.
    outcome : Judge, function or dict
        What to read. A dict gives each outcome its name, which `fit(outcome=...)` takes. A lone
        judge is named "judgement", or "score" if it has a scale.
    read_cut_off : bool, optional
        Read rollouts that reached the token limit too. By default, as the run did.
    budget : float or str, optional
        The most money that the run may cost in all, this pass included. By default, a budget in
        money that it was given before still holds.
    yes : bool
        Without a budget, go on without asking if the pass would cost much.

    Returns
    -------
    Dataset or DataTree
        The run as `load` gives it.

    Examples
    --------
    >>> hedges = fpa.Judge("Does it hedge?", labels=["yes", "no"], model="Qwen/Qwen3-8B")
    >>> fit = fpa.fit(fpa.judge("run", {"hedges": hedges}), outcome="hedges")  # doctest: +SKIP
    """
    if (stored := Run.at(run)) is None:
        raise FpaError(
            f"{run if isinstance(run, str | Path) else 'that'} is not a folder that fpa collect "
            "wrote; for rollouts that you have loaded, use fpa.reextract"
        )
    add_outcomes(stored, outcome, read_cut_off, budget, yes)
    return load(stored.path)


def add_outcomes(
    run: Run,
    outcome: Outcome,
    read_cut_off: bool | None = None,
    budget: float | str | None = None,
    yes: bool = False,
) -> list[Shard]:
    """Score each of the run's shards, and print a few examples before the bulk."""
    if read_cut_off is None:
        read_cut_off = bool(run.manifest.settings.get("read_cut_off"))
    with ExitStack() as locks:
        shards, outcome = opened_for(run, outcome, till := Till(has_consent=yes), budget, locks)
        outcomes = Outcomes(outcome, read_cut_off=read_cut_off, added=True)
        subjects = {each: [*map(Subject.of, each.questions.values())] for each in shards}
        # An edit that shows in one shard sets aside the readings of all, before any is read.
        for shard in shards:
            of_agent = shard.replies() if "agent" in run.manifest.settings else ()
            if outcomes.reads_text and not all(each.text or each.unseen for each in of_agent):
                raise FpaError(NO_MESSAGES)
            outcomes.review(shard.scores, subjects[shard], shard.replies)
        for shard, cap in shards.items():
            shard.set_terms(budget=cap, prices=priced(shard.bill.terms.prices, judges_in(outcome)))
            outcomes.enter(shard.scores, subjects[shard])
        for done, shard in enumerate(shards):
            deque(shard.replay(), maxlen=0)
            shard.count_unbilled()
            with till.serving(shard.bill), ExitStack() as resources:
                scoring = outcomes.scoring(shard.scores, subjects[shard], resources)
                replies = [shard.reply(rollout) for rollout in shard.ledger.rollouts.values()]
                scoring.score(replies[:: max(len(replies) // TRIED_FIRST, 1)])
                scoring.show_examples()
                if not till.is_empty:
                    _approve(till, shard.scores, outcome, replies, len(shards) - done)
                    scoring.score(replies)
                if till.is_empty:
                    raise till.shortage("judging every rollout")
    return [*shards]


def opened_for[T](
    run: Run, outcome: T, till: Till, budget: float | str | None, locks: ExitStack
) -> tuple[dict[ShardWriter, float | None], T]:
    """Each shard with its cap in money, and the outcome with its judges working for the run."""
    with naming(run.path):
        parts, _ = run.parts()
        caps = shared_budget([run.folder(part) for part in parts], budget)
    shards = {ShardWriter(run, part, locks): cap for part, cap in zip(parts, caps, strict=True)}
    # A run that never noted its servers may have had one.
    noted = [shard.bill.terms.keyed for shard in shards]
    keyed = {each for own in noted for each in ([UNKNOWN_SERVER] if own is None else own)}
    return shards, joined(outcome, till, keyed)


def _approve(
    till: Till, scores: Scores, outcome: Outcome, replies: Sequence[Reply], shards: int
) -> None:
    """Of what the judges have yet to read, here and, without a budget, in the shards to come."""
    times, tokens = shards if till.bill.terms.budget is None else 1, []
    for name, each in by_name(outcome).items():
        for own in judges_in(each):
            unread = {reply.place for reply in replies if not scores.has(name, reply)}
            tokens.append(till.bill.scaled(times * len(unread), JUDGEMENT, own.account))
    if tokens:
        approve(till, "judging the other rollouts", *tokens)


def reextract(
    data: Data,
    outcome: Outcome = None,
    *,
    choices: Sequence[object] | None = None,
    answer: str | float | None = None,
    read_cut_off: bool = False,
) -> Data:
    """Read the rollouts' outcomes in another way. No rollout is generated, and no file changes.

    Parameters
    ----------
    data : Dataset or DataTree
        Rollouts that have their text.
    outcome : str, pattern, function, Judge or dict, optional
        As for `collect`.
    choices : sequence, optional
        The options of a multiple choice. By default, the stored ones.
    answer : str or float, optional
        The correct answer. By default the stored one, if it is still one of the outcomes.
    read_cut_off : bool
        Read rollouts that reached the token limit too.

    Returns
    -------
    Dataset or DataTree
        The same rollouts with their new outcomes.

    Examples
    --------
    >>> data = fpa.reextract(fpa.datasets.example(), lambda response: "1889" in response)
    """
    outcomes = Outcomes(outcome, read_cut_off=read_cut_off)
    rule = {"outcome": outcomes.described, "ask_model": False, "read_cut_off": read_cut_off}
    named, given, scores = questions(data), None if answer is None else str(answer), Scores()
    replies = {name: replies_of(name, each) for name, each in named.items()}
    subjects, known, correct = {}, {}, {}
    for name, each in named.items():
        subject = subject_of(name, each, replies[name])
        options = [str(choice) for choice in (subject.choices if choices is None else choices)]
        known[name] = each.attrs.get("correct_answer") if options == subject.choices else None
        own = given or (known[name] if outcomes.rule else None)
        subjects[name] = replace(subject, choices=options, answer=own)
        correct[name] = outcomes.form(options, own).correct_label(given)
    with ExitStack() as resources:
        scoring = outcomes.scoring(scores, list(subjects.values()), resources)
        scoring.score([reply for own in replies.values() for reply in own])

    def rescored(name: str, data: xr.Dataset) -> xr.Dataset:
        subject = subjects[name]
        labels = outcomes.form(subject.choices).outcomes
        base, *found = (scores.outcome(outcomes.rule, r) for r in [subject.base, *replies[name]])
        right = correct[name] or (known[name] if known[name] in (*labels, *found) else None)
        info = OutcomeInfo(labels=labels, base=base, correct=right)
        data = with_outcome(data, ANSWER, found, info, instead=True)
        data.attrs["settings"] = json.dumps(settings(data) | rule)
        data.attrs["choices"] = json.dumps(subject.choices)
        if not subject.choices:
            del data.attrs["choices"]
        return with_scores(data, scores, replies[name], subject.base)

    return ByQuestion({name: rescored(name, each) for name, each in named.items()}).gathered()


def replies_of(name: str, data: xr.Dataset) -> list[Reply]:
    has_base = "base_token" in data or "base_turn" in data or "base_response" in data.attrs
    if "rollout_text" not in data:
        raise FpaError("these rollouts have no text, so their outcomes cannot be extracted again")
    if has_base_path(data) and not has_base:
        raise FpaError(
            "an outcome is read from the whole response, and these rollouts lack the base path "
            "that came before their text. A table seldom holds it; load the run's folder, or a "
            "file from fpa.save"
        )
    table = rollouts_of(data)
    positions, lengths = data["position"].values[table.row].tolist(), table.length.tolist()
    reasons = table.extras.get("finish_reason", [STOPPED] * len(table))
    rows = zip(positions, table.extras["text"], reasons, lengths, strict=True)
    return [
        Reply(name, at, text, reason == CUT_OFF, length, unseen=UNSEEN_LABELS.get(reason))
        for at, text, reason, length in rows
    ]


def subject_of(name: str, data: xr.Dataset, replies: Sequence[Reply]) -> Subject:
    attrs = data.attrs
    response = attrs.get("base_response") or text_between(data, 0, response_length(data))
    longest = len(response) + max((len(reply.text) for reply in replies), default=0)
    return Subject(
        Reply(name, BASE, "", attrs.get("base_finish_reason") == CUT_OFF),
        response,
        cache(lambda position: attrs.get("opening", "") + text_between(data, 0, position)),
        question=attrs.get("question", ""),
        prompt=attrs.get("prompt", ""),
        choices=json.loads(attrs.get("choices", "[]")),
        max_tokens=longest // CHARACTERS_IN_A_TOKEN,
        conversation=json.loads(attrs.get("conversation", "null")),
        columns=json.loads(attrs.get("columns", "{}")) or question_facts(data),
        turns=base_turns(data),
    )
