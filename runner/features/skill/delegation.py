"""The plan behind `runner delegate`.

Codex's rule and `runner mcp` run this outside any sandbox and ask nobody. So a model chose the arguments and the
working directory, and may have written any file in the checkout or in a temporary folder.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from runner.api import Runner
from runner.config.layers import REPOSITORY_FILE
from runner.config.settings import Settings, paths_in
from runner.config.task import MOST_TASK_BYTES, TASK_LIMIT, checked_task
from runner.errors import Refusal, RunnerError, UsageError
from runner.features.skill import narrowing
from runner.files import decode_as_saved
from runner.guest_tree import GuestTree
from runner.preflight import inside_codex
from runner.preflight.own_commit import has_uncommitted_config
from runner.preflight.plan import Plan
from runner.preflight.project import Project
from runner.preflight.request import Request
from runner.preflight.trust import decide_trust
from runner.store.home import Home
from runner.store.places import is_same_place, lies_in
from runner.workspace.git import git_version
from runner.workspace.source import Source
from runner.workspace.user_repo.repository import Repository

# The usual fixes name flags that `delegate` lacks, and steps that are the user's to take.
_FIXES = {
    "no_repository": "run it from the user's checkout",
    "untrusted": "ask the user, who can run: runner trust",
    "trust_lapsed": "ask the user to review that change; they can then run: runner trust",
    "untrusted_base": "choose a base of the user's own; for a stranger's code, ask the user to approve: runner check",
    "own_endpoint": "ask the user, for whom `runner doctor` names the settings that lead to that endpoint",
    "no_result": "delegate a new task",
}


def plan_delegation(
    runner: Runner,
    *,
    task: str | None,
    task_file: str | None,
    base: str | None,
    include_dirty: bool,
    checks: Sequence[str],
    auth: str | None = None,
    continued: str | None = None,
) -> Plan:
    """``continued`` names a run to go on from. Such a follow-up meets every refusal that a first run does."""
    if inside := inside_codex.refusal():
        raise inside
    if continued is not None and (base is not None or include_dirty):
        message = "--continue starts from that run's result, so it excludes --base and --include-dirty"
        raise UsageError("bad_option", message, "leave one out")
    try:
        checkout, repository = _own_checkout(runner.repo)
        # From the root: a subfolder could become a repository of its own at any moment.
        request = Request(
            _task(checkout, runner.repo, task, task_file),
            checkout,
            base=base,
            include_dirty=include_dirty,
            subfolder=repository.subfolder,
            must_be_trusted=True,
            is_delegated=True,
            keeps_hidden_output=False,
        )
        settings = _trusted_settings(runner.home, request, repository)
        flags: dict[str, Any] = {}
        if continued is not None:
            earlier = narrowing.inherit(runner, runner.get(continued), repository, settings)
            request = replace(request, parent=earlier.run, agent=earlier.agent, subfolder=earlier.subfolder)
            flags = earlier.flags
            checks = [*earlier.checks, *checks]
        _refuse_replaceable(settings, checkout)
        if settings.hidden_tests:
            _refuse_uncommitted(repository, request)
        if auth is not None:
            flags = flags | {"auth": narrowing.chosen_auth(auth, flags.get("auth", settings.auth))}
        if added := [check for check in dict.fromkeys(checks) if check not in settings.verify]:
            flags = flags | {"verify": [*settings.verify, *added]}
        plan = runner.plan(replace(request, flags=flags, delegated_checks=added))
        _refuse_linked(plan.source.included, checkout)
    except Refusal as error:
        problems = [RunnerError(p.code, p.message, _FIXES.get(p.code, p.fix)) for p in error.problems or [error]]
        raise Refusal.of(problems) from None
    return plan


def _own_checkout(cwd: Path) -> tuple[Path, Repository]:
    git_version()
    repository = Repository.find(cwd)
    if not repository.checkout or not _points_back(repository, repository.checkout):
        message = f"{cwd} is not in a checkout that its repository lists as its own"
        fix = "run it from the user's checkout, or ask the user to approve: runner start"
        raise Refusal("not_a_checkout", message, fix)
    return repository.checkout, repository


def _trusted_settings(home: Home, request: Request, repository: Repository) -> Settings:
    def settings_for(source: Source | None) -> Settings:
        decision = decide_trust(request, Project(repository.root, repository), source, home, None)
        if decision.refusal:
            raise decision.refusal
        return decision.settings

    # First without a look at any commit or file: that would run the commands in a planted repository's config.
    settings_for(None)
    return settings_for(Source.of(repository, kind="worktree", base_commit=repository.resolve(request.base)))


def _points_back(repository: Repository, checkout: Path) -> bool:
    """Anybody can write a `.git` that points at a trusted repository. The repository has to point back."""
    git_dir = repository.git_dir
    if git_dir == repository.common_dir:
        named = repository.config.get("core.worktree")  # a submodule's way
        is_its_own = git_dir.name == ".git" and is_same_place(git_dir.parent, checkout)
        return is_its_own or (named is not None and is_same_place(git_dir / named, checkout))
    if git_dir.parent != repository.common_dir / "worktrees" or not (git_dir / "gitdir").is_file():
        return False
    pointer = git_dir / os.fsdecode((git_dir / "gitdir").read_bytes()).removesuffix("\n")
    return is_same_place(pointer.parent, checkout)


def _refuse_replaceable(settings: Settings, checkout: Path) -> None:
    """Trust covers these paths' names. In the checkout, whoever delegates decides what is behind them."""
    for key, path in paths_in(settings):
        if os.path.isabs(path) and any(lies_in(part, checkout) for part in Path(path).parents):
            raise Refusal(
                "replaceable_path",
                f"`{key}` names {path}, which is in the checkout, so whoever delegates could swap it for a link",
                f"ask the user to move it out of the checkout and change {REPOSITORY_FILE}, or to use: runner start",
            )


def _refuse_uncommitted(repository: Repository, request: Request) -> None:
    """Whoever delegates could have written it, and would so choose what runs beside the hidden tests."""
    is_dirty = request.parent.base_is_snapshot if request.parent else request.include_dirty
    if is_dirty or has_uncommitted_config(repository):
        what = "uncommitted work" if is_dirty else f"an uncommitted {REPOSITORY_FILE}"
        message = f"the user has hidden tests, and {what} could decide how they are run"
        raise Refusal("uncommitted_checks", message, "ask the user to commit it, or to use: runner start")


def _refuse_linked(included: Mapping[str, Path], checkout: Path) -> None:
    for name, real in included.items():
        if not lies_in(real, checkout):
            message = (
                f".worktreeinclude names {name}, a link out of the checkout that whoever delegates could have made"
            )
            raise Refusal(
                "replaceable_path", message, "ask the user to put the file itself there, or to use: runner start"
            )


def _task(checkout: Path, cwd: Path, task: str | None, task_file: str | None) -> str:
    if task is not None and task_file is not None:
        raise UsageError("two_tasks", "both a task and --task-file were given", "give one of them")
    text = _read_task_file(checkout, cwd, task_file) if task_file else task or ""
    if not text.strip():
        raise UsageError("empty_task", "the task is empty", 'say what to do: runner delegate "fix the date test"')
    return checked_task(text)


def _read_task_file(checkout: Path, cwd: Path, name: str) -> str:
    def refusal(cause: str) -> UsageError:
        return UsageError("bad_task_file", f"--task-file {name} {cause}", "name a regular file in the repository")

    path = Path(os.path.normpath(cwd / name))
    # The way to the checkout may hold a link, as /tmp does on macOS. The way from there may not.
    root = next((folder for folder in reversed(path.parents) if is_same_place(folder, checkout)), None)
    if name == "-" or root is None:
        raise refusal("is outside the repository")
    parts = path.relative_to(root).parts
    if ".git" in map(str.lower, parts):
        raise refusal("is part of git's own files")
    try:
        with GuestTree(checkout).open("/".join(parts)) as stream:
            data = stream.read(MOST_TASK_BYTES)
    except OSError as error:
        is_link = any(checkout.joinpath(*parts[: count + 1]).is_symlink() for count in range(len(parts)))
        raise refusal("is reached through a link" if is_link else f"cannot be read: {error.strerror}") from None
    if len(data) == MOST_TASK_BYTES:
        raise UsageError("task_too_long", f"{name} is longer than {TASK_LIMIT:,} characters", "shorten it")
    return decode_as_saved(data, name)
