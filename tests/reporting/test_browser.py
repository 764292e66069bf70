import io
import re

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pypdfium2
import pytest

import fpa_bayes as fpa
from fpa_bayes.analysis.findings import Findings
from fpa_bayes.data.building import build_tree
from fpa_bayes.io.files import csv_text
from fpa_bayes.reporting.outcomes import outcome_colours
from fpa_bayes.reporting.payload import packed
from fpa_bayes.reporting.templating import _asset
from tests.reporting.support import (
    FORKS,
    LONG_ANSWERS,
    OUTCOMES,
    PROMPT,
    TOKENS,
    TRACE_FORK,
    quick_fit,
    quick_report,
    sentence,
)

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def report(fit, pooled, simulated, tmp_path_factory):
    path = tmp_path_factory.mktemp("page") / "report.html"
    return quick_report(fit, path, reference=simulated[1], beside=pooled).path


@pytest.fixture(scope="module")
def long_report(trace, tmp_path_factory):
    return quick_report(trace, tmp_path_factory.mktemp("trace") / "report.html").path


def numbers(text):
    return [float(number) for number in re.findall(r"\d+(?:\.\d+)?", text.replace("<1%", "0%"))]


def column(page, table, number):
    cells = page.locator(f"#{table} tbody td:nth-child({number})").all_inner_texts()
    return np.array([numbers(cell) for cell in cells])


def estimate(fit, position):
    curve = fpa.curve_summary(fit).sel(position=position)
    return 100 * np.transpose([curve["mean"], curve["low"], curve["high"]])


def by_label(page, heading):
    """A column of the curve's values, in the order of the outcomes' labels."""
    labels = page.locator("#values tbody td:first-child").all_inner_texts()
    headings = [" ".join(each.split()) for each in page.locator("#values th").all_inner_texts()]
    return column(page, "values", headings.index(heading) + 1)[np.argsort(labels)]


def selected(page):
    (piece,) = page.locator("#response .selected").all()
    assert numbers(page.inner_text("#selected"))[0] == int(piece.get_attribute("data-row"))
    return int(piece.get_attribute("data-row"))


def view(page):
    return numbers(page.get_attribute("#chart", "data-shown"))


def x_of(page, token):
    """Where a token is on the chart, whose plot runs from 56 px to 8 px short of its width."""
    (start, end), width = view(page), page.locator("#chart").bounding_box()["width"]
    return 56 + (token + 0.5 - start) / (end - start) * (width - 64)


def test_a_token_shows_the_numbers_of_the_fit(visit, report, fit, simulated):
    page = visit(report)
    page.click('#response [data-row="37"]')
    assert selected(page) == 37
    raw = fpa.outcome_curve(simulated[0]).sel(position=37)
    assert by_label(page, "Raw before")[:, 0] == pytest.approx(100 * raw.values, abs=0.51)
    truth = simulated[1].sel(position=37)
    assert by_label(page, "Reference before")[:, 0] == pytest.approx(100 * truth.values, abs=0.51)
    assert by_label(page, "Before") == pytest.approx(estimate(fit, 37), abs=0.51)
    assert by_label(page, "After") == pytest.approx(estimate(fit, 38), abs=0.51)


def test_a_fork_shows_its_size_and_its_alternative(visit, report, fit):
    page, fork = visit(report), fpa.forks(fit).iloc[1]
    assert selected(page) == fpa.forks(fit)["position"][0]
    page.click(f'#forks button[data-position="{fork.position}"]')
    assert selected(page) == fork.position
    size = fork[["size", "size_low", "size_high"]].tolist()
    assert numbers(page.inner_text("#verdict"))[:3] == pytest.approx(size, abs=0.0051)

    other = fpa.alternatives(fit).set_index("position").loc[fork.position]
    cells = page.locator("#branches tbody tr").nth(1).locator("td").all_inner_texts()
    assert cells[0].startswith("“ instead”")
    assert numbers(cells[0] + cells[1]) == [round(100 * other.token_prob), other.rollouts]
    effect = other[["effect", "effect_low", "effect_high"]].tolist()
    assert numbers(cells[3]) == pytest.approx(effect, abs=0.0051)
    shares = fpa.branch_outcomes(fit).sel(position=fork.position, branch=1)
    leader = shares.isel(outcome=shares["mean"].values.argmax())
    assert cells[2].strip().startswith(leader["outcome"].item())
    assert numbers(cells[2])[:3] == pytest.approx(100 * leader.to_dataarray().values, abs=0.51)


def test_forks_are_marked_in_the_colour_of_the_outcome_that_gains(visit, report, fit, simulated):
    page = visit(report)
    assert page.locator("#response .fork").all_text_contents() == [f" word{t}" for t in FORKS]
    for fork in fpa.forks(fit).itertuples():
        piece = page.locator(f'#response [data-row="{fork.position}"]')
        rgb = numbers(piece.evaluate("piece => piece.style.backgroundColor"))[:3]
        assert rgb == list(bytes.fromhex(outcome_colours(simulated[0])[fork.to_outcome][1:]))


def test_the_curve_is_painted_where_the_fit_has_it(visit, report, fit, simulated):
    page = visit(report)
    for layer in ("raw", "reference"):
        page.click(f'[data-layer="{layer}"]')
    read = (
        "x => [...document.getElementById('plot').getContext('2d').getImageData(x, 0, 1, 380).data]"
    )
    pixels = np.reshape(page.evaluate(read, round(x_of(page, 37))), (-1, 4))
    for outcome, colour in outcome_colours(simulated[0]).items():
        is_line = abs(pixels[:, :3] - list(bytes.fromhex(colour[1:]))).max(1) < 12
        share = (278 - np.flatnonzero(is_line).mean() - 0.5) / (278 - 30)
        mean = fpa.curve_summary(fit)["mean"].sel(position=37, outcome=outcome)
        assert share == pytest.approx(float(mean), abs=0.006)


def test_the_curve_selects_in_the_text_and_zooms(visit, report):
    page = visit(report)
    chart = page.locator("#chart")
    chart.click(position={"x": x_of(page, 66), "y": 150})
    assert selected(page) == 66
    ends = [{"x": x_of(page, token), "y": 150} for token in (10, 30)]
    chart.drag_to(chart, source_position=ends[0], target_position=ends[1])
    assert view(page) == pytest.approx([10.5, 30.5], abs=0.2)
    page.click('#response [data-row="70"]')
    assert view(page)[0] < 70 < view(page)[1]
    page.hover('#response [data-row="71"]')
    assert page.inner_text("#tip").startswith("Token 71")
    page.click('[data-zoom="all"]')
    assert view(page) == [0, 80]


def test_the_switch_shows_the_papers_model(visit, report, fit, pooled):
    page = visit(report)
    ours, theirs = Findings.of(fit), Findings.of(pooled)
    apart = abs(ours.mean - theirs.mean).max(1)
    row = apart.argmax()
    assert apart[row] > 0.011
    page.click(f'#response [data-row="{row}"]')
    page.get_by_role("button", name="pooled").click()
    assert by_label(page, "Before") == pytest.approx(estimate(pooled, row), abs=0.51)
    assert page.is_visible("#cut-key")


def test_it_works_by_keyboard(visit, report):
    page = visit(report)
    for _ in range(8):
        if page.evaluate("document.activeElement.id") != "response":
            page.keyboard.press("Tab")
    keys = {"Home": 0, "ArrowRight": 1, "n": FORKS[0], "ArrowLeft": FORKS[0] - 1, "p": FORKS[1]}
    for key, row in (keys | {"End": 79}).items():
        page.keyboard.press(key)
        assert selected(page) == row
    page.keyboard.press("+")
    assert np.ptp(view(page)) == 40
    page.keyboard.press("0")
    assert view(page) == [0, 80]


@pytest.mark.parametrize("which", ["report", "long_report"])
def test_every_number_is_on_a_phones_screen(visit, which, request):
    page = visit(request.getfixturevalue(which), width=360)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.locator("#chart").bounding_box()["width"] > 320
    edges = "cells => cells.map(cell => cell.getBoundingClientRect().right)"
    assert 200 < max(page.locator("td").evaluate_all(edges)) <= 360


def test_a_selection_is_shown_whole_above_the_fold(visit, long_report):
    page = visit(long_report)
    page.click('#response [data-row="26"]')
    assert page.inner_text("#piece") == sentence(27).strip()
    assert page.inner_text("#importance").startswith("Sentence 27 changes the chance of")
    for part in ("#selected", "#values", ".selected"):
        box = page.locator(part).bounding_box()
        assert 0 <= box["y"] < box["y"] + box["height"] <= 800
    assert page.locator("[data-outcome]").all_inner_texts()[1] == LONG_ANSWERS[1]
    assert "no answer could be read" in page.inner_text("#glossary")


def is_on_top(page, part):
    """Whether its upper edge and its middle are in the window, with nothing over them."""
    return page.locator(part).first.evaluate(
        """part => {
            const { left, top, width, height } = part.getClientRects()[0];
            const at = (y) => document.elementFromPoint(left + width / 2, y);
            return [top + 2, top + height / 2].every((y) => part.contains(at(y)));
        }"""
    )


@pytest.mark.parametrize("width", [1280, 390])
@pytest.mark.parametrize("height", [60, 400, 760])
def test_a_click_moves_no_text_and_shows_its_values(visit, long_report, width, height):
    page = visit(long_report, width=width)
    piece = page.locator('#response [data-row="28"]')
    corner = "piece => { const { x, y } = piece.getClientRects()[0]; return [x + 4, y + 9]; }"
    # The sentence is half hidden by its box's edge, which must not scroll either.
    piece.evaluate("piece => (piece.offsetParent.scrollTop = piece.offsetTop + 4)")
    page.evaluate(f"scrollBy(0, {piece.evaluate(corner)[1] - height})")
    place = piece.evaluate(corner)
    page.mouse.dblclick(*place)
    assert piece.evaluate(corner) == place
    assert page.inner_text("#selected") == "Sentence 29"
    assert is_on_top(page, "#selected") and is_on_top(page, "#values")
    page.get_by_role("button", name="Next", exact=True).click()
    assert page.inner_text("#selected") == "Sentence 30" and is_on_top(page, "#values")
    page.keyboard.press("Escape")
    assert page.locator("[data-docked]").count() == 0


@pytest.mark.parametrize("width", [1280, 390])
def test_a_sentence_of_many_tokens_is_selected_whole(visit, tmp_path, width):
    data = fpa.simulate(positions=30, forks=[14], jump=0.5, samples=40)[0]
    words = [f" Word{t}{'.' * (t % 10 == 9)}" for t in range(30)]
    fit = quick_fit(data.assign(base_token=data["base_token"].copy(data=words)))
    page = visit(quick_report(fit, tmp_path / "report.html").path, width=width)
    page.click('#sentences [data-position="10"]')
    for _ in ("as chosen", "from its address"):
        assert page.locator("#response .selected").all_text_contents() == words[10:20]
        assert page.inner_text("#selected") == "Sentence 2"
        assert "holds a fork, at token 14" in page.inner_text("#verdict")
        assert by_label(page, "Before") == pytest.approx(estimate(fit, 10), abs=0.51)
        assert by_label(page, "After") == pytest.approx(estimate(fit, 20), abs=0.51)
        assert is_on_top(page, "#values") and is_on_top(page, "#response .selected")
        page.reload()
    page.press("#response", "ArrowRight")
    page.reload()
    assert selected(page) == 20


def test_a_warning_stands_by_the_headline(visit, tmp_path):
    rows = [(t, "a", 0.7, outcome) for t in range(3) for outcome in "AB" * 5]
    rows += [(t, "#426", 0.1, "B") for t in range(3)]
    table = pd.DataFrame(rows, columns=["position", "token", "token_prob", "outcome"])
    page = visit(quick_report(quick_fit(fpa.load(table)), tmp_path / "report.html").path)
    assert "Warning, branch threshold" in page.inner_text("#finding")
    assert is_on_top(page, "#finding .warning")
    assert "token id 426" in page.inner_text("#alternatives")
    assert "--tokenizer" in page.inner_text("#finding") and "#426" not in page.inner_text("main")


def test_a_figure_keeps_its_sign_however_small(visit, report):
    script = "".join(_asset(name) for name in ("data.js", "scale.js"))
    sent = packed([-0.004, -1e-9, 0, 1e-9, -0.37, 0.9, np.nan])
    written = visit(report).evaluate(
        f"sent => {{ {script}; return [...unpack(sent)].map(decimal) }}", sent
    )
    assert written == ["−0.00", "−0.00", "0.00", "0.00", "−0.37", "0.90", "–"]


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_the_curve_is_on_the_printed_page(visit, report, simulated, theme):
    page = visit(report, color_scheme=theme)
    page.hover("#chart")
    sheet = pypdfium2.PdfDocument(page.pdf())[0].render(scale=2).to_numpy()[..., 2::-1].astype(int)
    assert np.median(sheet) == 255
    for colour in outcome_colours(simulated[0]).values():
        is_line = abs(sheet - list(bytes.fromhex(colour[1:]))).max(-1) < 30
        assert is_line.any(0).mean() > 0.6


def test_search_the_overview_and_links_find_a_sentence(visit, long_report):
    page = visit(long_report, fragment="#sentence=55")
    assert page.inner_text("#selected") == "Sentence 55"
    page.keyboard.press("n")
    assert page.inner_text("#selected") == f"Sentence {TRACE_FORK}"
    page.keyboard.press("/")
    page.keyboard.type("sum.  STEP 4")
    assert (page.inner_text("#selected"), page.inner_text("#matches")) == ("Sentence 39", "2 of 11")
    page.keyboard.press("Enter")
    assert page.get_attribute("#link", "href") == "#sentence=40"
    page.locator("#overview").click(position={"x": 1, "y": 10})
    assert page.inner_text("#selected") == "Sentence 1"


def test_a_reload_keeps_the_selection_the_zoom_and_the_model(visit, report):
    page = visit(report)
    page.click('#response [data-row="37"]')
    page.keyboard.press("+")
    page.get_by_role("button", name="pooled").click()
    before = view(page)
    page.reload()
    assert selected(page) == 37 and view(page) == pytest.approx(before, abs=0.5)
    assert page.is_visible("#cut-key")


def test_the_curve_is_dark_on_a_dark_screen_and_light_on_paper(visit, report):
    page = visit(report, color_scheme="dark")
    corner = "document.getElementById('plot').getContext('2d').getImageData(0, 0, 1, 1).data[0]"
    paper = "getComputedStyle(document.body).backgroundColor"
    assert page.evaluate(corner) == numbers(page.evaluate(paper))[0] < 40
    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert page.is_visible("#plot")
    assert page.evaluate(corner) == numbers(page.evaluate(paper))[0] == 255


def test_a_forced_dark_mode_darkens_the_curve_too(visit, report):
    page = visit(report)
    session = page.context.new_cdp_session(page)
    session.send("Emulation.setAutoDarkModeOverride", {"enabled": True})
    page.reload()
    shown = plt.imread(io.BytesIO(page.locator("#chart").screenshot()))[..., :3]
    assert np.median(shown) < 0.2 and shown.min(-1).max() > 0.6


def test_a_fork_leads_to_its_two_sides(visit, long_report):
    page = visit(long_report)
    page.click("#to-why")
    written, resampled = page.locator("#why .sides > div").all()
    assert written.bounding_box()["y"] == resampled.bounding_box()["y"] < 800
    leaders = [side.locator("h4").first.inner_text() for side in (written, resampled)]
    assert "maid" in leaders[0] and "cook" in leaders[1]


def test_an_unfinished_run_shows_what_was_not_measured(visit, unfinished, tmp_path):
    page = visit(quick_report(unfinished, tmp_path / "report.html").path, fragment="#sentence=40")
    assert "Nothing is known of characters" in page.inner_text("#coverage")
    assert page.locator("#response [data-row].unmeasured").count() == 40
    assert "not measured" in page.inner_text("#verdict") and not page.is_visible("#values")
    assert not re.search("NaN|nan|undefined", page.inner_text("main"))


def test_the_download_is_the_curve(visit, report, fit):
    page = visit(report)
    with page.expect_download() as started:
        page.get_by_role("button", name="Download curve.csv").click()
    assert started.value.path().read_bytes().decode("utf-8-sig") == csv_text(fpa.curve_table(fit))


def test_text_stays_text(visit, hostile, tmp_path):
    page = visit(quick_report(hostile, tmp_path / "report.html").path, width=360)
    assert page.text_content("#question") == PROMPT
    assert page.locator("#response [data-row]").all_text_contents() == TOKENS
    assert {text.strip() for text in page.locator("[data-outcome]").all_inner_texts()} == set(
        OUTCOMES
    )
    assert page.locator("#examples p").first.text_content().endswith(PROMPT)
    assert "<u>model</u>" in page.inner_text(".kicker")
    assert page.locator("main i, main u, main script, img[src=x]").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_it_works_inside_a_notebook(visit, fit, tmp_path):
    cell = fpa.report(fit, beside=False, diagnostic_plots=False)._repr_html_()
    (tmp_path / "notebook.html").write_text(f'<meta charset="utf-8">{cell}', encoding="utf-8")
    frame = visit(tmp_path / "notebook.html").frame_locator("iframe")
    frame.locator('#response [data-row="5"]').click()
    assert frame.locator("#selected").inner_text() == "Token 5 “ word5”"


@pytest.mark.filterwarnings("ignore::fpa_bayes.FpaWarning")
@pytest.mark.parametrize(
    ("make", "title"),
    [
        (lambda: fpa.load([[3, 4]]), "Token 0"),
        (lambda: fpa.load([[3], [4], [5]]), "Token 0"),
        (lambda: fpa.simulate(positions=[5, 9, 30, 31], forks=[9])[0], "Tokens 5–8 “ word5 word6"),
        (lambda: fpa.thin(fpa.simulate(positions=30)[0], 5, stride=4), "Token 0 “ word0”"),
        (lambda: fpa.simulate(positions=12, outcomes=70, samples=60)[0], "Token 0 “ word0”"),
    ],
    ids=["one position", "one outcome", "sentences", "unsampled", "70 outcomes"],
)
def test_every_shape_of_data_can_be_explored(visit, tmp_path, make, title):
    page = visit(quick_report(quick_fit(make()), tmp_path / "report.html", beside=True).path)
    for key in ("End", "n", "+", "ArrowLeft", "Home"):
        page.press("#chart", key)
    page.get_by_role("button", name="pooled").click()
    assert page.inner_text("#selected").startswith(title)
    assert not re.search("NaN|nan|undefined", page.inner_text("main"))


@pytest.mark.filterwarnings("ignore:failed check, convergence")
def test_a_long_response_keeps_every_token_in_reach(visit, tmp_path):
    data, _ = fpa.simulate(positions=10_000, forks=[7_777], samples=10)
    fit = fpa.fit(data, chains=1, draws=40)
    page = visit(fpa.report(fit, tmp_path / "report.html", diagnostic_plots=False).path)
    assert page.text_content("#response") == "".join(data["base_token"].values)
    assert "was not fitted for comparison" in page.inner_text("#accuracy")
    page.press("#response", "End")
    page.locator("#chart").click(position={"x": x_of(page, 7_777) + 3, "y": 150})
    assert selected(page) == 7_777
    box, piece = (page.locator(name).bounding_box() for name in ("#response", ".selected"))
    assert box["y"] < piece["y"] < box["y"] + box["height"]


def test_the_index_sorts_and_links(visit, fit, flat, tmp_path):
    with pytest.warns(fpa.FpaWarning, match="other outcomes"):
        failing = fpa.fit(fpa.load([[9, 9]] * 3, outcomes=["A", "Other"]))
    fits = build_tree({})
    fits["flat"], fits["<b>?#x"], fits["failing"] = flat, fit, failing
    page = visit(fpa.report(fits, tmp_path, beside=False, diagnostic_plots=False).path)

    def names():
        return page.locator("#questions tbody a").all_inner_texts()

    assert names()[0] == "<b>?#x"
    page.get_by_role("button", name="Cost").click()
    assert names() == ["<b>?#x", "flat", "failing"]
    page.get_by_role("button", name="Cost").click()
    assert names() == ["failing", "flat", "<b>?#x"]
    page.get_by_role("button", name="Largest fork").click()
    assert names()[0] == "<b>?#x"
    page.get_by_role("button", name="Failed checks").click()
    assert names()[0] == "failing"
    page.get_by_role("link", name="<b>?#x").click()
    assert "forks in 2 places" in page.inner_text("h1")
    page.get_by_role("link", name="All questions").click()
    assert page.inner_text("h1") == "Found a fork in 1 of 3 questions."
    assert names()[0] == "failing"
    page.go_back()
    page.go_back()
    page.reload()
    assert names()[0] == "failing"
    page.fill("#filter", "FLAT")
    page.get_by_role("link", name="flat").click()
    page.click('#response [data-row="3"]')
    page.get_by_role("link", name="All questions").click()
    assert page.locator("#questions tbody a:visible").all_inner_texts() == ["flat"]
    alone = (tmp_path / "questions/flat/report.html").rename(tmp_path / "alone.html")
    assert visit(alone).locator("a[href*=index]").count() == 0


def test_the_methods_can_be_copied(visit, fit, tmp_path):
    report = quick_report(fit, tmp_path / "report.html")
    page = visit(report.path)
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.get_by_role("button", name="Copy").click()
    page.get_by_role("button", name="Copied").wait_for()
    assert page.evaluate("navigator.clipboard.readText()") == report.methods
