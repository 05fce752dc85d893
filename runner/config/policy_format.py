"""The keys of a policy file, and the settings that each one gives."""

import os
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationInfo, model_validator

from runner.config import values
from runner.config.invalid import InvalidValue

_PROVIDERS = ("bubblewrap", "docker", "podman", "sbx", "e2b")
_UNSUPPORTED_PROVIDERS = ("freestyle",)
_DEFAULT_PROFILES = ("default", "runtime/default", "runtimedefault", "docker/default", "docker-default", "builtin")


def _flat(value: object) -> object:
    # This comes before anything that prints the value, since aliases can make a small file a huge value.
    if any(isinstance(item, dict | list | tuple) for item in (value if isinstance(value, list) else [value])):
        raise InvalidValue("it holds nested values", "give one value, or a plain list")
    return value


def _given(value: object) -> object:
    if value is None:
        raise InvalidValue("it has no value", "give one, or remove the line")
    return _flat(value)


def _amount(value: object) -> object:
    if isinstance(value, bool):
        raise InvalidValue("it is not an amount", "give a number, or leave it out")
    return _given(value)


def _switch(value: object) -> bool:
    word = str(_given(value)).lower()
    if word not in ("true", "false"):
        raise InvalidValue(f"it is {value!r}", "write true or false")
    return word == "true"


def _drops_any(value: object) -> bool:
    """Every capability is dropped, which covers any list of them."""
    if isinstance(_given(value), list | str):
        return bool(value) and str(value).lower() not in ("false", "none")
    return _switch(value)


def _provider(value: object) -> str:
    name = str(_given(value)).lower()
    if name not in _PROVIDERS:
        cause = "is not supported yet" if name in _UNSUPPORTED_PROVIDERS else "is not known"
        raise InvalidValue(f"{name!r} {cause}", f"choose one of: {', '.join(_PROVIDERS)}")
    return name


def _profile(value: object, info: ValidationInfo) -> str:
    name = str(_given(value))
    if name.lower() == "unconfined":
        return "unconfined"
    if name.lower() in _DEFAULT_PROFILES:
        return "default"
    assert isinstance(info.context, Path)
    file = os.path.normpath(info.context / os.path.expanduser(name))
    if not os.path.isfile(file):
        fix = "write default, unconfined, or the path of a JSON profile"
        raise InvalidValue(f"{value!r} is no known profile and no file", fix)
    return file


_AMOUNT = BeforeValidator(_amount)
Names = Annotated[values.Texts | None, BeforeValidator(_flat)]
Switch = Annotated[bool, BeforeValidator(_switch)]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, hide_input_in_errors=True)

    @model_validator(mode="before")
    @classmethod
    def _may_be_empty(cls, table: object) -> object:
        return {} if table is None else table


class ResourceLimits(_Section):
    max_cpu: Annotated[values.Cpus | None, _AMOUNT] = None
    max_memory: Annotated[values.Memory | None, _AMOUNT] = None
    max_disk: Annotated[values.Disk | None, _AMOUNT] = None
    max_execution_time: Annotated[values.Deadline | None, _AMOUNT] = None

    def settings(self) -> dict[str, Any]:
        deadlines = dict.fromkeys(("timeout", "setup_timeout", "verify_timeout"), self.max_execution_time)
        return {"cpus": self.max_cpu, "memory": self.max_memory, "disk": self.max_disk, **deadlines}


class Network(_Section):
    allow_outbound: Switch = False
    allowed_domains: Names = None

    def settings(self) -> dict[str, Any]:
        if self.allow_outbound and not self.allowed_domains:
            cause = "sandbox.network.allow_outbound: a sandbox is never given the whole network"
            raise InvalidValue(cause, "list the hosts that it needs under allowed_domains")
        return {key: list(self.allowed_domains or []) for key in ("allow_host", "setup_allow_host")}


class Security(_Section):
    """Guards are on wherever a back end has them. Asking for one refuses the back ends that do not."""

    read_only_root: Switch = False
    no_new_privileges: Switch = False
    drop_capabilities: Annotated[bool, BeforeValidator(_drops_any)] = False
    seccomp_profile: Annotated[str | None, BeforeValidator(_profile)] = None

    def settings(self) -> dict[str, Any]:
        guards = [name for name, value in self if value is True]
        if self.seccomp_profile not in (None, "unconfined"):
            guards.append("seccomp")
        return {"seccomp": self.seccomp_profile, "require": guards or None}


class Sandbox(_Section):
    provider: Annotated[str | None, BeforeValidator(_provider)] = None
    region: Names = None
    fallback_region: Names = None
    resource_limits: ResourceLimits = ResourceLimits()
    network: Network = Network()
    security: Security = Security()

    def settings(self) -> dict[str, Any]:
        found: dict[str, Any] = {"backend": self.provider}
        if self.region is not None or self.fallback_region is not None:
            found["region"] = (self.region or []) + (self.fallback_region or [])
        # A network section that lists no host closes the network. Without one, the other sources decide.
        hosts = self.network.settings() if "network" in self.model_fields_set else {}
        return found | self.resource_limits.settings() | hosts | self.security.settings()


class Policy(_Section):
    """Validated with the file's folder as its context."""

    sandbox: Sandbox = Sandbox()

    def settings(self) -> dict[str, Any]:
        return {key: value for key, value in self.sandbox.settings().items() if value is not None}


def keys_by_section(section: type[_Section] = Policy, name: str = "") -> dict[str, list[str]]:
    """By each section's dotted name. The top level has the empty one."""
    found = {name: list(section.model_fields)}
    for key, field in section.model_fields.items():
        if isinstance(field.default, _Section):
            found |= keys_by_section(type(field.default), f"{name}.{key}".removeprefix("."))
    return found
