"""One run's git directories and trees."""

from dataclasses import dataclass
from pathlib import Path

from runner.guest_tree import GuestTree
from runner.store.home import RunPaths
from runner.workspace.git import Git
from runner.workspace.source import Source


@dataclass(frozen=True)
class Workspace:
    source: Source
    paths: RunPaths

    @property
    def in_place(self) -> bool:
        return self.source.kind == "directory"

    @property
    def tree(self) -> Path:
        """The files that the agent edits."""
        return self.source.root if self.in_place and self.source.root else self.paths.worktree

    @property
    def files(self) -> GuestTree:
        """The way to `tree` for the host's own reads and writes."""
        return GuestTree(self.tree, unlock=not self.in_place)

    @property
    def git_dir(self) -> Path:
        """Where the base is and the result goes: the user's repository, or one that the runner owns."""
        return self.source.git_dir if self.source.kind == "worktree" and self.source.git_dir else self.paths.repository

    @property
    def pack_options(self) -> list[str]:
        """For `pack-objects`, which in a partial clone must pass over what was never fetched."""
        return ["--missing=allow-any"] if self.source.partial else []

    @property
    def git(self) -> Git:
        return Git.at(self.git_dir).with_user_config().with_env(self.source.identity)

    @property
    def registration(self) -> Path:
        """Git's own entry for the worktree."""
        return self.git_dir / "worktrees" / self.paths.id

    @property
    def staging_dir(self) -> Path:
        """A git directory that no guest has seen. The result is built and scanned here, and quarantined if need be."""
        return self.paths.private / "vault"  # the name is stored state

    @property
    def staging(self) -> Git:
        return Git.at(self.staging_dir).with_env(self.source.identity)

    @property
    def base_index(self) -> Path:
        """The index as it was checked out, whose file times let git pass over all that has not changed."""
        return self.staging_dir / "base.index"

    @property
    def final_index(self) -> Path:
        return self.staging_dir / "final.index"

    @property
    def included(self) -> Path:
        return self.paths.private / "included"

    @property
    def guest_git_dir(self) -> Path:
        return self.paths.private / "guest-git"

    @property
    def guest_git_files(self) -> GuestTree:
        return GuestTree(self.guest_git_dir, unlock=True)

    def commit(self, git: Git, tree: str, parents: list[str], message: str) -> str:
        options = [word for parent in dict.fromkeys(parents) for word in ("-p", parent)]
        return git.with_env(self.source.identity).text(
            "-c", "i18n.commitEncoding=UTF-8", "commit-tree", "--no-gpg-sign", tree, *options, stdin=message.encode()
        )
