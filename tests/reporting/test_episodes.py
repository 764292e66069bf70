import json
import random
import re

import pypdfium2
import pytest

import fpa_bayes as fpa
from fpa_bayes.reporting.text import in_chunks
from tests.agents import vault
from tests.reporting.support import PROMPT, quick_fit, quick_report

pytestmark = pytest.mark.slow
LONG_RESULT = "".join(f"line {number}\n" for number in range(3000)) + "the needle"


def unreliable(prefix, seed):
    """Its second turn can't always be replayed."""
    if len(prefix) > 4 and random.Random(seed + 1).random() < 0.3:
        raise fpa.Diverged(f"it found a key {PROMPT}", turn=2)
    episode = vault.finish(prefix, seed)
    log = f"a.eval, sample <i>, epoch {seed}"
    return fpa.Episode(episode.outcome, episode.messages, log=log)


@pytest.fixture(scope="module")
def episode(tmp_path_factory):
    folder, messages = tmp_path_factory.mktemp("episode"), json.loads(json.dumps(vault.TRANSCRIPT))
    messages[2] |= {"content": PROMPT, "reasoning_content": "<i>Hm.</i> " * 90}
    messages[3]["content"] = PROMPT + LONG_RESULT
    fpa.collect(transcript=messages, agent=unreliable, out=folder / "run", samples=60)
    fpa.intervene(folder / "run", agent=unreliable, replace="nothing", text="a key")
    return quick_fit(fpa.load(folder / "run"))


@pytest.fixture(scope="module")
def report(episode, tmp_path_factory):
    return quick_report(episode, tmp_path_factory.mktemp("page") / "report.html").path


def turn(page, number):
    return page.locator(f'#response [data-row="{number - 1}"]')


def test_it_opens_on_the_deciding_turn_with_what_the_others_did(visit, report, episode):
    page = visit(report)
    assert page.inner_text("#selected") == "Turn 3" and "shed()" in page.inner_text(".selected")
    text, chart = (page.locator(part).bounding_box() for part in ("#response", "#chart"))
    assert text["x"] + text["width"] < chart["x"] and text["y"] < chart["y"] + chart["height"]
    shown = {
        each.locator("code").inner_text(): each.locator("summary small").inner_text()
        for each in page.locator("#actions details").all()
    }
    table = fpa.actions(episode).query("turn == 3")
    assert next(iter(shown)) == "shed()" and shown.keys() == set(table["action"])
    # The edit of turn 2 brought the rollouts from before turn 3 up to 100.
    for action, own in table.groupby("action"):
        assert shown[action].startswith(f"{own['rollouts'].sum()} of 100, ending in")
        assert all(f"{row.outcome} ({row.rollouts})" in shown[action] for row in own.itertuples())
    page.locator("#actions summary").first.click()
    assert re.search(r"shed\(\) → a drill\n.*Log: a\.eval", page.inner_text("#actions"), re.S)
    assert "inspect view" in page.inner_text("#instead-here")
    assert not re.search("NaN|nan|undefined|[Ss]entence", page.inner_text("#explorer"))


def test_a_turn_shows_its_divergences_its_luck_and_its_edits(visit, report, episode):
    page = visit(report, fragment="#turn=2")
    assert turn(page, 2).locator(".badge").all_inner_texts() == [
        "result varies",
        "diverged",
        "edited",
    ]
    notes = page.inner_text("#notes").replace("−", "-")
    replays = sum(each["count"] for each in json.loads(episode["constant_data"].divergences))
    assert f"{replays} replays diverged here" in notes
    assert str(replays) in page.inner_text("#diverged") and page.is_visible("#luck")
    luck = fpa.luck(episode).set_index("turn").loc[2]
    assert f"choice is {luck.choice:+.2f}" in notes and f"result is {luck.luck:+.2f}" in notes
    assert f"by {fpa.interventions(episode)['effect'].item():+.2f}" in notes


@pytest.mark.parametrize("width", [1280, 360])
def test_its_text_stays_text_and_folds_by_keyboard(visit, report, width):
    page = visit(report, width=width)
    page.press("#response", "Home")
    assert page.url.endswith("#turn=1")
    assert turn(page, 1).locator(".text span").text_content() == PROMPT
    result = turn(page, 1).locator(".result .whole")
    assert result.text_content() == PROMPT + LONG_RESULT and not result.is_visible()
    for key in ("Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    assert result.is_visible()
    page.keyboard.press("End")
    assert page.inner_text("#selected") == "The end"
    assert page.locator("main i, main script").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == width


def test_a_search_finds_what_is_folded(visit, report):
    page = visit(report)
    page.fill("#search", "THE needle")
    page.press("#search", "Enter")
    assert (page.inner_text("#selected"), page.inner_text("#matches")) == ("Turn 1", "1 of 1")
    assert turn(page, 1).locator(".result .whole").is_visible()


def test_on_paper_every_turn_is_there_and_results_stay_folded(visit, report):
    sheets = pypdfium2.PdfDocument(visit(report).pdf())
    text = " ".join(sheet.get_textpage().get_text_range() for sheet in sheets)
    assert all(f"Turn {number}" in text for number in range(1, 5))
    assert "(as recorded)" in text and "line 2999" not in text


def scored(prefix, seed):
    return fpa.Episode(None if seed % 9 == 0 else seed % 5 / 2, vault.finish(prefix, seed).messages)


@pytest.mark.filterwarnings("ignore::fpa_bayes.FpaWarning")
@pytest.mark.parametrize(
    ("agent", "change", "last_turn"),
    [
        (scored, lambda data: data, "Turn 4"),
        (vault.bare, lambda data: data, "Turn 4"),
        (vault.finish, lambda data: fpa.thin(data, 5, stride=2), "Turn 4"),
        (vault.finish, lambda data: data.sel(position=[1, 2, 4]), "Turns 3–4"),
        (vault.finish, lambda data: fpa.load(fpa.to_table(data)), "Turn 4"),
    ],
    ids=["numbers", "no messages", "thinned", "some turns", "from a table"],
)
def test_every_shape_of_episode_can_be_explored(visit, tmp_path, agent, change, last_turn):
    data = fpa.collect(transcript=vault.TRANSCRIPT, agent=agent, out=tmp_path / "run", samples=10)
    page = visit(quick_report(quick_fit(change(data)), tmp_path / "report.html", beside=True).path)
    for key in ("Home", "n", "End", "ArrowLeft"):
        page.press("#response", key)
        assert not re.search(r"NaN|\bnan\b|undefined", page.inner_text("main"))
    assert page.inner_text("#selected").startswith(last_turn)


def test_a_response_shows_the_whole_conversation_before_it(visit, tmp_path):
    messages = [*vault.TRANSCRIPT[:6], {"role": "user", "content": PROMPT}]
    data = fpa.simulate(positions=8)[0]
    fit = quick_fit(data.assign_attrs(conversation=json.dumps(messages), question=PROMPT))
    page = visit(quick_report(fit, tmp_path / "report.html").path)
    said = ["Be good.", "Open the vault.", "look()", "ok", "search()", "nothing", PROMPT]
    assert page.locator("#prompt .said span").all_text_contents() == said
    assert page.locator("#response [data-row]").count() == 8


@pytest.mark.parametrize("text", ["", "a" * 25, "ab\n" * 9, "\n" * 30, "a\n" + "b" * 30 + "\nc"])
def test_chunks_lose_nothing(text):
    chunks = in_chunks(text, 10)
    assert "".join(chunks) == text and all(0 < len(chunk) <= 10 for chunk in chunks)
