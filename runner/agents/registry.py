"""The agents by name. Each is imported only when it is used.

An agent's folder has `agent.py`, with its `AGENT`, and `host.py`, which loads no model and so costs a snippet nothing.
"""

from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from runner.config.agents import DEFAULT_AGENT
from runner.errors import RunnerError

if TYPE_CHECKING:
    from runner.agents.protocol import Agent
    from runner.config.settings import Settings

_PACKAGES = {"codex": "runner.agents.codex", "claude": "runner.agents.claude", "command": "runner.agents.command"}


def load(name: str = DEFAULT_AGENT, settings: "Settings | None" = None) -> "Agent":
    """Without ``settings``, its credentials can tell what is secret, but not where the login is."""
    if name not in _PACKAGES:
        raise RunnerError("unknown_agent", f"this runner has no agent named {name!r}", "upgrade sandboxed-runner")
    agent: Agent = import_module(f"{_PACKAGES[name]}.agent").AGENT
    return agent.for_settings(settings) if settings else agent


def private_places() -> dict[Path, str]:
    """Every agent's home and login on the host, with the words for each. No guest may see any of them."""
    return {path: words for host in _hosts() for path, words in host.private_places().items()}


def reserved_variables() -> set[str]:
    """Those that say where an agent's home is, or that would stand in for its login."""
    return {name for host in _hosts() for name in host.RESERVED_VARIABLES}


def skill_folders(name: str) -> list[Path]:
    """That agent's own come first. The others let a skill go along when a follow-up or a candidate has another."""
    hosts = (_host(name), *_hosts())
    return list(dict.fromkeys(folder for host in hosts for folder in host.skill_folders()))


def bundled_tools() -> Path | None:
    """Programs that ship with an agent and that a back end can use, such as bubblewrap."""
    return next(filter(None, (host.bundled_tools() for host in _hosts())), None)


def _hosts() -> Iterator[ModuleType]:
    return map(_host, _PACKAGES)


def _host(name: str) -> ModuleType:
    return import_module(f"{_PACKAGES[name]}.host")
