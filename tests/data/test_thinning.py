import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import fpa_bayes as fpa


def numbered(design, samples=12, positions=9):
    data = fpa.simulate(positions=positions, samples=samples, design=design)[0]
    return data.assign(rollout_logprob=("rollout", np.arange(data.sizes["rollout"], dtype=float)))


@given(
    design=st.sampled_from(["mixture", "per-branch"]),
    samples=st.integers(1, 12),
    stride=st.integers(1, 10),
    seed=st.integers(0, 99),
)
def test_a_smaller_sample_is_a_prefix_and_the_rest_is_left_out(design, samples, stride, seed):
    data = numbered(design)
    kept, rest = fpa.split(data, samples, stride, seed)
    expected = np.where(np.arange(9) % stride, 0, samples)
    np.testing.assert_array_equal(kept["counts"].sum(["branch", "outcome"]), expected)
    assert kept.attrs["design"] == "mixture"
    xr.testing.assert_equal(kept["branch_prob"], data["branch_prob"])

    ids = kept["rollout_logprob"].values.tolist()
    assert fpa.thin(data, 12, stride, seed)["rollout_logprob"].values.tolist()[: len(ids)] == ids
    assert sorted([*ids, *rest["rollout_logprob"].values]) == list(range(data.sizes["rollout"]))
    for name in ("counts", "generated_tokens"):
        np.testing.assert_array_equal(kept[name] + rest[name], data[name])


def test_branches_are_picked_by_their_probability():
    data = numbered("per-branch", samples=3000)
    share = fpa.thin(data, 3000)["counts"].sum("outcome") / 3000
    np.testing.assert_allclose(share, data["branch_prob"].fillna(0), atol=0.03)
    assert not fpa.thin(data, 50, seed=1)["counts"].equals(fpa.thin(data, 50, seed=2)["counts"])


def test_a_slice_of_the_positions_can_be_thinned():
    part = numbered("per-branch").sel(position=slice(3, 5))
    assert set(fpa.thin(part, 4)["rollout_position"].values) == {3, 4, 5}


@pytest.mark.parametrize("design", ["mixture", "per-branch"])
@pytest.mark.parametrize("samples", [13, 10**12])
def test_more_than_was_recorded_is_refused(design, samples):
    with pytest.raises(fpa.FpaError, match=r"more than were recorded: position \d+ has"):
        fpa.thin(numbered(design), samples)


@pytest.mark.parametrize("wrong", [{"samples": 0}, {"samples": 2.5}, {"samples": 2, "stride": 0}])
def test_wrong_numbers_are_refused(wrong):
    with pytest.raises(fpa.FpaError, match="whole number"):
        fpa.thin(numbered("mixture"), **wrong)


def test_edited_counts_are_noticed():
    data = numbered("mixture")
    with pytest.raises(fpa.FpaError, match="disagrees"):
        fpa.thin(data.assign(counts=data["counts"] * 2), 2)
