"""A result's patch, in a form that neither the guest's attributes nor the user's diff settings can change."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from runner.errors import Refusal
from runner.models import RunRecord
from runner.text import storable
from runner.workspace.git import Git, git_version
from runner.workspace.private_git import write_git_dir
from runner.workspace.saving.stored_result import PATCH_FILE, StoredResult
from runner.workspace.source import Source


@dataclass(frozen=True)
class Patch:
    data: bytes
    warning: str | None = None
    """Set when the commits are gone, and the copy in the run's evidence stands in for them."""

    @property
    def text(self) -> str:
        return storable(self.data.decode(errors="surrogateescape"))


def diff_text(record: RunRecord) -> str:
    """What the run changed. Binary files are only named, and bytes that are not UTF-8 are escaped."""
    return patch_of(record).text


def patch_of(record: RunRecord, *, binary: bool = False) -> Patch:
    """From the base to the result. With ``binary``, `git apply` rebuilds the result from it."""
    result = StoredResult.of(record)
    git_version()
    if result.exists():
        return Patch(_from_git(result, binary))
    gone = f"{result.git_dir} no longer holds the result"
    stored = Path(record.run_dir, PATCH_FILE)
    if not stored.is_file():
        raise Refusal("result_gone", gone, "if the repository has moved, move it back")
    warning = f"{gone}, so this is the run's {PATCH_FILE}, which is redacted and capped like a log"
    return Patch(stored.read_bytes(), warning)


def _from_git(result: StoredResult, binary: bool) -> bytes:
    # An empty git directory that borrows the objects has no attributes and no config to obey.
    source = Source(kind="worktree", object_format="sha1" if len(result.commit) == 40 else "sha256")
    with tempfile.TemporaryDirectory(prefix="runner-diff-") as folder:
        write_git_dir(Path(folder), source, borrows=[result.git_dir / "objects"], bare=True)
        options = ["--patch", "--find-renames", *(["--binary"] if binary else [])]
        git = Git.at(Path(folder))
        return git.run("-c", "core.quotePath=false", "diff-tree", *options, result.base, result.commit)
