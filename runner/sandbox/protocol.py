"""What runs and snippets ask of every back end. These docstrings are the contract.

A command that fails is a result. A sandbox that is broken is a `RunnerError`. Every call has a deadline.
These types are plain dataclasses, since loading the models would double the time that a snippet takes.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

from runner.errors import Refusal
from runner.process import Sink

if TYPE_CHECKING:
    import socket

    from runner.egress.rules import Policy
    from runner.models import LimitRecord, MountRecord
    from runner.sandbox.inbound import Inbound

GUEST_HOME = "/home/guest"
GUEST_WORKSPACE = "/workspace"
GUEST_SUPPORT = "/sandbox"
"""The runner's own mounts are below this folder."""

KILL_AFTER_S = 3
"""How long a command has between the guest deadline's TERM and its KILL."""
HOST_GRACE_S = 5
"""How long after the guest's deadline the host's follows."""

Handle = dict[str, Any]
"""What a back end needs, as JSON, to find a sandbox again and to prove that it is the same one."""


class NotInstalled(Refusal):
    """The back end is absent, as opposed to broken. That is not worth a word when another one works."""


@dataclass
class Mount:
    source: Path
    """An existing host path with no link in it."""
    target: str
    writable: bool = False
    scratch: Path | None = None
    """With ``writable``: the guest's changes go to this private host folder, and ``source`` stays as it is.

    Only with `BackendInfo.overlays`. It starts empty, and serves one sandbox at a time.
    """

    def as_record(self) -> "MountRecord":
        from runner.models import MountRecord

        if self.scratch:
            return MountRecord(source=str(self.source), target=self.target, mode="overlay")
        return MountRecord(source=str(self.source), target=self.target, mode="rw" if self.writable else "ro")


@dataclass
class Limits:
    memory: int
    processes: int = 4096
    cpus: float | None = None
    required: list[str] = field(default_factory=list)
    """The limits that the user set. A back end that cannot hold one of these refuses."""
    disk: int | None = None
    """What a guest may add to its writable mounts."""
    seccomp: str = "default"
    """``default``, ``unconfined``, or the path of a container engine's profile."""
    guards: list[str] = field(default_factory=list)
    """A back end with one of these among its `BackendInfo.not_enforced` is refused."""
    regions: list[str] = field(default_factory=list)


@dataclass
class Requirements:
    """What preflight asks a back end for."""

    limits: Limits
    hidden: list[Path]
    """No mount may be one of these, or hold one."""
    checkout: Path | None
    """The user's own copy of the project, which the guest must not see."""
    cache: Path
    bundled_tools: Path | None = None
    """The programs that ship with the agent."""
    image: str | None = None
    backend_auth: bool = False
    """The back end is to reach the model with a secret of its own."""
    inner_sandbox: bool = False
    """The agent's own sandbox is to start in the guest, which takes a user namespace."""
    overlays: bool = False
    """The run would use `Mount.scratch`, so it is worth finding out whether that works."""
    in_place: bool = False
    """The checkout itself is the workspace, so single files in it must be covered by read-only mounts."""
    snippet: bool = False
    """The guest runs one snippet: it needs no git and no namespaces of its own, and it holds no login."""
    network: bool = True
    """Whether any command will have a gateway."""


class Capabilities(NamedTuple):
    """What a back end can do on any machine. What works on this one is for `Backend.preflight` to find."""

    runs_images: bool = False
    """It takes `Requirements.image`. Otherwise a guest runs this machine's own programs."""
    builds_images: bool = False
    loads_seccomp_profiles: bool = False
    stores_secret: bool = False
    """It can reach the model with a secret of its own, as `Requirements.backend_auth` asks."""
    remote: bool = False
    """The guest is at a third party, and on that party's network. It serves only snippets, and only when named."""


@dataclass
class BackendInfo:
    """What preflight found. It is stored with the run, so that recovery builds the same sandbox from any shell."""

    backend: str
    version: str
    details: dict[str, Any] = field(default_factory=dict)
    """Private to the back end."""
    warnings: list[str] = field(default_factory=list)
    machine: str | None = None
    """The guest's architecture, as Linux names it. ``None`` for a guest that runs the host's own programs."""
    musl: bool = False
    """Whether that guest's C library is musl."""
    image: str | None = None
    """What the guest runs on, for the record."""
    toolchain: str = ""
    """Changes when the programs that a guest has change."""
    overlays: bool = False
    model_provider: dict[str, Any] | None = None
    """With ``backend_auth``: the agent's provider table, `base_url` included, for the back end's route to the model."""
    after_401: list[str] = field(default_factory=list)
    """Commands to suggest when the model refuses the guest."""
    not_enforced: list[str] = field(default_factory=list)
    shows: list[Path] = field(default_factory=list)
    """The host's files and folders that every guest can read."""
    limits_by: str = ""
    """For `doctor`: what will hold a guest to its limits, where that depends on the host."""


@dataclass(frozen=True)
class Spec:
    name: str
    """Random, and in the journal before `create` is called."""
    folder: Path
    """An empty private folder on the host for the back end's own files. No guest sees it."""
    workspace: Mount
    mounts: Sequence[Mount]
    limits: Limits
    own_files: Path | None = None
    """Read-only mounts below this folder are the runner's own, so a back end may make them readable to its guest."""


class Outbound(Protocol):
    """The host's end of the connections that a guest makes. The gateway is one."""

    @property
    def policy(self) -> "Policy": ...

    @property
    def ports(self) -> list[int]:
        """What the back end must offer on the guest's loopback. The proxy's is the first."""

    def environment(self) -> dict[str, str]: ...

    def serve(self, connection: "socket.socket", port: int) -> None:
        """Take over a connection that the guest made to ``port``. It returns at once."""


@dataclass(frozen=True)
class Command:
    argv: Sequence[str]
    timeout: float
    """The guest's own deadline. The host's follows `HOST_GRACE_S` later, and needs no help from the guest."""
    stdout: Sink
    stderr: Sink
    cwd: str = "/"
    env: Mapping[str, str] = field(default_factory=dict)
    """Added to the back end's own variables. Values can be secret, so none may appear in a host argument list."""
    first_on_path: Sequence[str] = ()
    stdin: bytes = b""
    stdin_from: int | None = None
    """A descriptor that is read after ``stdin``, as fast as the command takes it. Not for a remote back end."""
    gateway: Outbound | None = None
    """The only network that the command has. ``None`` means none at all."""
    inbound: "Inbound | None" = None
    """With a ``gateway``: the host's way to ports on the command's loopback. Not for a remote back end."""
    should_stop: Callable[[], bool] = lambda: False
    """Polled several times a second, also while the command is silent."""
    calls_model: bool = False
    """With ``backend_auth``, this command alone may use the back end's secret."""


@dataclass(frozen=True)
class Result:
    ending: Literal["exited", "guest_deadline", "host_deadline", "stopped"]
    exit_code: int | None
    duration_s: float
    limit_hit: str | None = None
    """The limit, such as ``memory``, that ended a process of this command."""


class AppliedLimit(NamedTuple):
    value: float | None
    enforced: bool
    mechanism: str


@dataclass(frozen=True)
class InForce:
    mounts: Sequence[Mount]
    applied_limits: dict[str, AppliedLimit]
    not_enforced: Sequence[str] = ()
    outer_proxy: str | None = None
    """For a guest that has a network interface: the ``HOST:PORT`` of the proxy that must refuse all it asks for."""

    @property
    def limits(self) -> "dict[str, LimitRecord]":
        from runner.models import LimitRecord

        return {name: LimitRecord(**limit._asdict()) for name, limit in self.applied_limits.items()}


class Presence(StrEnum):
    RUNNING = "running"
    STOPPED = "stopped"
    GONE = "gone"
    UNKNOWN = "unknown"
    """The back end gave no clear answer, or what it found is not provably ours."""


class Sandbox(Protocol):
    def run(self, command: Command) -> Result:
        """Run a command as a non-root user, with byte-exact streams. None of its processes outlives the call."""

    def put_secret(self, path: str, data: bytes) -> None:
        """Write a new file in a writable mount, at mode 0600, for the guest's user."""

    def in_force(self) -> InForce:
        """What has really held so far."""

    def presence(self) -> Presence:
        """Look, without writing or starting anything."""

    def stop(self) -> Presence:
        """End every process and keep the files. It needs no free disk, and touches only what is provably ours."""

    def remove(self) -> Presence:
        """Remove what the back end made, but no mount's source. `GONE` only when the absence was confirmed."""


class Backend(Protocol):
    capabilities: Capabilities

    def preflight(self, requirements: Requirements) -> BackendInfo:
        """Prove that a sandbox can start here, or raise `Refusal` with the cause and the fix. Leave nothing behind."""

    def workspace_path(self, source: Path) -> str:
        """Where the guest will see a workspace that is at ``source`` on the host."""

    def create(self, info: BackendInfo, spec: Spec, remember: Callable[[Handle], None]) -> Sandbox:
        """Make a sandbox. ``remember`` journals a handle: call it before making anything that it names."""

    def attach(self, info: BackendInfo, name: str, folder: Path, handle: Handle) -> Sandbox:
        """Find a sandbox again, to look at it, stop it or remove it. Its creation may have been cut short."""
