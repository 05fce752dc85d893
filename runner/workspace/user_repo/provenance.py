"""Telling a stranger's commit from the user's own, in a repository that holds both."""

import re
from collections.abc import Set

from runner.workspace.user_repo import held_commits
from runner.workspace.user_repo.holders import refs_holding
from runner.workspace.user_repo.repository import Repository

UNTRUSTED_MARK = "runner: untrusted result"
"""In a branch's reflog, where it follows a rename and no guest can remove it."""
RESULT_ENTRY = re.compile(r"runner: (untrusted )?result of ")
"""How the reflog of any run's branch begins."""

_REQUEST_REF = re.compile(r"^refs/(remotes/[^/]+/)?(pull|pr|merge-requests|pull-requests|changes)/(.+/)?\d+(/|$)")
_FETCHED_INTO = re.compile(r"fetch .*\b(pull|merge-requests|pull-requests|changes)/\d+/")
_FETCHED_REQUEST = re.compile(r"'(refs/)?(pull|merge-requests|pull-requests|changes)/\d+")


def result_entry(run_id: str, *, trusted: bool) -> str:
    """For the reflog of a branch that takes this run's work."""
    return f"{'runner: result' if trusted else UNTRUSTED_MARK} of {run_id}"


def why_foreign(repository: Repository, base: str | None, commit: str, known_remotes: Set[str]) -> str | None:
    """Why the base looks like somebody else's work, or ``None``."""
    name = re.split(r"[~^]|@\{", base or "HEAD")[0] or "HEAD"
    if name == "FETCH_HEAD":
        return "it is FETCH_HEAD"
    spelled = base if base and base.endswith("}") and "^{" not in base else name
    ref = repository.git.attempt("rev-parse", "--symbolic-full-name", "--verify", "--end-of-options", spelled) or ""
    if reason := _why_ref_is_foreign(repository, ref, known_remotes):
        return reason
    fetched = _why_fetch_is_foreign(repository, commit, known_remotes)
    has_upstream = f"branch.{ref.removeprefix('refs/heads/')}.remote" in repository.config
    if ref.startswith("refs/") and (has_upstream or not fetched):
        return None
    # A commit id, a detached HEAD, or a branch made from a fetch: judge by the company that the commit keeps.
    holders = refs_holding(repository.git, commit)
    # An open run's own ref says nothing of whose commit it holds.
    for holder in (holder for holder in holders if holder != ref and not holder.startswith(held_commits.PREFIX)):
        if not (found := _why_ref_is_foreign(repository, holder, known_remotes)):
            return None
        reason = reason or found
    moves = (entry for entry in _reflog(repository, "HEAD") if entry.startswith("checkout: "))
    if name == "HEAD" and next(moves, "").endswith(" to FETCH_HEAD"):
        return "it was checked out from FETCH_HEAD"
    return fetched or reason


def _reflog(repository: Repository, ref: str) -> list[str]:
    """Newest first. It remembers where a commit came from after FETCH_HEAD has been overwritten."""
    options = ("--walk-reflogs", "--no-show-signature", "--format=%gs", "--max-count=1000")
    return (repository.git.attempt("log", *options, ref, "--") or "").split("\n")


def _why_ref_is_foreign(repository: Repository, ref: str, known_remotes: Set[str]) -> str | None:
    if ref.startswith(held_commits.PREFIX):
        return f"{ref} is the base of another run"
    if _REQUEST_REF.match(ref):
        return f"{ref} is a pull request"
    if ref.startswith("refs/remotes/") and not any(ref.startswith(f"refs/remotes/{r}/") for r in known_remotes):
        return f"{ref} is from a remote that was not there when the repository was trusted"
    if not ref.startswith("refs/heads/"):
        return None
    branch = ref.removeprefix("refs/heads/")
    history = _reflog(repository, ref)
    if any(entry.startswith(UNTRUSTED_MARK) for entry in history):
        return f"the branch {branch} is the result of an untrusted run"
    if any(_FETCHED_INTO.match(entry) for entry in history):
        return f"the branch {branch} was fetched from a pull request"
    if _REQUEST_REF.match(tracked := repository.config.get(f"branch.{branch}.merge", "")):
        return f"the branch {branch} tracks the pull request {tracked}"
    remote = repository.config.get(f"branch.{branch}.remote", ".")
    if remote != "." and remote not in known_remotes:
        return f"the branch {branch} tracks a remote that was not there when the repository was trusted"
    return None


def _why_fetch_is_foreign(repository: Repository, commit: str, known_remotes: Set[str]) -> str | None:
    path = repository.git_dir / "FETCH_HEAD"
    known = {_bare_url(url) for name, url in repository.remotes.items() if name in known_remotes}
    for line in path.read_text(errors="replace").splitlines() if path.is_file() else ():
        if line.startswith(commit):
            if _FETCHED_REQUEST.search(line):
                return "it was fetched from a pull request"
            if _bare_url(line.rpartition("\t")[2].rpartition(" of ")[2]) not in known:
                return "it was fetched from a remote that was not there when the repository was trusted"
    return None


def _bare_url(url: str) -> str:
    """As FETCH_HEAD has it: without a user name or an ending."""
    return re.sub(r"[^/@]+@", "", url, count=1).rstrip("/").removesuffix(".git")
