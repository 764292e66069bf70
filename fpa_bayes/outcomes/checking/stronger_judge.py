"""A second judge as the labeller. The run stores its verdicts and bills them, like any judge's."""

import warnings
from collections import deque
from contextlib import ExitStack
from copy import copy

from fpa_bayes.data.keys import Key
from fpa_bayes.data.named_outcomes import outcome_info
from fpa_bayes.data.questions import Datasets
from fpa_bayes.data.schema import OTHER
from fpa_bayes.data.scorers import scorer_of
from fpa_bayes.engines.consent import approve
from fpa_bayes.engines.till import Till
from fpa_bayes.errors import FpaError, FpaWarning
from fpa_bayes.io.checks.truths import truths_of
from fpa_bayes.io.runs.bill import JUDGEMENT
from fpa_bayes.io.runs.run import Run
from fpa_bayes.io.runs.scores import Contents, ScorerRecord
from fpa_bayes.io.runs.writing import ShardWriter
from fpa_bayes.io.tables.cells import as_text
from fpa_bayes.outcomes.checking.sheet import Row
from fpa_bayes.outcomes.judges.joining import priced
from fpa_bayes.outcomes.judges.judge import Judge
from fpa_bayes.outcomes.judges.judging import JudgeScorer
from fpa_bayes.outcomes.rescoring import TRIED_FIRST, opened_for
from fpa_bayes.outcomes.scoring import Scoring


def labeller(judge: Judge) -> str:
    return f"the model {judge.model}"


def require_comparable(judge: Judge, named: Datasets) -> None:
    allowed = truths_of(named)
    for name, data in named.items():
        info, truths = outcome_info(data), allowed(name)
        if judge.described == scorer_of(data):
            raise FpaError("that judge gave the labels, and would agree with them; use another")
        is_alike = info.kind == judge.info.kind
        is_alike &= None in info.bounds or info.bounds == judge.info.bounds
        if not (is_alike and all(map(truths.has, judge.meanings))):
            raise FpaError(f"the judge must give what the outcome does: {truths.allowed}")


def label(
    rows: list[Row], named: Datasets, run: Run, judge: Judge, budget: float | str | None, yes: bool
) -> None:
    """Fill in the truths. A row on which the judge fails stays blank."""
    with ExitStack() as locks:
        caps, judge = opened_for(run, judge, till := Till(has_consent=yes), budget, locks)
        for shard, cap in caps.items():
            shard.set_terms(budget=cap, prices=priced(shard.bill.terms.prices, [judge]))
        left = len(rows)
        for shard in caps:
            keys = {question.key for question in shard.questions.values()}
            names = {name for name, data in named.items() if Key.of(data.attrs) in keys}
            own = [row for row in rows if row.subject.name in names]
            if own:
                _label(own, shard, judge, till, left)
            left -= len(own)
    if blank := sum(not row.truth for row in rows):
        warnings.warn(
            f"the judge gave no verdict on {blank:,} of {len(rows):,} texts. Run this again, or "
            "label those rows yourself: leaving out what it declines can bias the correction",
            FpaWarning,
            stacklevel=3,
        )


def _label(rows: list[Row], shard: ShardWriter, judge: Judge, till: Till, left: int) -> None:
    """`left` counts these rows, and those of the shards to come."""
    deque(shard.replay(), maxlen=0)
    shard.count_unbilled()
    scorer = JudgeScorer(judge, asks_twice=False)
    record = ScorerRecord(by=(by := scorer.identity("", [])), info=judge.info, read_cut_off=True)
    # The same readings and the same file, without making this an outcome of the run.
    scores = copy(shard.scores)
    scores.contents = Contents(rule=None, chosen="truth", sources={"truth": record})
    subjects = {row.subject.name: row.subject for row in rows}.values()
    with (
        till.serving(shard.bill),
        warnings.catch_warnings(action="ignore", category=FpaWarning),
        ExitStack() as resources,
    ):
        scoring = Scoring({"truth": scorer}, scores, subjects, resources, with_bases=False)
        scoring.score([row.reply for row in rows[:TRIED_FIRST]])
        if not till.is_empty:
            unread = sum(not scores.is_settled(by, row.reply.place) for row in rows)
            unread += (left - len(rows)) * (shard.bill.terms.budget is None)
            approve(till, "checking the rest", shard.bill.scaled(unread, JUDGEMENT, judge.account))
            scoring.score([row.reply for row in rows])
        if till.is_empty:
            raise till.shortage("checking every text")
    readings = scores.readings(by)
    for row in rows:
        if row.reply.place in readings:
            row.truth = as_text(readings[row.reply.place]) or OTHER
            row.labelled_by = labeller(judge)
