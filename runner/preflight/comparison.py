"""Preflight for what `runner check` compares its code with."""

from runner.errors import Refusal
from runner.preflight.request import Comparison
from runner.text import one_line
from runner.workspace.user_repo.repository import Repository


def merge_base_for(repository: Repository, commit: str, against: str | None) -> str | None:
    """``None`` where there is nothing to compare with, since the other side has all of the code already."""
    git = repository.git
    other = _resolved(repository, against) if against else _usual_other(repository, commit)
    merge_base = other and git.attempt("merge-base", other, commit)
    if against and not merge_base:
        fix = "name another ref; in a shallow clone, first: git fetch --unshallow"
        raise Refusal("bad_base", f"--against {one_line(against)} shares no history with the code", fix)
    return merge_base if merge_base and merge_base != commit else None


def branch_named(repository: Repository, against: str | Comparison) -> str | None:
    """The full name of the ref that was typed, if it is one."""
    if isinstance(against, Comparison):
        return None
    return repository.git.attempt("rev-parse", "--symbolic-full-name", "--verify", "--end-of-options", against) or None


def _resolved(repository: Repository, ref: str) -> str:
    if commit := repository.commit_of(ref):
        return commit
    raise Refusal("bad_base", f"--against {one_line(ref)} is no commit here", "check the name, or fetch it")


def _usual_other(repository: Repository, commit: str) -> str | None:
    head = repository.commit_of("HEAD")
    if head != commit:
        return head
    remotes = sorted(repository.remotes, key=lambda name: name != "origin")
    # A clone notes the remote's default branch, but `git remote add` does not.
    refs = (f"refs/remotes/{remote}/{name}" for remote in remotes for name in ("HEAD", "main", "master"))
    return next(filter(None, map(repository.commit_of, refs)), None)
