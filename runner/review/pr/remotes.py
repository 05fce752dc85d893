"""The user's remotes: which one takes the branch, which one takes the pull request, and what each has now."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from runner.errors import Refusal, RunnerError, UsageError
from runner.review.pr.github import Project, project_at
from runner.text import one_line, some_of
from runner.workspace.git import Git, GitError, lines
from runner.workspace.user_repo.repository import Repository

_TARGETS = ("upstream", "github", "origin")  # the order in which gh tries them


@dataclass
class Remote:
    """One direction of a remote, since it can fetch from one place and push to another."""

    repository: Repository
    git: Git
    name: str
    pushes: bool

    @cached_property
    def url(self) -> str:
        """It can hold a token, so it is neither shown nor stored."""
        return self.git.text("remote", "get-url", *(["--push"] if self.pushes else []), "--", self.name)

    @cached_property
    def project(self) -> Project | None:
        push_url = self.repository.config.get(f"remote.{self.name}.pushurl") if self.pushes else None
        # `insteadOf` can turn a short name into a forge's URL, and a forge's URL into a local mirror.
        return project_at(self.url) or project_at(push_url or self.repository.remotes[self.name])

    @cached_property
    def branches(self) -> dict[str, str]:
        """As the remote has them now. Remote-tracking refs may be stale."""
        return {name: tip for tip, name in re.findall(r"(?m)^(\w+)\trefs/heads/(.+)$", self._listing)}

    @property
    def default_branch(self) -> str | None:
        match = re.search(r"(?m)^ref: refs/heads/(.+)\tHEAD$", self._listing)
        return match[1] if match else None

    def fetch(self, branch: str) -> str:
        """Its tip. Only objects are fetched, and no ref moves."""
        tip = self.branches[branch]
        if not self.repository.commit_of(tip):
            options = ("--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", "--refmap=")
            self._ask("fetch", *options, "--", self._address, f"refs/heads/{branch}")
        return tip

    @cached_property
    def _address(self) -> str:
        is_elsewhere = self.pushes and self.url != self.git.text("remote", "get-url", "--", self.name)
        return self.url if is_elsewhere else self.name

    @cached_property
    def _listing(self) -> str:
        return self._ask("ls-remote", "--symref", "--", self._address, "HEAD", "refs/heads/*")

    def _ask(self, *arguments: str) -> str:
        try:
            return self.git.without_hooks().text(*arguments)
        except GitError as error:
            message = f"the remote {one_line(self.name)} cannot be read: {error.message}"
            raise RunnerError("remote_failed", message, f"make this work: git ls-remote {self.name}") from None


def push_remote(repository: Repository, git: Git, typed: str | None) -> Remote:
    remotes = repository.remotes
    if not remotes:
        raise Refusal("no_remote", f"{repository.root} has no remote", "git remote add origin URL")
    if typed is not None and typed not in remotes:
        raise UsageError("bad_option", f"there is no remote {typed!r}", f"choose among: {some_of(list(remotes))}")
    config = repository.config
    configured = (config.get(f"branch.{_current_branch(repository)}.pushremote"), config.get("remote.pushdefault"))
    only = next(iter(remotes)) if len(remotes) == 1 else None
    for name in (typed, *configured, "origin", only):
        if name and name in remotes:
            return Remote(repository, git, name, pushes=True)
    message = f"there are several remotes, and none is origin: {some_of(list(remotes))}"
    raise Refusal("no_remote", message, "pass --remote NAME, or: git config remote.pushDefault NAME")


def target_remote(source: Remote, base: str | None, earlier: str | None) -> tuple[Remote, str | None]:
    """The remote that takes the pull request, and the branch that `--base [REMOTE/]BRANCH` names there."""
    repository = source.repository
    remotes = {name: Remote(repository, source.git, name, pushes=False) for name in repository.remotes}
    for name in sorted(remotes, key=len, reverse=True):
        if base and base.startswith(f"{name}/"):
            return remotes[name], base.removeprefix(f"{name}/")
    if earlier:
        if earlier not in remotes:
            message = f"its pull request is on the remote {one_line(earlier)}, which is gone"
            raise Refusal("no_remote", message, "add that remote again, or pass --new")
        return remotes[earlier], base
    chosen_in_gh = [name for name in remotes if repository.config.get(f"remote.{name}.gh-resolved") == "base"]
    for name in (*chosen_in_gh, *_TARGETS):
        if name in remotes and _host(remotes[name]) == _host(source):
            return remotes[name], base
    return remotes[source.name], base


def base_branch(target: Remote, named: str | None, start: str) -> str:
    """The default branch, unless the branch that the checkout tracks has more of what the run started from."""
    if named:
        if named not in target.branches:
            raise Refusal("bad_base", f"{target.name} has no branch {one_line(named)}", "pass --base BRANCH")
        return named
    repository = target.repository
    current = f"branch.{_current_branch(repository)}"
    is_tracked_there = repository.config.get(f"{current}.remote") == target.name
    tracked = repository.config.get(f"{current}.merge", "").removeprefix("refs/heads/") if is_tracked_there else None
    candidates = [name for name in (target.default_branch, tracked) if name and name in target.branches]
    if not candidates:
        message = f"{target.name} has no default branch to merge into"
        raise Refusal("bad_base", message, "push one first, or pass --base BRANCH")
    return min(candidates, key=lambda name: len(commits_beyond(repository, start, [target.fetch(name)])))


def commits_beyond(repository: Repository, tip: str, known: Iterable[str]) -> list[str]:
    """Oldest first. A known commit that was never fetched rules out nothing, so the list errs on the long side."""
    revisions = lines([tip, *(f"^{commit}" for commit in known)])
    listing = repository.git.run("rev-list", "--reverse", "--ignore-missing", "--stdin", stdin=revisions)
    return os.fsdecode(listing).split()


def _current_branch(repository: Repository) -> str:
    return (repository.git.attempt("symbolic-ref", "--quiet", "HEAD") or "").removeprefix("refs/heads/")


def _host(remote: Remote) -> str | None:
    return remote.project.host if remote.project else None
