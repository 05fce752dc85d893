"""The published formats: the agent's handoff and the run record. `make schemas` writes `schemas/` from these."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, PlainSerializer, SerializationInfo, model_validator

from runner.outcomes import Outcome, State
from runner.text import subject_of

Kind = Literal["task", "check", "prepare", "shell"]
Role = Literal["agent", "setup", "verify", "service", "shell"]
ProofLevel = Literal["proven", "no_regression", "tests_changed", "none"]


def _redacted(text: str, info: SerializationInfo) -> str:
    return text if info.context is None else str(info.context.redact_text(text))


def _named_safely(name: str, info: SerializationInfo) -> str:
    return name if info.context is None else str(info.context.safe_name(name))


# A model is dumped with the run's `Secrets` as its context. A plain `str` is state, and is never changed.
FreeText = Annotated[str, PlainSerializer(_redacted)]
"""Words for a person to read. Every secret in them is replaced."""
GuestName = Annotated[str, PlainSerializer(_named_safely)]
"""A path, a ref or a host that the guest chose. It is whole, or a digest where it holds the login."""


class Model(BaseModel):
    # Validators are built on first use: most commands touch only a few models.
    model_config = ConfigDict(defer_build=True)


class StoredModel(Model):
    """For state whose keys on disk are older than its names. Each such field gives its key as an alias."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)


def now() -> datetime:
    return datetime.now(UTC)


class ClaimedCheck(Model):
    model_config = ConfigDict(extra="forbid")

    command: FreeText
    exit_code: int


class Handoff(Model):
    """The agent's last message. Everything in it is a claim."""

    model_config = ConfigDict(extra="forbid")

    run_id: str
    status: Literal["done", "blocked", "failed"]
    title: FreeText = ""
    """A commit subject for the whole work so far, in the imperative, of at most 72 characters."""
    summary: FreeText
    """What the whole work so far does and why, for a reviewer."""
    changed_files: list[GuestName]
    """Every file added, changed or deleted, relative to the workspace root."""
    checks: list[ClaimedCheck]
    """Commands that were run to check the work, with their real exit codes."""
    evidence: list[GuestName]
    """Paths of existing files in the workspace that support the summary."""
    open_items: list[FreeText]
    """What is left to do, or what blocks the work."""


class FlaggedFile(Model):
    """A change to read before anything else."""

    path: GuestName
    kind: Literal[
        "runs_on_host", "protected", "test", "link", "submodule", "not_saved", "filtered", "rewritten_by_setup"
    ]
    reason: FreeText
    added_lines: int | None = None
    removed_lines: int | None = None
    """These two are for a `test`."""


class Conflict(Model):
    """A path at which `continue --onto` could not merge the work."""

    path: GuestName
    own_markers: int = 0
    own_dividers: int = 0
    """How many lines of the two sides themselves look like a conflict's outer markers, and like its divider."""


class CommandRecord(Model):
    """A set-up command or a check, as the host saw it end."""

    command: FreeText
    exit_code: int | None
    """Null when it was stopped."""
    passed: bool
    timed_out: bool = False
    duration_s: float
    log: str
    """Its output, relative to `run_dir`."""
    lacked: FreeText | None = None
    """For one that failed: a path or program of the host that it did not find in the sandbox, and how to grant it."""


class CheckRecord(CommandRecord):
    fails_on_base: bool | None = None
    """For a check that failed: whether it failed before the agent's work too. Null when that is not known."""
    unseen_files: list[GuestName] = []
    """The changed files that it could not see, since they lie outside the sparse checkout."""


class Counts(Model):
    """Of the tests in one run of the checks."""

    passed: int = 0
    failed: int = 0
    skipped: int = 0
    errors: int = 0
    """Failures outside a test, such as a file that could not be imported."""

    @property
    def ran(self) -> int:
        return self.passed + self.failed

    @classmethod
    def total_of(cls, parts: Sequence["Counts"]) -> "Counts":
        return cls(**{name: sum(getattr(part, name) for part in parts) for name in cls.model_fields})


class HiddenTests(Model):
    """No record has their names, their output or their counts, which the code under test could write them into."""

    status: Literal["passed", "failed", "not_seen"]
    has_output: bool = False
    """Whether `runner report --hidden-output` can show it."""


class Proof(Model):
    """What the pass of the checks is worth. Each list holds at most 200 names."""

    level: ProofLevel = "none"
    reason: FreeText | None = None
    base: Counts | None = None
    """Null where no summary or report was seen, here and in the next three."""
    result: Counts | None = None
    base_tests_on_result: Counts | None = None
    new_tests_on_base: Counts | None = None
    fixed: list[FreeText] = []
    """They fail without the change, and pass with it. Names come only from JUnit reports."""
    broken: list[FreeText] = []
    """They passed on the base, and as the base has them they fail on the result."""
    missing: list[FreeText] = []
    skipped: list[FreeText] = []
    """They ran on the base."""
    new: list[FreeText] = []
    files: list[GuestName] = []
    """The changed tests and steering files, which were put back."""
    hidden: HiddenTests | None = None
    test_changes_allowed: bool = False
    baseline_reused: bool = False
    check_runs: int = 0
    """How often the checks were run for this result, with the baseline unless it was reused."""


class EnvironmentRecord(Model):
    key: str
    reused: bool
    """False for the run that built it."""
    reused_for_checks: bool = False
    """The checks started from it too, since the result leaves its inputs alone."""
    inputs: list[str] = []
    """The `setup_inputs` by which it serves other commits. With none, it serves only its own tree."""


class Usage(Model):
    input_tokens: int = 0
    cached_input_tokens: int = 0
    output_tokens: int = 0
    reasoning_output_tokens: int = 0

    def since(self, before: "Usage") -> "Usage":
        return Usage(**{name: max(count - getattr(before, name), 0) for name, count in self})

    @classmethod
    def total_of(cls, parts: Sequence["Usage"]) -> "Usage":
        return cls(**{name: sum(getattr(part, name) for part in parts) for name in cls.model_fields})


class Attempt(Model):
    """One turn of the agent."""

    number: int
    thread_id: GuestName | None = None
    exit_code: int | None = None
    """The agent's own."""
    commands: int = 0
    """With those of its sub-agents."""
    subagent_usage: Usage = Field(default_factory=Usage)
    duration_s: float | None = None
    result_commit: str | None = None
    checks: list[CheckRecord] = []
    outcome: Outcome | None = None
    reason: FreeText | None = None


class MountRecord(Model):
    source: str
    target: str
    mode: Literal["ro", "rw", "overlay"]
    """An overlay is writable, but its source never changes."""


class LimitRecord(Model):
    value: float | None
    """Bytes, CPUs or processes. Null for no limit."""
    enforced: bool
    mechanism: str
    """Such as `cgroup v2`, `polled`, `affinity` or `none`."""


class SandboxRecord(Model):
    backend: str
    name: str
    role: Role
    image: str | None = None
    removed: bool = False
    """True only when its absence was confirmed."""
    mounts: list[MountRecord] = []
    limits: dict[str, LimitRecord] = {}
    not_enforced: list[str] = []


class ProbeRecord(Model):
    """What the guest could and could not do before the login crossed."""

    passed: bool
    checks: dict[str, bool]


class NetworkRecord(Model):
    allowed: list[str] = []
    """The rules in force for the agent."""
    setup_allowed: list[str] = []
    blocked: list[GuestName] = []
    """Each `host:port` that was asked for and refused."""
    allow_next: list[str] = []
    """Where the agent was blocked from a host that set-up may reach: the `allow_host` for a follow-up."""
    probe: ProbeRecord | None = None


class AuthRecord(Model):
    mode: str
    lineage: str | None = None
    """A hash of the account."""
    changed: bool = False
    waited_s: float = 0
    token_endpoint_open: bool = False
    token_endpoint_connections: int = 0
    requests: int | None = None
    """How many model requests the broker forwarded."""
    max_requests: int | None = None
    reconciled: Literal["adopted", "discarded"] | None = None

    @property
    def is_unreconciled(self) -> bool:
        return self.changed and not self.reconciled


class Group(Model):
    """The runs that one `start --candidates` made."""

    id: str
    """It stands for the winner, wherever a run's id is taken."""
    members: list[str]
    """The ids of all, in the order in which they were dealt."""


class RunRecord(Model):
    """What happened in one run. It holds no credential."""

    model_config = ConfigDict(json_schema_serialization_defaults_required=True)

    format: int = 1
    id: str
    kind: Kind = "task"
    state: State = State.RUNNING
    outcome: Outcome | None = None
    reason: FreeText | None = None
    reason_code: str | None = None
    """Tells the causes of one outcome apart, such as `worker_lost` for `runner_failed`. Most have none."""
    exit_code: int | None = None
    """What `runner start` and `runner wait` exit with."""
    phase: str | None = None
    waiting_for: str | None = None
    queued_behind: list[str] = []
    """The runs that were ahead of it, for its login or its folder, when it began."""
    created_at: datetime = Field(default_factory=now)
    finished_at: datetime | None = None
    task: FreeText
    title: FreeText = ""
    """What the whole work is called: the agent's latest title, or else the start of the first task."""
    summary: FreeText = ""
    """The agent's latest summary of the whole work. Its answer to a question that changed nothing is not one."""
    first_task: FreeText | None = None
    """For a follow-up: the task that began the work."""
    continued_from: str | None = None
    group: Group | None = None
    """For one of several candidates."""
    onto: FreeText | None = None
    """The ref onto which this run brought the work. `base_commit` is its commit."""
    conflicts: list[Conflict] = []
    """Where the result may hold no conflict markers. A follow-up of a failed run takes them over."""
    worker: str | None = None
    """The machine that ran it, for `batch --ray`. The paths in `sandboxes` are that machine's."""
    workspace: Literal["worktree", "directory", "scratch"] = "worktree"
    repo: str | None = None
    git_dir: str | None = None
    """The git directory that holds `base_commit` and `result_commit`."""
    started_from: str | None = None
    """For a run on a folder or from scratch: the git directory of the repository in which it was started."""
    trusted: bool = False
    base_commit: str | None = None
    """From here to `result_commit` is the whole work, with that of the runs that this one continues."""
    base_is_snapshot: bool = False
    """The base holds uncommitted work, from `--include-dirty`."""
    merge_base: str | None = None
    """For a run with no agent, whose `base_commit` is the code that it checks: what that was compared with."""
    start_commit: str | None = None
    """Where this run began: `base_commit`, or the result that it continues."""
    branch: str | None = None
    worktree: str | None = None
    result_commit: str | None = None
    changed_files: list[GuestName] = []
    changed_lines: int | None = None
    """Added and removed. Only a candidate has the count, for its ranking."""
    flagged_files: list[FlaggedFile] = []
    setup_changed_files: list[GuestName] = []
    """Changed by set-up alone, and so left out of the result."""
    kept_dir: str | None = None
    """Holds what the guest left that is not in the result, until `runner clean`."""
    bundled_refs: list[GuestName] = []
    """The guest's other branches, tags and stashes, in `guest-refs.bundle` under `run_dir`."""
    handoff: Handoff | None = None
    setup: list[CommandRecord] = []
    environment: EnvironmentRecord | None = None
    checks: list[CheckRecord] = []
    proof: Proof = Field(default_factory=Proof)
    setup_commands: list[str] = []
    verify_commands: list[str] = []
    """As they were fixed before the run, whether or not they came to be run."""
    setup_folder: str = "."
    verify_folder: str = "."
    agent: str = "codex"
    attempts: list[Attempt] = []
    model: str | None = None
    posture: str = "outer"
    web_search: bool = False
    env: list[str] = []
    """Names only."""
    setup_env: list[str] = []
    """The names of the secret variables that were there for set-up alone."""
    deadlines: dict[str, float] = {}
    sandboxes: list[SandboxRecord] = []
    network: NetworkRecord = Field(default_factory=NetworkRecord)
    auth: AuthRecord
    versions: dict[str, str] = {}
    usage: Usage = Field(default_factory=Usage)
    """With that of the sub-agents."""
    thread_usage: Usage = Field(default_factory=Usage)
    """Of the agent's own conversation, with the runs that this one continues."""
    timings: dict[str, float] = {}
    """Seconds in each phase, and their `total`."""
    warnings: list[FreeText] = []
    run_dir: str
    next: list[str] = []
    """Commands to type."""

    @property
    def credentials(self) -> str:
        """What the search for a leak looks for, in words."""
        return " or ".join(["your login", *self.setup_env])

    @model_validator(mode="after")
    def _named(self) -> "RunRecord":
        self.title = self.title or subject_of(self.first_task or self.task)
        self.summary = self.summary or (self.handoff.summary if self.handoff else "")
        return self
