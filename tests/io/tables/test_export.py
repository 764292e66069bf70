import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import fpa_bayes as fpa
from fpa_bayes.data.building import build_tree
from fpa_bayes.io.tables.export import to_table
from tests.io.tables.support import datasets

pytestmark = pytest.mark.filterwarnings("error")

GRID = ["counts", "generated_tokens", "branch_prob", "branch_token", "branch_token_id"]
GRID += ["is_base", "is_forced"]
WRITERS = {
    "t.csv": lambda table: table.to_csv(index=False),
    "t.tsv": lambda table: table.to_csv(sep="\t"),
    "t.parquet": lambda table: table.to_parquet(),
    "t.jsonl": lambda table: table.to_json(orient="records", lines=True, double_precision=15),
}


def assert_same_grid(found, data):
    xr.testing.assert_equal(found[GRID], data[GRID])
    assert found.attrs["design"] == data.attrs["design"]


@settings(max_examples=20)
@given(datasets())
def test_a_table_loads_as_the_dataset_it_came_from(data):
    table = to_table(data)
    assert len(table) == table["count"].sum() == data.sizes["rollout"]
    assert_same_grid(fpa.load(table), data)


@settings(max_examples=20)
@given(datasets(), st.sampled_from(sorted(WRITERS)))
def test_through_a_file_too(load_text, data, name):
    found = load_text(
        WRITERS[name](to_table(data, unsampled=name != "t.parquet")),
        name,
        outcomes=data["outcome"].values,
    )
    xr.testing.assert_allclose(found[GRID], data[GRID], rtol=1e-12)
    logprob = found.get("rollout_logprob", xr.DataArray(0.0))
    assert logprob.sum().item() == pytest.approx(data["rollout_logprob"].sum().item())


def test_the_rows_are_the_rollouts_in_sampling_order():
    data, _ = fpa.simulate(positions=5, samples=3)
    table = to_table(data)
    for name in ("position", "outcome", "length"):
        assert table[name].tolist() == data[f"rollout_{name}"].values.tolist()


def test_a_tree_of_unlike_questions(load_text):
    named = {
        "counts": fpa.load([[1, 0], [0, 0]], outcomes=["45.0", "45"]),
        "thinned": fpa.thin(fpa.simulate(positions=6, design="per-branch")[0], 3, stride=2),
    }
    table = to_table(build_tree(named))
    for found in (fpa.load(table), load_text(table.to_parquet(), "t.parquet")):
        for name, data in named.items():
            assert_same_grid(found[name].to_dataset(), data)
        assert found["counts"].attrs["has_branch_probs"] == 0


def test_a_dataset_of_counts_alone():
    data = xr.Dataset(
        {
            "counts": (("position", "branch", "outcome"), [[[3, 0], [1, 5]]]),
            "branch_prob": (("position", "branch"), [[0.5, 0.5]]),
        },
        {"position": [7], "outcome": ["A", "B"]},
        {"design": "adaptive"},
    )
    assert fpa.load(to_table(data))["counts"].values.tolist() == [[[3, 0], [1, 5]]]


def test_a_recorded_store(row39):
    data = fpa.load(row39)
    found = fpa.load(to_table(data))
    assert_same_grid(found, data)
    xr.testing.assert_equal(found["base_token"], data["base_token"])
