"""Questions with a known truth."""

import numpy as np
import pandas as pd

from fpa_bayes.data.building import build_dataset


def from_branches(branches, base_tokens=None, design="per-branch", **attrs):
    """Each branch is a dict of its columns, with `ends`: a list of outcomes or (outcome, text)."""
    rows = [
        (index, *((end, None) if isinstance(end, str) else end))
        for index, branch in enumerate(branches)
        for end in branch["ends"]
    ]
    rollouts = pd.DataFrame(rows, columns=["branch", "outcome", "text"]).dropna(axis=1, how="all")
    table = pd.DataFrame(branches).drop(columns="ends")
    for flag in table.filter(like="is_"):
        table[flag] = table[flag].eq(True)
    return build_dataset(table, rollouts, design=design, base_tokens=base_tokens, **attrs)


def mixed(size, **shares):
    return [label for label, share in shares.items() for _ in range(round(size * share))]


def one_choice(at, before, after, others, base_prob=0.4, length=40, **attrs):
    """Every token is certain but one, whose `others` are (probability, ends) or more columns."""
    tokens, branches = [f" w{index}" for index in range(length)], []
    for index, token in enumerate(tokens):
        prob, ends = base_prob if index == at else 1.0, before if index < at else after
        branches.append(
            {"position": index, "prob": prob, "token": token, "is_base": True, "ends": ends}
        )
    branches += [{"position": at, "token": " else"} | other for other in others]
    return from_branches(branches, tokens, **attrs)


def trace(chances, samples, seed=0, **attrs):
    """A response by characters, with a sentence for each chance of "right" from before it."""
    rng, sentences = (
        np.random.default_rng(seed),
        [f"Step {i} is here. " for i in range(len(chances))],
    )
    starts = np.cumsum([0, *map(len, sentences)])
    branches = [
        {
            "position": start,
            "is_base": True,
            "ends": np.where(rng.random(samples) < p, "right", "wrong"),
        }
        for start, p in zip(starts, chances, strict=False)
    ]
    attrs = {"correct_answer": "right", "prompt": "Solve it.\n"} | attrs
    text = "".join(sentences)
    return from_branches(
        branches, design="mixture", position_unit="character", base_response=text, **attrs
    )
