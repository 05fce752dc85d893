"""Preflight: look at everything that a run needs, report every problem at once, and leave nothing behind."""

import contextlib
import os
import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import runner
from runner.auth.leaks import Secrets
from runner.auth.lineage import Lineage
from runner.auth.login import Login, read_host_login, token_url
from runner.codex.host import codex_home, host_config
from runner.codex.locate import Codex
from runner.config.layers import REPOSITORY_FILE, Layers
from runner.config.settings import Settings
from runner.egress.rules import HostRule, is_loopback
from runner.egress.upstream import Routes
from runner.errors import Refusal, RunnerError, UsageError
from runner.lifecycle import equipment, reach
from runner.lifecycle.consent import Ask, Project, why_untrusted
from runner.lifecycle.plan import Plan, Request
from runner.sandbox.protocol import Mount, Offer
from runner.store.home import Home
from runner.text import counted, some_of
from runner.units import MIB, format_duration, format_size
from runner.workspace.flags import covered_by
from runner.workspace.git import Git, git_version
from runner.workspace.repository import Repository
from runner.workspace.source import Source

_FREE_DISK = 256 * MIB


@dataclass
class Finding:
    name: str
    detail: str = ""
    problem: RunnerError | None = None


class Preflight:
    """Bad settings raise `UsageError` at once. Everything else becomes a finding."""

    def __init__(self, request: Request, home: Home, *, ask: Ask | None = None, may_install: bool = True) -> None:
        self.findings: list[Finding] = []
        self.warnings: list[str] = []
        self._request, self._home = request, home
        self._versions = {"runner": runner.__version__}
        self._project: Project | None = None
        self._lineage: str | None = None

        self._source = self._check_workspace() if self._check_git() else None
        self._layers = Layers.read(self._config_folder(), request.flags, request.cwd)
        self._trusted = self._check_trust(ask)
        self._settings = self._settle()
        self._mounts, self._variables = self._check_reach()
        self._check_login()
        self._check_disk()
        self._offer = self._check_sandbox()
        self._codex = self._check_codex(may_install)

    @property
    def problems(self) -> list[RunnerError]:
        return [finding.problem for finding in self.findings if finding.problem]

    def plan(self) -> Plan:
        if self.problems:
            raise Refusal.of(self.problems)
        assert self._source and self._codex and self._offer
        typed_in = self._source.subfolder
        folders = {key: typed_in if self._layers.origin(key) == "flag" else "." for key in ("setup", "verify")}
        return Plan(
            task=self._request.task,
            settings=self._settings,
            source=self._source,
            trusted=self._trusted,
            codex=self._codex,
            offer=self._offer,
            limits=equipment.limits_for(self._settings),
            login_file=codex_home() / "auth.json",
            token_url=token_url(),
            lineage=self._lineage,
            mounts=self._mounts,
            variables=self._variables,
            setup_folder=folders["setup"],
            verify_folder=folders["verify"],
            versions=self._versions,
            warnings=self.warnings,
        )

    @contextlib.contextmanager
    def _checking(self, name: str) -> Iterator[Finding]:
        finding = Finding(name)
        self.findings.append(finding)
        try:
            yield finding
        except RunnerError as error:
            if error.exit_code == 2:
                raise
            finding.problem = error

    def _check_git(self) -> bool:
        with self._checking("git") as finding:
            finding.detail = self._versions["git"] = git_version()
        return not finding.problem

    def _check_workspace(self) -> Source | None:
        request, source = self._request, None
        with self._checking("repository") as finding:
            if request.scratch:
                if request.branch and Git(Path("/")).attempt("check-ref-format", "--branch", request.branch) is None:
                    raise Refusal("bad_branch", f"{request.branch!r} is not a branch name", "choose another --branch")
                source, finding.detail = (
                    Source.of(None, kind="scratch", branch=request.branch),
                    "none: a scratch folder",
                )
            elif request.workspace:
                source = self._folder_source(Path(os.path.normpath(request.cwd / request.workspace.expanduser())))
                finding.detail = f"{source.root}, edited in place"
            else:
                source = self._worktree_source(Repository.find(request.cwd))
                finding.detail = f"{source.root} at {str(source.base_commit)[:10]}"
        return source

    def _folder_source(self, path: Path) -> Source:
        folder = reach.check_shared(path, "--workspace", self._home)
        if not folder.is_dir() or not os.access(folder, os.W_OK):
            raise Refusal("bad_workspace", f"--workspace {path} is not a writable folder", "name one")
        self._project = Project.at(folder)
        repository = self._project.repository
        if repository and not repository.checkout:
            raise Refusal("bad_workspace", f"--workspace {path} is a git directory", "name a folder of working files")
        if (folder / ".git").is_symlink():
            raise Refusal("bad_workspace", f"{folder}/.git is a link, which cannot be guarded", "use --worktree")
        return Source.of(repository, kind="directory", root=folder, git_dir=repository and repository.common_dir)

    def _worktree_source(self, repository: Repository) -> Source:
        request = self._request
        self._project = Project(repository.root, repository)
        base = repository.resolve(request.base)
        if request.branch:
            with self._checking("branch"):
                repository.check_new_branch(request.branch)
        if self._home.root.is_relative_to(repository.root):
            fix = "set RUNNER_HOME to a folder outside it"
            raise Refusal("bad_state_folder", f"the runner's state, {self._home.root}, is in the repository", fix)
        return Source.of(
            repository,
            kind="worktree",
            base_commit=base,
            branch=request.branch,
            include_dirty=request.include_dirty,
            uncommitted=repository.uncommitted(),
        )

    def _config_folder(self) -> Path | None:
        if not self._project:
            return None
        folder = self._project.folder
        if self._source and self._source.root != folder:
            if (folder / REPOSITORY_FILE).exists():
                self.warnings.append(f"{folder / REPOSITORY_FILE} is not read, since it is outside the workspace")
            return None
        return folder

    def _check_trust(self, ask: Ask | None) -> bool:
        request = self._request
        if not (self._project or request.scratch):
            return False
        with self._checking("trust") as finding:
            if request.trusted or not self._project:
                finding.detail = "trusted for this run"
                return True
            needed = self._layers.settle(trusted=False).auth != "none"
            commit = self._source.base_commit if self._source else None
            if request.workspace and self._project.repository:
                commit = self._project.repository.git.attempt("rev-parse", "--verify", "--quiet", "HEAD")
            refusal = why_untrusted(self._home, self._project, request.base, commit, ask if needed else None)
            if refusal and needed:
                raise refusal
            finding.detail = "not trusted, and no login crosses" if refusal else "trusted"
            return not refusal
        return False

    def _settle(self) -> Settings:
        settings = self._layers.settle(trusted=self._trusted)
        if not self._trusted and (ignored := list(self._layers.needing_trust())):
            self.warnings.append(f"these keys of {REPOSITORY_FILE} need trust, and are ignored: {some_of(ignored, 20)}")
        defaults: dict[str, Any] = host_config()
        for key, codex_key in (("model", "model"), ("effort", "model_reasoning_effort")):
            if not getattr(settings, key) and isinstance(defaults.get(codex_key), str):
                setattr(settings, key, defaults[codex_key] or None)
        if settings.backend_auth and (settings.auth != "none" or settings.model_url):
            raise UsageError("bad_option", "--backend-auth needs --auth none and no --model-url", "change one of them")
        covered_by(settings.protect, [])
        for host in (*settings.allow_host, *settings.setup_allow_host):
            HostRule.parse(host)
        if settings.model_url:
            host = HostRule.for_url(settings.model_url).host
            if settings.auth != "none" and settings.model_url.startswith("http:") and not is_loopback(host):
                self.warnings.append(f"your login's token goes to {host} unencrypted, since --model-url is http")
        elif settings.auth == "none" and not settings.backend_auth:
            self.warnings.append("with --auth none and no --model-url, Codex has no model that it may use")
        return settings

    def _check_reach(self) -> tuple[list[Mount], dict[str, str]]:
        mounts, variables = [], {}
        for path in dict.fromkeys(self._settings.ro):
            with self._checking("mount") as finding:
                mounts.append(reach.read_only_mount(path, self._home))
                finding.detail = f"{path}, read-only"
        for entry in self._settings.env:
            with self._checking("variable") as finding:
                finding.detail, value = reach.variable(entry)
                variables[finding.detail] = value
        with self._checking("network") as finding:
            routes = Routes.from_environment()
            finding.detail = f"closed, but for the model and {counted(len(self._settings.allow_host), 'allowed host')}"
            if proxy := routes.tunnels or routes.plain:
                finding.detail += f", through {proxy.host}:{proxy.port}"
        return mounts, variables

    def _check_login(self) -> None:
        with self._checking("login") as finding:
            if self._settings.auth == "none":
                finding.detail = "none crosses"
                return
            login = read_host_login(codex_home() / "auth.json")
            HostRule.for_url(token_url())
            self._lineage = login.lineage
            finding.detail = f"{'ChatGPT' if login.is_chatgpt else 'API key'}, lineage {login.lineage}"
            self._keep_out_of_request(login)
            if not login.outlives(self._settings.timeout):
                left = (login.expires_at or 0) - time.time()
                when = f"expires in {format_duration(left)}" if left > 0 else "is due for a refresh"
                self.warnings.append(
                    f"the login's token {when}, so the guest may refresh it, and the run would then stop for a "
                    "decision; to avoid that: runner auth refresh"
                )
            for claim in Lineage(self._home, login.lineage).claims():
                if claim.owner and not claim.is_alive():
                    self.warnings.append(f"run {claim.name} still holds the login: runner diagnose {claim.name}")

    def _keep_out_of_request(self, login: Login) -> None:
        secrets = Secrets()
        secrets.learn(login.raw)
        given = [self._request.task, self._settings.model_dump_json(), *self._variables.values()]
        if secrets.found_in("\n".join(given).encode(errors="replace")):
            raise Refusal("credential_in_request", "the task or an option holds part of your login", "take it out")

    def _check_codex(self, may_install: bool) -> Codex | None:
        may_install = may_install and not self.problems
        with self._checking("codex") as finding:
            codex, version = equipment.find_codex(self._settings, self._home, self._offer, may_install=may_install)
            self._versions["codex"] = version
            finding.detail = version + (f" at {codex.program}" if codex.program.exists() else ", still to be installed")
            return codex
        return None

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

    def _check_sandbox(self) -> Offer | None:
        with self._checking("sandbox") as finding:
            offer = equipment.find_sandbox(self._settings, self._home, self._source.root if self._source else None)
            self._versions[offer.backend] = offer.version
            self.warnings += offer.warnings
            finding.detail = f"{offer.backend} {offer.version}, started"
            return offer
        return None
