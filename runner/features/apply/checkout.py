"""The checkout that is to take a result, and all that can stand in the way."""

import os
import shlex
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from runner.errors import Refusal
from runner.files import walk
from runner.store.records import Document
from runner.text import some_of, storable
from runner.workspace.repository import Repository

_UNDER_WAY = {
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "rebase-merge": "rebase",
    "rebase-apply": "rebase",
}


@dataclass(frozen=True)
class Checkout:
    repository: Repository
    branch: str
    head: str

    @classmethod
    def for_run(cls, record: Document, cwd: Path) -> "Checkout":
        try:
            repository = Repository.find(cwd)
        except Refusal as refusal:
            if refusal.code != "no_repository":
                raise
            repository = None
        if not (repository and repository.checkout and storable(str(repository.common_dir)) == record["git_dir"]):
            message = f"this is not a checkout of {record['repo']}, to which run {record['id']} belongs"
            raise Refusal("wrong_repository", message, shlex.join(["cd", record["repo"]]))
        return cls.of(repository)

    @classmethod
    def of(cls, repository: Repository) -> "Checkout":
        for name, command in _UNDER_WAY.items():
            if (repository.git_dir / name).exists():
                raise Refusal(
                    "checkout_busy", f"a {command} is under way here", f"finish it, or: git {command} --abort"
                )
        if (lock := repository.git_dir / "index.lock").exists():
            raise Refusal("checkout_busy", f"another git holds {lock}", "wait for it; if none runs, remove that file")
        ref = repository.git.attempt("symbolic-ref", "--quiet", "HEAD")
        if not ref:
            raise Refusal("no_branch", "HEAD is detached, so no branch can take the result", "git switch BRANCH")
        return cls(repository, ref.removeprefix("refs/heads/"), repository.resolve(None))

    @property
    def root(self) -> Path:
        return self.repository.root

    def check_unmoved(self) -> None:
        now = Checkout.of(self.repository)
        if (now.branch, now.head) != (self.branch, self.head):
            raise Refusal("branch_moved", f"{self.branch} moved, or was left, during the checks", "apply it again")

    def files(self) -> set[str]:
        return set(self.repository.git.fields("ls-tree", "-r", "-z", "--name-only", self.head))

    def check_room_for(self, paths: Collection[str]) -> None:
        """Refuse where writing these paths, or committing, would take or destroy work that is in no commit."""
        options = ("--porcelain", "-z", "--no-renames", "--untracked-files=no", "--ignore-submodules=dirty")
        status = self.repository.git.fields("status", *options)
        if edited := [entry[3:] for entry in status if entry[3:] in paths]:
            message = f"the result changes files that have uncommitted edits: {some_of(edited, 20)}"
            raise Refusal("uncommitted_changes", message, "commit them first, or stash them")
        if staged := [entry[3:] for entry in status if entry[0] != " " or entry[1] == "A"]:
            message = f"staged changes would become part of the commit: {some_of(staged, 20)}"
            raise Refusal("uncommitted_changes", message, "commit them first, or: git restore --staged :/")
        tracked = self.files()
        # Git itself overwrites an ignored file, such as .env, without a word.
        if loose := sorted({name for path in paths for name in self._in_the_way(path) if name not in tracked}):
            message = f"the result would overwrite files that git does not track: {some_of(loose, 20)}"
            raise Refusal("uncommitted_changes", message, "commit them first, or move them away")

    def _in_the_way(self, path: str) -> list[str]:
        for part in (*reversed(PurePosixPath(path).parents[:-1]), PurePosixPath(path)):
            place = self.root / part
            if not os.path.lexists(place):
                return []
            if place.is_symlink() or not place.is_dir():
                return [str(part)]
        if os.path.lexists(place / ".git"):
            return [path]
        inside = (entry.path for entry in walk(place) if not entry.is_dir(follow_symlinks=False))
        return [os.path.relpath(name, self.root) for name in inside]
