"""The plan that preflight makes of a request."""

from pathlib import Path
from typing import Any

from pydantic import ConfigDict, Field

from runner.agents import registry
from runner.agents.protocol import Agent, Installation
from runner.config.agents import DEFAULT_AGENT
from runner.config.settings import Settings, only_for
from runner.credentials.modes import MODES, LoginMode
from runner.models import Group, Kind, StoredModel
from runner.preflight.request import ParentRun, SavedFlags
from runner.preflight.setup_secrets import SetupSecrets
from runner.sandbox.protocol import BackendInfo, Limits, Mount
from runner.store.home import Home
from runner.store.journal import FORMAT
from runner.text import some_of
from runner.workspace.source import Source


class Plan(StoredModel):
    """Fixed before the run. It can hold the values of passed variables, so it is stored outside the evidence."""

    model_config = ConfigDict(frozen=True)

    format: int = FORMAT
    kind: Kind
    task: str
    parent: ParentRun | None = Field(alias="earlier")
    saved_flags: SavedFlags = Field(alias="typed")
    settings: Settings
    source: Source
    trusted: bool
    agent: str = DEFAULT_AGENT
    installation: Installation | None = Field(alias="codex")
    """Only a task has one."""
    backend: BackendInfo = Field(alias="offer")
    limits: Limits
    login_file: Path | None
    token_url: str | None
    account: str | None = Field(alias="lineage")
    mounts: list[Mount]
    variables: dict[str, str]
    setup_secrets: SetupSecrets = Field(default_factory=SetupSecrets)
    instructions: list[str]
    setup_folder: str
    verify_folder: str
    """Commands from `runner.toml` run at the root, where the file is. Typed ones run where they were typed."""
    may_write_cache: bool = False
    """Whether what its set-up makes may be stored for later runs."""
    merge_base: str | None = None
    """For a check: the commit that its code is compared with."""
    against: str | None = None
    """For a check: the branch that `--against` named."""
    warm: bool = False
    keeps_hidden_output: bool = True
    versions: dict[str, str]
    warnings: list[str]
    run_id: str | None = None
    group: Group | None = None
    becomes_last: bool = True
    started_from: Path | None = None
    """The git directory of the caller's repository, for a run that has no worktree of it."""
    waits_out: int | None = 0
    """How many of the live runs ahead have their deadlines added to `--lock-wait`. ``None`` stands for all."""

    def load_agent(self) -> Agent:
        return registry.load(self.agent, self.settings)

    def login_mode(self, home: Home, instead: type[LoginMode] | None = None) -> LoginMode:
        mode = instead or MODES[self.settings.auth]
        credentials = self.load_agent().credentials
        return mode(credentials, self.login_file, home, self.settings.model_url, self.token_url)

    def takes_turns(self, home: Home) -> bool:
        """Whether runs of this plan wait for each other at the login."""
        mode = self.login_mode(home)
        return mode.takes_turns and mode.read().can_refresh

    def without_task(self) -> "Plan":
        """What the tasks of a batch share. It was made for the words of all of them."""
        return self.model_copy(update={"task": ""})

    def for_batch_task(self, task: str, name: str | None, run_id: str, jobs: int) -> "Plan":
        """One task's plan, from the shared one, in a batch that runs ``jobs`` at a time."""
        source = self.source.model_copy(update={"branch": self.source.branch_for(name or task, run_id)})
        return self.model_copy(update={"task": task, "run_id": run_id, "source": source, "waits_out": jobs - 1})

    def without_included_files(self) -> "Plan":
        """For workers, to which only commits travel."""
        if not self.source.included:
            return self
        warning = f"workers get no files from .worktreeinclude: {some_of(list(self.source.included))}"
        source = self.source.model_copy(update={"included": {}})
        return self.model_copy(update={"source": source, "warnings": [*self.warnings, warning]})

    def on_worker(
        self,
        *,
        git_dir: Path,
        backend: BackendInfo,
        installation: Installation,
        limits: Limits,
        login_file: Path,
        versions: dict[str, str],
    ) -> "Plan":
        """With what another machine has in place of this one's. Every choice stays the user's."""
        return self.model_copy(
            update={
                "source": self.source.model_copy(update={"root": git_dir, "git_dir": git_dir}),
                "settings": self.settings.model_copy(update={"hidden_tests": None}),  # they run where they are
                "backend": backend,
                "installation": installation,
                "limits": limits,
                "login_file": login_file,
                "versions": versions,
                "warnings": list(backend.warnings),
            }
        )

    def shown(self) -> dict[str, Any]:
        """The plan without any value that could be secret."""
        shown = self.model_dump(
            mode="json",
            include={"task", "settings", "trusted", "limits", "account", "mounts", "versions", "warnings"},
        )
        shown["settings"] |= {
            "env": list(self.variables),
            "services": [service | {"env": list(service["env"])} for service in shown["settings"]["services"]],
            "notify": self.settings.notify and "(hidden)",
            "backend": self.backend.backend,
        }
        shown["settings"] = only_for(self.agent, shown["settings"])
        del shown["settings"]["agents"]  # what they say for this agent is in the other keys
        if self.agent in shown["settings"]:  # the setting that names its program
            shown["settings"][self.agent] = self.installation and str(self.installation.program)
        source = self.source.model_dump(mode="json", include={"kind", "root", "base_commit", "branch", "subfolder"})
        return {**shown, "workspace": source}
