"""Run notebooks and store their outputs, without progress bars, logs or timings.

python notebooks/execute.py                            # all of them
python notebooks/execute.py notebooks/1-first-analysis.ipynb
"""

import sys
import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient

_LONGEST_CELL_SECONDS = 900
_RICH_OUTPUT = '<pre style="white-space:pre'


def execute(path):
    """The notebook after a run in an empty folder. A cell that fails raises."""
    notebook = nbformat.read(path, as_version=4)
    with tempfile.TemporaryDirectory() as folder:
        client = NotebookClient(notebook, timeout=_LONGEST_CELL_SECONDS, record_timing=False)
        client.execute(cwd=folder)
    notebook.metadata.pop("widgets", None)
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if not _is_progress(output)]
    return notebook


def _is_progress(output):
    shown = output.get("data", {})
    is_bar = shown.get("text/html", "").startswith(_RICH_OUTPUT) or any(
        "widget" in k for k in shown
    )
    return is_bar or output.get("name") == "stderr"


if __name__ == "__main__":
    for path in sys.argv[1:] or sorted(Path(__file__).parent.glob("*.ipynb")):
        print(f"Running {path}", flush=True)
        nbformat.write(execute(path), path)
