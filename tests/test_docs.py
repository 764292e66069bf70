"""The manual's examples run, its links lead somewhere, and its reference is complete."""

import re
import shlex
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
import typer

import fpa_bayes as fpa
from fpa_bayes.cli.app import app

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    """Each fenced block, and whether a `<!-- needs … -->` line excuses it from running."""
    pattern = rf"^(<!-- needs .*? -->\n+)?```{language}\n((?s:.*?))^```"
    return re.findall(pattern, page.read_text(encoding="utf-8"), re.MULTILINE)


def commands():
    return typer.main.get_command(app).commands


@pytest.mark.filterwarnings("ignore::fpa_bayes.FpaWarning")
@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    for excuse, code in blocks(page, "python"):
        compiled = compile(code, page.name, "exec")
        if not excuse:
            exec(compiled, namespace)
    plt.close("all")


@every_page
def test_commands_use_options_that_exist(page):
    text = "".join(code for _, code in blocks(page, "sh")).replace("\\\n", " ")
    for name, rest in re.findall(r"\bfpa ([a-z]+)(.*)", text):
        known = {word for p in commands()[name].params for word in p.opts + p.secondary_opts}
        used = {
            word.partition("=")[0] for word in shlex.split(rest, comments=True) if word[:2] == "--"
        }
        assert used <= known | {"--help"}


@every_page
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_has_every_name_and_option():
    api = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    assert [name for name in fpa.__all__ if not re.search(rf"`{name}\b", api)] == []
    manual = (ROOT / "docs/commands.md").read_text(encoding="utf-8")
    options = {o for c in commands().values() for p in c.params for o in p.opts if o[:2] == "--"}
    assert sorted(option for option in options if not re.search(rf"{option}\b", manual)) == []
