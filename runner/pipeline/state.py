"""What a run owns and how far it has got. It is kept in the journal, and recovery needs nothing else to go on."""

from pathlib import Path
from typing import Literal

from runner.models import FreeText, Model, Role
from runner.outcomes import Outcome
from runner.sandbox.protocol import Handle

Obstacle = Literal["disk_full", "repository_gone", "failure", "repeated_failure"]


class Cause(Model):
    outcome: Outcome
    reason: FreeText
    signal: int | None = None


class OwnedSandbox(Model):
    name: str
    role: Role
    handle: Handle = {}
    settled: bool = False
    """Removed, or given up by `recover --abandon`."""


class LoginCopy(Model):
    lineage: str
    fingerprint: str | None = None
    """Of the login as it crossed. Unset while the run only waits."""
    crossed_at: float | None = None
    used: bool = False
    """Whether Codex may have started with it."""
    audited: bool = False
    released: bool = False


class RunState(Model):
    owner_pid: int = 0
    owner_started: str = ""

    workspace_begun: bool = False
    branch: str = ""
    """The name that the result is to get."""
    absent: list[str] = []
    submodules: dict[str, str] = {}
    """Each one's state before the agent."""
    guest_workspace: str = ""
    overlays: dict[str, Path] = {}
    """The worktree's overlaid folders, each with where the agent's changes to it go."""
    after_setup: str | None = None
    sandboxes: list[OwnedSandbox] = []
    login: LoginCopy | None = None

    work_ended: bool = False
    agent_started: bool = False
    agent_read: bool = False
    built: str | None = None
    unsaved: list[str] = []
    edited_submodules: list[str] = []
    keep_guest_git: bool = False
    squash: bool = False
    """Save the files alone, since the guest's commits hold a credential."""
    bundle_leak: FreeText | None = None
    saved: bool = False
    judged: bool = False
    verified: bool = False
    fails_on_base: list[bool | None] = []
    workspace_settled: bool = False

    cause: Cause | None = None
    """The earliest reason why the run cannot be verified."""
    leak: FreeText | None = None
    """Where a credential was found, until `recover --redact` or `--abandon`."""
    redacted: bool = False
    abandoned: bool = False
    doubt: FreeText | None = None
    """What could not be proved ours, or gone."""
    obstacle: Obstacle | None = None
    """Why the runner last failed to close the run."""
    advice: list[str] = []
    """Commands that answer the cause."""
