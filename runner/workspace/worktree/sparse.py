"""Which changes a sparse checkout leaves out."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

from runner.files import private_folder
from runner.workspace.git import Git
from runner.workspace.index import skipped_files
from runner.workspace.private_git import write_git_dir
from runner.workspace.saving.fsck import TreeEntry, index_info
from runner.workspace.saving.snapshot import changes
from runner.workspace.source import Source

HOW_TO_WIDEN = "widen it with `git sparse-checkout add`"


def changes_left_out(git: Git, source: Source, before: str, after: str, scratch: Path) -> list[str]:
    """With deletions, since a file that was never there cannot be missed. ``scratch`` takes temporary files."""
    if not source.sparse_patterns:
        return []
    changed = changes(git, before, after)
    # Apart, since one index cannot hold a file and the folder that has taken its place.
    present = {path: change.new for path, change in changed.items() if change.status != "D"}
    deleted = {path: change.old for path, change in changed.items() if change.status == "D"}
    return sorted([*_left_out(source, present, scratch), *_left_out(source, deleted, scratch)])


def _left_out(source: Source, entries: Mapping[str, TreeEntry], scratch: Path) -> list[str]:
    """Git matches the patterns itself, in an empty work tree, and needs none of the files' content for that."""
    if not entries:
        return []
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        git_dir = Path(folder, "git")
        write_git_dir(git_dir, source)
        git = Git.at(git_dir).on(private_folder(Path(folder, "tree")), git_dir / "index")
        git.run("update-index", "-z", "--index-info", stdin=index_info(entries))
        git.run("sparse-checkout", "reapply")
        return list(skipped_files(git))
