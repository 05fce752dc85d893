"""Writing a commit's files out, with no filter, hook or setting of the user's."""

import hashlib
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from runner.guest_tree import Entry, GuestTree
from runner.units import KIB, MIB
from runner.workspace.git import Git, GitError, nul_joined
from runner.workspace.run_workspace import Workspace

Result = TypeVar("Result")

GITLINK = "160000"
LINK = "120000"
_LARGE_INDEX = 64 * KIB
_COMPARED_CONTENT = 16 * MIB
_PATHS_AT_ONCE = 200  # which fit on one command line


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
        fetch_missing(workspace, commit)
        read_tree(git, commit)


def is_large(index: Path) -> bool:
    """Whether the tree has so many files that sparing work on each of them pays."""
    return index.exists() and index.stat().st_size > _LARGE_INDEX


def trust_file_times(index: Path) -> None:
    """Git reads again every file that was written in the same second as its index. A later index spares that.

    Only for a caller that knows by other means which of those files have changed.
    """
    later = index.stat().st_mtime + 1
    os.utime(index, (later, later))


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


def fetch_missing(workspace: Workspace, commit: str) -> None:
    """A partial clone fetches in one batch what a diff needs. In a sparse one, only the cone is asked for."""
    source = workspace.source
    wanted = []
    if source.sparse_patterns and source.sparse_cone:
        patterns = source.sparse_patterns.splitlines()
        folders = [line[1:] for line in patterns if line.endswith("/") and not line.startswith("!")]
        globs = ["*", *(f"{name}*" if f"!/{name}*/" in patterns else f"{name}**" for name in folders)]
        wanted = [f":(top,glob){glob}" for glob in globs]  # with `core.worktree`, git takes `.git` for a subfolder
    _fetch(workspace, commit, wanted)


def fetch_files(workspace: Workspace, commit: str, paths: Sequence[str]) -> None:
    """For a partial clone, which has none of the content outside its sparse checkout."""
    for first in range(0, len(paths), _PATHS_AT_ONCE):
        _fetch(workspace, commit, [f":(top,literal){path}" for path in paths[first : first + _PATHS_AT_ONCE]])


def fetch_ignore_rules(workspace: Workspace) -> None:
    """Those of the folders that a guest has made outside a partial clone's sparse checkout, which git will read."""
    if not (workspace.source.partial and workspace.source.sparse_patterns):
        return
    git = workspace.git.on(workspace.staging_dir, workspace.base_index)
    rules = [path for path in skipped_files(git) if os.path.basename(path) == ".gitignore"]
    for path in (path for path in rules if workspace.files.is_folder(os.path.dirname(path))):
        try:
            git.run("cat-file", "blob", f":0:{path}")
        except GitError as error:
            message = f"the partial clone needs its remote to fetch a .gitignore: {error.message}"
            raise GitError("git_failed", message, "make `git fetch` work") from None


def _fetch(workspace: Workspace, commit: str, wanted: Sequence[str]) -> None:
    empty = workspace.git.text("hash-object", "-t", "tree", "--stdin")
    workspace.git.run("diff-tree", "-r", "--shortstat", "--no-renames", "--no-textconv", empty, commit, "--", *wanted)


def skipped_files(git: Git) -> set[str]:
    """Those that an index marks as outside its sparse checkout, whatever lies in the folder where git runs."""
    rows = git.with_config({"sparse.expectFilesOutsideOfPatterns": "true"}).fields("ls-files", "-t", "-z")
    return {row.removeprefix("S ") for row in rows if row.startswith("S ")}


def gitlinks(git: Git) -> dict[str, str]:
    """The submodules in an index, with their commits."""
    entries = (entry.partition("\t") for entry in git.fields("ls-files", "--stage", "-z") if entry.startswith(GITLINK))
    return {path: details.split()[1] for details, _, path in entries}


def submodule_state(tree: Path, path: str) -> str:
    """Changes when any file in the folder does. Change times will not do: containers change owners."""
    files = GuestTree(tree)
    if files.exists(path) and not files.is_folder(path):
        return "replaced"
    entries = files.walk(path, enter=lambda folder: folder.name != "__pycache__")
    states = [_file_state(files, entry) for entry in entries if not entry.is_folder]
    return hashlib.sha256(nul_joined(sorted(states))).hexdigest()


def _file_state(files: GuestTree, entry: Entry) -> str:
    """With its content, since a guest can set a file's time."""
    status = entry.stat
    content = hashlib.sha256(files.read(entry.path, _COMPARED_CONTENT) or b"").hexdigest()
    return f"{entry.path} {status.st_ino} {status.st_mode} {status.st_size} {status.st_mtime_ns} {content}"
