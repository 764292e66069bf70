"""Trees of responses whose value at every prefix is known, and paths sampled from them.

A prefix has a chance of each outcome, and several ways to go on, whose own chances average to it.
So every path is a martingale, and the size of a step belongs to the prefix that all paths leave.
"""

from dataclasses import dataclass
from itertools import count, islice

import numpy as np
import pandas as pd
from scipy.special import softmax

from fpa_bayes.data.building import build_dataset, build_tree
from fpa_bayes.data.named_outcomes import OutcomeInfo, with_outcome

SENTENCE = 90  # characters


@dataclass(frozen=True)
class Tree:
    """`sizes` and their `chances` say how much a choice reveals of the outcome, in log-odds."""

    seed: int
    sizes: tuple[float, ...]
    chances: tuple[float, ...]
    first_size: float | None = None
    depth: int = 12
    ways: int = 40
    skew: float = 0.5
    outcomes: int = 2
    by_token: bool = False
    as_number: bool = False

    def start(self):
        """The first outcome is the rare one."""
        rng = np.random.default_rng([self.seed, 0])
        rare = rng.uniform(0.08, 0.45)
        return np.append(rare, (1 - rare) * rng.dirichlet(np.full(self.outcomes - 1, 3.0)))

    def choices(self, prefix, value):
        """The probability of each way to go on, and the value after it."""
        rng = np.random.default_rng([self.seed, 1, len(prefix), *prefix])
        size = rng.choice(self.sizes, p=self.chances)
        size = size if prefix or self.first_size is None else self.first_size
        liking = self.skew * rng.standard_normal((self.ways, 1))
        joint = value * softmax(liking + size * rng.standard_normal((self.ways, self.outcomes)), 0)
        return joint.sum(1), joint / joint.sum(1, keepdims=True)

    def response(self, rng):
        """Its choices, its value before each, each position's branches, and its outcome."""
        prefix, values, branches = (), [self.start()], []
        for _ in range(self.depth):
            branches.append(self.choices(prefix, values[-1]))
            prefix += (int(rng.choice(self.ways, p=branches[-1][0])),)
            values.append(branches[-1][1][prefix[-1]])
        return prefix, np.array(values[:-1]), branches, rng.choice(self.outcomes, p=values[-1])

    def paths(self, number, samples, *, rare_only=False, each_buys=False):
        """A tree of the paths' own rollouts, and their true curves as (position, outcome).

        Rollouts from a shared prefix are bought once or, as in separate runs, by each path.
        """
        rng = np.random.default_rng([self.seed, 2])
        sampled = (self.response(rng) for _ in count())
        chosen = list(islice((r for r in sampled if not rare_only or r[-1] == 0), number))
        named, truths, bought = {}, {}, set()
        for path, (prefix, values, branches, _) in enumerate(chosen, 1):
            rows = [k for k in range(self.depth) if each_buys or prefix[:k] not in bought]
            bought |= {prefix[:k] for k in rows}
            data = self._dataset(prefix, values, branches, np.repeat(rows, samples), rng)
            named[name := f"q#{path}"] = data.assign_attrs(question_id="q", path_id=path)
            truths[name] = values @ np.arange(self.outcomes)[:, None] if self.as_number else values
        return build_tree(named), truths

    def _dataset(self, prefix, values, branches, rows, rng):
        if self.by_token:
            tokens = [f" w{way}" for way in range(self.ways)]
            grid = pd.DataFrame(
                {"position": k, "prob": p, "token": tokens[way], "is_base": way == prefix[k]}
                for k, (probs, _) in enumerate(branches)
                for way, p in enumerate(probs)
            )
            ways = [rng.choice(self.ways, p=branches[k][0]) for k in rows]
            chances = [branches[k][1][way] for k, way in zip(rows, ways, strict=True)]
            cells = rows * self.ways + np.array(ways, int)
            text = {"base_tokens": [tokens[way] for way in prefix]}
        else:
            grid = pd.DataFrame({"position": SENTENCE * np.arange(self.depth)})
            cells, chances = rows, values[rows.astype(int)]
            response = "".join(
                f"{way} is the way to go".ljust(SENTENCE - 2, "o") + ". " for way in prefix
            )
            text = {"position_unit": "character", "base_response": response}
        below = np.reshape(chances, (-1, self.outcomes)).cumsum(1)[:, :-1]
        drawn = (rng.random((len(rows), 1)) > below).sum(1)
        labels = np.array(list("ABCDEFGH"[: self.outcomes]), object)
        rollouts = pd.DataFrame({"branch": cells, "outcome": labels[drawn], "length": 100})
        data = build_dataset(grid, rollouts, design="mixture", outcomes=labels.tolist(), **text)
        if not self.as_number:
            return data
        scores = drawn + rng.uniform(-0.5, 0.5, len(drawn))
        return with_outcome(data, "score", scores, OutcomeInfo(kind="number"), instead=True)


_RARE_JUMPS = {"sizes": (0.1, 0.4, 2.0), "chances": (0.6, 0.3, 0.1)}
_TOKENS = {"by_token": True, "ways": 3, "skew": 1.5, "depth": 24}
# The way to join paths was chosen on the first three.
TUNING = {
    "rare jumps": _RARE_JUMPS,
    "early fork": _RARE_JUMPS | {"first_size": 1.2},
    "tokens": _TOKENS | {"sizes": (0.05, 0.3, 2.0), "chances": (0.75, 0.18, 0.07)},
}
HELD_OUT = {
    "drifting": {"sizes": (0.45,), "chances": (1,), "outcomes": 3},
    "flat start": _RARE_JUMPS | {"first_size": 0.0, "outcomes": 3},
    "few ways": {"sizes": (0.1, 1.0), "chances": (0.7, 0.3), "ways": 3, "skew": 1.0},
    "numbers": _RARE_JUMPS | {"outcomes": 3, "as_number": True},
}
