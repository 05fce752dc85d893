"""Claude Code's credential: an API key, and never a subscription's login."""

import os

from runner.agents.api_key import KeyCredentials
from runner.agents.claude.host import host_settings, settings_file
from runner.agents.protocol import OwnEndpoint

KEY_VARIABLE = "ANTHROPIC_API_KEY"
URL_VARIABLE = "ANTHROPIC_BASE_URL"
DEFAULT_URL = "https://api.anthropic.com"
WHY_NO_SUBSCRIPTION = "Anthropic's terms let no other program keep or relay a Claude subscription's login"
_CLOUD_SWITCHES = ("CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY")


class ClaudeCredentials(KeyCredentials):
    def __init__(self) -> None:
        other_ways = f"since Claude Code runs here on an API key alone: {WHY_NO_SUBSCRIPTION}"
        super().__init__(KEY_VARIABLE, DEFAULT_URL, ("messages",), URL_VARIABLE, other_ways)

    def own_endpoint(self) -> OwnEndpoint | None:
        configured = host_settings().get("env")
        configured = configured if isinstance(configured, dict) else {}
        in_file = f" in {settings_file()}"
        for variables, place in ((os.environ, ""), (configured, in_file)):
            for name in _CLOUD_SWITCHES:
                if str(variables.get(name) or "0").lower() not in ("0", "false"):
                    fix = f"--model-url with a gateway that speaks the Messages API, or --model-url {DEFAULT_URL}"
                    return OwnEndpoint(name + place, fix)
        if str(configured.get(URL_VARIABLE) or DEFAULT_URL).rstrip("/") != DEFAULT_URL:
            return OwnEndpoint(URL_VARIABLE + in_file, f"give that URL as --model-url, or --model-url {DEFAULT_URL}")
        return super().own_endpoint()
