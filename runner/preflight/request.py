"""What was asked for."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import Field

from runner.config.agents import DEFAULT_AGENT, OWN_KEYS, agent_chosen_by
from runner.config.layers import without_overruled
from runner.config.settings import only_for
from runner.errors import Refusal, UsageError
from runner.models import Conflict, Handoff, Kind, Model, StoredModel, Usage
from runner.preflight.mirrors import is_mirror
from runner.text import storable

SAVED_FLAGS_FILE = "typed.json"


class Onto(StoredModel):
    """For a follow-up that brings the work onto another commit, which is then its parent's `base_commit`."""

    ref: str
    recorded_base: str
    earlier_base: str
    """That base, or a later commit where the ref has part of the work already."""
    has_task: bool


class ParentRun(StoredModel):
    """The run that a new one continues."""

    id: str
    task: str
    base_commit: str
    base_is_snapshot: bool
    result_commit: str
    succeeded: bool
    conversation_id: str | None = Field(alias="thread_id")
    conversation_usage: Usage = Field(alias="thread_usage")
    left_behind: list[str]
    """Paths whose edits its result could not take."""
    title: str = ""
    summary: str = ""
    first_task: str | None = None
    """Where it is a follow-up itself."""
    handoff: Handoff | None = None
    conversation_run: str | None = None
    """The run that stores the conversation, where this one called no model."""
    conversation_agent: str = DEFAULT_AGENT
    conflicts: list[Conflict] = []
    onto: Onto | None = None
    started_from: Path | None = None


class SavedFlags(Model):
    """What was given for one run alone, which `continue` gives again. Only a mirror's variable keeps its value."""

    flags: dict[str, Any] = {}
    valued: list[str] = []
    """The variables that were typed with a value."""
    subfolder: str = "."
    trusted_config: str | None = None
    """After `--trusted`: a hash of all that the checkout had a say in. That trust lasts only while it is the same."""
    delegated_checks: list[str] = []
    agent: str = DEFAULT_AGENT
    """The one that the flags were given for."""
    agent_api: str | None = None
    """Likewise, whether it was typed or not. An earlier version's run has none."""

    @classmethod
    def of(
        cls,
        flags: dict[str, Any],
        subfolder: str,
        trusted_config: str | None,
        delegated_checks: Sequence[str] = (),
        agent: str = DEFAULT_AGENT,
        agent_api: str | None = None,
    ) -> "SavedFlags":
        variables = [(entry, "", "") if is_mirror(entry) else entry.partition("=") for entry in flags.get("env", [])]
        kept = {key: value for key, value in flags.items() if key != "notify"}
        kept |= {"env": [name for name, _, _ in variables]} if variables else {}
        valued = [name for name, has_value, _ in variables if has_value]
        return cls(
            flags=kept,
            valued=valued,
            subfolder=subfolder,
            trusted_config=trusted_config,
            delegated_checks=list(delegated_checks),
            agent=agent,
            agent_api=agent_api,
        )

    @classmethod
    def read(cls, evidence: Path) -> "SavedFlags":
        try:
            return cls.model_validate_json((evidence / SAVED_FLAGS_FILE).read_bytes())
        except (OSError, ValueError):
            raise Refusal("damaged_run", f"{evidence / SAVED_FLAGS_FILE} cannot be read", "start a new run") from None

    def again(self, newer: dict[str, Any], *, trusted: bool) -> dict[str, Any]:
        """The flags for a later run. The host's own variable never stands in for a value that was typed."""
        flags = without_overruled(self.flags, newer, is_typed=True)
        if (agent := agent_chosen_by(newer)) and agent != self.agent:
            its_own = ("agent", "max_requests", *OWN_KEYS)
            flags = {key: value for key, value in only_for(agent, flags).items() if key not in its_own}
        earlier_api = flags.get("agent_api", self.agent_api)
        keeps_endpoint = "model_url" in flags and "model_url" not in newer
        if "agent_api" in newer and keeps_endpoint and not earlier_api:
            # To keep the endpoint, or to drop it, could each send a key to a host that it is not for.
            message = "a --model-url was given earlier, and nothing says for which API"
            raise Refusal("bad_option", message, "give --model-url again, or leave out --agent-api")
        if "agent_api" in newer and newer["agent_api"] != earlier_api:
            # Another API has another key, which must not go to the endpoint that was typed for the first.
            flags = {key: value for key, value in flags.items() if key not in ("model", "model_url")}
        elif keeps_endpoint and self.agent == "command" and self.agent_api:
            flags["agent_api"] = self.agent_api  # for the same reason, whatever the config says by now
        if "setup" in newer:
            flags.pop("setup_inputs", None)  # it was a statement about other commands
        if not trusted:
            mirrors = list(filter(is_mirror, flags.get("env", [])))
            kept = {key: value for key, value in flags.items() if key not in ("env", "setup_env", "result_setup_env")}
            return kept | ({"env": mirrors} if mirrors else {}) | newer
        if self.valued and "env" not in newer:
            message = f"the run was given a value for {self.valued[0]}, and values are never stored"
            raise Refusal("bad_variable", message, f"pass --env {self.valued[0]}=VALUE again")
        return flags | newer


class Comparison(enum.Enum):
    NONE = enum.auto()
    USUAL = enum.auto()
    """HEAD, or the remote's default branch where HEAD is the code itself."""


@dataclass(frozen=True)
class Request:
    task: str
    cwd: Path
    flags: dict[str, Any] = field(default_factory=dict)
    """Settings given for this run alone."""
    base: str | None = None
    branch: str | None = None
    include_dirty: bool = False
    workspace: Path | None = None
    scratch: bool = False
    trusted: bool = False
    untrusted: bool = False
    kind: Kind = "task"
    agent: str | None = None
    """That of the run which this one follows. Only a flag chooses another."""
    parent: ParentRun | None = None
    trusted_config: str | None = None
    """From the run that this one follows: see `SavedFlags`."""
    must_be_trusted: bool = False
    """Also when no login would cross."""
    subfolder: str | None = None
    """Where in the checkout the agent starts. Default: where ``cwd`` is."""
    run_id: str | None = None
    """For a queue, which must write the id down before the run opens."""
    prefers_lease: bool = False
    """For runs that are to work side by side. It counts only where the user has chosen no login mode."""
    becomes_last: bool = True
    """False for a run that is only a step of another command, which `last` should not come to mean."""
    against: str | Comparison = Comparison.NONE
    """For a check: the ref whose merge base with the code is the code's base."""
    judges_tests: bool = True
    """False where the checks are only tried, so that no hidden tests run."""
    warm: bool = False
    """For a check: it may start from the stored environment of its own commit."""
    verify_folder: str | None = None
    """Default: where the checks were given."""
    delegated_checks: Sequence[str] = ()
    """Those that a delegating agent added. They never meet the hidden tests."""
    is_delegated: bool = False
    """Whether an agent asks, which may have written whatever is uncommitted."""
    keeps_hidden_output: bool = True
    """False for a delegating agent, which can read the state folder."""

    @classmethod
    def to_prepare(cls, cwd: Path, flags: dict[str, Any], base: str | None, *, trusted: bool) -> "Request":
        flags = flags | {"reuse_setup": True}
        return cls("Prepare the environment", cwd, flags, base, trusted=trusted, kind="prepare", judges_tests=False)

    @classmethod
    def to_check(cls, cwd: Path, flags: dict[str, Any], base: str, against: str | None = None) -> "Request":
        ref = Comparison.USUAL if against is None else against
        return cls(storable(f"Check {base}"), cwd, flags, base, untrusted=True, kind="check", against=ref)

    @classmethod
    def to_verify_checkout(cls, cwd: Path, flags: dict[str, Any], *, trusted: bool) -> "Request":
        task = "Verify the checkout"
        return cls(task, cwd, flags, include_dirty=True, trusted=trusted, kind="check", must_be_trusted=True, warm=True)

    def __post_init__(self) -> None:
        if self.trusted and self.untrusted:
            raise UsageError("bad_option", "--trusted and --untrusted exclude each other", "choose one")
        if self.workspace and self.scratch:
            raise UsageError("bad_option", "--workspace and --scratch exclude each other", "choose one")
        given = {"--base": self.base, "--include-dirty": self.include_dirty, "--branch": self.workspace and self.branch}
        if (self.workspace or self.scratch) and (misplaced := [flag for flag, value in given.items() if value]):
            raise UsageError("bad_option", f"{misplaced[0]} applies only to --worktree", "leave it out")
        if self.base and self.include_dirty:
            fix = "leave one out; uncommitted work goes on top of HEAD"
            raise UsageError("bad_option", "--base and --include-dirty exclude each other", fix)
        if "" in (self.base, self.branch, self.against):
            raise UsageError("bad_option", "--base, --branch or --against is empty", "give a name, or leave it out")
