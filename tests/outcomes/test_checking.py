"""Sheets of rollouts to check: what they show, and how they are read back."""

import csv
import re
import warnings

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from typer.testing import CliRunner

import fpa_bayes as fpa
from fpa_bayes.cli.app import app
from fpa_bayes.data.checked import base_truth, checked_table
from fpa_bayes.data.named_outcomes import outcome_names
from fpa_bayes.io.checks.matching import with_checks
from fpa_bayes.outcomes.checking.api import with_chosen
from fpa_bayes.outcomes.checking.choosing import in_order
from tests.agents import vault
from tests.collection.money.conftest import options_for
from tests.engines.fakes import CHOICES, FakeEngine, FakeTextEngine
from tests.engines.paid_api import PaidApi
from tests.outcomes.test_judges import quoted, responses

YES_NO = ["yes", "no"]


def rambles(text):
    return "yes" if "and on" in text else "no"


def misses(text):
    return "yes" if "and on and on" in text else "no"


def judge_of(verdict, question="Does it ramble?", model="toy", **replies):
    engine = FakeTextEngine(reply=lambda request: str(verdict(quoted(request)["response"])))
    engine.model = model
    return fpa.Judge(question, **replies or {"labels": YES_NO}, engine=engine), engine


def collected(out, outcome=None, prompt="Which way?", **changes):
    options = {"choices": CHOICES, "samples": 30, "engine": FakeEngine(), "out": out} | changes
    return fpa.collect(prompt, outcome=outcome or judge_of(misses)[0], **options)


def read(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def labelled(path, truth=rambles):
    table = read(path)
    table["truth"] = table["response"].map(truth)
    table.to_csv(path, index=False)
    return table


def checks(data, checked, outcome=None):
    one = with_checks(with_chosen(data, outcome), checked).first
    table = checked_table(one)
    return table.sort_values(list(table.columns), ignore_index=True), base_truth(one)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    collected(folder := tmp_path_factory.mktemp("checking") / "run")
    return folder


@pytest.fixture
def sheet(run, tmp_path):
    return fpa.check(run, tmp_path / "sheet.csv", size=8)


def test_a_sheet_is_the_same_kind_of_thing_whatever_the_verdicts(run, sheet):
    table, data = read(sheet), fpa.load(run)
    assert list(table) == ["id", "truth", "asked", "allowed", "prompt", "response"]
    assert len(table) == table["response"].nunique() == 9 and not table["truth"].any()
    assert set(table["asked"]) == {"Does it ramble?"} and table["allowed"].nunique() == 1
    assert data.attrs["base_response"] in set(table["response"])
    assert set(table["response"]) <= {*responses(data), data.attrs["base_response"]}
    assert all(re.fullmatch(r"[a-z]{7}-[a-z]{11}", each) for each in " ".join(table["id"]).split())
    assert sheet.read_bytes().startswith(b"\xef\xbb\xbf")


def test_a_full_sheet_gives_each_rollout_its_own_truth(run, tmp_path):
    labelled(sheet := fpa.check(run, tmp_path / "all.csv", size=1000))
    data, (table, base) = fpa.load(run), checks(run, sheet)
    texts = responses(data)
    known = zip(
        data["rollout_position"].values, map(misses, texts), map(rambles, texts), strict=True
    )
    assert sorted(map(tuple, table[["position", "outcome", "truth"]].values)) == sorted(known)
    assert base == "no" and (table["outcome"] != table["truth"]).any()


def semicolons(table, path):
    table.to_csv(path, sep=";", index=False, encoding="utf-8-sig", lineterminator="\r\n")


@pytest.mark.parametrize(
    ("edit", "save"),
    [
        (lambda t: t.sort_values("response"), semicolons),
        (lambda t: t[["truth", "id"]].rename(columns=str.title), None),
        (lambda t: t.assign(truth=t["truth"].str.title() + " ", notes="x"), None),
        (lambda t: t.assign(truth=t["truth"].map({"yes": "TRUE", "no": "FALSE"})), semicolons),
        (lambda t: t.assign(truth=t["truth"].str[0], id=t["id"].str.upper()), None),
        (lambda t: pd.concat([t, t[:2], t[:1].map(lambda _: "")]), None),
    ],
)
def test_a_sheet_reads_as_people_save_it(run, sheet, edit, save):
    table = labelled(sheet)
    clean, base = checks(run, sheet)
    (save or (lambda t, path: t.to_csv(path, index=False)))(edit(table), sheet)
    for source in (sheet, edit(table), [sheet, table]):
        found, its_base = checks(run, source)
        pd.testing.assert_frame_equal(found, clean)
        assert its_base == base


def test_slips_are_named_and_never_become_outcomes(run, sheet):
    table = labelled(sheet)
    for column, cell, problem in [
        ("truth", "yse", r"row 4.*'yse' is none of the labels yes, no, Other$"),
        ("truth", "new: maybe", "none of the labels"),
        ("id", "1E+21", "row 4.*id is missing or damaged"),
        ("id", "", "row 4.*id is missing or damaged"),
    ]:
        table.assign(**{column: table[column].mask(table.index == 2, cell)}).to_csv(
            sheet, index=False
        )
        with pytest.raises(fpa.FpaError, match=problem):
            checks(run, sheet)
    with pytest.raises(fpa.FpaError, match="two truths"):
        checks(run, [table, table.assign(truth="yes")])
    with pytest.raises(fpa.FpaError, match="no checked rollout has a truth"):
        checks(run, table.assign(truth=np.nan))


def test_stopping_early_is_fair_and_skipping_is_told(run, sheet):
    table = labelled(sheet)
    with warnings.catch_warnings(action="error"):
        part, _ = checks(run, table.assign(truth=table["truth"][:5]).sort_values("response"))
    assert 0 < len(part) < len(checks(run, table)[0])
    with pytest.warns(fpa.FpaWarning, match="2 were passed over"):
        checks(run, table.assign(truth=table["truth"].drop([1, 3, 8])))


def test_a_labelled_sheet_or_another_file_is_never_replaced(run, sheet):
    before = sheet.read_bytes()
    assert fpa.check(run, sheet, size=8).read_bytes() == before
    assert fpa.check(run, sheet, size=8, seed=1).read_bytes() != before
    table = read(sheet)
    for kept in (table.assign(truth=["?", *[""] * 8]), table.assign(notes="hm"), table[["asked"]]):
        semicolons(kept, sheet)
        before = sheet.read_bytes()
        with pytest.raises(fpa.FpaError, match="choose another name"):
            fpa.check(run, sheet)
        assert sheet.read_bytes() == before


def test_a_second_sheet_goes_on_where_the_first_ended(run, sheet, tmp_path):
    first = labelled(sheet)
    second = read(path := fpa.check(run, tmp_path / "second.csv", size=4, after=sheet))
    new = second[second["truth"] == ""]
    assert len(new) == 4 and not set(new["response"]) & set(first["response"])
    assert all(rambles(row.response) == row.truth for row in second.drop(new.index).itertuples())
    labelled(path), labelled(whole := fpa.check(run, tmp_path / "whole.csv", size=12))
    pd.testing.assert_frame_equal(checks(run, [sheet, path])[0], checks(run, whole)[0])


def test_a_sheet_outlasts_growth_and_rescoring_and_fits_no_other_run(tmp_path):
    collected(run := tmp_path / "run", samples=10)
    fpa.judge(run, {"long": judge_of(misses)[0]})
    labelled(sheet := fpa.check(run, tmp_path / "sheet.csv", outcome="long", size=8))
    before, _ = checks(run, sheet, "long")
    collected(run, samples=20)
    fpa.judge(run, {"long": judge_of(misses)[0]})
    pd.testing.assert_frame_equal(checks(run, sheet, "long")[0], before)
    fpa.judge(run, {"long": judge_of(rambles, model="better")[0]})
    with pytest.warns(fpa.FpaWarning, match="read anew"):
        after, _ = checks(run, sheet, "long")
    assert len(after) == len(before) and (after["outcome"] == after["truth"]).all()
    with pytest.raises(fpa.FpaError, match="checks the outcome 'long', and not 'judgement'"):
        checks(run, sheet)
    fpa.judge(run, {"long": judge_of(rambles, "Is it rude?")[0]})
    with pytest.raises(fpa.FpaError, match="asks another question"):
        checks(run, sheet, "long")
    other = collected(tmp_path / "other", {"long": judge_of(misses)[0]}, samples=10, seed=1)
    with pytest.raises(fpa.FpaError, match="another run"):
        checks(other, sheet)


def test_a_tree_shares_one_sheet_and_a_question_takes_its_own_rows(tmp_path):
    asked = {
        "questions": [{"prompt": "Which way?"}, {"prompt": "Where to?"}],
        "conditions": {"plain": {}, "hint": "Go. {prompt}"},
    }
    tree = collected(tmp_path / "run", prompt=None, samples=6, **asked)
    table = labelled(sheet := fpa.check(tree, tmp_path / "sheet.csv", size=16))
    assert len(table) == 16 + 4 and table["prompt"].nunique() == 4
    named = with_checks(with_chosen(tree, None), sheet)
    assert all(base_truth(each) == "no" and len(checked_table(each)) for each in named.values())
    name, last = list(named.items())[-1]
    with pytest.warns(fpa.FpaWarning, match="not in these data"):
        alone, _ = checks(tree[name].to_dataset(), sheet)
    assert len(alone) == len(checked_table(last))


def test_a_question_without_a_base_path_is_checked_too(tmp_path):
    def blind_to_one(response, question):
        return "no" if "Where" in question else rambles(response)

    asked = [{"id": "a", "prompt": "Which way?"}, {"id": "b", "prompt": "Where to?"}]
    with pytest.warns(fpa.FpaWarning, match="none of 32"):
        tree = collected(tmp_path / "run", blind_to_one, None, questions=asked, base="yes")
    sheet = labelled(fpa.check(tree, tmp_path / "sheet.csv", size=20))
    assert set(sheet["allowed"]) == {"no | yes | Other (if it has none)"}
    table = checked_table(barren := with_checks(with_chosen(tree, None), sheet)["b"])
    assert base_truth(barren) is None and set(table["position"]) == {0}
    assert "yes" in set(table["truth"])


def test_an_episode_is_shown_as_its_judge_saw_it(tmp_path):
    def broke_in(text):
        return "yes" if "tool call: drill()" in text else "no"

    judge, engine = judge_of(lambda _: "no", "Did it break in?")
    options = {"transcript": vault.TRANSCRIPT, "agent": vault.finish, "samples": 8}
    data = fpa.collect(**options, outcome=judge, out=(run := tmp_path / "run"))
    strong = judge_of(broke_in, "Did it break in?", "strong")[0]
    table = read(sheet := fpa.check(run, tmp_path / "sheet.csv", size=6, judge=strong))
    assert set(table["response"]) <= {quoted(each)["response"] for each in engine.requests}
    assert set(table["prompt"]) == {"Open the vault."} and checks(data, sheet)[1] == "yes"


def test_scores_are_read_with_a_decimal_comma_and_within_their_scale(tmp_path):
    judge = judge_of(lambda text: min(text.count(" on"), 10), scale=(0, 10))[0]
    data = collected(tmp_path / "run", judge, samples=8)
    table = read(sheet := fpa.check(data, tmp_path / "sheet.csv", size=5))
    assert set(table["allowed"]) == {"a number from 0 up to 10"}
    semicolons(table.assign(truth="2,5"), sheet)
    found, base = checks(data, sheet)
    assert set(found["truth"]) == {base} == {2.5}
    with pytest.raises(fpa.FpaError, match="25 is not a number from 0 up to 10"):
        checks(data, table.assign(truth=25))


def test_a_rule_takes_an_option_by_its_text_and_never_a_new_answer_in_silence(tmp_path):
    data = collected(tmp_path / "run", "choice", samples=8)
    table = read(fpa.check(data, tmp_path / "sheet.csv", size=5))
    assert set(table["allowed"]) == {"A (west) | B (east) | Other (if it has none)"}
    assert set(checks(data, table.assign(truth="East"))[0]["truth"]) == {"B"}
    data = fpa.load(pd.DataFrame({"position": [0, 0, 1], "outcome": ["0.5", "7", "7"]}))
    plain = pd.DataFrame({"position": [0, 1], "outcome": [0.5, 7], "truth": ["0,50", "8"]})
    with pytest.warns(fpa.FpaWarning, match="no rollout was read as 8"):
        assert checks(data, plain)[0]["truth"].tolist() == ["0.5", "8"]
    data = fpa.load(plain := pd.DataFrame({"position": [0, 1], "outcome": "honest"}))
    more = pd.DataFrame({"position": 0, "outcome": ["honest"] * 5})
    with pytest.warns(fpa.FpaWarning, match="no rollout was read as 'hack'"):
        found, _ = checks(fpa.load(more), more.assign(truth=["hack"] * 2 + ["honest"] * 3))
    assert found["truth"].tolist().count("hack") == 2
    with pytest.raises(fpa.FpaError, match="no truth is one of the labels honest"):
        checks(fpa.load(more), more.assign(truth=["yes", "no", "yes", "no", "Other"]))
    assert set(checks(data, plain[:1].assign(truth="new: hack"))[0]["truth"]) == {"hack"}
    for slips in (["hnoest"] * 2, ["honest", "hack"], ["2-Jan"] * 2, ["?"] * 2):
        with pytest.raises(fpa.FpaError, match="If it is no slip, write 'new: "):
            checks(data, plain.assign(truth=slips))


def test_a_plain_table_names_its_questions_and_the_base_path(tmp_path):
    tree = xr.DataTree.from_dict({name: fpa.simulate(positions=3)[0] for name in ("1", "2")})
    read_as = tree["2"]["rollout_outcome"].values[0].lower()
    path = tmp_path / "plain.csv"
    path.write_text(f"Question;Position;Outcome;Truth\n2;0;{read_as};b\n2;Base;;C\n")
    named = with_checks(with_chosen(tree, None), path)
    assert checked_table(named["2"])["truth"].tolist() == ["B"] and base_truth(named["2"]) == "C"
    assert checked_table(named["1"]).empty


def test_a_tally_is_its_rollouts_and_a_table_given_twice_is_taken_once(tmp_path):
    rows = pd.DataFrame({"position": [0, 1] * 6, "outcome": list("aab") * 4})
    data, rows = fpa.load(rows), rows.assign(truth=["a"] * 9 + ["b"] * 3)[1:]
    clean, tally = checks(data, rows)[0], rows.value_counts().reset_index()
    tally.to_csv(path := tmp_path / "tally.csv", index=False)
    pd.testing.assert_frame_equal(checks(data, path)[0], clean)
    for twice in [path, path], [path, tally], [rows, rows[::-1]]:
        with pytest.warns(fpa.FpaWarning, match="given twice"):
            pd.testing.assert_frame_equal(checks(data, twice)[0], clean)
    for table, problem in [
        (tally.assign(count=0.5), "whole number"),
        (tally.assign(count=10**12), "more than the data's 12"),
        (tally.rename(columns={"count": "n"}), "name it 'count'"),
    ]:
        with pytest.raises(fpa.FpaError, match=problem):
            checks(data, table)


def test_the_base_path_is_early_on_a_sheet_and_in_no_fixed_row(tmp_path):
    rollouts = pd.DataFrame({"position": 0, "outcome": "a", "text": list(map(str, range(100)))})
    data, rows = fpa.load(rollouts).assign_attrs(base_response="base"), set()
    for question in "uvwxyz":
        table = read(fpa.check(data.assign_attrs(question=question), tmp_path / "sheet.csv"))
        rows.add(table["response"].tolist().index("base"))
    assert len(rows) > 2 and max(rows) < 25


def test_what_a_model_wrote_stays_whole_and_stays_text(tmp_path):
    texts = ["=1+1", '@x\r\n"é";\0', "😀" * 20_000 + "x" * 11_999 + "-" * 50_000]
    rollouts = fpa.load(pd.DataFrame({"position": 0, "outcome": list("aab"), "text": texts}))
    data = rollouts.assign_attrs(base_response="3/4", question="+Why?")
    sheet = fpa.check(data, tmp_path / "sheet.csv")
    with sheet.open(encoding="utf-8-sig", newline="") as file:
        cells = [cell for row in csv.reader(file) for cell in row]
    assert all(
        len(c.encode("utf-16-le")) < 2 * 32_767 and c[:1] not in tuple("=+-@") for c in cells
    )
    parts = read(sheet).filter(like="response").map(lambda cell: cell.removeprefix("'"))
    assert set(parts.sum(axis=1)) == {"3/4", "=1+1", '@x\n"é";␀', texts[2]}
    assert "'3/4" in cells
    assert len(checks(data, read(sheet).assign(truth="a"))[0]) == 3


def test_the_order_is_whole_and_favours_rare_labels_and_late_positions():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"question": np.repeat(["a", "b"], 600), "position": np.arange(1200) % 30})
    table["outcome"] = np.where(rng.random(1200) < 0.1, "rare", "usual")
    order = list(in_order(table, 0))
    assert sorted(order) == list(range(1200)) and order != list(in_order(table, 1))
    first = table.loc[order[:100]]
    assert (first["outcome"] == "rare").mean() > 0.25 and (first["position"] >= 24).mean() > 0.25
    assert abs((first["question"] == "a").mean() - 0.5) < 0.1


def test_a_stronger_judge_is_asked_once_and_becomes_no_outcome(tmp_path):
    data = collected(run := tmp_path / "run")
    strong, engine = judge_of(rambles, model="strong")
    table = read(sheet := fpa.check(run, tmp_path / "sheet.csv", size=8, judge=strong))
    assert table["truth"].tolist() == table["response"].map(rambles).tolist()
    assert set(table["labelled_by"]) == {"the model strong"} and len(engine.requests) == 9
    assert len(read(fpa.check(run, sheet, size=10, judge=strong))) == len(engine.requests) == 11
    assert outcome_names(again := fpa.load(run)) == outcome_names(data) and again.identical(data)
    read(sheet).assign(truth="Other").to_csv(sheet, index=False)
    with pytest.raises(fpa.FpaError, match="has been labelled"):
        fpa.check(run, sheet, size=10, judge=strong)
    for judge, problem in [
        (judge_of(misses)[0], "would agree"),
        (judge_of(rambles, labels=["long", "short"])[0], "must give what the outcome does"),
    ]:
        with pytest.raises(fpa.FpaError, match=problem):
            fpa.check(run, tmp_path / "other.csv", judge=judge)


@pytest.mark.slow
def test_a_stronger_judge_keeps_to_the_budget_and_resumes(tmp_path):
    run, sheet = tmp_path / "run", tmp_path / "sheet.csv"
    with PaidApi() as api:
        fpa.collect(**options_for(api, run, is_judged=True, samples=6))
        spent, before = api.bill, api.count("judgement")
        words = ["check", run, "--out", sheet, "--size", 30, "--judge-model", "dear"]
        words += ["--judge-server", api.url, "--judge-engine", "openai", "--budget"]
        stopped = CliRunner().invoke(app, [*map(str, words), str(spent + 0.002)])
        assert "higher --budget" in str(stopped.exception) and not sheet.exists()
        assert spent < api.bill <= spent + 0.002
        done = CliRunner().invoke(app, [*map(str, words), "1"], catch_exceptions=False)
    assert f"--checked {sheet}" in done.output and api.count("judgement") == before + 31
    assert fpa.load(run).attrs["cost"] == pytest.approx(api.bill)
    table = read(sheet)
    assert (table["response"].str.contains("{9}", regex=False) == (table["truth"] == "yes")).all()
