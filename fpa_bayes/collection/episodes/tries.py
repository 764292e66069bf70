"""What follows from the tries that gave no rollout: a word to the user, and rollouts of luck."""

import sys
import warnings
from collections import Counter
from collections.abc import Sequence

from fpa_bayes.collection.setup import Setup
from fpa_bayes.data.schema import DIVERGED, ERROR, UNSEEN_LABELS
from fpa_bayes.errors import FpaWarning, printable
from fpa_bayes.io.runs.journal import Lot, Rollout
from fpa_bayes.io.runs.records import ALONE, Branch
from fpa_bayes.io.runs.writing import ShardWriter

_REDRAW = Branch(token="the same action", is_forced=True, turns=1, is_redraw=True)


def varying(shard: ShardWriter, setup: Setup) -> list[tuple[str, int]]:
    """The episodes and turns whose results vary, if the agent can draw them again."""
    if not (setup.agent and setup.agent.can_redraw):
        return []
    rollouts, known = shard.ledger.bought(), {each.id: each.varying for each in setup.recordings}
    found = {(r.key.question, turn) for r in rollouts for turn, _ in r.divergences or () if turn}
    found |= {(n, turn) for n, q in shard.questions.items() for turn in known[q.key.question]}
    return sorted((name, turn) for name, turn in found if turn in shard.questions[name].branches)


def redraws(shard: ShardWriter, setup: Setup, samples: int) -> list[Lot]:
    """So many rollouts that keep each of those turns' actions, and get their results afresh."""
    lots = []
    for name, turn in varying(shard, setup):
        if _REDRAW not in shard.questions[name].branches[turn - 1]:
            shard.update([shard.questions[name].with_branches({turn - 1: [_REDRAW]})])
        slot = shard.questions[name].branches[turn - 1].index(_REDRAW)
        lots.append(
            Lot(name, turn - 1, (slot,) * (samples - shard.ledger.ordered[name, turn - 1, slot]))
        )
    return [lot for lot in lots if lot.branches]


def tell_of_tries(rollouts: Sequence[Rollout]) -> None:
    notes, ended = [], Counter(each.finish_reason for each in rollouts)
    if places := [(r.key.question, *each) for r in rollouts for each in r.divergences or ()]:
        [(place, count)] = Counter(each[:2] for each in places).most_common(1)
        turn = f"turn {place[1]}" if place[1] else "some turn"
        where = " of ".join([turn, *{place[0]} - {ALONE}])
        reason = next(each[2] for each in places if each[:2] == place)
        said = (
            f"{len(places):,} of {len(places) + len(rollouts) - ended[DIVERGED]:,} replays "
            f"diverged, and were not counted; {count:,} at {where}: {reason or 'no reason given'}"
        )
        print(printable(said), file=sys.stderr)
        if ended[DIVERGED]:
            notes.append(
                f"{ended[DIVERGED]:,} rollouts were given up, as the episode could not be restored "
                f"as far as their positions. Most replays diverged at {where}"
            )
    errors = [each for each in rollouts if each.errors]
    if failed := [each for each in errors if each.finish_reason == ERROR]:
        notes.append(
            f'{len(failed):,} rollouts count as "{UNSEEN_LABELS[ERROR]}", such as one from '
            f"position {failed[-1].key.position} that raised {failed[-1].error}. Run this again "
            "to retry them"
        )
    if mended := [each for each in errors if each.finish_reason != ERROR]:
        notes.append(
            f"{len(mended):,} of {len(rollouts):,} rollouts were tried again after an error, such "
            f"as {mended[-1].error}. If errors follow from what the model did, that biases the "
            "curve: have the agent return such an ending as an outcome"
        )
    for note in notes:
        warnings.warn(note, FpaWarning, stacklevel=2)
