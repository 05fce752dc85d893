"""The flags that several commands share. Those that are also settings come from their declarations."""

import functools
import inspect
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer
from pydantic import BaseModel

from runner.config.declaration import Command, declarations_of
from runner.config.help_groups import HelpGroup
from runner.config.invalid import InvalidValue
from runner.config.settings import Settings, keys_for
from runner.errors import UsageError
from runner.units import format_duration, format_size, parse_duration, parse_size

Flags = dict[str, Any]
_Decorator = Callable[[Callable[..., int]], Callable[..., int]]
_Amount = TypeVar("_Amount")


def option(*names: str, metavar: str | None = None, help: str, group: HelpGroup = HelpGroup.MAIN) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, rich_help_panel=group, show_default=False)


_source = functools.partial(option, group=HelpGroup.SOURCE)
_login = functools.partial(option, group=HelpGroup.LOGIN)

Task = Annotated[str | None, typer.Argument(metavar="TASK", help="What the agent should do.", show_default=False)]
TaskFile = Annotated[str | None, option(metavar="FILE", help="Read the task from a file; - is standard input.")]
Worktree = Annotated[bool, _source("--worktree", help="Work in a new worktree and branch. This is the default.")]
Base = Annotated[str | None, _source(metavar="REF", help="The commit to start from. Default: HEAD.")]
Branch = Annotated[str | None, _source(metavar="NAME", help="The result's branch, which must not exist yet.")]
IncludeDirty = Annotated[bool, _source("--include-dirty", help="Start from a snapshot of your uncommitted work.")]
Folder = Annotated[Path | None, _source("--workspace", metavar="DIR", help="Let the agent edit this folder in place.")]
Scratch = Annotated[bool, _source("--scratch", help="Start from an empty folder.")]
Trusted = Annotated[bool, _login("--trusted", help="Trust this code with your login, for this run.")]
Untrusted = Annotated[
    bool, _login("--untrusted", help="Treat the code as a stranger's: it gets no login, variable or configured mount.")
]
Candidates = Annotated[
    int | None,
    option(
        metavar="N",
        help="Make N runs side by side, and print the best. Repeat --agent, --agent-command or --model to vary them."
        " With several agents, write --model AGENT=NAME.",
    ),
]
Detach = Annotated[bool, option("--detach", help="Run in the background, and print the run's id.")]
DryRun = Annotated[bool, option("--dry-run", help="Print the settings that would be used, and run nothing.")]


def with_settings(name: Command, *, every_value_of: Collection[str] = ()) -> _Decorator:
    """Give a command the flags that are declared for it. It receives those that were typed as ``flags``.

    Of a flag that is repeated the last value counts, but the keys in ``every_value_of`` come as lists.
    """
    return with_flags(Settings, keys_for(name), every_value_of)


def with_flags(model: type[BaseModel], keys: Collection[str], every_value_of: Collection[str] = ()) -> _Decorator:
    def decorate(command: Callable[..., int]) -> Callable[..., int]:
        @functools.wraps(command)
        def wrapper(**values: Any) -> int:
            typed = {key: values.pop(key) for key in keys}
            return command(flags={key: value for key, value in typed.items() if value not in (None, [])}, **values)

        own = [p.replace(kind=p.KEYWORD_ONLY) for p in inspect.signature(command).parameters.values()]
        # In the help, the settings stand where the command has its `flags`.
        settings = [_parameter(model, key, as_list=key in every_value_of) for key in keys]
        parameters = [each for p in own for each in (settings if p.name == "flags" else [p])]
        wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return wrapper

    return decorate


def _parameter(model: type[BaseModel], key: str, *, as_list: bool) -> inspect.Parameter:
    """Every value is taken as text, since the model judges it."""
    declared = declarations_of(model)[key]
    default = model.model_fields[key].default
    flag = declared.flag_for(key)
    annotation: Any
    if isinstance(default, bool):
        both = f"{flag}/--no-{flag.removeprefix('--')}"
        annotation = Annotated[bool | None, option(both, help=declared.help, group=declared.group)]
    elif isinstance(default, list):
        text = f"{declared.help} Repeatable."
        annotation = Annotated[
            list[str] | None, option(flag, metavar=declared.metavar, help=text, group=declared.group)
        ]
    else:
        text = declared.help
        if default is not None and "Default:" not in text:
            text += f" Default: {_shown(default, declared.metavar)}."
        described = option(flag, metavar=declared.metavar, help=text, group=declared.group)
        annotation = Annotated[list[str] | None, described] if as_list else Annotated[str | None, described]
    return inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _shown(default: Any, metavar: str) -> str:
    if metavar == "TIME":
        return format_duration(default)
    return format_size(default) if metavar == "SIZE" else str(default)


def seconds(flag: str, text: str) -> float:
    return _parsed(flag, text, parse_duration)


def size(flag: str, text: str) -> int:
    return _parsed(flag, text, parse_size)


def _parsed(flag: str, text: str, parse: Callable[[str], _Amount]) -> _Amount:
    try:
        return parse(text)
    except InvalidValue as invalid:
        raise UsageError("bad_option", f"{flag}: {invalid.cause}", invalid.fix) from None
