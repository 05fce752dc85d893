"""Claude Code as an `Agent`."""

from collections.abc import Mapping
from pathlib import Path

from runner.agents.claude import command, conversation, events, locate
from runner.agents.claude.credentials import WHY_NO_SUBSCRIPTION, ClaudeCredentials
from runner.agents.claude.host import host_settings
from runner.agents.claude.install import find_claude
from runner.agents.protocol import (
    Agent,
    Credentials,
    Endpoint,
    Installation,
    Invocation,
    SubagentWork,
    Traits,
    TurnRequest,
)
from runner.config.settings import Settings
from runner.egress.gateway import Service
from runner.guest_tree import GuestTree
from runner.models import Usage
from runner.sandbox.protocol import Mount


class ClaudeCode:
    name = "claude"
    title = "Claude Code"
    traits = Traits(
        auth_modes=("broker", "none"),
        why_no_other_auth=f"{WHY_NO_SUBSCRIPTION}, and an API key stays on the host",
        must_exit=True,
    )
    credentials: Credentials = ClaudeCredentials()
    home_in_guest = command.HOME
    home_variable = command.HOME_VARIABLE

    parse_event = staticmethod(events.parse_event)
    parse_version = staticmethod(locate.parse_version)
    find_conversation = staticmethod(conversation.find_conversation)
    conversation_path = staticmethod(conversation.conversation_path)

    def for_settings(self, settings: Settings) -> Agent:
        return self

    def with_user_defaults(self, settings: Settings) -> Settings:
        command.refuse_unfit(settings)
        own = host_settings()
        model = own.get("model")
        effort = own.get("effortLevel")
        filled = {
            "model": settings.model or (model if isinstance(model, str) and model else None),
            "effort": settings.effort or (effort if effort in command.EFFORTS else None),
        }
        return settings.model_copy(update=filled)

    def find(
        self, settings: Settings, cache: Path, machine: str | None, *, install: bool, musl: bool = False
    ) -> tuple[Installation, str]:
        program, version = find_claude(settings, cache, machine, musl=musl, may_install=install)
        return Installation(program=program), version

    def mounts(self, installation: Installation) -> list[Mount]:
        return [Mount(source=installation.program, target=command.PROGRAM)]

    def version_command(self, installation: Installation, settings: Settings) -> Invocation:
        return Invocation([command.PROGRAM, "--version"])

    def inner_sandbox_command(self, installation: Installation, settings: Settings) -> None:
        return None

    def services(self, endpoint: Endpoint) -> Mapping[str, Service]:
        return {}

    def handoff_instruction(self, run_id: str) -> str:
        return f'Hand off by calling the {events.HANDOFF_TOOL} tool, as your last step, with "run_id": "{run_id}".'

    def command(self, request: TurnRequest) -> Invocation:
        return command.invocation(request)

    def parse_last_words(self, line: str) -> None:
        return None

    def subagent_work(self, home: GuestTree, conversation_id: str) -> SubagentWork:
        """It is not given the tool that starts one."""
        return SubagentWork(Usage(), [])

    def can_resume(self, stored: bytes, settings: Settings) -> bool:
        return conversation.has_messages(stored)


AGENT: Agent = ClaudeCode()
