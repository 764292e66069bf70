"""Finding the place of an edit in an episode, and the two sides that test it."""

from numbers import Integral

from fpa_bayes.collection.paths.edits import Edit, Place
from fpa_bayes.data.turns import Turn, TurnEdit, as_json, turn_of
from fpa_bayes.errors import FpaError, encodable
from fpa_bayes.io.runs.records import Branch, Intervention, PreparedEpisode


def edited(episode: PreparedEpisode, edit: Edit) -> tuple[PreparedEpisode, Intervention]:
    """The episode with a branch for the edited turn. The untouched one is on its grid."""
    turns, text = list(map(turn_of, episode.turns)), encodable(edit.text or "")
    if edit.kind == "insert":
        turn = _turn(edit.position if edit.after is None else edit.after, turns, 0)
        change, replaced = TurnEdit(text=text), ""
    else:
        place = edit.delete if edit.replace is None else edit.replace
        turn, call, replaced = _result(place, turns)
        result = turns[turn - 1].calls[call].result or ""
        change = TurnEdit(text=result.replace(replaced, text, 1), call=call)
        if text == replaced:
            raise FpaError("the text is the same as what it replaces")
    position, kept = max(turn - 1, 0), min(turn, 1)
    messages = as_json(change.applied(episode.turns[position] if kept else ()))
    own = Branch(token=text, text=messages, is_forced=True, is_edit=True, turns=kept, edit=change)
    start = turn if edit.kind == "insert" else position
    what = {"kind": edit.kind, "start": start, "end": turn, "text": text, "replaced": replaced}
    return episode.with_edit(position, [own, turn], **what)


def _turn(place: Place | None, turns: list[Turn], first: int) -> int:
    if isinstance(place, str) and place.strip():
        texts = ([t.reasoning, t.text, t.action, *(c.result or "" for c in t.calls)] for t in turns)
        found = [n for n, own in enumerate(texts, start=1) if any(place in each for each in own)]
        _require_one(place, found, "turn")
        return found[0]
    if not isinstance(place, Integral) or not first <= int(place) <= len(turns):
        raise FpaError(
            f"the place is {place!r}; quote the episode, or give a turn's number from {first} to "
            f"{len(turns)}"
        )
    return int(place)


def _result(place: Place | None, turns: list[Turn]) -> tuple[int, int, str]:
    """A turn, one of its calls, and the part of that call's result that gives way."""
    results = {
        (number, index): call.result
        for number, turn in enumerate(turns, start=1)
        for index, call in enumerate(turn.calls)
        if call.result is not None
    }
    if isinstance(place, str) and place.strip():
        found = [at for at, result in results.items() for _ in range(result.count(place))]
        _require_one(place, [turn for turn, _ in found], "tool's result")
        return *found[0], place
    turn = _turn(place, turns, 1)
    if len(found := [at for at in results if at[0] == turn]) != 1:
        remedy = "quote the one to replace" if found else "to add a message after it, use after"
        raise FpaError(f"turn {turn} has {len(found)} tool results; {remedy}")
    return *found[0], results[found[0]]


def _require_one(quoted: str, turns: list[int], what: str) -> None:
    if not turns:
        raise FpaError(f"no {what} contains {quoted!r:.80}; quote it exactly")
    if len(turns) > 1:
        raise FpaError(
            f"{quoted!r:.80} is found {len(turns)} times, first at turns {turns[0]} and "
            f"{turns[1]}; quote more of it, or give a turn's number"
        )
