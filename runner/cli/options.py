"""The flags that several commands share. Those that are also settings come from the settings' model."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from runner.config.declaration import Command
from runner.config.settings import DECLARATIONS, Settings, flag_for, keys_for
from runner.errors import UsageError
from runner.units import format_duration, parse_duration, parse_size

Flags = dict[str, Any]

Task = Annotated[str | None, typer.Argument(metavar="TASK", help="What Codex is to do.", show_default=False)]
TaskFile = Annotated[str | None, typer.Option(metavar="FILE", help="Read the task from a file; - is standard input.")]
Worktree = Annotated[bool, typer.Option("--worktree", help="Work in a new worktree and branch. This is the default.")]
Base = Annotated[str | None, typer.Option(metavar="REF", help="The commit to start from. Default: HEAD.")]
Branch = Annotated[str | None, typer.Option(metavar="NAME", help="The result's branch, which must not exist yet.")]
IncludeDirty = Annotated[bool, typer.Option("--include-dirty", help="Start from a snapshot of your uncommitted work.")]
Folder = Annotated[
    Path | None, typer.Option("--workspace", metavar="DIR", help="The agent edits this folder in place.")
]
Scratch = Annotated[bool, typer.Option("--scratch", help="Start from an empty folder.")]
Trusted = Annotated[bool, typer.Option("--trusted", help="Trust this code with your login, for this run.")]
Untrusted = Annotated[bool, typer.Option("--untrusted", help="This is a stranger's code: it gets nothing of yours.")]
Detach = Annotated[bool, typer.Option("--detach", help="Return once preflight has passed.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Print the effective plan, and create nothing.")]

SETUP_KEYS = (
    *("setup", "setup_inputs", "setup_allow_host", "setup_timeout", "ro", "memory", "cpus", "disk"),
    *("policy", "seccomp", "backend", "image"),
)


def with_settings(
    name: Command = "start", only: Collection[str] = ()
) -> Callable[[Callable[..., int]], Callable[..., int]]:
    """Give a command the flags that are declared for it. It receives those that were typed as ``flags``."""
    keys = list(only) or keys_for(name)

    def decorate(command: Callable[..., int]) -> Callable[..., int]:
        @functools.wraps(command)
        def wrapper(**values: Any) -> int:
            typed = {key: values.pop(key) for key in keys}
            return command(flags={key: value for key, value in typed.items() if value not in (None, [])}, **values)

        own = [p.replace(kind=p.KEYWORD_ONLY) for p in inspect.signature(command).parameters.values()]
        parameters = [p for p in own if p.name != "flags"] + [_parameter(key) for key in keys]
        wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return wrapper

    return decorate


def _parameter(key: str) -> inspect.Parameter:
    field = Settings.model_fields[key]
    flag = flag_for(key).removeprefix("--")
    metavar = DECLARATIONS[key].metavar
    text = field.description or ""
    annotation: Any
    if isinstance(field.default, bool):
        annotation = Annotated[bool | None, typer.Option(f"--{flag}/--no-{flag}", help=text, show_default=False)]
    elif isinstance(field.default, list):
        annotation = Annotated[list[str] | None, typer.Option(f"--{flag}", metavar=metavar, help=f"{text} Repeatable.")]
    else:
        if field.default is not None:
            text += f" Default: {format_duration(field.default) if metavar == 'TIME' else field.default}."
        annotation = Annotated[str | None, typer.Option(f"--{flag}", metavar=metavar, help=text)]
    return inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def seconds(flag: str, text: str) -> float:
    with _explaining(flag):
        return parse_duration(text)


def size(flag: str, text: str) -> int:
    with _explaining(flag):
        return parse_size(text)


@contextlib.contextmanager
def _explaining(flag: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        cause, _, fix = str(error).rpartition("; ")
        raise UsageError("bad_option", f"{flag}: {cause}", fix) from None
