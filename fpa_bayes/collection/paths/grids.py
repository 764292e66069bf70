"""The positions of a base path, and the branches at each."""

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from fpa_bayes.collection.options import CollectOptions
from fpa_bayes.collection.paths.token_text import Pieces
from fpa_bayes.collection.questions.question import Question
from fpa_bayes.data.sentences import split_sentences
from fpa_bayes.engines.base import Engine, NextTokens, TokenEngine, Tokens
from fpa_bayes.errors import FpaError
from fpa_bayes.io.runs.records import Branch, Position, PreparedQuestion

_ROUNDING = 1e-9


def text_grid(response: str, question: Question) -> tuple[Position, ...]:
    """A position at each sentence. Its one branch is empty, so that rollouts start right there."""
    starts = [0, *accumulate(map(len, split_sentences(response)[:-1]))]
    check_on_grid(list(question.force), starts, question.id)

    def branches(position: int) -> tuple[Branch, ...]:
        texts = dict.fromkeys(map(as_text, question.force.get(position, ())))
        return Branch(is_base=True), *(Branch(token=t, text=t, is_forced=True) for t in texts)

    return tuple(Position(position=start, branches=branches(start)) for start in starts)


def as_text(continuation: str | Tokens) -> str:
    if not isinstance(continuation, str):
        raise FpaError("this engine takes no token ids; give base paths and branches as text")
    return continuation


def as_tokens(continuation: str | Tokens, engine: TokenEngine) -> Tokens:
    if isinstance(continuation, str):
        return engine.tokenizer.encode_continuation(continuation)
    return continuation


class TokenPath:
    """A base path as tokens after one prompt, and what else is likely at its `positions`."""

    def __init__(
        self,
        prompt: Tokens,
        path: Tokens,
        positions: Sequence[int],
        engine: TokenEngine,
        settings: CollectOptions,
    ) -> None:
        self._prompt, self._path, self._engine, self._settings = prompt, path, engine, settings
        found = self._next(prompt + path, [len(prompt) + position for position in positions])
        self._likely = dict(zip(positions, found, strict=True))

    def likely(self, position: int) -> set[int]:
        probs = self._likely[position].probs
        return {token for token, prob in probs.items() if prob >= self._settings.threshold}

    def grid(
        self, pieces: Pieces, question: Question, siblings: Sequence["TokenPath"]
    ) -> tuple[Position, ...]:
        """A token that is likely in any of the `siblings` is a branch, so that they compare."""
        check_on_grid(list(question.force), list(self._likely), question.id)
        probs: dict[tuple[int, Tokens, bool], float] = {}
        for at in self._likely:
            base = self._path[at]
            others = set().union(*(sibling.likely(at) for sibling in siblings)) - {base}
            forced = [as_tokens(text, self._engine) for text in question.force.get(at, ())]
            likely: list[Tokens] = [(token,) for token in sorted(others)]
            for group, is_forced in (([(base,)], False), (likely, False), (forced, True)):
                priced = {(at, ids, is_forced): self._probability(at, ids) for ids in group}
                probs |= sorted(priced.items(), key=lambda branch: -branch[1])
        ends = self._engine.end_tokens({ids[-1] for _, ids, _ in probs})
        shown = pieces.added([(at, ids) for at, ids, _ in probs])
        texts = pieces.added([(at, ids[: len(ids) - (ids[-1] in ends)]) for at, ids, _ in probs])
        branches: dict[int, list[Branch]] = {position: [] for position in self._likely}
        for (at, ids, is_forced), token, text in zip(probs, shown, texts, strict=True):
            branches[at].append(
                Branch(
                    token_ids=ids,
                    token=token,
                    text=text,
                    prob=probs[at, ids, is_forced],
                    is_base=not branches[at],
                    is_forced=is_forced,
                    is_end=ids[-1] in ends,
                )
            )
        return tuple(
            Position(position=at, prob_error=likely.error, branches=self._with_rest(branches[at]))
            for at, likely in self._likely.items()
        )

    def _with_rest(self, branches: list[Branch]) -> tuple[Branch, ...]:
        kept = [branch for branch in branches if not branch.is_forced]
        rest = 1 - sum(branch.prob or 0 for branch in kept)
        if self._settings.rest and rest >= self._settings.threshold - _ROUNDING:
            return *kept, Branch(prob=rest, is_rest=True), *branches[len(kept) :]
        return tuple(branches)

    def _probability(self, position: int, ids: Tokens) -> float:
        if len(ids) == 1 and ids[0] in (listed := self._likely[position].probs):
            return listed[ids[0]]
        prefix = self._prompt + self._path[:position]
        following = self._next(prefix + ids, range(len(prefix), len(prefix) + len(ids)))
        return math.prod(each.probs[token] for each, token in zip(following, ids, strict=True))

    def _next(self, tokens: Tokens, indices: Sequence[int]) -> list[NextTokens]:
        settings = self._settings
        return self._engine.next_tokens(tokens, indices, settings.temperature, settings.top_p)


def written_branch(text: str, question: PreparedQuestion, engine: Engine, **flags: Any) -> Branch:
    """A forced branch that is added to a prepared question."""
    ids = (
        as_tokens(text, engine) if question.base_tokens and isinstance(engine, TokenEngine) else ()
    )
    return Branch(token_ids=ids, token=text, text=text, is_forced=True, **flags)


def check_on_grid(positions: Sequence[int], grid: Sequence[int], name: str) -> None:
    for position in positions:
        if position not in grid:
            nearest = sorted(sorted(grid, key=lambda point: abs(point - position))[:3])
            raise FpaError(
                f"position {position} is not on the grid of {name}; the nearest are "
                f"{', '.join(map(str, nearest))}"
            )
