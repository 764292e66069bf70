"""Named outcomes, and the labels that are no answer."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import fpa_bayes as fpa
from fpa_bayes.data.modelled import as_modelled, relabelled
from fpa_bayes.data.named_outcomes import OutcomeInfo, outcome_names, select_outcome, with_outcome
from tests.io.tables.support import totals


def test_choosing_another_outcome_and_back_loses_nothing():
    data = fpa.simulate(positions=6)[0].assign_attrs(correct_answer="B")
    is_long = data["rollout_length"].values > 12
    both = with_outcome(data, "long", is_long, OutcomeInfo(labels=("True", "False"), base="True"))
    other = select_outcome(both, "long")
    assert totals(other) == {"True": is_long.sum(), "False": (~is_long).sum()}
    assert other.attrs["base_answer"] == "True" and "correct_answer" not in other.attrs
    back = select_outcome(select_outcome(other, "length"), "answer")
    xr.testing.assert_equal(back, both)
    assert back.attrs["correct_answer"] == "B"
    assert outcome_names(back) == ["answer", "long", "length"]


def test_the_mean_weights_branches_by_their_probability():
    rows = {"token": list("aab"), "token_prob": [0.6, 0.6, 0.2], "length": [1, 3, 10]}
    data = fpa.load(pd.DataFrame({"position": 0, "outcome": "A"} | rows))
    assert fpa.outcome_curve(select_outcome(data, "length")).item() == pytest.approx(4)
    with pytest.raises(fpa.FpaError, match="unknown outcome 'size'; choose from answer, length"):
        select_outcome(data, "size")


def test_thinning_keeps_simulated_numbers_near_their_truth():
    data, truth = fpa.simulate(positions=10, samples=400, numeric=True)
    np.testing.assert_allclose(fpa.outcome_curve(fpa.thin(data, 300)), truth, atol=0.17)


def test_cut_off_unreadable_and_rare_stay_apart():
    answers = ["A"] * 9 + [f"rare {n}" for n in range(60)]
    table = {"outcome": [*answers, *["Other"] * 5], "finish_reason": ["stop"] * 71 + ["length"] * 3}
    data = fpa.load(pd.DataFrame({"position": 0} | table))
    with pytest.warns(fpa.FpaWarning, match='pooling the other 14 .* as "Rare answers"'):
        modelled = as_modelled(data)
    found = totals(modelled)
    assert [found[label] for label in ("A", "Other", "Cut off", "Rare answers")] == [9, 2, 3, 14]
    assert len(found) == 50
    assert totals(relabelled(data, modelled)) == totals(as_modelled(modelled)) == found
