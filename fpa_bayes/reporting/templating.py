"""What every page shares: its templates' environment, and how it is shown and saved."""

import re
from dataclasses import dataclass, field
from html import escape, unescape
from importlib import resources
from importlib.metadata import version
from pathlib import Path

from jinja2 import BaseLoader, ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from fpa_bayes.errors import FpaError
from fpa_bayes.io.files import atomic_path, require_replaceable
from fpa_bayes.io.results import looks_like_a_result
from fpa_bayes.reporting import text
from fpa_bayes.reporting.outcomes import on_dark


@dataclass(frozen=True)
class Report:
    """A finished page, which shows itself in a notebook. `path` is where it was written."""

    html: str = field(repr=False)
    path: Path | None = None

    @property
    def methods(self) -> str | None:
        """The page's methods paragraph, as text. A page about many fits has none."""
        found = re.search(r'<p id="methods">([^<]*)</p>', self.html)
        return unescape(found[1]) if found else None

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles and script apart from the notebook's.
        return (
            f'<iframe srcdoc="{escape(self.html)}" sandbox="allow-scripts allow-downloads" '
            'title="Forking Paths Analysis" style="width:100%;height:900px;border:0"></iframe>'
        )


def is_page(path: Path) -> bool:
    return path.suffix.lower() in (".html", ".htm")


def written(html: str, path: str | Path | None) -> Report:
    path = None if path is None else Path(path).expanduser()
    if path is not None:
        if not is_page(path):
            raise FpaError(f"{path}: the report is a web page, so its name must end in .html")
        problem = "exists and is not a report; move it, or choose another name"
        require_replaceable(path, looks_like_a_result, problem)
        with atomic_path(path) as scratch:
            scratch.write_text(html, encoding="utf-8")
    return Report(html, path)


def environment(*loaders: BaseLoader) -> Environment:
    """Escapes every value. Templates from `loaders` can extend `base.html` and use `parts.html`."""
    jinja = Environment(
        loader=ChoiceLoader([*loaders, PackageLoader("fpa_bayes.reporting")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    jinja.globals |= {"asset": _asset, "version": version("fpa-bayes")}
    jinja.globals["worst_case_is"] = text.WORST_CASE_IS
    filters = (text.abridged, text.counted, text.in_chunks, text.quoted, text.visible, on_dark)
    jinja.filters |= {each.__name__: each for each in filters}
    jinja.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return jinja


def render_template(template: str, /, **values: object) -> str:
    return environment().get_template(template).render(values)


def _asset(name: str) -> Markup:
    """A style sheet or script of ours, to put in a page as it is."""
    return Markup((resources.files("fpa_bayes.reporting") / "assets" / name).read_text("utf-8"))
