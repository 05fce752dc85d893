"""Reaching the model with the OpenAI secret that sbx stores. Its proxy adds it, so the guest never holds it."""

import os
from typing import Any
from urllib.parse import urlsplit

from runner.errors import Refusal, RunnerError
from runner.sandbox.protocol import Presence
from runner.sandbox.sbx.machine import Machine
from runner.sandbox.sbx.policy import covers_more_than, resources
from runner.sandbox.sbx.sandbox import SbxConfig
from runner.sandbox.stdio.client import CHANGE_TIMEOUT_S

STORE_ONE = "sbx secret set openai --oauth"
_PROVIDERS = {
    "apikey": {"base_url": "https://api.openai.com/v1", "experimental_bearer_token": "proxy-managed"},
    "oauth": {
        "base_url": "https://chatgpt.com/backend-api/codex",
        "experimental_bearer_token": "oai-oat01-proxy-managed",
    },
}


def find_provider(config: SbxConfig) -> tuple[dict[str, Any], str]:
    """The provider table for the `codex` kit's secret, and its host."""
    stored = config.sbx.call_json("secret", "ls", "--json").get("secrets") or []
    if not any(secret.get("name") == "openai" for secret in stored):
        raise Refusal("no_backend_secret", "sbx stores no OpenAI secret", STORE_ONE)
    if not (provider := _PROVIDERS.get(_kind_of_secret(config))):
        raise Refusal("no_backend_secret", "sbx gives a new sandbox none of its OpenAI secrets", STORE_ONE)
    host = str(urlsplit(provider["base_url"]).hostname)
    if wide := [pattern for pattern in resources(config.sbx, "allow") if covers_more_than(pattern, host)]:
        message = f"sbx allows {wide[0]} to every sandbox, so {host} cannot be opened alone"
        raise Refusal(
            "network_not_closed", message, "take that rule out of `sbx policy ls`, or leave out --backend-auth"
        )
    return provider, host


def _kind_of_secret(config: SbxConfig) -> str:
    """Only a guest of the `codex` kit is told whether it is a key or a subscription. This guest has no mount."""
    machine = Machine(config.sbx, f"runner-trial-{os.urandom(8).hex()}", {})
    try:
        machine.create(config.create_options("codex"), None, lambda handle: None)
        ask = ["/bin/sh", "-c", 'echo "$SBX_CRED_OPENAI_MODE"']
        return config.sbx.call("exec", machine.name, "--", *ask, timeout=CHANGE_TIMEOUT_S).strip()
    finally:
        if machine.remove() is not Presence.GONE:
            raise RunnerError(
                "no_sandbox", f"the temporary sandbox {machine.name} may remain", f"sbx rm {machine.name}"
            )
