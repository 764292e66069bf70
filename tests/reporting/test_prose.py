import re

import numpy as np
import pytest

import fpa_bayes as fpa
from fpa_bayes.analysis.comparison import Analysis
from fpa_bayes.analysis.findings import Findings
from fpa_bayes.reporting import prose
from fpa_bayes.reporting.text import percent, percent_between, quoted, visible


def words(fit, **options):
    found = Findings.of(fit, **options)
    return " ".join([prose.headline(found), *prose.explanation(found)])


def test_a_fork_is_told_with_its_size_its_alternative_and_the_cost(fit, simulated):
    text, fork = words(fit), fpa.forks(fit).iloc[0]
    assert f"2 places, most of all at token {fork.position}, “ word{fork.position}”." in text
    assert f"word{fork.position - 1}”." in text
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
    assert words(fpa.fit(data)).startswith("The answer forks within tokens 20–29. They read")


def test_no_fork_says_how_large_one_could_have_been_missed(flat):
    text = words(flat)
    bound = float(
        re.search(r"^No fork was found\..*up to ([\d.]+) could have been missed", text)[1]
    )
    steps = np.abs(np.diff(flat["posterior"]["outcome_prob"].values, axis=2)).sum(-1) / 2
    assert bound == pytest.approx(np.quantile(steps.max(-1), 0.9), abs=0.005)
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


def test_text_and_shares_as_shown():
    assert visible("a\n\x1b[0m\u202e\x9b") == "a↵\\x1b[0m\\u202e\\x9b"
    assert [quoted(t, 4) for t in (" a", "#81", "", "abcde")] == ["“ a”", "#81", "", "“abc…”"]
    assert [percent(x) for x in (0, 0.314, 0.999, np.nan)] == ["<1%", "31%", ">99%", "–"]
    assert percent_between(0.5, 0.4, 0.6) == "50% (40–60%)"
    assert percent_between(0.999, 0.998, 1) == ">99%"
