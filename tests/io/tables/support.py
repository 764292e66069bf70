"""What the tests of the readers share."""

import pandas as pd
from hypothesis import strategies as st

from fpa_bayes.data.building import build_dataset
from fpa_bayes.data.schema import DESIGNS

TOKENS = ["", " ", "\n", " a", "a", "a ", ",", ", ", ";", '"', "\t", "NA", "1.0", "é", "\ufffd"]
LABELS = ["A", "a", "None", "NA", "007", "7", "45.5", "x, y", 'say "no"', "功", "Other"]


def totals(data):
    """The number of rollouts for each outcome."""
    return data["counts"].sum(["position", "branch"]).to_series().to_dict()


@st.composite
def datasets(draw):
    """A question with awkward tokens, ties, forced branches and gaps in its rollouts."""
    branches = []
    for position in draw(st.sets(st.integers(0, 1500), min_size=1, max_size=4)):
        for slot in range(draw(st.integers(1, 3))):
            token = draw(st.sampled_from(TOKENS))
            branches.append(
                {
                    "position": position,
                    "prob": draw(st.sampled_from([0.05, 0.1, 1 / 3])),
                    "token": token,
                    "token_id": draw(st.sampled_from([-1, slot])) if token else -1,
                    "is_base": slot == 0 and draw(st.booleans()),
                    "is_forced": slot == 2 and draw(st.booleans()),
                }
            )
    outcomes = draw(st.lists(st.sampled_from(LABELS), min_size=1, max_size=4, unique=True))
    rollout = st.fixed_dictionaries(
        {
            "branch": st.integers(0, len(branches) - 1),
            "outcome": st.sampled_from(outcomes),
            "length": st.integers(0, 2000),
            "logprob": st.floats(-50, 0) | st.just(float("nan")),
            "finish_reason": st.sampled_from(["stop", "length"]),
            "text": st.sampled_from(TOKENS),
        }
    )
    return build_dataset(
        pd.DataFrame(branches),
        pd.DataFrame(draw(st.lists(rollout, min_size=1, max_size=10))),
        design=draw(st.sampled_from(DESIGNS)),
        outcomes=outcomes,
    )
