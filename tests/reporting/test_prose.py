import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fpa_bayes as fpa
from fpa_bayes.analysis.comparison import Analysis
from fpa_bayes.analysis.findings import Findings
from fpa_bayes.reporting import prose
from fpa_bayes.reporting.episode import EpisodeParts
from fpa_bayes.reporting.payload import payload
from fpa_bayes.reporting.text import decimal, percent, percent_between, quoted, told_apart, visible
from tests.analysis.support import mixed, one_choice
from tests.reporting.support import LONG_ANSWERS, TRACE_FORK, quick_fit, sentence


def words(fit, **options):
    found = Findings.of(fit, **options)
    return " ".join([prose.headline(found), *prose.explanation(found)])


def test_a_fork_is_told_with_its_size_its_alternative_and_the_cost(fit, simulated):
    text, fork = words(fit), fpa.forks(fit).iloc[0]
    assert f"2 places, most of all at token {fork.position}, “ word{fork.position}”." in text
    gainer = fpa.curve_summary(fit)["mean"].sel(outcome=fork.to_outcome).values
    before, after = gainer[fork.position : fork.position + 2]
    assert f"{fork.to_outcome} rises from {before:.0%} to {after:.0%}" in text
    assert f"80% credible interval {fork.size_low:.2f}–{fork.size_high:.2f}" in text
    assert f"“ instead” (probability {fork.alternative_prob:.0%})" in text
    correct = fpa.correct_probability(fit).iloc[0]
    assert f"B, has probability {correct['mean']:.0%} ({100 * correct.low:.0f}–" in text
    assert f"cost {int(simulated[0]['generated_tokens'].sum()):,} generated tokens" in text


def test_a_sparse_grid_gives_the_span():
    data, _ = fpa.simulate(positions=[0, 10, 20, 30, 40], forks=[20], jump=0.6, samples=100)
    assert words(fpa.fit(data)).startswith("The answer forks within tokens 20–29.")


def test_no_fork_says_how_large_one_could_have_been_missed(flat):
    text = words(flat)
    bound = float(
        re.search(r"^No fork was found\..*up to ([\d.]+) could have been missed", text)[1]
    )
    steps = np.abs(np.diff(flat["posterior"]["outcome_prob"].values, axis=2)).sum(-1) / 2
    assert 0 <= bound - np.quantile(steps.max(-1), 0.9) < 0.01
    scarce = fpa.fit(fpa.simulate(positions=40, forks=0, samples=1)[0])
    assert Findings.of(scarce).largest_jump_bound > Findings.of(flat).largest_jump_bound


def test_the_settled_position_is_told():
    fit = fpa.fit(fpa.load([[50, 50]] * 5 + [[0, 100]] * 5, outcomes=["yes", "no"]))
    assert "“no”, is settled from token 5 on" in words(fit)


def test_the_references_noise_is_what_the_truth_would_score(fit, simulated):
    data, truth = simulated
    actual = float(abs(fpa.outcome_curve(data) - truth).sum("outcome").mean() / 2)
    noise = Analysis(Findings.of(fit), reference=data).reference_noise
    assert noise == pytest.approx(actual, rel=0.15)


def test_a_fork_of_a_trace_names_its_whole_sentence(trace):
    whole = sentence(TRACE_FORK).strip()
    assert words(trace).startswith(
        f"The answer forks at sentence {TRACE_FORK}. Sentence {TRACE_FORK} reads “{whole}”"
    )


def test_nothing_is_claimed_of_what_was_not_measured(unfinished):
    text = words(unfinished)
    assert text.startswith("No fork was found in the part that was measured.")
    assert "where the answer settles is unknown" in text and "nan" not in text


@pytest.mark.parametrize(
    ("label", "meaning"),
    [("Cut off", "hit the token limit"), ("Other", "no answer could")],
)
def test_what_is_no_answer_neither_forks_nor_settles(label, meaning):
    fit = quick_fit(fpa.load([[90, 10]] * 5 + [[0, 100]] * 5, outcomes=["yes", label]))
    text = words(fit)
    assert text.startswith("No fork was found.") and "is settled" not in text
    assert re.search(f"At token 4 the share of rollouts [^.]*{meaning}[^.]* rises from", text)
    assert prose.glossary(Findings.of(fit)).startswith(f"“{label}” is no answer")


def test_a_shift_from_rare_answers_is_a_fork():
    fit = quick_fit(fpa.load([[17, 83]] * 5 + [[65, 35]] * 5, outcomes=["yes", "Rare answers"]))
    assert words(fit).startswith("The answer forks at token 4.")
    assert prose.glossary(Findings.of(fit)).startswith("“Rare answers” counts")


def test_an_answer_that_may_never_settle_is_told_in_words():
    text = words(quick_fit(fpa.load([[92, 8]] * 2, outcomes=["yes", "no"])))
    assert re.search(r"with a \d+% chance that it does not settle at all", text)


@given(st.lists(st.text("ab \n", max_size=60), unique=True, max_size=6), st.integers(12, 40))
def test_shortened_texts_stay_apart(texts, longest):
    short = told_apart(texts, longest)
    assert len(set(short)) == len(texts)
    assert all(len(each) <= longest + len(" (1)") for each in short)


def test_long_answers_keep_the_word_that_differs():
    for short, word in zip(told_apart(LONG_ANSWERS, 24), ("aunt", "cook", "maid"), strict=True):
        assert word in short


def test_text_and_shares_as_shown():
    assert visible("a\n\x1b[0m\u202e\x9b") == "a↵\\x1b[0m\\u202e\\x9b"
    assert [quoted(t, 4) for t in (" a", "#81", "", "abcde")] == [
        "“ a”",
        "token id 81",
        "",
        "“abc…”",
    ]
    assert [percent(x) for x in (0, 0.314, 0.999, np.nan)] == ["<1%", "31%", ">99%", "–"]
    assert percent_between(0.5, 0.4, 0.6) == "50% (40–60%)"
    assert percent_between(0.999, 0.998, 1) == ">99%"


@pytest.mark.parametrize(
    ("value", "shown"), [(-0.004, "−0.00"), (0.004, "+0.00"), (0, "0.00"), (-1e-17, "0.00")]
)
def test_a_figure_that_rounds_to_zero_keeps_its_sign(value, shown):
    assert decimal(value, signed=True) == shown


@pytest.mark.parametrize(
    ("model", "missing_at", "after", "said"),
    [
        ("branching", 5, 1, "so that fork holds wherever they lead"),
        ("branching", 21, 1, "infers where they lead"),
        ("pooled", 22, 0.8, "place or size may be off"),
        ("branching", 5, 0.4, "finding still holds"),
    ],
)
def test_the_warning_on_missing_tokens_says_whether_the_finding_holds(
    model, missing_at, after, said
):
    before = mixed(60, A=0.4, B=0.6)
    others = [] if missing_at == 21 else [{"prob": 0.6, "ends": before}]
    data = one_choice(21, before, mixed(60, A=after, B=1 - after), others)
    if after != 0.4 and others:
        data = data.drop_dims("rollout")
        data["counts"][21, 1] = [0, 60]
    data["branch_prob"][missing_at, 0] = 0.4
    checks = prose.checks_told(Findings.of(quick_fit(data, model)))
    assert said in next(each for each in checks if each["name"] == "branch threshold")["advice"]


def test_an_example_of_a_number_is_labelled_with_it():
    table = pd.DataFrame(
        {"position": [0, 0, 1, 1], "outcome": [-1.5, 2, 3, 1200], "text": list("abcd")}
    )
    found = Findings.of(quick_fit(fpa.load(table, numeric=True)))
    shown = payload(Analysis(found), EpisodeParts(found))["examples"]
    labels = {text: label for each in shown.values() for _, label, text in each}
    assert labels == {"a": "−1.5", "b": "2", "c": "3", "d": "1,200"}
