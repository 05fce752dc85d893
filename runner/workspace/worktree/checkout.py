"""Writing a commit's files out, with no filter, hook or setting of the user's."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from runner.workspace.git import Git, GitError
from runner.workspace.partial_clone import fetch_checkout
from runner.workspace.run_workspace import Workspace

Result = TypeVar("Result")


def check_out(
    workspace: Workspace, commit: str, tree: Path, index: Path, *, through: Git | None = None, holds: str | None = None
) -> None:
    """Where ``tree`` is known to hold another commit untouched, git looks only at the files that differ."""
    git = (through or workspace.staging).on(tree, index)
    commits = [holds, commit] if holds else [commit]
    try:
        read_tree(git, *commits)
    except GitError:
        if not workspace.source.partial:
            raise
        fetch_checkout(workspace, commit)
        read_tree(git, commit)


def retry_unconverted(git: Git, action: Callable[[], Result]) -> Result:
    """A guest's attributes can ask for a conversion that fails. Then the bytes as they are lose nothing.

    Any command that writes the index may read files, so ``action`` holds them all.
    """
    assert git.git_dir
    overrides = git.git_dir / "info/attributes"
    overrides.unlink(missing_ok=True)  # a killed try's
    try:
        return action()
    except GitError:
        overrides.write_text("* -text -ident -working-tree-encoding\n")
        return action()
    finally:
        overrides.unlink(missing_ok=True)


def read_tree(git: Git, *commits: str) -> None:
    parallel = ("-c", "checkout.workers=0", "-c", "checkout.thresholdForParallelism=500")
    git.run(*parallel, "read-tree", "--reset", "-u", *commits)
