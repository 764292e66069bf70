import gzip
import json
import os

import pandas as pd
import pytest
import xarray as xr
from tokenizers import Tokenizer
from tokenizers.decoders import Metaspace
from tokenizers.models import WordLevel

import fpa_bayes as fpa
from fpa_bayes.data.building import build_dataset
from fpa_bayes.io.folders import question_files
from fpa_bayes.io.loading import load_each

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
    alone = fpa.load(tmp_path / "a.csv")
    xr.testing.assert_identical(tree["b"].to_dataset(), alone.assign_attrs(question_id="b"))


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


def test_a_question_of_2024_is_one_question_whatever_lies_beside_it(tmp_path):
    for name in ("AQuA/116", "AQuA/7"):
        folder = tmp_path / name
        folder.mkdir(parents=True)
        (folder / "ans_df.csv").write_text(",idx,tok,tok_p,ans\n0,0,It,1.0,A\n1,0,It,1.0,B\n")
        (folder / "idx_df.csv").write_text(",idx,ans,weighted\n0,0,A,0.5\n1,0,B,0.5\n")
        (folder / "args.json").write_text('{"n": 30}')
        (folder / "base_res.pk").write_bytes(b"\x80")
    assert fpa.load(folder)["counts"].values.tolist() == [[[1, 1]]]
    assert list(fpa.load(tmp_path).children) == ["AQuA_116", "AQuA_7"]
    with pytest.raises(fpa.FpaError, match=r"a summary.*ans_df\.csv"):
        fpa.load(folder / "idx_df.csv")


@pytest.mark.parametrize(
    ("row", "question", "choices"),
    [
        ({"question": "How many? ", "options": ["A)2", "B)3"]}, "How many?", '["2", "3"]'),
        ({"question": "Which?", "choices": ["tea", "rum"]}, "Which?", '["tea", "rum"]'),
        ({"inputs": " Q: Heads?"}, "Q: Heads?", None),
        (
            {f"InputSentence{n}": f"S{n}." for n in range(1, 5)}
            | {"RandomFifthSentenceQuiz1": "Joy.", "RandomFifthSentenceQuiz2": "Woe."},
            "S1. S2. S3. S4.\n1. Joy.\n2. Woe.",
            None,
        ),
    ],
)
def test_a_question_of_2024_is_read_from_beside_its_table(tmp_path, row, question, choices):
    (tmp_path / "ans_df.csv").write_text(",idx,tok,tok_p,ans\n0,0,It,1.0,A\n1,0,It,1.0,B\n")
    (tmp_path / "args.json").write_text(json.dumps({"row": row}), encoding="utf-8-sig")
    for source in (tmp_path, tmp_path / "ans_df.csv"):
        attrs = fpa.load(source).attrs
        assert (attrs["question"], attrs.get("choices")) == (question, choices)
    (tmp_path / "args.json").write_text("{")
    with pytest.warns(fpa.FpaWarning, match=r"args\.json.*damaged"):
        assert fpa.load(tmp_path)["counts"].sum() == 2


def test_a_file_of_no_known_format_is_not_skipped_in_silence(tmp_path):
    for name in ("a.csv", "row097.gz", "README.md", "LICENSE"):
        (tmp_path / name).write_bytes(TABLE)
    with pytest.warns(fpa.FpaWarning, match=r"skipped row097\.gz; the name must end in"):
        assert list(fpa.load(tmp_path).children) == ["a"]


def test_names_that_are_not_utf8(tmp_path):
    odd = [tmp_path / os.fsdecode(name) for name in (b"\xe9.csv", b"\xe8.nc", b"\xe7.parquet")]
    odd[0].write_bytes(TABLE)
    fpa.save(fpa.load(odd[0]), tmp_path / "saved.nc")
    (tmp_path / "saved.nc").rename(odd[1])
    odd[2].write_bytes(pd.read_csv(odd[0]).to_parquet())
    (tmp_path / os.fsdecode(b"\xff.json")).write_text("{")
    named = load_each(tmp_path)
    assert [int(data["counts"].sum()) for data in named.values()] == [2, 2, 2]
    assert list(named.left_out) == ["\\udcff.json"]
    assert "".join([*named, *map(str, named.left_out.values())]).isprintable()


def alternatives_by_id(base, others, model="m"):
    branches = [{"position": 0, "prob": 0.5, "token": "", "token_id": 0, "is_base": True}]
    branches += [
        {"position": 0, "prob": 0.2 / i, "token": f"#{i}", "token_id": i, "is_base": False}
        for i in others
    ]
    return build_dataset(
        pd.DataFrame(branches),
        pd.DataFrame({"branch": [0], "outcome": ["A"]}),
        design="adaptive",
        base_tokens=list(base.values()),
        base_token_ids=list(base),
        model=model,
    )


def test_base_paths_name_the_alternatives_of_their_own_model(tmp_path):
    fpa.save(alternatives_by_id({1: " one"}, [1, 2, 3, 4]), tmp_path / "a.nc")
    fpa.save(alternatives_by_id({2: " two", 4: "\ufffd"}, []), tmp_path / "b.nc")
    fpa.save(alternatives_by_id({3: " drei"}, [], model="other"), tmp_path / "c.nc")
    tokens = fpa.load(tmp_path)["a"]["branch_token"].values[0, 1:]
    assert tokens.tolist() == [" one", " two", "#3", "#4"]


@pytest.mark.slow
def test_a_tokenizer_from_a_folder_or_the_cache(tmp_path, monkeypatch):
    tokenizer = Tokenizer(WordLevel({"?": 0, "▁one": 1, "▁two": 2}, "?"))
    tokenizer.decoder = Metaspace()
    snapshot = tmp_path / "models--lab--small/snapshots/0"
    snapshot.mkdir(parents=True)
    tokenizer.save(str(snapshot / "tokenizer.json"))
    fpa.save(alternatives_by_id({1: " one"}, [2], "lab/small"), path := tmp_path / "a.nc")
    assert fpa.load(path)["branch_token"][0, 1] == "#2"
    assert fpa.load(path, tokenizer=snapshot)["branch_token"][0, 1] == " two"
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    assert fpa.load(path)["branch_token"][0, 1] == " two"

    fpa.save(alternatives_by_id({1: " eins"}, [2], "lab/small"), path := tmp_path / "b.nc")
    assert fpa.load(path)["branch_token"][0, 1] == "#2"
    with pytest.raises(fpa.FpaError, match="use the model's own"):
        fpa.load(path, tokenizer=snapshot)
