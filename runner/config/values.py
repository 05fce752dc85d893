"""The kinds of value that settings take, and how each is checked."""

import os
import re
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema

from runner.config.invalid import InvalidValue
from runner.units import MIB, parse_duration, parse_size

VARIABLE_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
SANDBOX_VARIABLES = r"HOME|SSH_AUTH_SOCK|(?i:(https?|all|no)_proxy)"
"""Those that only the runner may set in a guest."""


def _listed(value: object) -> object:
    return [value] if isinstance(value, str | os.PathLike) else value


def _path_as_text(value: object) -> object:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _plain_text(value: str) -> str:
    if not value.strip():
        raise InvalidValue("it is empty", "give a value, or leave it out")
    if "\0" in value:
        raise InvalidValue("it holds a NUL character", "remove that")
    return value


def _variable(value: str) -> str:
    name = value.partition("=")[0]
    if not re.fullmatch(VARIABLE_NAME, name):
        raise InvalidValue(f"{name!r} is not a variable's name", "write NAME or NAME=VALUE")
    return value


def _variable_name(value: str) -> str:
    if "=" in value:
        raise InvalidValue(
            "it takes a name, and never a secret's value", "export the variable, and give its name alone"
        )
    if not re.fullmatch(VARIABLE_NAME, value):  # not shown, since `$NAME` in its place gives the secret
        raise InvalidValue("it is not a variable's name", "write NAME, without a $")
    return value


def _glob(value: str) -> str:
    from pathspec import GitIgnoreSpec

    try:
        GitIgnoreSpec.from_lines([value])
    except (ValueError, re.error):
        raise InvalidValue(
            f"{value!r} is not a pattern", "write it as in .gitignore, like requirements/*.txt"
        ) from None
    return value


def _base_url(value: str) -> str:
    parts = urlsplit(value)
    if parts.username or parts.query or parts.fragment:
        raise InvalidValue("it holds a user name or a query, which would enter the record", "give the base URL alone")
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise InvalidValue(f"{value!r} is not a base URL", "write it like https://gateway.example.com/v1")
    return value.rstrip("/")


def _secret_url(value: str) -> str:
    if not re.fullmatch(r"https?://[^\s/?#]+\S*", value):
        raise InvalidValue("it is not an http or https URL", "write it like https://hooks.example.com/abc")
    return value


def _version(value: str) -> str:
    if not re.fullmatch(r"\d+\.\d+\.\d+(-?[a-z]+\.?\d+)?", value):
        raise InvalidValue(f"{value!r} is not an exact version", "write it like 0.169.0")
    return value


def _enough_memory(size: int) -> int:
    if size < 16 * MIB:
        raise InvalidValue(f"{size} bytes is too little to start a sandbox", "write it with a unit, like 512m or 4g")
    return size


def _enough_disk(size: int) -> int:
    if size < MIB:
        raise InvalidValue(f"{size} bytes is too little to work in", "write it with a unit, like 500m or 5g")
    return size


_NUMBER_OR_TEXT = WithJsonSchema({"type": ["string", "number"]})
Text = Annotated[str, BeforeValidator(_path_as_text), AfterValidator(_plain_text)]
Texts = Annotated[list[Text], BeforeValidator(_listed)]
Variables = Annotated[list[Annotated[Text, AfterValidator(_variable)]], BeforeValidator(_listed)]
VariableNames = Annotated[list[Annotated[Text, AfterValidator(_variable_name)]], BeforeValidator(_listed)]
Globs = Annotated[list[Annotated[Text, AfterValidator(_glob)]], BeforeValidator(_listed)]
BaseUrl = Annotated[str, AfterValidator(_base_url)]
SecretUrl = Annotated[str, AfterValidator(_secret_url)]
Version = Annotated[str, AfterValidator(_version)]
Cpus = Annotated[float, Field(ge=0.01, le=4096)]
Duration = Annotated[float, BeforeValidator(parse_duration), _NUMBER_OR_TEXT]
Deadline = Annotated[Duration, Field(gt=0)]
Memory = Annotated[int, BeforeValidator(parse_size), AfterValidator(_enough_memory), _NUMBER_OR_TEXT]
Disk = Annotated[int, BeforeValidator(parse_size), AfterValidator(_enough_disk), _NUMBER_OR_TEXT]
Guard = Literal["read_only_root", "no_new_privileges", "drop_capabilities", "seccomp"]
Guards = Annotated[list[Guard], BeforeValidator(_listed)]
AuthMode = Literal["copy", "lease", "broker", "none"]
AgentApi = Literal["openai", "anthropic"]
Posture = Literal["outer", "workspace-write"]
NotifyFormat = Literal["auto", "slack", "json"]
