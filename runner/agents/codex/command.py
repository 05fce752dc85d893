"""Codex's command line in the guest."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import tomlkit

from runner.config.settings import Posture, Settings
from runner.errors import UsageError

_ALWAYS: dict[str, object] = {
    # Each of these calls a host that the guest cannot reach, and waits seconds for it.
    "analytics.enabled": False,
    "features.plugins": False,
    "features.apps": False,
    "features.api_key_model_discovery": False,
    # Otherwise an unreachable model is retried for ever.
    "features.unbounded_connection_retries": False,
    "cli_auth_credentials_store": "file",
}
# Both would contradict the prompt: the first says that the network is open, and the second lists files in Codex's home.
_UNLESS_GIVEN: dict[str, object] = {"include_permissions_instructions": False, "skills.bundled.enabled": False}
OWN_PROVIDER = "runner"
# These say where the login goes and what the guest reaches, or tend to hold a secret.
_RUNNERS_OWN = re.compile(
    r"(model_providers?|\w*base_url|mcp_servers|profiles?|projects|sandbox\w*|approval\w*|analytics|otel)(\..*)?"
    r"|tools|features|.*web_search.*"
)


@dataclass(frozen=True)
class Provider:
    """A Responses API other than Codex's built-in one."""

    base_url: str
    uses_login: bool
    account_url: str | None = None
    """Where a ChatGPT login's account calls are answered."""
    extra: Mapping[str, object] = field(default_factory=dict)

    def config(self) -> dict[str, object]:
        table = {"name": OWN_PROVIDER, "base_url": self.base_url, "requires_openai_auth": self.uses_login, **self.extra}
        accounts = {"chatgpt_base_url": self.account_url} if self.account_url else {}
        return {"model_provider": OWN_PROVIDER, f"model_providers.{OWN_PROVIDER}": table, **accounts}


def exec_arguments(
    settings: Settings,
    provider: Provider | None,
    *,
    folder: str,
    writable: Sequence[str],
    schema: str,
    thread_id: str | None = None,
) -> list[str]:
    """The prompt follows on standard input, where neither its size nor its first character matters."""
    config = _ALWAYS | (provider.config() if provider else {})
    config["web_search"] = "live" if settings.web_search else "disabled"
    if settings.effort:
        config["model_reasoning_effort"] = settings.effort
    if settings.model:
        config["model"] = settings.model
    arguments = ["exec", "--json", "--ignore-user-config", "--skip-git-repo-check", "-C", folder]
    if settings.posture == "outer":
        arguments.append("--dangerously-bypass-approvals-and-sandbox")
    else:
        arguments += ["--sandbox", "workspace-write", *(word for path in writable for word in ("--add-dir", path))]
    arguments += overrides(_UNLESS_GIVEN)
    arguments += [word for entry in settings.codex_config for word in ("-c", entry)]
    arguments += overrides(config | _posture_config(settings.posture))
    return [*arguments, *(["resume", thread_id] if thread_id else []), "--output-schema", schema, "-"]


def checked_config(entries: Sequence[str], host_config: Mapping[str, Any]) -> list[str]:
    """Each as KEY=VALUE. A bare key takes its value from the user's own config."""
    checked = []
    for entry in entries:
        key, has_value, _ = (part.strip() for part in entry.partition("="))
        if not re.fullmatch(r"\w[\w.-]*", key) or _RUNNERS_OWN.fullmatch(key) or key in _ALWAYS:
            raise UsageError("bad_option", f"--codex-config {key}: the runner decides this setting", "leave it out")
        value: Any = host_config
        for part in key.split("."):
            value = value.get(part) if isinstance(value, dict) else None
        if not has_value and value is None:
            raise UsageError("bad_option", f"--codex-config {key}: your Codex config lacks it", f"write {key}=VALUE")
        checked.append(entry if has_value else f"{key}={_toml(value)}")
    return checked


def inner_sandbox_arguments() -> list[str]:
    """Run the command that follows in Codex's own sandbox, as the `workspace-write` posture would."""
    return ["sandbox", *overrides({"sandbox_mode": "workspace-write", **_posture_config("workspace-write")}), "--"]


def quiet_overrides() -> list[str]:
    return overrides(_ALWAYS)


def overrides(config: Mapping[str, object]) -> list[str]:
    return [word for key, value in config.items() for word in ("-c", f"{key}={_toml(value)}")]


def _posture_config(posture: Posture) -> dict[str, object]:
    # The gateway decides what is reached. Without this, the inner sandbox would cut off the gateway too.
    return {"sandbox_workspace_write.network_access": True} if posture == "workspace-write" else {}


def _toml(value: object) -> str:
    holder = tomlkit.array()  # in which a table is written on one line
    holder.append(value)
    return holder.as_string()[1:-1]
