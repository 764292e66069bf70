import json
import re
from pathlib import Path

import nbformat
import pytest

from notebooks.execute import execute

NOTEBOOKS = sorted((Path(__file__).parent.parent / "notebooks").glob("*.ipynb"))
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def plots(notebook):
    return sum("image/png" in output.get("data", {}) for output in outputs(notebook))


def marked(path):
    needs_engine = json.loads(path.read_bytes())["metadata"].get("needs_engine")
    return pytest.param(path, id=path.stem, marks=[pytest.mark.engine] if needs_engine else [])


@pytest.mark.slow
@pytest.mark.parametrize("path", list(map(marked, NOTEBOOKS)))
def test_it_runs_and_draws_the_plots_that_it_stores(path, monkeypatch, request):
    if request.node.get_closest_marker("engine"):
        pytest.importorskip("transformers")
    if re.search(r"datasets\.(load|fetch|trace)", path.read_text(encoding="utf-8")):
        request.getfixturevalue("downloads")
    monkeypatch.delenv("MPLBACKEND", raising=False)
    assert plots(execute(path)) == plots(nbformat.read(path, as_version=4)) > 0


@each_notebook
def test_it_is_stored_fit_to_read(path, root):
    notebook = nbformat.read(path, as_version=4)
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1))
    assert not [output for output in outputs(notebook) if output.get("name") == "stderr"]
    text = json.dumps(
        [
            output.get("text", output.get("data", {}).get("text/plain"))
            for output in outputs(notebook)
        ]
    )
    assert not re.search(rf"{re.escape(str(root))}/|site-packages|/tmp/|━", text)
    assert path.stat().st_size < 1_000_000
