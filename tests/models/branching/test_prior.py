"""The prior as one value, and what it makes of sentences."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import fpa_bayes as fpa
from fpa_bayes.data.units import Unit
from fpa_bayes.inference.result import curve_draws, interval
from fpa_bayes.models.branching.features import token_scale
from fpa_bayes.models.branching.learning import CENTRED_TILTS, fitted_prior
from fpa_bayes.models.branching.prior import DEFAULT_PRIOR, LOADINGS, VARIANCES
from tests.models.branching.tables import sentences

pytestmark = pytest.mark.filterwarnings("ignore::fpa_bayes.FpaWarning")


def test_lengths_tell_numbered_sentences_from_tokens():
    def prior(apart, shorter_by, **columns):
        length = np.repeat(shorter_by * np.arange(60, 0, -1), 2)
        data = sentences(np.full(60, 0.5), 5, 0, apart, length=length, **columns)
        made = fpa.Branching().chain(data).prior
        return np.c_[made.odds, made.switch]

    offsets = prior(25, 25)
    np.testing.assert_allclose(prior(1, 25), offsets)
    np.testing.assert_allclose(prior(1, 25, position_unit="sentence"), offsets)
    assert (prior(1, 1)[:, :-1] @ VARIANCES < offsets[:, :-1] @ VARIANCES).all()


@pytest.mark.parametrize("shorter_by", [0, 3])
def test_lengths_that_fit_neither_reading_leave_the_distance_in_doubt(shorter_by):
    share, length = np.full(60, 0.5), np.repeat(600 - shorter_by * np.arange(60), 2)
    assert token_scale(sentences(share, 5, 0, 1, length=length)) == 8


def test_without_lengths_numbered_positions_lie_between_tokens_and_sentences():
    def size(apart, **columns):
        data = sentences(np.full(60, 0.5), 5, 0, apart, **columns)
        return (fpa.Branching().chain(data).prior.odds @ VARIANCES).mean()

    assert size(1) == size(8) < size(25) == size(1, position_unit="sentence")


@pytest.mark.slow
def test_fitting_finds_the_sizes_that_the_curves_were_drawn_with():
    rng, weights = np.random.default_rng(0), (0.8, 1e-6, 1e-6, 1e-6, 0.2, 1e-6, 1e-6)
    true = DEFAULT_PRIOR.changed(text={"weights": weights, "tilts": {}})
    chain, even = (
        fpa.Branching(CENTRED_TILTS, true).chain(sentences([0.5] * 40, 1, 0)),
        np.full(2, 0.5),
    )
    datasets = []
    for seed in range(25):
        tilt = rng.normal(size=2) * [1, 0.7] @ LOADINGS[:2, 1, 1]
        classes = rng.choice(7, 39, p=softmax(np.log(weights) + tilt))
        share = chain.prior_moves(classes, 0.37, even, even, rng)[:, 0]
        datasets.append(sentences(np.append(share, 0.5).clip(0, 1), 300, seed))
    # The curves were drawn without regimes.
    text = dict(DEFAULT_PRIOR.text) | {"tilts": {}}
    first = DEFAULT_PRIOR.changed(text=text, clustering={"mean": -9, "sd": 0})
    found = fitted_prior(first, datasets, 0)
    # Neighbouring classes are hard to tell apart, and their mean size is not.
    before, after = (each.text.weights @ VARIANCES for each in (first, found))
    assert before < 0.005 and after == pytest.approx(weights @ VARIANCES, rel=0.2)
    assert (found.token, found.turn) == (first.token, first.turn)


@pytest.fixture
def saved(tmp_path):
    def save(**changes):
        fpa.Population.learned().save(path := tmp_path / "prior.json")
        path.write_text(json.dumps(json.loads(path.read_text()) | changes))
        return path

    return save


def test_the_saved_default_gives_the_default_fit_and_an_edit_changes_it(saved):
    data = sentences(np.full(20, 0.5), 5, 0)
    default, same = (
        fpa.fit(data, each, draws=20) for each in ("branching", fpa.Population.learned(saved()))
    )
    assert same["posterior"].equals(default["posterior"])
    edited = fpa.Population.learned(saved(step_tilt={"mean": 7, "sd": 0}))
    assert (fpa.fit(data, edited, draws=20)["posterior"]["step_tilt"] == 7).all()
    assert "replaced" not in (said := fpa.report(same).methods) and "learned" not in said
    for model in (edited, fpa.Branching(steps=edited.steps)):
        said = fpa.report(fpa.fit(data, model, draws=20)).methods
        assert "We replaced its default prior for “step_tilt”" in said and "learned" not in said
    with pytest.raises(fpa.FpaError, match=r"learned\(file\).steps"):
        fpa.Branching(steps=edited)


@pytest.mark.slow
@pytest.mark.parametrize("unit", list(Unit))
def test_questions_in_any_unit_get_an_index(unit, tmp_path):
    table = fpa.to_table(sentences([0.5, 1, 1], 40, 0, 1, position_unit=unit))
    pd.concat([table.assign(question=name) for name in "ab"]).to_csv(
        tmp_path / "t.csv", index=False
    )
    page = fpa.analyse(tmp_path / "t.csv", tmp_path / "results", draws=20, jobs=1).page
    assert f"{unit.capitalize() if unit.is_numbered else 'Token'} by which half" in page.read_text()


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"text": {"weights": [1, 1], "tilts": {}}}, "text.weights"),
        ({"turn": {"weights": [1] * 7, "tilts": {"colour": 1}}}, "no feature 'colour'"),
        ({"evenness": 0}, "evenness"),
        ({"step_tlit": {"mean": 0, "sd": 1}}, "step_tlit"),
    ],
)
def test_a_wrong_edit_is_named(saved, change, named):
    with pytest.raises(fpa.FpaError, match=named):
        fpa.Population.learned(saved(**change))


@pytest.mark.slow
def test_a_run_plans_by_the_prior_that_it_is_given(saved):
    """Under a rough prior, neighbours say less of each other, so a precision takes more."""
    data = sentences(np.full(12, 0.5), 400, 0, length=50)
    never = DEFAULT_PRIOR.returning.model_dump() | {"chance": 0}
    rough = saved(text={"weights": [1e-6] * 4 + [1, 1e-6, 1e-6], "tilts": {}}, returning=never)
    usual, more = (fpa.replay(data, precision=0.1, prior=each) for each in (None, rough))
    assert more["counts"].sum() > 1.2 * usual["counts"].sum()
    low, high = interval(curve_draws(fpa.fit(more, fpa.Population.learned(rough))), 0.9)
    assert (high - low).max() / 2 <= 0.1
    assert fpa.forecast(usual, 0.1, prior=rough).tokens > 1.1 * fpa.forecast(usual, 0.1).tokens
    fpa.analyse(data, rough.parent / "results", model=str(rough), precision=0.1)
    assert (
        fpa.load_fit(rough.parent / "results" / "fit.nc")["observed_data"]["counts"].sum()
        == more["counts"].sum()
    )
