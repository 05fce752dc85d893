"""Codex's command line in the guest."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from runner.config.settings import Posture, Settings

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


@dataclass(frozen=True)
class Provider:
    """A Responses API other than Codex's built-in one."""

    base_url: str
    uses_login: bool
    account_url: str | None = None
    """Where a ChatGPT login's account calls are answered."""
    extra: Mapping[str, object] = field(default_factory=dict)

    def config(self) -> dict[str, object]:
        table = {"name": "runner", "base_url": self.base_url, "requires_openai_auth": self.uses_login, **self.extra}
        accounts = {"chatgpt_base_url": self.account_url} if self.account_url else {}
        return {"model_provider": "runner", "model_providers.runner": table, **accounts}


def exec_arguments(
    settings: Settings, provider: Provider | None, *, folder: str, writable: Sequence[str], schema: str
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
    return [*arguments, *overrides(config | _posture_config(settings.posture)), "--output-schema", schema, "-"]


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
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{json.dumps(key)}={_toml(item)}" for key, item in value.items()) + "}"
    return json.dumps(value, ensure_ascii=False)
