"""The rollouts from a question's start, as rollouts of its first base path."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from fpa_bayes.data.keys import Key
from fpa_bayes.io.runs.journal import Rollout
from fpa_bayes.io.runs.records import Branch, PreparedQuestion
from fpa_bayes.io.runs.run import Shard


class Filed(NamedTuple):
    """A rollout as it is `stored`, and as a path's `own`."""

    stored: Rollout
    own: Rollout


def filed(shard: Shard, rollouts: Mapping[str, Sequence[Rollout]]) -> defaultdict[str, list[Filed]]:
    """The starts' `rollouts`, by the name of the path that takes them. The samples come first.

    A question without paths takes its own. A rollout whose first token is in no path's branches is
    outside the curve, and is left in the journal.
    """
    paths: defaultdict[Key, list[PreparedQuestion]] = defaultdict(list)
    for each in shard.studied().values():
        paths[each.key.family].append(each)
    taken = defaultdict(list)
    for start in (each for each in shard.questions.values() if not each.has_base_path):
        for rollout in sorted(rollouts.get(start.name, ()), key=lambda r: not shard.is_sample(r)):
            if own := next(_as_theirs(rollout, paths[start.key]), None):
                taken[own.key.question].append(Filed(rollout, own))
    return taken


def searched(shard: Shard, rollouts: Sequence[Filed]) -> list[bool]:
    """Which of them were bought only because the search's earlier samples had failed.

    An even plan brings the start up to its `samples` anyway, so the first so many are a plain draw.
    """
    plan, seen, marks = shard.ledger.plan, Counter[int](), []
    is_by_branch = "samples" in plan and shard.manifest.design == "per-branch"
    for stored, own in rollouts:
        seen[group := own.key.branch * is_by_branch] += 1
        marks.append(shard.is_sample(stored) and seen[group] > plan.get("samples", 1))
    return marks


def _as_theirs(rollout: Rollout, paths: Sequence[PreparedQuestion]) -> Iterator[Rollout]:
    for path in paths:
        for slot, branch in enumerate(path.branches[0]):
            if not path.base_tokens or _begins(branch, rollout.first_token):
                # A branch's rollouts leave its token out of their log-probability.
                is_known = rollout.logprob is not None and branch.prob and not branch.is_rest
                logprob = (rollout.logprob or 0) - math.log(branch.prob or 1) if is_known else None
                key = rollout.key._replace(question=path.name, branch=slot)
                yield replace(rollout, key=key, logprob=logprob)


def _begins(branch: Branch, token: int | None) -> bool:
    """The rest comes after the branches that name their token."""
    is_named = branch.token_ids == (token,) and not branch.is_forced
    return is_named or (branch.is_rest and token is not None)
