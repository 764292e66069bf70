import pandas as pd
import pytest

import fpa_bayes as fpa
from fpa_bayes.analysis.findings import Findings
from fpa_bayes.data.response import token_positions
from fpa_bayes.reporting.prose import headline


def table(positions, unit):
    """The outcome changes between the third position and the fourth."""
    outcomes = ["A"] * 3 + ["B"] * (len(positions) - 3)
    return pd.DataFrame(
        {"position": positions, "outcome": outcomes, "count": 40, "position_unit": unit}
    )


@pytest.mark.parametrize(
    ("unit", "tokens"),
    [
        ("token", [3, 4, 10, 11]),
        ("character", [1, 2, 4, 5]),
        ("sentence", [75, 100, 250, 275]),
        ("turn", [900, 1200, 3000, 3300]),
    ],
)
def test_a_unit_gives_distances_in_tokens_and_survives_a_table(unit, tokens):
    data = fpa.load(fpa.to_table(fpa.load(table([3, 4, 10, 11], unit))))
    assert token_positions(data)[data["position"].isin([3, 4, 10, 11])].tolist() == tokens


def test_sentences_keep_the_numbers_that_the_table_gave_them():
    fit = fpa.fit(fpa.load(table([4, 5, 6, 7, 8, 9], "sentence")), "pooled")
    largest = fpa.importance(fit).sort_values("rank").iloc[0]
    assert (largest["position"], largest["sentence"]) == (6, 7)
    assert fpa.forks(fit)["sentence"].tolist() == [7]
    assert "at sentence 7" in headline(Findings.of(fit))
