"""What a run owns and how far it has got. The journal keeps it under `ledger`, and recovery needs nothing else."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field, model_validator

from runner.models import FlaggedFile, FreeText, GuestName, Role, StoredModel
from runner.outcomes import Halt, Outcome
from runner.sandbox.protocol import Handle
from runner.text import storable

Obstacle = Literal["disk_full", "repository_gone", "failure", "repeated_failure"]


class Cause(StoredModel):
    outcome: Outcome
    reason: FreeText
    signal: int | None = None
    code: str | None = None

    @classmethod
    def of(cls, halt: Halt) -> "Cause":
        return cls(outcome=halt.outcome, reason=storable(halt.reason), signal=halt.signal_number, code=halt.code)


class SandboxState(StoredModel):
    name: str
    role: Role
    handle: Handle = {}
    settled: bool = False
    """Removed, or given up by `recover --abandon`."""


class LoginState(StoredModel):
    """The login that one attempt waits for, or that its guest holds."""

    account: str | None = Field(default=None, alias="lineage")
    """Unset where the attempt has asked for none."""
    fingerprint: str | None = None
    """Of the login as it crossed. Unset while the run only waits."""
    crossed_at: float | None = None
    used: bool = False
    """Whether the agent may have started with it."""
    audited: bool = False
    released: bool = False


class AttemptState(StoredModel):
    """How far one turn of the agent has got, with the saving and the checks that follow it. No field goes back."""

    login: LoginState = Field(default_factory=LoginState)
    agent_started: bool = False
    agent_ended: bool = Field(default=False, alias="agent_read")
    built: str | None = None
    """The result commit, which may not be on its branch yet."""
    unsaved: list[str] = []
    edited_submodules: list[str] = []
    leak_in_other_work: FreeText | None = Field(default=None, alias="bundle_leak")
    saved: bool = False
    judged: bool = False
    doubted_checks: list[int] = []
    """The positions of those that the agent claims to pass, against its own log. The host's run decides."""
    unstartable: list[int] = []
    """The positions of the checks that cannot start, just as on the base."""
    checked: bool = Field(default=False, alias="verified")
    cause: Cause | None = None
    """The earliest reason why it cannot be verified."""


class RemoteState(StoredModel):
    """For a run whose agent works on another machine."""

    lease_sent_at: float | None = None
    commit: str | None = None
    """The result that the other machine checked."""
    setup_changed_files: list[GuestName] = []
    unsaved: list[FlaggedFile] = []


class RunState(StoredModel):
    owner_pid: int = 0
    owner_started: str = ""

    workspace_begun: bool = False
    branch: str = ""
    """The name that the result is to get."""
    absent: list[str] = []
    submodules: dict[str, str] = {}
    """Each one's state before the agent."""
    guest_workspace: str = ""
    subfolder: str = ""
    """Where the agent started. With `guest_workspace`, a report can tell what its claims mean once the plan is gone."""
    overlays: dict[str, Path] = {}
    """The worktree's overlaid folders, each with where the agent's changes to it go."""
    after_setup: str | None = None
    hidden_tests: str | None = None
    conflict_messages: list[FreeText] = []
    sandboxes: list[SandboxState] = []
    remote: RemoteState | None = None

    steps_are_synced: bool = True
    """False for a journal whose steps were written without syncing the files that they stand for."""
    attempts: list[AttemptState] = Field(default_factory=lambda: [AttemptState()])
    """The first stands from the start, also in a run that has no agent. A repair appends one."""
    work_ended: bool = False
    keep_guest_git: bool = False
    squash: bool = False
    """Save the files alone, since the guest's commits hold a credential, or there was no guest."""
    workspace_settled: bool = False

    leak: FreeText | None = None
    """Where a credential was found, until `recover --redact` or `--abandon`."""
    redacted: bool = False
    abandoned: bool = False
    unconfirmed: FreeText | None = Field(default=None, alias="doubt")
    """What could not be proved ours, or gone."""
    obstacle: Obstacle | None = None
    """Why the runner last failed to close the run."""
    advice: list[str] = []
    """Commands that answer the cause."""

    @model_validator(mode="before")
    @classmethod
    def _read_flat_attempt(cls, stored: Any) -> Any:
        """Format 1 began with the latest attempt's keys at the top level, and none of the earlier ones."""
        if not isinstance(stored, dict) or "attempts" in stored or "agent_started" not in stored:
            return stored
        attempt = stored | {"login": stored.get("login") or {}}
        return stored | {"attempts": [attempt], "steps_are_synced": False}

    @property
    def attempt(self) -> AttemptState:
        """The one that the verdict is about: a repair counts only once its agent has started."""
        return next((attempt for attempt in reversed(self.attempts) if attempt.agent_started), self.attempts[0])

    @property
    def login(self) -> LoginState:
        return self.attempts[-1].login

    @property
    def exposed_since(self) -> float | None:
        """When a guest first had a credential."""
        moments = [attempt.login.crossed_at for attempt in self.attempts]
        if self.remote:
            moments.append(self.remote.lease_sent_at)
        return min((moment for moment in moments if moment), default=None)
