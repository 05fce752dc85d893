"""Preflight: look at everything that a run needs, report every problem at once, and leave nothing behind."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass

import runner
from runner.agents import registry
from runner.agents.protocol import Installation
from runner.credentials.modes import MODES
from runner.egress.rules import HostRule
from runner.egress.upstream import Routes
from runner.errors import Refusal, RunnerError, UsageError
from runner.preflight import grants, inside_codex, tools
from runner.preflight.login import check_login, keep_out_of_request
from runner.preflight.plan import Plan
from runner.preflight.project import Ask, Project
from runner.preflight.request import Request, SavedFlags
from runner.preflight.source import find_project, find_source
from runner.preflight.trust import TrustDecision
from runner.sandbox.protocol import BackendInfo, Mount
from runner.store.home import Home
from runner.text import counted
from runner.units import MIB, format_size
from runner.workspace.git import git_version
from runner.workspace.source import Source

_FREE_DISK = 256 * MIB


@dataclass
class Finding:
    name: str
    detail: str = ""
    problem: RunnerError | None = None


def plan(request: Request, home: Home, *, ask: Ask | None = None, may_install: bool = True) -> Plan:
    """Raises `UsageError` for bad settings, and one `Refusal` for all else that stands in the way."""
    return Preflight(request, home, ask=ask, may_install=may_install).plan()


class Preflight:
    """Bad settings raise `UsageError` at once. Everything else becomes a finding."""

    def __init__(self, request: Request, home: Home, *, ask: Ask | None = None, may_install: bool = True) -> None:
        if refusal := inside_codex.refusal():
            raise refusal  # every other finding would only mislead
        self.findings: list[Finding] = []
        self._request = request
        self._home = home
        self._agent = registry.load(request.agent)
        self._versions = {"runner": runner.__version__}
        self._project: Project | None = None
        self._source: Source | None = None
        self._mounts: list[Mount] = []
        self._variables: dict[str, str] = {}
        self._instructions: list[str] = []
        self._account: str | None = None
        self._backend: BackendInfo | None = None
        self._installation: Installation | None = None

        self._check_workspace()
        self._trust = TrustDecision.of(request, self._project, self._source, home, ask)
        self.settings = self._trust.settings
        self.warnings = self._trust.warnings
        self._report_trust()
        self._check_reach()
        self._check_login()
        self._check_disk()
        self._check_sandbox()
        if request.kind == "task":
            self._check_agent(may_install and not self.problems)

    @property
    def problems(self) -> list[RunnerError]:
        return [finding.problem for finding in self.findings if finding.problem]

    def plan(self) -> Plan:
        if self.problems:
            raise Refusal.of(self.problems)
        assert self._source and self._backend
        request, layers = self._request, self._trust.layers
        folders = {key: self._source.subfolder if layers.origin(key) == "flag" else "." for key in ("setup", "verify")}
        return Plan(
            kind=request.kind,
            task=request.task,
            parent=request.parent,
            saved_flags=SavedFlags.of(layers.values["flag"], self._source.subfolder, self._trust.trusted_config),
            settings=self.settings,
            source=self._source.model_copy(update={"subfolder": request.subfolder or self._source.subfolder}),
            trusted=self._trust.trusted,
            agent=request.agent,
            installation=self._installation,
            backend=self._backend,
            limits=tools.limits_for(self.settings),
            login_file=self._agent.credentials.host_file(),
            token_url=self._agent.credentials.token_url(),
            account=self._account,
            mounts=self._mounts,
            variables=self._variables,
            instructions=self._instructions,
            setup_folder=folders["setup"],
            verify_folder=folders["verify"],
            versions=self._versions,
            warnings=self.warnings,
            run_id=request.run_id,
            becomes_last=request.becomes_last,
        )

    @contextlib.contextmanager
    def _checking(self, name: str) -> Iterator[Finding]:
        finding = Finding(name)
        self.findings.append(finding)
        try:
            yield finding
        except UsageError:
            raise
        except RunnerError as error:
            finding.problem = error

    def _check_workspace(self) -> None:
        request = self._request
        with self._checking("git") as finding:
            finding.detail = self._versions["git"] = git_version()
        if finding.problem:
            return
        with self._checking("repository") as finding:
            self._project = find_project(request, self._home)
            self._source = source = find_source(request, self._project, self._home)
            finding.detail = {
                "scratch": "none: a scratch folder",
                "directory": f"{source.root}, edited in place",
                "worktree": f"{source.root} at {str(source.base_commit)[:10]}",
            }[source.kind]
        if request.branch and self._project and self._project.repository:
            with self._checking("branch") as finding:
                self._project.repository.check_new_branch(request.branch)
                finding.detail = request.branch

    def _report_trust(self) -> None:
        decision = self._trust
        if self._project or self._request.scratch:
            detail = "trusted" if decision.trusted else "not trusted, and no login crosses"
            self.findings.append(Finding("trust", detail, decision.refusal))

    def _check_reach(self) -> None:
        settings, source, patterns = self.settings, self._source, self._trust.include_patterns
        for path in dict.fromkeys(settings.ro):
            with self._checking("mount") as finding:
                self._mounts.append(grants.read_only_mount(path, self._home))
                finding.detail = f"{path}, read-only"
        for name in dict.fromkeys(settings.skill):
            with self._checking("skill") as finding:
                self._mounts.append(grants.skill_mount(name, self._home))
                finding.detail = f"{name}, read-only"
        for path in settings.instructions:
            with self._checking("instructions") as finding:
                self._instructions.append(grants.instructions(path, self._home))
                finding.detail = path
        for entry in settings.env:
            with self._checking("variable") as finding:
                finding.detail, value = grants.variable(entry)
                self._variables[finding.detail] = value
        if self._project:
            self.warnings += self._project.include_warnings()
        if patterns and source and source.kind == "worktree" and self._project and self._project.repository:
            with self._checking("included") as finding:
                source.included = grants.included_files(self._project.repository, patterns, self._home)
                finding.detail = f"{counted(len(source.included), 'file')} from .worktreeinclude"
        with self._checking("network") as finding:
            routes = Routes.from_environment()
            finding.detail = f"closed, but for the model and {counted(len(settings.allow_host), 'allowed host')}"
            if proxy := routes.tunnels or routes.plain:
                finding.detail += f", through {proxy.host}:{proxy.port}"

    def _check_login(self) -> None:
        with self._checking("login") as finding:
            credentials = self._agent.credentials
            mode = MODES[self.settings.auth](
                credentials, credentials.host_file(), self._home, self.settings.model_url, credentials.token_url()
            )
            if not mode.uses_login:
                finding.detail = "none crosses"
                return
            login = mode.read()
            HostRule.for_url(mode.token_url)
            self._account = login.account
            finding.detail = f"{login.label}, account {login.account}"
            given = [
                self._request.task,
                self.settings.model_dump_json(),
                *self._variables.values(),
                *self._instructions,
            ]
            keep_out_of_request(credentials, login, given)
            self.warnings += check_login(mode, login, self.settings)

    def _check_disk(self) -> None:
        root = self._home.root
        with self._checking("disk") as finding:
            nearest = next(folder for folder in (root, *root.parents) if os.path.exists(folder))
            if not nearest.is_dir() or not os.access(nearest, os.W_OK):
                raise Refusal("bad_state_folder", f"{root} cannot be written", "set RUNNER_HOME to a folder of yours")
            free = shutil.disk_usage(nearest).free
            if free < _FREE_DISK:
                message = f"{root} has {format_size(free)} free, and a run needs {format_size(_FREE_DISK)} to start"
                raise Refusal("disk_full", message, "runner clean, or set RUNNER_HOME to another disk")
            finding.detail = f"{format_size(free)} free in {root}"

    def _check_sandbox(self) -> None:
        checkout, in_place = self._source.root if self._source else None, bool(self._request.workspace)
        with self._checking("sandbox") as finding:
            self._backend = backend = tools.find_sandbox(self.settings, self._home, checkout, in_place=in_place)
            self._versions[backend.backend] = backend.version
            self.warnings += backend.warnings
            finding.detail = f"{backend.backend} {backend.version}" + (
                f", image {backend.image}" if backend.image else ""
            )

    def _check_agent(self, may_install: bool) -> None:
        agent = self._agent
        machine = self._backend.machine if self._backend else None
        with self._checking(agent.name) as finding:
            self._installation, version = agent.find(self.settings, self._home.cache, machine, install=may_install)
            self._versions[agent.name] = version
            program = self._installation.program
            finding.detail = version + (f" at {program}" if program.exists() else ", still to be installed")


examine = Preflight
