"""From questions to their base paths, grids and branches."""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from fpa_bayes.collection.asking import ASKING_ROOM, answer_in, ask
from fpa_bayes.collection.prompts import Prompt, make_prompt
from fpa_bayes.collection.questions import Question
from fpa_bayes.collection.settings import Settings
from fpa_bayes.collection.text import Pieces, check_round_trip, encode_continuation, sentence_starts
from fpa_bayes.data.schema import OTHER
from fpa_bayes.engines.base import (
    CUT_OFF,
    FAILED,
    Engine,
    NextTokens,
    Request,
    Tokens,
)
from fpa_bayes.errors import FpaError, FpaWarning
from fpa_bayes.io.runs.records import Branch, Position, PreparedQuestion
from fpa_bayes.outcomes.reader import Reader
from fpa_bayes.progress import track

DEFAULT_MAX_TOKENS = 4096
ATTEMPTS = 5
_LEAST_ROOM = 8
_NOTABLE_ERROR = 0.01
_SUPPLIED = "supplied"


@dataclass(frozen=True)
class _Draft:
    question: Question
    prompt: Prompt
    max_tokens: int
    path: Tokens = ()
    finish_reason: str = _SUPPLIED


def prepare(
    questions: Sequence[Question], readers: Mapping[str, Reader], settings: Settings, engine: Engine
) -> list[PreparedQuestion]:
    check_round_trip(engine.tokenizer)
    drafts = [_draft(question, readers[question.id], settings, engine) for question in questions]
    drafts = _with_greedy_paths(drafts, settings, engine)
    prepared = [
        _prepared(draft, readers[draft.question.id], settings, engine)
        for draft in track(drafts, "Finding branches", len(drafts))
    ]
    _warn(prepared, settings)
    return prepared


def room(prompt: Tokens, settings: Settings, engine: Engine) -> int:
    """How long a response can be. Past that, vLLM would silently shorten a request."""
    return engine.context_length - len(prompt) - ASKING_ROOM * settings.ask_model


def _draft(question: Question, reader: Reader, settings: Settings, engine: Engine) -> _Draft:
    prompt = make_prompt(question, reader.instruction, settings, engine.tokenizer)
    free = room(prompt.token_ids, settings, engine)
    if free < (settings.max_tokens or _LEAST_ROOM):
        raise FpaError(
            f"the context is too short: it holds {engine.context_length:,} tokens, and after the "
            f"prompt of {question.id} that leaves {max(free, 0):,} for a response of "
            f"{settings.max_tokens or _LEAST_ROOM:,}; lower --max-tokens, shorten the prompt, or "
            "raise vLLM's max_model_len"
        )
    max_tokens = settings.max_tokens or min(free, DEFAULT_MAX_TOKENS)
    path = encode_continuation(engine.tokenizer, question.base_path or ())
    if len(path) > max_tokens:
        raise FpaError(
            f"the base path of {question.id} has {len(path):,} tokens, and a response may have "
            f"{max_tokens:,}; raise --max-tokens"
        )
    return _Draft(question, prompt, max_tokens, path)


def _with_greedy_paths(drafts: list[_Draft], settings: Settings, engine: Engine) -> list[_Draft]:
    for _ in range(ATTEMPTS):
        requests = [
            Request(draft.prompt.token_ids, draft.max_tokens, 0.0, 0, settings.stop, number)
            for number, draft in enumerate(drafts)
            if not draft.path
        ]
        for done in track(engine.generate(requests), "Generating base paths", len(requests)):
            if done.finish_reason != FAILED:
                drafts[done.request.tag] = replace(
                    drafts[done.request.tag],
                    path=tuple(done.token_ids),
                    finish_reason=done.finish_reason,
                )
        if all(draft.path for draft in drafts):
            return drafts
    raise FpaError(f"the engine failed {ATTEMPTS} times to generate a base path; see its log")


def _prepared(
    draft: _Draft, reader: Reader, settings: Settings, engine: Engine
) -> PreparedQuestion:
    question, prompt = draft.question, draft.prompt
    pieces = Pieces(engine.tokenizer, prompt.token_ids, draft.path)
    spoken = pieces.texts[:-1] if engine.end_tokens(draft.path[-1:]) else pieces.texts
    grid = range(len(draft.path)) if settings.grid == "token" else sentence_starts(spoken)
    check_on_grid(list(question.force), grid, question.id)
    response, _ = before_stop("".join(spoken), settings.stop)
    unreadable = draft.finish_reason == CUT_OFF and not settings.read_cut_off
    answer = OTHER if unreadable else reader(prompt.opening + response)
    if answer == OTHER and settings.ask_model:
        said = prompt.token_ids + draft.path[: len(spoken)]
        [reply] = engine.generate([ask(said, prompt.opening + response, reader, engine.tokenizer)])
        answer = answer_in(reply, reader)
    return PreparedQuestion(
        name=question.id,
        question=prompt.text,
        choices=question.choices,
        outcomes=reader.outcomes,
        correct_answer=reader.correct_label(question.answer),
        opening=prompt.opening,
        prompt_token_ids=prompt.token_ids,
        max_tokens=draft.max_tokens,
        base_token_ids=draft.path,
        base_tokens=tuple(pieces.texts),
        base_decoded=engine.tokenizer.decode([draft.path])[0],
        base_response=response,
        base_finish_reason=draft.finish_reason,
        base_answer=answer,
        grid=_positions(draft, grid, pieces, settings, engine),
    )


def _positions(
    draft: _Draft, grid: Sequence[int], pieces: Pieces, settings: Settings, engine: Engine
) -> tuple[Position, ...]:
    prompt = draft.prompt.token_ids
    indices = [len(prompt) + position for position in grid]
    found = engine.next_tokens(prompt + draft.path, indices, settings.temperature)
    likely = dict(zip(grid, found, strict=True))
    probs = {
        (position, ids, is_forced): prob
        for position in grid
        for is_forced, branches in (
            (False, _kept(likely[position], draft.path[position], settings.threshold)),
            (True, _forced(draft, position, settings, engine)),
        )
        for ids, prob in branches
    }
    ends = engine.end_tokens({ids[-1] for _, ids, _ in probs})
    texts = pieces.added([(position, ids) for position, ids, _ in probs])
    unended = pieces.added([(at, ids[: len(ids) - (ids[-1] in ends)]) for at, ids, _ in probs])
    branches: dict[int, list[Branch]] = {position: [] for position in grid}
    for (position, ids, is_forced), token, text in zip(probs, texts, unended, strict=True):
        branches[position].append(
            Branch(
                token_ids=ids,
                token=token,
                text=text,
                prob=probs[position, ids, is_forced],
                is_base=not branches[position],
                is_forced=is_forced,
                is_end=ids[-1] in ends,
            )
        )
    return tuple(
        Position(position=at, prob_error=likely[at].error, branches=tuple(branches[at]))
        for at in grid
    )


def _kept(likely: NextTokens, base: int, threshold: float) -> list[tuple[Tokens, float]]:
    others = [token for token, prob in likely.probs.items() if prob >= threshold and token != base]
    others.sort(key=lambda token: (-likely.probs[token], token))
    return [((token,), likely.probs[token]) for token in (base, *others)]


def _forced(
    draft: _Draft, position: int, settings: Settings, engine: Engine
) -> list[tuple[Tokens, float]]:
    """The user's branches at a position, each with the probability of all its tokens."""
    prefix = draft.prompt.token_ids + draft.path[:position]
    probs = {}
    for text in draft.question.force.get(position, ()):
        ids = encode_continuation(engine.tokenizer, text)
        if position + len(ids) >= draft.max_tokens:
            raise FpaError(f"the branch {text!r:.60} leaves no room to go on; raise --max-tokens")
        indices = range(len(prefix), len(prefix) + len(ids))
        steps = engine.next_tokens(prefix + ids, indices, settings.temperature)
        probs[ids] = math.prod(step.probs[token] for step, token in zip(steps, ids, strict=True))
    return sorted(probs.items(), key=lambda branch: -branch[1])


def check_on_grid(positions: Sequence[int], grid: Sequence[int], name: str) -> None:
    for position in positions:
        if position not in grid:
            nearest = sorted(sorted(grid, key=lambda point: abs(point - position))[:3])
            raise FpaError(
                f"position {position} is not on the grid of {name}; the nearest are "
                f"{', '.join(map(str, nearest))}"
            )


def before_stop(text: str, stops: Sequence[str]) -> tuple[str, bool]:
    """The text up to the first stop string, and whether there was one."""
    found = [index for stop in stops if (index := text.find(stop)) >= 0]
    return (text[: min(found)], True) if found else (text, False)


def _warn(prepared: Sequence[PreparedQuestion], settings: Settings) -> None:
    notes = []
    if cut := [question.name for question in prepared if question.base_finish_reason == CUT_OFF]:
        notes.append(f"the base path of {', '.join(cut[:5])} was cut off; raise --max-tokens")
    points = [point for question in prepared for point in question.grid]
    if (error := max(point.prob_error for point in points)) > _NOTABLE_ERROR:
        notes.append(
            f"a server gives only 20 probabilities, from before temperature, so at temperature "
            f"{settings.temperature:g} a branch's may be off by up to {error:.2g}. Their ratios, "
            "which weight the curve, are exact, as are all of the engines in this process"
        )
    if any(sum(not branch.is_forced for branch in point.branches) in (20, 21) for point in points):
        notes.append("vLLM lists 20 tokens a position, so a threshold this low may miss branches")
    for note in notes:
        warnings.warn(note, FpaWarning, stacklevel=3)
