"""What a worktree that was handed back holds now, before it is removed."""

import os
from dataclasses import dataclass
from pathlib import Path

from runner.workspace.git import Git
from runner.workspace.run_workspace import Workspace
from runner.workspace.user_repo.holders import is_held
from runner.workspace.user_repo.repository import status, without_filters

LASTING_REFS = ("refs/heads", "refs/tags", "refs/remotes")


@dataclass(frozen=True)
class WorktreeStatus:
    edited: list[str]
    ignored: list[str]
    head_is_kept: bool
    """Whether a branch, a tag or a remote has the commit that is checked out."""


def worktree_status(workspace: Workspace) -> WorktreeStatus:
    # The result's `.gitattributes` is the guest's, and could name any filter of the user's.
    git = without_filters(Git(workspace.tree, workspace.registration, workspace.tree).with_user_config())
    entries = status(git, "--untracked-files=normal", "--ignored", "--ignore-submodules=none")
    return WorktreeStatus(
        edited=[entry.path for entry in entries if entry.in_tree != "!"],
        ignored=[entry.path for entry in entries if entry.in_tree == "!"],
        head_is_kept=is_held(workspace.git, git.text("rev-parse", "HEAD"), *LASTING_REFS),
    )


def is_checked_out(git: Git, branch: str, *, apart_from: Path) -> bool:
    where = git.text("for-each-ref", "--format=%(worktreepath)", f"refs/heads/{branch}")
    return bool(where) and where != os.fspath(apart_from)
