"""A service as `runner.toml` describes it."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from runner.config import values
from runner.config.invalid import InvalidValue

MOST_SERVICES = 16
_NAME = r"[A-Za-z0-9][A-Za-z0-9_-]{0,39}"
# A change to `services` needs no new trust, and its variables reach the shell that runs each check, and the agent.
_RESERVED_VARIABLES = (
    values.SANDBOX_VARIABLES,
    r"PATH|SHELL|SHELLOPTS|BASHOPTS|BASH_ENV",  # SHELLOPTS=noexec would pass every check
    r"LD_(PRELOAD|AUDIT|LIBRARY_PATH)",
    r"CODEX_\w+|SSL_CERT_(FILE|DIR)",  # these can say where the login goes
    r"RUNNER_(AGENT_HOME|PROMPT_FILE|HANDOFF_FILE)",
)


def _name(value: str) -> str:
    if not re.fullmatch(_NAME, value):
        raise InvalidValue(f"{value!r} is not a service's name", "use up to 40 letters, digits, - and _")
    return value


def _as_table(variables: object) -> object:
    """The `env` setting is a list of NAME=VALUE, so people write that here too."""
    if not isinstance(variables, list):
        return variables
    entries = [str(entry).partition("=") for entry in variables]
    if bare := [name for name, has_value, _ in entries if not has_value]:
        fix = "write NAME=VALUE; the top-level `env` passes on a variable of yours, to services too"
        raise InvalidValue(f"the variable {bare[0]!r} has no value", fix)
    return {name: value for name, _, value in entries}


def _number_as_text(value: object) -> object:
    return str(value) if type(value) is int else value


def _variables(variables: dict[str, str]) -> dict[str, str]:
    for name, value in variables.items():
        if not re.fullmatch(values.VARIABLE_NAME, name):
            raise InvalidValue(f"{name!r} is not a variable's name", "use letters, digits and _")
        if re.fullmatch("|".join(_RESERVED_VARIABLES), name):
            fix = "set it in the command that needs it instead"
            raise InvalidValue(f"the sandbox decides the variable {name}", fix)
        if "\0" in value:
            raise InvalidValue(f"{name} holds a NUL character", "remove that")
    return variables


_Variables = Annotated[
    dict[str, Annotated[str, BeforeValidator(_number_as_text, json_schema_input_type=str | int)]],
    BeforeValidator(_as_table, json_schema_input_type=dict[str, str | int] | list[str]),
    AfterValidator(_variables),
]


class Service(BaseModel):
    """A server that the work needs, such as a database."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    command: values.Text = Field(description="Starts it. It may stay in the foreground, or leave a daemon behind.")
    name: Annotated[str, AfterValidator(_name)] | None = Field(None, description="Default: its place in the list.")
    ready: values.Text | None = Field(
        None, description="Is run beside it until it exits with 0. Default: wait until it listens on a TCP port."
    )
    ready_timeout: values.Deadline = Field(60, description="How long it may take to become ready.")
    env: _Variables = Field({}, description="Variables for the services, the agent, the checks and the shell.")


def by_name(services: list[Service]) -> dict[str, Service]:
    return {service.name or str(place): service for place, service in enumerate(services, 1)}


def variables_of(services: list[Service]) -> dict[str, str]:
    return {name: value for service in services for name, value in service.env.items()}


def _as_service(value: object) -> object:
    if not isinstance(value, dict):
        return {"command": value} if isinstance(value, str) else value
    table: dict[str, Any] = {str(key).replace("-", "_"): item for key, item in value.items()}
    if unknown := [key for key in table if key not in Service.model_fields]:
        fix = f"its keys are {', '.join(Service.model_fields)}; other settings go above the first [[services]]"
        raise InvalidValue(f"{unknown[0]!r} is not a key of a service", fix)
    if "command" not in table:
        raise InvalidValue("a service has no command", 'add one, like command = "redis-server"')
    return table


def _listed(value: object) -> object:
    if isinstance(value, dict):
        raise InvalidValue("it is one table, and not a list", "start each service with [[services]]")
    return [value] if isinstance(value, str) else value


def _apart(services: list[Service]) -> list[Service]:
    if len(services) > MOST_SERVICES:
        raise InvalidValue(f"there are more than {MOST_SERVICES}", "have one command start several")
    if len({name.lower() for name in by_name(services)}) < len(services):  # names go into file names
        raise InvalidValue("two have the same name", "give each a name of its own")
    return services


_Given = Annotated[Service, BeforeValidator(_as_service, json_schema_input_type=str | Service)]
Services = Annotated[list[_Given], BeforeValidator(_listed), AfterValidator(_apart)]
