"""Take the manual's pictures of reports: the shipped example, a scripted agent, and paths.

python benchmarks/report_picture.py
"""

import shutil
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright
from response_trees import TUNING, Tree

import fpa_bayes as fpa

ROOT = Path(__file__).parents[1]
WIDTH = 1200


def episode():
    sys.path.append(str(ROOT))
    from tests.agents import vault

    with tempfile.TemporaryDirectory() as out:
        return fpa.collect(transcript=vault.TRANSCRIPT, agent=vault.finish, samples=60, out=out)


if __name__ == "__main__":
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for name, data in {"report": fpa.datasets.example(), "episode": episode()}.items():
            size = {"width": WIDTH, "height": 900}
            page = browser.new_page(viewport=size, device_scale_factor=1.6)
            page.set_content(fpa.report(fpa.fit(data), diagnostic_plots=False).html)
            panel = page.locator("#selection").bounding_box()
            clip = {"x": 0, "y": 0, "width": WIDTH, "height": panel["y"] + panel["height"] + 20}
            page.screenshot(path=ROOT / f"docs/images/{name}.png", full_page=True, clip=clip)
        page.set_content(fpa.report(fpa.fit(Tree(2, **TUNING["tokens"]).paths(8, 30)[0])).html)
        clip["height"] = page.locator(".axis:visible").bounding_box()["y"] + 30
        page.screenshot(path=ROOT / "docs/images/paths.png", full_page=True, clip=clip)
