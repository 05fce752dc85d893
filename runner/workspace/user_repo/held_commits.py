"""Refs that keep `git gc` away from the commits that an open run builds on."""

from runner.workspace.git import GitError, lines
from runner.workspace.run_workspace import Workspace

PREFIX = "refs/runner/"
_NAMES = ("base", "start")


def base_ref(run_id: str) -> str:
    return f"{PREFIX}{run_id}/base"


def hold(workspace: Workspace, *, base: str, start: str) -> None:
    updates = (f"update {ref} {commit}" for ref, commit in zip(_refs(workspace), (base, start), strict=True))
    workspace.git.run("update-ref", "--stdin", stdin=lines(updates))


def release(workspace: Workspace) -> None:
    """Raises `GitError` only if a ref stays."""
    if workspace.source.kind != "worktree" or not workspace.git_dir.is_dir():
        return
    # Runs that close side by side take turns at the file of packed refs.
    options = ("-c", "core.packedRefsTimeout=3000", "update-ref", "--stdin")
    try:
        workspace.git.run(*options, stdin=lines(f"delete {ref}" for ref in _refs(workspace)))
    except GitError:
        if workspace.git.text("for-each-ref", *_refs(workspace)):
            raise


def _refs(workspace: Workspace) -> list[str]:
    return [f"{PREFIX}{workspace.paths.id}/{name}" for name in _NAMES]
