"""Reaching the model with the OpenAI secret that sbx stores. Its proxy adds it, so the guest never holds it."""

import os
import tomllib
from typing import Any
from urllib.parse import urlsplit

from runner.errors import Refusal, RunnerError
from runner.sandbox.protocol import Presence
from runner.sandbox.sbx.machine import Machine
from runner.sandbox.sbx.policy import covers_more_than, resources
from runner.sandbox.sbx.sandbox import SbxConfig
from runner.sandbox.stdio.client import CHANGE_TIMEOUT_S

STORE_ONE = "sbx secret set openai --oauth"
_FOR_API_KEY = {"base_url": "https://api.openai.com/v1", "experimental_bearer_token": "proxy-managed"}
_FOR_OAUTH = {
    "base_url": "https://chatgpt.com/backend-api/codex",
    "experimental_bearer_token": "oai-oat01-proxy-managed",
}


def find_provider(config: SbxConfig) -> tuple[dict[str, Any], str]:
    """The provider table for the `codex` kit's secret, and its host."""
    stored = config.sbx.call_json("secret", "ls", "--json").get("secrets") or []
    if not any(secret.get("name") == "openai" for secret in stored):
        raise Refusal("no_backend_secret", "sbx stores no OpenAI secret", STORE_ONE)
    provider = _FOR_OAUTH if _kit_config(config).get("model_provider") == "sandboxd" else _FOR_API_KEY
    host = str(urlsplit(provider["base_url"]).hostname)
    if wide := [pattern for pattern in resources(config.sbx, "allow") if covers_more_than(pattern, host)]:
        message = f"sbx allows {wide[0]} to every sandbox, so {host} cannot be opened alone"
        raise Refusal(
            "network_not_closed", message, "take that rule out of `sbx policy ls`, or leave out --backend-auth"
        )
    return provider, host


def _kit_config(config: SbxConfig) -> dict[str, Any]:
    """Only the config that the `codex` kit writes tells a key from a subscription. This guest has no mount."""
    machine = Machine(config.sbx, f"runner-trial-{os.urandom(8).hex()}", {})
    try:
        machine.create(config.create_options("codex"), None, lambda handle: None)
        path = "/home/agent/.codex/config.toml"
        return tomllib.loads(config.sbx.call("exec", machine.name, "--", "cat", path, timeout=CHANGE_TIMEOUT_S))
    except tomllib.TOMLDecodeError as error:
        raise Refusal("no_sandbox", f"the config of sbx's codex kit cannot be read: {error}", "update sbx") from None
    finally:
        if machine.remove() is not Presence.GONE:
            raise RunnerError(
                "no_sandbox", f"the temporary sandbox {machine.name} may remain", f"sbx rm {machine.name}"
            )
