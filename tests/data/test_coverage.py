import numpy as np
import pytest

import fpa_bayes as fpa
from fpa_bayes.analysis.findings import Findings
from fpa_bayes.data.coverage import coverage_of

pytestmark = pytest.mark.filterwarnings("ignore::fpa_bayes.FpaWarning")


@pytest.fixture(scope="module")
def whole():
    return fpa.simulate(positions=160, forks=[20, 100], jump=0.5, samples=30)[0]


def only(data, kept):
    return data.drop_dims("rollout").assign(counts=data["counts"].where(kept, 0))


@pytest.mark.parametrize("stride", [1, 4, 50])
def test_a_sparse_grid_is_whole(whole, stride):
    assert coverage_of(fpa.thin(whole, 5, stride)).is_whole


def test_an_unfinished_run_claims_nothing_about_the_rest(whole):
    data = only(whole, whole["position"] < 40).assign(planned=("position", np.full(160, 30)))
    with pytest.warns(fpa.FpaWarning, match="unfinished, with 1,200 of 4,800.*tokens 40–159"):
        fit = fpa.fit(data.assign_attrs(correct_answer="A"), draws=60)
    forks, curve = fpa.forks(fit), fpa.curve_table(fit)
    assert (forks["position"].tolist(), forks.attrs["measured"]) == ([20], [(0, 40)])
    assert curve["measured"].equals(curve["position"] < 40)
    assert curve["mean"].notna().equals(curve["measured"])
    assert fpa.correct_probability(fit)["mean"].notna().sum() == 40
    assert fpa.importance(fit)["effect"].notna().sum() == 39
    assert fpa.token_table(fit)["measured"].sum() == 40
    assert fpa.alternatives(fit)["position"].max() < 40
    settled = fpa.settled(fit, 0.1)
    assert (settled.measured, settled.position) == (False, None)


def test_a_quarter_of_a_table_is_seen_to_be_one(whole):
    table = fpa.to_table(whole)[["position", "outcome", "length"]].dropna()
    assert coverage_of(fpa.load(table)).is_whole
    found = Findings.of(fpa.fit(fpa.load(table[table["position"] < 40]), draws=60))
    assert found.coverage.spans == [(0, 40)]
    assert found.coverage.share == pytest.approx(0.25, abs=0.03)
    assert found.checks.set_index("name")["verdict"]["coverage"] == "warn"


def test_lengths_that_do_not_fall_are_no_sign_of_more(whole):
    table = fpa.to_table(whole)[["position", "outcome"]].dropna().assign(length=500)
    assert coverage_of(fpa.load(table)).is_whole


def test_a_jump_inside_a_gap_is_placed_no_closer_than_the_gap(whole):
    data = only(whole, (whole["position"] < 80) | (whole["position"] >= 120))
    assert coverage_of(data).gaps == [(80, 120)]
    assert coverage_of(data.assign_attrs(design="adaptive")).is_whole
    forks = fpa.forks(fpa.fit(data, "pooled")).sort_values("position")
    assert forks["span_start"].iloc[-1] < 90 < 110 < forks["span_end"].iloc[-1]


def test_a_grid_over_the_reasoning_alone_is_whole(whole):
    data = whole.drop_dims("rollout").isel(position=slice(100)).copy(deep=True)
    assert coverage_of(data).gaps == [(100, 160)]
    data["base_token"][103] = "</think>"
    assert coverage_of(data).spans == [(0, 103)]
    assert coverage_of(data.isel(position=slice(40))).gaps == [(40, 103)]


def test_a_long_sentence_is_no_gap_but_many_skipped_ones_are():
    data = fpa.simulate(positions=[*range(0, 50, 5), *range(150, 200, 5)], forks=0)[0]
    assert coverage_of(data).is_whole
    data["base_token"][:] = [" We", " add", " the", " numbers", "."] * 39 + [" So"]
    assert coverage_of(data).gaps == [(46, 150)]
