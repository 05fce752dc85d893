"""Which agent and model each candidate gets."""

from collections.abc import Mapping, Sequence
from itertools import cycle, islice
from typing import Any

from runner.config.agents import AGENT_NAMES, OWN_KEYS, agent_chosen_by
from runner.config.settings import flag_for
from runner.errors import UsageError
from runner.text import one_line

MOST = 9
"""A candidate's id is its group's, with one more digit."""
KEYS = ("agent", "agent_command", *OWN_KEYS)
"""The settings in which candidates may differ. In all others they are alike, so that one baseline serves them."""
_OF_ONE_AGENT = ("model", "model_url")

Entry = dict[str, Any]


def deal(count: int, typed: Mapping[str, Sequence[str]]) -> list[Entry]:
    """Each candidate's own settings. ``typed`` has every value of the repeatable flags, by their keys."""
    _check_count(count)
    agents = _agents(typed)
    names = list(dict.fromkeys(map(agent_chosen_by, agents)))
    values = {key: _by_agent(key, typed.get(key, ()), names) for key in OWN_KEYS}
    entries = [entry for agent in agents for entry in _entries_of(agent, values)]
    if len(entries) > count:
        message = f"the agents and models that you gave make {len(entries)} candidates, and --candidates is {count}"
        fix = f"pass --candidates {len(entries)}, or leave some out" if len(entries) <= MOST else "leave some out"
        raise UsageError("bad_option", message, fix)
    return list(islice(cycle(entries), count))


def last_of(typed: Mapping[str, Sequence[str]]) -> Entry:
    """For one run, where a repeated flag replaces its earlier value."""
    return {key: values[-1] for key, values in typed.items()}


def from_python(candidates: int | Sequence[Mapping[str, Any]], shared: Mapping[str, Any]) -> list[Entry]:
    """A number, or each candidate's own settings."""
    if isinstance(candidates, int):
        _check_count(candidates)
        return [{} for _ in range(candidates)]
    if not isinstance(candidates, Sequence) or not all(isinstance(entry, Mapping) for entry in candidates):
        fix = 'write it like candidates=3, or candidates=[{"agent": "codex"}, {"agent": "claude"}]'
        raise UsageError("bad_option", "`candidates` is neither a number nor a list of settings", fix)
    _check_count(len(candidates))
    if other := next((key for entry in candidates for key in entry if key not in KEYS), None):
        fix = f"give it once for all; each may have its own {', '.join(KEYS)}"
        raise UsageError("bad_option", f"candidates cannot differ in `{other}`", fix)
    agents = {agent_chosen_by(entry) or agent_chosen_by(shared) for entry in candidates}
    agents.update(filter(None, [agent_chosen_by(shared)]))
    if len(agents) > 1 and (key := next(filter(shared.get, _OF_ONE_AGENT), None)):
        message = f"`{key}` belongs to one agent, and the candidates have several"
        raise UsageError("bad_option", message, "move it into the settings of that agent's candidates")
    return list(map(dict, candidates))


def _check_count(count: int) -> None:
    if not 1 <= count <= MOST:
        raise UsageError("bad_option", f"there cannot be {count} candidates", f"ask for 1 to {MOST}")


def _agents(typed: Mapping[str, Sequence[str]]) -> list[Entry]:
    """With none typed, the one empty entry stands for the configured agent."""
    commands = typed.get("agent_command", ())
    named = [{"agent": name} for name in typed.get("agent", ()) if not (name == "command" and commands)]
    return [*named, *({"agent_command": command} for command in commands)] or [{}]


def _by_agent(key: str, values: Sequence[str], agents: Sequence[str | None]) -> dict[str | None, list[str]]:
    """A value is written as AGENT=VALUE, or else is for all agents."""
    flag = flag_for(key)
    own: dict[str | None, list[str]] = {agent: [] for agent in agents}
    for_all = []
    for value in values:
        agent, has_prefix, rest = value.partition("=")
        if not (has_prefix and agent in AGENT_NAMES):
            for_all.append(value)
        elif agent in own:
            own[agent].append(rest)
        else:
            choice = "--agent-command" if agent == "command" else f"--agent {agent}"
            message = f"{flag} {agent}=… is for an agent that was not given"
            raise UsageError("bad_option", message, f"add {choice}, or leave it out")
    if for_all and len(agents) > 1 and key in _OF_ONE_AGENT:
        shown = one_line(for_all[0], 60) if key == "model" else "URL"
        fix = f"say whose it is: {' or '.join(f'{flag} {agent}={shown}' for agent in agents)}"
        raise UsageError("bad_option", f"{flag} belongs to one agent, and the candidates have several", fix)
    if key == "model":
        return {agent: [*for_all, *models] for agent, models in own.items()}
    if any(len(set(given)) > 1 for given in (for_all, *own.values())):
        fix = f"give it once, or once for each agent as {flag} AGENT=VALUE"
        raise UsageError("bad_option", f"{flag} has several values for one agent, and only models are dealt round", fix)
    return {agent: given or for_all for agent, given in own.items()}


def _entries_of(agent: Entry, values: Mapping[str, Mapping[str | None, Sequence[str]]]) -> list[Entry]:
    name = agent_chosen_by(agent)
    entry = agent | {key: given[name][0] for key, given in values.items() if given[name]}
    return [entry | {"model": model} for model in values["model"][name]] or [entry]
