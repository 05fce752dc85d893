"""Whether a run starts from the user's own commit, or from an agent's result, from which nothing is stored."""

import os

from runner.config.layers import REPOSITORY_FILE
from runner.workspace.git import Git
from runner.workspace.source import Source, branch_name
from runner.workspace.user_repo.holders import refs_holding
from runner.workspace.user_repo.provenance import RESULT_ENTRY
from runner.workspace.user_repo.repository import Repository


def is_users_own(source: Source, commit: str) -> bool:
    """Whether a tag has the commit, or a branch that is neither a run's, nor a pushed copy of one."""
    assert source.git_dir
    git = Git.at(source.git_dir).with_user_config()
    branches = ("refs/heads", "refs/remotes")
    # This is quick in any repository, and most often enough.
    at_commit = git.text("for-each-ref", "--format=%(refname)", f"--points-at={commit}", *branches).split("\n")
    if not all(_is_run_branch(git, source, ref) for ref in at_commit if ref):
        return True
    holders = refs_holding(git, commit, *branches, "refs/tags")
    if any(ref.startswith("refs/tags/") or not _is_run_branch(git, source, ref) for ref in holders):
        return True
    if holders or not source.root:
        return False
    # Their own work on a detached HEAD.
    return Git(source.root).with_user_config().attempt("rev-parse", "HEAD") == commit


def _is_run_branch(git: Git, source: Source, ref: str) -> bool:
    if source.is_named_for_a_run(ref):
        return True
    # With --branch it can have any name.
    options = ("--walk-reflogs", "--no-show-signature", "--format=%gs")
    reflog = git.attempt("log", *options, f"refs/heads/{branch_name(ref)}", "--") or ""
    return any(map(RESULT_ENTRY.match, reflog.split("\n")))


def has_uncommitted_config(repository: Repository) -> bool:
    """Also where git is told to ignore the file."""
    config = repository.root / REPOSITORY_FILE
    committed = repository.git.attempt("cat-file", "blob", f"HEAD:{REPOSITORY_FILE}") or ""
    written = os.fsdecode(config.read_bytes()) if config.exists() else ""
    return written.strip().splitlines() != committed.strip().splitlines()
