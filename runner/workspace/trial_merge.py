"""Merging away from the user's checkout, in a git directory that has no hooks, filters or merge drivers."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from runner.workspace.git import Git, GitError, lines
from runner.workspace.private_git import write_git_dir
from runner.workspace.saving.fsck import index_info
from runner.workspace.saving.snapshot import Change, with_entries
from runner.workspace.source import Source
from runner.workspace.user_repo.repository import Repository

THEIRS = "the-work"
"""What conflict markers call the side that is merged in."""
MOVED_ASIDE = ("~HEAD", f"~{THEIRS}")
"""Where a file meets a folder or a link, git moves it aside, to its name with one of these endings."""


@dataclass(frozen=True)
class Merged:
    tree: str | None
    """``None`` after a conflict."""
    conflicts: list[str] = field(default_factory=list)
    with_markers: str | None = None
    """After a conflict: the tree that git would leave for somebody to resolve."""
    messages: list[str] = field(default_factory=list)
    """What git said of each conflict."""


class TrialMerge:
    def __init__(self, repository: Repository, folder: Path) -> None:
        # Only the attributes are checked out, so that `merge=union` and `binary` hold, and a large tree costs little.
        source = Source(
            kind="worktree",
            git_dir=repository.common_dir,
            object_format=repository.object_format,
            partial=repository.is_partial,
            sparse_patterns=".gitattributes\n",
        )
        git_dir = folder / "git"
        tree = folder / "tree"
        write_git_dir(git_dir, source, borrows=[repository.common_dir / "objects"])
        if (attributes := repository.common_dir / "info/attributes").is_file():
            shutil.copyfile(attributes, git_dir / "info/attributes")
        tree.mkdir()
        self.git = Git(tree, git_dir, tree, env=source.identity)
        self._repository = repository

    def merge(self, base: str, ours: str, theirs: str) -> Merged:
        """Put the changes from ``base`` to ``theirs`` on ``ours``, however the three are related."""
        trees = (f"{commit}^{{tree}}" for commit in (base, ours, theirs))
        base_tree, our_tree, their_tree = self.git.text("rev-parse", *trees).split()
        if base_tree == our_tree:
            return Merged(their_tree)
        if self._repository.is_partial:
            self._fetch_attributes(our_tree)
        # `git merge-tree` takes a base only from git 2.40 on. Three new commits make it the only one there is.
        root = self.commit(base_tree)
        self.git.run("reset", "--quiet", "--hard", self.commit(our_tree, root))
        self.git.run("update-ref", f"refs/heads/{THEIRS}", self.commit(their_tree, root))
        said = bytearray()
        try:
            self.git.run("merge", "--no-commit", "--no-ff", "--strategy=ort", THEIRS, sink=said.extend)
        except GitError:
            unmerged = [entry.partition("\t")[2] for entry in self.git.fields("ls-files", "--unmerged", "-z")]
            if not unmerged:
                raise
            names = (path.rpartition("~")[0] if path.endswith(MOVED_ASIDE) else path for path in unmerged)
            messages = [line for line in said.decode(errors="replace").splitlines() if line.startswith("CONFLICT")]
            return Merged(None, list(dict.fromkeys(names)), self.git.text("rev-parse", "AUTO_MERGE"), messages)
        return Merged(self.git.text("write-tree", "--missing-ok"))

    def _fetch_attributes(self, tree: str) -> None:
        """Those outside a sparse checkout may be absent, and only the user's repository knows where to get them."""
        entries = (entry.partition("\t") for entry in self.git.fields("ls-tree", "-r", "-z", tree))
        blobs = [details.split()[2] for details, _, path in entries if path.rpartition("/")[2] == ".gitattributes"]
        self._repository.git.run("cat-file", "--batch-check", stdin=lines(blobs))

    def commit(self, tree: str, parent: str | None = None) -> str:
        return self.git.text("commit-tree", "-m", "Trial merge", tree, *(("-p", parent) if parent else ()))

    def with_changes(self, commit: str, changed: Mapping[str, Change]) -> str:
        """A child of ``commit``."""
        entries = {path: change.new for path, change in changed.items()}
        return self.commit(with_entries(self.git, self.git.cwd.with_name("edited-index"), commit, entries), commit)


def is_ancestor(git: Git, older: str, newer: str) -> bool:
    return git.attempt("merge-base", "--is-ancestor", older, newer) is not None


def index_entries(changed: Mapping[str, Change]) -> bytes:
    """For `git update-index -z --index-info`."""
    return index_info({path: change.new for path, change in changed.items()})


def copy_objects(source: Git, repository: Repository, commit: str, known: str) -> None:
    """Copy into the repository the objects that ``commit`` adds to ``known``. No ref is made."""
    pack = source.run("pack-objects", "--quiet", "--revs", "--local", "--stdout", stdin=lines([commit, f"^{known}"]))
    repository.git.run("index-pack", "--stdin", stdin=pack)  # every git syncs a pack before it names it
