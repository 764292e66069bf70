"""Write the Python and command references from the code: python docs/reference.py"""

import dataclasses
import inspect
import re
from itertools import groupby
from pathlib import Path

import typer
from numpydoc.docscrape import NumpyDocString

import fpa_bayes as fpa
from fpa_bayes.cli.app import app
from fpa_bayes.cli.collect import grouped

GENERATED = "<!-- Written by docs/reference.py. Edit the code, then run that. -->"
# By the start of a name's module; the first that fits is its topic.
TOPICS = {
    "Collecting rollouts": ("collection", "agents", "pipeline.intervening"),
    "Reading outcomes": ("outcomes", "data.sentences"),
    "Loading and saving": ("io", "datasets"),
    "Raw curves, subsets and simulations": ("data",),
    "Fitting": ("inference",),
    "Models": ("models",),
    "Reading a fit": ("analysis",),
    "Claims about groups and conditions": (
        "pipeline.claiming",
        "pipeline.contrasting",
        "pipeline.summarising",
    ),
    "Reports, plots and the study": ("pipeline", "reporting", "studies"),
    "Errors": ("errors",),
}


def public_names():
    names = {name: getattr(fpa, name) for name in fpa.__all__ if name != "datasets"}
    return names | {
        f"datasets.{name}": getattr(fpa.datasets, name) for name in fpa.datasets.__all__
    }


def python_reference():
    def topic(item):
        module = item[1].__module__.removeprefix("fpa_bayes.")
        return next(n for n, starts in enumerate(TOPICS.values()) if module.startswith(starts))

    ordered = sorted(public_names().items(), key=lambda item: (topic(item), item[0].lower()))
    groups = [(list(TOPICS)[number], dict(items)) for number, items in groupby(ordered, topic)]
    parts = [
        f"# Python reference\n\n{GENERATED}",
        "This page lists every public name. The examples assume `import fpa_bayes as fpa`. In a "
        "notebook,\n`fpa.NAME?` shows the same text.",
        table(
            ["For", "Names"],
            [
                [title, ", ".join(f"[`{n}`](#{n.replace('.', '').lower()})" for n in names)]
                for title, names in groups
            ],
        ),
    ]
    for title, names in groups:
        parts.append(f"## {title}")
        parts += [part for name, value in names.items() for part in entry(name, value) if part]
    return "\n\n".join(parts) + "\n"


def entry(name, value):
    doc = NumpyDocString(inspect.getdoc(value))
    yield f"### {name}"
    yield f"```text\nfpa.{name}{signature(value)}\n```"
    yield "\n".join(doc["Summary"])
    yield "\n".join(doc["Extended Summary"])
    for section, header in (("Parameters", "Parameter"), ("Attributes", "Attribute")):
        rows = [[described(each), " ".join(each.desc)] for each in doc[section]]
        yield rows and table([header, "Meaning"], rows)
    for result in doc["Returns"]:
        yield f"Returns `{result.type}`. {' '.join(result.desc)}".strip()
    yield "\n".join(doc["Notes"])
    example = re.sub(r" *# doctest:.*", "", "\n".join(doc["Examples"]))
    yield example and f"```pycon\n{example}\n```"


def described(parameter):
    """Its name and type. The signature has its default already."""
    kind = re.sub(r",? ?default.*", "", parameter.type)
    return f"`{parameter.name}`" + (f" ({kind})" if kind else "")


def signature(value):
    if isinstance(value, type) and issubclass(value, Exception):
        return ""
    found = inspect.signature(value)
    factories = {
        field.name: field.default_factory()
        for field in (dataclasses.fields(value) if dataclasses.is_dataclass(value) else ())
        if callable(field.default_factory)
    }
    bare = [
        each.replace(annotation=each.empty, default=factories.get(each.name, each.default))
        for each in found.parameters.values()
    ]
    text = str(found.replace(parameters=bare, return_annotation=found.empty))
    text = re.sub(r"\w+Path\((.*?)\)", r"\1", text)
    return re.sub(r"(.{70,88},) (?=.{10})", "\\1\n    ", text)


def command_reference():
    commands = typer.main.get_command(app).commands
    parts = [
        f"# Command reference\n\n{GENERATED}",
        "`fpa COMMAND --help` prints the same options, and `fpa --version` the version. Bad input "
        "gets one\nmessage on standard error and exit status 1, with nothing overwritten. A wrong "
        "option gets status 2.",
    ]
    for name, command in commands.items():
        arguments = [p for p in command.params if p.param_type_name == "argument"]
        usage = " ".join(["fpa", name, *map(placeholder, arguments), "[OPTIONS]"])
        parts += [f"## fpa {name}", f"```text\n{usage}\n```", inspect.cleandoc(command.help)]
        groups = grouped(command.params) if name == "collect" else {"": command.params}
        for title, options in groups.items():
            parts += [f"### {title}"] if title else []
            parts.append(table(["Option", "Default", "Meaning"], map(option_row, options)))
    return "\n\n".join(parts) + "\n"


def placeholder(option):
    return option.metavar or option.name.upper()


def option_row(option):
    is_flag = getattr(option, "is_flag", False)
    names = " / ".join(word for word in option.opts + option.secondary_opts if word[0] == "-")
    shown = names if is_flag else f"{names} {placeholder(option)}".strip()
    has_default = option.default not in (None, (), []) and (not is_flag or option.secondary_opts)
    default = ("on" if option.default else "off") if is_flag else f"`{option.default}`"
    return [f"`{shown}`", default if has_default else "", option.help or ""]


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(c.replace('|', r'\|') for c in line)} |" for line in lines)


PAGES = {"api.md": python_reference, "commands.md": command_reference}

if __name__ == "__main__":
    for page, write in PAGES.items():
        Path(__file__).with_name(page).write_text(write(), encoding="utf-8")
