"""Checking the values that one source gives, with errors that say where each was written."""

import difflib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from runner.config.declaration import declarations_of
from runner.config.invalid import InvalidValue
from runner.errors import UsageError

Where = Path | Literal["flag", "environment"]
# Flags of `runner start` that are decided for each run, and so are no settings.
_FLAGS_ONLY = frozenset(
    {"trusted", "untrusted", "worktree", "workspace", "scratch", "branch", "base", "include_dirty", "candidates"}
)


def validated(model: type[BaseModel], values: Mapping[str, Any], where: Where, folder: Path) -> dict[str, Any]:
    """The same keys, with their values normalised. A relative path starts at ``folder``."""
    try:
        checked = model.model_validate(dict(values)).model_dump(include=set(values))
    except ValidationError as error:
        raise _explained(model, error, where) from None
    declarations = declarations_of(model)
    return {key: declarations[key].with_absolute_paths(value, folder) for key, value in checked.items()}


def variable_for(key: str) -> str:
    return f"RUNNER_{key.upper()}"


def _explained(model: type[BaseModel], error: ValidationError, where: Where) -> UsageError:
    messages = []
    fixes = []
    for detail in error.errors():
        key = str(detail["loc"][0])
        name = _as_written(model, key, where)
        if key == "agents":  # with the table and the key in it
            name = name.replace(key, ".".join(map(str, detail["loc"])), 1)
        if detail["type"] == "extra_forbidden":
            messages.append(f"{name} is not a setting")
            fixes.append(_fix_for_unknown(model, key, detail["input"]))
        else:
            invalid = InvalidValue.of(detail, f"correct {name}")
            messages.append(f"{name}: {invalid.cause}")
            fixes.append(invalid.fix)
    return UsageError("bad_option" if where == "flag" else "bad_config", "; ".join(messages), "; ".join(fixes))


def _as_written(model: type[BaseModel], key: str, where: Where) -> str:
    if where == "environment":
        return variable_for(key)
    if where != "flag":
        return f"{key} in {where}"
    declared = declarations_of(model).get(key)
    return declared.flag_for(key) if declared else key


def _fix_for_unknown(model: type[BaseModel], key: str, value: object) -> str:
    if key in _FLAGS_ONLY:
        return f"remove it, and type --{key.replace('_', '-')} for the runs that need it"
    if close := difflib.get_close_matches(key.lower(), list(model.model_fields), n=1):
        return f"rename it to {close[0]}"
    if isinstance(value, dict):
        return f"remove the [{key}] line: all keys belong at the top level"
    return "remove it; `runner start --help` lists the settings"
