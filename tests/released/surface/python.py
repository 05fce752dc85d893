"""The names in `runner.__all__`, with their parameters, attributes and methods; and each outcome's exit code."""

import dataclasses
import enum
import inspect
import signal
import typing

import runner

_INSTANCES = {
    "Cancellation": (),
    "RunnerError": ("code", "message"),
    "UsageError": ("code", "message"),
    "Refusal": ("code", "message"),
}
"""The classes that set attributes as they are made, with arguments for one."""


def facts(rig):
    yield f"__version__ is {type(runner.__version__).__name__}"
    for name in runner.__all__:
        value = getattr(runner, name)
        yield f"{name} is in __all__"
        yield from _class(value, name) if inspect.isclass(value) else _parameters(value, name)
    yield from (f"Outcome.{outcome.name} exits with {outcome.exit_code()}" for outcome in runner.Outcome)
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        yield f"Outcome.CANCELLED by {number.name} exits with {runner.Outcome.CANCELLED.exit_code(number)}"
    for status in ("success", "error", "timeout", "blocked"):
        execution = runner.Execution("id", "timestamp", "python", status=status)
        yield f"an Execution with the status {status} exits with {execution.command_exit_code()}"


def _class(kind, name):
    for base in kind.__mro__[1:-1]:
        if base.__name__ in runner.__all__ or base.__name__ in ("Exception", "BaseModel", "Enum", "str"):
            yield f"{name} is a {base.__name__}"
    if issubclass(kind, enum.Enum):
        yield from (f"{name}.{member} is {value.value!r}" for member, value in kind.__members__.items())
    elif hasattr(kind, "model_fields"):
        yield from _model(kind, name)
    else:
        yield from _parameters(kind, name)
    if dataclasses.is_dataclass(kind):
        yield f"{name} is a dataclass"
        for field in dataclasses.fields(kind):
            yield f"{name} has {field.name}"
            yield from (f"{name}.{field.name} can be {value}" for value in _literals(field.type))
    if name in _INSTANCES:
        keys = set(dir(kind(*_INSTANCES[name]))) - set(dir(Exception))
        yield from (f"{name} has {key}" for key in keys if not key.startswith("_"))
    yield from _members(kind, name)


def _model(kind, place):
    for key, field in kind.model_fields.items():
        yield f"{place} has {key}"
        for inner in _parts(field.annotation):
            if hasattr(inner, "model_fields"):
                yield from _model(inner, f"{place}.{key}")
            elif inspect.isclass(inner) and inner.__name__ in runner.__all__:
                yield f"{place}.{key} holds a {inner.__name__}"


def _members(kind, name):
    """Those of the runner's own making. What a library's base class brings changes with that library."""
    own = [base for base in kind.__mro__ if base.__module__.partition(".")[0] == "runner"]
    for key in {key for base in own for key in vars(base) if not key.startswith(("_", "model_"))}:
        member = getattr(kind, key)
        if inspect.isroutine(member):
            yield f"{name} has {key}"
            yield from _parameters(member, f"{name}.{key}")
        elif key == "exit_code" and issubclass(kind, Exception):
            yield f"{name}.exit_code is {member}"
        elif isinstance(member, property):
            yield f"{name} has {key}"


def _parameters(function, name):
    parameters = [one for one in inspect.signature(function).parameters.values() if one.name != "self"]
    named = [one for one in parameters if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)]
    yield f"{name}() needs {', '.join(one.name for one in named if one.default is one.empty) or 'nothing'}"
    for position, one in enumerate(parameters, 1):
        if one.kind in (one.POSITIONAL_ONLY, one.POSITIONAL_OR_KEYWORD):
            yield f"{name}() takes {one.name} in place {position}"
        if one.kind in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY):
            yield f"{name}() takes the keyword {one.name}"
        if one.kind is one.VAR_KEYWORD:
            keys = (key for options in typing.get_args(one.annotation) for key in options.__annotations__)
            yield from (f"{name}() takes the keyword {key}" for key in keys)
        if isinstance(one.default, str | int | None):
            yield f"{name}() defaults {one.name} to {one.default!r}"


def _parts(annotation):
    yield annotation
    for argument in typing.get_args(annotation):
        yield from _parts(argument)


def _literals(annotation):
    return typing.get_args(annotation) if typing.get_origin(annotation) is typing.Literal else ()
