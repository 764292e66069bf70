"""From a response to a base path with its answer, its grid and its token limit."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from fpa_bayes.collection.options import CollectOptions
from fpa_bayes.collection.paths.base_paths import BasePath
from fpa_bayes.collection.paths.drafts import LONG_LIMIT, Draft
from fpa_bayes.collection.paths.grids import TokenPath, as_text, as_tokens, text_grid
from fpa_bayes.collection.paths.token_text import (
    Pieces,
    before_stop,
    without_end,
)
from fpa_bayes.collection.rollouts.forced_answer import answer_in, ask
from fpa_bayes.collection.setup import Setup
from fpa_bayes.data.keys import Key
from fpa_bayes.data.reasoning import visible_answer
from fpa_bayes.data.sentences import sentence_starts
from fpa_bayes.data.units import CHARACTERS_IN_A_TOKEN
from fpa_bayes.engines.base import CUT_OFF, UNSENT, Request, TokenEngine
from fpa_bayes.errors import FpaError
from fpa_bayes.io.runs.records import PreparedQuestion
from fpa_bayes.io.runs.scores import BASE, Reply
from fpa_bayes.outcomes.scorer import Subject

_SHORT_LIMIT, _REASONING_LIMIT = 4096, 16_384
_LONGEST_ON_A_TOKEN_GRID = 1000


def supplied(path: str | tuple[int, ...], draft: Draft) -> BasePath:
    path = draft.prompt.without_opening(path) if isinstance(path, str) else path
    if isinstance(draft.engine, TokenEngine):
        ids = as_tokens(path, draft.engine)
        [text] = draft.engine.tokenizer.decode([ids])
        return BasePath(text=text, length=len(ids), token_ids=ids, finish_reason="supplied")
    length = math.ceil(len(path) / CHARACTERS_IN_A_TOKEN)
    return BasePath(text=as_text(path), length=length, finish_reason="supplied")


def _answer(draft: Draft, path: BasePath, response: str, setup: Setup) -> str:
    question, opening, engine = draft.question, draft.prompt.opening, draft.engine
    base = Reply(question.id, BASE, "", path.finish_reason == CUT_OFF)
    subject = Subject(
        base, response, lambda _: opening, choices=question.choices, answer=question.answer
    )
    answer, is_unanswered = setup.outcomes.answer(subject)
    if is_unanswered:
        said = Request(draft.prompt, response, path.token_ids, max_tokens=0, temperature=0)
        [done] = engine.generate([ask(said, opening + response, draft.form.cue, engine)])
        if done.finish_reason == UNSENT:
            raise setup.till.shortage("the base paths")
        base = replace(base, forced_answer=answer_in(done, draft.form.cue))
        answer, _ = setup.outcomes.answer(replace(subject, base=base))
    return answer


def limit_for(drafts: Sequence[Draft], paths: Collection[BasePath], longest: int) -> int:
    """One for all of a question's paths, which the `longest` of its other samples also fits."""
    replies = [drafts[0].prompt.opening + path.text for path in paths]
    is_reasoning = any(visible_answer(reply) != reply for reply in replies)
    length = max(path.length for path in paths)
    roomy = max(_REASONING_LIMIT if is_reasoning else _SHORT_LIMIT, 4 * length, longest)
    return int(min(roomy, max(LONG_LIMIT, 2 * length), *(draft.free for draft in drafts)))


def asked_fields(draft: Draft, setup: Setup) -> dict[str, Any]:
    """What a prepared question holds whatever its base path is."""
    question, prompt = draft.question, draft.prompt
    return {
        "key": Key(question.id * setup.run.manifest.many_questions, 0, draft.condition.name or ""),
        "model": draft.condition.model,
        "question": draft.asked,
        "conversation": tuple(draft.conversation),
        "columns": question.columns,
        "facts": question.facts,
        "choices": question.choices,
        "outcomes": draft.form.outcomes,
        "answer": question.answer,
        "correct_answer": draft.form.correct_label(question.answer),
        "dtype": draft.engine.dtype,
        "prompt": prompt.text,
        "opening": prompt.opening,
        "prompt_token_ids": prompt.token_ids,
        "messages": tuple(map(dict, prompt.messages)),
        "tools": tuple(map(dict, prompt.tools)),
        "thinking": prompt.thinking,
    }


def prepared_path(
    drafts: Sequence[Draft], path: BasePath, limit: int, setup: Setup
) -> list[PreparedQuestion]:
    """Under each condition, as its question's first path."""
    first, question = drafts[0], drafts[0].question
    response, layouts = _laid_out(drafts, path, setup.settings)
    if path.length > limit:
        raise FpaError(
            f"the base path of {question.id} has {path.length:,} tokens, and a response may have "
            f"{limit:,}; raise --max-tokens, or give the engine a longer context"
        )
    answer = path.answer or _answer(first, path, response, setup)
    prepared = [
        PreparedQuestion(
            max_tokens=limit,
            base_response=response,
            base_finish_reason=path.finish_reason,
            base_answer=answer,
            **asked_fields(draft, setup) | layout,
        )
        for draft, layout in zip(drafts, layouts, strict=True)
    ]
    for position in question.force:
        for branch in prepared[0].branches[position]:
            if branch.is_forced and prepared[0].room(position, branch) <= 0:
                note = f"the branch {branch.token!r:.60} leaves no room to go on"
                raise FpaError(f"{note}; raise --max-tokens")
    return prepared


def _laid_out(
    drafts: Sequence[Draft], path: BasePath, settings: CollectOptions
) -> tuple[str, list[dict[str, Any]]]:
    """The response, and its grid under each condition: in tokens if all share a tokenizer."""
    first, ids = drafts[0], path.token_ids or ()
    engines = [draft.engine for draft in drafts if isinstance(draft.engine, TokenEngine)]
    spoken = [path.text]
    if ids and isinstance(first.engine, TokenEngine):
        pieces = Pieces(first.engine.tokenizer, first.prompt.token_ids, ids)
        spoken = pieces.texts[: len(without_end(ids, first.engine))]
    response, _ = before_stop("".join(spoken), settings.stop)
    if not ids and not response.strip():
        raise FpaError(f"the model gave an empty response to {first.question.id}")
    encodings = {engine.tokenizer.encode(first.asked + response) for engine in engines}
    if not ids or len(engines) < len(drafts) or len(encodings) > 1:
        if settings.grid == "token":
            raise FpaError("the conditions' models have different tokens, so use --grid sentence")
        density, grid = len(response) / max(path.length, 1), text_grid(response, first.question)
        layout = {"characters_in_a_token": density, "grid_of": "sentence", "grid": grid}
        return response, [layout] * len(drafts)
    names_tokens = settings.positions or first.question.force
    is_long = len(ids) > _LONGEST_ON_A_TOKEN_GRID and not names_tokens
    grid_of = settings.grid or ("sentence" if is_long else "token")
    positions = range(len(ids)) if grid_of == "token" else sentence_starts(spoken)
    paths = [
        TokenPath(draft.prompt.token_ids, ids, positions, engine, settings)
        for draft, engine in zip(drafts, engines, strict=True)
    ]
    [decoded] = engines[0].tokenizer.decode([ids])
    shared = {"base_token_ids": ids, "base_tokens": pieces.texts, "base_decoded": decoded}
    grids = [each.grid(pieces, first.question, paths) for each in paths]
    return response, [shared | {"grid_of": grid_of, "grid": grid} for grid in grids]
