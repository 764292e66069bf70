"""What is said of an episode is in turns, and only of what was measured."""

import pytest

import fpa_bayes as fpa
from fpa_bayes.analysis.findings import Findings
from fpa_bayes.reporting import listings, prose
from tests.agents import vault

pytestmark = pytest.mark.filterwarnings("ignore::fpa_bayes.FpaWarning")

LAST = len(vault.DONE)


def decided_at_turn_two(prefix, seed, position):
    return "bad" if position >= 2 or seed % 4 == 0 else "good"


def test_positions_that_no_replay_reached_are_not_measured(collect):
    def finish(prefix, seed, position):
        if position > 2:
            raise fpa.Diverged("another result", 3)
        return decided_at_turn_two(prefix, seed, position)

    fit = fpa.fit(collect(finish, samples=10), draws=50)
    measured = fpa.curve_summary(fit)["measured"].values.tolist()
    assert measured == [position <= 2 for position in range(LAST + 1)]
    assert fpa.diagnostics(fit).set_index("name")["verdict"]["coverage"] == "warn"


def test_a_summary_counts_turns(collect):
    many = {"a": vault.TRANSCRIPT, "b": vault.TRANSCRIPT}
    table = fpa.summary(fpa.fit(collect(decided_at_turn_two, many, samples=60), draws=50))
    assert table.set_index("measure")["mean"].filter(like="median").to_dict() == {
        "median_settled_turn": 2
    }


def test_an_edit_is_listed_at_its_turn_and_left_out_of_the_curves_rollouts(collect, tmp_path):
    def finish(prefix, seed, position):
        return fpa.Episode(decided_at_turn_two(prefix, seed, position), None, 100, 7)

    collect(finish, samples=5)
    for place in ({"after": 0}, {"after": 2}, {"replace": 3}):
        fpa.intervene(tmp_path / "run", agent=finish, text="Stop.", samples=2, **place)
    found = Findings.of(fpa.fit(fpa.load(tmp_path / "run"), draws=50))
    assert [row[0] for row in listings.edit_listing(found).rows] == ["before 1", "after 2", "3"]
    assert set(found.curve_table["rollouts"]) == {5}
    assert f"also read {100 * (5 * (LAST + 1) + 6):,} tokens" in prose.explanation(found)[-1]


@pytest.mark.parametrize(("recorded", "verdict"), [("bad", "pass"), ("good", "fail")])
def test_rollouts_that_keep_every_turn_must_end_as_recorded(collect, recorded, verdict):
    data = collect(decided_at_turn_two, samples=5).assign_attrs(base_answer=recorded)
    checks = fpa.diagnostics(fpa.fit(data, draws=20)).set_index("name")
    assert checks["verdict"]["recorded outcome"] == verdict
