"""Generating the responses that a run studies."""

import hashlib
import json
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

from pydantic import BaseModel

from fpa_bayes.collection.setup import Setup
from fpa_bayes.engines.base import CUT_OFF, FAILED, UNSENT, Engine, Request
from fpa_bayes.engines.consent import approve
from fpa_bayes.errors import FpaError
from fpa_bayes.io.runs.bill import BASE_PATH
from fpa_bayes.progress import Meter

ATTEMPTS = 5
# A search gives up at this many samples, and as many again for each path that it has found.
MOST_SAMPLES = 32
_MANY, _FEW = 64, 8
_CACHE_FILE = ".base-paths.jsonl"


class BasePath(BaseModel):
    """It has the rule's `answer` if a search has read that."""

    text: str = ""
    length: int = 0
    token_ids: tuple[int, ...] | None = None
    finish_reason: str = CUT_OFF
    prompt_length: int = 0
    logprob: float | None = None
    answer: str | None = None


def wave(wanted: int, found: int, drawn: int) -> int:
    """How many more samples to draw at once, so that a hard question does not wait for each."""
    left = MOST_SAMPLES * (found + 1) - drawn
    return max(min((wanted - found) * max(drawn // (found + 1), 1), left), 0)


def some(names: list[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")


class Generator:
    """Keeps each response in the folder as it arrives, so that a false start loses none."""

    def __init__(self, setup: Setup, folder: Path, engine: Engine) -> None:
        self._setup, self._engine, self._file = setup, engine, folder / _CACHE_FILE
        self._known: dict[str, BasePath] = {}
        for line in self._file.read_bytes().splitlines() if self._file.exists() else ():
            with suppress(ValueError, TypeError):
                key, fields = json.loads(line)
                self._known[key] = BasePath.model_validate(fields)

    def generate(self, requests: list[Request]) -> list[BasePath]:
        if len(requests) > _MANY and self._setup.till.is_paid:
            # A few show what the others will cost.
            self._generate(requests[:: len(requests) // _FEW])
        return self._generate(requests)

    def _generate(self, requests: list[Request]) -> list[BasePath]:
        keys = [self._key(request) for request in requests]
        paths: list[BasePath] = []
        # A server may cap each request, so a response goes on until it ends or reaches the limit.
        going: dict[int, int] = {}  # how often the engine has failed each
        for number, request in enumerate(requests):
            path = self._known.get(keys[number], BasePath())
            paths.append(path := path if path.length <= request.max_tokens else BasePath())
            if path.finish_reason == CUT_OFF and path.length < request.max_tokens:
                going[number] = 0
        till = self._setup.till
        if going:
            work = f"{len(going):,} more responses to study"
            approve(till, work, till.bill.scaled(len(going), BASE_PATH))
        with Meter("Generating base paths", len(going)) as meter, till.finishing():
            while going and not till.cause:
                asked = [self._going_on(requests[n], paths[n], going[n], n) for n in going]
                for done in self._engine.generate(takewhile(lambda _: not till.cause, asked)):
                    number, path = done.request.tag, paths[done.request.tag]
                    if done.finish_reason == UNSENT:
                        till.stop(till.shortage("the base paths"))
                        continue
                    if done.finish_reason == FAILED:
                        going[number] += 1
                        continue
                    ids, logprob = done.token_ids, done.logprob
                    paths[number] = self._known[keys[number]] = BasePath(
                        text=path.text + done.text,
                        length=path.length + done.length,
                        token_ids=None if ids is None else (*(path.token_ids or ()), *ids),
                        finish_reason=done.finish_reason,
                        prompt_length=path.prompt_length + done.prompt_length,
                        logprob=None if logprob is None else (path.logprob or 0.0) + logprob,
                    )
                    with self._file.open("a", encoding="utf-8") as file:
                        file.write("\n" + json.dumps([keys[number], dict(paths[number])]))
                    if not done.is_capped:
                        del going[number]
                        meter.advance(1, paths[number].length)
                if ATTEMPTS in going.values():
                    raise FpaError(
                        f"the engine failed {ATTEMPTS} times to generate a base path; see its log"
                    )
        return paths

    def _going_on(self, request: Request, path: BasePath, failures: int, tag: int) -> Request:
        return replace(
            request,
            prefix=path.text,
            prefix_ids=path.token_ids,
            max_tokens=request.max_tokens - path.length,
            seed=self._setup.seed_for(request.seed, path.length, failures),
            tag=tag,
            purpose=BASE_PATH,
            expected=0,
            so_far=path.length,
        )

    def _key(self, request: Request) -> str:
        prompt, first = request.prompt, self._setup.conditions[0]
        asked: list[object] = [
            first.model,
            first.engine.model_options(),
            prompt.text,
            prompt.token_ids,
        ]
        # A chat API's prompt as text lacks whatever else its messages hold, such as reasoning.
        if any(turn.keys() - {"role", "content"} for turn in prompt.messages):
            asked.append(list(prompt.messages))
        sampling = [prompt.thinking, request.temperature, request.top_p, request.seed, request.stop]
        return hashlib.sha256(json.dumps([*asked, *sampling]).encode()).hexdigest()
