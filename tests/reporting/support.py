import json
import warnings

import numpy as np
import pandas as pd

import fpa_bayes as fpa
from fpa_bayes.data.building import build_dataset

FORKS = [20, 55]
PROMPT = (
    '</script><script>alert(1)</script> <b>bold</b> {{ 7 * 7 }} $x^$ & "so"\x1b[31m [red]a[/red]'
)
TOKENS = ["<img src=x>", " {{ 7*7 }}", "$\\bad{$", "</script>", "=1+1", " <!--", "\x1b[2J"]
OUTCOMES = ["=SUM(A1)", "_$\\no{$<i>"]
HOSTILE_FORK = 2


def quick_fit(data, *model, **options):
    with warnings.catch_warnings(action="ignore", category=fpa.FpaWarning):
        return fpa.fit(data, *model, **{"chains": 2, "draws": 100} | options)


def quick_report(fit, path=None, **options):
    return fpa.report(fit, path, **{"beside": False, "diagnostic_plots": False} | options)


def hostile_data():
    """Text that a page, plot, terminal or spreadsheet might act on, with a fork in the middle."""
    rows = [(t, 0.5 if t == HOSTILE_FORK else 1, token, True) for t, token in enumerate(TOKENS)]
    rows.append((HOSTILE_FORK, 0.5, "$@\\x{$[/b]", False))
    branches = pd.DataFrame(rows, columns=["position", "prob", "token", "is_base"])
    second = [20] * HOSTILE_FORK + [40] * (len(TOKENS) - HOSTILE_FORK) + [0]
    rollouts = pd.DataFrame(
        [(b, OUTCOMES[i < n], 5, PROMPT) for b, n in enumerate(second) for i in range(40)],
        columns=["branch", "outcome", "length", "text"],
    )
    return build_dataset(
        branches,
        rollouts,
        design="per-branch",
        base_tokens=TOKENS,
        question=PROMPT,
        model="<u>model</u>",
        settings={"stop": ["</style>"]},
    )


OPENING = (
    "After weighing all of the evidence given in the passage, the most plausible reading is that "
)
LONG_ANSWERS = [
    f"{OPENING}the {who} took the letter before dawn" for who in ("aunt", "cook", "maid")
]
TRACE_FORK, EDITED = 30, 12


def sentence(number):
    return f"Step {number} checks {'the next case, and then ' * (number % 7)}the sum. "


def trace_data(sentences=60, samples=40, measured=None, fork=TRACE_FORK):
    """By characters, with long answers, forced answers and an edit. Sentence `fork` decides it."""
    rng, texts = np.random.default_rng(0), [sentence(n + 1) for n in range(sentences)]
    starts = np.cumsum([0, *map(len, texts)])
    branches, rollouts = [], []

    def add(position, chance, count, **columns):
        shares = [0.02, 0.9 - chance, chance, 0.05, 0.03]
        for outcome in rng.choice([*LONG_ANSWERS, "Other", "Cut off"], count, p=shares):
            text = f"Perhaps {'the key was hers' if 'maid' in outcome else 'the door was open'}."
            rollouts.append((len(branches), outcome, 50, text))
        flags = dict.fromkeys(("is_base", "is_forced", "is_cue"), False)
        branches.append({"position": position, "token": ""} | flags | columns)

    for row, start in enumerate(starts[:-1]):
        chance, count = 0.25 if row < fork else 0.85, samples * (row < (measured or sentences))
        add(start, chance, count, is_base=True)
        if row % 10 == 0:
            add(start, chance - 0.2, count, token="Answer:", is_forced=True, is_cue=True)
    at = int(starts[EDITED - 1])
    add(at, 0.8, 60, token="Suspect the maid. ", is_forced=True)
    add(at, 0.25, 60, token=texts[EDITED - 1], is_forced=True)
    edit = {"kind": "replace", "start": at, "end": int(starts[EDITED]), "position": at}
    edit |= {"text": "Suspect the maid. ", "replaced": texts[EDITED - 1]}
    return build_dataset(
        pd.DataFrame(branches),
        pd.DataFrame(rollouts, columns=["branch", "outcome", "length", "text"]),
        design="mixture",
        position_unit="character",
        base_response="".join(texts),
        question="Who took the letter?",
        correct_answer=LONG_ANSWERS[2],
        interventions=json.dumps([edit | {"branch": 1, "control_branch": 2}]),
    )


def conditions(seed=0):
    """One response, whose curve a hint moves from position 10 on."""
    curves = {"plain": [[0.7, 0.3]] * 20, "$hint{$<b>": [[0.7, 0.3]] * 10 + [[0.1, 0.9]] * 10}
    return {
        name: fpa.simulate(curve, samples=60, seed=seed + k)[0].assign_attrs(condition=name)
        for k, (name, curve) in enumerate(curves.items())
    }


def drawn(ax, gid):
    return ax.findobj(lambda artist: artist.get_gid() == gid)


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]
