"""The user's command as an `Agent`. `turn.sh` runs it in the guest, and reports for it."""

import json
from collections.abc import Mapping
from pathlib import Path

from runner.agents.command import events
from runner.agents.command.apis import APIS, Api
from runner.agents.events import AgentEvent
from runner.agents.handoff import HANDOFF_LIMIT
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
from runner.sandbox.protocol import GUEST_SUPPORT, Mount

_SHELL = "/bin/sh"
# Outside the workspace, so that neither ends up in the result.
_PROMPT_FILE = "/tmp/runner-prompt.md"
_HANDOFF_FILE = "/tmp/runner-handoff.json"


class CommandAgent:
    name = "command"
    title = "the agent command"
    traits = Traits(
        auth_modes=("none", "broker"),
        why_no_other_auth="only Codex has a login that can be handed in",
        needs_handoff=False,
        handoff_name="the handoff file",
        prints_plain_text=True,
        keeps_conversation=False,
        must_exit=True,  # through /proc, the command can write the script's lines, but not its exit code
    )
    home_in_guest = f"{GUEST_SUPPORT}/agent-home"
    home_variable = "RUNNER_AGENT_HOME"

    parse_event = staticmethod(events.parse_event)

    def __init__(self, api: Api) -> None:
        self._api = api
        self.credentials: Credentials = api.credentials

    def for_settings(self, settings: Settings) -> Agent:
        return CommandAgent(APIS[settings.agent_api])

    def with_user_defaults(self, settings: Settings) -> Settings:
        return settings

    def find(
        self, settings: Settings, cache: Path, machine: str | None, *, install: bool, musl: bool = False
    ) -> tuple[Installation, str]:
        """Only the guest can tell whether the command is there: set-up or the image may bring it."""
        return Installation(program=Path(_SHELL)), ""

    def mounts(self, installation: Installation) -> list[Mount]:
        return []

    def version_command(self, installation: Installation, settings: Settings) -> Invocation:
        return Invocation([])

    def parse_version(self, output: str) -> str | None:
        return None

    def inner_sandbox_command(self, installation: Installation, settings: Settings) -> Invocation | None:
        return None

    def services(self, endpoint: Endpoint) -> Mapping[str, Service]:
        return {}

    def handoff_instruction(self, run_id: str) -> str:
        example = {
            "run_id": run_id,
            "status": "done",
            "title": "...",
            "summary": "...",
            "changed_files": ["..."],
            "checks": [{"command": "...", "exit_code": 0}],
            "evidence": [],
            "open_items": [],
        }
        return (
            f"Before you end, write your handoff to {_HANDOFF_FILE} ($RUNNER_HANDOFF_FILE), "
            f"as one JSON object with exactly these keys: {json.dumps(example)}. "
            "If you end without an error and without that file, you claim that the task is done."
        )

    def command(self, request: TurnRequest) -> Invocation:
        settings = request.settings
        assert settings.agent_command
        env = {
            "RUNNER_RUN_ID": request.run_id,
            "RUNNER_PROMPT_FILE": _PROMPT_FILE,
            "RUNNER_HANDOFF_FILE": _HANDOFF_FILE,
            "RUNNER_HANDOFF_SCHEMA": request.handoff_schema,
            **({"RUNNER_MODEL": settings.model} if settings.model else {}),
            **({"RUNNER_EFFORT": settings.effort} if settings.effort else {}),
            **self._api.variables(request.endpoint),
        }
        script = Path(__file__).with_name("turn.sh").read_text()
        arguments = [settings.agent_command, str(HANDOFF_LIMIT), events.announcement(settings.agent_command)]
        return Invocation([_SHELL, "-c", script, "turn", *arguments], env)

    def parse_last_words(self, line: str) -> AgentEvent | None:
        return None

    def subagent_work(self, home: GuestTree, conversation_id: str) -> SubagentWork:
        return SubagentWork(Usage(), ())

    def can_resume(self, stored: bytes, settings: Settings) -> bool:
        return False

    def find_conversation(self, home: GuestTree, conversation_id: str) -> str | None:
        return None

    def conversation_path(self, conversation_id: str) -> str | None:
        return None


AGENT: Agent = CommandAgent(APIS["openai"])
