"""Choosing an agent, and the settings of which each agent has its own."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, SerializerFunctionWrapHandler, model_serializer

from runner.config import values
from runner.config.invalid import InvalidValue

AgentName = Literal["codex", "claude", "command"]
AGENT_NAMES: tuple[AgentName, ...] = get_args(AgentName)
DEFAULT_AGENT: AgentName = "codex"


class AgentSettings(BaseModel):
    """An `[agents.NAME]` table. At the top level of a file, these keys are Codex's."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)

    model: values.Text | None = None
    effort: values.Text | None = None
    model_url: values.BaseUrl | None = None
    auth: values.AuthMode | None = None

    @model_serializer(mode="wrap")
    def _only_what_is_given(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Trust is given to these values, and must not lapse when a later version knows another key."""
        return {key: value for key, value in serialize(self).items() if value is not None}


OWN_KEYS = tuple(AgentSettings.model_fields)


def agent_chosen_by(given: Mapping[str, Any]) -> str | None:
    """The agent that one source of settings asks for. A command stands for its agent."""
    return given.get("agent") or ("command" if given.get("agent_command") else None)


def _tables(value: object) -> object:
    if not isinstance(value, dict) or not all(isinstance(table, dict) for table in value.values()):
        raise InvalidValue("it is not a table for each agent", "write a line [agents.claude], and its keys below it")
    tables = {}
    for name, table in value.items():
        if name not in AGENT_NAMES:
            raise InvalidValue(f"{name!r} is not an agent", f"name one of {', '.join(AGENT_NAMES)}")
        tables[name] = {key.replace("-", "_"): item for key, item in table.items()}
        if unknown := [key for key in tables[name] if key not in OWN_KEYS]:
            fix = f"the keys there are {', '.join(OWN_KEYS)}; move any other above the first table"
            raise InvalidValue(f"[agents.{name}] has no key {unknown[0]!r}", fix)
    return tables


AgentTables = Annotated[dict[AgentName, AgentSettings], BeforeValidator(_tables)]
