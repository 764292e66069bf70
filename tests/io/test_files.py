import csv

import pandas as pd
import pytest

from fpa_bayes.io.files import atomic_path, write_csv


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "result.txt"
    path.write_text("old")
    with pytest.raises(OSError, match="disk full"), atomic_path(path) as scratch:
        scratch.write_text("half")
        raise OSError("disk full")
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


def test_no_cell_becomes_a_formula(tmp_path):
    texts = ["=1+1", " @SUM(A1)", "+cmd", "-2+3", "\t=x", "-2.5", "a=b", "two\rlines"]
    write_csv(pd.DataFrame({"=name": texts, "number": -1.5}), tmp_path / "table.csv")
    with (tmp_path / "table.csv").open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["'=name", "number"]
    assert [text for text, _ in rows] == [*("'" + text for text in texts[:5]), *texts[5:]]
    assert {number for _, number in rows} == {"-1.5"}
