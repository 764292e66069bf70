"""The methods paragraph says what was done, and nothing that the fit does not record."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fpa_bayes as fpa
from tests.engines.fakes import CHOICES, FakeEngine, FakeTextEngine
from tests.reporting.support import hostile_data, quick_fit, quick_report

STORED = Path(__file__).parents[1] / "stored"
OF_A_RUN = ["greedy", "temperature", "top-p", "limit", "was read by", "grid", "branches at"]


def methods(data, *model, **options):
    return quick_report(quick_fit(data, *model, **{"draws": 20} | options)).methods


@pytest.fixture
def collect(tmp_path):
    def run(**changes):
        options = {
            "choices": CHOICES,
            "samples": 3,
            "engine": FakeEngine(),
            "out": tmp_path / "run",
        }
        return fpa.collect("Which way?", **options | changes)

    return run


def test_a_run_is_told_by_its_own_settings(collect):
    data = collect(temperature=0.7, top_p=0.95, threshold=0.1, max_tokens=40, base="sampled")
    fit = quick_fit(data, chains=3, draws=20, seed=5)
    text = quick_report(fit, level=0.8, min_size=0.2, min_probability=0.95).methods
    for fact in (
        "That response was sampled.",
        "from toy with temperature 0.7, top-p 0.95 and a limit of 40 tokens on the whole response",
        "a position at each token",
        "a probability of at least 0.1. Where the other tokens together had that",
        f"rests on {data.sizes['rollout']} rollouts",
        "a per-branch design",
        "rule for multiple choice. Rollouts that hit the token limit were not read.",
        "the Bayesian model Branching",
        "3 chains of 20 draws with the model’s own Markov chain Monte Carlo sampler (seed 5)",
        "80% credible intervals",
        "at least 95%, the curve jumps from one position to the next by more than 0.2 in total",
        f"fpa-bayes {json.loads(fit.attrs['versions'])['fpa-bayes']}.",
    ):
        assert fact in text
    paragraph, _, *works = text.splitlines()
    assert len(works) == 2 and "PyMC" not in paragraph


def test_a_supplied_base_path_is_never_called_greedy(collect):
    data = collect(base_path="I think left. The answer is (A).")
    older = json.loads(data.attrs["settings"]) | {"base": "greedy"}
    for each in (data, data.assign_attrs(settings=json.dumps(older))):
        report = quick_report(quick_fit(each, draws=20))
        assert "That response was supplied" in report.methods and "greedy" not in report.html


def test_an_engine_without_tokens_has_no_branches(collect):
    text = methods(collect(engine=FakeTextEngine()))
    assert "a position at each sentence" in text and "a mixture" in text
    assert "branch" not in text.replace("Branching", "")


def test_each_outcome_is_told_with_its_own_scorer(collect):
    def wordy(response):
        return float(len(response))

    engine = FakeTextEngine(reply=lambda *_: "7")
    judge = fpa.Judge("Is it clear?", scale=(0, 10), model="wise", engine=engine)
    data = collect(outcome={"side": re.compile("left|right"), "size": wordy, "clear": judge})
    told = {name: methods(data, outcome=name) for name in ("side", "size", "clear", "length")}
    assert "“side” was read by the last match of the regular expression left|right." in told["side"]
    assert "“size” was read by our function wordy." in told["size"]
    assert "wise, which was asked “Is it clear?” and gave a score from 0 to 10." in told["clear"]
    assert "more than 1.0 points." in told["clear"] and "TVD" not in told["clear"]
    assert "length in tokens" in told["length"] and "was read by" not in told["length"]


def test_the_model_is_said_to_be_asked_only_for_the_first_rule(collect):
    data = collect(outcome={"letter": "choice", "side": re.compile("left|right")}, ask_model=True)
    assert "the model was asked" in methods(data)
    assert "the model was asked" not in methods(data, outcome="side")


def test_an_outcome_that_was_added_later_is_not_given_the_runs_rule(collect, tmp_path):
    collect()
    judge = fpa.Judge("Clear?", scale=(0, 10), engine=FakeTextEngine(reply=lambda *_: "7"))
    data = fpa.judge(tmp_path / "run", judge)
    assert "multiple choice" in methods(data)
    text = methods(data, outcome="score")
    assert "multiple choice" not in text and "added after" not in methods(data)
    assert "“score” was added after the rollouts" in text and "was asked “Clear?”" in text

    def side(response):
        return "left" in response

    data = fpa.judge(tmp_path / "run", {"side": side}, read_cut_off=True)
    told = "read by our function side. Rollouts that hit the token limit were read like"
    assert told in methods(data, outcome="side")
    text = methods(fpa.reextract(data, {"side": re.compile("left|right")}), outcome="side")
    assert "regular expression" in text and "added after" not in text


def test_replaced_priors_are_named(collect):
    data, tilt = collect(), fpa.Branching.default_priors["jump_tilt"]
    assert "replaced" not in methods(data)
    text = methods(data, fpa.Branching(priors={"step_tilt": tilt}))
    assert "We replaced its default prior for “step_tilt” with our own." in text


def test_budgets_thinning_and_replay_are_told(collect):
    assert "adaptively, with a total budget of 400 generated tokens" in methods(
        collect(budget=400, samples=None)
    )
    data = fpa.simulate(positions=12, samples=40)[0]
    text = methods(fpa.thin(data, 5, stride=3))
    assert "to 5 at one in every 3 of the positions" in text
    assert "20 rollouts at 4 of 12 positions (5 at each)" in text
    text = methods(fpa.replay(data, precision=0.3))
    assert "replayed an adaptive run, aiming at 90% intervals within ±0.3." in text


def test_a_budget_is_not_said_to_have_bought_an_even_top_up(collect):
    collect(samples=None, budget=300)
    text = methods(collect(samples=60))
    assert "Some were allocated adaptively and the others evenly" in text and "budget" not in text


def test_a_conversation_is_told_by_its_length(collect):
    tree = collect(conditions={"plain": None, "told": {"system": "Be brief."}})
    assert "conversation" not in methods(tree["plain"].to_dataset())
    assert "a conversation of 2 messages" in methods(tree["told"].to_dataset())


def test_nothing_is_guessed_of_a_table():
    table = pd.DataFrame({"position": np.repeat([0, 1], 5), "outcome": [*"AABBB"] * 2})
    table.loc[0, "outcome"] = "Other"
    text = methods(fpa.load(table), "pooled")
    assert not [word for word in [*OF_A_RUN, "were sampled"] if word in text]
    assert "no answer could be read, 1 in all" in text
    assert "directly from the posterior" in text and "bandwidth" in text


def test_a_fit_of_the_first_release_names_both_versions():
    text = quick_report(fpa.load_fit(STORED / "fit-v1.nc")).methods
    assert "fpa-bayes 0.1.0 for the fit, and " in text and "greedy" not in text


def test_the_papers_files_give_what_they_record(row39):
    text = methods(fpa.thin(fpa.load(row39), 2, 8))
    assert "Llama-3-8B-Instruct with temperature 1.0 and a limit of 400 tokens." in text
    assert "greedy" not in text and "was read by" not in text


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:failed check")
def test_your_own_model_is_not_taken_for_the_built_in_one_of_its_name():
    def pooled(data):
        return fpa.Raw().build(data)

    data = fpa.simulate(positions=4)[0]
    fit = quick_fit(data, pooled, draws=10, tune=10, chains=1)
    text = quick_report(fit).methods
    assert "the model “pooled”. We took 1 chain of 10 draws with PyMC" in text
    assert "using NUTS" in text and "PELT" not in text and "PeerJ" in text.splitlines()[-1]
    trace = fit.drop_nodes("diagnostics")
    text = quick_report(fpa.as_fit(trace, data)).methods
    assert "a model of our own" in text and "seed" not in text


@pytest.mark.slow
def test_nuts_is_not_said_to_draw_the_default_models_curve():
    text = methods(fpa.simulate(positions=4)[0], sampler="nuts", draws=5, tune=5, chains=1)
    assert "the model’s own Markov chain Monte Carlo sampler, run by PyMC" in text


def test_text_stays_text_and_only_one_fits_page_has_methods():
    fit = quick_fit(hostile_data())
    report = quick_report(fit)
    assert "from <u>model</u>. They ended at the text “</style>”." in report.methods
    assert "<u>" not in report.html
    assert fpa.report_summary([fit]).methods is None
