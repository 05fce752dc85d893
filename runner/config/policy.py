"""A team's policy file: YAML under a `sandbox:` key, translated into settings."""

import difflib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from runner.config.files import read_text
from runner.config.invalid import InvalidValue
from runner.config.settings import Settings
from runner.errors import UsageError
from runner.text import one_line

PROVIDERS = ("bubblewrap", "docker", "podman", "sbx", "e2b")
_NOT_YET = ("freestyle",)
_SECTIONS = {
    "": ("sandbox",),
    "sandbox": ("provider", "region", "fallback_region", "resource_limits", "network", "security"),
    "sandbox.resource_limits": ("max_cpu", "max_memory", "max_disk", "max_execution_time"),
    "sandbox.network": ("allow_outbound", "allowed_domains"),
    "sandbox.security": ("read_only_root", "no_new_privileges", "drop_capabilities", "seccomp_profile"),
}
_LIMITS = {
    "max_cpu": ("cpus",),
    "max_memory": ("memory",),
    "max_disk": ("disk",),
    "max_execution_time": ("timeout", "setup_timeout", "verify_timeout"),
}
_MAY_BE_EMPTY = ("region", "fallback_region", "allowed_domains")
_DEFAULT_PROFILE = ("default", "runtime/default", "runtimedefault", "docker/default", "docker-default", "builtin")


def read_policy(path: Path) -> dict[str, Any]:
    """The settings that the file gives, validated."""
    if not path.exists():
        raise UsageError("bad_policy", f"the policy {path} does not exist", "check the path")
    return _Policy(path).settings()


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        """YAML lets the last of two equal keys win, which would drop a limit without a word."""
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value} is set twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


class _Policy:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._places: dict[str, str] = {}
        self._sections: set[str] = set()
        self._given = dict(self._flattened(self._parsed(), ""))
        if not self._given and not self._sections - {"sandbox"}:
            raise self._error("it sets nothing", "put keys such as provider or resource_limits under `sandbox:`")

    def settings(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, setting, value in (*self._place(), *self._limits(), *self._network(), *self._security()):
            try:
                value = Settings(**{setting: value}).model_dump()[setting]
            except ValidationError as error:
                invalid = InvalidValue.of(error.errors()[0], "correct it")
                raise self._error(f"{self._places[key]}: {invalid.cause}", invalid.fix) from None
            found[setting] = found.get(setting, []) + value if isinstance(value, list) else value
        return found

    def _parsed(self) -> object:
        try:
            return yaml.load(read_text(self._path), _Loader)
        except yaml.MarkedYAMLError as error:
            line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
            fix = 'correct that line; indent with spaces, and put a value such as "*.example.com" in quotes'
            raise self._error(f"{line}{error.problem}", fix) from None
        except (yaml.YAMLError, ValueError, RecursionError) as error:
            raise self._error(f"it is not valid YAML: {one_line(str(error))}", "correct it") from None

    def _flattened(self, table: object, section: str) -> Iterator[tuple[str, Any]]:
        if not isinstance(table, dict | None):
            raise self._error(f"{section or 'the top level'} is not a table of keys", _keys_of(section))
        for key, value in (table or {}).items():
            place = f"{section}.{key}".removeprefix(".")
            if key not in _SECTIONS[section]:
                raise self._error(f"{one_line(place)} is not a known key", _fix_for_unknown(str(key), section))
            if place in _SECTIONS:
                self._sections.add(key)
                yield from self._flattened(value, place)
            elif value is None and key not in _MAY_BE_EMPTY:
                raise self._error(f"{place} has no value", "give one, or remove the line")
            elif value is not None:
                # Looked at before anything prints it, since aliases can make a small file a huge value.
                if any(isinstance(item, dict | list) for item in (value if isinstance(value, list) else [value])):
                    raise self._error(f"{place} holds nested values", "give one value, or a plain list")
                self._places[key] = place
                yield key, value

    def _place(self) -> Iterator[tuple[str, str, Any]]:
        if "provider" in self._given:
            provider = str(self._given["provider"]).lower()
            if provider not in PROVIDERS:
                cause = "is not supported yet" if provider in _NOT_YET else "is not known"
                raise self._error(f"the provider {provider!r} {cause}", f"choose one of: {', '.join(PROVIDERS)}")
            yield "provider", "backend", provider
        yield from ((key, "region", self._given[key]) for key in ("region", "fallback_region") if key in self._given)

    def _limits(self) -> Iterator[tuple[str, str, Any]]:
        for key in _LIMITS.keys() & self._given.keys():
            if isinstance(value := self._given[key], bool):
                raise self._error(f"{self._places[key]} is not an amount", "give a number, or leave it out")
            yield from ((key, setting, value) for setting in _LIMITS[key])

    def _network(self) -> Iterator[tuple[str, str, Any]]:
        domains = self._given.get("allowed_domains", [])
        if self._is_on("allow_outbound") and not domains:
            message = "sandbox.network.allow_outbound: a guest is never given the whole network"
            raise self._error(message, "list the hosts that it needs under allowed_domains")
        if "network" in self._sections:
            yield from (("allowed_domains", setting, domains) for setting in ("allow_host", "setup_allow_host"))

    def _security(self) -> Iterator[tuple[str, str, Any]]:
        """Guards are on wherever a back end has them. Asking for one refuses the back ends that do not."""
        if isinstance(dropped := self._given.get("drop_capabilities"), list | str):
            # Every capability is dropped, which covers any list of them.
            self._given["drop_capabilities"] = bool(dropped) and str(dropped).lower() not in ("false", "none")
        for key in ("read_only_root", "no_new_privileges", "drop_capabilities"):
            if self._is_on(key):
                yield key, "require", key
        profile = self._given.get("seccomp_profile")
        if profile is None:
            return
        if str(profile).lower() == "unconfined":
            yield "seccomp_profile", "seccomp", "unconfined"
            return
        file = os.path.normpath(self._path.parent / os.path.expanduser(str(profile)))
        is_default = str(profile).lower() in _DEFAULT_PROFILE
        if not is_default and not os.path.isfile(file):
            message = f"sandbox.security.seccomp_profile: {profile!r} is no known profile and no file"
            raise self._error(message, "write default, unconfined, or the path of a JSON profile")
        yield "seccomp_profile", "seccomp", "default" if is_default else file
        yield "seccomp_profile", "require", "seccomp"

    def _is_on(self, key: str) -> bool:
        word = str(self._given.get(key, False)).lower()
        if word not in ("true", "false"):
            raise self._error(f"{self._places[key]} is {self._given[key]!r}", "write true or false")
        return word == "true"

    def _error(self, cause: str, fix: str) -> UsageError:
        return UsageError("bad_policy", f"{self._path}: {cause}", fix)


def _keys_of(section: str) -> str:
    return f"the keys there are: {', '.join(_SECTIONS[section])}"


def _fix_for_unknown(key: str, section: str) -> str:
    if home := next((name for name, keys in _SECTIONS.items() if key in keys and name), None):
        return f"move it under {home}"
    if close := difflib.get_close_matches(key.lower(), _SECTIONS[section], n=1):
        return f"rename it to {close[0]}"
    return f"remove it; {_keys_of(section)}"
