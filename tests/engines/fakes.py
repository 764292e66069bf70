"""A toy language model whose true curve is known, and an engine that runs it.

It says "I think", then " left" (0.6), " right" (0.37) or " up" (0.03). Left leads straight to
answer A nine times in ten. Right rambles first, and leads to B eight times in ten. So length
predicts the answer, as it does in real rollouts.
"""

import math
import random
import re
from itertools import islice

from fpa_bayes.engines.base import CUT_OFF, STOPPED, Completion, NextTokens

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


class FakeTokenizer:
    """Bytes and a few words, so that a token can be half a character."""

    template_tail = ""
    _PIECE = re.compile(b"|".join([*(re.escape(word.encode()) for word in WORDS), b"."]), re.DOTALL)

    def encode(self, text, *, special_tokens=False):
        ids = tuple(IDS[piece] for piece in self._PIECE.findall(text.encode()))
        return (BOS, *ids) if special_tokens else ids

    def encode_chat(self, messages):
        turns = "".join(f"<{turn['role']}>{turn['content'].strip()}" for turn in messages)
        return self.encode(f"<bos>{turns}<assistant>{self.template_tail}")

    def decode(self, sequences):
        return [b"".join(BYTES[i] for i in ids).decode(errors="replace") for ids in sequences]


class FakeEngine:
    """Short rollouts finish first. `tamper(completion)` may replace each, or raise."""

    model = "toy"

    def __init__(self, story=None, context_length=512, in_flight=16, tamper=None):
        self.tokenizer = FakeTokenizer()
        self.context_length, self.in_flight, self.tamper = context_length, in_flight, tamper
        self.requests = []
        self._story = {
            token_id(last): {token_id(piece): prob for piece, prob in following.items()}
            for last, following in (STORY | (story or {})).items()
        }

    @property
    def rollout_requests(self):
        return [request for request in self.requests if request.temperature > 0]

    def distribution(self, last, temperature=1.0):
        probs = self._story.get(last, self._story[ASSISTANT])
        total = sum(prob ** (1 / temperature) for prob in probs.values())
        return {token: prob ** (1 / temperature) / total for token, prob in probs.items()}

    def complete(self, request):
        self.requests.append(request)
        rng, ids, logprob, text = random.Random(request.seed), [], 0.0, ""
        while len(ids) < request.max_tokens:
            probs = self.distribution((ids or request.prefix)[-1], request.temperature or 1)
            [token] = rng.choices(list(probs), list(probs.values()))
            ids.append(token if request.temperature else max(probs, key=probs.get))
            logprob += math.log(probs[ids[-1]])
            if ids[-1] == EOS:
                return Completion(request, STOPPED, ids, text, logprob)
            [text] = self.tokenizer.decode([ids])
            for stop in request.stop:
                if stop in text:
                    return Completion(request, STOPPED, ids, text.partition(stop)[0], logprob)
        return Completion(request, CUT_OFF, ids, text, logprob)

    def generate(self, requests):
        requests = iter(requests)
        while batch := [self.complete(request) for request in islice(requests, self.in_flight)]:
            for completion in sorted(batch, key=lambda done: len(done.token_ids)):
                yield self.tamper(completion) if self.tamper else completion

    def next_tokens(self, tokens, indices, temperature):
        return [
            NextTokens({tokens[i]: 0.0} | self.distribution(tokens[i - 1], temperature))
            for i in indices
        ]

    def end_tokens(self, candidates):
        return {EOS} & set(candidates)

    def close(self):
        pass


def rollout_table(data):
    """A dataset's rollouts as a list of tuples, in order."""
    names = ("position", "branch", "outcome", "length", "finish_reason", "text")
    return list(zip(*(data[f"rollout_{name}"].values.tolist() for name in names), strict=True))
