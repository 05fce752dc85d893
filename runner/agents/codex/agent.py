"""Codex as an `Agent`."""

import posixpath
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from runner.agents.codex import command, conversation, events, locate, subagents
from runner.agents.codex.accounts import answer_account_call
from runner.agents.codex.credentials import DEFAULT_TOKEN_URL, TOKEN_URL_VARIABLE, CodexCredentials
from runner.agents.codex.endpoints import OPENAI_PROVIDER
from runner.agents.codex.host import host_config
from runner.agents.codex.install import find_codex
from runner.agents.codex.login import CodexLogin
from runner.agents.protocol import Agent, Credentials, Endpoint, Installation, Invocation, Traits, TurnRequest
from runner.config.settings import Settings
from runner.egress.gateway import Service
from runner.sandbox.protocol import GUEST_SUPPORT, Mount

_IN_GUEST = f"{GUEST_SUPPORT}/codex"
_KEY_VARIABLE = "RUNNER_BROKER_KEY"
_ACCOUNTS = "accounts"


class Codex:
    name = "codex"
    title = "Codex"
    traits = Traits(auth_modes=("copy", "lease", "broker", "none"))
    credentials: Credentials = CodexCredentials()
    home_in_guest = f"{GUEST_SUPPORT}/codex-home"
    home_variable = "CODEX_HOME"

    parse_event = staticmethod(events.parse_event)
    parse_last_words = staticmethod(events.parse_last_words)
    subagent_work = staticmethod(subagents.subagent_work)
    parse_version = staticmethod(locate.parse_version)
    find_conversation = staticmethod(conversation.find_conversation)
    conversation_path = staticmethod(conversation.conversation_path)

    def for_settings(self, settings: Settings) -> Agent:
        return self

    def with_user_defaults(self, settings: Settings) -> Settings:
        config = host_config()
        filled: dict[str, object] = {"codex_config": command.checked_config(settings.codex_config, config)}
        for key, codex_key in (("model", "model"), ("effort", "model_reasoning_effort")):
            if not getattr(settings, key) and isinstance(config.get(codex_key), str):
                filled[key] = config[codex_key] or None
        return settings.model_copy(update=filled)

    def find(
        self, settings: Settings, cache: Path, machine: str | None, *, install: bool, musl: bool = False
    ) -> tuple[Installation, str]:
        return find_codex(settings, cache, machine, may_install=install)

    def mounts(self, installation: Installation) -> list[Mount]:
        parts = locate.parts_of(installation)
        return [Mount(source=path, target=posixpath.normpath(f"{_IN_GUEST}/{part}")) for part, path in parts.items()]

    def version_command(self, installation: Installation, settings: Settings) -> Invocation:
        return _invocation(installation, settings, ["--version"])

    def inner_sandbox_command(self, installation: Installation, settings: Settings) -> Invocation | None:
        if settings.posture != "workspace-write":
            return None
        return _invocation(installation, settings, command.inner_sandbox_arguments())

    def services(self, endpoint: Endpoint) -> Mapping[str, Service]:
        login = endpoint.login
        if endpoint.url and isinstance(login, CodexLogin) and login.is_chatgpt:
            return {_ACCOUNTS: partial(answer_account_call, account_id=login.account_id)}
        return {}

    def can_resume(self, stored: bytes, settings: Settings) -> bool:
        is_direct = not (settings.model_url or settings.auth == "broker" or settings.backend_auth)
        return conversation.provider_of(stored) in (None, OPENAI_PROVIDER if is_direct else command.OWN_PROVIDER)

    def handoff_instruction(self, run_id: str) -> str:
        return f'Your last message must be one JSON object in the given schema, with "run_id": "{run_id}".'

    def command(self, request: TurnRequest) -> Invocation:
        endpoint = request.endpoint
        # SQLite's shared memory breaks on a folder that a VM shares with the host, and /tmp is always the guest's own.
        # The databases are only indexes and logs: a conversation is taken up from its file.
        env = {"CODEX_SQLITE_HOME": "/tmp/.codex-databases"}
        if endpoint.broker_key:
            env[_KEY_VARIABLE] = endpoint.broker_key
        if endpoint.token_url not in (None, DEFAULT_TOKEN_URL):
            env[TOKEN_URL_VARIABLE] = str(endpoint.token_url)
        arguments = command.exec_arguments(
            request.settings,
            _provider(request),
            folder=request.folder,
            writable=request.writable,
            schema=request.handoff_schema,
            thread_id=request.conversation_id,
        )
        return _invocation(request.installation, request.settings, arguments, env)


AGENT: Agent = Codex()


def _invocation(
    installation: Installation, settings: Settings, arguments: list[str], env: Mapping[str, str] | None = None
) -> Invocation:
    # Codex prefers a bubblewrap on PATH to its own, and only its own starts inside a sandbox that root made.
    first_on_path = [f"{_IN_GUEST}/codex-resources"] if settings.posture == "workspace-write" else []
    return Invocation([f"{_IN_GUEST}/{locate.entry_of(installation)}", *arguments], env or {}, first_on_path)


def _provider(request: TurnRequest) -> command.Provider | None:
    endpoint = request.endpoint
    if endpoint.url and endpoint.broker_key:
        # Codex sends its version only to its built-in provider, and OpenAI's service goes by it.
        extra = {"env_key": _KEY_VARIABLE, "http_headers": {"version": request.version}}
        return command.Provider(endpoint.url, uses_login=False, extra=extra)
    if endpoint.url:
        port = request.service_ports.get(_ACCOUNTS)
        account_url = f"http://localhost:{port}/backend-api/" if port else None
        return command.Provider(endpoint.url, uses_login=endpoint.login is not None, account_url=account_url)
    if endpoint.backend_provider:
        return command.Provider(
            endpoint.backend_provider["base_url"], uses_login=False, extra=endpoint.backend_provider
        )
    return None
