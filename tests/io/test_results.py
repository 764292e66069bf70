import json
import shutil

import pytest

import fpa_bayes as fpa
from fpa_bayes.io.results import RECORD, writing_results


def write(folder, files, about=("q",), command="fit"):
    with writing_results(folder, command, files) as draft:
        draft.about["."] = list(about)
        for name, text in files.items():
            (draft.root / name).parent.mkdir(parents=True, exist_ok=True)
            (draft.root / name).write_text(text)


def contents(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and path.name != RECORD)
    return {path.relative_to(folder).as_posix(): path.read_text("latin-1") for path in paths}


def test_a_rerun_replaces_its_own_files_and_removes_stale_ones(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    write(tmp_path, {"a.csv": "1", "plots/old.png": "1"})
    write(tmp_path, {"a.csv": "2"}, about=("q", "another"))
    assert contents(tmp_path) == {"a.csv": "2", "notes.txt": "mine"}
    assert not (tmp_path / "plots").exists()


def test_an_edited_file_is_neither_replaced_nor_removed(tmp_path):
    write(tmp_path, {"a.csv": "1", "b.csv": "1"})
    (tmp_path / "b.csv").write_text("edited")
    with pytest.raises(fpa.FpaError, match=r"b\.csv has been changed"):
        write(tmp_path, {"a.csv": "2", "b.csv": "2"})
    assert contents(tmp_path) == {"a.csv": "1", "b.csv": "edited"}
    write(tmp_path, {"a.csv": "3"})
    assert contents(tmp_path) == {"a.csv": "3", "b.csv": "edited"}


def test_a_file_edited_during_the_run_is_kept(tmp_path):
    write(tmp_path, {"a.csv": "1"})
    with pytest.warns(fpa.FpaWarning), writing_results(tmp_path, "fit", ["a.csv"]) as draft:
        (draft.root / "a.csv").write_text("2")
        (tmp_path / "a.csv").write_text("edited")
    assert contents(tmp_path) == {"a.csv": "2", "earlier-1/a.csv": "edited"}


def test_other_questions_and_commands_keep_their_results(tmp_path):
    write(tmp_path, {"x/a.csv": "x"}, about=["x"])
    write(tmp_path, {"study.csv": "s"}, command="study")
    write(tmp_path, {"a.csv": "q", "b.csv": "q"})
    with pytest.warns(fpa.FpaWarning, match="earlier-1"):
        write(tmp_path, {"a.csv": "y"}, about=["y"])
    moved = {"earlier-1/a.csv": "q", "earlier-1/b.csv": "q"}
    assert contents(tmp_path) == {"x/a.csv": "x", "study.csv": "s", "a.csv": "y"} | moved


def test_an_index_that_moves_keeps_the_pages_that_it_links_to(tmp_path):
    index = '<a href="q/a.html"></a><a href="q/b.html"></a><a href="../private.html"></a>'
    (tmp_path / "private.html").write_text("not a result")
    write(out := tmp_path / "out", {"index.html": index}, about="ab")
    write(out, {"q/a.html": "a"}, about="a")
    write(out, {"q/b.html": "old b"}, about="b")
    with pytest.warns(fpa.FpaWarning, match="earlier-1"):
        write(out, {"index.html": "new", "q/b.html": "new b"}, about="b")
    assert contents(out / "earlier-1") == {
        "index.html": index,
        "q/a.html": "a",
        "q/b.html": "old b",
    }
    assert contents(out / "q") == {"a.html": "a", "b.html": "new b"}
    assert not (out / "private.html").exists()


def test_results_of_the_first_release_move_aside(tmp_path, root):
    shutil.copy(root / "tests/stored/fit-v1.nc", tmp_path / "fit.nc")
    (tmp_path / "curve.csv").write_text("position,token,outcome,mean,low,high,raw\nedited")
    before = contents(tmp_path)
    with pytest.warns(fpa.FpaWarning, match="earlier-1"):
        write(tmp_path, dict.fromkeys(before, "new"))
    assert contents(tmp_path / "earlier-1") == before
    assert (tmp_path / "fit.nc").read_text() == "new"


def test_the_users_own_file_is_refused_and_a_failure_leaves_nothing(tmp_path, root):
    shutil.copy(root / "tests/stored/rollouts-v1.nc", tmp_path / "fit.nc")
    with pytest.raises(fpa.FpaError, match="not an earlier result"):
        write(tmp_path, {"fit.nc": "new"})
    with pytest.raises(fpa.FpaError, match="is a file"):
        write(tmp_path / "fit.nc" / "out", {})
    with pytest.raises(KeyError), writing_results(tmp_path / "new" / "out", "fit") as draft:
        (draft.root / "a.csv").write_text("half")
        raise KeyError
    assert [path.name for path in tmp_path.iterdir()] == ["fit.nc"]


def test_a_record_cannot_reach_outside_its_folder(tmp_path):
    write(tmp_path / "out", {"a.csv": "1"})
    record = json.loads((tmp_path / "out" / RECORD).read_text())
    record["files"]["../a.csv"] = record["files"]["a.csv"]
    (tmp_path / "out" / RECORD).write_text(json.dumps(record))
    (tmp_path / "a.csv").write_text("1")
    write(tmp_path / "out", {"b.csv": "2"})
    assert contents(tmp_path) == {"a.csv": "1", "out/b.csv": "2"}
