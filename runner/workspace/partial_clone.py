"""Fetching into a partial clone what the runner's own git directories will read. They have no remote.

Git fetches in one batch all the content that a diff needs, so most of these ask for one, with the user's config.
"""

import os
from collections.abc import Collection, Sequence
from pathlib import Path

from runner.guest_tree import GuestTree
from runner.workspace.git import GitError
from runner.workspace.index import skipped_files
from runner.workspace.run_workspace import Workspace
from runner.workspace.saving.path_rules import folders_among

_DIFF = ("diff-tree", "-r", "--shortstat", "--no-textconv")
_RULES = (".gitignore", ".gitattributes")  # git takes them from the index where a folder lacks them
_PATHS_AT_ONCE = 200  # which fit on one command line


def fetch_checkout(workspace: Workspace, commit: str) -> None:
    """A commit's files, or in cone mode only those in the cone."""
    source = workspace.source
    wanted = []
    if source.sparse_patterns and source.sparse_cone:
        patterns = source.sparse_patterns.splitlines()
        folders = [line[1:] for line in patterns if line.endswith("/") and not line.startswith("!")]
        globs = ["*", *(f"{name}*" if f"!/{name}*/" in patterns else f"{name}**" for name in folders)]
        wanted = [f":(top,glob){glob}" for glob in globs]  # with `core.worktree`, git takes `.git` for a subfolder
    _fetch(workspace, commit, wanted)


def fetch_changes(workspace: Workspace, before: str, after: str) -> None:
    workspace.git.run(*_DIFF, before, after)


def fetch_renames(workspace: Workspace, before: str, after: str) -> None:
    """To learn where a deleted file went, git reads every new one, also outside a sparse checkout."""
    workspace.git.run(*_DIFF, "--no-renames", "--diff-filter=AD", before, after)


def fetch_outside_checkout(workspace: Workspace, commit: str, paths: Sequence[str]) -> None:
    """These files of a commit whose checkout has been fetched."""
    if not _lacks_skipped_files(workspace):
        return
    for first in range(0, len(paths), _PATHS_AT_ONCE):
        _fetch(workspace, commit, [f":(top,literal){path}" for path in paths[first : first + _PATHS_AT_ONCE]])


def fetch_rules(workspace: Workspace, start: str, files: GuestTree, index: Path) -> None:
    """The ignore rules and attributes of the folders that a guest has made outside its sparse checkout.

    Only as the commit ``start`` has them, since ``index`` may hold this run's result, which can name any object.
    """
    if not _lacks_skipped_files(workspace):
        return
    skipped = skipped_files(workspace.staging.on(workspace.staging_dir, index))
    rules = [path for path in skipped if os.path.basename(path) in _RULES]
    try:
        fetch_outside_checkout(workspace, start, [path for path in rules if files.is_folder(os.path.dirname(path))])
    except GitError as error:
        message = f"the partial clone needs its remote to fetch a .gitignore or .gitattributes: {error.message}"
        raise GitError("git_failed", message, "make `git fetch` work") from None


def fetch_attributes(workspace: Workspace, commit: str, paths: Collection[str]) -> None:
    """Those of the commit that apply to any of these paths."""
    if not (paths and _lacks_skipped_files(workspace)):
        return
    tracked = workspace.git.fields("ls-tree", "-r", "-z", "--full-tree", "--name-only", commit)
    folders = [os.path.dirname(name) for name in tracked if name.endswith("/.gitattributes")]
    fetch_outside_checkout(workspace, commit, [f"{folder}/.gitattributes" for folder in folders_among(folders, paths)])


def _lacks_skipped_files(workspace: Workspace) -> bool:
    return workspace.source.partial and bool(workspace.source.sparse_patterns)


def _fetch(workspace: Workspace, commit: str, wanted: Collection[str]) -> None:
    empty = workspace.git.text("hash-object", "-t", "tree", "--stdin")
    workspace.git.run(*_DIFF, "--no-renames", empty, commit, "--", *wanted)
