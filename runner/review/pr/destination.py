"""Where a result goes: a new branch and pull request, or those of a run that it continues."""

import contextlib
import itertools
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from runner.errors import Refusal, RunnerError, UsageError
from runner.models import RunRecord
from runner.review.pr.github import GitHub, PullRequest
from runner.review.pr.options import PrOptions
from runner.review.pr.remotes import Remote, base_branch, commits_beyond, push_remote, target_remote
from runner.review.pr.state import Publication
from runner.text import one_line
from runner.workspace.git import Git
from runner.workspace.source import Source
from runner.workspace.trial_merge import is_ancestor
from runner.workspace.user_repo.repository import Repository


@dataclass
class Destination:
    source: Remote
    target: Remote
    publication: Publication
    github: GitHub | None
    """``None`` where the remotes are on no forge."""
    without_gh: str | None
    """Why the pull request has to be opened by hand."""
    pull: PullRequest | None

    @property
    def remote_tip(self) -> str | None:
        return self.source.branches.get(self.publication.branch)

    @cached_property
    def base_tip(self) -> str:
        return self.target.fetch(self.publication.base)

    @property
    def base_name(self) -> str:
        return f"{self.target.name}/{self.publication.base}"


def find_destination(
    repository: Repository,
    git: Git,
    runs: Sequence[RunRecord],
    earlier: Publication | None,
    start: str,
    options: PrOptions,
) -> Destination:
    """``start`` is the user's commit that the work builds on."""
    if earlier and options.new:
        # The same command after a failure finishes what it began, where that can still be done.
        with contextlib.suppress(Refusal, UsageError):
            return find_destination(repository, git, runs, earlier, start, replace(options, new=False))
        earlier = None
    record = runs[0]
    if earlier and earlier.remote not in repository.remotes:
        message = f"this work went to the remote {one_line(earlier.remote)}, which is gone"
        raise Refusal("no_remote", message, "add that remote again, or pass --new")
    if earlier and earlier.pending:
        _settle(earlier, push_remote(repository, git, earlier.remote))
    if earlier and not earlier.pushed:
        earlier = None  # a first push that failed binds nothing
    source = push_remote(repository, git, options.remote or (earlier.remote if earlier else None))
    target, base = target_remote(source, options.base, earlier.target if earlier else None)
    github, without_gh = _github_for(source, target)
    pull = None
    if earlier:
        _check_same_place(earlier, source, target, options)
        if github and not without_gh:
            pull = _pull_request_of(earlier, github)
        elif earlier.url:
            message = f"{without_gh}, so nothing tells whether {earlier.url} is still open"
            raise RunnerError("gh_failed", message, "make gh work, and run the same command again")
        _check_updatable(earlier, pull, source, runs)
        tip = source.branches[earlier.branch]
        if (earlier.pushed and tip != earlier.pushed.commit) or tip in {run.base_commit for run in runs}:
            earlier.kept_tip = tip
        earlier.base = base_branch(target, base or (pull.base if pull else earlier.base), start)
    publication = earlier or Publication(
        remote=source.name,
        branch=_new_branch(source, record, options.branch),
        target=target.name,
        base=base_branch(target, base, start),
        unfinished_by=record.id,
    )
    return Destination(source, target, publication, github, without_gh, pull)


def _settle(earlier: Publication, source: Remote) -> None:
    """Learn what became of a push that was cut short."""
    pending = earlier.pending
    is_there = earlier.branch in source.branches
    if pending and is_there and is_ancestor(source.repository.git, pending.commit, source.fetch(earlier.branch)):
        earlier.pushed = pending
    earlier.pending = None


def _github_for(source: Remote, target: Remote) -> tuple[GitHub | None, str | None]:
    if not (source.project and target.project):
        return None, f"the remote {(target if source.project else source).name} is not a GitHub repository"
    if source.project.host != target.project.host:
        return None, f"{source.name} and {target.name} are on different hosts"
    github = GitHub(source.project, target.project)
    return github, github.why_unusable()


def _pull_request_of(earlier: Publication, github: GitHub) -> PullRequest | None:
    assert earlier.pushed
    return github.get(earlier.number) if earlier.number else github.find(earlier.branch, earlier.pushed.commit)


def _check_same_place(earlier: Publication, source: Remote, target: Remote, options: PrOptions) -> None:
    asked = (source.name, options.branch or earlier.branch, target.name)
    if asked != (earlier.remote, earlier.branch, earlier.target):
        message = f"this work is on {earlier.remote}/{earlier.branch} already, for {earlier.target}/{earlier.base}"
        raise UsageError("bad_option", message, "leave out --remote, --branch and --base to update that, or add --new")


def _check_updatable(earlier: Publication, pull: PullRequest | None, source: Remote, runs: Sequence[RunRecord]) -> None:
    assert earlier.pushed
    record = runs[0]
    branch = f"{source.name}/{earlier.branch}"
    another = _another(record)
    if pull:
        check_open(pull, earlier, record)
    if earlier.pushed.run_id not in {run.id for run in runs}:
        message = f"{branch} holds run {earlier.pushed.run_id}, whose work would be lost since {record.id} lacks it"
        raise Refusal("other_run_pushed", message, f"continue that run, or {another}")
    tip = source.branches.get(earlier.branch)
    if not tip:
        raise Refusal("branch_gone", f"{branch} has been deleted", another)
    if tip != earlier.pushed.commit and not is_ancestor(source.repository.git, tip, str(record.result_commit)):
        fix = f"take their commits in: {bring_onto(record, source.name, earlier.branch)}; then runner pr last"
        raise Refusal("branch_moved", f"somebody else has moved {branch}, to {tip[:10]}", fix)


def check_open(pull: PullRequest, earlier: Publication, record: RunRecord) -> None:
    if pull.state == "closed":
        raise Refusal("pr_closed", f"{pull.url} has been closed", f"reopen it, or {_another(record)}")
    if pull.state == "merged":
        fix = _another(record)
        if earlier.pushed and earlier.pushed.base_commit == record.base_commit:  # it would repeat the merged work
            fix = f"for what came since: {bring_onto(record, earlier.target, pull.base)}; then runner pr last --new"
        raise Refusal("pr_merged", f"{pull.url} has been merged", fix)


def check_nothing_dropped(place: Destination, record: RunRecord, onto: str) -> None:
    """For a push that builds on ``onto``. `--onto` takes along only what came after a run's base."""
    kept = place.publication.kept_tip
    if kept and commits_beyond(place.source.repository, kept, [onto, place.base_tip]):
        branch = f"{place.source.name}/{place.publication.branch}"
        message = f"the push would drop what {branch} has up to {kept[:10]}, since the result no longer builds on it"
        raise Refusal("branch_moved", message, merge_into_branch(place, record))


def merge_into_branch(place: Destination, record: RunRecord) -> str:
    update = bring_onto(record, place.source.name, place.publication.branch)
    return f"merge {place.base_name} into the pull request's branch yourself, and push it; then: {update}"


def _another(record: RunRecord) -> str:
    return f"for another pull request: runner pr {record.id} --new"


def bring_onto(record: RunRecord, remote: str, branch: str) -> str:
    fetch = shlex.join(["git", "fetch", remote])
    return f"{fetch} && {shlex.join(['runner', 'continue', record.id, '--onto', f'{remote}/{branch}'])}"


def _new_branch(source: Remote, record: RunRecord, typed: str | None) -> str:
    """Never the run's own, which holds the files as the agent wrote them."""
    repository = source.repository
    if typed is not None:
        repository.check_new_branch(typed)
        if typed in source.branches:
            message = f"{source.name} has a branch {one_line(typed)} already"
            raise Refusal("branch_exists", message, "choose another --branch")
        return typed
    prefix = "pr-" if "refs/heads/pr" in repository.refs or "pr" in source.branches else "pr/"
    name = Source(kind="worktree", branch_prefix=prefix).branch_for(record.title, record.id)
    names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    return next(free for free in names if free not in source.branches and not repository.branch_in_the_way(free))
