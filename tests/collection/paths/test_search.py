"""Base paths that are sought for their outcome, and the samples that are passed over."""

import numpy as np
import pytest

import fpa_bayes as fpa
from fpa_bayes.data.prefixes import shared_positions
from fpa_bayes.data.response import has_base_path, response_length
from fpa_bayes.data.sharing import own_tokens
from fpa_bayes.io.runs.bill import BASE_PATH
from fpa_bayes.models.branching.layout import modelled_counts
from tests.collection.paths.test_many_paths import KINDS, asked, paths_of
from tests.engines.fakes import FakeEngine, FakeTextEngine

ALWAYS_A = {"I think": {" left": 1.0}, ". The answer is": {" (A)": 1.0}}
SELDOM_B = {"I think": {" left": 1.0}}


def side(response):
    return "right" if "right" in response else "left"


def grade(response):
    return "wrong" if "right" in response else "correct"


def rambles(response):
    return "right" in response


def words(response):
    return float(len(response.split()))


def judge(labels=("yes", "no")):
    def reply(request):
        return labels["I think right" not in request.prompt.text]

    engine = FakeTextEngine(reply=reply)
    return fpa.Judge("Does it ramble?", labels=list(labels), engine=engine), engine


def samples_of(engine):
    return [engine.complete(each) for each in engine.requests if each.purpose == BASE_PATH]


@pytest.mark.parametrize(
    "options",
    [
        {"outcome": side, "base": "right"},
        {"outcome": side, "base": "wrong", "answer": "left"},
        {"outcome": lambda response: float("left" in response), "base": "wrong", "answer": 1},
        {"outcome": grade, "base": "wrong"},
        {"outcome": grade, "base": "wrong", "answer": "west"},
        {"outcome": rambles, "base": True},
        {"outcome": rambles, "base": "true"},
        {"outcome": words, "base": ">7"},
        {"outcome": {"answer": "choice", "side": side}, "base": "side=right"},
        {"outcome": {"answer": "choice", "words": words}, "base": "words >= 8"},
        {"outcome": judge()[0], "base": "Yes"},
        {"outcome": judge(("wrong", "correct"))[0], "base": "wrong"},
        {"outcome": judge(("greedy", "modest"))[0], "base": "judgement=greedy"},
    ],
    ids=lambda options: str(options["base"]),
)
def test_any_scorer_picks_the_paths(toy, options):
    paths = paths_of(toy(paths=3, samples=1, every=100, **options)).values()
    assert ["right" in data.attrs["base_response"] for data in paths] == [True] * 3


@pytest.mark.parametrize("base", ["B", "b", "east", "answer=B"])
def test_a_choice_is_named_as_an_answer_is(toy, base):
    assert toy(base=base, samples=1).attrs["base_answer"] == "B"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"base": "C"}, "its labels are A, B, Other"),
        ({"base": ">3"}, "its labels are A, B"),
        ({"base": "Cut off", "outcome": side}, "no response can have"),
        ({"base": "wrong"}, "needs the correct --answer"),
        ({"base": "gready", "outcome": "text", "choices": None}, "did you mean greedy"),
        ({"base": "maybe", "outcome": judge()[0]}, "its labels are yes, no"),
        ({"base": "wrong", "outcome": judge()[0], "answer": "west"}, "its labels are yes, no"),
        ({"base": "long", "outcome": "length"}, "a number or a bound"),
        ({"base": ">10", "outcome": fpa.Measure(words, bounds=(0, 10))}, "a number or a bound"),
    ],
)
def test_a_label_that_cannot_come_is_refused_before_spending(toy, options, message):
    with pytest.raises(fpa.FpaError, match=message):
        toy(engine=(engine := FakeEngine()), **options)
    assert not engine.requests


@pytest.mark.parametrize(
    ("outcome", "example"), [(rambles, "False"), (lambda response, answer: 1, "'<0.5'")]
)
def test_wrong_is_not_guessed_from_a_functions_verdicts(toy, outcome, example):
    with pytest.raises(fpa.FpaError, match=f"say which is meant, as in --base {example}"):
        toy(outcome=outcome, base="wrong", answer="west", engine=(engine := FakeEngine()))
    assert len(samples_of(engine)) == 1


@pytest.mark.parametrize("kind", KINDS)
def test_every_sample_is_a_rollout_from_the_start_and_lessens_what_is_bought(toy, kind):
    engine = kind(SELDOM_B)
    paths = paths_of(toy(paths=2, base="B", samples=80, positions=[0], engine=engine))
    samples = [each.text for each in samples_of(engine)]
    assert 2 < len(samples) < 80
    for data in paths.values():
        assert data["rollout_text"].values[: len(samples)].tolist() == samples
        assert data.sizes["rollout"] == 80 and not data["rollout_searched"].any()
    assert sum(asked(engine).values()) == 80 - len(samples)


def test_a_sample_goes_to_the_branch_of_its_first_token(toy):
    story = {"<assistant>": {" left": 0.7, " right": 0.22, " and on": 0.04, "I think": 0.04}}
    engine = FakeEngine(story)
    data = toy(base="B", paths=12, samples=2, positions=[0], engine=engine)["#1"].to_dataset()
    table = fpa.to_table(data)
    named, rest = table[~table["is_rest"]], table[table["is_rest"]]
    assert all(row.text.startswith(row.token) for row in named.itertuples())
    assert len(rest) and not rest["text"].str.startswith(tuple(named["token"])).any()
    assert len(table) >= len(samples_of(engine)) and table["searched"].any()
    # The branch's own token is left out of a log-probability, as for any rollout.
    straight = named[named["text"] == " left. The answer is (A)."]
    assert np.allclose(straight["logprob"], np.log(0.9 * 0.8)) and len(straight)


def test_samples_count_only_under_the_condition_that_wrote_them(toy):
    conditions, engine = {"plain": None, "hint": "{prompt} East?"}, FakeTextEngine(SELDOM_B)
    tree = toy(base="B", paths=3, conditions=conditions, samples=2, engine=engine)
    at_start = {name: int(data["counts"][0].sum()) for name, data in paths_of(tree).items()}
    assert at_start["#2@plain"] == len(samples_of(engine)) > 3 and at_start["#2@hint"] == 2
    assert "base_is_rollout" not in tree["#2@hint"].attrs


def test_the_default_model_counts_a_picked_path_once(toy, tmp_path):
    followed = toy(base="B")
    lacking = followed["counts"] - modelled_counts(followed)
    assert lacking.sum() == lacking.sel(position=0, branch=0, outcome="B") == 1
    alone = toy(base="B", positions=[0], engine=FakeTextEngine(), out=tmp_path / "alone")
    assert (modelled_counts(alone) == alone["counts"]).all()


def test_raising_the_number_uses_the_samples_and_verdicts_in_hand(toy, tmp_path):
    engines, (scorer, judging) = (FakeEngine(), FakeEngine()), judge()
    toy(base="yes", outcome=scorer, engine=engines[0])
    tree = toy(base="yes", outcome=scorer, paths=5, engine=engines[1])
    seeds = [r.seed for engine in engines for r in engine.requests if r.purpose == BASE_PATH]
    assert len(tree.children) == 5 and len(seeds) == len(set(seeds))
    firsts = [each.prompt.text for each in judging.requests if not each.temperature]
    assert len(firsts) == len(set(firsts))


@pytest.mark.parametrize(
    "plan",
    [{"samples": 40}, pytest.param({"samples": None, "budget": 6000}, marks=pytest.mark.slow)],
)
def test_a_question_without_such_a_response_has_a_start_under_every_condition(toy, out, plan):
    questions = [{"id": answer, "prompt": f"Way {answer}?", "answer": answer} for answer in "AB"]
    options = {"conditions": {"plain": None, "hint": "{prompt} East?"}, "base": "wrong", **plan}
    with pytest.warns(fpa.FpaWarning, match="none of 32 responses was wrong for A"):
        tree = toy(questions=questions, paths=2, engine=FakeEngine(ALWAYS_A), **options)
    barren = {name: data for name, data in paths_of(tree).items() if not has_base_path(data)}
    sizes = {name: data.sizes["rollout"] for name, data in barren.items()}
    assert list(sizes.values()) == ([40, 40] if plan["samples"] else [32 + 20, 20])
    assert list(sizes) == ["A@plain", "A@hint"] and len(tree.children) == 6
    with pytest.warns(fpa.FpaWarning, match="none of 32"):
        toy(questions=questions, paths=2, engine=(idle := FakeEngine(ALWAYS_A)), **options)
    assert not idle.requests
    assert {
        n: d.sizes["rollout"] for n, d in paths_of(fpa.load(out)).items()
    }.items() > sizes.items()


@pytest.mark.slow
@pytest.mark.parametrize("plan", [{"samples": 3}, {"samples": None, "budget": 3000}])
def test_a_shard_that_finds_nothing_still_counts(toy, out, plan):
    questions = [{"id": answer, "prompt": f"Way {answer}?", "answer": answer} for answer in "AB"]
    options = {"questions": questions, "base": "wrong", "engine": FakeEngine(ALWAYS_A), **plan}
    with pytest.warns(fpa.FpaWarning, match="none of 32"):
        toy(shard="1/2", dry_run=True, **options)
        toy(shard="1/2", **options)
    toy(shard="2/2", **options)
    fits = fpa.fit(fpa.load(out))
    assert list(fits.children) == ["A", "B"]
    assert "only the start was measured" in fpa.report(fits["A"]).html


@pytest.mark.filterwarnings("ignore::fpa_bayes.FpaWarning")
@pytest.mark.parametrize("kind", KINDS)
def test_under_a_small_budget_every_start_gets_as_many_rollouts_to_count(toy, out, kind):
    questions = [{"id": answer, "prompt": f"Way {answer}?", "answer": answer} for answer in "AB"]
    options = {"conditions": {"plain": None, "hint": "{prompt} East?"}, "base": "wrong"}
    options |= {"questions": questions, "paths": 2, "samples": None, "budget": 1500}
    tree = toy(engine=kind(ALWAYS_A), **options)
    table = fpa.to_table(tree).query("position == 0 and not searched")
    sizes = table.groupby(["question", "condition"]).size()
    assert len(sizes) == 4 and 5 <= sizes["A", "hint"] == sizes.min() < 20
    assert sum(map(own_tokens, paths_of(tree).values())) < 1.06 * 1500
    toy(engine=(idle := kind(ALWAYS_A)), **options)
    assert not idle.requests
    with pytest.raises(fpa.FpaError, match="A has no response to edit, since none of its samples"):
        fpa.intervene(out, question="A", after=0, text="So", engine=idle)


def test_a_table_keeps_the_marks_of_a_search(toy, tmp_path):
    table = fpa.to_table(toy(base="B", paths=6, samples=2, grid="sentence"))
    table.to_csv(tmp_path / "rollouts.csv", index=False)
    again = fpa.to_table(fpa.load(tmp_path / "rollouts.csv"))
    marked = [sorted(each[each["searched"]]["text"]) for each in (table, again)]
    assert marked[0] == marked[1] != []


@pytest.mark.filterwarnings("ignore::fpa_bayes.FpaWarning")
@pytest.mark.parametrize("kind", KINDS)
def test_a_table_gives_every_path_its_shared_rollouts_back(toy, tmp_path, kind):
    def read(tree):
        found = {}
        for name, data in paths_of(tree).items():
            rows = fpa.to_table(data).filter(["position", "token", "is_base", "outcome", "text"])
            attrs = [data.attrs.get(key) for key in ("base_answer", "base_is_rollout")]
            known = has_base_path(data), response_length(data), own_tokens(data)
            found[name] = sorted(map(str, rows.to_numpy().tolist())), attrs, known
        return found, shared_positions(paths_of(tree))

    questions = [{"id": answer, "prompt": f"Way {answer}?", "answer": answer} for answer in "AB"]
    grid = {"grid": "sentence"} if kind is FakeTextEngine else {}
    tree = toy(questions=questions, base="wrong", paths=4, samples=3, engine=kind(ALWAYS_A), **grid)
    expected, table = read(tree), fpa.to_table(tree)
    assert "A" in expected[0] and max(max(own) for own in expected[1].values()) > 0
    table.to_csv(tmp_path / "rollouts.csv", index=False)
    table.to_parquet(tmp_path / "rollouts.parquet")
    for file in ("rollouts.csv", "rollouts.parquet"):
        again = fpa.load(tmp_path / file)
        assert read(again) == expected and len(fpa.to_table(again)) == len(table)
    with pytest.raises(fpa.FpaError, match="shared_with or base_path_id is not as"):
        fpa.load(table.assign(shared_with="{2"))


def test_a_failed_search_says_what_it_saw(toy):
    with pytest.raises(fpa.FpaError, match=r"none of 32 .* They were left \(32\)"):
        toy(outcome=side, base="rihgt", engine=FakeEngine(ALWAYS_A))


@pytest.mark.slow
def test_a_search_leaves_half_of_a_budget_and_goes_on_with_a_higher_one(toy):
    options = {"base": "B", "paths": 10, "samples": None}
    with pytest.warns(fpa.FpaWarning, match="fewer than 10 .* raise it to go on"):
        tree = toy(budget=500, engine=(engine := FakeEngine(SELDOM_B)), **options)
    assert 150 < sum(each.length for each in samples_of(engine)) < 270
    assert sum(map(own_tokens, paths_of(tree).values())) < 1.06 * 500
    assert len(toy(budget=4000, engine=FakeEngine(SELDOM_B), **options).children) == 10


def test_cut_off_samples_keep_their_label_and_go_on_under_a_higher_limit(toy):
    options = {"base": "A", "paths": 6, "samples": 1, "positions": [0], "check": False}
    short = toy(max_tokens=6, **options)["#1"]
    assert "Cut off" in short["rollout_outcome"]
    longer = toy(max_tokens=60, **options)["#1"]
    assert "Cut off" not in longer["rollout_outcome"]
    pairs = zip(short["rollout_text"].values, longer["rollout_text"].values, strict=True)
    assert all(whole.startswith(part) for part, whole in pairs)


def test_an_unclear_sample_is_asked_for_its_answer(toy):
    engine = FakeEngine({"I think": {" up": 1.0}})
    data = toy(base="B", ask_model=True, samples=1, positions=[0], engine=engine)
    assert data.attrs["base_answer"] == "B" and data["rollout_outcome"].values.tolist() == ["B"]


@pytest.mark.slow
def test_the_unmarked_rollouts_at_the_start_give_an_unbiased_rate(toy):
    questions = [{"prompt": f"Way {number}?"} for number in range(150)]
    with pytest.warns(fpa.FpaWarning, match="none of 32"):
        tree = toy(
            questions=questions, base="B", samples=4, positions=[0], engine=FakeTextEngine(SELDOM_B)
        )
    table = fpa.to_table(tree).assign(is_b=lambda rows: rows["outcome"] == "B")
    plain = table[~table["searched"]].groupby("question")["is_b"]
    assert (plain.size() == 4).all() and len(plain) == 150
    error = np.sqrt(0.1 * 0.9 / 600)
    assert abs(plain.mean().mean() - 0.1) < 2.5 * error
    assert table.groupby("question")["is_b"].mean().mean() > 0.1 + 2.5 * error
