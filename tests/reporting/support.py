import pandas as pd

from fpa_bayes.data.building import build_dataset

FORKS = [20, 55]
PROMPT = (
    '</script><script>alert(1)</script> <b>bold</b> {{ 7 * 7 }} $x^$ & "so"\x1b[31m [red]a[/red]'
)
TOKENS = ["<img src=x>", " {{ 7*7 }}", "$\\bad{$", "</script>", "=1+1", " <!--", "\x1b[2J"]
OUTCOMES = ["=SUM(A1)", "_$\\no{$<i>"]
HOSTILE_FORK = 2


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
