"""Preflight: look at everything that a run needs, report every problem at once, and leave nothing behind."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import runner
from runner.agents import registry
from runner.config.settings import Settings
from runner.errors import Refusal, RunnerError
from runner.meanwhile import meanwhile
from runner.preflight import agent_choice, inside_codex, requirements, setup_secrets, tools
from runner.preflight.comparison import branch_named
from runner.preflight.findings import Finding, Findings
from runner.preflight.login import find_login
from runner.preflight.own_commit import is_users_own
from runner.preflight.plan import Plan
from runner.preflight.project import Ask, Project
from runner.preflight.request import Request, SavedFlags
from runner.preflight.setup_secrets import SetupSecrets
from runner.preflight.source import work_left_out
from runner.preflight.trust import TrustDecision, decide_trust
from runner.store.home import Home
from runner.workspace.git import git_version
from runner.workspace.source import Source
from runner.workspace.user_repo.find_repo import find_repo


@dataclass(frozen=True)
class Preflight:
    """What `examine` found."""

    findings: Findings
    settings: Settings
    warnings: list[str]
    _plan: Plan | None = None

    @property
    def problems(self) -> list[RunnerError]:
        return self.findings.problems

    def plan(self) -> Plan:
        if self._plan is None:
            raise Refusal.of(self.problems)
        return self._plan


class _Start(NamedTuple):
    """What preflight knows of where the run starts. Each is ``None`` where it met a problem."""

    git_version: str | None
    project: Project | None
    source: Source | None
    left_out: Callable[[], list[str]]


def plan(request: Request, home: Home, *, ask: Ask | None = None, may_install: bool = True) -> Plan:
    """Raises `UsageError` for bad settings, and one `Refusal` for all else that stands in the way."""
    return examine(request, home, ask=ask, may_install=may_install).plan()


def examine(request: Request, home: Home, *, ask: Ask | None = None, may_install: bool = True) -> Preflight:
    """Bad settings raise `UsageError` at once. Everything else becomes a finding."""
    if refusal := inside_codex.refusal():
        raise refusal  # every other finding would only mislead
    findings = Findings()

    git = findings.check("git", git_version, str)
    project, source = requirements.check_repository(findings, request, home) if git else (None, None)
    with meanwhile(partial(work_left_out, request, project if source else None)) as left_out:  # slow in a large tree
        return _examine_run(request, home, findings, _Start(git, project, source, left_out), ask, may_install)


def _examine_run(
    request: Request, home: Home, findings: Findings, start: _Start, ask: Ask | None, may_install: bool
) -> Preflight:
    git, project, source, left_out = start
    trust = decide_trust(request, project, source, home, ask)
    settings = trust.settings
    agent = registry.load(settings.agent, settings)
    if project or request.scratch:
        detail = "trusted" if trust.trusted else "not trusted, so the sandbox gets no login"
        findings.append(Finding("trust", detail, trust.refusal))
    granted = requirements.check_grants(findings, settings, home)
    included = requirements.check_included(findings, project, source, trust.include_patterns, home)
    requirements.check_network(findings, settings)
    given = [request.task, settings.model_dump_json(), *granted.variables.values(), *granted.instructions]
    secrets = SetupSecrets()
    if source and trust.trusted and setup_secrets.names_in(settings):
        find = partial(_find_setup_secrets, request, trust, project, source, given, included)
        secrets = findings.check("set-up's secrets", find, lambda found: ", ".join(found.values)) or secrets
    given += secrets.values.values()
    look_at_login = partial(
        find_login,
        agent.credentials,
        settings,
        given,
        home,
        starts_agent=request.kind == "task",
        included=included.items(),
    )
    # Where the missing trust would bring another agent, nobody should be sent to get this one's login.
    agent_may_change = trust.refusal and agent_choice.chosen(request, trust.layers, trusted=True) != agent.name
    login = None if agent_may_change else findings.check("login", look_at_login, lambda it: it.detail)
    requirements.check_disk(findings, home)
    backend = requirements.check_sandbox(findings, request, settings, source, home)
    merge_base = requirements.check_comparison(findings, request, project, source)
    if settings.hidden_tests and source:
        shown = [*(mount.source for mount in granted.mounts), *included.values(), *(backend.shows if backend else ())]
        base = request.parent.base_commit if request.parent else merge_base
        requirements.check_hidden_tests(findings, Path(settings.hidden_tests), source, base, shown, home)
    found_agent = None
    if request.kind == "task":
        install = may_install and not findings.problems
        found_agent = requirements.check_agent(findings, agent, settings, backend, home, install=install)
    source = source and requirements.with_work_left_out(findings, source, left_out)

    warnings = [
        *trust.warnings,
        *(project.include_warnings() if project else []),
        *(login.warnings if login else []),
        *(backend.warnings if backend else []),
    ]
    if findings.problems or not (git and source and login and backend):
        return Preflight(findings, settings, warnings)

    versions = {"runner": runner.__version__, "git": git, backend.backend: backend.version}
    if found_agent and found_agent.version:
        versions[agent.name] = found_agent.version
    typed = trust.layers.values["flag"]
    if request.kind == "task":
        source = source.with_fallback_author(agent.title, f"{agent.name}@example.com")
    made = Plan(
        kind=request.kind,
        task=request.task,
        parent=request.parent,
        saved_flags=SavedFlags.of(
            typed, source.subfolder, trust.trusted_config, request.delegated_checks, agent.name, settings.agent_api
        ),
        settings=settings,
        source=source.model_copy(update={"subfolder": request.subfolder or source.subfolder, "included": included}),
        trusted=trust.trusted,
        agent=agent.name,
        installation=found_agent.installation if found_agent else None,
        backend=backend,
        limits=tools.limits_for(settings),
        login_file=agent.credentials.host_file(),
        token_url=agent.credentials.token_url(),
        account=login.account,
        mounts=granted.mounts,
        variables=granted.variables,
        setup_secrets=secrets,
        instructions=granted.instructions,
        setup_folder=source.subfolder if "setup" in typed else ".",
        verify_folder=request.verify_folder or (source.subfolder if "verify" in typed else "."),
        merge_base=merge_base,
        against=branch_named(project.repository, request.against) if project and project.repository else None,
        warm=request.warm,
        keeps_hidden_output=request.keeps_hidden_output,
        may_write_cache=bool(settings.setup) and trust.trusted and _may_store(request, settings, source, secrets),
        versions=versions,
        warnings=warnings,
        run_id=request.run_id,
        becomes_last=request.becomes_last,
        started_from=_callers_repository(request) if source.kind != "worktree" else None,
    )
    return Preflight(findings, settings, warnings, made)


def _find_setup_secrets(
    request: Request,
    trust: TrustDecision,
    project: Project | None,
    source: Source,
    given: Sequence[str],
    included: Mapping[str, Path],
) -> SetupSecrets:
    secrets = setup_secrets.find(request, trust.settings, trust.layers, project.repository if project else None, source)
    setup_secrets.refuse_if_given_away(secrets, given, included)
    return secrets


def _may_store(request: Request, settings: Settings, source: Source, secrets: SetupSecrets) -> bool:
    """Only what the user's own commit makes, with all that later runs will take it to have had."""
    if setup_secrets.names_in(settings) and not secrets.for_base:
        return False
    may_store = request.kind != "check" or request.warm
    if not may_store or request.parent or source.kind != "worktree":
        return False
    return is_users_own(source, str(source.base_commit))


def _callers_repository(request: Request) -> Path | None:
    if request.parent:
        return request.parent.started_from
    found = find_repo(request.cwd)
    return found.git_dir if found else None
