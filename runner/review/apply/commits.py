"""Making the commits with the user's identity, hooks, filters and signing. No ref or file of theirs changes."""

import contextlib
import os
import shlex
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from runner.errors import RunnerError
from runner.guest_tree import GuestTree
from runner.review.apply.changed_hooks import HOOKS, ChangedPrograms
from runner.review.apply.commit_plan import CommitPlan, PlannedCommit
from runner.review.apply.filters import Filters, turned_off
from runner.review.apply.hook_stand_ins import write_stand_ins
from runner.review.apply.temporary_checkout import TemporaryCheckout
from runner.text import some_of
from runner.workspace.git import Git, GitError, lines
from runner.workspace.saving.snapshot import Change, changes
from runner.workspace.trial_merge import copy_objects
from runner.workspace.user_repo.repository import Repository

# These tell the world of a commit, so they wait until a branch of the user's has it.
_AFTERWARDS = ("post-commit", "reference-transaction")
RUN_BY_COMMIT = ("pre-commit", "prepare-commit-msg", "commit-msg", "post-index-change")
# These tools install the project before they run a command: that would build the result's code on the host, and
# point the user's own environment at a temporary copy.
_NO_INSTALLS = {
    "UV_NO_SYNC": "1",
    "npm_config_verify_deps_before_run": "false",
    "pnpm_config_verify_deps_before_run": "false",
}


class Committer:
    def __init__(
        self,
        repository: Repository,
        git: Git,
        plan: CommitPlan,
        *,
        hooks: bool,
        on_line: Callable[[str], None],
        from_head: Mapping[str, Change] | None = None,
    ) -> None:
        """``from_head`` leads from the checkout's commit to the one that the plan builds on, where the two differ."""
        _check_identity(git)
        self._repository = repository
        self._plan = plan
        self._on_line = on_line
        self._filters = Filters(repository, git, plan)
        self._warnings: list[str] = []
        self._from_head = from_head or {}
        self._written = plan.touched | self._from_head.keys()
        self._filtered: list[dict[str, Change]] = []
        self._tree: TemporaryCheckout | None = None

        folder = repository.root / git.text("rev-parse", "--git-path", "hooks")
        self._hooks_folder = folder
        unsafe = ChangedPrograms(repository, self._written).hooks_in(folder) if hooks else dict.fromkeys(HOOKS)
        self._hooks = {
            name: folder / name for name in HOOKS if name not in unsafe and os.access(folder / name, os.X_OK)
        }
        self.skipped_hooks = {name: cause for name, cause in unsafe.items() if cause}
        self._git = git.with_config(turned_off(self._filters.skipped)).with_env(_NO_INSTALLS)

    @property
    def warnings(self) -> list[str]:
        return list(dict.fromkeys([*self._filters.warnings, *self._warnings]))

    @property
    def git(self) -> Git:
        """For writing files and refs in the user's checkout, with no filter or hook that the result has a hand in."""
        return self._git if "reference-transaction" in self._hooks else self._git.without_hooks()

    def filtered_changes(self) -> list[dict[str, Change]]:
        """Each commit's, as the user's filters store them. The filters run once, and refuse what they cannot take."""
        if not self._filtered:
            self._filtered = [self._filters.clean(planned.paths) for planned in self._plan.commits]
        return self._filtered

    def make_commits(self, branch: str, folder: Path, *, to_push: bool = False) -> list[str]:
        """They end up in the repository, on no branch. Hooks are told that they are for ``branch``."""
        cleaned = self.filtered_changes()
        tree = TemporaryCheckout(self._repository, self._git, folder / "tree")
        self._tree = tree
        tree.create(branch, self._plan.onto, folder / "hooks")
        if self._hooks.keys() & RUN_BY_COMMIT or (to_push and "pre-push" in self._hooks):
            tree.copy_files(self._written)
            if self._from_head:
                tree.stage(self._from_head)
        write_stand_ins(folder / "hooks", self._hooks.keys() - _AFTERWARDS, self._hooks_folder, tree)
        by_hooks: set[str] = set()
        try:
            for planned, changed in zip(self._plan.commits, cleaned, strict=True):
                by_hooks.update(self._commit(tree, planned, changed))
        finally:
            if tree.has_files:
                self._outdate_build_output()
        if by_hooks:
            self._warnings.append(f"your hooks changed what was committed, in: {some_of(sorted(by_hooks), 20)}")
        commits = tree.plumbing.text("rev-list", "--reverse", f"{self._plan.onto}..HEAD", "--").split()
        copy_objects(tree.plumbing, self._repository, commits[-1], self._plan.onto)
        return commits

    def run_post_commit(self) -> None:
        if hook := self._hooks.get("post-commit"):
            # An alias gets what git gives a hook. `git hook run` needs git 2.36.
            git = self._git.with_config({"alias.runner-post-commit": f"!{shlex.quote(str(hook))} >&2"})
            try:
                git.run("runner-post-commit", on_line=self._on_line)
            except GitError:
                self._warnings.append("your post-commit hook failed, or was stopped")

    def run_pre_push(self, remote: str, url: str, update: str) -> bool:
        """In the copy, which has what is pushed. ``update`` is git's line for the hook. Return whether one ran."""
        if "pre-push" not in self._hooks:
            return False
        assert self._tree
        stand_in = self._tree.git.text("rev-parse", "--path-format=absolute", "--git-path", "hooks/pre-push")
        git = self._tree.git.with_config({"alias.runner-pre-push": f"!{shlex.quote(stand_in)} >&2"})
        try:
            git.run("runner-pre-push", remote, url, stdin=lines([update]), on_line=self._on_line)
        except GitError:
            fix = "see what it said; --no-hooks skips hooks"
            raise GitError("git_failed", "your pre-push hook failed, or was stopped", fix) from None
        finally:
            self._outdate_build_output()
        return True

    def _commit(self, tree: TemporaryCheckout, planned: PlannedCommit, changed: dict[str, Change]) -> list[str]:
        """Return the paths that hooks changed."""
        tree.stage(changed)
        staged = tree.plumbing.text("write-tree", "--missing-ok")
        options = ("--quiet", "--allow-empty", "--cleanup=whitespace", "--file=-")
        try:
            tree.git.with_config(self._filters.required).run(
                "commit", *options, stdin=planned.message.encode(), on_line=self._on_line
            )
        except GitError as error:
            fix = "see what your hooks or your signing said; --message rewords the commit, and --no-hooks skips hooks"
            raise GitError(error.code, error.message, fix) from None
        by_hooks = changes(tree.plumbing, staged, "HEAD")
        if by_hooks:
            self._filters.check_not_skipped(path for path, change in by_hooks.items() if change.status != "D")
        return list(by_hooks)

    def _outdate_build_output(self) -> None:
        """A hook's `make` builds the result into the user's ignored folders, where it would pass for up to date."""
        checkout = GuestTree(self._repository.root)
        now = time.time_ns()
        for path in filter(checkout.is_file, self._written):
            with contextlib.suppress(OSError):
                os.utime(checkout.root / path, ns=(now, now), follow_symlinks=False)


def _check_identity(git: Git) -> None:
    try:
        for role in ("AUTHOR", "COMMITTER"):
            git.run("var", f"GIT_{role}_IDENT")
    except GitError:
        fix = "git config --global user.name NAME; git config --global user.email ADDRESS"
        raise RunnerError("no_identity", "git does not know who you are, so it cannot commit", fix) from None
