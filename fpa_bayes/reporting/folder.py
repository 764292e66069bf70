"""A question's folder of results: its name, and what goes into it."""

import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from fpa_bayes.analysis.comparison import Analysis
from fpa_bayes.io.files import write_csv
from fpa_bayes.io.fits import save_fit
from fpa_bayes.reporting.figures import overview, png
from fpa_bayes.reporting.methods import methods
from fpa_bayes.reporting.page import TABLES, render, tables

QUESTION_FILES = ("report.html", "curve.png", *TABLES, "methods.txt", "fit.nc")
_LONGEST_NAME = 60
_RESERVED_ON_WINDOWS = re.compile(r"con|prn|aux|nul|com\d|lpt\d", re.IGNORECASE)


def question_folders(names: Iterable[str], under: str = "questions") -> dict[str, str]:
    """A relative folder for each question, safe in a link and distinct on any file system."""
    folders, taken = {}, set()
    for name in names:
        plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
        stem = re.sub(r"[^\w-]+", "_", plain)[:_LONGEST_NAME].strip("_-") or "question"
        stem += "_" * bool(_RESERVED_ON_WINDOWS.fullmatch(stem))
        folder, number = stem, 1
        while folder.lower() in taken:
            number += 1
            folder = f"{stem}-{number}"
        taken.add(folder.lower())
        folders[name] = f"{under}/{folder}"
    return folders


def write_question(
    analysis: Analysis, folder: Path, name: str | None = None, place: str | None = None
) -> None:
    """One of many questions has a `name`, and a `place` below their index."""
    found, fit = analysis.main, analysis.main.fit.copy()
    fit.attrs = fit.attrs | {"min_size": found.min_size, "min_probability": found.min_probability}
    # The folder's own name may have been cut down.
    fit.attrs = fit.attrs | ({} if name is None else {"question_name": name})
    save_fit(fit, folder / "fit.nc")
    for file, table in tables(analysis).items():
        write_csv(table, folder / file)
    (folder / "curve.png").write_bytes(png(overview(analysis)))
    (folder / "methods.txt").write_text(f"{methods(found)}\n", encoding="utf-8")
    (folder / "report.html").write_text(render(analysis, name, place), encoding="utf-8")
