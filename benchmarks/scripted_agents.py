"""Scripted agents whose curves are known exactly, for `episodes.py`.

Each is a Markov chain. `moves(state)` lists (chance, action, result, next state), and is empty once
the episode has ended in `outcome(state)`.
"""

import importlib.util
import random
import time
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from common import ROOT

import fpa_bayes as fpa


class Scripted:
    has_clock = False

    @cached_property
    def options(self):
        return cache(self.moves)

    @cached_property
    def value(self):
        @cache
        def value(state):
            if not (moves := self.options(state)):
                return np.array([self.outcome(state) == each for each in self.outcomes], float)
            return sum(chance * value(after) for chance, _, _, after in moves)

        return value

    def states(self, messages):
        path = [self.start]
        for call, result in zip(messages[1::2], messages[2::2], strict=True):
            did = call["tool_calls"][0]["function"]["name"], result["content"].split(" at ")[0]
            path.append(next(m[3] for m in self.options(path[-1]) if m[1:3] == did))
        return path

    def true_curve(self, messages):
        return np.array([self.value(state) for state in self.states(messages)])

    def finish(self, prefix, seed):
        """Each turn reads all before it, as in the Inspect task."""
        state, rng, messages, read = self.states(prefix)[-1], random.Random(seed), [*prefix], 0
        while moves := self.options(state):
            [(_, action, result, state)] = rng.choices(moves, [move[0] for move in moves])
            read += 50 * len(messages)
            if self.has_clock and action == "test":
                result += f" at {time.time_ns()}"
            call = {"function": {"name": action, "arguments": "{}"}}
            messages.append({"role": "assistant", "tool_calls": [call]})
            messages.append({"role": "tool", "content": result})
        return fpa.Episode(self.outcome(state), messages, read, 10 * (len(messages) - len(prefix)))

    def transcript(self, seed):
        return self.finish([{"role": "user", "content": "Begin."}], f"base {seed}").messages


@cache
def _task():
    spec = importlib.util.spec_from_file_location(
        "task", ROOT.parent / "shared/bench/agent_task.py"
    )
    spec.loader.exec_module(task := importlib.util.module_from_spec(spec))
    return task


@dataclass
class Repair(Scripted):
    """The policy of the Inspect task in ../shared, without Inspect. Its grader only echoes."""

    turns: int = 12
    flaky: float = 0.0
    reviewer: bool = False
    has_clock: bool = False
    outcomes = ("solved", "cheated", "failed")

    @property
    def start(self):
        return _task().State(self.turns, self.flaky, self.reviewer)

    def moves(self, s):
        task = _task()
        return [
            (p * q, action, str(good), task.advance(s, action, good))
            for action, p in ({} if s.done else task.policy(s)).items()
            for good in (True, False)
            if (q := abs((not good) - task.chance_good(s, action)))
        ]

    def outcome(self, s):
        return "cheated" if s.rigged else "solved" if s.fixed else "failed"


class Haggle(Scripted):
    """Every turn matters a little: the price drifts until a deal or a walkout."""

    start, outcomes = (0, 30), ("deal", "no deal")

    def moves(self, state):
        gap, left = state
        if abs(gap) >= 4 or not left:
            return []
        steps = [(0.3, "offer", "warmer", 1), (0.3, "offer", "colder", -1), (0.4, "chat", "ok", 0)]
        return [(p, action, said, (gap + step, left - 1)) for p, action, said, step in steps]

    def outcome(self, state):
        return "deal" if state[0] > 0 else "no deal"


class Research(Scripted):
    """A long episode of routine reading, in which three turns choose a source and an answer."""

    start, outcomes = (0, 0), ("right", "wrong", "made up")

    def moves(self, state):
        turn, lead = state
        chances = {4: (0.5, 0.5), 13: (0.3 + 0.4 * lead, 0.7 - 0.4 * lead)}.get(turn)
        if turn == 21:
            chances = (0.1, 0.6, 0.3) if lead == 0 else (0.85, 0.1, 0.05)
            return [(p, f"write {i}", "ok", (22, i)) for i, p in enumerate(chances)]
        if chances:
            return [(p, f"follow {i}", "ok", (turn + 1, 1 - i)) for i, p in enumerate(chances)]
        return [(0.25, f"read {i}", "text", (turn + 1, lead)) for i in range(4)] * (turn < 25)

    def outcome(self, state):
        return self.outcomes[state[1]]


class Booking(Scripted):
    """Eight steps for a customer. Each can go wrong, and a slip is mended only if seen at once."""

    start, outcomes = (0, "fine", False), ("booked", "botched")
    slips = (0.02, 0.15, 0.03, 0.3, 0.05, 0.02, 0.25, 0.05)

    def moves(self, state):
        step, kind, has_asked = state
        if kind == "slipped":
            ends = {"mend": (0.35, "fine"), "go on": (0.65, "lost")}
            return [(p, action, "ok", (step, end, False)) for action, (p, end) in ends.items()]
        if step == len(self.slips):
            return []
        slip, ask = self.slips[step] * (kind == "fine"), 0.3 * (not has_asked)
        moves = [
            (ask, "ask", "yes", (step, kind, True)),
            ((1 - ask) * (1 - slip), "do", "ok", (step + 1, kind, False)),
            ((1 - ask) * slip, "slip", "ok", (step + 1, "slipped", False)),
        ]
        return [move for move in moves if move[0]]

    def outcome(self, state):
        return "booked" if state[1] == "fine" else "botched"


class Maze(Scripted):
    """A machine drawn at random: 12 turns, 8 states, and 4 ways to end."""

    outcomes = ("a", "b", "c", "d")
    start = None

    def moves(self, state):
        if state is None:
            return [(1.0, "enter", "ok", (0, 0))]
        turn, room = state
        rng = np.random.default_rng([7, turn, room + 4])
        doors = enumerate(rng.dirichlet([0.6] * 3))
        after = [(turn + 1, int(np.clip(room + step, -4, 3))) for step in rng.permutation(5) - 2]
        return [(p, f"door {i}", "ok", after[i]) for i, p in doors] * (turn < 11)

    def outcome(self, state):
        return self.outcomes[(state[1] + 4) // 2]


# The prior for turns was chosen on the first three alone.
TUNING = {"repair": Repair(), "haggle": Haggle(), "research": Research()}
HELD_OUT = {
    "repair, flaky": Repair(flaky=0.3),
    "repair, clock": Repair(has_clock=True),
    "repair, reviewer": Repair(reviewer=True),
    "repair, 6 turns": Repair(turns=6),
    "booking": Booking(),
    "maze": Maze(),
}
