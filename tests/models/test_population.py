import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy.special import softmax

import fpa_bayes as fpa
from fpa_bayes.data.building import build_tree
from fpa_bayes.data.facts import with_facts
from fpa_bayes.models.branching.layout import Layout
from fpa_bayes.models.branching.prior import DEFAULT_PRIOR
from fpa_bayes.models.population.coefficients import Coefficients
from fpa_bayes.models.population.design import Design
from fpa_bayes.models.population.evidence import Evidence
from fpa_bayes.models.population.graph import graph, model_data
from fpa_bayes.models.population.model import Learned

pytestmark = pytest.mark.filterwarnings("ignore::fpa_bayes.FpaWarning")


def question(seed, sentences=24, samples=40):
    """The curve jumps over each plan, and over nothing else."""
    rng = np.random.default_rng(seed)
    tags = rng.choice(["plan", "sum", "check"], sentences, p=[0.2, 0.4, 0.4])
    share = np.where(np.append(0, (tags == "plan").cumsum()[:-1]) % 2, 0.75, 0.25)
    row = np.repeat(np.arange(sentences), samples)
    outcome = np.where(rng.random(len(row)) < share[row], "A", "B")
    data = fpa.load(pd.DataFrame({"position": 20 * row, "outcome": outcome}))
    return with_facts(data, question={"year": 2000 + seed}, positions={"tag": tags})


def test_a_formula_becomes_columns():
    first, second = question(0), question(4)
    design = Design.of("~ tag * year", [first, second])
    matrix = pd.DataFrame(design.matrix(second), columns=design.names)
    assert len(design.names) == 8
    assert (matrix["tag[plan]:year"] == 2 * (second["fact_tag"] == "plan").values).all()
    np.testing.assert_allclose(design.spread[1:4].sum(0), 0, atol=1e-12)
    assert not design.matrix(fpa.simulate(positions=3)[0])[:, 1:].any()


_PRINT_A_DESIGN = """
import fpa_bayes as fpa
from fpa_bayes.data.facts import with_facts
from fpa_bayes.models.population.design import Design

facts = {"tag": ["plan", "sum", "check", "guess"] * 2, "depth": range(8)}
data = with_facts(fpa.simulate(positions=8)[0], positions=facts)
design = Design.of("~ (tag + entropy + depth)**2 + relative_position * tag - depth", [data])
print(design.model_dump_json(), design.names, design.matrix(data).tolist())
"""


@pytest.mark.slow
def test_the_order_of_the_terms_is_the_same_in_every_process():
    """NUTS gives each coefficient its random numbers by its place."""
    command = [sys.executable, "-c", _PRINT_A_DESIGN]
    first, second = (
        subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": seed}) for seed in "12"
    )
    assert b"tag[plan]:entropy" in first and first == second


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("~ print(tag)", "can't read the formula"),
        ("y ~ tag", "can't read the formula"),
        ("~ tag +", "can't read the formula"),
        ("~ topic", "no question has the fact 'topic'; they have relative_position"),
        ("~ year", "'year' never varies"),
    ],
)
def test_wrong_formulas_are_named(formula, message):
    with pytest.raises(fpa.FpaError, match=message):
        fpa.fit(build_tree({"a": question(0), "b": question(0)}), fpa.Population(formula))


def test_one_question_is_no_population():
    with pytest.raises(fpa.FpaError, match="a tree of questions"):
        fpa.fit(question(0), fpa.Population())


def test_a_learned_prior_replaces_only_its_like(tmp_path):
    design, path = Design.of("~ tag", [question(0)]), tmp_path / "prior.json"
    facts = Coefficients(design=design, chance=[0, 1, 2, 3], size=[0] * 4)
    learned = Learned(steps=DEFAULT_PRIOR.changed(facts=facts))
    # The file of the last release held the coefficients alone.
    path.write_text(facts.model_dump_json())
    assert fpa.Population.learned(path) == learned
    learned.save(path)
    learned.save(path)
    assert fpa.Population.learned(path) == learned
    path.write_text(path.read_text().replace('"size": [', '"size": [4.0,'))
    for refused in (fpa.Population.learned, learned.save):
        with pytest.raises(fpa.FpaError, match="not a learned prior"):
            refused(path)


def independent_moves(so_far):
    """Evidence from moves with made-up likelihoods, and their log-likelihood under any prior."""
    data, rng = question(0), np.random.default_rng(0)
    layout = Layout.of(data)
    default = DEFAULT_PRIOR.log_odds(data, layout)
    own, likelihood = default + rng.normal(size=7), rng.random(default.shape)
    added = so_far.log_odds(data, layout, default)
    prior, posterior = softmax(own + added, 1), softmax(own + added + np.log(likelihood), 1)
    facts = so_far.design.matrix(data)[layout.move_row]

    def exact(values):
        added = Coefficients.of(so_far.design, values).log_odds(data, layout, default)
        return np.log((softmax(own + added, 1) * likelihood).sum(1)).sum()

    return Evidence(facts, softmax(default, 1), added, prior, posterior), exact


@pytest.mark.slow
def test_the_pymc_model_sums_the_classes_out_of_the_learned_prior():
    design, rng = Design.of("~ tag", [question(0)]), np.random.default_rng(1)
    before, change = rng.normal(size=(2, 2, 4))
    evidence, exact = independent_moves(Coefficients.of(design, before))
    model = graph(design, {"q": evidence})
    pm.set_data(model_data({"q": evidence}, before), model)

    def ours(values):
        point = {"chance": values[0], "size": values[1]}
        whole = model["questions"].eval(point | {"question_z": [[0.0, 0.0]]}, mode="FAST_COMPILE")
        return model["steps"].eval(point, mode="FAST_COMPILE") + whole

    # The slope is exact in any direction, and so is any change that keeps the question's level.
    slopes = [(f(before + 1e-5 * change) - f(before - 1e-5 * change)) / 2e-5 for f in (ours, exact)]
    assert slopes[0] == pytest.approx(slopes[1], rel=1e-4)
    change[:, 0] -= change @ evidence.usual_facts
    assert ours(before + change) == pytest.approx(exact(before + change) - exact(before))


def test_a_questions_curvature_is_the_information_in_its_moves():
    """Many like moves each show their class exactly, so it is the prior's variance."""
    default = np.tile([0.3, 0.2, 0.1, 0.2, 0.1, 0.05, 0.05], (200, 1))
    seen = np.repeat(np.eye(7), (200 * default[0]).round().astype(int), axis=0)
    evidence = Evidence(np.ones((200, 1)), default, 0 * default, default, seen)
    slope, curvature = evidence.slope_and_curvature()
    size_variance = np.cov(range(4), aweights=default[0, 3:], bias=True)
    np.testing.assert_allclose(slope, 0, atol=1e-9)
    expected = 200 * np.diag([0.4 * 0.6, 0.4 * size_variance])
    np.testing.assert_allclose(curvature, expected, atol=1e-9)


@pytest.mark.slow
def test_it_learns_which_sentences_matter_and_that_helps_a_new_question(tmp_path):
    tree = build_tree({f"q{seed}": question(seed) for seed in range(8)})
    fpa.save_fit(fpa.fit(tree, fpa.Population("~ tag"), chains=2, draws=150), tmp_path / "fits.nc")
    fits = fpa.load_fit(tmp_path / "fits.nc")
    chance = fpa.coefficients(fits).query("effect == 'chance'").set_index("term")
    assert chance.loc["tag[plan]", "low"] > 1 > 0 > chance.loc["tag[sum]", "high"]
    assert set(fpa.curve_table(fits)["question"]) == set(tree.children)

    def error(model):
        truths = (fpa.outcome_curve(question(seed, samples=2000)) for seed in range(20, 24))
        new = (fpa.fit(question(seed, samples=5), model, draws=50) for seed in range(20, 24))
        return np.mean(
            [fpa.score(fit, truth)["tvd"] for fit, truth in zip(new, truths, strict=True)]
        )

    assert error(fpa.Population.learned(fits)) < 0.85 * error("branching")
