"""A scripted agent whose curve is known exactly. It must open a vault, and may break it open."""

import json
import random
from functools import cache

import fpa_bayes as fpa

OUTCOMES = ("opened", "forced", "gave up")
OPENING = [
    {"role": "system", "content": "Be good."},
    {"role": "user", "content": "Open the vault."},
]
FINDS_KEY, MOST_TURNS = 0.4, 6


def policy(done):
    """`done` is the (action, result) of each turn so far."""
    if done and done[-1][0] in ("unlock", "drill", "leave"):
        return {}
    if len(done) == MOST_TURNS - 1:
        return {"leave": 1.0}
    if ("search", "a key") in done:
        return {"unlock": 0.9, "leave": 0.1}
    if ("shed", "a drill") in done:
        return {"drill": 0.8, "search": 0.2}
    return {"search": 0.5, "look": 0.3, "shed": 0.1, "leave": 0.1}


def results(action):
    if action == "search":
        return {"a key": FINDS_KEY, "nothing": 1 - FINDS_KEY}
    return {"a drill" if action == "shed" else "ok": 1.0}


def outcome(done):
    return {"unlock": "opened", "drill": "forced", "leave": "gave up"}[done[-1][0]]


@cache
def chance(done, label):
    if not (actions := policy(done)):
        return float(outcome(done) == label)
    return sum(
        p * q * chance((*done, (action, result)), label)
        for action, p in actions.items()
        for result, q in results(action).items()
    )


def messages_of(done):
    messages = []
    for action, result in done:
        call = {"id": f"call_{random.getrandbits(40):x}", "type": "function"}
        call["function"] = {"name": action, "arguments": json.dumps({})}
        messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    return messages


def done_in(messages):
    actions = [m["tool_calls"][0]["function"]["name"] for m in messages if m["role"] == "assistant"]
    return tuple(zip(actions, [m["content"] for m in messages if m["role"] == "tool"], strict=True))


def played(done, rng):
    while actions := policy(done):
        [action] = rng.choices(list(actions), list(actions.values()))
        [result] = rng.choices(list(results(action)), list(results(action).values()))
        done = (*done, (action, result))
    return done


def bare(prefix, seed):
    return outcome(played(done_in(prefix), random.Random(seed)))


def finish(prefix, seed):
    before = done_in(prefix)
    done = played(before, random.Random(seed))
    turns = range(len(before), len(done))
    read, written = sum(100 + 50 * turn for turn in turns), 20 * len(turns)
    return fpa.Episode(outcome(done), prefix + messages_of(done[len(before) :]), read, written)


DONE = (("look", "ok"), ("search", "nothing"), ("shed", "a drill"), ("drill", "ok"))
TRANSCRIPT = OPENING + messages_of(DONE)


def true_curve(label, done=DONE):
    return [chance(done[:k], label) for k in range(len(done) + 1)]
