"""The report's size and speed: on Llama row 39, on long paths, and in a browser.

python benchmarks/report.py
"""

import shutil
import statistics
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

from common import ROW_39, timed
from playwright.sync_api import sync_playwright

import fpa_bayes as fpa

LENGTHS = (3_500, 10_000, 35_000)
OUTCOMES = 5
# The time from an action until the frame after it has been painted.
UNTIL_PAINTED = """async ([selector, key]) => {
    const [target, start] = [document.querySelector(selector), performance.now()];
    if (key) target.dispatchEvent(new KeyboardEvent("keydown", { key }));
    else target.click();
    await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
    return performance.now() - start;
}"""
# A process inherits the peak memory of its parent, so a small one stands between.
LAUNCHER = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""
ACTIONS = {
    "next token": [("#response", "ArrowRight")],
    "next fork": [("#response", "n")],
    "zoom": [("#chart", "+"), ("#chart", "-")],
    "switch model": [("[data-model='1']", None), ("[data-model='0']", None)],
}


def run_fit(source, out, *options):
    """The peak memory of `fpa fit` in a process of its own, in MB."""
    main = "from fpa_bayes.cli.app import main; main()"
    command = [sys.executable, "-c", main, "fit", source, "--out", out, *options]
    peak = subprocess.check_output([sys.executable, "-c", LAUNCHER, *command])
    return int(peak) / (1e6 if sys.platform == "darwin" else 1e3)


def in_browser(browser, report):
    page, requests = browser.new_page(), []
    page.on("request", lambda request: requests.append(request.url))
    _, seconds = timed(page.goto, report.as_uri())
    others = [url for url in requests if not url.startswith(("data:", report.as_uri()))]
    figures = [f"opens in {seconds:.2f} s", f"{len(others)} requests"]
    for name, steps in ACTIONS.items():
        if page.locator(steps[0][0]).count():
            times = [page.evaluate(UNTIL_PAINTED, step) for step in steps * 6]
            figures.append(f"{name} {statistics.median(times):.0f} ms")
    page.close()
    return ", ".join(figures)


def main(folder):
    warnings.simplefilter("ignore", fpa.FpaWarning)
    fit = fpa.fit(fpa.thin(fpa.load(ROW_39), 20))
    fpa.report(fit)
    print(f"fpa.report of row 39 at S=20, warm: {timed(fpa.report, fit)[1]:.1f} s")

    runs = {"row 39, S=20": (ROW_39, "--samples", "20")}
    for length in LENGTHS:
        data, _ = fpa.simulate(positions=length, outcomes=OUTCOMES, forks=5, samples=10)
        fpa.save(data, folder / f"{length}.nc")
        # A fixed penalty and bandwidth bring in the paper's model, so the switch is timed too.
        both = ("--penalty", "32", "--bandwidth", "32") if length == 10_000 else ()
        runs[f"{length:,} positions"] = (folder / f"{length}.nc", *both)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for name, (source, *options) in runs.items():
            memory, seconds = timed(run_fit, source, folder / "results", *options)
            report = folder / "results" / "report.html"
            size = report.stat().st_size / 1e6
            print(f"{name}: fpa fit {seconds:.0f} s, {memory:.0f} MB; report.html {size:.2f} MB")
            print(f"  {in_browser(browser, report)}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
