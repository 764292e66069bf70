"""Every figure that is shown equals the one that plain NumPy gets from the stored draws."""

import base64
import html
import json
import re
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import fpa_bayes as fpa
from fpa_bayes.cli.printout import print_results
from fpa_bayes.data.building import build_dataset, build_tree
from fpa_bayes.data.named_outcomes import OutcomeInfo, with_outcome
from tests.analysis.groups.support import judged
from tests.analysis.support import trace

pytestmark = pytest.mark.filterwarnings("ignore::fpa_bayes.FpaWarning")

LENGTH, CLOSE = 16, {"atol": 2e-4, "rtol": 1e-4}


@pytest.fixture(autouse=True)
def without_pictures(monkeypatch):
    monkeypatch.setattr("fpa_bayes.reporting.page.diagnostic_pictures", lambda analysis: [])
    monkeypatch.setattr("fpa_bayes.reporting.folder.overview", lambda analysis: None)
    monkeypatch.setattr("fpa_bayes.reporting.folder.png", lambda figure: b"")
    monkeypatch.setattr("fpa_bayes.reporting.summary._figure", lambda summary: None)


def question(is_number, is_text, seed, jump=0.5, loser="B", **attrs):
    """The chance of A jumps once, from `loser`. A number also drifts along certain tokens."""
    rng = np.random.default_rng(seed)
    at, texts = rng.integers(3, LENGTH - 3), [f"Word {k} is here. " for k in range(LENGTH)]
    chance = np.where(np.arange(LENGTH + 1) > at, 0.35 + jump, 0.35)
    if is_text:
        starts = np.cumsum([0, *map(len, texts[:-1])])
        branches = pd.DataFrame({"position": starts, "is_base": True, "chance": chance[:-1]})
        attrs |= {"position_unit": "character", "base_response": "".join(texts)}
    else:
        tokens = [f" w{k}" for k in range(LENGTH)]
        base = {"position": range(LENGTH), "token": tokens, "prob": 1.0, "chance": chance[1:]}
        branches = pd.DataFrame(base).assign(is_base=True)
        branches.loc[at, "prob"] = 0.4
        branches.loc[LENGTH] = [at, " else", 0.6, (0.35 - 0.4 * chance[-1]) / 0.6, False]
        attrs |= {"base_tokens": tokens}
    branch = branches.index.repeat(40)
    is_a = rng.random(len(branch)) < branches.pop("chance").to_numpy()[branch]
    rollouts = pd.DataFrame({"branch": branch, "outcome": np.where(is_a, "A", loser)})
    data = build_dataset(branches, rollouts, design="mixture" if is_text else "per-branch", **attrs)
    if not is_number:
        return data.assign_attrs(base_answer="A")
    row = np.searchsorted(data["position"], data["rollout_position"])
    value = 20 * (data["rollout_outcome"].values == "A") + rng.normal(-0.4 * row)
    return with_outcome(data, "score", value, OutcomeInfo(kind="number"), instead=True)


class Truth:
    """What the draws of a folder's fit say."""

    def __init__(self, folder, level):
        fit = fpa.load_fit(folder / "fit.nc")
        self.is_number = "outcome_mean" in fit["posterior"]
        draws = fit["posterior"]["outcome_mean" if self.is_number else "outcome_prob"]
        self.positions = draws["position"].to_numpy()
        self.draws = draws.to_numpy().reshape(-1, len(self.positions), 2 - self.is_number)
        self.mean, self.tails = self.draws.mean(0), [(1 - level) / 2, (1 + level) / 2]
        self.steps = np.abs(np.diff(self.draws, axis=1)).sum(-1) / (2 - self.is_number)

    def figures(self, draws):
        return np.array([draws.mean(0), *np.quantile(draws, self.tails, axis=0)])

    def rows(self, fork):
        return np.searchsorted(self.positions, [fork["span_start"], fork["span_end"] + 1])


def assert_rounded(shown, value):
    digits = len(shown.partition(".")[2])
    assert abs(float(shown.replace("−", "-").replace(",", "")) - value) <= 0.501 * 10**-digits


def text_of(page):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page.read_text("utf-8"))).split())


def assert_percent(shown, chance):
    assert_rounded({"<1": "0", ">99": "100"}.get(shown, shown), 100 * chance)


def check_stretches(folder, truth, min_size):
    """In importance.csv, the finding, the page's table and what it says of a selected sentence."""
    table, page = (
        pd.read_csv(folder / "importance.csv"),
        (folder / "report.html").read_text("utf-8"),
    )
    words, curve = text_of(folder / "report.html"), truth.draws[..., 0]
    own = fpa.load_fit(folder / "fit.nc")["constant_data"].attrs.get("base_answer")
    values = np.c_[curve, np.full(len(curve), np.nan if own is None else own == "A")]
    assert len(table) == len(truth.positions), "each position is taken for a sentence"
    selected = json.loads(re.search(r'id="payload"[^>]*>(.*?)</script>', page, re.S)[1])[
        "sentences"
    ]
    listing = re.search(r'<table id="sentences".*?</table>', page, re.S)[0]
    rows = [
        [html.unescape(re.sub("<[^>]*>", "", cell)).strip() for cell in row.split("</td>")]
        for row in re.findall("<tr>(.*?)</tr>", listing, re.S)[1:]
    ]
    figures, sizes = r"([+−\d.,]+) \(([+−\d.,]+) to ([+−\d.,]+\d)", []

    def check(said, first, last):
        effect = values[:, last] - values[:, first - 1]
        for shown, value in zip(said, truth.figures(effect), strict=True):
            assert_rounded(shown, value)
        return effect

    ranges = []
    for name, _, cell, chance, *_ in rows:
        first, *last = map(int, re.findall(r"\d+", name))
        ranges.append((first, *(last or [first])))
        effect = check(re.match(figures, cell).groups(), *ranges[-1])
        assert_percent(chance[:-1], (np.sign(effect.mean()) * effect > min_size).mean())
        assert name.endswith("together") == bool(last)
    for rank, members in table.groupby("stretch"):
        first, last = ranges[int(rank) - 1]
        effect = values[:, last] - values[:, first - 1]
        assert members["sentence"].tolist() == list(range(first, last + 1))
        assert (np.sign(effect.mean()) * effect > min_size).mean() >= 0.9
        stored = members[[f"stretch_{k}" for k in ("first", "last", "effect", "low", "high")]]
        expected = [[first, last, *truth.figures(effect)]] * len(members)
        np.testing.assert_allclose(stored, expected, **CLOSE)
        check(re.findall(figures, selected[last - 1]["told"])[-1], first, last)
        sizes.append(abs(effect.mean()))
    assert sizes == sorted(sizes, reverse=True)

    named = re.findall(figures + r"[^)]*\) at (sentence|position)s? (\d+)(?: to (\d+))?", words)
    assert len(named) == (len(sizes) if len(sizes) <= 4 else 3)
    for (*said, part, first, last), expected in zip(named, ranges, strict=False):
        assert tuple(int(k or first) + (part == "position") for k in (first, last)) == expected
        check(said, *expected)
    is_open = table["stretch"].isna() & table["measured"]
    outside = abs(np.diff(values))[:, is_open]
    chances = re.findall(r"The chance that (?:another|some) .*? is ([<>]?\d+)%", words)
    leasts = ([sizes[-1], min_size] if sizes else [min_size]) * bool(outside.size)
    for shown, least in zip(chances, leasts, strict=True):
        assert_percent(shown, (outside > least).any(1).mean())
    for part, number, shown in re.findall(r"the likeliest is (\w+) (\d+), at (\S+)%", words):
        each = (outside > leasts[0]).mean(0)
        assert_percent(shown, each.max())
        assert int(number) + (part == "position") == table["sentence"][is_open].iloc[each.argmax()]
    for fork in pd.read_csv(folder / "forks.csv").to_dict("records"):
        assert table["stretch"][slice(*truth.rows(fork))].nunique(dropna=False) == 1


def check_question(folder, level, min_size):
    """Returns its true forks."""
    truth, curve = Truth(folder, level), pd.read_csv(folder / "curve.csv")
    expected = truth.figures(truth.draws).reshape(3, -1).T
    np.testing.assert_allclose(curve[["mean", "low", "high"]], expected, **CLOSE)
    chance = curve.drop_duplicates("position")["fork_probability"].to_numpy()[:-1]
    is_large = truth.steps > min_size
    # A step far from any token that could cause it is no jump, whatever the model drew.
    assert ((abs(chance - is_large.mean(0)) < 1e-4) | (chance == 0)).all()
    assert is_large.mean(0)[chance == 0].max(initial=0) < 0.5

    page = (folder / "report.html").read_text("utf-8")
    panel = json.loads(re.search(r'id="payload"[^>]*>(.*?)</script>', page, re.S)[1])["models"][0]
    unit, zero, packed = panel["mean"]
    shown = unit * (np.frombuffer(base64.b64decode(packed), "<u2").astype(int) - zero)
    np.testing.assert_allclose(shown, truth.mean.ravel(), atol=1e-4 * np.ptp(truth.mean), rtol=0)

    for row in pd.read_csv(folder / "importance.csv").iloc[:-1].to_dict("records"):
        start, end = np.searchsorted(truth.positions, [row["position"], row["end"]])
        effect = truth.draws[:, end, 0] - truth.draws[:, start, 0]
        np.testing.assert_allclose(
            [row[name] for name in ("effect", "low", "high", "before", "after", "probability")],
            [
                *truth.figures(effect),
                *truth.mean[[start, end], 0],
                (np.sign(effect.mean()) * effect > min_size).mean(),
            ],
            **CLOSE,
        )

    check_stretches(folder, truth, min_size)
    forks, words = pd.read_csv(folder / "forks.csv"), text_of(folder / "report.html")
    covered = np.zeros(len(chance), bool)
    for fork in forks.to_dict("records"):
        start, end = truth.rows(fork)
        size, covered[start:end] = truth.steps[:, start:end].max(1), True
        np.testing.assert_allclose(
            [fork[name] for name in ("size", "size_low", "size_high", "probability", "change")],
            [
                *truth.figures(size),
                (size > min_size).mean(),
                (truth.mean[end] - truth.mean[start]).max(),
            ],
            **CLOSE,
        )
    assert covered[chance >= 0.9].all()
    forks = forks[forks["kind"].isin(["answer", "value"])]
    assert ("No fork was found" in words) == forks.empty
    for fork in forks.head(1).to_dict("records"):
        ends = re.search(
            r"(?:There|Over \S+ \S+) the curve.*? from ([−\d.,]+)%? to ([−\d.,]+\d)", words
        ).groups()
        for said, row in zip(ends, truth.rows(fork), strict=True):
            assert_rounded(said, truth.mean[row, 0] * (1 if truth.is_number else 100))
        assert_rounded(re.search(r"jump is ([\d.]+\d)", words)[1], fork["size"])
    return forks


cases = {
    "is_number": st.booleans(),
    "is_text": st.booleans(),
    "seed": st.integers(0, 999),
    "level": st.sampled_from([0.8, 0.9]),
    "share": st.sampled_from([0.1, 0.25, 0.6]),
}


def analysed(data, folder, is_number, level, share, **options):
    min_size = share * (20 if is_number else 1)
    fpa.analyse(data, folder, level=level, min_size=min_size, draws=50, jobs=1, **options)
    return min_size


@settings(max_examples=12)
@given(**cases, model=st.sampled_from(["branching", "pooled"]))
@example(is_number=True, is_text=False, seed=0, level=0.9, share=0.1, model="branching")
def test_one_question(is_number, is_text, seed, level, share, model):
    with tempfile.TemporaryDirectory() as scratch:
        data, options = question(is_number, is_text, seed), {} if is_number else {"model": model}
        min_size = analysed(data, scratch, is_number, level, share, **options)
        forks = check_question(Path(scratch), level, min_size)
        assert len(forks) == (share < 0.5) or share == 0.25
        assert len(fpa.forks(fpa.load_fit(Path(scratch) / "fit.nc"))) == len(forks)


@pytest.mark.parametrize("seed", range(3))
def test_sentences_that_cannot_be_told_apart(tmp_path, capsys, seed):
    data = trace(np.repeat([0.9, 0.65, 0.4, 0.15, 0.7], [6, 1, 1, 8, 6]), 15, seed)
    results = fpa.analyse(data.assign_attrs(settings='{"top": 3}'), tmp_path, draws=100)
    check_stretches(tmp_path, Truth(tmp_path, 0.9), 0.1)
    print_results(results)
    printed, words = " ".join(capsys.readouterr().out.split()), text_of(tmp_path / "report.html")
    finding = re.search(r"The chance of “right” changes by .*? could not be measured", words)[0]
    assert "together" in finding and finding in printed
    cell = r"[+−][\d.]+ \([+−][\d.]+ to [+−][\d.]+\) [<>]?\d+%"
    assert re.findall(cell, printed) == re.findall(cell, words)[:3]


@settings(max_examples=3)
@given(**cases)
@example(is_number=False, is_text=True, seed=0, level=0.9, share=0.1)
@example(is_number=True, is_text=False, seed=0, level=0.9, share=0.6)
def test_many_questions(is_number, is_text, seed, level, share):
    # The last one jumps only in how often there is no answer.
    kinds = {"z": {}, "flat": {"jump": 0}, "a": {}, "unread": {"loser": "Other"}}
    named = {
        name: question(is_number, is_text, seed + k, **each)
        for k, (name, each) in enumerate(kinds.items())
    }
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        earlier = {"gone": named["a"], "too": named["z"]}
        analysed(build_tree(earlier), folder, is_number, level, 0.1)
        min_size = analysed(build_tree(named), folder, is_number, level, share, seed=seed)
        forks = {q: check_question(folder / "questions" / q, level, min_size) for q in named}
        truths = [Truth(folder / "questions" / name, level) for name in named]
        forking, index = sum(map(bool, map(len, forks.values()))), text_of(folder / "index.html")
        assert f"Found a fork in {forking} of 4 questions" in index
        assert is_number or forks["unread"].empty
        tokens = pd.read_csv(folder / "tokens.csv")
        assert tokens.groupby("question")["in_fork"].any().sum() == forking

        table = pd.read_csv(folder / "summary.csv")
        means = table.set_index("measure")["mean"]
        assert means["has_fork"] == forking / 4
        largest = [each.steps.max(1).mean() for each in truths]
        if not is_number:
            largest[-1] = 0
        assert means["largest_step"] == pytest.approx(np.mean(largest), abs=2e-4)
        ends = pd.read_csv(folder / "mean_curve.csv").iloc[[0, -1]]
        assert ends["questions"].tolist() == [4, 4]
        expected = np.mean([each.mean[[0, -1], 0] for each in truths], 0)
        np.testing.assert_allclose(ends["mean"], expected, **CLOSE)

        fpa.report_summary(folder, folder / "again")
        for name in ("summary.csv", "mean_curve.csv"):
            assert (folder / "again" / name).read_text() == (folder / name).read_text()

        # As `cp results/*` leaves it, and with fits that lack their settings, as format 2 does.
        (folder / ".fpa-results.json").unlink()
        for file in folder.glob("questions/*/fit.nc"):
            fit = fpa.load_fit(file)
            del fit.attrs["min_size"], fit.attrs["min_probability"]
            fpa.save_fit(fit, file)
        again = fpa.summary(folder).set_index("measure").loc["has_fork"]
        assert again[["mean", "questions"]].tolist() == [forking / 4, 4]


@settings(max_examples=8)
@given(is_number=st.booleans(), is_text=st.booleans(), seed=st.integers(0, 999))
def test_a_contrast(is_number, is_text, seed):
    fits = [fpa.fit(question(is_number, is_text, seed, jump), draws=100) for jump in (0, 0.5)]
    table = fpa.contrast(*fits)
    said, name = table.attrs["summary"], "outcome_mean" if is_number else "outcome_prob"
    a, b = (fit["posterior"][name].mean(["chain", "draw"]).to_numpy() for fit in fits)
    np.testing.assert_allclose(table["difference"], (b - a).ravel(), **CLOSE)
    assert f"part at {'character' if is_text else 'token'} {table.attrs['parts_at']} " in said
    at = int(by[1]) if (by := re.search(r"By \w+ (\d+),", said)) else table.attrs["parts_at"]
    figures = re.search(r"is ([\d.]+) higher \(([−\d.]+) to ([\d.]+)\)", said).groups()
    row = table[table["position"] == at].iloc[0]
    for shown, column in zip(figures, ("difference", "low", "high"), strict=True):
        assert_rounded(shown, row[column])


@pytest.mark.slow
def test_a_claim(run_fpa, monkeypatch):
    monkeypatch.setattr("fpa_bayes.reporting.contrast.png", lambda figure: b"")
    monkeypatch.setattr("fpa_bayes.reporting.contrast.data_uri", lambda figure: "")
    hits = {"plain": [1, 3, 2], "hint": [6, 5, 9]}
    named = {
        f"q{q}@{name}": judged([start / 10] * (2 + q) + [1] * (6 - q), condition=name)
        for name, own in hits.items()
        for q, start in enumerate(own)
    }
    fpa.save(build_tree(named), "run.nc")
    said = run_fpa("fit", "run.nc", "--jobs", 1, "--draws", 25).out
    claim = fpa.claim(fpa.fit(build_tree(named), draws=25))
    assert " ".join(said.split()).startswith(str(claim))
    assert text_of(Path("results/index.html")).count(str(claim)) == 1
    assert " ".join(run_fpa("summary", "results").out.split()).startswith(str(claim))
    assert " ".join(run_fpa("contrast", "results").out.split()).startswith(str(claim))
    assert claim.along in text_of(Path("contrast/contrast.html"))

    figures = ["mean", "low", "high", "questions"]
    expected = claim.table[figures].to_numpy(float)
    np.testing.assert_allclose(expected[:3, 0], [0.2, 2 / 3, 2 / 3 - 0.2])
    np.testing.assert_allclose(fpa.summary("results", outcome="yes")[figures][:6], expected)
    for file in ("results/claim.csv", "results/summary.csv", "summary/summary.csv"):
        np.testing.assert_allclose(pd.read_csv(file)[figures][:6], expected, **CLOSE)
    starts = pd.read_csv("results/mean_curve.csv").query("outcome == 'yes' and progress == 0")
    np.testing.assert_allclose(starts[figures], expected[:2], **CLOSE)
    for file in ("results/difference.csv", "contrast/contrast.csv"):
        start = pd.read_csv(file).rename(columns={"difference": "mean"})[figures].iloc[0]
        np.testing.assert_allclose(start, expected[2], **CLOSE)
    shown = re.search(r"is (\d+) points higher .*? interval (\d+) to (\d+)", str(claim)).groups()
    shown += re.search(r"commit to it (\d+)% \((\d+)% to (\d+)%", str(claim)).groups()
    for each, value in zip(shown, expected[[2, 3], :3].ravel(), strict=True):
        assert_rounded(each, 100 * value)


@pytest.mark.slow
def test_the_claim_of_one_question_is_its_curve(run_fpa):
    fpa.save(judged([0.3] * 3 + [1] * 5), "one.nc")
    assert "'no', 'yes'" in run_fpa("fit", "one.nc", "--claim", "cheats").err
    assert not Path("results").exists()
    said = " ".join(run_fpa("fit", "one.nc", "--claim", "no", "--draws", 50).out.split())
    shown = re.match(r"The rate of “no” is (\d+)% \(90% interval (\d+)% to (\d+)%", said).groups()
    start = pd.read_csv("results/curve.csv").query("outcome == 'no'").iloc[0]
    for each, column in zip(shown, ("mean", "low", "high"), strict=True):
        assert_rounded(each, 100 * start[column])
    assert said.startswith(str(fpa.claim("results")))


def test_a_number_far_from_zero_keeps_its_digits(tmp_path):
    position = np.repeat(np.arange(8), 10)
    outcome = np.random.default_rng(0).normal(np.where(position < 4, 1000.004, 1000.001), 0.001)
    data = fpa.load(pd.DataFrame({"position": position, "outcome": outcome}), numeric=True)
    fpa.analyse(data, tmp_path, draws=50, min_size=0.001)
    assert len(check_question(tmp_path, 0.9, 0.001)) == 1
    written = pd.read_csv(tmp_path / "curve.csv")["mean"]
    np.testing.assert_allclose(written, Truth(tmp_path, 0.9).mean[:, 0], atol=1e-7, rtol=0)
