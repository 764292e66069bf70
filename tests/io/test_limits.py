import gzip
import tracemalloc

import h5py
import numpy as np
import pandas as pd
import pytest

import fpa_bayes as fpa
from fpa_bayes.data.limits import LIMITS

MEGABYTE = 2**20


def assert_refused_cheaply(source, message, megabytes=40):
    tracemalloc.start()
    try:
        with pytest.raises(fpa.FpaError, match=message):
            fpa.load(source)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < megabytes * MEGABYTE


@pytest.mark.parametrize(
    ("name", "piece", "message"),
    [
        ("t.csv.gz", b"0" * 999 + b"\n", "too many bytes:"),
        ("t.csv.gz", b"0,A\n", "too many lines"),
        ("t.jsonl.gz", b" ", "too many bytes in one line"),
        ("t.json.gz", b" ", "too many bytes of JSON"),
        ("t.json.gz", b"[],", "too many JSON lists"),
        ("t.json.gz", b'"ab",', "too many JSON values"),
    ],
    ids=["bytes", "lines", "line", "json", "lists", "values"],
)
def test_a_gzip_bomb(tmp_path, monkeypatch, name, piece, message):
    monkeypatch.setitem(LIMITS, "bytes", 100 * MEGABYTE)
    (tmp_path / name).write_bytes(gzip.compress(piece * (MEGABYTE // len(piece))) * 2000)
    assert_refused_cheaply(tmp_path / name, message)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"count": [10**12]}, "the limit is 20,000,000"),
        ({"count": [10**7] * 3}, "too many rollouts"),
        ({"position": [10**15]}, "the limit is 2,000,000"),
        ({"outcome": range(20_001)}, "too many outcomes"),
        ({"token_id": range(129)}, "too many branches"),
        ({"question": range(5001)}, "too many questions"),
        ({"position": range(10_001), "outcome": range(10_001)}, "too many cells"),
        ({"outcome": ["x" * 100_000, *range(1000)]}, "too many characters of labels"),
    ],
)
def test_a_small_table_that_asks_for_much(columns, message):
    assert_refused_cheaply(pd.DataFrame({"position": 0, "outcome": "A"} | columns), message)


def test_the_questions_of_a_table_share_the_limit_on_cells(monkeypatch):
    monkeypatch.setitem(LIMITS, "cells (positions × branches × outcomes)", 7)
    table = pd.DataFrame({"question": list("aabb"), "position": range(4), "outcome": range(4)})
    assert fpa.load(table[:2])["counts"].size == 4
    assert_refused_cheaply(table, "too many cells")


def test_distinct_values_are_counted_before_they_become_text(monkeypatch):
    monkeypatch.setitem(LIMITS, "distinct values in a column", 10)
    table = pd.DataFrame({"position": 0, "outcome": range(1_000_000)})
    assert_refused_cheaply(table, "outcomes: too many distinct values", megabytes=100)


def test_a_huge_array_is_refused_by_its_shape():
    assert_refused_cheaply(np.broadcast_to(1, (10**6, 10**3)), "too many positions")


def test_parquet_is_judged_by_its_metadata(tmp_path, monkeypatch):
    path = tmp_path / "t.parquet"
    pd.DataFrame({"position": np.zeros(1000), "outcome": "x" * 1000}).to_parquet(
        path, use_dictionary=False
    )
    monkeypatch.setitem(LIMITS, "bytes", 500_000)
    assert_refused_cheaply(path, "too many bytes")
    monkeypatch.setitem(LIMITS, "lines or rows", 999)
    assert_refused_cheaply(path, "too many lines or rows")


@pytest.mark.parametrize(
    ("name", "layout", "message"),
    [
        ("counts", {"shape": (100_000, 10, 1000), "dtype": "i1"}, "too many cells"),
        ("extra", {"shape": (10**12,), "dtype": "f8"}, "too many bytes"),
        ("extra", {"shape": (10**8,), "dtype": h5py.string_dtype()}, "too many bytes"),
        ("extra", {"data": ["x" * 100_000] + [""] * 5000}, "too many bytes"),
    ],
)
def test_netcdf_is_judged_before_it_is_unpacked(tmp_path, name, layout, message):
    with h5py.File(tmp_path / "r.nc", "w") as file:
        file.attrs["format_version"] = 1
        file.create_dataset(name, chunks=True, **layout)
    assert_refused_cheaply(tmp_path / "r.nc", message)


def test_a_long_reasoning_trace_fits():
    branches = pd.MultiIndex.from_product([range(32_000), ["a", "b"]], names=["position", "token"])
    table = branches.to_frame(index=False).assign(token_prob=0.5, outcome="A", count=20)
    assert dict(fpa.load(table).sizes) == {
        "position": 32_000,
        "branch": 2,
        "outcome": 1,
        "token": 32_000,
        "rollout": 1_280_000,
    }


def test_the_docs_state_every_limit(root):
    page = (root / "docs/loading.md").read_text(encoding="utf-8")
    for what, most in LIMITS.items():
        assert f"| {what} | {most:,} |" in page
