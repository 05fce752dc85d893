"""A checkout that is written ahead of time, and that no guest sees before it is moved into place."""

from dataclasses import dataclass
from pathlib import Path

from runner.files import private_folder, remove_tree
from runner.guest_tree import GuestTree
from runner.workspace.git import Git, GitError
from runner.workspace.index import trust_file_times
from runner.workspace.private_git import write_git_dir
from runner.workspace.run_workspace import Workspace
from runner.workspace.saving.snapshot import changes
from runner.workspace.source import Source
from runner.workspace.worktree.checkout import check_out


def can_have_spares(source: Source) -> bool:
    """With sparse patterns other than a cone, git does not always bring a checkout to what a new one would hold."""
    return source.sparse_cone or not source.sparse_patterns


@dataclass(frozen=True)
class SpareCheckout:
    folder: Path

    def write(self, workspace: Workspace, commit: str) -> None:
        tree = private_folder(self.folder / "tree")
        # Not through the staging repository, whose conversions `retry_unconverted` may turn off meanwhile.
        git_dir = self.folder / "git"
        write_git_dir(git_dir, workspace.source, borrows=[workspace.staging_dir / "objects"])
        check_out(workspace, commit, tree, self.folder / "index", through=Git.at(git_dir))
        remove_tree(git_dir)
        (self.folder / "commit").write_text(commit)

    @property
    def commit(self) -> str:
        return (self.folder / "commit").read_text()

    def move_to(self, workspace: Workspace, tree: Path, index: Path, commit: str) -> bool:
        """Whether it could serve. `check_out` then has only the files that differ to write."""
        try:
            changed = changes(workspace.staging, self.commit, commit)
        except (OSError, GitError):  # `git gc` may have taken its commit
            return False
        # New attributes would change how files that stay the same are written out.
        if any(path.endswith(".gitattributes") for path in changed):
            return False
        files = GuestTree(self.folder / "tree")
        for entry in files.entries():
            files.move(entry.path, GuestTree(tree), entry.path)
        trust_file_times((self.folder / "index").rename(index))
        return True
