"""Where settings come from. Strongest first: a flag, a policy, `RUNNER_<KEY>`, `runner.toml`, the user's file."""

import difflib
import json
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pydantic import ValidationError

from runner.config.declaration import Trust
from runner.config.files import read_table, user_file
from runner.config.invalid import InvalidValue
from runner.config.settings import DECLARATIONS, Settings, flag_for
from runner.errors import UsageError
from runner.units import MIB

REPOSITORY_FILE = "runner.toml"

# Flags of `runner start` that are decided for each run, and so are no settings.
_FLAGS_ONLY = frozenset({"trusted", "untrusted", "worktree", "workspace", "scratch", "branch", "base", "include_dirty"})

Origin = Literal["user", "repository", "environment", "policy", "flag"]


@dataclass(frozen=True)
class Layers:
    """Validated values from each source, weakest first."""

    values: dict[Origin, dict[str, Any]]
    defaults: dict[str, Any] = field(default_factory=lambda: Settings().model_dump())

    @classmethod
    def read(
        cls, checkout: Path | None, flags: Mapping[str, Any], cwd: Path, config_file: Path | None = None
    ) -> "Layers":
        user = _read_file(config_file or user_file())
        repository = _read_file(checkout / REPOSITORY_FILE) if checkout else {}
        environment = _read_environment(cwd)
        typed = _validated({key: value for key, value in flags.items() if value is not None}, cwd, "flag")
        if "policy" in repository:
            # Trust covers the keys of this file, and would not lapse when the file that it names is changed.
            fix = "remove it, and give --policy or RUNNER_POLICY"
            raise UsageError("bad_config", f"{REPOSITORY_FILE} may not name a policy", fix)
        policy = _read_policy((user | environment | typed).get("policy"))
        return cls(
            {"user": user, "repository": repository, "environment": environment, "policy": policy, "flag": typed}
        )

    def needing_trust(self) -> dict[str, Any]:
        """The repository's values that take effect only when it is trusted."""
        return {key: value for key, value in self.values["repository"].items() if not self._is_harmless(key, value)}

    def settle(self, *, trusted: bool, only_typed: Collection[str] = ()) -> Settings:
        ignored = {} if trusted else self.needing_trust()
        merged: dict[str, Any] = {}
        for origin, values in self.values.items():
            dropped = {*(ignored if origin == "repository" else ()), *(() if origin == "flag" else only_typed)}
            usable = {key: value for key, value in values.items() if key not in dropped}
            # One choice of Codex replaces the other, whichever way it was made.
            if usable.keys() & {"codex", "codex_version"}:
                merged |= {"codex": None, "codex_version": None}
            # Inputs are a statement about certain commands, and say nothing of those that replace them.
            if merged.get("setup") and usable.get("setup", merged["setup"]) != merged["setup"]:
                merged["setup_inputs"] = []
            merged |= usable
        return Settings(**merged)

    def origin(self, key: str) -> Origin | None:
        return next((origin for origin in reversed(self.values) if key in self.values[origin]), None)

    def _is_harmless(self, key: str, value: Any) -> bool:
        trust = DECLARATIONS[key].trust
        if trust is not Trust.LOWER_ONLY:
            return trust is Trust.HARMLESS
        otherwise = self.values["user"].get(key, self.defaults[key])
        if key == "memory" and otherwise is None:
            otherwise = default_memory()
        return otherwise is None or bool(value <= otherwise)


def default_memory() -> int:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") * 3 // 4 // MIB * MIB


def _read_file(path: Path) -> dict[str, Any]:
    return _validated(read_table(path), path.parent, str(path))


def _read_policy(path: str | None) -> dict[str, Any]:
    if path is None:
        return {}
    from runner.config.policy import read_policy

    return read_policy(Path(path))


def _read_environment(cwd: Path) -> dict[str, Any]:
    # Only known keys are looked up: CI systems set RUNNER_OS, RUNNER_TEMP and more of their own.
    values: dict[str, Any] = {}
    for key in Settings.model_fields:
        if text := os.environ.get(f"RUNNER_{key.upper()}"):
            try:
                values[key] = json.loads(text) if text.startswith('["') or text == "[]" else text
            except ValueError:
                values[key] = text
    return _validated(values, cwd, "environment")


def _validated(values: dict[str, Any], folder: Path, source: str) -> dict[str, Any]:
    try:
        checked = Settings(**values).model_dump(include=set(values))
    except ValidationError as error:
        raise _explained(error, source) from None
    return {key: DECLARATIONS[key].with_absolute_paths(value, folder) for key, value in checked.items()}


def _explained(error: ValidationError, source: str) -> UsageError:
    messages = []
    fixes = []
    for detail in error.errors():
        key = str(detail["loc"][0])
        name = {"flag": flag_for(key), "environment": f"RUNNER_{key.upper()}"}.get(source, f"{key} in {source}")
        if detail["type"] == "extra_forbidden":
            messages.append(f"{name} is not a setting")
            fixes.append(_fix_for_unknown(key, detail["input"]))
            continue
        invalid = InvalidValue.of(detail, f"correct {name}")
        messages.append(f"{name}: {invalid.cause}")
        fixes.append(invalid.fix)
    return UsageError("bad_option" if source == "flag" else "bad_config", "; ".join(messages), "; ".join(fixes))


def _fix_for_unknown(key: str, value: object) -> str:
    if key in _FLAGS_ONLY:
        return f"remove it, and type --{key.replace('_', '-')} for the runs that need it"
    if close := difflib.get_close_matches(key.lower(), list(Settings.model_fields), n=1):
        return f"rename it to {close[0]}"
    if isinstance(value, dict):
        return f"remove the [{key}] line: all keys stand at the top level"
    return "remove it; `runner start --help` lists the settings"
