import numpy as np
import pandas as pd
import pytest
import xarray as xr

import fpa_bayes as fpa
from benchmarks.response_trees import HELD_OUT, TUNING, Tree
from fpa_bayes.data.prefixes import shared_positions
from fpa_bayes.data.questions import questions
from fpa_bayes.inference.paths import families
from fpa_bayes.inference.result import curve_draws
from fpa_bayes.models.joining import Draws, agreed

QUICK = {"chains": 2, "draws": 100}


def table_of(*paths, samples=20, step=30):
    """Each path is the share of "yes" at each of its positions, and has exactly that share."""
    rows = [
        ("q", path, step * k, outcome, round(samples * share))
        for path, shares in enumerate(paths, 1)
        for k, yes in enumerate(shares)
        for outcome, share in (("yes", yes), ("no", 1 - yes))
    ]
    return pd.DataFrame(rows, columns=["question", "path_id", "position", "outcome", "count"])


def yes(fit):
    return (
        fit["posterior"]["outcome_prob"]
        .sel(outcome="yes")
        .values.reshape(-1, fit["posterior"].sizes["position"])
    )


@pytest.mark.parametrize(
    ("tree", "model"),
    [
        ("tokens", "branching"),
        ("numbers", "branching"),
        ("few ways", "raw"),
        ("few ways", "pooled"),
    ],
)
def test_paths_have_the_same_draws_where_they_share_a_prefix_and_nowhere_else(tree, model):
    data = Tree(1, **(TUNING | HELD_OUT)[tree] | {"depth": 6, "ways": 3, "skew": 1.5}).paths(5, 8)[
        0
    ]
    fits, shared = fpa.fit(data, model, **QUICK), shared_positions(questions(data))
    assert max(map(len, shared.values())) > 1
    draws = {name: curve_draws(fit) for name, fit in fits.children.items()}
    for name, own in draws.items():
        assert np.allclose(own.sum(-1), 1, atol=1e-5) or tree == "numbers"
        for row, position in enumerate(data[name]["position"].values):
            same = [other for other in draws if np.array_equal(draws[other][:, row], own[:, row])]
            assert same == list(shared[name].get(position, [name]))
            assert fits[name]["constant_data"]["shared_by"][row] == len(same)


def test_a_shared_rollout_counts_once():
    # Raw's posterior is Beta(½ + yes, ½ + no), and the three paths have 6 + 4 + 2 of 60.
    data = fpa.load(table_of([0.3, 1], [0.2, 0], [0.1, 0]))
    start = yes(fpa.fit(data, "raw")["q#2"])[:, 0]
    mean = 12.5 / 61
    assert start.mean() == pytest.approx(mean, abs=0.005)
    assert start.std() == pytest.approx(np.sqrt(mean * (1 - mean) / 62), rel=0.08)


def test_ten_paths_that_were_picked_for_their_outcome_do_not_drag_the_start():
    table = table_of(*[[0.1] + [0.9] * 5] * 10)
    fits = fpa.fit(
        fpa.load(table.query("position > 0 or path_id == 1").pipe(with_empty_starts)), **QUICK
    )
    low, high = np.quantile(yes(fits["q#7"])[:, 0], [0.05, 0.95])
    assert low < 0.1 < high < 0.5
    assert fpa.forks(fits)["position"].tolist() == [0] * 10


def with_empty_starts(table):
    empty = table.drop_duplicates("path_id").assign(position=0, count=0)
    return pd.concat([table, empty])


def test_flat_paths_get_no_fork_at_their_first_step_and_a_jumping_one_keeps_its_own():
    flat = [[start] + [0.3] * 5 for start in (0.1, 0.5, 0.3, 0.3)]
    fits = fpa.fit(fpa.load(table_of(*flat, [0.3] + [0.95] * 5)))
    assert fpa.forks(fits)[["question", "position"]].values.tolist() == [["q#5", 0]]
    # Draws that were paired at random would have a step as wide as the two values together.
    curve = yes(fits["q#1"])
    assert np.diff(curve[:, :2]).var() < 0.8 * curve[:, :2].var(0).sum()


def test_a_base_branch_still_leads_to_the_next_token():
    fits = fpa.fit(Tree(1, **TUNING["tokens"] | {"depth": 6}).paths(4, 8)[0], **QUICK)
    for fit in fits.children.values():
        bases = fit["posterior"]["branch_outcome_prob"].sel(kept=[f"{k}:0" for k in range(5)])
        assert np.allclose(bases, fit["posterior"]["outcome_prob"][:, :, 1:], atol=1e-4)


def test_paths_with_other_outcomes_and_grids():
    rows = [(1, 0, "A"), (1, 9, "B"), (1, 20, "B"), (2, 0, "C"), (2, 9, "C"), (3, 5, "A")] * 4
    table = pd.DataFrame(rows, columns=["path_id", "position", "outcome"]).assign(question="q")
    data = fpa.load(pd.concat([table, table.head(2).assign(question="r")]))
    assert families(questions(data)) == [["q#1", "q#2", "q#3"], ["r#1"]]
    fits = fpa.fit(data, **QUICK)
    first, second = (fits[name]["posterior"]["outcome_prob"] for name in ("q#1", "q#2"))
    xr.testing.assert_identical(first.sel(position=0), second.sel(position=0))
    assert first["outcome"].values.tolist() == ["A", "B", "C"]
    assert not np.allclose(first.sel(position=9), second.sel(position=9), atol=0.1)
    alone = fpa.fit(data["r#1"].to_dataset(), **QUICK)
    assert np.array_equal(curve_draws(fits["r#1"]), curve_draws(alone))


def test_rare_answers_are_pooled_alike_in_all_paths():
    rows = [
        (path, at, f"{path}-{k}")
        for path in (1, 2)
        for at in (0, 9)
        for k in range(30 * at // 9 + 1)
    ]
    table = pd.DataFrame(rows, columns=["path_id", "position", "outcome"]).assign(question="q")
    with pytest.warns(fpa.FpaWarning, match="62 distinct outcomes"):
        fits = fpa.fit(fpa.load(table), "raw", **QUICK)
    first, second = (curve_draws(fit)[:, 0] for fit in fits.children.values())
    assert first.shape[1] == 50
    assert np.array_equal(first, second)


@pytest.mark.parametrize("keeps_order", [False, True])
def test_a_curve_given_its_shared_values_has_the_gaussian_conditional(keeps_order):
    rng, positions = np.random.default_rng(0), np.arange(4)
    covariance = 0.7 ** np.abs(positions - positions[:, None])
    own = rng.multivariate_normal(np.zeros(4), covariance, (4, 1000))[..., None]
    given = rng.normal(0.5, 0.6, (4, 1000, 1))
    curve = Draws(own, positions, False, keeps_order).through({1: given})[0].values.reshape(-1, 4)
    slope = covariance[1]
    assert curve.mean(0) == pytest.approx(0.5 * slope, abs=0.06)
    assert np.cov(curve.T) == pytest.approx(
        covariance - np.outer(slope, slope) * (1 - 0.36), abs=0.06
    )


def test_the_shared_value_keeps_what_all_paths_draws_have_in_common():
    rng = np.random.default_rng(0)
    common = rng.normal(size=(2, 1000, 1, 1))
    paths = [
        Draws(mean + common + rng.normal(size=common.shape), np.zeros(1, int), False, True)
        for mean in (0, 1, 5)
    ]
    values = agreed(paths).values.ravel()
    assert (values.mean(), values.var()) == pytest.approx((2, 2), abs=0.15)
    assert np.cov(values, common.ravel())[0, 1] == pytest.approx(1, abs=0.1)
