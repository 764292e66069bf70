"""A toy language model whose true curve is known, and engines that run it.

It says "I think", then " left" (0.6), " right" (0.37) or " up" (0.03). Left leads straight to
answer A nine times in ten. Right rambles first, and leads to B eight times in ten. So length
predicts the answer, as it does in real rollouts.
"""

import math
import random
import re
from dataclasses import replace

from fpa_bayes.engines.base import (
    CUT_OFF,
    STOPPED,
    Completion,
    Engine,
    NextTokens,
    Prompt,
    Request,
    TokenEngine,
    Tokenizer,
    ready,
)

WORDS = [
    *["<bos>", "<eos>", "<user>", "<assistant>", "<think>", "</think>", "I think", " left"],
    *[" right", " up", " and on", ". The answer is", ", so the answer is", " (A)", " (B)", "\n\n"],
]
BYTES = [bytes([byte]) for byte in range(256)] + [word.encode() for word in WORDS]
IDS = {piece: token for token, piece in enumerate(BYTES)}
BOS, EOS, USER, ASSISTANT = range(256, 260)
CHOICES = ["west", "east"]

STORY = {
    "<assistant>": {"I think": 1.0},
    "I think": {" left": 0.6, " right": 0.37, " up": 0.03},
    " left": {". The answer is": 1.0},
    " up": {"<eos>": 1.0},
    " right": {" and on": 1.0},
    " and on": {" and on": 0.4, ", so the answer is": 0.6},
    ". The answer is": {" (A)": 0.9, " (B)": 0.1},
    ", so the answer is": {" (A)": 0.2, " (B)": 0.8},
    " (A)": {".": 0.8, "<eos>": 0.2},
    " (B)": {".": 0.8, "<eos>": 0.2},
    ".": {"<eos>": 1.0},
    # Like a real model, it carries on if it is fed an end token.
    "<eos>": {", so the answer is": 1.0},
    "(": {"B": 1.0},
    "B": {")": 1.0},
    ")": {"<eos>": 1.0},
}
# P(A) at each position of the greedy path "I think| left|. The answer is| (A)|.|<eos>".
TRUE_SHARE_OF_A = [0.6 * 0.9 + 0.37 * 0.2, (0.6 * 0.9 + 0.37 * 0.2) / 0.97, 0.9, 0.9, 1.0, 1.0]


def token_id(piece):
    return IDS[piece if isinstance(piece, bytes) else piece.encode()]


class FakeTokenizer(Tokenizer):
    """Bytes and a few words, so that a token can be half a character."""

    template_tail = ""
    _PIECE = re.compile(b"|".join([*(re.escape(word.encode()) for word in WORDS), b"."]), re.DOTALL)

    def encode(self, text, *, special_tokens=False):
        ids = tuple(IDS[piece] for piece in self._PIECE.findall(text.encode()))
        return (BOS, *ids) if special_tokens else ids

    def encode_chat(self, messages, thinking=None):
        turns = "".join(f"<{turn['role']}>{turn['content'].strip()}" for turn in messages)
        tail = "<think></think>" if thinking is False else self.template_tail
        return self.encode(f"<bos>{turns}<assistant>{tail}")

    def decode(self, sequences):
        return [b"".join(BYTES[i] for i in ids).decode(errors="replace") for ids in sequences]


class _Slots:
    """Short completions finish first, and a free slot is refilled at once.

    `tamper(completion)` may replace each, or raise.
    """

    model = "toy"

    def __init__(self, slots=16, tamper=None):
        self.slots, self.tamper, self.requests = slots, tamper, []

    @property
    def rollout_requests(self):
        return [request for request in self.requests if request.temperature > 0]

    def generate(self, requests):
        waiting, running, now = iter(requests), [], 0
        while True:
            for request in ready(waiting, self.slots - len(running)):
                self.requests.append(request)
                done = self.complete(request)
                running.append((now + done.length, len(self.requests), done))
            if not running:
                return
            running.sort(reverse=True)
            now, _, done = running.pop()
            yield self.tamper(done) if self.tamper else done


class FakeEngine(_Slots, TokenEngine):
    """The toy model with token ids. Like some servers, it can `cap` every request's tokens."""

    dtype = "float64"

    def __init__(self, story=None, context_length=512, slots=16, tamper=None, cap=math.inf):
        super().__init__(slots, tamper)
        self.tokenizer, self.context_length, self.cap = FakeTokenizer(), context_length, cap
        self._story = {
            token_id(last): {token_id(piece): prob for piece, prob in following.items()}
            for last, following in (STORY | (story or {})).items()
        }

    def following(self, last):
        return self._story.get(last, self._story[ASSISTANT])

    def distribution(self, last, temperature=1.0, top_p=1.0, banned=()):
        return self.shaped(self.following(last), temperature, top_p, banned)

    @staticmethod
    def shaped(probs, temperature, top_p, banned=()):
        weights = {token: prob ** (1 / temperature) for token, prob in probs.items()}
        room, outside = top_p * sum(weights.values()), set(banned)
        for token in sorted(weights, key=weights.get, reverse=True):
            if room <= 0 and top_p < 1:
                outside.add(token)
            room -= weights[token]
        kept = {token: weight for token, weight in weights.items() if token not in outside}
        return {token: weight / sum(kept.values()) for token, weight in kept.items()}

    def complete(self, request):
        tokens, rng = self.tokens_of(request), random.Random(request.seed)
        ids, logprob, text, reason = [], 0.0, "", CUT_OFF
        while reason == CUT_OFF and len(ids) < min(request.max_tokens, self.cap):
            probs = self.distribution(
                (ids or tokens)[-1], request.temperature or 1, request.top_p, request.banned
            )
            [token] = rng.choices(list(probs), list(probs.values()))
            ids.append(token if request.temperature else max(probs, key=probs.get))
            logprob += math.log(probs[ids[-1]])
            if ids[-1] == EOS:
                reason = STOPPED
                break
            [text] = self.tokenizer.decode([ids])
            for stop in request.stop:
                if stop in text:
                    text, reason = text.partition(stop)[0], STOPPED
        return Completion(request, reason, text, len(ids), len(tokens), ids, logprob)

    def next_tokens(self, tokens, indices, temperature, top_p=1.0):
        return [
            NextTokens({tokens[i]: 0.0} | self.distribution(tokens[i - 1], temperature, top_p))
            for i in indices
        ]

    def end_tokens(self, candidates):
        return {EOS} & set(candidates)


class FakeTextEngine(_Slots, Engine):
    """The toy model as a hosted API gives it: text and counts of tokens, and no more.

    With `reply`, each request gets `reply(request)` in the model's place, as a judge's might.
    """

    def __init__(self, story=None, slots=16, tamper=None, cap=math.inf, reply=None):
        super().__init__(slots, tamper)
        self.inner, self.reply = FakeEngine(story, cap=cap), reply

    def prompt(self, asked, *, thinking=None, continued=True):
        made = self.inner.prompt(asked, thinking=thinking)
        return Prompt(made.text, made.opening)

    def complete(self, request):
        ids = self.inner.tokenizer.encode(request.prompt.text + request.prefix)
        if self.reply:
            text = self.reply(request)
            return Completion(request, STOPPED, text, len(text.split()) + 1, len(ids))
        done = self.inner.complete(replace(request, prompt=Prompt(""), prefix_ids=ids))
        return replace(done, request=request, token_ids=None, logprob=None)


def ask(tokens, max_tokens, temperature, seed=0, **more):
    sampling = {"max_tokens": max_tokens, "temperature": temperature, "seed": seed}
    return Request.of_tokens(tuple(tokens), **sampling, **more)


def rollout_table(data):
    """A dataset's rollouts as a list of tuples, in order."""
    names = ("position", "branch", "outcome", "length", "finish_reason", "text")
    return list(zip(*(data[f"rollout_{name}"].values.tolist() for name in names), strict=True))
