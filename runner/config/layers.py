"""Where settings come from. Strongest first: a flag, a policy, `RUNNER_<KEY>`, `runner.toml`, the user's file."""

import contextlib
import json
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from runner.config.agents import AGENT_NAMES, DEFAULT_AGENT, OWN_KEYS, agent_chosen_by
from runner.config.declaration import Trust
from runner.config.files import read_table
from runner.config.settings import DECLARATIONS, Settings, only_for
from runner.config.validation import validated, variable_for
from runner.errors import UsageError
from runner.units import MIB

REPOSITORY_FILE = "runner.toml"

Origin = Literal["user", "repository", "environment", "policy", "flag"]

# Each pair is two answers to one question.
_ALTERNATIVES = (("codex", "codex_version"), ("claude", "claude_version"), ("strict", "allow_test_changes"))


@dataclass(frozen=True)
class Layers:
    """Validated values from each source, weakest first."""

    values: dict[Origin, dict[str, Any]]

    @classmethod
    def read(cls, checkout: Path | None, flags: Mapping[str, Any], cwd: Path, config_file: Path) -> "Layers":
        user = _read_file(config_file)
        repository = _read_file(checkout / REPOSITORY_FILE) if checkout else {}
        environment = _read_environment(cwd)
        typed = validated(Settings, {key: value for key, value in flags.items() if value is not None}, "flag", cwd)
        if "policy" in repository:
            # Trust covers the keys of this file, and would not lapse when the file that it names is changed.
            fix = "remove it, and give --policy or RUNNER_POLICY"
            raise UsageError("bad_config", f"{REPOSITORY_FILE} may not name a policy", fix)
        policy = policy_settings((user | environment | typed).get("policy"))
        return cls(
            {"user": user, "repository": repository, "environment": environment, "policy": policy, "flag": typed}
        )

    def without_repository(self) -> "Layers":
        return Layers({**self.values, "repository": {}})

    def needing_trust(self) -> dict[str, Any]:
        """The repository's values that take effect only when it is trusted."""
        return {key: value for key, value in self.values["repository"].items() if not self._is_harmless(key, value)}

    def merge(self, *, trusted: bool, only_typed: Collection[str] = (), agent: str | None = None) -> Settings:
        """Merge the layers for an agent, by default the one that they choose.

        The keys in ``only_typed`` are taken from flags alone.
        """
        agent = agent or self.agent(trusted=trusted)
        merged: dict[str, Any] = {}
        for origin, values in self.values.items():
            dropped = set() if origin == "flag" else set(only_typed)
            if origin == "repository" and not trusted:
                dropped |= self.needing_trust().keys()
            usable = {key: value for key, value in values.items() if key not in dropped}
            usable = _as_seen_by(agent, usable, is_typed=origin == "flag")
            merged = without_overruled(merged, usable, is_typed=origin == "flag")
            # Inputs are a statement about certain commands, and say nothing of those that replace them.
            if merged.get("setup") and usable.get("setup", merged["setup"]) != merged["setup"]:
                merged["setup_inputs"] = []
            merged |= usable
        return Settings(**merged | {"agent": agent})

    def agent(self, *, trusted: bool) -> str:
        usable = self if trusted else self.without_repository()
        return next(filter(None, map(agent_chosen_by, reversed(usable.values.values()))), DEFAULT_AGENT)

    def names_another_agent(self) -> bool:
        """Whether any source knows of an agent other than the default."""
        named = {name for given in self.values.values() for name in (agent_chosen_by(given), *given.get("agents", ()))}
        return bool(named - {None, DEFAULT_AGENT})

    def origin(self, key: str) -> Origin | None:
        return next((origin for origin in reversed(self.values) if key in self.values[origin]), None)

    def _is_harmless(self, key: str, value: Any) -> bool:
        if key == "agents":
            return all(self._is_harmless(*item) for table in value.values() for item in table.items())
        trust = DECLARATIONS[key].trust
        if trust is not Trust.LOWER_ONLY:
            return trust is Trust.HARMLESS
        limit = self.values["user"].get(key, Settings.model_fields[key].default)
        if key == "memory" and limit is None:
            limit = default_memory()
        return limit is None or bool(value <= limit)


def without_overruled(weaker: Mapping[str, Any], stronger: Mapping[str, Any], *, is_typed: bool) -> dict[str, Any]:
    """Without the settings that could not stand beside those of a stronger source."""
    overruled = {key for pair in _ALTERNATIVES if any(map(stronger.get, pair)) for key in pair}
    if is_typed and stronger.get("proof") is False:
        overruled.add("hidden_tests")
    return {key: value for key, value in weaker.items() if key not in overruled}


def _as_seen_by(agent: str, values: dict[str, Any], *, is_typed: bool) -> dict[str, Any]:
    """An endpoint, a model and a login belong to one agent. Those that name none are Codex's, unless they are typed."""
    hidden = ("agents",) if is_typed or agent == DEFAULT_AGENT else ("agents", *OWN_KEYS)
    shared = {key: value for key, value in only_for(agent, values).items() if key not in hidden}
    return shared | dict(values.get("agents", {}).get(agent, {}))


def default_memory() -> int:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") * 3 // 4 // MIB * MIB


def policy_settings(path: str | None) -> dict[str, Any]:
    if path is None:
        return {}
    from runner.config.policy import read_policy  # YAML is slow to load

    return read_policy(Path(path))


def _read_file(path: Path) -> dict[str, Any]:
    return validated(Settings, read_table(path), path, path.parent)


def _read_environment(cwd: Path) -> dict[str, Any]:
    # Only known keys are looked up: CI systems set RUNNER_OS, RUNNER_TEMP and more of their own.
    values = {key: _list_or_text(text) for key in DECLARATIONS if (text := os.environ.get(variable_for(key)))}
    tables = {agent: table for agent in AGENT_NAMES if (table := _read_agents_variables(agent, cwd))}
    return validated(Settings, values | ({"agents": tables} if tables else {}), "environment", cwd)


def _read_agents_variables(agent: str, cwd: Path) -> dict[str, Any]:
    """Such as RUNNER_CLAUDE_MODEL."""
    values = {key: text for key in OWN_KEYS if (text := os.environ.get(variable_for(f"{agent}_{key}")))}
    try:
        return validated(Settings, values, "environment", cwd) if values else {}
    except UsageError as error:
        message, fix = (text.replace("RUNNER_", variable_for(f"{agent}_")) for text in (error.message, error.fix))
        raise UsageError(error.code, message, fix) from None


def _list_or_text(text: str) -> Any:
    if text.startswith(('["', "[{")) or text == "[]":
        with contextlib.suppress(ValueError):
            return json.loads(text)
    return text
