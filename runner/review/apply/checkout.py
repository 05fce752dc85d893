"""The checkout that is to take a result, and all that can stand in the way."""

import shlex
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from runner.errors import Refusal
from runner.guest_tree import GuestTree
from runner.models import RunRecord
from runner.text import one_line, some_of, storable
from runner.workspace.user_repo.repository import Repository, StatusEntry, status

_UNDER_WAY = {
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "rebase-merge": "rebase",
    "rebase-apply": "rebase",
}


def repository_for(record: RunRecord, cwd: Path) -> Repository:
    try:
        repository = Repository.find(cwd)
    except Refusal as refusal:
        if refusal.code != "no_repository":
            raise
        repository = None
    if not (repository and repository.checkout and storable(str(repository.common_dir)) == record.git_dir):
        message = f"this is not a checkout of {record.repo}, to which run {record.id} belongs"
        raise Refusal("wrong_repository", message, shlex.join(["cd", str(record.repo)]))
    return repository


@dataclass(frozen=True)
class Checkout:
    repository: Repository
    branch: str
    head: str

    @classmethod
    def of(cls, repository: Repository) -> "Checkout":
        _check_nothing_under_way(repository)
        if (lock := repository.git_dir / "index.lock").exists():
            raise Refusal("checkout_busy", f"another git holds {lock}", "wait for it; if none runs, remove that file")
        ref = repository.git.attempt("symbolic-ref", "--quiet", "HEAD")
        if not ref:
            raise Refusal("no_branch", "HEAD is detached, so no branch can take the result", "git switch BRANCH")
        return cls(repository, ref.removeprefix("refs/heads/"), repository.resolve(None))

    @property
    def root(self) -> Path:
        return self.repository.root

    @property
    def ref(self) -> str:
        return f"refs/heads/{self.branch}"

    def is_on_branch(self) -> bool:
        return self.repository.git.attempt("symbolic-ref", "--quiet", "HEAD") == self.ref

    def check_unmoved(self) -> None:
        _check_nothing_under_way(self.repository)
        if not self.is_on_branch():
            message = f"the checkout left {one_line(self.branch)} meanwhile"
            raise Refusal("branch_moved", message, "switch to the branch that is to take it, and apply it again")
        if self.repository.resolve(None) != self.head:
            raise Refusal("branch_moved", f"{one_line(self.branch)} moved meanwhile", "apply it again")

    def check_ready_for(self, paths: Collection[str]) -> None:
        self.check_room_for(paths)
        # The undo that apply prints, `git reset --keep`, would unstage them. A file that is only marked as intended to
        # add, as jj marks every new one, has nothing staged to lose.
        if staged := [entry.path for entry in self._status() if entry.in_index != " "]:
            message = f"changes are staged: {some_of(staged, 20)}"
            raise Refusal("uncommitted_changes", message, "commit them first, or: git restore --staged :/")

    def check_room_for(self, paths: Collection[str]) -> None:
        """Refuse where writing these paths would destroy work that is in no commit."""
        if edited := [entry.path for entry in self._status() if entry.path in paths]:
            message = f"the result changes files that have uncommitted edits: {some_of(edited, 20)}"
            raise Refusal("uncommitted_changes", message, "commit them first, or stash them")
        tracked = set(self.repository.git.fields("ls-tree", "-r", "-z", "--name-only", self.head))
        in_the_way = {name for path in paths for name in self._in_the_way(path)} - tracked
        if self.repository.is_on("core.ignorecase"):  # a file is not in the way of its own new spelling
            replaced = {path.casefold() for path in paths if path in tracked}
            in_the_way = {name for name in in_the_way if name.casefold() not in replaced}
        # Git itself overwrites an ignored file, such as .env, without a word.
        if in_the_way:
            message = f"the result would overwrite files that git does not track: {some_of(sorted(in_the_way), 20)}"
            raise Refusal("uncommitted_changes", message, "commit them first, or move them away")

    def _status(self) -> list[StatusEntry]:
        return status(self.repository.git, "--untracked-files=no", "--ignore-submodules=dirty")

    def _in_the_way(self, path: str) -> list[str]:
        tree = GuestTree(self.root)
        for part in map(str, (*reversed(PurePosixPath(path).parents[:-1]), path)):
            entry = tree.entry(part)
            if not entry:
                return []
            if not entry.is_folder:
                return [part]
        if tree.exists(f"{path}/.git"):
            return [path]
        return [entry.path for entry in tree.walk(path) if not entry.is_folder]


def _check_nothing_under_way(repository: Repository) -> None:
    for name, command in _UNDER_WAY.items():
        if (repository.git_dir / name).exists():
            raise Refusal("checkout_busy", f"a {command} is under way here", f"finish it, or: git {command} --abort")
