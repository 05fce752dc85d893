"""Reaching the model with the OpenAI secret that sbx stores. Its proxy adds it, so the guest never holds it."""

import os
import tomllib
from typing import Any
from urllib.parse import urlsplit

from runner.errors import Refusal, RunnerError
from runner.sandbox.piped.client import CHANGE_TIMEOUT_S
from runner.sandbox.protocol import Presence
from runner.sandbox.sbx.owned import Owned
from runner.sandbox.sbx.policy import covers_more_than, resources
from runner.sandbox.sbx.sandbox import Setup

STORE_ONE = "sbx secret set openai --oauth"
_FOR_API_KEY = {"base_url": "https://api.openai.com/v1", "experimental_bearer_token": "proxy-managed"}
_FOR_OAUTH = {
    "base_url": "https://chatgpt.com/backend-api/codex",
    "experimental_bearer_token": "oai-oat01-proxy-managed",
}


def find_provider(setup: Setup) -> tuple[dict[str, Any], str]:
    """Codex's provider table, and its host."""
    stored = setup.sbx.ask("secret", "ls", "--json").get("secrets") or []
    if not any(secret.get("name") == "openai" for secret in stored):
        raise Refusal("no_backend_secret", "sbx stores no OpenAI secret", STORE_ONE)
    provider = _FOR_OAUTH if _kit_config(setup).get("model_provider") == "sandboxd" else _FOR_API_KEY
    host = str(urlsplit(provider["base_url"]).hostname)
    if wide := [pattern for pattern in resources(setup.sbx, "allow") if covers_more_than(pattern, host)]:
        message = f"sbx allows {wide[0]} to every sandbox, so {host} cannot be opened alone"
        raise Refusal(
            "network_not_closed", message, "take that rule out of `sbx policy ls`, or leave out --backend-auth"
        )
    return provider, host


def _kit_config(setup: Setup) -> dict[str, Any]:
    """Only the config that the `codex` kit writes tells a key from a subscription. This guest has no mount."""
    trial = Owned(setup.sbx, f"runner-trial-{os.urandom(8).hex()}", {})
    try:
        trial.create(setup.create_options("codex"), None, lambda handle: None)
        config = "/home/agent/.codex/config.toml"
        return tomllib.loads(setup.sbx.call("exec", trial.name, "--", "cat", config, timeout=CHANGE_TIMEOUT_S))
    except tomllib.TOMLDecodeError as error:
        raise Refusal("no_sandbox", f"the config of sbx's codex kit cannot be read: {error}", "update sbx") from None
    finally:
        if trial.remove() is not Presence.GONE:
            raise RunnerError("no_sandbox", f"the trial sandbox {trial.name} may remain", f"sbx rm {trial.name}")
