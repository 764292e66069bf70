"""Take the README's picture of the report, from the shipped example.

python benchmarks/report_picture.py
"""

import shutil
from pathlib import Path

from playwright.sync_api import sync_playwright

import fpa_bayes as fpa

PICTURE = Path(__file__).parents[1] / "docs" / "images" / "report.png"
WIDTH = 1200

if __name__ == "__main__":
    report = fpa.report(fpa.fit(fpa.datasets.example()), diagnostic_plots=False)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": WIDTH, "height": 900}, device_scale_factor=1.6)
        page.set_content(report.html)
        panel = page.locator("#selection").bounding_box()
        clip = {"x": 0, "y": 0, "width": WIDTH, "height": panel["y"] + panel["height"] + 20}
        page.screenshot(path=PICTURE, full_page=True, clip=clip)
