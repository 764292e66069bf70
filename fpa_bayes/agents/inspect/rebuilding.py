"""The task, the model and the settings of a logged evaluation, made again with consent."""

import json
import re
import sys
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from inspect_ai import Task, list_tasks
from inspect_ai._eval.context import init_model_context
from inspect_ai._eval.loader import create_file_tasks, load_file_tasks
from inspect_ai._eval.registry import task_create
from inspect_ai._util.dotenv import init_dotenv
from inspect_ai._util.registry import registry_kwargs
from inspect_ai.log import EvalLog
from inspect_ai.model import Model, get_model
from inspect_ai.solver import SolverSpec
from inspect_ai.util import TokenLimit

from fpa_bayes.engines.consent import agrees
from fpa_bayes.errors import FpaError, FpaWarning, printable

_KEPT = "message_limit turn_limit time_limit working_limit cost_limit retry_on_error max_sandboxes"
_OVERSIGHT = ("approval", "review", "sentinel")
# An address, a file of code, or a model or registered object that Inspect would make.
_MORE_THAN_DATA = re.compile(
    r'://|\w:\d\d|\.(com|net|org|io|py)\b|(\d+\.){3}\d|"(base_url|params)":'
)
# These can change which model answers, or who pays.
_MORE_THAN_SAMPLING = ("extra_body", "extra_headers", "fallback_models")
_EFFECTS = "Each rollout runs the log's tool calls again, with all their side effects."


@dataclass
class Rebuilder:
    """`task`, `model` and `server` are the user's own, and so they need no consent."""

    log: EvalLog
    task: Any
    model: Any
    server: str | None
    is_trusted: bool

    def rebuilt(self) -> tuple[Task, dict[str, Any]]:
        """The task, and the rest of the arguments of Inspect's `eval`."""
        spec = self.log.eval
        self._require(self._named())
        try:
            task, options = self._built()
        except FpaError:
            raise
        except Exception as error:
            raise FpaError(f"the task {spec.task} can't be made again: {error}") from error
        # What `eval` was given in place of the task's own shows only now.
        changed = {
            name: getattr(spec.config, name) for name in _OVERSIGHT if not getattr(task, name)
        }
        if spec.sandbox and spec.sandbox.type != (task.sandbox and task.sandbox.type):
            changed["sandbox"] = spec.sandbox
        changed = {name: value for name, value in changed.items() if value}
        self._require([f"use the {name} {_shown(value)}" for name, value in changed.items()])
        sandbox = changed.get("sandbox") or task.sandbox
        where = f"a {sandbox.type} sandbox" if sandbox else "no sandbox of its own"
        doing = f"Replaying {spec.task} on {options['model']}, in {where}. {_EFFECTS}"
        print(printable(doing), file=sys.stderr)
        return task, options | changed | self._settings()

    def _named(self) -> list[str]:
        """All that would run, or would get a key, only because the log names it."""
        spec, named = self.log.eval, []
        arguments = _shown(spec.task_args_passed)
        if self.task is None:
            named.append(f"import and run the task {self._logged_task()}, with {arguments}")
            if spec.sandbox:
                named.append(f"use the sandbox {_shown(spec.sandbox)}")
            oversight = {name: getattr(spec.config, name) for name in _OVERSIGHT}
            named += [f"use the {name} {_shown(each)}" for name, each in oversight.items() if each]
        elif not isinstance(self.task, Task) and _MORE_THAN_DATA.search(arguments):
            named.append(f"give the task the arguments {arguments}")
        if spec.solver:
            named.append(f"run the solver {spec.solver}, with {_shown(spec.solver_args_passed)}")
        models = [(each.model, each.base_url, each.args) for each in self._roles()]
        if not isinstance(self.model, Model):
            address = None if self.server else spec.model_base_url
            models.append((self.model or spec.model, address, spec.model_args))
        for name, address, options in models:
            named += [f"send your key for {name} to {address}"] * bool(address)
            named += [f"load {name} with {_shown(options)}"] * bool(options)
        others = (each.model for each in self._roles() if each.model != spec.model)
        named += [f"call the model {name}, which the log gives a role" for name in others]
        configs = [self.log.plan.config]
        configs += [] if isinstance(self.model, Model) else [spec.model_generate_config]
        for config in configs + [each.config for each in self._roles()]:
            settings = _shown(config)
            if "://" in settings or any(getattr(config, each) for each in _MORE_THAN_SAMPLING):
                named.append(f"ask the model with {settings}")
        return list(dict.fromkeys(named))

    def _require(self, named: list[str]) -> None:
        if not named or self.is_trusted:
            return
        listed = "".join(f"\n- {' '.join(each.split())}" for each in named)
        told = f"to replay this log is to do what it names:{listed}\n{_EFFECTS}"
        if not agrees(printable(f"T{told[1:]} Go on? [y/N] ")):
            raise FpaError(f"{told} None of this was done. {self._advice()}")
        self.is_trusted = self.task is None

    def _advice(self) -> str:
        """An option is advised only if it would shorten the list."""
        ways = {
            "name the task yourself with --task FILE.py@NAME": replace(
                self, task="?" if self.task is None else self.task
            ),
            "give the model's address with --server": replace(self, server=self.server or "?"),
        }
        named = set(self._named())
        useful = [way for way, then in ways.items() if named - set(then._named())]
        agree = "agree to it all with --trust-log (trust_log=True in Python)"
        return f"You can {', or '.join([*useful, agree])}"

    def _logged_task(self) -> str:
        spec = self.log.eval
        name = spec.task_registry_name or spec.task
        return f"{spec.task_file}@{name}" if spec.task_file else name

    def _roles(self) -> list[Any]:
        roles = (self.log.eval.model_roles or {}).values()
        return [each for role in roles for each in (role if isinstance(role, list) else [role])]

    def _built(self) -> tuple[Task, dict[str, Any]]:
        spec, task = self.log.eval, self._logged_task() if self.task is None else self.task
        file, name = _located(str(task), spec.task) if isinstance(task, str | Path) else (None, "")
        init_dotenv()
        if file:
            # Before the model is made, since the file may be what registers its provider.
            load_file_tasks(file)
        model = self.model
        if not isinstance(model, Model):
            address = self.server or spec.model_base_url
            model = _model(
                model or spec.model, spec.model_generate_config, address, spec.model_args
            )
        roles: dict[str, Any] = {}
        for role, given in (spec.model_roles or {}).items():
            listed = given if isinstance(given, list) else [given]
            models = [_model(one.model, one.config, one.base_url, one.args) for one in listed]
            roles[role] = models if isinstance(given, list) else models[0]
        init_model_context(model, roles)
        if file:
            (task,) = create_file_tasks(file, [name], spec.task_args_passed)
        elif name:
            task = task_create(name, **spec.task_args_passed)
        elif callable(task):
            task = task(**registry_kwargs(**spec.task_args_passed))
        if not isinstance(task, Task):
            raise FpaError(f"task is {task!r:.60}; it must be a Task, its function or FILE.py@NAME")
        options: dict[str, Any] = {"model": model, "model_roles": roles or None}
        if spec.solver:
            arguments = spec.solver_args or {}, spec.solver_args_passed or {}
            options["solver"] = SolverSpec(spec.solver, *arguments)
        return task, options

    def _settings(self) -> dict[str, Any]:
        limits, config = self.log.eval.config, self.log.plan.config
        if self.log.eval.model_generate_config.merge(config).temperature == 0:
            note = "the log's temperature is 0, so the rollouts of a position will hardly differ"
            warnings.warn(note, FpaWarning, stacklevel=2)
        settings = {name: getattr(limits, name) for name in _KEPT.split()}
        if limits.token_limit is not None:
            kind = limits.token_limit_type or "all"
            settings["token_limit"] = TokenLimit(tokens=limits.token_limit, type=kind)
        return settings | {name: value for name, value in config if value is not None}


def _model(name: str, config: Any, address: str | None, options: dict[str, Any]) -> Model:
    # Some providers seed their generator once, and a resumed run would repeat its rollouts.
    config = config.model_copy(update={"seed": None})
    return get_model(name, config=config, base_url=address, memoize=False, **options)


def _located(task: str, logged_name: str) -> tuple[Path | None, str]:
    """The file of "FILE.py", "FILE.py@NAME" or a package's task, and the task's name."""
    path, _, name = task.rpartition("@") if ".py@" in task else (task, "", "")
    if not path.endswith(".py"):
        return None, task
    if not (file := Path(path).expanduser().resolve()).is_file():
        raise FpaError(f"there is no file {file}; give the task with --task FILE.py@NAME")
    names = [each.name for each in list_tasks(file.name, root_dir=file.parent)]
    if (name := name or (names[0] if len(names) == 1 else logged_name)) not in names:
        raise FpaError(f"{file} has no task {name!r}; it has {', '.join(names) or 'none'}")
    return file, name


def _shown(value: Any) -> str:
    return json.dumps(value, default=lambda each: each.model_dump(mode="json", exclude_none=True))
