import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex

import fpa_bayes as fpa
from fpa_bayes.reporting import fonts
from fpa_bayes.reporting.outcomes import OTHER_COLOUR, PALETTE, RARE_COLOUR, outcome_colours
from tests.reporting.support import FORKS, HOSTILE_FORK, OUTCOMES, TOKENS, drawn, legend, quick_fit

PLOTS = [fpa.plot, fpa.plot_stacked, fpa.plot_forks, fpa.plot_branches, fpa.plot_tokens]


def band_at(ax, outcome, x):
    vertices = drawn(ax, f"band {outcome}")[0].get_paths()[0].vertices
    starts, ends = vertices[:-1], vertices[1:]
    across = (starts[:, 0] - x) * (ends[:, 0] - x) < 0
    assert (starts[across, 1] == ends[across, 1]).all(), "a band is level over each token"
    return sorted(starts[across, 1])


@pytest.mark.parametrize("level", [None, 0.5])
def test_bands_are_the_intervals_and_keep_jumps_sharp(fit, level):
    ax, curve = fpa.plot(fit, level=level), fpa.curve_summary(fit, level=level).sel(outcome="A")
    for position in (FORKS[0], FORKS[0] + 1):
        ends = [curve[name].sel(position=position).item() for name in ("low", "high")]
        assert band_at(ax, "A", position - 0.49) == pytest.approx(ends)
        assert band_at(ax, "A", position + 0.49) == pytest.approx(ends)
    assert drawn(ax, "mean A")[0].get_ydata()[::2] == pytest.approx(curve["mean"].values)
    assert drawn(ax, "raw A")[0].get_ydata() == pytest.approx(curve["raw"].values)
    assert f"{level or 0.8:.0%} interval" in legend(ax)
    shades = sorted(
        path.get_extents().intervalx.tolist() for path in drawn(ax, "forks")[0].get_paths()
    )
    assert shades == [[fork - 0.5, fork + 0.5] for fork in FORKS]


def test_cuts_a_reference_and_a_choice_of_outcomes(pooled, simulated):
    ax = fpa.plot(pooled, reference=simulated[1], outcomes=["C"], raw=False, forks=False)
    cuts = [line[0, 0] + 0.5 for line in drawn(ax, "cuts")[0].get_segments()]
    assert cuts == fpa.segment_table(pooled)["start"][1:].tolist()
    assert drawn(ax, "reference C")[0].get_ydata() == pytest.approx(simulated[1].values[:, 2])
    assert not drawn(ax, "mean A") + drawn(ax, "raw C") + drawn(ax, "forks")


def test_stacked_areas_are_the_mean(fit):
    mean = fpa.curve_summary(fit)["mean"].sel(position=30).values
    middles = np.cumsum(mean) - mean / 2
    areas = [area.get_paths()[0] for area in fpa.plot_stacked(fit, forks=False).collections]
    for area, middle, share in zip(areas, middles, mean, strict=True):
        inside = area.contains_points(
            [(30, middle + share * x) for x in (-0.51, -0.49, 0.49, 0.51)]
        )
        assert inside.tolist() == [False, True, True, False]


def test_fork_probabilities_follow_min_size(fit):
    chance = fpa.plot_forks(fit, min_size=0.02).patches[0].get_data().values
    expected = fpa.curve_summary(fit, min_size=0.02)["fork_probability"].values
    assert chance[:-1] == pytest.approx(expected[:-1])


def test_branches_are_those_of_the_largest_fork(fit):
    ax = fpa.plot_branches(fit, level=0.6)
    position = fpa.forks(fit)["position"][0]
    shares = fpa.branch_outcomes(fit, level=0.6).sel(position=position, outcome="B")
    assert [bar.get_height() for bar in drawn(ax, "mean B")] == pytest.approx(shares["mean"].values)
    ends = np.array(drawn(ax, "interval B")[0].get_segments())[..., 1]
    assert ends == pytest.approx(np.transpose([shares["low"], shares["high"]]))


def test_tokens_are_those_spent(fit, simulated):
    ax, spent = fpa.plot_tokens(fit), simulated[0]["generated_tokens"].values
    assert drawn(ax, "total")[0].get_data().values.tolist() == spent.sum(1).tolist()
    assert drawn(ax, "base")[0].get_data().values.tolist() == spent[:, 0].tolist()
    assert fpa.plot_tokens(fpa.fit(fpa.load([[3, 4]]), "raw")).get_ylabel() == "Rollouts"


def test_runs_that_share_an_axis_both_fit_on_it(fit, flat):
    _, axes = plt.subplots(2, sharey=True)
    for ax, each in zip(axes, (fit, flat), strict=True):
        fpa.plot_tokens(each, ax=ax)
    low, high = axes[0].get_ylim()
    assert low == 0 and high >= fpa.curve_summary(fit)["generated_tokens"].max()


def test_the_star_is_on_the_best_setting(pooled):
    ax = fpa.plot_tuning(pooled)
    ((x, y),) = drawn(ax, "chosen")[0].get_xydata().astype(int)
    assert ax.images[0].get_array()[y, x] == 0
    assert float(ax.get_xticklabels()[x].get_text()) == pooled["tuning"].attrs["penalty"]
    assert float(ax.get_yticklabels()[y].get_text()) == pooled["tuning"].attrs["bandwidth"]


@pytest.mark.parametrize("plot", [*PLOTS, fpa.plot_tuning])
def test_each_draws_on_the_axes_given(plot, pooled):
    _, (other, ax) = plt.subplots(2)
    assert plot(pooled, ax=ax) is ax
    assert ax.has_data() and not other.has_data() and len(plt.get_fignums()) == 1


def test_an_outcome_keeps_its_colour(fit, pooled):
    colours = [
        drawn(fpa.plot(fit), "mean B")[0].get_color(),
        drawn(fpa.plot(pooled, outcomes=["B"]), "mean B")[0].get_color(),
        fpa.plot_stacked(fit).collections[1].get_facecolor()[0],
        drawn(fpa.plot_branches(fit), "mean B")[0].get_facecolor(),
        outcome_colours(fpa.load([[1, 1]], outcomes=["B", "D"]))["B"],
    ]
    assert set(map(to_hex, colours)) == {PALETTE[1]}


def test_the_rarest_of_many_outcomes_share_a_grey():
    labels = [*(f"x{k}" for k in range(12)), "Other"]
    data = fpa.load([list(range(1, 14))], outcomes=labels).assign_attrs(correct_answer="x0")
    colours = outcome_colours(data)
    assert [label for label in labels if colours[label] == RARE_COLOUR] == ["x1", "x2", "x3"]
    assert colours["Other"] == OTHER_COLOUR and len(set(colours.values())) == len(PALETTE) + 2
    assert "3 rarer" in legend(fpa.plot_stacked(fpa.fit(data, "raw")))


@pytest.mark.slow
@pytest.mark.parametrize("plot", PLOTS)
def test_text_stays_text(plot, hostile):
    ax = plot(hostile)
    # The dollars hold broken mathematics, so drawing fails if they are read as such.
    ax.figure.canvas.draw()
    assert any(TOKENS[HOSTILE_FORK] in t.get_text() for t in [*ax.texts, *ax.get_xticklabels()])
    if plot in (fpa.plot, fpa.plot_stacked, fpa.plot_branches):
        assert set(OUTCOMES) <= set(legend(ax))


@pytest.mark.parametrize("plot", [fpa.plot, fpa.plot_stacked, fpa.plot_forks, fpa.plot_tokens])
def test_the_part_that_was_not_measured_is_marked(plot, unfinished):
    ax, positions = plot(unfinished), unfinished["constant_data"]["position"].values
    (stripes,) = drawn(ax, "unmeasured")[0].get_paths()
    assert stripes.get_extents().intervalx.tolist() == [positions[19] + 0.5, ax.get_xlim()[1]]
    assert "not measured" in [text.get_text() for text in ax.texts]
    assert "characters" in ax.get_xlabel()


def test_no_curve_is_drawn_where_nothing_was_measured(unfinished):
    line = drawn(fpa.plot(unfinished), "mean Other")[0].get_ydata()
    assert np.isfinite(line).tolist() == [True] * 40 + [False] * 80


def test_the_leading_answers_come_first_and_the_rest_are_explained(trace):
    names = legend(fpa.plot(trace))
    assert all(word in name for word, name in zip(("maid", "cook", "aunt"), names, strict=False))
    assert names[3:5] == ["Other (no answer read)", "Cut off (token limit)"]


def test_forced_answers_are_drawn(trace):
    table = fpa.forced_answers(trace)
    (line,) = drawn(fpa.plot(trace), f"forced {table['outcome'][0]}")
    assert line.get_ydata() == pytest.approx(table["mean"].values)


@pytest.mark.filterwarnings("error:Glyph")
def test_chinese_and_japanese_are_never_boxes(monkeypatch):
    fit = quick_fit(fpa.load([[5, 6]], outcomes=["这是", "いいえ"]), "raw")
    with monkeypatch.context() as patch:
        patch.setattr(fonts, "_family_with", lambda letter: None)
        with pytest.warns(fpa.FpaWarning, match="install Noto"):
            assert "\\u8fd9\\u662f" in legend(fpa.plot(fit))
    if fonts._family_with("这") is None:
        pytest.skip("needs a Chinese font, such as Debian's fonts-noto-cjk")
    ax = fpa.plot(fit)
    ax.figure.canvas.draw()
    assert legend(ax)[:2] == ["いいえ", "这是"]


def test_mistakes_are_named_and_leave_no_figure(fit, simulated):
    for call, message in [
        (lambda: fpa.plot(simulated[0]), "result from fpa.fit"),
        (lambda: fpa.plot(fit, outcomes=["Z"]), "unknown outcome 'Z'"),
        (lambda: fpa.plot(fit, level=90), "between 0 and 1"),
        (lambda: fpa.plot_branches(fit, 500), "nearest is 79"),
        (lambda: fpa.plot_tuning(fit), "not tuned"),
    ]:
        with pytest.raises(fpa.FpaError, match=message):
            call()
    assert not plt.get_fignums()


def test_sentences_are_ranked_with_their_intervals(trace):
    ax, named = fpa.plot_importance(trace, top=3), fpa.stretches(trace)
    others = fpa.importance(trace).query("stretch.isna()").sort_values("rank")
    table, (first, last) = pd.concat([named, others]).head(3), named.loc[0, ["first", "last"]]
    assert first <= 30 <= last and len(named) < 3
    name = "30" if first == last else f"{first} to {last} together; likeliest 30"
    assert ax.get_yticklabels()[0].get_text().startswith(f"{name}. Step 30 checks")
    is_hollow = (drawn(ax, "effect")[0].get_facecolors() == 1).all(1)
    assert is_hollow.tolist() == [row >= len(named) for row in range(3)]
    ends = np.array(drawn(ax, "interval")[0].get_segments())[..., 0]
    assert ends == pytest.approx(table[["low", "high"]].values)
