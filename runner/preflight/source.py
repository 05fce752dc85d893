"""Preflight for where a run's files come from."""

import os
from pathlib import Path

from runner.errors import Refusal
from runner.preflight import grants
from runner.preflight.project import Project
from runner.preflight.request import Request
from runner.store.home import Home
from runner.store.places import lies_in
from runner.workspace.git import Git
from runner.workspace.source import Source
from runner.workspace.user_repo.repository import Repository


def find_project(request: Request, home: Home) -> Project | None:
    if request.scratch:
        return None
    if request.workspace:
        return Project.at(_folder(request, home))
    repository = Repository.find(request.cwd)
    return Project(repository.root, repository)


def find_source(request: Request, project: Project | None, home: Home) -> Source:
    if project is None:
        source = _scratch(request)
    elif request.workspace:
        source = _in_place(_folder(request, home), project.repository)
    else:
        assert project.repository
        return _worktree(request, project.repository, home)
    return source.model_copy(update={"copied_from": home.run(request.parent.id).repository if request.parent else None})


def work_left_out(request: Request, project: Project | None) -> list[str]:
    """The uncommitted paths that the run will lack, of which the user and the agent are told."""
    if not (project and project.repository) or request.workspace or request.include_dirty:
        return []
    # The names of the user's drafts are no business of a stranger's code, or of a run that goes on elsewhere.
    is_told = request.kind == "task" and not (request.parent or request.untrusted)
    return project.repository.uncommitted() if is_told else []


def _folder(request: Request, home: Home) -> Path:
    assert request.workspace
    path = Path(os.path.normpath(request.cwd / request.workspace.expanduser()))
    folder = grants.check_shared(path, "--workspace", home)
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise Refusal("bad_workspace", f"--workspace {path} is not a writable folder", "name one")
    return folder


def _scratch(request: Request) -> Source:
    if request.branch and Git(Path("/")).attempt("check-ref-format", "--branch", request.branch) is None:
        raise Refusal("bad_branch", f"{request.branch!r} is not a branch name", "choose another --branch")
    start = request.parent.result_commit if request.parent else None
    return Source.of(None, kind="scratch", branch=request.branch, base_commit=start)


def _in_place(folder: Path, repository: Repository | None) -> Source:
    if repository and not repository.checkout:
        raise Refusal("bad_workspace", f"--workspace {folder} is a git directory", "name a folder of working files")
    if (folder / ".git").is_symlink():
        raise Refusal("bad_workspace", f"{folder}/.git is a link, which cannot be guarded", "use --worktree")
    return Source.of(repository, kind="directory", root=folder, git_dir=repository and repository.common_dir)


def _worktree(request: Request, repository: Repository, home: Home) -> Source:
    base = repository.resolve(request.parent.result_commit if request.parent else request.base)
    if lies_in(home.root, repository.root):
        fix = "set RUNNER_HOME to a folder outside it"
        raise Refusal("bad_state_folder", f"the runner's state, {home.root}, is in the repository", fix)
    return Source.of(
        repository,
        kind="worktree",
        base_commit=base,
        branch=request.branch,
        include_dirty=request.include_dirty,
        uncommitted=repository.uncommitted() if request.include_dirty else [],
    )
