import shutil

import matplotlib.pyplot as plt
import pytest

import fpa_bayes as fpa
from tests.reporting.support import FORKS, hostile_data, quick_fit, trace_data

_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-gpu"]


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="session")
def simulated():
    """Rollouts with two forks, and their true curve."""
    return fpa.simulate(positions=80, forks=FORKS, jump=0.45, samples=40, design="per-branch")


@pytest.fixture(scope="session")
def fit(simulated):
    return fpa.fit(simulated[0].assign_attrs(correct_answer="B"), level=0.8)


@pytest.fixture(scope="session")
def pooled(simulated):
    return fpa.fit(simulated[0], "pooled", level=0.8)


@pytest.fixture(scope="session")
def flat():
    return fpa.fit(fpa.simulate(positions=40, forks=0)[0])


@pytest.fixture(scope="session")
def hostile():
    return quick_fit(hostile_data())


@pytest.fixture(scope="session")
def trace():
    return quick_fit(trace_data())


@pytest.fixture(scope="session")
def unfinished():
    """Its fork lies in the two thirds that were not measured."""
    return quick_fit(trace_data(measured=20))


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("needs chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=_QUIET)


@pytest.fixture
def visit(browser):
    """Open a file. The test fails if the page logs an error or asks for anything but a file."""
    context, faults = browser.new_context(), []

    def open_page(path, width=1280, fragment="", **media):
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(**media)
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("console", lambda line: line.type == "error" and faults.append(line.text))
        local = ("file:", "data:", "blob:")
        page.on("request", lambda asked: asked.url.startswith(local) or faults.append(asked.url))
        page.goto(path.as_uri() + fragment)
        return page

    yield open_page
    context.close()
    assert not faults
