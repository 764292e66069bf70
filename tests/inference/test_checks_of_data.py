import json

import numpy as np
import pytest

import fpa_bayes as fpa
from fpa_bayes.inference.checks.of_data import data_checks


def verdicts(data, model="branching", **options):
    return fpa.diagnostics(fpa.fit(data, model, **options)).set_index("name")


@pytest.fixture
def data():
    return fpa.simulate(positions=200, samples=20)[0]


def test_repeated_rollouts_fail_aloud(data):
    once = verdicts(data).loc["overdispersion", "figure"]
    tripled = data.drop_dims("rollout").assign(counts=3 * data["counts"])
    with pytest.warns(fpa.FpaWarning) as heard:
        table = verdicts(tripled)
    assert table.loc["overdispersion", "figure"] == pytest.approx(3 * once, rel=0.05)
    assert any("failed check, overdispersion" in str(each.message) for each in heard)


def test_on_a_sentence_grid_the_halves_of_a_branch_are_compared():
    data = fpa.simulate(positions=range(0, 500, 5), design="per-branch")[0]
    assert verdicts(data).loc["overdispersion", "verdict"] == "pass"
    with pytest.warns(fpa.FpaWarning, match="overdispersion"):
        fpa.fit(data.sortby("rollout_outcome"))


def test_other_and_cut_off_shares(data):
    data = fpa.simulate(np.tile([0.6, 0.4], (50, 1)))[0].assign_coords(outcome=["A", "Other"])
    outcome = data["rollout_outcome"].where(data["rollout_outcome"] == "A", "Other")
    reason = np.where(np.arange(1000) < 100, "length", "stop")
    with pytest.warns(fpa.FpaWarning, match="other outcomes"):
        table = verdicts(
            data.assign(rollout_outcome=outcome, rollout_finish_reason=("rollout", reason))
        )
    assert table.loc["other outcomes", "figure"] == pytest.approx(
        float((outcome[100:] == "Other").sum() / 1000)
    )
    assert table.loc["cut-off rollouts", ["verdict", "figure"]].tolist() == ["warn", 0.1]


def test_probability_mass_left_out():
    data = fpa.simulate(design="per-branch", forks=0)[0].drop_dims("rollout")
    data["counts"][:, 1] = 0
    table = verdicts(data.assign(branch_prob=0.8 * data["branch_prob"]), "raw")
    assert table.loc["branch threshold", ["verdict", "figure"]].tolist() == [
        "warn",
        pytest.approx(0.2),
    ]
    missed = data["branch_prob"][:, 1].fillna(0).mean().item()
    assert table.loc["unsampled branches", "figure"] == pytest.approx(missed)


def checked(data, **options):
    return {check.name: check for check in data_checks(data, **options)}


def test_one_position_with_much_left_out_is_enough(data):
    data["branch_prob"][7] *= 0.4
    check = checked(data)["branch threshold"]
    assert (check.verdict, check.figure) == ("fail", pytest.approx(0.6))
    assert "position 7" in check.advice


def test_a_model_of_the_branches_needs_no_rollouts_of_each(data):
    data = data.assign_attrs(design="adaptive")
    assert "unsampled branches" in checked(data)
    assert "unsampled branches" not in checked(data, models_branches=True)


@pytest.mark.parametrize(("agreed", "verdict"), [(38, "pass"), (32, "warn"), (20, "fail")])
def test_the_judge_of_the_fitted_outcome_is_checked(data, agreed, verdict):
    tallies = {"answer": {"pairs": 40, "agreed": agreed}, "tone": {"pairs": 40, "agreed": 0}}
    check = checked(data.assign_attrs(judge_agreement=json.dumps(tallies)))["judge agreement"]
    assert (check.verdict, check.figure) == (verdict, agreed / 40)
