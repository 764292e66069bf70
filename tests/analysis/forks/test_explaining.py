import numpy as np
import pytest

import fpa_bayes as fpa
from fpa_bayes.analysis.findings import Findings
from fpa_bayes.analysis.forks.explaining import explanations, telling_phrases
from tests.analysis.support import mixed, one_choice, trace

WORDS = [f"word{index}" for index in range(60)]


def filler(rng):
    return " ".join(rng.choice(WORDS, 25))


@pytest.fixture(scope="module")
def forked():
    rng = np.random.default_rng(0)

    def ends(labels, phrase):
        return [(label, f" {filler(rng)} {phrase} {filler(rng)}") for label in labels]

    other = {"prob": 0.6, "ends": ends(mixed(20, B=0.9, A=0.1), "Subtract the 3.5")}
    before, after = ends(mixed(20, A=0.45, B=0.55), ""), ends(["A"] * 20, "carry a one")
    return one_choice(8, before, after, [other], length=16)


@pytest.mark.parametrize("with_data", [True, False])
def test_each_side_has_its_rollouts_and_its_phrase(quick, forked, with_data):
    fit = quick(forked)
    found = fpa.explain(fit, forked) if with_data else explanations(Findings.of(fit))[8]
    written, other = found.sides
    assert (found.position, written.text, other.text) == (8, " w8", " else")
    assert [(group.outcome, group.count) for group in other.groups] == [("B", 18), ("A", 2)]
    assert all("Subtract" in text for group in other.groups for text in group.texts)
    by_side = found.phrases.query("by == 'side'")[["phrase", "group", "share", "share_elsewhere"]]
    expected = [["carry a one", "written", 1, 0], ["Subtract the 3.5", "alternative", 1, 0]]
    assert by_side.values.tolist() == expected
    assert "18 × B" in str(found)


def test_a_sentence_is_set_against_resampling_it(quick):
    data = trace(np.repeat([0.1, 0.95], 5), 30)
    data["rollout_text"] = data["rollout_outcome"].astype(object) + " again"
    written, resampled = fpa.explain(quick(data), data).sides
    assert (written.text, written.groups[0].outcome) == ("Step 4 is here. ", "right")
    assert (resampled.name, resampled.groups[0].outcome) == ("resampled", "wrong")


def test_a_position_off_the_grid_is_refused(quick, forked):
    with pytest.raises(fpa.FpaError, match="the nearest is 15"):
        fpa.explain(quick(forked), position=99)


def test_chance_alone_seldom_gives_a_phrase():
    rng = np.random.default_rng(1)
    groups = ["a"] * 12 + ["b"] * 12
    tables = [telling_phrases([filler(rng) for _ in groups], groups, rng) for _ in range(40)]
    assert sum(len(table) > 0 for table in tables) <= 4


def test_phrases_of_a_script_without_spaces():
    texts = [f"{i}所以答案是对" for i in range(10)] + [f"{i}但是等一下" for i in range(10)]
    table = telling_phrases(texts, ["a"] * 10 + ["b"] * 10, np.random.default_rng(0))
    assert table.groupby("group")["phrase"].first().tolist() == ["所以答案", "但是等一"]


def test_a_phrase_is_counted_in_the_written_text_too(quick):
    data, rng = trace(np.repeat([0.1, 0.95], 5), 40), np.random.default_rng(0)
    is_resampled = data["rollout_position"].values == data["position"].values[4]
    says_it_again = is_resampled & (rng.random(len(is_resampled)) < 0.4)
    texts = np.where(says_it_again, "Step 4 is here, so wait", "Go on")
    data["rollout_text"] = ("rollout", texts.astype(object))
    why = fpa.explain(quick(data), data)
    sides = {side.name: [t for g in side.groups for t in g.texts] for side in why.sides}
    by_side = why.phrases.query("by == 'side'")
    assert by_side["phrase"].str.contains("wait").any()
    for row in by_side.itertuples():
        shares = {name: np.mean([row.phrase in t for t in own]) for name, own in sides.items()}
        assert (row.share, row.share_elsewhere) == (shares.pop(row.group), *shares.values())


def test_the_kept_examples_stand_for_all_the_rollouts(quick):
    def ends(**shares):
        return [(k, " wait a bit" if k == "B" else " fine") for k in mixed(200, **shares)]

    other = {"prob": 0.6, "ends": ends(B=0.9, A=0.1)}
    fit = quick(one_choice(3, ends(A=0.45, B=0.55), ends(A=0.95, B=0.05), [other], length=8))
    row = fpa.explain(fit).phrases.query("by == 'side' and phrase == 'wait a bit'").iloc[0]
    assert (row["share"], row["share_elsewhere"]) == pytest.approx((0.9, 0.05))
