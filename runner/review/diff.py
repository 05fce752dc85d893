"""A result's patch, in a form that neither the guest's attributes nor the user's diff settings can change."""

import tempfile
from pathlib import Path

from runner.errors import Refusal
from runner.store.home import RunPaths
from runner.store.records import Document
from runner.workspace.git import Git, git_version
from runner.workspace.private_git import write_git_dir
from runner.workspace.source import Source
from runner.workspace.stored_result import PATCH_FILE, StoredResult


def patch_of(paths: RunPaths, record: Document, *, binary: bool) -> tuple[bytes, list[str]]:
    """The patch from the base to the result, and any warnings."""
    result = StoredResult.of(record)
    git_version()
    if result.exists():
        return _from_git(result, binary), []
    gone = f"{result.git_dir} no longer holds the result"
    if not (paths.evidence / PATCH_FILE).is_file():
        raise Refusal("result_gone", gone, "if the repository has moved, move it back")
    warning = f"{gone}, so this is the run's {PATCH_FILE}, which is redacted and capped like a log"
    return (paths.evidence / PATCH_FILE).read_bytes(), [warning]


def _from_git(result: StoredResult, binary: bool) -> bytes:
    # An empty git directory that borrows the objects has no attributes and no config to obey.
    source = Source(kind="worktree", object_format="sha1" if len(result.commit) == 40 else "sha256")
    with tempfile.TemporaryDirectory(prefix="runner-diff-") as folder:
        write_git_dir(Path(folder), source, borrows=[result.git_dir / "objects"], bare=True)
        options = ["--patch", "--find-renames", *(["--binary"] if binary else [])]
        git = Git.at(Path(folder), isolated=True)
        return git.run("-c", "core.quotePath=false", "diff-tree", *options, result.base, result.commit)
