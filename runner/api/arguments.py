"""Checking what Python callers pass, where the command line's parser would have."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from runner.config.declaration import Command
from runner.config.invalid import InvalidValue
from runner.config.settings import Settings, keys_for
from runner.errors import UsageError

_Value = TypeVar("_Value")
_OF_SUBMIT_ALONE = ("base", "branch", "include_dirty", "workspace", "scratch", "trusted", "untrusted", "candidates")


def settings_for(command: Command, options: Mapping[str, object]) -> dict[str, Any]:
    """A setting that the command has no flag for is refused. Preflight refuses a key that is no setting at all."""
    allowed = keys_for(command)
    for key in options:
        if key in _OF_SUBMIT_ALONE or (key in Settings.model_fields and key not in allowed):
            raise UsageError("bad_option", f"`{key}` does not apply to {command}", "leave it out")
    return dict(options)


def entries_for(
    candidates: int | Sequence[Mapping[str, Any]] | None, options: Mapping[str, Any]
) -> list[dict[str, Any]]:
    """Each candidate's own settings. An ordinary run is one candidate, with none."""
    if candidates is None:
        return [{}]
    from runner.runs.candidates.lineup import from_python

    return from_python(candidates, options)


def parsed(name: str, parse: Callable[[object], _Value], value: object) -> _Value:
    try:
        return parse(value)
    except InvalidValue as error:
        raise UsageError("bad_option", f"{name}: {error.cause}", error.fix) from None
