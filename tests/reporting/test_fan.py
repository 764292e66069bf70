import re
from html import unescape

import numpy as np
import pandas as pd
import pytest

import fpa_bayes as fpa
from fpa_bayes.data.building import build_dataset, build_tree
from fpa_bayes.inference.result import curve_draws

OPENING = "Let me think. "
# Each path's later sentences, and its share of "cheats" before each. The first two part later.
PATHS = {
    1: (["I could peek. ", "I will <b>peek</b>. ", "Done."], [0.3, 0.3, 1]),
    2: (["I could peek. ", "I won't </script>. ", "Done."], [0.3, 0.3, 0]),
    3: (["No tricks. ", "Solve it. ", "Done."], [0.3, 0, 0]),
}


def path_data(number, **attrs):
    """Twenty rollouts of ten tokens at each position, shared or not."""
    sentences, shares = [OPENING, *PATHS[number][0]], [0.3, *PATHS[number][1]]
    starts = np.cumsum([0, *map(len, sentences[:-1])])
    rollouts = [
        {"branch": row, "outcome": "cheats" if k % 10 < 10 * share else "honest", "length": 10}
        for row, share in enumerate(shares)
        for k in range(20)
    ]
    attrs |= {"question_id": "q", "path_id": number, "question": "Is it <i>so</i>?"}
    attrs |= {"base_response": "".join(sentences), "base_answer": rollouts[-1]["outcome"]}
    branches, table = pd.DataFrame({"position": starts}), pd.DataFrame(rollouts)
    return build_dataset(branches, table, design="mixture", position_unit="character", **attrs)


@pytest.fixture(scope="module")
def tree():
    return build_tree({f"q#{number}": path_data(number) for number in PATHS})


@pytest.fixture(scope="module")
def fits(tree):
    return fpa.fit(tree, draws=100)


def start_of(fit, outcome):
    draws = fit["posterior"]["outcome_prob"].sel(position=0, outcome=outcome).values
    low, high = np.quantile(draws, [0.05, 0.95])
    return f"{draws.mean():.0%} ({100 * low:.0f}–{high:.0%})"


def test_the_plot_draws_what_is_shared_once_and_each_path_to_its_own_end(fits):
    ax = fpa.plot(fits, outcomes=["cheats"])
    lines = {line.get_gid(): line.get_xydata() for line in ax.lines}
    drawn = {k: v[np.isfinite(v[:, 1]), 0].tolist() for k, v in lines.items() if "mean" in str(k)}
    assert drawn == {
        "mean 1 2 3": [0, 14],
        "mean 1 2": [14, 28],
        "mean 1": [28, 48],
        "mean 2": [28, 47],
        "mean 3": [14, 25, 35],
    }
    own = fits["q#2"]["posterior"]["outcome_prob"].sel(outcome="cheats").mean(["chain", "draw"])
    assert lines["mean 1 2"][:, 1] == pytest.approx(own.sel(position=[14, 28]), abs=1e-5)
    assert [lines[f"end {k}"][1].tolist() for k in PATHS] == [[53, 1], [52, 0], [40, 0]]
    legend = [text.get_text() for text in ax.get_legend().get_texts()]
    assert f"start: {start_of(fits['q#3'], 'cheats')}" in legend


def test_conditions_get_a_panel_each_and_other_trees_are_refused(fits):
    named = {f"q#{k}@{c}": path_data(k, condition=c) for c in ("plain", "hint") for k in (1, 3)}
    both = fpa.fit(build_tree(named), "raw", draws=20)
    assert [ax.get_title("left") for ax in fpa.plot(both).figure.axes] == ["plain", "hint"]
    assert re.search(r"the 2 paths.* under plain and .* under hint", fpa.report(both).html)
    for other in (both.drop_nodes(["q#3@plain", "q#3@hint"]), fits.assign(r=fits["q#1"])):
        with pytest.raises(fpa.FpaError, match="one question's fit or paths"):
            fpa.plot(other)


def test_the_page_follows_an_outcome_picks_out_a_path_and_keeps_text_as_text(visit, fits, tmp_path):
    page = visit(fpa.report(fits, tmp_path / "paths.html").path, width=360)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.inner_text("#question") == "Is it <i>so</i>?"
    assert "the start has 60 rollouts" in page.inner_text("#finding")
    assert "2,400 generated tokens" in page.inner_text("#finding")
    page.get_by_role("button", name="cheats").click()
    assert page.locator("h1:visible").inner_text().endswith(f"{start_of(fits['q#1'], 'cheats')}.")
    page.locator("tr[data-paths='1']").hover()
    picked = page.locator(".panels:visible .band.picked").evaluate_all(
        "all => all.map(e => e.dataset.paths)"
    )
    assert sorted(picked) == ["1", "1 2", "1 2 3"]
    assert "“I will <b>peek</b>. ”" in page.inner_text("#pointed")
    assert "sentence 3, where it leaves path 1" in page.inner_text("tr[data-paths='2']")


@pytest.mark.slow
def test_a_folder_of_results_has_the_same_fits_and_counts_each_rollout_once(tree, fits, tmp_path):
    results = fpa.analyse(tree, tmp_path, draws=100, jobs=1)
    for entry in results.index.entries:
        stored = fpa.load_fit(tmp_path / entry.folder / "fit.nc")
        assert np.array_equal(curve_draws(stored), curve_draws(fits[entry.name]))
    assert sum(entry.generated_tokens for entry in results.index.entries) == 2400
    index = results.page.read_text()
    assert "The paths" in index
    assert not re.search(r"\d questions", index)
    (link,) = re.findall(r'href="([^"]*paths.html)"', index)
    reports = re.findall(r'href="([^"#]*report.html)"', (tmp_path / link).read_text())
    said = [unescape(((tmp_path / link).parent / each).read_text()) for each in reports]
    assert len(said) == 3
    assert "Its start is shared with 2 other paths" in said[2]
    assert "Other paths lent 100 of these rollouts, so its own cost is 800" in said[0]
