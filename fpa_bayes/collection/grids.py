"""The positions of a base path, and the branches at each."""

import math
from collections.abc import Sequence
from itertools import accumulate

from fpa_bayes.collection.options import Options
from fpa_bayes.collection.questions import Question
from fpa_bayes.collection.text import Pieces
from fpa_bayes.data.sentences import split_sentences
from fpa_bayes.engines.base import TokenEngine, Tokens
from fpa_bayes.errors import FpaError
from fpa_bayes.io.runs.records import Branch, Position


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
    is_text = isinstance(continuation, str)
    return engine.tokenizer.encode_continuation(continuation) if is_text else continuation  # type: ignore[arg-type,return-value]


class TokenPath:
    """A base path as tokens, from which branches are found and priced."""

    def __init__(
        self, prompt: Tokens, path: Tokens, engine: TokenEngine, settings: Options
    ) -> None:
        self._prompt, self._path, self._engine, self._settings = prompt, path, engine, settings
        self.pieces = Pieces(engine.tokenizer, prompt, path)

    def grid(self, positions: Sequence[int], question: Question) -> tuple[Position, ...]:
        check_on_grid(list(question.force), positions, question.id)
        indices = [len(self._prompt) + position for position in positions]
        found = self._engine.next_tokens(
            self._prompt + self._path, indices, self._settings.temperature
        )
        probs: dict[tuple[int, Tokens, bool], float] = {}
        for at, likely in zip(positions, found, strict=True):
            base = self._path[at]
            for token in sorted(likely.probs, key=lambda t: (t != base, -likely.probs[t], t)):
                if token == base or likely.probs[token] >= self._settings.threshold:
                    probs[at, (token,), False] = likely.probs[token]
            forced = [as_tokens(text, self._engine) for text in question.force.get(at, ())]
            priced = {(at, ids, True): self._probability(at, ids) for ids in forced}
            probs |= sorted(priced.items(), key=lambda branch: -branch[1])
        ends = self._engine.end_tokens({ids[-1] for _, ids, _ in probs})
        shown = self.pieces.added([(at, ids) for at, ids, _ in probs])
        texts = self.pieces.added(
            [(at, ids[: len(ids) - (ids[-1] in ends)]) for at, ids, _ in probs]
        )
        branches: dict[int, list[Branch]] = {position: [] for position in positions}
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
            Position(position=at, prob_error=likely.error, branches=tuple(branches[at]))
            for at, likely in zip(positions, found, strict=True)
        )

    def _probability(self, position: int, ids: Tokens) -> float:
        prefix = self._prompt + self._path[:position]
        indices = range(len(prefix), len(prefix) + len(ids))
        steps = self._engine.next_tokens(prefix + ids, indices, self._settings.temperature)
        return math.prod(step.probs[token] for step, token in zip(steps, ids, strict=True))


def check_on_grid(positions: Sequence[int], grid: Sequence[int], name: str) -> None:
    for position in positions:
        if position not in grid:
            nearest = sorted(sorted(grid, key=lambda point: abs(point - position))[:3])
            raise FpaError(
                f"position {position} is not on the grid of {name}; the nearest are "
                f"{', '.join(map(str, nearest))}"
            )
