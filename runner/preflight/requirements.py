"""The checks of preflight. Each adds its findings, and returns what the plan needs of it."""

import os
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from runner.agents.protocol import Agent, Installation
from runner.config.settings import Settings
from runner.egress.upstream import Routes
from runner.errors import Refusal, RunnerError, UsageError
from runner.preflight import grants, hidden_tests, tools
from runner.preflight.comparison import merge_base_for
from runner.preflight.findings import Finding, Findings
from runner.preflight.project import Project
from runner.preflight.request import Comparison, Request
from runner.preflight.source import find_project, find_source
from runner.sandbox.protocol import BackendInfo, Mount
from runner.store.home import Home
from runner.text import counted
from runner.units import MIB, format_size
from runner.workspace.source import Source

_FREE_DISK = 256 * MIB


@dataclass(frozen=True)
class Granted:
    mounts: list[Mount]
    instructions: list[str]
    variables: dict[str, str]


class FoundAgent(NamedTuple):
    installation: Installation
    version: str


def check_repository(findings: Findings, request: Request, home: Home) -> tuple[Project | None, Source | None]:
    """A project can be found although its source cannot, and its trust and settings are then still checked."""
    try:
        project = find_project(request, home)
    except UsageError:
        raise
    except RunnerError as error:
        findings.append(Finding("repository", problem=error))
        return None, None
    source = findings.check("repository", partial(find_source, request, project, home), _describe_source)
    if (branch := request.branch) and project and project.repository:
        findings.check("branch", partial(project.repository.check_new_branch, branch), lambda _: branch)
    return project, source


def with_work_left_out(findings: Findings, source: Source, left_out: Callable[[], list[str]]) -> Source | None:
    try:
        return source.model_copy(update={"uncommitted": source.uncommitted or left_out()})
    except RunnerError as error:
        findings.append(Finding("uncommitted work", problem=error))
        return None


def check_grants(findings: Findings, settings: Settings, home: Home) -> Granted:
    def mount(path: str) -> Mount | None:
        return findings.check("mount", partial(grants.read_only_mount, path, home), lambda _: f"{path}, read-only")

    def skill(name: str) -> Mount | None:
        find = partial(grants.skill_mount, name, settings.agent, home)
        return findings.check("skill", find, lambda _: f"{name}, read-only")

    def instructions(path: str) -> str | None:
        return findings.check("instructions", partial(grants.instructions, path, home), lambda _: path)

    def variable(entry: str) -> grants.Variable | None:
        return findings.check("variable", partial(grants.variable, entry), lambda found: found.name)

    mounts = [*map(mount, dict.fromkeys(settings.ro)), *map(skill, dict.fromkeys(settings.skill))]
    return Granted(
        mounts=list(filter(None, mounts)),
        instructions=[text for text in map(instructions, settings.instructions) if text is not None],
        variables=dict(filter(None, map(variable, settings.env))),
    )


def check_included(
    findings: Findings, project: Project | None, source: Source | None, patterns: Sequence[str], home: Home
) -> dict[str, Path]:
    if not (patterns and source and source.kind == "worktree" and project and project.repository):
        return {}
    find = partial(grants.included_files, project.repository, list(patterns), home)
    return findings.check("included", find, lambda files: f"{counted(len(files), 'file')} from .worktreeinclude") or {}


def check_comparison(
    findings: Findings, request: Request, project: Project | None, source: Source | None
) -> str | None:
    """The commit that a check's code is compared with."""
    if request.kind == "check" and request.parent:
        return request.parent.base_commit
    if request.against is Comparison.NONE or not (project and project.repository and source and source.base_commit):
        return None
    typed = request.against if isinstance(request.against, str) else None
    find = partial(merge_base_for, project.repository, source.base_commit, typed)
    return findings.check("comparison", lambda: find() or "", lambda commit: commit or "none") or None


def check_hidden_tests(
    findings: Findings, folder: Path, source: Source, base: str | None, shown: Sequence[Path], home: Home
) -> None:
    find = partial(hidden_tests.check_folder, folder, source, base, shown, home)
    findings.check("hidden tests", find, lambda files: f"{counted(files, 'file')}, which no guest can read")


def check_network(findings: Findings, settings: Settings) -> None:
    def describe(routes: Routes) -> str:
        text = f"closed, except for the model and {counted(len(settings.allow_host), 'allowed host')}"
        proxy = routes.tunnels or routes.plain
        return f"{text}, through {proxy.host}:{proxy.port}" if proxy else text

    findings.check("network", Routes.from_environment, describe)


def check_disk(findings: Findings, home: Home) -> None:
    findings.check("disk", partial(_free_space, home.root), lambda free: f"{format_size(free)} free in {home.root}")


def check_sandbox(
    findings: Findings, request: Request, settings: Settings, source: Source | None, home: Home
) -> BackendInfo | None:
    def describe(backend: BackendInfo) -> str:
        text = f"{backend.backend} {backend.version}"
        return ", ".join(filter(None, [text, backend.image and f"image {backend.image}", backend.limits_by]))

    checkout = source.root if source else None
    find = partial(tools.find_sandbox, settings, home, checkout, in_place=bool(request.workspace))
    return findings.check("sandbox", find, describe)


def check_agent(
    findings: Findings, agent: Agent, settings: Settings, backend: BackendInfo | None, home: Home, *, install: bool
) -> FoundAgent | None:
    def find() -> FoundAgent:
        machine = backend.machine if backend else None
        musl = bool(backend and backend.musl)
        return FoundAgent(*agent.find(settings, home.cache, machine, install=install, musl=musl))

    def describe(found: FoundAgent) -> str:
        program = found.installation.program
        if not found.version:
            return "it is looked for in the sandbox"
        return f"{found.version} at {program}" if program.exists() else f"{found.version}, still to be installed"

    return findings.check(agent.name, find, describe)


def _describe_source(source: Source) -> str:
    if source.kind == "scratch":
        return "none: a scratch folder"
    if source.kind == "directory":
        return f"{source.root}, edited in place"
    return f"{source.root} at {str(source.base_commit)[:10]}"


def _free_space(root: Path) -> int:
    nearest = next(folder for folder in (root, *root.parents) if os.path.exists(folder))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise Refusal("bad_state_folder", f"{root} cannot be written", "set RUNNER_HOME to a folder of yours")
    free = shutil.disk_usage(nearest).free
    if free < _FREE_DISK:
        message = f"{root} has {format_size(free)} free, and a run needs {format_size(_FREE_DISK)} to start"
        raise Refusal("disk_full", message, "runner clean, or set RUNNER_HOME to another disk")
    return free
