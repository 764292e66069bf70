"""The report's size and speed: on Llama row 39, on long responses, and in a browser.

python benchmarks/report.py              # all of them
python benchmarks/report.py trace index  # or some: row39, trace, episode, index, 3500, 10000, 35000
"""

import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from copy import copy
from pathlib import Path

import numpy as np
import pandas as pd
from common import ROW_39, timed
from playwright.sync_api import sync_playwright

import fpa_bayes as fpa
from fpa_bayes.analysis.comparison import Analysis
from fpa_bayes.analysis.findings import Findings
from fpa_bayes.analysis.groups.summary import Summary
from fpa_bayes.data.building import build_dataset
from fpa_bayes.data.keys import Key
from fpa_bayes.reporting.index import Index, QuestionRow, write_index

CASES = ("row39", "trace", "episode", "index", "3500", "10000", "35000")
OUTCOMES = 5
# The time from an action until the frame after it has been painted.
UNTIL_PAINTED = """async ([selector, key]) => {
    const [target, start] = [document.querySelector(selector), performance.now()];
    if (key) target.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
    else target.click();
    await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
    return performance.now() - start;
}"""
# A process inherits the peak memory of its parent, so a small one stands between.
LAUNCHER = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, capture_output=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss)"""
ACTIONS = {
    "next token": [("#response", "ArrowRight")],
    "next fork": [("#response", "n")],
    "sort": [("[data-sort=question]", None)],
    "open a result": [(".result summary", None)],
    "zoom": [("#chart", "+"), ("#chart", "-")],
    "switch model": [("[data-model='1']", None), ("[data-model='0']", None)],
}


def run_fit(source, out, *options):
    """The CPU seconds and peak megabytes of `fpa fit`, in a process of its own."""
    main = "from fpa_bayes.cli.app import main; main()"
    command = [sys.executable, "-c", main, "fit", source, "--out", out, *options]
    seconds, peak = subprocess.check_output([sys.executable, "-c", LAUNCHER, *command]).split()
    return float(seconds), int(peak) / (1e6 if sys.platform == "darwin" else 1e3)


def long_trace(tokens=16_000, sentences=600, rollouts=10_000):
    """A made-up trace with three forks. Each rollout has text as long as the rest of the trace."""
    rng = np.random.default_rng(0)
    words = np.array([f" w{number}" for number in range(300)], object)
    starts = np.linspace(0, tokens, sentences, endpoint=False).astype(int)
    base = rng.choice(words, tokens)
    base[starts], base[starts - 1] = " Then", "."
    rows = np.arange(rollouts) % sentences
    chance = np.array([0.3, 0.7, 0.4, 0.95])[rows * 4 // sentences]
    wrong = rng.zipf(2, rollouts).astype(str)
    table = pd.DataFrame({"branch": rows, "length": tokens - starts[rows]})
    table["outcome"] = np.where(rng.random(rollouts) < chance, "0", wrong)
    table["text"] = ["".join(rng.choice(words, length).tolist()) for length in table["length"]]
    branches = pd.DataFrame({"position": starts, "token": " Then", "prob": 1.0, "is_base": True})
    return build_dataset(
        branches, table, design="per-branch", base_tokens=base.tolist(), correct_answer="0"
    )


def long_episode(folder, turns=300, output=5_000_000, samples=10):
    """A made-up episode. A fifth of its tools' output is one result, and no two commands agree."""

    def turn(command, size):
        function = {"name": "bash", "arguments": json.dumps({"command": command})}
        return [
            {"role": "assistant", "content": "I will look at the next file. " * 5}
            | {"tool_calls": [{"id": "c", "function": function}], "reasoning": "Let me see. " * 60},
            {"role": "tool", "content": f"{command}: a line of what it printed\n" * (size // 40)},
        ]

    def finish(prefix, seed):
        rng = np.random.default_rng(seed)
        passes = rng.random() < (0.8 if len(prefix) < turns else 0.2)
        later = [message for n in range(8) for message in turn(f"cat {seed}/{n}", 400)]
        return fpa.Episode("pass" if passes else "fail", later)

    sizes = [output // 5] + [output * 4 // 5 // (turns - 1)] * (turns - 1)
    messages = [each for n, size in enumerate(sizes) for each in turn(f"cat {n:07}", size)]
    transcript = [{"role": "user", "content": "Mend the build."}, *messages]
    return fpa.collect(transcript=transcript, agent=finish, samples=samples, out=folder / "run")


def source_of(case, folder):
    """The arguments of `fpa fit` for a case."""
    if case == "row39":
        return ROW_39, "--samples", "20"
    if case == "trace":
        data = long_trace()
    elif case == "episode":
        data = long_episode(folder)
    else:
        data, _ = fpa.simulate(positions=int(case), outcomes=OUTCOMES, forks=5, samples=10)
    fpa.save(data, folder / f"{case}.nc")
    # A fixed penalty and bandwidth bring in the paper's model, so the switch is timed too.
    both = ("--penalty", "32", "--bandwidth", "32") if case == "10000" else ()
    return folder / f"{case}.nc", *both


def large_index(folder, questions=1000):
    """The index of one real question's entry, repeated."""
    analysis = Analysis(Findings.of(fpa.fit(fpa.thin(fpa.load(ROW_39), 20))))
    entry = QuestionRow("row39", "questions/row39", analysis)
    entries = [copy(entry) for _ in range(questions)]
    for number, each in enumerate(entries):
        each.name = f"q{number}"
    start = time.process_time()
    summary = Summary.of({"all": {Key(each.name): entry.member.digest for each in entries}})
    write_index(Index(entries, {}, summary, {}), folder)
    return time.process_time() - start


def in_browser(browser, report):
    page, requests = browser.new_page(), []
    page.on("request", lambda request: requests.append(request.url))
    _, seconds = timed(page.goto, report.as_uri())
    others = [url for url in requests if not url.startswith(("data:", report.as_uri()))]
    figures = [f"opens in {seconds:.2f} s", f"{len(others)} requests"]
    for name, steps in ACTIONS.items():
        if page.locator(steps[0][0]).count():
            times = [page.evaluate(UNTIL_PAINTED, step) for step in steps * 6]
            figures.append(f"{name} {statistics.median(times):.0f} ms (at most {max(times):.0f})")
    if page.locator(".turn").count():
        _, seconds = timed(page.fill, "#search", "cat 0000299")
        figures.append(f"search {1000 * seconds:.0f} ms")
    page.close()
    return ", ".join(figures)


def main(folder, cases):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for case in cases:
            out = folder / case
            if case == "index":
                page, made = out / "index.html", f"written in {large_index(out):.0f} s of CPU"
            else:
                source, *options = source_of(case, folder)
                seconds, memory = run_fit(source, out, *options)
                page, made = out / "report.html", f"fpa fit {seconds:.0f} s of CPU, {memory:.0f} MB"
            print(f"{case}: {made}; {page.name} {page.stat().st_size / 1e6:.2f} MB", flush=True)
            print(f"  {in_browser(browser, page)}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name), sys.argv[1:] or CASES)
