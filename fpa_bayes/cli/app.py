"""The command's entry point."""

import sys
import warnings
from typing import Annotated

import typer

from fpa_bayes.cli.check import check
from fpa_bayes.cli.collect import CollectCommand, collect
from fpa_bayes.cli.collect_options import PricedCommand
from fpa_bayes.cli.contrast import contrast
from fpa_bayes.cli.demo import demo
from fpa_bayes.cli.export import export
from fpa_bayes.cli.fit import fit
from fpa_bayes.cli.forecast import forecast
from fpa_bayes.cli.intervene import intervene
from fpa_bayes.cli.judge import judge
from fpa_bayes.cli.study import study
from fpa_bayes.cli.summary import summary
from fpa_bayes.errors import FpaError, FpaWarning, printable

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print("fpa-bayes", version("fpa-bayes"))
        raise typer.Exit


_VERSION = typer.Option("--version", help="Show the version and exit.", callback=_print_version)


@app.callback()
def about(version: Annotated[bool, _VERSION] = False) -> None:
    """Find the tokens that decide a language model's answer."""


app.command()(demo)
app.command(cls=CollectCommand)(collect)
for command in (forecast, fit, export, judge, check, intervene, summary, contrast, study):
    app.command(cls=PricedCommand if command in (judge, check, intervene) else None)(command)


def _show_warning(
    message: Warning | str, category: type[Warning], *_: object, **__: object
) -> None:
    label = "Note" if issubclass(category, FpaWarning) else category.__name__
    print(f"{label}: {printable(message)}", file=sys.stderr)


def main() -> None:
    """Run the command. What the user can mend ends in one message, not a traceback."""
    warnings.showwarning = _show_warning
    try:
        app()
    except (FpaError, OSError) as error:
        sys.exit(f"Error: {printable(error)}")
