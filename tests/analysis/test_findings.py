from functools import cached_property

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fpa_bayes as fpa
from fpa_bayes.analysis.findings import Findings

FIELDS = [name for name, each in vars(Findings).items() if isinstance(each, cached_property)]


@pytest.mark.slow
@settings(max_examples=30)
@given(
    gaps=st.lists(st.sampled_from([1, 1, 1, 7]), min_size=1, max_size=14),
    outcomes=st.sampled_from([1, 2, 12]),
    design=st.sampled_from(["mixture", "per-branch"]),
    model=st.sampled_from(["branching", "raw"]),
    done=st.integers(1, 14),
    seed=st.integers(0, 9),
)
def test_findings_agree_with_each_other_on_any_grid(
    quick, gaps, outcomes, design, model, done, seed
):
    shape = {"positions": np.cumsum(gaps).tolist(), "outcomes": outcomes, "design": design}
    data = fpa.simulate(**shape, jump=0.7, samples=40, seed=seed)[0].drop_dims("rollout")
    data["counts"][done:] = 0
    if done < len(gaps):
        data["planned"] = ("position", np.full(len(gaps), 80))
    found = Findings.of(quick(data, model, draws=30))
    for name in FIELDS:
        getattr(found, name)
    assert found.measured.sum() == min(done, len(gaps))
    assert (found.forks["span_end"] < found.positions[found.measured][-1]).all()
    assert (found.forks["probability"] >= 0.9).all()
    assert found.forks["position"].between(found.forks["span_start"], found.forks["span_end"]).all()
    known = found.importance.dropna(subset="effect")
    if len(known):
        whole = known["after"].iloc[-1] - known["before"].iloc[0]
        assert known["effect"].sum() == pytest.approx(whole, abs=1e-5)


def test_a_fit_of_format_1_has_every_finding(root):
    found = Findings.of(fpa.load_fit(root / "tests/stored/fit-v1.nc"))
    for name in FIELDS:
        getattr(found, name)
    assert found.importance["position"][0] == found.positions[0]
    assert found.coverage.planned is None
