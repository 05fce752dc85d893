"""Preflight for the choice of agent: which one a run has, and whether the settings fit it."""

from runner.agents import registry
from runner.agents.protocol import Agent
from runner.config.agents import DEFAULT_AGENT, OWN_KEYS, agent_chosen_by
from runner.config.layers import Layers
from runner.config.settings import DECLARATIONS, Settings, flag_for
from runner.config.validation import variable_for
from runner.errors import UsageError
from runner.preflight.request import Request


def chosen(request: Request, layers: Layers, *, trusted: bool) -> str:
    if request.kind != "task":
        return DEFAULT_AGENT  # none is started, so none has to be usable
    return agent_chosen_by(layers.values["flag"]) or request.agent or layers.agent(trusted=trusted)


def with_its_login_mode(settings: Settings, layers: Layers, *, prefers_lease: bool = False) -> Settings:
    if "auth" not in settings.model_fields_set:
        modes = registry.load(settings.agent).traits.auth_modes
        settings = settings.model_copy(update={"auth": "lease" if prefers_lease and "lease" in modes else modes[0]})
    # A configured limit holds for every agent that has the broker, and is no mistake where another has not.
    if settings.auth != "broker" and layers.origin("max_requests") != "flag" and layers.names_another_agent():
        return settings.model_copy(update={"max_requests": None})
    return settings


def refuse_what_it_lacks(agent: Agent, settings: Settings, layers: Layers) -> None:
    for key, value in layers.values["flag"].items():
        owners = DECLARATIONS[key].agents
        if owners and agent.name not in owners and value != Settings.model_fields[key].default:
            message = f"{flag_for(key)} is only for --agent {' or '.join(owners)}, and this run's agent is {agent.name}"
            raise UsageError("bad_option", message, "leave it out, or choose that agent")
    if agent.name == "command" and not settings.agent_command:
        raise UsageError("bad_option", "the agent is a command, but none is given", "give --agent-command CMD")
    modes = agent.traits.auth_modes
    if settings.auth not in modes:
        message = f"{agent.title} has no --auth {settings.auth}"
        cause = ": ".join(filter(None, [message, agent.traits.why_no_other_auth]))
        raise UsageError("bad_option", cause, f"use --auth {' or '.join(modes)}")


def warnings_about_codex_keys(agent: Agent, settings: Settings, layers: Layers) -> list[str]:
    """Whoever writes an agent and a model side by side may well mean them to go together."""
    if agent.name == DEFAULT_AGENT:
        return []
    tables = [values.get("agents", {}).get(agent.name, {}) for values in layers.values.values()]
    its_own = {key for given in (layers.values["flag"], *tables) for key in given}
    beside = {
        key: values[key]
        for values in layers.values.values()
        if agent_chosen_by(values) == agent.name
        for key in OWN_KEYS
        if key in values and key not in its_own and values[key] != getattr(settings, key)
    }
    if beside.get("auth") not in agent.traits.auth_modes:  # such a mode can only be meant for Codex
        beside.pop("auth", None)
    return [
        f"your configured {key} is for Codex alone; for {agent.title}, "
        f"set it in [agents.{agent.name}], or as {variable_for(f'{agent.name}_{key}')}"
        for key in beside
    ]
