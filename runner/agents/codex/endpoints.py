"""Where Codex sends its requests: OpenAI's hosts for each kind of login, or what the user's config names."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from runner.agents.codex.login import CodexLogin
from runner.agents.protocol import Login, OwnEndpoint
from runner.egress.rules import HostRule

OPENAI_PROVIDER = "openai"
_CHATGPT_URL = "https://chatgpt.com/backend-api/codex"
_API_URL = "https://api.openai.com/v1"
_FEDRAMP_API_URL = "https://gov.api.openai.com/v1"
_REGIONAL_HOSTS = HostRule("chatgpt.com", 443, wildcard=True)
_LOCAL_PROVIDERS = {"ollama": "http://localhost:11434/v1", "lmstudio": "http://localhost:1234/v1"}
_KEY_SETTINGS = {"env_key", "experimental_bearer_token", "auth"}


def default_url(login: Login | None) -> str:
    if not isinstance(login, CodexLogin):
        return _API_URL
    if login.is_chatgpt:
        return _CHATGPT_URL
    return _FEDRAMP_API_URL if login.is_fedramp else _API_URL


def default_hosts(login: Login | None) -> list[HostRule]:
    """A managed workspace names its region's host only inside TLS, so all of them are open."""
    is_managed = isinstance(login, CodexLogin) and login.is_managed
    return [HostRule.for_url(default_url(login)), *([_REGIONAL_HOSTS] if is_managed else [])]


def configured(config: Mapping[str, Any], file: Path) -> OwnEndpoint | None:
    name = str(config.get("model_provider") or OPENAI_PROVIDER)
    if name == OPENAI_PROVIDER:
        url = config.get("openai_base_url")
        if not url or str(url).rstrip("/") in (_CHATGPT_URL, _API_URL):
            return None
        return OwnEndpoint(f"openai_base_url in {file}", _with_login(url))
    providers = config.get("model_providers")
    provider = providers.get(name) if isinstance(providers, dict) else None
    return OwnEndpoint(f'model_provider = "{name}" in {file}', _fix_for(name, provider))


def _fix_for(name: str, provider: object) -> str:
    table = provider if isinstance(provider, dict) else {}
    url = table.get("base_url") or _LOCAL_PROVIDERS.get(name)
    if table.get("requires_openai_auth"):
        return _with_login(url)
    if table and not _KEY_SETTINGS.isdisjoint(table):
        return (
            "store that provider's key in a folder of its own, with `CODEX_HOME=FOLDER codex login --with-api-key`, "
            f"and start the runner with that CODEX_HOME and {_option(url)} --auth broker"
        )
    return f"{_option(url)} --auth none"


def _with_login(url: object) -> str:
    return f"{_option(url)} --auth copy, lease or broker: each sends your login's token there, as your Codex does"


def _option(url: object) -> str:
    """A URL with a user or a query may hold a secret, and is not repeated."""
    is_plain = isinstance(url, str) and not any(mark in url for mark in "@?")
    return f"--model-url {shlex.quote(str(url)) if is_plain else 'URL'}"
