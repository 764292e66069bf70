"""What can be seen of a function without calling it, for one that is too slow to call on all."""

import dis
import hashlib
import inspect
import re
import sys
import sysconfig
from argparse import Namespace
from collections.abc import Iterator, Set
from contextlib import suppress
from functools import partial
from itertools import islice
from numbers import Number
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from fpa_bayes.io.runs.scores import digest_of

_LIBRARIES = (sysconfig.get_path("stdlib"), "-packages")
_DEEPEST, _MOST_ITEMS, _LONGEST_FILE, _LONGEST_PATH = 12, 10**4, 10**7, 256


def definition(function: Any) -> dict[str, str]:
    """A digest of its code, and of each value and each function of the user's that it names.

    Comments, layout and installed packages do not count.
    """
    parts: dict[str, list[str]] = {}
    for name, part in _parts("code", function, {}, 0):
        parts.setdefault(name, []).append(part)
    return {name: digest_of(sorted(each)) for name, each in parts.items()}


def _parts(name: str, value: Any, seen: dict[int, Any], depth: int) -> Iterator[tuple[str, str]]:
    """What is `seen` is kept alive, so that its id is not used again."""
    if isinstance(value, str | Path):
        yield name, f"{value}{_contents(value)}"
    elif isinstance(value, re.Pattern):
        yield name, f"{value.pattern!r} {value.flags}"
    elif value is None or isinstance(value, Number | bytes):
        yield name, repr(value)
    elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
        yield name, f"{value.shape} {value.flat[:_MOST_ITEMS].tolist()}"
    elif depth > _DEEPEST or id(value) in seen:
        return
    elif isinstance(value, list | tuple | set | frozenset | dict):
        seen[id(value)] = value
        items = list(islice(value.items() if isinstance(value, dict) else value, _MOST_ITEMS))
        inner = [list(_parts(name, each, seen, depth + 1)) for each in items]
        own = [[part for of, part in each if of == name] for each in inner]
        yield name, digest_of(sorted(own) if isinstance(value, Set) else own)
        yield from ((of, part) for each in inner for of, part in each if of != name)
    else:
        seen[id(value)] = value
        for inner_name, each in _inside(name, value):
            yield from _parts(inner_name, each, seen, depth + 1)


def _inside(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, partial):
        yield from [(name, value.func), ("arguments", (value.args, value.keywords))]
    elif isinstance(value, SimpleNamespace | Namespace):
        yield name, vars(value)
    elif isinstance(value, MethodType):
        yield from [(name, value.__func__), (name, value.__self__)]
    elif isinstance(value, FunctionType) and _is_users(value.__code__.co_filename):
        steps = list(_steps(value.__code__))
        yield name, steps
        yield f"{name}'s defaults", (value.__defaults__, value.__kwdefaults__)
        used = {of: None for _, of in steps if isinstance(of, str)}
        named = {each: value.__globals__[each] for each in used if each in value.__globals__}
        for each, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            with suppress(ValueError):
                named[each] = cell.cell_contents
        yield from named.items()
        for each, module in named.items():
            if isinstance(module, ModuleType) and _is_users(getattr(module, "__file__", None)):
                yield from ((f"{each}.{n}", vars(module)[n]) for n in used if n in vars(module))
    elif wrapped := inspect.getattr_static(value, "__wrapped__", None):
        yield name, getattr(value, "__func__", wrapped)
    elif not isinstance(value, FunctionType | ModuleType):
        kind = value if isinstance(value, type) else type(value)
        classes = [each for each in kind.__mro__ if _is_users_class(each)]
        for owner in [*classes, value] if classes else ():
            for field, held in dict(getattr(owner, "__dict__", {})).items():
                if callable(held) or not field.startswith("__"):
                    yield f"{kind.__name__}.{field}", held


def _steps(code: CodeType) -> Iterator[tuple[str, Any]]:
    for step in dis.get_instructions(code):
        if isinstance(step.argval, CodeType):
            yield from _steps(step.argval)
        elif step.opname != "NOP":
            yield step.opname, step.argval


def _is_users(file: str | None) -> bool:
    return file is not None and not any(each in file for each in _LIBRARIES)


def _is_users_class(kind: type) -> bool:
    """One that a notebook or `runpy` defined has no file, and nor has a built-in one."""
    is_standard = kind.__module__.partition(".")[0] in sys.stdlib_module_names
    file = getattr(sys.modules.get(kind.__module__), "__file__", "")
    return not is_standard and _is_users(file)


def _contents(name: str | Path) -> str:
    """A digest of the file that this names, if it does."""
    with suppress(OSError, ValueError):
        if len(str(name)) < _LONGEST_PATH and (path := Path(name)).is_file():
            with path.open("rb") as file:
                return hashlib.blake2b(file.read(_LONGEST_FILE)).hexdigest()
    return ""
