"""The Jinja environment of every page."""

from importlib import resources
from importlib.metadata import version

from jinja2 import BaseLoader, ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from fpa_bayes.reporting import text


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
    jinja.filters |= {"counted": text.counted, "decimal": text.decimal, "visible": text.visible}
    jinja.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return jinja


def _asset(name: str) -> Markup:
    """A style sheet or script of ours, to put in a page as it is."""
    return Markup((resources.files("fpa_bayes.reporting") / "assets" / name).read_text("utf-8"))
