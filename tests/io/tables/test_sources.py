"""Every kind of table other than CSV."""

import io
import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import fpa_bayes as fpa
from tests.io.tables.support import totals

pytestmark = pytest.mark.filterwarnings("error")

FRAME = pd.DataFrame(
    {
        "position": [0, 0, 3],
        "token": [" a", "b", "NA"],
        "token_prob": [0.6, 0.1, 1.0],
        "is_base": [True, False, True],
        "outcome": [45.0, 0.1, 45.0],
        "count": [2, 3, 1],
    }
)
FILES = {
    "t.jsonl": FRAME.to_json(orient="records", lines=True),
    "t.ndjson": "\ufeff" + FRAME.to_json(orient="records", lines=True).replace("\n", "\r\n \r\n"),
    "cr.jsonl": FRAME.to_json(orient="records", lines=True).replace("\n", "\r"),
    "t.json": FRAME.to_json(orient="records", indent=2),
    "t.parquet": FRAME.to_parquet(row_group_size=2),
    "indexed.parquet": FRAME.set_index("position").to_parquet(),
    "narrow.parquet": FRAME.astype({"token_prob": "float32", "outcome": "float32"}).to_parquet(),
}
FRAMES = {
    "plain": FRAME,
    "indexed": FRAME.set_index(["position", "token"]),
    "nullable": FRAME.convert_dtypes(),
    "arrow": FRAME.convert_dtypes(dtype_backend="pyarrow"),
    "categories": FRAME.astype("category"),
    "objects": FRAME.astype(object),
    "texts": FRAME.astype(str),
}


@pytest.fixture
def expected(load_text):
    return load_text(FRAME.to_csv())


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_what_csv_gives(load_text, expected, name):
    xr.testing.assert_identical(load_text(FILES[name], name), expected)


@pytest.mark.parametrize("kind", FRAMES)
def test_every_kind_of_frame_gives_what_csv_gives(expected, kind):
    before = FRAMES[kind].copy()
    xr.testing.assert_identical(fpa.load(FRAMES[kind]), expected)
    pd.testing.assert_frame_equal(FRAMES[kind], before)


def test_a_frame_s_row_is_named_by_its_index():
    with pytest.raises(fpa.FpaError, match=r"^row 20: count is -1"):
        fpa.load(FRAME.assign(count=[1, -1, 1]).set_axis([10, 20, 30]))


@pytest.mark.parametrize("dtype", [object, "string", "category", float, "Int64"])
def test_missing_values_are_empty_outcomes(load_text, dtype):
    frame = pd.DataFrame({"position": 0, "outcome": pd.Series([1, None], dtype=dtype)})
    for load in (lambda: fpa.load(frame), lambda: load_text(frame.to_parquet(), "t.parquet")):
        with pytest.warns(fpa.FpaWarning, match="1 empty outcome was"):
            assert totals(load()) == {"1": 1, "Other": 1}


def test_a_key_may_first_appear_in_a_late_row(load_text):
    rows = [{"position": 0, "outcome": "A"}, {"position": 1, "outcome": "A", "token": "\ud83d"}]
    data = load_text("\n".join(map(json.dumps, rows)), "t.jsonl")
    assert data["branch_token"].values.tolist() == [[""], ["\ufffd"]]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.jsonl", '{"position": 0, "outcome": "A"}\n\n{"posi', "t.jsonl, row 3: each line must"),
        ("t.jsonl", "[1, 2]\n", "row 1: a row must be a JSON object"),
        ("t.jsonl", "[" * 100_000, "row 1: each line must"),
        ("t.jsonl", '{"position": 0}\n', "no column 'outcome'"),
        ("t.jsonl", '{"position": true, "outcome": "A"}', "row 1: position is 'True'"),
        ("t.jsonl", '{"position": 0, "outcome": ["A"]}', "row 1: outcome holds several values"),
        ("t.json", FILES["t.jsonl"], "name JSON Lines .jsonl"),
        ("t.json", "[]", "has no rows"),
        ("t.parquet", FILES["t.parquet"][:-20], "cut off, damaged or not Parquet"),
        ("t.parquet", FRAME.assign(outcome=[[1], [2], []]).to_parquet(), "'outcome' is nested"),
        ("t.parquet", FRAME.drop(columns="position").to_parquet(), "no column 'position'"),
        ("t.npy", b"position,outcome", "not a .npy file"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_faults_are_named(complaint, name, content, message):
    assert message in complaint(content, name)


def test_damage_to_a_parquet_footer_gets_a_message(load_text):
    content = FRAME[["position", "outcome"]].to_parquet()
    footer = len(content) - 8 - int.from_bytes(content[-8:-4], "little")
    # Zeroing one of the first bytes makes a column required, against its chunk's statistics.
    refused = 0
    for place in range(footer, footer + 50):
        try:
            load_text(content[:place] + b"\0" + content[place + 1 :], "t.parquet")
        except fpa.FpaError:
            refused += 1
    assert refused


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def test_an_array_keeps_its_empty_rows_and_columns(load_text):
    counts = [[0, 0, 0], [3, 0, 1], [0, 0, 0]]
    data = fpa.load(counts, outcomes=["yes", "no", "1.0"])
    assert data["counts"].squeeze("branch").values.tolist() == counts
    assert data["outcome"].values.tolist() == ["yes", "no", "1.0"]
    assert data.attrs["design"] == "mixture"
    from_file = load_text(npy(np.array(counts, ">f4")), "t.npy")
    xr.testing.assert_identical(from_file, fpa.load(np.array(counts, np.uint8)))


def test_a_labelled_array_keeps_its_labels():
    counts = xr.DataArray([[1, 2], [3, 4]], {"outcome": ["b", "a"], "position": [5, 9]})
    assert fpa.load(counts)["counts"].sel(position=9, outcome="b").item() == 2


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ([[1, 2], [3, -1]], "row 1: count is -1"),
        ([[0.25, 0.75]], "row 0: count is 0.25"),
        ([[1, np.nan]], "row 0: count is empty"),
        ([[1, 2], [3]], "differ in length"),
        ([1, 2], "array of counts"),
        (None, "got NoneType"),
        ([[0, 0]], "no rollouts at all"),
    ],
)
def test_a_wrong_array_is_named(counts, message):
    with pytest.raises(fpa.FpaError, match=message):
        fpa.load(counts)


def test_an_array_needs_one_label_for_each_column():
    with pytest.raises(fpa.FpaError, match="each of the 2 columns"):
        fpa.load([[1, 2]], outcomes=["A", "A"])


def test_a_pickle_in_a_npy_file_is_not_run(complaint, tmp_path):
    class MakesFile:
        def __reduce__(self):
            return (tmp_path / "made").touch, ()

    assert "plain numbers" in complaint(npy(np.array([[MakesFile()]])), "t.npy")
    assert not (tmp_path / "made").exists()
