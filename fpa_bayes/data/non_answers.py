"""The labels that are no answer, and all that differs between them."""

from typing import NamedTuple


class NonAnswer(NamedTuple):
    label: str
    finish_reason: str | None  # that of its rollouts, where they did not end by themselves
    kind: str  # of a jump in its share
    gloss: str  # for a legend
    meaning: str
    colour: str
    check: str
    finding: str  # the check's sentence
    remedy: str
    warn: float  # the shares of rollouts above which the check warns, and fails
    fail: float


UNREADABLE = NonAnswer(
    label="Other",
    finish_reason=None,
    kind="unreadable",
    gloss="Other (no answer read)",
    meaning="rollouts from which no answer could be read",
    colour="#7f7f7f",
    check="other outcomes",
    finding="In {share:.1%} of rollouts no {noun} could be read, though they were not cut off.",
    remedy="The curve may follow whether an answer could be read, more than which it was. Read "
    "some of them, and mend the prompt, the extraction or the judge.",
    warn=0.1,
    fail=0.3,
)
TOO_LONG = NonAnswer(
    label="Cut off",
    finish_reason="length",
    kind="cut off",
    gloss="Cut off (token limit)",
    meaning="rollouts that hit the token limit before they answered",
    colour="#6b4f2a",
    check="cut-off rollouts",
    finding="{share:.1%} of rollouts were cut off at the token limit.",
    remedy="Length predicts the answer, so this can bias the curve. Run the collection again with "
    "a higher --max-tokens, which continues them.",
    warn=0.05,
    fail=0.25,
)
AT_A_LIMIT = TOO_LONG._replace(
    finding="{share:.1%} of rollouts were cut off at one of the agent’s limits.",
    remedy="Length predicts the outcome, so this can bias the curve. If the limit is part of the "
    "task, collect with --read-cut-off, which counts the outcomes that such rollouts are given.",
)
WITHHELD = NonAnswer(
    label="Filtered",
    finish_reason="content_filter",
    kind="filtered",
    gloss="Filtered (text withheld)",
    meaning="rollouts whose text the provider withheld",
    colour="#3d3d52",
    check="filtered rollouts",
    finding="The provider’s content filter withheld {share:.1%} of rollouts.",
    remedy="A filter picks them by what they say, so the outcome that it stops is more common "
    "than its curve shows. Sampling again is no cure: collect from a server without the filter.",
    warn=0.01,
    fail=0.05,
)
UNPAID = NonAnswer(
    label="Out of budget",
    finish_reason="budget",
    kind="out of budget",
    gloss="Out of budget (unfinished)",
    meaning="rollouts that the budget left unfinished",
    colour="#b5a27f",
    check="unfinished rollouts",
    finding="The budget ran out before {share:.1%} of rollouts had ended.",
    remedy="They are the long ones, and length predicts the answer. Run the collection again "
    "with a higher --budget, which continues them.",
    warn=0.01,
    fail=0.05,
)
BROKEN = NonAnswer(
    label="Agent error",
    finish_reason="agent_error",
    kind="agent error",
    gloss="Agent error (no outcome)",
    meaning="rollouts in which the agent raised an error on every try",
    colour="#5c3d52",
    check="agent errors",
    finding="The agent raised an error on every try of {share:.1%} of rollouts.",
    remedy="An error may follow from what the agent did, so they are not left out. Mend its "
    "cause, and run the collection again, which tries them once more.",
    warn=0.01,
    fail=0.05,
)
POOLED = NonAnswer(
    label="Rare answers",
    finish_reason=None,
    kind="rare answers",
    gloss="Rare answers",
    meaning="rollouts with one of many rare answers",
    colour="#9fb0c4",
    check="rare answers",
    finding='{share:.1%} of rollouts gave answers too rare to model apart, pooled as "{label}".',
    remedy="A shift among those can't be seen. If they are numbers, load them with numeric=True.",
    warn=0.25,
    fail=1.0,
)

# The rollouts whose outcome is unknown, by label. A rare answer is known, though not modelled.
UNKNOWN = {each.label: each for each in (UNREADABLE, TOO_LONG, WITHHELD, UNPAID, BROKEN)}
NON_ANSWERS = UNKNOWN | {POOLED.label: POOLED}
# The label of a rollout that did not end by itself, by its finish reason.
UNFINISHED = {each.finish_reason: label for label, each in UNKNOWN.items() if each.finish_reason}
