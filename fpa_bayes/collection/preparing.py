"""From questions to their prompts, base paths and grids."""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fpa_bayes.collection.asking import ASKING_ROOM, answer_in, ask
from fpa_bayes.collection.grids import TokenPath, as_text, as_tokens, text_grid
from fpa_bayes.collection.options import Options
from fpa_bayes.collection.prompts import worded
from fpa_bayes.collection.questions import Question
from fpa_bayes.collection.run import Run
from fpa_bayes.collection.text import before_stop, check_round_trip, without_end
from fpa_bayes.data.response import CHARACTERS_IN_A_TOKEN
from fpa_bayes.data.schema import OTHER
from fpa_bayes.data.sentences import sentence_starts
from fpa_bayes.engines.base import CUT_OFF, FAILED, Completion, Engine, Request, TokenEngine, Tokens
from fpa_bayes.errors import FpaError, FpaWarning
from fpa_bayes.io.runs.records import PreparedQuestion
from fpa_bayes.outcomes.reader import Reader
from fpa_bayes.progress import track

DEFAULT_MAX_TOKENS = 4096
ATTEMPTS = 5
_LEAST_ROOM = 8
_NOTABLE_ERROR = 0.01


@dataclass
class _Draft:
    """`asked` is the user's last turn, and `request` is for the base path."""

    question: Question
    reader: Reader
    asked: str
    request: Request
    base: Completion | None = None


def prepare(run: Run, readers: Mapping[str, Reader], engine: Engine) -> list[PreparedQuestion]:
    if isinstance(engine, TokenEngine):
        check_round_trip(engine.tokenizer)
    drafts = {q.id: _draft(q, readers[q.id], run.settings, engine) for q in run.own_questions}
    for _ in range(ATTEMPTS):
        requests = [draft.request for draft in drafts.values() if not draft.base]
        for done in track(engine.generate(requests), "Generating base paths", len(requests)):
            if done.finish_reason != FAILED:
                drafts[done.request.tag].base = done
    prepared = [
        _prepared(draft, run.settings, engine)
        for draft in track(drafts.values(), "Finding branches", len(drafts))
    ]
    _warn(prepared, run.settings)
    return prepared


def room(prompt: Tokens, settings: Options, engine: Engine) -> float:
    """How long a response can be. Past that, vLLM would silently shorten a request."""
    return (engine.context_length or math.inf) - len(prompt) - ASKING_ROOM * settings.ask_model


def _draft(question: Question, reader: Reader, settings: Options, engine: Engine) -> _Draft:
    wording, asked = worded(question, reader.instruction, settings)
    prompt = engine.prompt(wording)
    free = room(prompt.token_ids, settings, engine)
    if free < (settings.max_tokens or _LEAST_ROOM):
        raise FpaError(
            f"the context is too short: it holds {engine.context_length:,} tokens, and after the "
            f"prompt of {question.id} that leaves {max(free, 0):,} for a response of "
            f"{settings.max_tokens or _LEAST_ROOM:,}; lower --max-tokens, shorten the prompt, or "
            "raise vLLM's max_model_len"
        )
    limit = settings.max_tokens or int(min(free, DEFAULT_MAX_TOKENS))
    request = Request(
        prompt, max_tokens=limit, temperature=0.0, stop=settings.stop, tag=question.id
    )
    if question.base_path is None:
        return _Draft(question, reader, asked, request)
    if isinstance(engine, TokenEngine):
        ids = as_tokens(question.base_path, engine)
        base = Completion(request, "supplied", length=len(ids), token_ids=ids)
    else:
        text = as_text(question.base_path)
        base = Completion(request, "supplied", text, math.ceil(len(text) / CHARACTERS_IN_A_TOKEN))
    if base.length > limit:
        raise FpaError(
            f"the base path of {question.id} has {base.length:,} tokens, and a response may have "
            f"{limit:,}; raise --max-tokens"
        )
    return _Draft(question, reader, asked, request, base)


def _prepared(draft: _Draft, settings: Options, engine: Engine) -> PreparedQuestion:
    question, reader, base, prompt = draft.question, draft.reader, draft.base, draft.request.prompt
    if base is None or not base.length:
        raise FpaError(f"the engine failed {ATTEMPTS} times to generate a base path; see its log")
    fields: dict[str, Any]
    if isinstance(engine, TokenEngine):
        ids = tuple(base.token_ids or ())
        path = TokenPath(prompt.token_ids, ids, engine, settings)
        spoken = path.pieces.texts[: len(without_end(ids, engine))]
        response, _ = before_stop("".join(spoken), settings.stop)
        positions = range(len(ids)) if settings.grid == "token" else sentence_starts(spoken)
        fields = {
            "base_token_ids": ids,
            "base_tokens": path.pieces.texts,
            "base_decoded": engine.tokenizer.decode([ids])[0],
            "grid": path.grid(positions, question),
        }
    else:
        response, _ = before_stop(base.text, settings.stop)
        density = len(base.text) / base.length
        fields = {"characters_in_a_token": density, "grid": text_grid(response, question)}
    unreadable = base.finish_reason == CUT_OFF and not settings.read_cut_off
    answer = OTHER if unreadable else reader(prompt.opening + response)
    if answer == OTHER and settings.ask_model:
        said = Request(prompt, response, fields.get("base_token_ids"), max_tokens=0, temperature=0)
        [reply] = engine.generate([ask(said, prompt.opening + response, reader, engine)])
        answer = answer_in(reply, reader)
    prepared = PreparedQuestion(
        name=question.id,
        question=draft.asked,
        facts=question.facts,
        choices=question.choices,
        outcomes=reader.outcomes,
        correct_answer=reader.correct_label(question.answer),
        dtype=engine.dtype,
        prompt=prompt.text,
        opening=prompt.opening,
        prompt_token_ids=prompt.token_ids,
        messages=tuple(map(dict, prompt.messages)),
        max_tokens=draft.request.max_tokens,
        base_response=response,
        base_finish_reason=base.finish_reason,
        base_answer=answer,
        **fields,
    )
    for point in prepared.grid:
        for branch in point.branches:
            if branch.is_forced and prepared.room(point.position, branch) <= 0:
                note = f"the branch {branch.token!r:.60} leaves no room to go on"
                raise FpaError(f"{note}; raise --max-tokens")
    return prepared


def _warn(prepared: Sequence[PreparedQuestion], settings: Options) -> None:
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
