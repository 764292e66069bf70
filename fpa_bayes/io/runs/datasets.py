"""A run as datasets."""

import json
import warnings
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from fpa_bayes.data.building import build_dataset, build_tree
from fpa_bayes.data.edits import with_edits
from fpa_bayes.data.facts import with_facts
from fpa_bayes.data.keys import Key
from fpa_bayes.data.named_outcomes import ANSWER, select_outcome, with_outcome
from fpa_bayes.data.questions import ByQuestion, Datasets
from fpa_bayes.data.response import has_base_path
from fpa_bayes.data.rollouts import rollouts_of
from fpa_bayes.data.schema import DIVERGED, NO_ID, OTHER, OUT_OF_BUDGET, Data
from fpa_bayes.data.sharing import with_shared_rollouts
from fpa_bayes.errors import FpaError, FpaWarning
from fpa_bayes.io.runs.bill import BILL_FILE, Bill, terms_in
from fpa_bayes.io.runs.episodes import with_turns
from fpa_bayes.io.runs.journal import Rollout, RolloutId
from fpa_bayes.io.runs.records import (
    Branch,
    Manifest,
    PreparedEpisode,
    PreparedQuestion,
    read_manifest,
)
from fpa_bayes.io.runs.run import Run, Shard
from fpa_bayes.io.runs.scores import Reply, ScorerRecord, Scores
from fpa_bayes.io.runs.starts import filed, searched

_ATTRIBUTES = ["question", "prompt", "dtype", "correct_answer"]
_ATTRIBUTES += ["base_response", "base_finish_reason"]

# The replies of a shard's rollouts, and each question's rollouts that can be loaded.
type Usable = tuple[dict[RolloutId, Reply], defaultdict[str, list[Rollout]]]


def read_run(path: Path) -> Data:
    """The rollouts of a run, finished or not."""
    run = Run(path, read_manifest(path))
    named: dict[str, xr.Dataset] = {}
    present, absent = run.parts()
    if absent:
        names = ", ".join(run.folder(part).name for part in absent)
        note = f"{path} lacks {names}, so those questions are left out"
        warnings.warn(note, FpaWarning, stacklevel=2)
    for shard in map(run.shard, present):
        deque(shard.replay(), maxlen=0)
        own, ordered = datasets(shard, found := _usable(shard)), shard.ledger.ordered.total()
        usable = sum(map(len, found[1].values()))
        if usable < (len(shard.ledger.bought()) if shard.ledger.has_ended else ordered):
            is_capped = terms_in(shard.folder / BILL_FILE).budget is not None
            warnings.warn(
                f"{shard.folder} is unfinished: {usable:,} of its {ordered:,} rollouts are loaded. "
                "Run the same collect command again to finish it"
                + ", with a higher budget if that is spent"
                * is_capped,
                FpaWarning,
                stacklevel=2,
            )
        named |= own
    files = [run.folder(part) / BILL_FILE for part in present]
    return as_loaded(named, run.manifest, [Bill().read(f) for f in files if terms_in(f).prices])


def as_loaded(named: dict[str, xr.Dataset], manifest: Manifest, bills: Sequence[Bill]) -> Data:
    """Questions that have no rollouts yet are left out, unless all are like that."""
    started = {name: data for name, data in named.items() if data.sizes["rollout"]} or named
    if not started:
        raise FpaError("none of the run's shards is in this folder yet")
    is_tree = manifest.many_questions or manifest.settings.get("conditions")
    is_tree = is_tree or any(Key.of(data.attrs).path for data in started.values())
    if rows := [row for bill in bills if bill.terms.prices for row in bill.rows()]:
        paid = {"cost": sum(row["cost"] for row in rows), "bill": json.dumps(rows)}
        started = {name: data.assign_attrs(paid) for name, data in started.items()}
    return build_tree(started) if is_tree else next(iter(started.values()))


def datasets(shard: Shard, usable: Usable | None = None) -> dict[str, xr.Dataset]:
    """A dataset for each path that is studied, by name, even if it has no rollouts yet."""
    ledger, scores, studied = shard.ledger, shard.scores, shard.studied()
    replies, rollouts = usable or _usable(shard)
    from_starts = filed(shard, rollouts)
    planned: defaultdict[str, Counter[int]] = defaultdict(Counter)
    for (name, position, _), count in ledger.ordered.items():
        planned[name][position] += count
    named: Datasets = ByQuestion()
    for shown, question in studied.items():
        name, first = question.name, from_starts[question.name]
        later = [r for r in rollouts[name] if r.finish_reason != DIVERGED] * question.has_base_path
        kept = [*(each.own for each in first), *later]
        own = [replies[rollout.key] for rollout in [*(each.stored for each in first), *later]]
        marks = {"searched": searched(shard, first) + [False] * len(later)} if first else {}
        data = _dataset(shard, question, kept, own, **marks)
        if isinstance(question, PreparedEpisode):
            data = with_turns(data, question, rollouts[name])
        if len(rollouts[name]) < planned[name].total() and not ledger.has_ended:
            data["planned"] = "position", [planned[name][at.position] for at in question.grid]
        named[shown] = with_scores(data, scores, own, question.base_reply)
    return {
        name: with_edits(data, (edit.model_dump() for edit in studied[name].interventions))
        for name, data in with_shared_rollouts(named).items()
    }


def grids(shard: Shard) -> dict[str, xr.Dataset]:
    """The datasets of the paths that may share a position, without their rollouts."""
    studied = shard.studied().items() if shard.paths > 1 else ()
    return {name: _dataset(shard, question, [], []) for name, question in studied}


def _usable(shard: Shard) -> Usable:
    ledger, scores = shard.ledger, shard.scores
    rollouts = ledger.rollouts | _out_of_budget(shard) if ledger.is_paused else ledger.rollouts
    replies = {key: shard.reply(rollout) for key, rollout in rollouts.items()}
    return replies, ledger.usable(rollouts, lambda rollout: scores.lacks(replies[rollout.key]))


def _out_of_budget(shard: Shard) -> dict[RolloutId, Rollout]:
    """The rollouts that a paused run began, and had no money to finish or to ask for an answer."""
    ledger, is_unanswered = shard.ledger, shard.scores.is_unanswered
    begun = [each for each in ledger.waiting.values() if each.is_partial]
    begun += [each for each in ledger.rollouts.values() if is_unanswered(shard.reply(each))]
    return {each.key: replace(each, finish_reason=OUT_OF_BUDGET) for each in begun}


def with_scores(
    data: xr.Dataset, scores: Scores, replies: Sequence[Reply], base: Reply
) -> xr.Dataset:
    """`data`, whose labels are the rule's, with the other outcomes of its `replies`.

    An outcome that was added later may cover only the first of them.
    """
    rule, chosen = scores.contents.rule, scores.contents.chosen
    if rule not in (None, ANSWER):
        data = data.assign_attrs(outcome_name=rule)
    data = _with_added(data, scores.contents.sources)
    if not (others := {name: s for name, s in scores.contents.sources.items() if name != rule}):
        return data
    # A new rollout is known already if its text is common. Counting it would bias the others, so
    # an outcome ends before the first lot that has not been read in full.
    rollouts = rollouts_of(data)
    kinds = 2 * rollouts.row + data["is_forced"].to_numpy()[rollouts.row, rollouts.slot]
    lots = np.cumsum(np.diff(kinds, prepend=kinds[:1]) != 0)
    for name, scorer in others.items():
        is_read = np.array([scores.has(name, reply) for reply in replies], bool)
        if (unread := lots >= lots[~is_read].min(initial=len(lots))).any():
            note = f"the outcome {name!r} covers {(~unread).sum():,} of {len(replies):,} rollouts; "
            note += "run the same fpa judge command again to read the others"
            warnings.warn(note, FpaWarning, stacklevel=2)
        own, replaces = scores.outcome(name, base), rule is None and name == chosen
        # A transcript need not say how it ended.
        is_known = own == own and not (own == OTHER and "base_turn" in data) and has_base_path(data)
        info = scores.info(scorer).model_copy(update={"base": own if is_known else None})
        if replaces and info.kind == "label":
            info = info.model_copy(update={"correct": data.attrs.get("correct_answer")})
        values = [scores.outcome(name, reply) for reply in replies]
        data = with_outcome(data, name, values, info, instead=replaces, unread=unread)
    judged = {name: scores.agreement(s) for name, s in others.items() if scores.seconds[s.by]}
    data = select_outcome(data, chosen)
    return data.assign_attrs(judge_agreement=json.dumps(judged)) if judged else data


def _with_added(data: xr.Dataset, sources: dict[str, ScorerRecord]) -> xr.Dataset:
    """How the outcomes were read that the settings lack. One that is read anew replaces its own."""
    before = json.loads(data.attrs.get("added_outcomes", "{}"))
    added = {name: each for name, each in before.items() if name not in sources} | {
        name: {"scorer": each.described, "read_cut_off": each.read_cut_off}
        for name, each in sources.items()
        if not each.is_own
    }
    return data.assign_attrs(added_outcomes=json.dumps(added)) if added or before else data


def _dataset(
    shard: Shard,
    question: PreparedQuestion,
    rollouts: Sequence[Rollout],
    replies: Sequence[Reply],
    **marks: list[bool],
) -> xr.Dataset:
    cells = {
        (point.position, slot): {
            "position": point.position,
            "token_id": branch.token_ids[0] if len(branch.token_ids) == 1 else NO_ID,
            **vars(branch),
        }
        for point in question.grid
        for slot, branch in enumerate(point.branches if question.has_base_path else [Branch()])
    }
    row_of = {cell: row for row, cell in enumerate(cells)}
    own = {"max_tokens": question.max_tokens, "grid": question.grid_of, "model": question.model}
    own["base"] = "supplied" if question.base_finish_reason == "supplied" else None
    settings = (
        shard.manifest.settings | shard.ledger.plan | {name: v for name, v in own.items() if v}
    )
    has_tokens, scores, rule = bool(question.base_tokens), shard.scores, shard.scores.contents.rule
    names = ["length", "finish_reason", "text", *["logprob"] * has_tokens]
    columns = {name: [getattr(rollout, name) for rollout in rollouts] for name in names}
    columns["branch"] = [row_of[rollout.key[1:3]] for rollout in rollouts]
    columns["outcome"] = [scores.outcome(rule, reply) for reply in replies]
    columns["prompt_length"] = [
        question.tokens_before(each.key.position)
        if each.prompt_length is None
        else each.prompt_length
        for each in rollouts
    ]
    as_json = {name: getattr(question, name) for name in ("choices", "conversation", "columns")}
    data = build_dataset(
        pd.DataFrame(cells.values()),
        pd.DataFrame(columns | marks, dtype=object),
        design=shard.design_of(question),
        outcomes=question.outcomes,
        base_tokens=question.base_tokens or None,
        base_token_ids=question.base_token_ids,
        settings=settings,
        position_unit="token" if has_tokens else "character",
        model=settings.get("model"),
        opening=question.opening or None,
        branch_prob_error=max(point.prob_error for point in question.grid) if has_tokens else None,
        base_answer=scores.outcome(rule, question.base_reply) if question.has_base_path else None,
        base_is_rollout=1 if shard.is_among_samples(question) else None,
        **shard.key_of(question).attrs,
        **{name: json.dumps(v) for name, v in as_json.items() if v},
        **{name: getattr(question, name) for name in _ATTRIBUTES},
    )
    return with_facts(data, question.facts)
