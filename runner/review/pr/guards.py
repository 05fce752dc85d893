"""What must not reach a remote, or not without the user's word for it."""

import itertools
from collections.abc import Collection, Sequence
from typing import NamedTuple

from runner.errors import Refusal, RunnerError
from runner.models import RunRecord
from runner.review.apply.filters import filter_names_in, has_attributes_file
from runner.review.pr.description import inert
from runner.review.pr.state import Push
from runner.store.home import Home
from runner.store.records import load_record, read_all
from runner.text import some_of, storable
from runner.workspace.git import Git, lines
from runner.workspace.saving.message import TRAILER
from runner.workspace.saving.risky_changes import is_ci_file
from runner.workspace.saving.snapshot import changes
from runner.workspace.saving.stored_result import StoredResult
from runner.workspace.trial_merge import TrialMerge
from runner.workspace.user_repo.filters import filter_names
from runner.workspace.user_repo.repository import Repository
from runner.workspace.worktree.create import SNAPSHOT_SUBJECT


class RunBeneath(NamedTuple):
    record: RunRecord
    commits: list[str]
    """Its own among those below the result, which are pushed as they are."""


def check_trusted(runs: Sequence[RunRecord], pushed: Push | None, others: Sequence[RunBeneath]) -> None:
    """Each run whose work goes out now. A follow-up with `--trusted` lets that code run, and says nothing of CI."""
    earlier = itertools.takewhile(lambda run: not pushed or run.id != pushed.run_id, runs)
    going_out = (runs[0], *earlier, *(other.record for other in others))
    if record := next((run for run in going_out if not run.trusted), None):
        message = f"run {record.id} was untrusted, and a pushed branch passes for your own work, also in CI"
        raise Refusal("untrusted_result", message, f"read `runner diff {record.id}`, then pass --allow-untrusted")


def check_ci_files(git: Git, touched: Collection[str], beneath: Sequence[str]) -> None:
    if files := sorted(filter(is_ci_file, {*touched, *_changed_by(git, beneath)})):
        message = f"the commits change CI files, which would run with CI's secrets once pushed: {some_of(files, 20)}"
        raise Refusal("ci_changed", message, "read those changes, then pass --allow-ci-changes")


def runs_beneath(home: Home, git: Git, beneath: Collection[str]) -> list[RunBeneath]:
    """A run can start from any commit of another's branch, and not only from its tip."""
    if not beneath:
        return []
    with_parents = set(git.text("rev-list", "--no-walk", "--parents", "--stdin", stdin=lines(beneath)).split())
    found = []
    for other in read_all(home):
        if isinstance(other, RunnerError) or other.get("kind") != "task":
            continue
        base = other.get("base_commit")
        result = other.get("result_commit")
        if base and result and with_parents & {base, result}:
            own = git.text("rev-list", "--first-parent", "--ignore-missing", result, f"^{base}").split()
            if commits := [commit for commit in own if commit in beneath]:
                found.append(RunBeneath(load_record(home.run(other["id"])), commits))
    return found


def check_beneath(git: Git, record: RunRecord, beneath: dict[str, str], others: Sequence[RunBeneath]) -> list[str]:
    """For the commits below the result that are pushed as they are, each with its message. Return warnings."""
    for commit, message in beneath.items():
        if message.strip() == SNAPSHOT_SUBJECT:
            cause = f"run {record.id} started from a branch on which {commit[:10]} is your uncommitted work"
            raise Refusal("uncommitted_work", cause, f"to take it without that history: runner apply {record.id}")
    for other, commits in others:
        written = _changed_by(git, commits, "--diff-filter=d")
        # The flags cover only the result, and one commit can add a file that the next removes.
        flagged = {flag.path for flag in other.flagged_files if flag.kind == "filtered"}
        if paths := sorted({*filter_names(git, written), *(path for path in written if storable(path) in flagged)}):
            cause = f"it builds on the branch of run {other.id}, which has these unfiltered: {some_of(paths)}"
            fix = f"apply {other.id} and then {record.id} to a branch, and push that"
            raise Refusal("filter_skipped", cause, fix)
    by_agents = {commit for other in others for commit in other.commits}
    by_agents.update(commit for commit, text in beneath.items() if f"\n{TRAILER}: " in text)
    acting = [commit[:10] for commit, text in beneath.items() if commit in by_agents and inert(text) != text]
    advice = "these commits of earlier runs are pushed as they are, and can mention people or close issues"
    return [f"{advice}: {some_of(acting)}"] if acting else []


def check_same_filters(repository: Repository, start: str, touched: Collection[str]) -> None:
    """Filters run under the checkout's attributes, so those must say what the branch's do."""
    if not has_attributes_file(changes(repository.git, repository.resolve(None), start)):
        return
    here = filter_names(repository.git, touched)
    there = filter_names_in(repository, start, touched)
    if paths := sorted(path for path in touched if here.get(path) != there.get(path)):
        message = f"your checkout and the run's base name different git filters for: {some_of(paths, 20)}"
        raise Refusal("filter_skipped", message, f"git switch --detach {start[:12]}, and run the same command again")


def check_no_kept_snapshot(trial: TrialMerge, runs: Sequence[RunRecord]) -> None:
    """`--onto` leaves a snapshot behind, but a conflict hands the agent its lines. ``runs`` are newest first."""
    for later, earlier in itertools.pairwise(runs):
        if not (earlier.base_is_snapshot and later.conflicts):
            continue
        paths = {conflict.path for conflict in later.conflicts}
        work = StoredResult.of(earlier)
        if work.exists():
            paths &= set(map(storable, trial.merge(work.base, f"{work.base}^", work.commit).conflicts))
        if paths:
            raise needs_uncommitted_work(earlier, sorted(paths))


def needs_uncommitted_work(record: RunRecord, paths: Sequence[str]) -> Refusal:
    message = f"the result cannot be parted from your uncommitted work, which is never published: {some_of(paths, 20)}"
    return Refusal("uncommitted_work", message, f"commit that work, then: runner continue {record.id} --onto HEAD")


def _changed_by(git: Git, commits: Sequence[str], *more: str) -> set[str]:
    options = ("--stdin", "-r", "-c", "-z", "--root", "--name-only", "--no-commit-id", "--no-renames")
    return set(git.fields("diff-tree", *options, *more, stdin=lines(commits)))
