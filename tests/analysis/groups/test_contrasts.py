import re

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import fpa_bayes as fpa
from fpa_bayes.analysis.groups.contrasts import Contrast
from fpa_bayes.data.building import build_dataset
from fpa_bayes.data.keys import Key

pytestmark = pytest.mark.filterwarnings("ignore::fpa_bayes.FpaWarning")


def fitted(share, seed, samples=5, model="branching", **options):
    data = fpa.simulate(np.column_stack([share, 1 - share]), samples=samples, seed=seed)[0]
    return fpa.fit(data, model, **{"draws": 100} | options)


def tiny(tokens, outcomes="AB", probs=None, **attrs):
    branches = pd.DataFrame(probs or {"position": range(len(tokens))})
    rollouts = pd.DataFrame({"branch": branches.index.repeat(len(outcomes))})
    rollouts["outcome"] = list(outcomes) * len(branches)
    data = build_dataset(branches, rollouts, design="mixture", base_tokens=tokens, **attrs)
    return fpa.fit(data, "raw")


def test_fits_with_one_seed_keep_both_uncertainties():
    fit = fitted(np.full(4, 0.5), 0, samples=100, model="raw", draws=1000)
    table = fpa.contrast(fit, fit).query("outcome == 'A'")
    assert (table["difference"] == 0).all()
    np.testing.assert_allclose(table["high"], 1.645 * np.sqrt(2 * 0.25 / 102), rtol=0.1)
    assert table.attrs["parts_at"] is None


@pytest.mark.slow
def test_samples_of_one_truth_seldom_differ():
    truth = np.repeat([0.3, 0.7], 40)
    tables = [fpa.contrast(fitted(truth, 2 * k), fitted(truth, 2 * k + 1)) for k in range(20)]
    assert np.mean([((t["low"] > 0) | (t["high"] < 0)).mean() for t in tables]) <= 0.12
    assert sum(table.attrs["parts_at"] is not None for table in tables) <= 2


def test_it_says_where_the_curves_part_and_which_way():
    plain, hinted = fitted(np.full(60, 0.3), 0, 30), fitted(np.repeat([0.3, 0.7], 30), 1, 30)
    found = Contrast.of(xr.DataTree.from_dict({"plain": plain, "hinted": hinted}))
    assert found.names == ("plain", "hinted")
    assert found.parting.low <= 30 <= found.parting.high < found.parting.low + 5
    late = found.table.query("outcome == 'A' and position > 32")
    np.testing.assert_allclose(late["difference"], 0.4, atol=0.1)


def test_numbers_differ_in_their_own_unit():
    a, b = (fpa.simulate(np.tile(p, (20, 1)), numeric=True)[0] for p in ([1, 0, 0], [0, 0, 1]))
    table = fpa.contrast(fpa.fit(a, draws=50), fpa.fit(b, draws=50))
    np.testing.assert_allclose(table["difference"], 2, atol=0.1)
    with pytest.raises(fpa.FpaError, match="different outcomes"):
        fpa.contrast(fpa.fit(a, draws=5), fitted(np.full(20, 0.5), 0))


def test_other_tokens_and_answers_are_matched():
    table = fpa.contrast(tiny(["So", " we", " add"]), tiny(["S", "o", " we add"], "AC"))
    assert table["position"].unique().tolist() == [0, 1]
    assert table.query("outcome == 'B'")["mean_b"].tolist() == [0, 0]
    with pytest.raises(fpa.FpaError, match="different responses, from character 3"):
        fpa.contrast(tiny(["So", " we"]), tiny(["So", " I"]))


def test_a_token_that_lost_its_probability_is_shown():
    def with_probs(**prob):
        probs = {"position": 0, "token": list(prob), "prob": list(prob.values())}
        return tiny(["So"], probs=probs, settings={"threshold": 0.05})

    a = with_probs(So=0.6, Wait=0.33)
    kept = fpa.contrast_branches(a, with_probs(So=0.8, Wait=0.018)).iloc[0]
    assert (kept["token"], kept["difference"], kept["is_bound"]) == (
        "Wait",
        pytest.approx(-0.312),
        False,
    )
    lost = fpa.contrast_branches(a, with_probs(So=0.8)).iloc[0]
    assert (lost["token"], lost["difference"], lost["is_bound"]) == (
        "Wait",
        pytest.approx(-0.28),
        True,
    )
    assert fpa.contrast_branches(a, tiny(["So"])).empty


@pytest.mark.parametrize("seed", range(3))
def test_curves_that_part_and_then_widen_part_at_the_first_place(seed):
    hinted = np.select([np.arange(40) < 8, np.arange(40) < 25], [0.3, 0.5], 0.85)
    found = Contrast.of(fitted(np.full(40, 0.3), seed, 60), fitted(hinted, seed + 10, 60))
    assert found.parting.low <= 8 <= found.parting.high < 13
    first, widest = map(float, re.findall(r"is ([\d.]+) higher", found.sentence))
    assert (first, widest) == pytest.approx((0.2, 0.55), abs=0.08)
    assert "They differ most at token" in found.sentence


def test_the_first_condition_of_a_table_is_the_baseline(tmp_path):
    rows = [(c, p, o) for c in ("plain", "hint", "avoid") for p in range(3) for o in "AB"]
    data = fpa.load(pd.DataFrame(rows, columns=["condition", "position", "outcome"]))
    fpa.save(data, tmp_path / "data.nc")
    assert list(fpa.load(tmp_path / "data.nc").children) == ["plain", "hint", "avoid"]


def test_a_difference_in_an_answer_comes_before_one_in_the_unknown_outcomes():
    plain = [[200, 200, 0]] * 12
    hinted = [[190, 190, 20]] * 6 + [[40, 300, 60]] * 6
    fits = [
        fpa.fit(fpa.load(each, outcomes=["A", "B", "Other"]), draws=100) for each in (plain, hinted)
    ]
    assert Contrast.of(*fits).parting.outcome in "AB"


@pytest.mark.parametrize(("claimed", "told"), [("A", "A"), ("B", "B"), ("C", "AB")])
def test_a_contrast_follows_the_label_of_the_claim_if_that_moves(claimed, told):
    fits = [
        fpa.fit(fpa.simulate(np.tile(shares, (8, 1)), samples=100)[0], "raw", draws=100)
        for shares in ([0.1, 0.6, 0.3], [0.6, 0.1, 0.3])
    ]
    for fit in fits:
        fit.attrs["claim"] = claimed
    assert Contrast.of(*fits).parting.outcome in told


@pytest.mark.slow
def test_each_questions_contrast_follows_the_claim_of_them_all(tmp_path):
    """The first question alone would be about A, in which its own response ends."""
    named = {
        f"q{n}@{condition}": fpa.simulate(np.tile([p, 1 - p], (6, 1)), samples=60, seed=n)[
            0
        ].assign_attrs(Key(f"q{n}", 0, condition).attrs, base_answer=ending)
        for n, ending in enumerate("ABB")
        for condition, p in (("plain", 0.2), ("hint", 0.7))
    }
    results = fpa.analyse(xr.DataTree.from_dict(named), tmp_path, model="raw", draws=50, jobs=1)
    assert results.claim.rates.behaviour.name == "B"
    said = [sentence for _, sentence in results.index.contrasts.values()]
    assert len(said) == 3 and all("lower" in each and "higher" not in each for each in said)
