"""From questions to their prompts, base paths and grids."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fpa_bayes.collection.options import CollectOptions
from fpa_bayes.collection.paths.base_paths import BasePath, base_paths, some
from fpa_bayes.collection.paths.drafts import LONG_LIMIT, Draft, context_for, drafted
from fpa_bayes.collection.paths.examining import examine, reporting, show_prompt
from fpa_bayes.collection.paths.grids import TokenPath, as_text, as_tokens, text_grid
from fpa_bayes.collection.paths.token_text import (
    Pieces,
    before_stop,
    check_round_trip,
    without_end,
)
from fpa_bayes.collection.questions.question import Question
from fpa_bayes.collection.rollouts.engine_pool import EnginePool
from fpa_bayes.collection.rollouts.forced_answer import answer_in, ask
from fpa_bayes.collection.setup import Setup
from fpa_bayes.data.keys import Key
from fpa_bayes.data.reasoning import visible_answer
from fpa_bayes.data.schema import NOT_ANSWERS
from fpa_bayes.data.sentences import sentence_starts
from fpa_bayes.data.units import CHARACTERS_IN_A_TOKEN
from fpa_bayes.engines.base import CUT_OFF, UNSENT, Request, TokenEngine
from fpa_bayes.errors import FpaError
from fpa_bayes.io.runs.records import PreparedQuestion
from fpa_bayes.io.runs.scores import BASE, Reply
from fpa_bayes.outcomes.scorer import Subject
from fpa_bayes.progress import track

_SHORT_LIMIT, _REASONING_LIMIT = 4096, 16_384
_LONGEST_ON_A_TOKEN_GRID = 1000


def prepare(
    questions: Sequence[Question], setup: Setup, engines: EnginePool, folder: Path
) -> list[PreparedQuestion]:
    """Each question under each condition. The base paths are kept in `folder` as they arrive."""
    settings = setup.settings
    setup.outcomes.check([name for question in questions for name in question.columns])
    for question in questions:
        _check_answer(question, setup)
    context = max(context_for(q, c, settings) for q in questions for c in setup.conditions)
    drafts: dict[str, list[Draft]] = {question.id: [] for question in questions}
    for condition in setup.conditions:
        engine = engines.started(condition.name or "", context)
        if isinstance(engine, TokenEngine):
            check_round_trip(engine.tokenizer)
        elif settings.grid == "token":
            raise FpaError("this engine has no token ids, so use --grid sentence")
        with reporting(engine, settings):
            for each in questions:
                drafts[each.id].append(drafted(each, condition, engine, setup))
            first = drafts[questions[0].id][-1]
            correct = first.form.correct_label(first.question.answer)
            show_prompt(first.prompt, condition.name or "", correct, first.question.choices)
            examine(first, questions)
    paths = _paths(setup, folder, drafts)
    cut = [name for name, path in paths.items() if path.finish_reason == CUT_OFF]
    if cut and settings.check and not (settings.read_cut_off or settings.ask_model):
        length = paths[cut[0]].length
        is_full = length >= min(draft.free for draft in drafts[cut[0]])
        raise FpaError(
            f"the base path of {some(cut)} was cut off at {length:,} tokens, so it has no answer. "
            f"{cut_off_remedy(is_full)}. To collect anyway, pass --no-check"
        )
    names = track([name for name in drafts if name in paths], "Finding branches", len(paths))
    return [each for name in names for each in _prepared(drafts[name], paths[name], setup)]


def cut_off_remedy(fills_context: bool) -> str:
    if not fills_context:
        return "Raise --max-tokens, or give a --stop string if the model never ends"
    return "The context is too short for more: give the engine a longer one, or shorten the prompt"


def _check_answer(question: Question, setup: Setup) -> None:
    try:
        form = setup.outcomes.form(question.choices, question.answer)
        correct = form.correct_label(question.answer)
        base = setup.settings.base if question.base_path is None else None
        if base in ("correct", "wrong") and not (correct and setup.outcomes.rule):
            raise FpaError(f"--base {base} needs the correct --answer, and a rule that reads it")
    except FpaError as error:
        raise FpaError(f"{question.id}: {error}") from None


def _paths(setup: Setup, folder: Path, drafts: dict[str, list[Draft]]) -> dict[str, BasePath]:
    """Each question's base path: the one supplied, or else one from its first condition."""
    settings, supplied, requests = setup.settings, {}, {}
    for name, (first, *others) in drafts.items():
        for other in others:
            if other.prompt.opening.strip() != first.prompt.opening.strip():
                raise FpaError(
                    f"the reply begins with {first.prompt.opening!r:.60} under "
                    f"{first.condition.name} and {other.prompt.opening!r:.60} under "
                    f"{other.condition.name}, so one base path can't follow both; end both "
                    "conversations with the same assistant turn"
                )
        if first.question.base_path is not None:
            supplied[name] = _supplied(first.question.base_path, first)
            continue
        limit = settings.max_tokens or int(min(LONG_LIMIT, *(d.free for d in drafts[name])))
        requests[name] = Request(
            first.prompt, max_tokens=limit, temperature=0.0, stop=settings.stop, tag=name
        )

    def fits(name: str, path: BasePath) -> bool:
        if settings.base in ("greedy", "sampled"):
            return True
        draft = drafts[name][0]
        answer = _answer(draft, path, path.text, setup)
        is_correct = answer == draft.form.correct_label(draft.question.answer)
        return answer not in NOT_ANSWERS and is_correct == (settings.base == "correct")

    return supplied | base_paths(setup, folder, requests, first.engine, fits, bool(supplied))


def _supplied(path: str | tuple[int, ...], draft: Draft) -> BasePath:
    path = draft.prompt.without_opening(path) if isinstance(path, str) else path
    if isinstance(draft.engine, TokenEngine):
        ids = as_tokens(path, draft.engine)
        return BasePath(length=len(ids), token_ids=ids, finish_reason="supplied")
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


def _prepared(drafts: Sequence[Draft], path: BasePath, setup: Setup) -> list[PreparedQuestion]:
    settings, first = setup.settings, drafts[0]
    question = first.question
    response, layouts = _laid_out(drafts, path, settings)
    is_reasoning = visible_answer(reply := first.prompt.opening + response) != reply
    roomy = max(_REASONING_LIMIT if is_reasoning else _SHORT_LIMIT, 4 * path.length)
    longest = min(roomy, max(LONG_LIMIT, 2 * path.length), *(draft.free for draft in drafts))
    if path.length > (limit := settings.max_tokens or int(longest)):
        raise FpaError(
            f"the base path of {question.id} has {path.length:,} tokens, and a response may have "
            f"{limit:,}; raise --max-tokens, or give the engine a longer context"
        )
    answer = _answer(first, path, response, setup)
    key = Key(question.id if setup.run.manifest.many_questions else "")
    prepared = [
        PreparedQuestion(
            key=key._replace(condition=draft.condition.name or ""),
            model=draft.condition.model,
            question=draft.asked,
            conversation=tuple(draft.conversation),
            columns=question.columns,
            facts=question.facts,
            choices=question.choices,
            outcomes=draft.form.outcomes,
            answer=question.answer,
            correct_answer=draft.form.correct_label(question.answer),
            dtype=draft.engine.dtype,
            prompt=draft.prompt.text,
            opening=draft.prompt.opening,
            prompt_token_ids=draft.prompt.token_ids,
            messages=tuple(map(dict, draft.prompt.messages)),
            tools=tuple(map(dict, draft.prompt.tools)),
            thinking=draft.prompt.thinking,
            max_tokens=limit,
            base_response=response,
            base_finish_reason=path.finish_reason,
            base_answer=answer,
            **layout,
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
