"""Before a run of format 1 grows, its rollouts are read again by the present rules.

Otherwise one answer could have one label in the old rollouts and another in the new: a false fork.
"""

from collections.abc import Mapping
from dataclasses import replace

from fpa_bayes.collection.run import Run
from fpa_bayes.data.schema import CUT_OFF_LABEL, OTHER
from fpa_bayes.engines.base import CUT_OFF
from fpa_bayes.io.runs.journal import Rollout, read_journal
from fpa_bayes.io.runs.records import JOURNAL_FILE, PreparedQuestion


def read_again(
    run: Run, questions: Mapping[str, PreparedQuestion]
) -> tuple[list[PreparedQuestion], list[Rollout]]:
    """The questions with their answers' present labels, and the rollouts whose labels change."""
    settings, answers = run.settings, run.answers(questions.values())
    readers = {name: run.outcomes.reader(q.choices, answers[name]) for name, q in questions.items()}
    # An answer that came from asking the model, or from a function, is not in the rule's reach.
    keeps_unread = settings.ask_model or not run.outcomes.has_rule

    def label(name: str, reply: str, finish_reason: str, old: str) -> str:
        readable = finish_reason != CUT_OFF or settings.read_cut_off
        new = readers[name](reply) if readable else OTHER
        new = old if new == OTHER and keeps_unread else new
        return CUT_OFF_LABEL if new == OTHER and finish_reason == CUT_OFF else new

    latest = {}
    for _, entry in read_journal(run.folder / JOURNAL_FILE):
        if (
            isinstance(entry, Rollout)
            and entry.outcome
            and (entry.replaces or entry.key not in latest)
        ):
            latest[entry.key] = entry
    changed = []
    for (name, position, slot, _), rollout in latest.items():
        if name in questions and slot < len(questions[name].branches.get(position, ())):
            reply = questions[name].before(position) + rollout.text
            new = label(name, reply, rollout.finish_reason, str(rollout.outcome))
            if new != rollout.outcome:
                changed.append(replace(rollout, outcome=new, replaces=True))
    relabelled = [
        each.changed(
            answer=answers[name],
            correct_answer=readers[name].correct_label(answers[name]),
            base_answer=label(
                name, each.opening + each.base_response, each.base_finish_reason, each.base_answer
            ),
        )
        for name, each in questions.items()
    ]
    return relabelled, changed
