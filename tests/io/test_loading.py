import gzip

import pandas as pd
import pytest
import xarray as xr

import fpa_bayes as fpa
from fpa_bayes.io.loading import question_files

TABLE = b"position,outcome\n0,A\n1,B\n"


def test_a_folder_is_read_at_its_top_level_only(tmp_path):
    (tmp_path / "a.csv").write_bytes(TABLE)
    (tmp_path / "b.tsv.gz").write_bytes(gzip.compress(TABLE.replace(b",", b"\t")))
    (tmp_path / "c.csv").write_text("question,position,outcome\nx,0,A\ny,0,A\n")
    fpa.save(fpa.load([[1, 2]]), tmp_path / "d.nc")
    (tmp_path / "results.csv").mkdir()
    for other in ("README.txt", ".hidden.csv", "~$a.csv", "results.csv/curve.csv"):
        (tmp_path / other).write_text("not rollouts")
    tree = fpa.load(tmp_path)
    assert list(tree.children) == ["a", "b", "c_x", "c_y", "d"]
    xr.testing.assert_identical(tree["b"].to_dataset(), fpa.load(tmp_path / "a.csv"))


def test_options_reach_every_table_of_a_folder(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.csv").write_text("step,outcome\n4,A\n")
    tree = fpa.load(tmp_path, columns={"position": "step"}, design="adaptive", outcomes=["Z"])
    assert tree["b"]["outcome"].values.tolist() == ["Z", "A"]
    assert tree["b"].attrs["design"] == "adaptive"


def test_no_question_of_a_folder_hides_another(tmp_path):
    (tmp_path / "a.csv").write_text("question,position,outcome\nx,0,A\ny,0,A\n")
    (tmp_path / "a_x.csv").write_bytes(TABLE)
    with pytest.raises(fpa.FpaError, match="named 'a_x' too"):
        fpa.load(tmp_path)
    (tmp_path / "a.tsv").write_bytes(TABLE)
    assert list(question_files(tmp_path)) == ["a.csv", "a.tsv", "a_x.csv"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("absent.csv", None, "no such file or folder"),
        ("book.xlsx", b"PK", "unknown kind of file"),
        ("rollouts.pkl", b"\x80", "unknown kind of file"),
        ("empty.nc", b"", "the file is empty"),
        ("empty.csv.gz", gzip.compress(b""), "the file is empty"),
        ("cut.csv.gz", gzip.compress(TABLE)[:-6], "gzip file is cut off or damaged"),
        ("cut.json.gz", gzip.compress(b"{}")[:-6], "gzip file is cut off or damaged"),
        ("plain.csv.gz", TABLE, "gzip file is cut off or damaged"),
        ("cut.json", b'{"branches": [', "JSON is cut off or damaged"),
        ("table.nc", TABLE, "not netCDF"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_gets_one_message_with_its_name(tmp_path, name, content, message):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(fpa.FpaError, match=message) as caught:
        fpa.load(tmp_path / name)
    assert str(caught.value).startswith(f"{tmp_path / name}: ")


def test_an_empty_folder(tmp_path):
    with pytest.raises(fpa.FpaError, match="the folder has no rollouts"):
        fpa.load(tmp_path)


def test_wrong_options_are_refused():
    with pytest.raises(fpa.FpaError, match="unknown design 'even'"):
        fpa.load([[1]], design="even")
    with pytest.raises(fpa.FpaError, match="must be a list"):
        fpa.load([[1, 1]], outcomes="AB")


def test_options_for_tables_do_not_pass_unnoticed_on_other_files(tmp_path):
    path = tmp_path / "saved.nc"
    fpa.save(fpa.load([[1, 2]]), path)
    with pytest.raises(fpa.FpaError, match="recorded as 'mixture', not 'adaptive'"):
        fpa.load(path, design="adaptive")
    with pytest.warns(fpa.FpaWarning, match="not a table") as caught:
        fpa.load(path, design="mixture", outcomes=["A"])
    assert caught[0].filename == __file__


@pytest.mark.parametrize("questions", [["a", "a"], ["a", "b"]])
def test_a_tokenizer_names_the_branches_known_by_id(questions):
    class Letters:
        def decode(self, token_ids):
            return chr(*token_ids)

    table = pd.DataFrame({"question": questions, "position": 0, "outcome": "A", "token_id": 120})
    data = fpa.load(table, tokenizer=Letters())
    assert (data["b"] if "b" in questions else data)["branch_token"].item() == "x"
