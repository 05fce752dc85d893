"""What the runner asks of every coding agent. These docstrings are the contract.

To add an agent, give it a folder beside `codex/`, and a line in `registry.py`.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol

from runner.agents.events import AgentEvent
from runner.config.settings import AuthMode, Settings
from runner.egress.gateway import Service
from runner.egress.rules import HostRule
from runner.guest_tree import GuestTree
from runner.models import Model, Usage
from runner.sandbox.protocol import Mount
from runner.units import MIB

LOGIN_LIMIT = MIB
"""The most that is read of a login file."""

WireName = Literal["responses", "chat", "messages"]
"""The APIs that the broker knows."""


class Installation(Model):
    """An agent's program on the host."""

    program: Path
    package: Path | None = None
    """The folder that holds the program and all that it needs."""


class Login(Protocol):
    """One reading of a login file."""

    @property
    def raw(self) -> bytes: ...

    @property
    def kind(self) -> str:
        """A short name for `auth status`, such as `api_key`."""

    @property
    def label(self) -> str:
        """The same in words."""

    @property
    def plan(self) -> str | None:
        """The subscription that it belongs to, as the vendor names it."""

    @property
    def renew_command(self) -> str:
        """How the user gets a new login of this kind."""

    @property
    def account(self) -> str:
        """A hash that two copies of one login share. Records call it the `lineage`."""

    @property
    def fingerprint(self) -> str:
        """Changes when a credential does, but not when the file is only written again."""

    @property
    def can_refresh(self) -> bool:
        """Whether using a copy of it can spend the original."""

    @property
    def expires_at(self) -> float | None: ...

    @property
    def request_headers(self) -> dict[str, str]:
        """What the broker adds to a model request, with the key as a bearer token in `authorization`."""

    @property
    def broker_obstacle(self) -> str | None:
        """Why the broker cannot stand in for the agent at the vendor's own host."""

    def outlives(self, seconds: float) -> bool:
        """Whether the agent can work this long without wanting a refresh."""

    def leased(self) -> "Login":
        """A copy that works until it expires, and cannot refresh."""

    def can_replace(self, earlier: "Login") -> bool:
        """Whether the broker may go on with this login, in a run that began with that one."""

    def is_refresh_of(self, earlier: "Login") -> bool:
        """Whether it differs from that one by no more than a refresh."""


@dataclass(frozen=True)
class OwnEndpoint:
    """Where the user's own config sends the agent, in place of the vendor's host."""

    setting: str
    """The line of that config, and its file."""
    fix: str
    """The options that make a run go there too."""


class Credentials(Protocol):
    """Where an agent keeps its login, and what in it is secret."""

    file_name: str
    """The login's name in the agent's home."""
    sign_in_command: str
    wire_formats: Sequence[WireName]
    """The APIs for which the broker adds this login."""

    def host_file(self) -> Path | None:
        """``None`` for a login that is in a variable."""

    def read(self, path: Path | None) -> Login:
        """Raises `Refusal` with the cause and the fix."""

    def parse(self, raw: bytes) -> Login:
        """Raises `ValueError` with a cause that quotes nothing from the file."""

    def secrets_in(self, raw: bytes) -> Iterable[str]:
        """Also in a file that is torn or forged."""

    def model_url(self, login: Login | None) -> str:
        """Where the agent sends this login by default."""

    def model_hosts(self, login: Login | None) -> list[HostRule]:
        """That URL's host, and any to which the vendor may route the login."""

    def own_endpoint(self) -> OwnEndpoint | None: ...

    def token_url(self) -> str | None:
        """Where the agent refreshes its login."""

    def refresh(self, login_file: Path, program: str | None, lock: int) -> None:
        """Have the host's own agent refresh the login. It keeps the descriptor ``lock`` open for as long as it runs."""


@dataclass(frozen=True)
class Endpoint:
    """How the agent reaches its model."""

    url: str | None = None
    """``None`` for the vendor's own host."""
    login: Login | None = None
    """What is in the agent's home."""
    broker_key: str | None = None
    token_url: str | None = None
    """Set only where the guest may refresh the login."""
    backend_provider: Mapping[str, Any] | None = None
    """The back end's own way to the model."""


@dataclass(frozen=True)
class TurnRequest:
    run_id: str
    trusted: bool
    installation: Installation
    version: str
    settings: Settings
    endpoint: Endpoint
    service_ports: Mapping[str, int]
    """Where the guest finds the agent's `services`, on its loopback."""
    folder: str
    writable: Sequence[str]
    handoff_schema: str
    """The path of the JSON schema for its last message."""
    conversation_id: str | None


@dataclass(frozen=True)
class Invocation:
    argv: Sequence[str]
    env: Mapping[str, str] = field(default_factory=dict)
    first_on_path: Sequence[str] = ()


@dataclass(frozen=True)
class SubagentWork:
    """What the agent's own helpers did in one turn, of which its output shows nothing."""

    usage: Usage
    output: Sequence[Mapping[str, Any]]
    """Their commands and edits, as the agent would have printed its own."""


@dataclass(frozen=True)
class Traits:
    auth_modes: Sequence[AuthMode]
    """Those that it accepts. The first is its default."""
    why_no_other_auth: str = ""
    needs_handoff: bool = True
    """If not, a turn that completes without a message claims no more than that it is done."""
    handoff_name: str = "the final message"
    """As messages have it."""
    prints_plain_text: bool = False
    """Its work shows only as text on standard error, and its events name no commands."""
    keeps_conversation: bool = True
    must_exit: bool = False
    """Whether a turn that has completed still fails, unless the runner then sees the agent exit by itself."""


class Agent(Protocol):
    name: str
    """As records have it."""
    title: str
    """As messages have it."""
    traits: Traits
    credentials: Credentials
    home_in_guest: str
    home_variable: str
    """The variable that names its home."""

    def for_settings(self, settings: Settings) -> "Agent":
        """Itself, unless the settings choose its credentials."""

    def with_user_defaults(self, settings: Settings) -> Settings:
        """Fill in what the user's own config of this agent says. Raises `UsageError` for what it cannot do."""

    def find(
        self, settings: Settings, cache: Path, machine: str | None, *, install: bool, musl: bool = False
    ) -> tuple[Installation, str]:
        """The program for a guest on ``machine``, and its version. Without ``install``, it may not be there yet.

        ``musl`` is the guest's C library. The version is empty where there is none to tell.
        """

    def mounts(self, installation: Installation) -> list[Mount]:
        """What the guest needs to run it."""

    def version_command(self, installation: Installation, settings: Settings) -> Invocation: ...

    def parse_version(self, output: str) -> str | None: ...

    def inner_sandbox_command(self, installation: Installation, settings: Settings) -> Invocation | None:
        """What runs the words that follow it in the agent's own sandbox. ``None`` where that is not in use."""

    def services(self, endpoint: Endpoint) -> Mapping[str, Service]:
        """Calls of the agent's that the host answers itself."""

    def handoff_instruction(self, run_id: str) -> str:
        """The prompt's sentence on how to hand off."""

    def command(self, request: TurnRequest) -> Invocation:
        """One turn. The prompt comes on standard input, and JSON Lines leave on standard output."""

    def parse_event(self, document: Mapping[str, Any]) -> AgentEvent | None:
        """One of those lines. It is a guest's data, so no shape may raise."""

    def parse_last_words(self, line: str) -> AgentEvent | None:
        """The end of its standard error, where it has exited before its turn ended."""

    def subagent_work(self, home: GuestTree, conversation_id: str) -> SubagentWork:
        """Of the conversation's last turn. The files are a guest's data, so no shape may raise."""

    def can_resume(self, stored: bytes, settings: Settings) -> bool:
        """Whether it can go on from this stored conversation, on the way to the model that these settings give."""

    def find_conversation(self, home: GuestTree, conversation_id: str) -> str | None:
        """The file in its home from which a later turn can go on."""

    def conversation_path(self, conversation_id: str) -> str | None:
        """Where in a new home that file must be. ``None`` for an id that the agent cannot have given."""
